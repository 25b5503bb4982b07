//! The dialects of a Kubefile, and their names.

use std::fmt;
use std::str::FromStr;

use sealift_image::{Error, Result};
use serde::Serialize;

/// Whose rules a Kubefile is read by.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "camelCase")]
pub enum Dialect {
    /// sealer up to 0.8.
    Old,
    /// sealer from 0.9, and sealift's own.
    New,
    Sealos,
}

impl FromStr for Dialect {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        match text.to_lowercase().trim_start_matches("sealer-") {
            "old" => Ok(Self::Old),
            "new" | "sealift" => Ok(Self::New),
            "sealos" => Ok(Self::Sealos),
            _ => Err(Error::input(format!("the dialects are old, new and sealos, not {text:?}"))),
        }
    }
}

impl fmt::Display for Dialect {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&format!("{self:?}").to_lowercase())
    }
}
