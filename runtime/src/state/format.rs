//! The versioned JSON in which state is saved.

use sealift_image::{Context, Error, Result, oci};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

pub(super) const VERSION: u32 = 1;

/// Reads a record or a receipt; `what` names it in errors.
pub(crate) fn parse<T: DeserializeOwned>(json: &[u8], what: &str) -> Result<T> {
    #[derive(Deserialize)]
    struct Versioned {
        version: u32,
    }
    let Versioned { version } = oci::parse(json, what)?;
    if version > VERSION {
        return Err(Error::failed(format!(
            "{what} has format version {version}, and this sealift reads up to {VERSION}"
        ))
        .with_help("use a newer sealift"));
    }
    oci::parse(json, what)
}

pub(crate) fn to_json(saved: &impl Serialize) -> Result<Vec<u8>> {
    serde_json::to_vec_pretty(saved).context("cannot write JSON")
}
