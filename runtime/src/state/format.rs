//! The versioned JSON in which state is saved.

use sealift_image::{Context, Error, Result, oci};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

/// Of a receipt, and of a record that needs nothing newer.
pub(super) const VERSION: u32 = 1;
/// Of a record with keys that sealift 0.1.0 would drop, and must not.
pub(super) const RECORD_VERSION: u32 = 2;

/// Reads a receipt, or the services' settings; `what` names it in errors.
pub(crate) fn parse<T: DeserializeOwned>(json: &[u8], what: &str) -> Result<T> {
    parse_up_to(VERSION, json, what)
}

pub(super) fn parse_up_to<T: DeserializeOwned>(newest: u32, json: &[u8], what: &str) -> Result<T> {
    #[derive(Deserialize)]
    struct Versioned {
        version: u32,
    }
    let Versioned { version } = oci::parse(json, what)?;
    if version > newest {
        return Err(Error::failed(format!(
            "{what} has format version {version}, and this sealift reads up to {newest}"
        ))
        .with_help("use a newer sealift"));
    }
    oci::parse(json, what)
}

pub(crate) fn to_json(saved: &impl Serialize) -> Result<Vec<u8>> {
    serde_json::to_vec_pretty(saved).context("cannot write JSON")
}

/// Reads a fixture, and checks that saving it again loses nothing.
#[cfg(test)]
pub(crate) fn opens_whole<T: Serialize + DeserializeOwned>(json: &[u8]) -> T {
    use serde_json::Value;

    /// Later releases may add keys.
    fn assert_kept(old: &Value, new: &Value, path: &str) {
        match old {
            Value::Object(entries) => {
                entries
                    .iter()
                    .for_each(|(key, it)| assert_kept(it, &new[key], &format!("{path}/{key}")));
            }
            Value::Array(items) => {
                assert_eq!(Some(items.len()), new.as_array().map(Vec::len), "{path}");
                items.iter().enumerate().for_each(|(at, it)| assert_kept(it, &new[at], path));
            }
            _ => assert_eq!(old, new, "{path}"),
        }
    }

    let read: T = parse_up_to(RECORD_VERSION, json, "the fixture").unwrap();
    assert_kept(&serde_json::from_slice(json).unwrap(), &serde_json::json!(read), "");
    read
}
