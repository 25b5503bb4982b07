//! Characters that come along when a file is copied from a web page or typed with an input
//! method. They look like YAML's own, and are not.

use sealift_image::Error;

/// What `line` has of them, in words.
fn found_in(line: &str) -> Option<String> {
    let code = line.split(" #").next().filter(|code| !code.trim_start().starts_with('#'))?;
    if code.starts_with("```") {
        return Some("a Markdown fence".into());
    }
    code.chars().find_map(|c| {
        let name = match c {
            '\u{a0}' | '\u{202f}' => "a no-break space",
            '\u{3000}' => "a full-width space",
            '\u{200b}' => "a zero-width space",
            '：' => "a full-width colon",
            '，' => "a full-width comma",
            '“' | '”' | '‘' | '’' => "a curly quote",
            '–' | '—' => "a long dash",
            _ => return None,
        };
        Some(format!("{name} (U+{:04X})", u32::from(c)))
    })
}

/// Names such a character on the line of `error` or beside it, where YAML's readers stumble.
pub(super) fn explain(error: Error, name: &str, text: &str) -> Error {
    let Some(at) = error.location().filter(|at| at.file == name) else { return error };
    let near = [at.line, at.line.saturating_sub(1), at.line + 1].into_iter();
    let mut found = near.filter_map(|n| Some((n, found_in(text.lines().nth(n.checked_sub(1)?)?)?)));
    let Some((line, what)) = found.next() else { return error };
    let usual = error.help().map(|help| format!(". Else: {help}")).unwrap_or_default();
    let help = format!("line {line} has {what}; type that part again in plain ASCII{usual}");
    Error::input(error.message()).at(at.clone()).with_help(help)
}

/// In a login they are valid YAML, and would only show as a refused password.
pub(super) fn in_logins(name: &str, text: &str) -> Vec<String> {
    let is_login =
        |line: &str| ["passw", "user:"].iter().any(|it| line.to_lowercase().contains(it));
    let lines = (1..).zip(text.lines()).filter(|(_, line)| is_login(line));
    let warn = |(at, line)| {
        Some(format!(
            "{name}:{at}: this line has {}, which is taken as part of a value",
            found_in(line)?
        ))
    };
    lines.filter_map(warn).collect()
}
