//! YAML as a tree that remembers where each value stood and how it was spelt, so that
//! errors have a line, and a password such as `0123` stays what was typed.

use std::collections::HashMap;
use std::rc::Rc;
use std::str::FromStr;

use sealift_image::{Error, Location, Result, text};
use serde::de::DeserializeOwned;
use serde_json::{Value, json};
use serde_saphyr::granit_parser::{Event, Marker, Parser, ScalarStyle};

const MAX_DEPTH: usize = 64;
/// Counted with aliases expanded.
const MAX_VALUES: usize = 200_000;
const MAX_TEXT: usize = 64 << 20;

#[derive(Debug, Clone)]
pub(crate) struct Yaml {
    file: Rc<str>,
    line: usize,
    column: usize,
    content: Content,
}

#[derive(Debug, Clone)]
enum Content {
    Scalar { text: Rc<str>, plain: bool },
    List(Rc<[Yaml]>),
    Map(Rc<[(Yaml, Yaml)]>),
}

/// How much a value amounts to once its aliases are expanded.
#[derive(Clone, Copy, Default)]
struct Weight {
    values: usize,
    text: usize,
    depth: usize,
}

struct Open {
    start: Marker,
    anchor: usize,
    items: Vec<Yaml>,
    weight: Weight,
}

/// The documents of `text` that are not empty.
pub(crate) fn parse(text: &str, file: &str) -> Result<Vec<Yaml>> {
    let file: Rc<str> = file.into();
    let node = |at: &Marker, content| Yaml {
        file: file.clone(),
        line: at.line(),
        column: at.col() + 1,
        content,
    };
    let fault =
        |at: &Marker, message: String| node(at, Content::List(Rc::default())).error(message);
    let mut anchors: HashMap<usize, (Yaml, Weight)> = HashMap::new();
    let (mut open, mut documents, mut total) = (Vec::<Open>::new(), Vec::new(), Weight::default());
    for event in Parser::new_from_str(text) {
        let (event, span) = event.map_err(|error| {
            let line = text.lines().nth(error.marker().line().saturating_sub(1)).unwrap_or("");
            let error = fault(error.marker(), format!("this is not YAML: {}", error.info()));
            let tabbed = line.trim_start_matches(' ').starts_with('\t');
            if tabbed {
                error.with_help("indent with spaces, not tabs")
            } else if line.contains(": *") {
                error.with_help("put a value that starts with * in quotes")
            } else if ["multiline", "mapping values"].iter().any(|it| error.message().contains(it))
            {
                error.with_help("check the indentation of this line and the next")
            } else {
                error
            }
        })?;
        let (value, weight, anchor) = match event {
            Event::Scalar { value, style, anchor_id, tag, .. } => {
                let plain = matches!(style, ScalarStyle::Plain { .. }) && tag.is_none();
                let weight = Weight { values: 1, text: value.len(), depth: 1 };
                (
                    node(&span.start, Content::Scalar { text: value.into(), plain }),
                    weight,
                    anchor_id,
                )
            }
            Event::Alias { anchor_id, .. } => match anchors.get(&anchor_id) {
                Some((value, weight)) => (value.clone(), *weight, 0),
                None => return Err(fault(&span.start, "this alias refers to itself".into())),
            },
            Event::SequenceStart { anchor_id, .. } | Event::MappingStart { anchor_id, .. } => {
                let weight = Weight { values: 1, text: 0, depth: 1 };
                open.push(Open { start: span.start, anchor: anchor_id, items: Vec::new(), weight });
                continue;
            }
            Event::SequenceEnd { .. } | Event::MappingEnd { .. } => {
                let Some(Open { start, anchor, items, weight }) = open.pop() else { continue };
                let content = match event {
                    Event::MappingEnd { .. } => Content::Map(pairs(items)?.into()),
                    _ => Content::List(items.into()),
                };
                (node(&start, content), weight, anchor)
            }
            _ => continue,
        };
        let depth = open.len() + weight.depth;
        let sum = open.last_mut().map_or(&mut total, |parent| &mut parent.weight);
        sum.values += weight.values;
        sum.text += weight.text;
        sum.depth = sum.depth.max(weight.depth + 1);
        if depth > MAX_DEPTH {
            return Err(value.error(format!("values nest deeper than the limit of {MAX_DEPTH}")));
        }
        if sum.values > MAX_VALUES || sum.text > MAX_TEXT {
            return Err(fault(
                &span.start,
                format!(
                    "with aliases expanded, the file is past the limit of {MAX_VALUES} values or 64 MiB"
                ),
            ));
        }
        if anchor != 0 {
            anchors.insert(anchor, (value.clone(), weight));
        }
        match open.last_mut() {
            Some(parent) => parent.items.push(value),
            None if value.is_null() => {}
            None => documents.push(value),
        }
    }
    Ok(documents)
}

/// Pairs keys with values, and takes in what `<<` merges.
fn pairs(items: Vec<Yaml>) -> Result<Vec<(Yaml, Yaml)>> {
    let (mut own, mut merged) = (Vec::new(), Vec::new());
    let mut lines = HashMap::new();
    for [key, value] in items.as_chunks().0 {
        if key.text()? == "<<" {
            for source in value.items() {
                merged.extend_from_slice(source.entries()?);
            }
        } else if let Some(first) = lines.insert(key.text()?.to_owned(), key.line) {
            return Err(key
                .error(format!("{} is also given on line {first}", key.text()?))
                .with_help("keep one; documents are set apart by a line of ---"));
        } else {
            own.push((key.clone(), value.clone()));
        }
    }
    for (key, value) in merged {
        if lines.insert(key.text()?.to_owned(), key.line).is_none() {
            own.push((key, value));
        }
    }
    Ok(own)
}

impl Yaml {
    /// The line's text is left out: it may hold a password.
    pub(crate) fn location(&self) -> Location {
        Location { file: self.file.to_string(), line: self.line, column: self.column, text: None }
    }

    pub(crate) fn error(&self, message: impl Into<String>) -> Error {
        Error::input(message).at(self.location())
    }

    /// The error for a `name` that is none of the `known` keys, kinds or the like.
    pub(crate) fn unknown(&self, what: &str, name: &str, known: &[&str]) -> Error {
        // What follows a colon with no space is a value, and may be a password.
        if let Some((key, _)) = name.split_once([':', '：']).filter(|_| what == "key") {
            return self.error(format!("{key} needs a colon and a space after it"));
        }
        let help = match text::nearest(name, known) {
            Some(near) => format!("did you mean {near}?"),
            None => format!("the {what}s here are {}", known.join(", ")),
        };
        self.error(format!("unknown {what} {name}")).with_help(help)
    }

    fn is_null(&self) -> bool {
        matches!(&self.content, Content::Scalar { text, plain: true }
            if matches!(&**text, "" | "~" | "null" | "Null" | "NULL"))
    }

    /// Whether it says nothing: null, `""`, `[]` or `{}`.
    pub(crate) fn is_blank(&self) -> bool {
        match &self.content {
            Content::Scalar { text, .. } => text.is_empty() || self.is_null(),
            Content::List(items) => items.is_empty(),
            Content::Map(entries) => entries.is_empty(),
        }
    }

    /// Whether it is what a Go program writes for a setting that was never made.
    pub(crate) fn is_unset(&self) -> bool {
        match &self.content {
            Content::Scalar { text, .. } => {
                self.is_blank() || ["false", "0", "0s"].contains(&&**text)
            }
            Content::List(items) => items.is_empty(),
            Content::Map(entries) => entries.iter().all(|(_, value)| value.is_unset()),
        }
    }

    pub(crate) fn is_list(&self) -> bool {
        matches!(self.content, Content::List(_))
    }

    /// The map of only those entries whose keys `keep` takes.
    pub(crate) fn filtered(&self, keep: impl Fn(&str) -> bool) -> Result<Self> {
        let kept = self.entries()?.iter().filter(|(key, _)| key.text().is_ok_and(&keep));
        Ok(Self { content: Content::Map(kept.cloned().collect()), ..self.clone() })
    }

    pub(crate) fn text(&self) -> Result<&str> {
        match &self.content {
            Content::Scalar { .. } if self.is_null() => Ok(""),
            Content::Scalar { text, .. } => Ok(text),
            _ => Err(self
                .error("a single value belongs here, not a list or a map")
                .with_help("put text in quotes if it has \": \" in it or starts with [ or {")),
        }
    }

    /// Reads a value that sealift's own types check.
    pub(crate) fn checked<T>(&self, read: impl FnOnce(&str) -> Result<T>) -> Result<T> {
        read(self.text()?).map_err(|error| error.at(self.location()))
    }

    /// Reads a value that is no secret; `what` describes a right one.
    pub(crate) fn parse<T: FromStr>(&self, what: &str) -> Result<T> {
        let text = self.text()?;
        text.trim().parse().map_err(|_| self.error(format!("{text:?} is not {what}")))
    }

    pub(crate) fn flag(&self) -> Result<bool> {
        match self.text()?.to_lowercase().as_str() {
            "true" | "yes" | "on" => Ok(true),
            "false" | "no" | "off" => Ok(false),
            other => Err(self.error(format!("{other:?} is neither true nor false"))),
        }
    }

    /// The items of a list. A lone value counts as a list of one.
    pub(crate) fn items(&self) -> &[Self] {
        match &self.content {
            Content::List(items) => items,
            _ if self.is_null() => &[],
            _ => std::slice::from_ref(self),
        }
    }

    pub(crate) fn texts(&self) -> Result<Vec<String>> {
        self.items().iter().map(|item| item.text().map(str::to_owned)).collect()
    }

    pub(crate) fn entries(&self) -> Result<&[(Self, Self)]> {
        match &self.content {
            Content::Map(entries) => Ok(entries),
            _ if self.is_null() => Ok(&[]),
            _ => Err(self.error("keys with values belong here")),
        }
    }

    /// The value of `key`, in any letter case, unless it is blank.
    pub(crate) fn get(&self, key: &str) -> Option<&Self> {
        let mut entries = self.entries().unwrap_or_default().iter();
        let found = entries.find(|(k, _)| k.text().is_ok_and(|k| k.eq_ignore_ascii_case(key)));
        found.map(|(_, value)| value).filter(|value| !value.is_blank())
    }

    /// As `get`, along keys that are joined by dots.
    pub(crate) fn at(&self, path: &str) -> Option<&Self> {
        path.split('.').try_fold(self, Self::get)
    }

    /// The items at `path`; none, if it is missing.
    pub(crate) fn list(&self, path: &str) -> &[Self] {
        self.at(path).map_or(&[], Self::items)
    }

    pub(crate) fn optional<T>(
        &self,
        path: &str,
        read: impl FnOnce(&Self) -> Result<T>,
    ) -> Result<Option<T>> {
        self.at(path).map(read).transpose()
    }

    /// The text at `path`; empty, if it is missing.
    pub(crate) fn text_at(&self, path: &str) -> Result<&str> {
        self.at(path).map_or(Ok(""), Self::text)
    }

    /// Reads one of the words that `T` is saved as.
    pub(crate) fn word<T: DeserializeOwned>(&self) -> Result<T> {
        serde_json::from_value(self.text()?.to_lowercase().into())
            .map_err(|error| self.error(error.to_string().replace("variant", "value")))
    }

    pub(crate) fn require(&self, key: &str) -> Result<&Self> {
        self.get(key).ok_or_else(|| self.error(format!("{key} is missing here")))
    }

    /// Refuses keys other than `known`, and one key in two letter cases.
    pub(crate) fn only(&self, known: &[&str]) -> Result<&Self> {
        let mut seen = Vec::new();
        for (key, _) in self.entries()? {
            let name = key.text()?;
            let Some(meant) = known.iter().find(|known| known.eq_ignore_ascii_case(name)) else {
                return Err(key.unknown("key", name, known));
            };
            if seen.contains(&meant) {
                return Err(key.error(format!("{meant} is given twice")));
            }
            seen.push(meant);
        }
        Ok(self)
    }

    /// As JSON. An unquoted number is one only if it is written back the same: 1.30 is a version.
    pub(crate) fn to_json(&self) -> Result<Value> {
        self.convert(&|text| match text {
            "true" | "True" | "TRUE" => Some(true.into()),
            "false" | "False" | "FALSE" => Some(false.into()),
            _ => text
                .parse::<serde_json::Number>()
                .ok()
                .filter(|n| n.to_string() == text)
                .map(Into::into),
        })
    }

    /// As JSON, the way that kubectl and helm read it: `yes` is true, and `0644` is octal.
    pub(crate) fn to_kubernetes_json(&self) -> Result<Value> {
        self.convert(&|text| {
            let octal = text.strip_prefix("0o").or(text.strip_prefix('0'));
            let octal = octal.and_then(|digits| u64::from_str_radix(digits, 8).ok());
            let hex = text.strip_prefix("0x").and_then(|it| u64::from_str_radix(it, 16).ok());
            match text.to_lowercase().as_str() {
                "true" | "yes" | "on" | "y" => Some(true.into()),
                "false" | "no" | "off" | "n" => Some(false.into()),
                _ => octal.or(hex).map(Value::from).or(text.parse().ok().map(Value::Number)),
            }
        })
    }

    /// `typed` gives what an unquoted value is, unless it is text.
    fn convert(&self, typed: &impl Fn(&str) -> Option<Value>) -> Result<Value> {
        Ok(match &self.content {
            _ if self.is_null() => Value::Null,
            Content::Scalar { text, plain } => {
                typed(text).filter(|_| *plain).unwrap_or_else(|| text.to_string().into())
            }
            Content::List(items) => {
                items.iter().map(|it| it.convert(typed)).collect::<Result<_>>()?
            }
            Content::Map(entries) => {
                let entry =
                    |(key, value): &(Self, Self)| Ok((key.text()?.into(), value.convert(typed)?));
                Value::Object(entries.iter().map(entry).collect::<Result<_>>()?)
            }
        })
    }
}

/// Any YAML as Kubernetes reads it, within the limits of a cluster file. `name` is for errors.
pub(crate) fn yaml_documents(text: &str, name: &str) -> Result<Vec<Value>> {
    parse(text, name)?.iter().map(Yaml::to_kubernetes_json).collect()
}

pub(crate) fn to_yaml(value: &Value) -> Result<String> {
    serde_saphyr::to_string(value).map_err(|error| Error::from_source(&error))
}

/// Lays `over` on `under`, key by key. A null takes the key away.
pub(crate) fn merge(under: &mut Value, over: &Value) {
    let Value::Object(over) = over else {
        *under = over.clone();
        return;
    };
    if !under.is_object() {
        *under = json!({});
    }
    for (key, value) in over {
        match under.as_object_mut() {
            Some(under) if value.is_null() => drop(under.remove(key)),
            _ => merge(&mut under[key], value),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn anchors_and_merges_are_expanded() {
        let documents = parse("---\n---\na: &a {x: 1, y: 2}\nb: {<<: *a, y: '3'}", "f").unwrap();
        assert_eq!(documents.len(), 1);
        let merged = documents[0].get("B").unwrap().to_json().unwrap();
        assert_eq!(merged, json!({"x": 1, "y": "3"}));
    }

    #[test]
    fn an_alias_bomb_and_deep_nesting_are_refused() {
        let mut bomb = "a0: &a0 [x, x]\n".to_owned();
        for n in 1..40 {
            bomb += &format!("a{n}: &a{n} [*a{0}, *a{0}]\n", n - 1);
        }
        assert!(parse(&bomb, "f").unwrap_err().message().contains("aliases expanded"));
        let deep = format!("{}x{}", "[".repeat(100), "]".repeat(100));
        assert!(parse(&deep, "f").unwrap_err().message().contains("nest deeper"));
    }
}
