//! Shell text as simple commands, as far as that can be told without running it.

use super::Env;

/// The words of each command in one line. Assignments go into `env`, and variables that it lacks
/// stay as they were written.
pub(super) fn commands(line: &str, env: &mut Env) -> Vec<Vec<String>> {
    let mut commands = Vec::new();
    for text in parts(line) {
        let mut words = shlex::split(&expand(text, env)).unwrap_or_default();
        let is_keyword = |word: &&String| KEYWORDS.contains(&word.as_str());
        words.drain(..words.iter().take_while(is_keyword).count());
        let assignments: Vec<_> = words.iter().map_while(|word| assignment(word)).collect();
        let rest = words.split_off(assignments.len());
        for (name, value) in assignments {
            // An array or a command's output takes several words.
            match rest.is_empty() && value.len() < MAX_VALUE && !value.contains(['(', '`']) {
                true => drop(env.insert(name, value)),
                false => drop(env.remove(&name)),
            }
        }
        commands.push(rest);
    }
    commands
}

const KEYWORDS: [&str; 13] = [
    "export", "local", "readonly", "if", "then", "else", "elif", "do", "while", "until", "!",
    "sudo", "exec",
];
/// `A=$A$A` doubles a value, so a short script could fill any memory.
const MAX_VALUE: usize = 16 << 10;
const MAX_LINE: usize = 1 << 20;

fn assignment(word: &str) -> Option<(String, String)> {
    let (name, value) = word
        .split_once('=')
        .filter(|(name, _)| !name.is_empty() && name.chars().all(is_name_char))?;
    Some((name.into(), value.into()))
}

fn is_name_char(c: char) -> bool {
    c.is_ascii_alphanumeric() || c == '_'
}

/// Cuts at `;`, `&` and `|` outside quotes, and drops a comment.
fn parts(line: &str) -> Vec<&str> {
    let (mut parts, mut start, mut quote, mut last) = (Vec::new(), 0, None, ' ');
    for (at, c) in line.char_indices() {
        match (quote, c) {
            _ if last == '\\' => {}
            (Some(open), _) if c == open => quote = None,
            (Some(_), _) => {}
            (_, '"' | '\'') => quote = Some(c),
            (_, '#') if last.is_whitespace() => return [parts, vec![&line[start..at]]].concat(),
            (_, ';' | '&' | '|') => {
                parts.push(&line[start..at]);
                start = at + 1;
            }
            _ => {}
        }
        last = c;
    }
    [parts, vec![&line[start..]]].concat()
}

/// Replaces `$NAME`, `${NAME}` and `${NAME:-default}` by what they are unless `run` is told otherwise.
fn expand(text: &str, env: &Env) -> String {
    let (mut out, mut rest) = (String::new(), text);
    while let Some((before, after)) = rest.split_once('$').filter(|_| out.len() < MAX_LINE) {
        out.push_str(before);
        let inner = after.strip_prefix('{');
        let start = inner.unwrap_or(after);
        let (name, tail) = start.split_at(start.find(|c| !is_name_char(c)).unwrap_or(start.len()));
        let (form, tail) =
            inner.and(closing(tail)).map_or(("", tail), |end| (&tail[..end], &tail[end + 1..]));
        let default = [":-", ":=", "-", "="].iter().find_map(|sign| form.strip_prefix(sign));
        let is_plain = form.is_empty() || default.is_some() || form.starts_with(":?");
        rest = tail;
        match (env.get(name).filter(|_| is_plain), default) {
            // An assignment keeps its value whole.
            (Some(value), _)
                if assignment(out.trim_start().trim_start_matches("export "))
                    .is_some_and(|(_, it)| it.is_empty()) =>
            {
                out.push_str(&shlex::try_quote(value).unwrap_or_default());
            }
            (Some(value), _) => out.push_str(value),
            (None, Some(default)) if !default.contains("${") => out.push_str(&expand(default, env)),
            (None, _) => {
                out.push('$');
                rest = after;
            }
        }
    }
    out + rest
}

/// Where the `}` is that closes a `${`.
fn closing(text: &str) -> Option<usize> {
    let mut depth = 1;
    text.bytes().take(MAX_VALUE).position(|byte| {
        depth += i32::from(byte == b'{') - i32::from(byte == b'}');
        depth == 0
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn assignments_and_defaults_reach_later_commands_and_unknown_variables_stay() {
        let mut env = Env::from([("SET".into(), "a b".into()), ("GONE".into(), "x".into())]);
        let line = r#"O=${O:-"-f x"}; export P=$SET; GONE=$(date +%s); if run $O "$P;" $GONE ${L[@]}; then :; fi # a; b"#;
        let found = commands(line, &mut env);
        assert!(
            found
                .contains(&["run", "-f", "x", "a b;", "$GONE", "${L[@]}"].map(String::from).into()),
            "{found:?}"
        );
        assert_eq!(found.last().unwrap(), &["fi"]);
    }
}
