//! The forms of arguments that several instructions share.

use std::collections::BTreeMap;

use sealift_image::{Result, text};

use super::Scope;
use crate::kubefile::Word;
use crate::kubefile::lines::Instruction;
use crate::kubefile::words::Cursor;

type Flags = BTreeMap<&'static str, Word>;

/// The flags that need no value.
const SWITCHES: [&str; 6] =
    ["warn", "unpack", "link", "after-launch", "ignore", "skip-schema-validation"];

impl Scope<'_> {
    /// `A=1 B=2`, or the older `A the rest of the line`.
    pub(super) fn pairs(
        &mut self,
        line: &Instruction,
        cursor: &mut Cursor,
    ) -> Result<Vec<(String, String)>> {
        let mut words = Vec::from_iter(cursor.word()?);
        let mut raw = Vec::new();
        match words.first() {
            Some(name) if !name.text.contains('=') => {
                let value = cursor.rest();
                if value.text.is_empty() || value.text.starts_with("= ") {
                    return Err(usage(line, "NAME=VALUE..., with no blanks around ="));
                }
                raw.push((name.clone(), value));
            }
            Some(_) => {
                words.extend(cursor.words()?);
                for word in words {
                    let (name, value) = word.text.split_once('=').ok_or_else(|| {
                        let error = word.place.error("this word is not NAME=VALUE");
                        error.with_help("put quotes around a value that has blanks")
                    })?;
                    raw.push((word.with(name), word.with(value)));
                }
            }
            None => return Err(usage(line, "NAME=VALUE...")),
        }
        let expand = |(name, value): &(Word, Word)| {
            Ok((self.filled(line, name)?.text, self.variables.expand(value, line.escape)?.text))
        };
        raw.iter().map(expand).collect()
    }

    pub(super) fn flags(
        &mut self,
        line: &Instruction,
        cursor: &mut Cursor,
        known: &[&'static str],
    ) -> Result<Flags> {
        let mut flags = Flags::new();
        while let Some(flag) = cursor.flag()? {
            let (name, value) = known_flag(line, &flag, known)?;
            let value = value.or(SWITCHES.contains(&name).then_some("true"));
            let value = value.ok_or_else(|| flag.place.error(format!("write --{name}=VALUE")))?;
            if flags.insert(name, self.filled(line, &flag.with(value))?).is_some() {
                return Err(flag.place.error(format!("--{name} is given twice")));
            }
        }
        Ok(flags)
    }

    pub(super) fn list(&mut self, line: &Instruction, cursor: &mut Cursor) -> Result<Vec<Word>> {
        cursor.list()?.iter().map(|word| self.filled(line, word)).collect()
    }

    /// Expands a word that must not come out empty.
    pub(super) fn filled(&mut self, line: &Instruction, word: &Word) -> Result<Word> {
        let expanded = self.variables.expand(word, line.escape)?;
        if !expanded.text.is_empty() {
            return Ok(expanded);
        }
        Err(match self.variables.unset.last() {
            Some(Word { text: name, .. }) => {
                word.place.error(format!("${name} is not set here")).with_help(format!(
                    "declare `ARG {name}=DEFAULT` in this stage, or pass --build-arg"
                ))
            }
            None => word.place.error("this word is empty"),
        })
    }

    /// `path` as seen from WORKDIR.
    pub(super) fn inside(&self, path: &str) -> String {
        if path.starts_with('/') {
            path.into()
        } else {
            format!("{}/{path}", self.folder.trim_end_matches('/'))
        }
    }
}

/// The name of `flag`, and its value as it was written.
pub(super) fn known_flag<'a>(
    line: &Instruction,
    flag: &'a Word,
    known: &[&'static str],
) -> Result<(&'static str, Option<&'a str>)> {
    let (typed, value) = match flag.text[2..].split_once('=') {
        Some((name, value)) => (name, Some(value)),
        None => (&flag.text[2..], None),
    };
    let Some(&name) = known.iter().find(|name| **name == typed) else {
        let help = match text::nearest(typed, known) {
            Some(near) => format!("did you mean --{near}?"),
            None => format!("it has --{}", known.join(", --")),
        };
        let message = format!("{} has no flag --{typed}", line.keyword);
        return Err(flag.place.error(message).with_help(help));
    };
    Ok((name, value))
}

/// Whether a flag that needs no value is given, and not as `=false`.
pub(super) fn is_on(flags: &Flags, name: &str) -> bool {
    flags.get(name).is_some_and(|flag| flag.text != "false")
}

pub(super) fn texts(words: Vec<Word>) -> Vec<String> {
    words.into_iter().map(|word| word.text).collect()
}

pub(super) fn usage(line: &Instruction, form: &str) -> sealift_image::Error {
    let keyword = line.keyword;
    let error = line.place_of(0).error(format!("cannot read this {keyword}"));
    error.with_help(format!("write {keyword} {form}"))
}

pub(super) fn roles(flags: &Flags) -> Vec<String> {
    let roles = flags.get("roles").into_iter().flat_map(|roles| roles.text.split(','));
    roles.filter(|role| !role.is_empty()).map(Into::into).collect()
}
