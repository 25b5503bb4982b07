//! Each dialect's launch commands, as plain shell text.

use std::collections::BTreeMap;

use super::words::is_name_char;

/// Cuts an old CMD at its commas. One inside quotes or brackets, or between two settings
/// as in `--set a=1,b=2`, is left: no command that was cut there ever worked.
pub(super) fn split_at_commas(text: &str) -> Vec<String> {
    let (mut commands, mut start, mut quote, mut depth) = (Vec::new(), 0, None, 0usize);
    let (mut escaped, mut in_setting) = (false, false);
    for (at, c) in text.char_indices() {
        match (quote, c) {
            _ if std::mem::take(&mut escaped) => {}
            (Some(open), _) if c == open => quote = None,
            (None | Some('"'), '\\') => escaped = true,
            (Some(_), _) => {}
            (_, '"' | '\'') => quote = Some(c),
            (_, '(' | '{' | '[') => depth += 1,
            (_, ')' | '}' | ']') => depth = depth.saturating_sub(1),
            (_, '=') => in_setting = true,
            (_, ' ' | '\t') => in_setting = false,
            (_, ',') if depth == 0 => {
                let next = text[at + 1..].split([' ', '\t', ',']).next().unwrap_or_default();
                if !(in_setting && next.contains('=')) {
                    commands.push(&text[start..at]);
                    (start, in_setting) = (at + 1, false);
                }
            }
            _ => {}
        }
    }
    commands.push(&text[start..]);
    commands.into_iter().map(str::trim).filter(|c| !c.is_empty()).map(Into::into).collect()
}

/// Turns sealos's `$(NAME)` into the shell's `${NAME}`, so that a value is never run as code.
/// A name that is neither in `env` nor in capitals is a program, as in `$(hostname)`.
pub(super) fn references_to_shell(text: &str, env: &BTreeMap<String, String>) -> String {
    let (mut out, mut rest, mut quote) = (String::new(), text, None);
    while let Some(c) = rest.chars().next() {
        let reference = rest.strip_prefix("$(").and_then(|after| {
            let (name, after) = after.split_at(after.find(|c| !is_name_char(c))?);
            let capitals = name.starts_with(|c: char| c.is_ascii_uppercase())
                && !name.contains(|c: char| c.is_ascii_lowercase());
            Some((name, after.strip_prefix(')')?)).filter(|_| capitals || env.contains_key(name))
        });
        if let Some((name, after)) = reference {
            let (open, close) = if quote == Some('\'') { ("'\"", "\"'") } else { ("", "") };
            out.extend([open, "${", name, "}", close]);
            rest = after;
            continue;
        }
        let mut length = c.len_utf8();
        match (quote, c) {
            (Some(open), _) if c == open => quote = None,
            (None, '"' | '\'') => quote = Some(c),
            (None | Some('"'), '\\') => {
                length += rest[1..].chars().next().map_or(0, char::len_utf8)
            }
            _ => {}
        }
        out.push_str(&rest[..length]);
        rest = &rest[length..];
    }
    out
}
