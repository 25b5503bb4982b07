//! Environment variables for scripts and templates.

use std::collections::BTreeMap;
use std::fmt;

use sealift_image::{Error, Result};
use serde::{Deserialize, Serialize};

/// Variables for scripts. The values count as secrets.
#[derive(Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Env(pub(crate) BTreeMap<String, String>);

impl Env {
    /// Takes `NAME=value`.
    pub fn set(&mut self, pair: &str) -> Result<()> {
        match pair.split_once('=') {
            Some((name, value)) if Self::is_name(name.trim()) && !value.contains('\0') => {
                self.0.insert(name.trim().into(), value.into());
                Ok(())
            }
            _ => Err(Error::input("an env entry must be NAME=value")
                .with_help("a name is letters, digits and _, and does not start with a digit")),
        }
    }

    /// Takes a flag's value. It is cut at commas, as sealer cuts it, only if each piece is a pair.
    pub fn set_all(&mut self, pairs: &str) -> Result<()> {
        match pairs
            .split(',')
            .all(|it| it.split_once('=').is_some_and(|(name, _)| Self::is_name(name)))
        {
            true => pairs.split(',').try_for_each(|pair| self.set(pair)),
            false => self.set(pairs),
        }
    }

    pub(crate) fn is_name(name: &str) -> bool {
        name.starts_with(|c: char| c.is_ascii_alphabetic() || c == '_')
            && name.chars().all(|c| c.is_ascii_alphanumeric() || c == '_')
    }

    pub fn extend(&mut self, other: &Self) {
        self.0.extend(other.0.clone());
    }
}

impl fmt::Debug for Env {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_set().entries(self.0.keys()).finish()
    }
}
