//! The kind of machine that an image is for.

use std::fmt;
use std::str::FromStr;

use serde::{Deserialize, Serialize};

use crate::{Error, Result};

/// An operating system and a processor, in OCI's spelling: `linux/arm64`.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct Platform {
    pub architecture: String,
    pub os: String,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub variant: Option<String>,
}

impl Platform {
    /// Linux on a processor that is named as by OCI, Rust or `uname -m`.
    pub fn linux(machine: &str) -> Self {
        let architecture = match machine {
            "x86_64" => "amd64",
            "aarch64" => "arm64",
            "loongarch64" => "loong64",
            other => other,
        };
        Self { architecture: architecture.into(), os: "linux".into(), variant: None }
    }

    /// The platform of the running program.
    pub fn local() -> Self {
        Self::linux(std::env::consts::ARCH)
    }

    /// Whether an image for `other` serves here. A missing variant matches any.
    pub fn accepts(&self, other: &Self) -> bool {
        let variant_fits =
            self.variant.is_none() || other.variant.is_none() || self.variant == other.variant;
        self.os == other.os && self.architecture == other.architecture && variant_fits
    }
}

impl FromStr for Platform {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let lower = text.trim().to_lowercase();
        let parts: Vec<&str> = lower.split('/').collect();
        let is_word = |part: &&str| {
            !part.is_empty() && part.bytes().all(|b| b.is_ascii_alphanumeric() || b == b'_')
        };
        match parts[..] {
            ["linux", machine, ref variant @ ..]
                if variant.len() <= 1 && parts.iter().all(is_word) =>
            {
                Ok(Self { variant: variant.first().map(|&v| v.into()), ..Self::linux(machine) })
            }
            _ => Err(Error::input(format!("{text:?} is not a platform such as linux/amd64"))),
        }
    }
}

impl fmt::Display for Platform {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}/{}", self.os, self.architecture)?;
        self.variant.iter().try_for_each(|variant| write!(f, "/{variant}"))
    }
}
