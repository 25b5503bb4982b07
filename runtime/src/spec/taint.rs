//! A taint on a Node.

use std::fmt;
use std::str::FromStr;

use sealift_image::{Error, Result};
use serde::{Deserialize, Serialize};

use super::names::Label;

/// `key=value:Effect`; or, with a `-` at its end, one that the Node must not have.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Taint {
    pub key: String,
    #[serde(default)]
    pub value: String,
    /// Empty, where `absent`, for every effect.
    pub effect: String,
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub absent: bool,
}

impl Taint {
    /// Whether `other` takes the place on a Node that this one speaks of.
    pub(crate) fn covers(&self, other: &Self) -> bool {
        self.key == other.key && (self.effect.is_empty() || self.effect == other.effect)
    }
}

impl FromStr for Taint {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let (rest, absent) = text.strip_suffix('-').map_or((text, false), |rest| (rest, true));
        let (pair, effect) = rest.split_once(':').unwrap_or((rest, ""));
        let (key, value) = pair.split_once('=').unwrap_or((pair, ""));
        let known = ["NoSchedule", "PreferNoSchedule", "NoExecute"].contains(&effect);
        if !(known || (absent && effect.is_empty())) {
            return Err(Error::input(format!("{text:?} is not a taint")).with_help(
                "write key=value:Effect, with NoSchedule, PreferNoSchedule or NoExecute",
            ));
        }
        Label::check(key, value)?;
        Ok(Self { key: key.into(), value: value.into(), effect: effect.into(), absent })
    }
}

/// As `kubectl taint` takes it.
impl fmt::Display for Taint {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { key, value, effect, absent } = self;
        match (absent, effect.is_empty()) {
            (false, _) => write!(f, "{key}={value}:{effect}"),
            (true, false) => write!(f, "{key}:{effect}-"),
            (true, true) => write!(f, "{key}-"),
        }
    }
}
