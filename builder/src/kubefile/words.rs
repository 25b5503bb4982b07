//! Words, quotes and variables, by Docker's rules.

use std::collections::BTreeMap;
use std::iter::Peekable;
use std::str::{Chars, FromStr};

use sealift_image::versions::{KubernetesVersion, Versions};
use sealift_image::{Error, Result};

use super::lines::{Instruction, Place};

const MAX_NESTING: usize = 32;
/// `ENV A=$A$A` doubles a value, so a short file could fill any memory.
const MAX_EXPANDED: usize = 16 << 20;

/// A piece of an instruction, and where it stands.
#[derive(Debug, Clone)]
pub(crate) struct Word {
    pub(crate) text: String,
    pub(crate) place: Place,
}

impl Word {
    pub(crate) fn with(&self, text: impl Into<String>) -> Self {
        Self { text: text.into(), place: self.place.clone() }
    }

    pub(crate) fn parse<T: FromStr<Err = Error>>(&self) -> Result<T> {
        self.place.blame(self.text.parse())
    }
}

/// Takes an instruction apart from the left. Words keep their quotes until they are expanded.
#[derive(Clone)]
pub(super) struct Cursor<'a> {
    line: &'a Instruction,
    rest: &'a str,
}

impl<'a> Cursor<'a> {
    pub(super) fn new(line: &'a Instruction) -> Self {
        Self { line, rest: line.text() }
    }

    /// All that is left, as it is.
    pub(super) fn rest(&self) -> Word {
        Word { text: self.rest.into(), place: self.place() }
    }

    fn place(&self) -> Place {
        self.line.place_of(self.line.text().len() - self.rest.len())
    }

    /// The next word. A `#` on its own starts a comment.
    pub(super) fn word(&mut self) -> Result<Option<Word>> {
        let (mut quote, mut braces, mut end) = (None, 0, self.rest.len());
        let mut chars = self.rest.char_indices().peekable();
        while let Some((at, c)) = chars.next() {
            match (quote, c) {
                (Some(open), _) if c == open => quote = None,
                (Some('\''), _) => {}
                _ if c == self.line.escape => drop(chars.next()),
                (None, '"' | '\'') => quote = Some(c),
                (None, '$') if chars.next_if(|(_, c)| *c == '{').is_some() => braces += 1,
                (None, '}') if braces > 0 => braces -= 1,
                (None, _) if c.is_whitespace() && braces == 0 => {
                    end = at;
                    break;
                }
                _ => {}
            }
        }
        if let Some(quote) = quote {
            return Err(self.place().error(format!("a {quote} is never closed")));
        }
        let word = Word { text: self.rest[..end].into(), place: self.place() };
        self.rest = if word.text == "#" { "" } else { self.rest[end..].trim_start() };
        Ok(Some(word).filter(|word| !matches!(word.text.as_str(), "" | "#")))
    }

    pub(super) fn words(&mut self) -> Result<Vec<Word>> {
        std::iter::from_fn(|| self.word().transpose()).collect()
    }

    /// The next word, if it is a flag.
    pub(super) fn flag(&mut self) -> Result<Option<Word>> {
        if self.rest.starts_with("--") { self.word() } else { Ok(None) }
    }

    /// The rest as a JSON array of strings, or `None` if it is not meant as one.
    pub(super) fn json(&self) -> Result<Option<Vec<Word>>> {
        // `[ -f x ]` and `[ "$A" = b ]` are shell.
        let Some(inside) = self.rest.strip_prefix('[') else { return Ok(None) };
        let place = self.place();
        let mut values = serde_json::Deserializer::from_str(self.rest).into_iter::<Vec<String>>();
        let parsed = values.next().and_then(Result::ok).filter(|_| {
            let after = self.rest[values.byte_offset()..].trim_start();
            after.is_empty() || after.starts_with('#')
        });
        match parsed {
            Some(list) => {
                Ok(Some(list.into_iter().map(|text| Word { text, place: place.clone() }).collect()))
            }
            None if inside.starts_with(['"', '\'', '“']) => Err(place
                .error("this list is not valid JSON")
                .with_help(r#"write it as ["first", "second"], and a " inside a string as \""#)),
            None => Ok(None),
        }
    }

    /// The rest as a JSON array, or else as words.
    pub(super) fn list(&mut self) -> Result<Vec<Word>> {
        self.json()?.map_or_else(|| self.words(), Ok)
    }
}

/// The values that `$NAME` stands for.
#[derive(Debug, Clone, Default)]
pub(super) struct Variables {
    pub(super) args: BTreeMap<String, String>,
    pub(super) env: BTreeMap<String, String>,
    /// Variables that were needed and had no value.
    pub(super) unset: Vec<Word>,
    expanded: usize,
}

impl Variables {
    /// Counts a copy of `bytes` of values against the limit.
    pub(super) fn spend(&mut self, bytes: usize) -> Result<()> {
        self.expanded += bytes;
        if self.expanded > MAX_EXPANDED {
            return Err(Error::input("the file's variables expand to more than 16 MiB"));
        }
        Ok(())
    }

    /// Replaces variables, and removes quotes and escapes.
    pub(super) fn expand(&mut self, word: &Word, escape: char) -> Result<Word> {
        let chars = word.text.chars().peekable();
        let text = Expansion { variables: self, word, chars, escape }.until(None, 0);
        Ok(word.with(word.place.blame(text)?))
    }

    /// Replaces the variables of a here-document, in which quotes are plain text.
    pub(super) fn expand_text(&mut self, word: &Word) -> Result<String> {
        let chars = word.text.chars().peekable();
        let mut expansion = Expansion { variables: self, word, chars, escape: '\\' };
        let mut text = String::new();
        while let Some(c) = expansion.chars.next() {
            match c {
                '$' => text += &word.place.blame(expansion.variable(0))?,
                '\\' => text.push(expansion.chars.next_if(|&e| e == c || e == '$').unwrap_or(c)),
                _ => text.push(c),
            }
        }
        Ok(text)
    }
}

struct Expansion<'a> {
    variables: &'a mut Variables,
    word: &'a Word,
    chars: Peekable<Chars<'a>>,
    escape: char,
}

impl Expansion<'_> {
    fn until(&mut self, end: Option<char>, depth: usize) -> Result<String> {
        if depth > MAX_NESTING {
            return Err(Error::input(format!("variables nest deeper than {MAX_NESTING}")));
        }
        let mut out = String::new();
        while let Some(c) = self.chars.next() {
            match (end, c) {
                _ if Some(c) == end => return Ok(out),
                (Some('\''), _) => out.push(c),
                (_, '$') => out.push_str(&self.variable(depth)?),
                (Some('"'), _) if c == self.escape => {
                    out.push(self.chars.next_if(|&e| e == c || e == '"' || e == '$').unwrap_or(c));
                }
                (Some('"'), _) => out.push(c),
                _ if c == self.escape => out.extend(self.chars.next()),
                (_, '"' | '\'') => out.push_str(&self.until(Some(c), depth + 1)?),
                _ => out.push(c),
            }
        }
        match end {
            None => Ok(out),
            Some('}') => Err(Error::input("a ${ is never closed")),
            Some(quote) => Err(Error::input(format!("a {quote} is never closed"))),
        }
    }

    fn variable(&mut self, depth: usize) -> Result<String> {
        let braced = self.chars.next_if_eq(&'{').is_some();
        let name: String =
            std::iter::from_fn(|| self.chars.next_if(|&c| is_name_char(c))).collect();
        if name.is_empty() {
            return if braced { Err(Error::input("no name follows ${")) } else { Ok("$".into()) };
        }
        let Variables { env, args, .. } = &*self.variables;
        let value = env.get(&name).or_else(|| args.get(&name)).cloned();
        self.variables.spend(value.as_ref().map_or(0, String::len))?;
        let colon = braced && self.chars.next_if_eq(&':').is_some();
        let operator = if braced { self.chars.next() } else { Some('}') };
        let value = value.filter(|value| !(colon && value.is_empty()));
        if value.is_none() && matches!(operator, Some('}' | '?' | '#' | '%' | '@')) {
            self.variables.unset.push(self.word.with(&name));
        }
        let operand = match (colon, operator) {
            (false, Some('}')) => return Ok(value.unwrap_or_default()),
            (_, Some('-' | '+' | '?')) | (false, Some('#' | '%' | '@')) => {
                self.until(Some('}'), depth + 1)?
            }
            (_, None) => return Err(Error::input("a ${ is never closed")),
            _ => return Err(unknown_form(&name)),
        };
        match (operator, value) {
            (Some('#' | '%'), _) if operand.contains(['*', '?', '#', '%']) => {
                Err(unknown_form(&name))
            }
            (Some('-'), None) | (Some('+'), Some(_)) => Ok(operand),
            (Some('?'), None) => Err(Error::input(format!("{name} has no value: {operand}"))
                .with_help(format!("pass --build-arg {name}=VALUE"))),
            (Some('#'), Some(value)) => Ok(value.strip_prefix(&operand).unwrap_or(&value).into()),
            (Some('%'), Some(value)) => Ok(value.strip_suffix(&operand).unwrap_or(&value).into()),
            (Some('@'), Some(value)) => matching_version(&value, &operand),
            (_, value) => Ok(value.unwrap_or_default()),
        }
    }
}

/// `${VERSION@containerd}`: the release of `project` that goes with a version of Kubernetes.
fn matching_version(kubernetes: &str, project: &str) -> Result<String> {
    let version: KubernetesVersion = kubernetes.parse()?;
    let Versions { containerd, runc, etcd, coredns, pause, .. } = Versions::nearest(version.minor);
    // A release candidate keeps its suffix.
    let whole = match kubernetes.matches('.').count() {
        1 => version.to_string(),
        _ => kubernetes.trim_start_matches('v').into(),
    };
    let known = [
        ("kubernetes", whole.as_str()),
        ("containerd", containerd),
        ("runc", runc),
        ("etcd", etcd),
        ("coredns", coredns),
        ("pause", pause),
    ];
    let found = known.iter().find(|(name, _)| *name == project);
    found.map(|(_, version)| (*version).into()).ok_or_else(|| {
        Error::input(format!("no version of {project:?} goes with Kubernetes"))
            .with_help(format!("after @ write {}", known.map(|(name, _)| name).join(", ")))
    })
}

fn unknown_form(name: &str) -> Error {
    Error::input(format!("cannot read what follows ${{{name}")).with_help(
        "the forms are ${A}, ${A:-default}, ${A:+other}, ${A:?message}, ${A#prefix}, ${A%suffix} and ${A@project}",
    )
}

pub(super) fn is_name_char(c: char) -> bool {
    c.is_ascii_alphanumeric() || c == '_'
}
