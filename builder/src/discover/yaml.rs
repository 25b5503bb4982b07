//! YAML with every scalar as it was written: the tag `1.10` is not the number 1.1.

use std::collections::HashMap;
use std::rc::Rc;

use sealift_image::{Error, Result};
use serde_saphyr::granit_parser::{Event, Parser};

/// Kubernetes takes no object above 3 MiB.
const MAX_SIZE: usize = 4 << 20;
const MAX_DEPTH: usize = 200;

/// An alias shares its anchor's node, so a document is never larger than its text.
#[derive(Debug)]
pub(super) enum Yaml {
    Text(String),
    List(Vec<Rc<Yaml>>),
    /// Keys and values by turns.
    Map(Vec<Rc<Yaml>>),
}

impl Yaml {
    /// The first document of `text`. An error gives a line and never its content.
    pub(super) fn parse(text: &str) -> Result<Rc<Self>> {
        if text.len() > MAX_SIZE {
            return Err(Error::input("it is larger than 4 MiB"));
        }
        // Each node travels with its height, which aliases could pile up without any nesting.
        let mut open: Vec<(usize, Vec<Rc<Self>>, usize)> = Vec::new();
        let mut anchors = HashMap::new();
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
                    (0, node, height)
                }
                Event::SequenceStart { anchor_id, .. } | Event::MappingStart { anchor_id, .. } => {
                    open.push((anchor_id, Vec::new(), 0));
                    continue;
                }
                Event::SequenceEnd { .. } | Event::MappingEnd { .. } => {
                    let (anchor, held, height) = open.pop().unwrap_or_default();
                    let is_map = matches!(event, Event::MappingEnd { .. });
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

    /// A scalar that is not null.
    pub(super) fn text(&self) -> Option<&str> {
        match self {
            Self::Text(text) => Some(text.trim()).filter(|text| !["", "~", "null"].contains(text)),
            _ => None,
        }
    }

    pub(super) fn items(&self) -> &[Rc<Self>] {
        if let Self::List(items) = self { items } else { &[] }
    }

    pub(super) fn pairs(&self) -> impl Iterator<Item = (&str, &Self)> {
        let held: &[_] = if let Self::Map(held) = self { held } else { &[] };
        held.chunks_exact(2).map(|pair| (pair[0].text().unwrap_or_default(), &*pair[1]))
    }

    pub(super) fn get(&self, key: &str) -> Option<&Self> {
        let own = self.pairs().find(|(name, _)| *name == key);
        let merged = self.pairs().filter(|(name, _)| *name == "<<");
        let mut merged = merged.flat_map(|(_, map)| map.pairs());
        own.or_else(|| merged.find(|(name, _)| *name == key)).map(|(_, value)| value)
    }

    /// The text of the first of `keys` that has one.
    pub(super) fn field(&self, keys: &[&str]) -> Option<&str> {
        keys.iter().find_map(|key| self.get(key)?.text())
    }
}

/// The documents of a stream, so that one that is broken does not hide the others.
pub(super) fn documents(text: &str) -> Vec<&str> {
    let starts = text.match_indices("\n---").map(|(at, _)| at + 1);
    let starts = starts.filter(|&at| text[at + 3..].chars().next().is_none_or(char::is_whitespace));
    let cuts: Vec<usize> = [0].into_iter().chain(starts).chain([text.len()]).collect();
    cuts.windows(2).map(|cut| &text[cut[0]..cut[1]]).collect()
}
