//! The label in which an image's config carries all that is sealift's own.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use crate::layer::IndexLocation;
use crate::{Description, Digest, Result, oci};

/// The config label that holds the [`Description`] as JSON. Labels survive every tool
/// that copies or converts images; other config fields and annotations do not.
pub(crate) const LABEL: &str = "io.sealift.image";
const VERSION: u32 = 1;
/// sealift 0.1.0 would install an image without its inputs and checks, and pass over its collectors.
const LATEST: u32 = 2;

/// The whole content of [`LABEL`].
#[derive(Debug, Default, Serialize, Deserialize)]
pub(crate) struct Label {
    version: u32,
    #[serde(flatten)]
    pub(crate) description: Description,
    /// Where each layer has its index, by the layer's uncompressed digest.
    #[serde(default)]
    pub(crate) indexes: BTreeMap<Digest, IndexLocation>,
}

impl Label {
    pub(crate) fn new(description: Description, indexes: BTreeMap<Digest, IndexLocation>) -> Self {
        let Description { inputs, preflight_checks, collectors, .. } = &description;
        let version = if inputs.is_empty() && preflight_checks.is_empty() && collectors.is_empty() {
            VERSION
        } else {
            LATEST
        };
        Self { version, description, indexes }
    }

    pub(crate) fn parse(json: &str) -> Result<Self> {
        oci::parse_versioned(json.as_bytes(), "the image", LATEST)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_newer_format_is_refused_by_its_version() {
        let error = Label::parse(r#"{"version":3,"launch":7}"#).unwrap_err();
        assert!(error.message().contains("format version 3"), "{error}");
    }
}
