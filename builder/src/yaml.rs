//! YAML with every scalar as it was written: the tag `1.10` is not the number 1.1.

use std::collections::HashMap;
use std::rc::Rc;

use sealift_image::{Error, Result};
use serde_saphyr::granit_parser::{Event, Parser};

/// Kubernetes takes no object above 3 MiB.
const MAX_SIZE: usize = 4 << 20;
const MAX_DEPTH: usize = 200;
/// A key is looked at again for each item under it.
const MAX_KEY: usize = 4 << 10;
/// What aliases may repeat: in bytes, and as a multiple of the document, since a file has many.
const MAX_REPEATED: usize = 16 << 20;
const MAX_REPEATED_TIMES: usize = 50;

/// An alias shares its anchor's node, so a document is never larger than its text.
#[derive(Debug)]
pub(crate) enum Yaml {
    Text(String),
    List(Vec<Rc<Yaml>>),
    /// Keys and values by turns.
    Map(Vec<Rc<Yaml>>),
}

impl Yaml {
    /// The first document of `text`. An error gives a line and never its content.
    pub(crate) fn parse(text: &str) -> Result<Rc<Self>> {
        if text.len() > MAX_SIZE {
            return Err(Error::input("it is larger than 4 MiB"));
        }
        Self::parse_large(text)
    }

    /// As [`Self::parse`], where the caller has a limit of its own.
    pub(crate) fn parse_large(text: &str) -> Result<Rc<Self>> {
        // Each node travels with its height, which aliases could pile up without any nesting.
        let mut open: Vec<(usize, Vec<Rc<Self>>, usize)> = Vec::new();
        let mut anchors = HashMap::new();
        let mut allowance = MAX_REPEATED.min(text.len() * MAX_REPEATED_TIMES);
        for event in Parser::new_from_str(text) {
            let malformed = |line| Error::input(format!("line {line} is not valid YAML"));
            let (event, _) = event.map_err(|error| malformed(error.marker().line()))?;
            let (anchor, node, height) = match event {
                Event::Scalar { value, anchor_id, .. } => {
                    (anchor_id, Rc::new(Self::Text(value.into())), 0)
                }
                Event::Alias { anchor_id, .. } => {
                    let known = anchors.get(&anchor_id).cloned();
                    let (node, height) = known.unwrap_or((Rc::new(Self::Text(String::new())), 0));
                    allowance = allowance.checked_sub(node.cost()).ok_or_else(|| {
                        Error::input(format!(
                            "its aliases repeat more than 16 MiB, or {MAX_REPEATED_TIMES} times its size"
                        ))
                    })?;
                    (0, node, height)
                }
                Event::SequenceStart { anchor_id, .. } | Event::MappingStart { anchor_id, .. } => {
                    open.push((anchor_id, Vec::new(), 0));
                    continue;
                }
                Event::SequenceEnd { .. } | Event::MappingEnd { .. } => {
                    let (anchor, held, height) = open.pop().unwrap_or_default();
                    let is_map = matches!(event, Event::MappingEnd { .. });
                    if is_map && held.iter().step_by(2).any(|key| key.own_size() > MAX_KEY) {
                        return Err(Error::input("it has a key of more than 4 KiB"));
                    }
                    (
                        anchor,
                        Rc::new(if is_map { Self::Map(held) } else { Self::List(held) }),
                        height + 1,
                    )
                }
                _ => continue,
            };
            if height.max(open.len()) > MAX_DEPTH {
                return Err(Error::input(format!("it nests deeper than {MAX_DEPTH}")));
            }
            anchors.insert(anchor, (node.clone(), height));
            let Some((_, held, tallest)) = open.last_mut() else { return Ok(node) };
            held.push(node);
            *tallest = height.max(*tallest);
        }
        Ok(Rc::new(Self::Text(String::new())))
    }

    /// What a reader goes through again for each alias of this node. It visits deeper nodes once.
    fn cost(&self) -> usize {
        match self {
            Self::Text(_) => self.own_size(),
            Self::List(held) | Self::Map(held) => held.iter().map(|it| 1 + it.own_size()).sum(),
        }
    }

    fn own_size(&self) -> usize {
        if let Self::Text(text) = self { text.len() } else { 0 }
    }

    /// A scalar that is not null.
    pub(crate) fn text(&self) -> Option<&str> {
        match self {
            Self::Text(text) => Some(text.trim()).filter(|text| !["", "~", "null"].contains(text)),
            _ => None,
        }
    }

    pub(crate) fn items(&self) -> &[Rc<Self>] {
        if let Self::List(items) = self { items } else { &[] }
    }

    pub(crate) fn pairs(&self) -> impl Iterator<Item = (&str, &Self)> {
        let held: &[_] = if let Self::Map(held) = self { held } else { &[] };
        held.chunks_exact(2).map(|pair| (pair[0].text().unwrap_or_default(), &*pair[1]))
    }

    pub(crate) fn get(&self, key: &str) -> Option<&Self> {
        let own = self.pairs().find(|(name, _)| *name == key);
        let merged = self.pairs().filter(|(name, _)| *name == "<<");
        let mut merged = merged.flat_map(|(_, map)| map.pairs());
        own.or_else(|| merged.find(|(name, _)| *name == key)).map(|(_, value)| value)
    }

    /// The items of the list at `key`.
    pub(crate) fn list(&self, key: &str) -> &[Rc<Self>] {
        self.get(key).map_or(&[], Self::items)
    }

    /// The text of the first of `keys` that has one.
    pub(crate) fn field(&self, keys: &[&str]) -> Option<&str> {
        keys.iter().find_map(|key| self.get(key)?.text())
    }
}

/// The documents of a stream, so that one that is broken does not hide the others.
pub(crate) fn documents(text: &str) -> Vec<&str> {
    let starts = text.match_indices("\n---").map(|(at, _)| at + 1);
    let starts = starts.filter(|&at| text[at + 3..].chars().next().is_none_or(char::is_whitespace));
    let cuts: Vec<usize> = [0].into_iter().chain(starts).chain([text.len()]).collect();
    cuts.windows(2).map(|cut| &text[cut[0]..cut[1]]).collect()
}
