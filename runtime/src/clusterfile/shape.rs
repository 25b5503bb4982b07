//! Checking a document against a table of its keys.
//!
//! A table is YAML of the document's own shape. A key with no value takes anything. One with text
//! has no effect (`-why`) or is refused (`!help`), if it is set. A map that has the key `...`
//! lets keys of newer versions pass, unless they look like a slip.

use sealift_image::{Result, text};
use serde_json::{Map, Value};

use super::Reader;
use crate::yaml::{self, Yaml};

pub(super) fn table(text: &str, name: &str) -> Result<Yaml> {
    yaml::parse(text, name)?.pop().ok_or_else(|| sealift_image::Error::failed("a table is empty"))
}

impl Reader {
    /// What `value` sets that has an effect, with each key in the table's own letter case.
    pub(super) fn shaped(&mut self, value: &Yaml, shape: &Yaml) -> Result<Value> {
        let known = shape.entries()?;
        if known.is_empty() {
            return value.to_json();
        }
        if value.is_list() {
            return value.items().iter().map(|item| self.shaped(item, shape)).collect();
        }
        let names = known.iter().map(|(name, _)| name.text()).collect::<Result<Vec<_>>>()?;
        let mut shaped = Map::new();
        for (key, value) in value.entries()? {
            let typed = key.text()?;
            let Some(at) = names.iter().position(|name| name.eq_ignore_ascii_case(typed)) else {
                let near = text::nearest(typed, &names);
                if !names.contains(&"...")
                    || near.is_some_and(|it| it.len().abs_diff(typed.len()) <= 2)
                {
                    return Err(key.unknown("key", typed, &names));
                }
                let sealift_image::Location { file, line, .. } = key.location();
                self.file.warnings.push(format!(
                    "{file}:{line}: sealift does not know {typed}, and passes it on"
                ));
                shaped.insert(typed.into(), value.to_json()?);
                continue;
            };
            let (name, inner) = (names[at], &known[at].1);
            match inner.text().unwrap_or("").split_at_checked(1) {
                Some(_) if value.is_unset() => {}
                Some(("!", help)) => {
                    self.refuse(key, &format!("sealift cannot honour {name}"), help)
                }
                Some((_, why)) => self.unused(key, name, why),
                // To the kubelet, an empty resolvConf means no file.
                None if value.text().is_ok_and(str::is_empty)
                    && !(name == "resolvConf" && value.to_json()? == "") => {}
                None => {
                    if shaped.insert(name.into(), self.shaped(value, inner)?).is_some() {
                        return Err(key.error(format!("{name} is given twice")));
                    }
                }
            }
        }
        Ok(shaped.into())
    }
}
