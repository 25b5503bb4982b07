//! The old dialect's launch commands, as plain shell text.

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
