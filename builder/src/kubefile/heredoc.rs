//! Here-documents, by Docker's rules: `<<END`, `<<-END` and `<<"END"`.

use sealift_image::{Error, Result};

#[derive(Debug)]
pub(super) struct Heredoc {
    /// The word that ends it.
    pub(super) name: String,
    /// Whether the name has quotes, so that `$` is plain text.
    pub(super) is_literal: bool,
    pub(super) text: String,
}

/// Reads the here-documents that `line` opens off the start of `rest`.
pub(super) fn read(line: &str, rest: &mut &str) -> Result<Vec<Heredoc>> {
    let mut heredocs = Vec::new();
    for opening in openings(line) {
        let (strips_tabs, word) =
            opening.strip_prefix('-').map_or((false, opening), |word| (true, word));
        let word = word.trim_start();
        let bare = word.trim_start_matches(['"', '\'', '\\']);
        let name = bare.split(|c: char| c.is_whitespace() || "\"';&|<>()".contains(c)).next();
        let Some(name) =
            name.filter(|name| name.starts_with(|c: char| c.is_alphabetic() || "_.!".contains(c)))
        else {
            continue;
        };
        let mut text = String::new();
        loop {
            if rest.is_empty() {
                return Err(Error::input(format!("the here-document {name} is never closed"))
                    .with_help(format!("end it with a line that holds {name} alone")));
            }
            let (line, after) = rest.split_once('\n').unwrap_or((rest, ""));
            let line = if strips_tabs { line.trim_start_matches('\t') } else { line };
            *rest = after;
            if line.trim_end() == name {
                break;
            }
            text.extend([line, "\n"]);
        }
        heredocs.push(Heredoc { name: name.into(), is_literal: bare != word, text });
    }
    Ok(heredocs)
}

/// What follows each `<<` that is outside quotes, arithmetic and comments, and is no `<<<`.
fn openings(line: &str) -> Vec<&str> {
    let (mut found, mut closing, mut rest) = (Vec::new(), None, line);
    while let Some(c) = rest.chars().next() {
        let mut length = c.len_utf8();
        match (closing, c) {
            (Some(end), _) if rest.starts_with(end) => closing = None,
            (None | Some("\""), '\\') => {
                length += rest[1..].chars().next().map_or(0, char::len_utf8)
            }
            (Some(_), _) => {}
            (_, '"') => closing = Some("\""),
            (_, '\'') => closing = Some("'"),
            _ if rest.starts_with("((") => closing = Some("))"),
            _ if rest.starts_with(" #") => break,
            (_, '<') => {
                length = rest.len() - rest.trim_start_matches('<').len();
                found.extend((length == 2).then(|| &rest[2..]));
            }
            _ => {}
        }
        rest = &rest[length..];
    }
    found
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn shifts_here_strings_and_quoted_text_open_none() {
        for line in
            ["echo $((1 << n))", "cat <<<word", "echo 'a <<b' \"<<c\"", r"echo \<<a", "a # <<b"]
        {
            assert!(read(line, &mut "next").unwrap().is_empty(), "{line}");
        }
    }

    #[test]
    fn several_follow_each_other_and_keep_comments_and_blank_lines() {
        let mut rest = "# kept \\\n\nA\n\tb\n\tB \nnext";
        let found = read("cat<<A >a; cat <<- 'B'|sh", &mut rest).unwrap();
        let found: Vec<_> = found.iter().map(|it| (it.text.as_str(), it.is_literal)).collect();
        assert_eq!((found, rest), (vec![("# kept \\\n\n", false), ("b\n", true)], "next"));
    }
}
