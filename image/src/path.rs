//! Paths inside an image. Linux names are bytes, so these are too.

use std::borrow::Borrow;
use std::ffi::OsStr;
use std::fmt;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::str::FromStr;

use serde::{Deserialize, Deserializer, Serialize, Serializer};

use crate::{Error, Result};

const MAX_PATH: usize = 4095;
const MAX_NAME: usize = 255;

/// A relative path that stays inside its root: not empty, and with no `.` or `..` in it.
/// A folder sorts before all that it holds.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct TreePath(Box<[u8]>);

impl TreePath {
    /// Drops `.` and repeated or trailing slashes; refuses what could lead out.
    pub fn new(path: impl AsRef<[u8]>) -> Result<Self> {
        let path = path.as_ref();
        let names: Vec<&[u8]> =
            path.split(|&b| b == b'/').filter(|name| !matches!(*name, b"" | b".")).collect();
        let fault = if path.starts_with(b"/") {
            "is absolute"
        } else if names.is_empty() {
            "is empty"
        } else if names.iter().any(|name| *name == b"..") {
            "has .. in it"
        } else if path.contains(&0) {
            "has a NUL byte in it"
        } else if path.len() > MAX_PATH || names.iter().any(|name| name.len() > MAX_NAME) {
            "is longer than Linux allows (4095 bytes, and 255 for one name)"
        } else {
            return Ok(Self(names.join(&b'/').into()));
        };
        Err(Error::input(format!("the path {:?} {fault}", String::from_utf8_lossy(path))))
    }

    pub fn join(&self, below: impl AsRef<[u8]>) -> Result<Self> {
        Self::new([&self.0, &b"/"[..], below.as_ref()].concat())
    }

    /// The folder that holds this, or `None` at the top.
    pub fn parent(&self) -> Option<Self> {
        self.0.iter().rposition(|&b| b == b'/').map(|end| Self(self.0[..end].into()))
    }

    /// The last component.
    pub fn name(&self) -> &[u8] {
        self.0.rsplit(|&b| b == b'/').next().unwrap_or_default()
    }

    /// Whether this is `folder` or lies below it.
    pub fn starts_with(&self, folder: impl AsRef<[u8]>) -> bool {
        matches!(self.0.strip_prefix(folder.as_ref()), Some([] | [b'/', ..]))
    }

    pub fn as_bytes(&self) -> &[u8] {
        &self.0
    }

    pub fn as_path(&self) -> &Path {
        Path::new(OsStr::from_bytes(&self.0))
    }
}

impl FromStr for TreePath {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        Self::new(text)
    }
}

impl Borrow<[u8]> for TreePath {
    fn borrow(&self) -> &[u8] {
        &self.0
    }
}

/// Where a symbolic link points. It is kept as it is, and never followed.
#[derive(Clone, PartialEq, Eq, Hash)]
pub struct LinkTarget(Box<[u8]>);

impl LinkTarget {
    pub fn new(target: impl AsRef<[u8]>) -> Result<Self> {
        let target = target.as_ref();
        if target.is_empty() || target.len() > MAX_PATH || target.contains(&0) {
            return Err(Error::input("a link's target must be 1 to 4095 bytes, none of them NUL"));
        }
        Ok(Self(target.into()))
    }

    pub fn as_bytes(&self) -> &[u8] {
        &self.0
    }

    pub fn as_path(&self) -> &Path {
        Path::new(OsStr::from_bytes(&self.0))
    }
}

/// In JSON: a string, or an array of bytes where the name is not UTF-8.
#[derive(Deserialize)]
#[serde(untagged)]
enum Spelling {
    Text(String),
    Bytes(Vec<u8>),
}

macro_rules! byte_string {
    ($name:ident) => {
        impl AsRef<[u8]> for $name {
            fn as_ref(&self) -> &[u8] {
                &self.0
            }
        }

        impl fmt::Display for $name {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.pad(&String::from_utf8_lossy(&self.0))
            }
        }

        impl fmt::Debug for $name {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                self.as_path().fmt(f)
            }
        }

        impl Serialize for $name {
            fn serialize<S: Serializer>(&self, to: S) -> Result<S::Ok, S::Error> {
                match str::from_utf8(&self.0) {
                    Ok(text) if to.is_human_readable() => to.serialize_str(text),
                    _ => self.0.serialize(to),
                }
            }
        }

        impl<'de> Deserialize<'de> for $name {
            fn deserialize<D: Deserializer<'de>>(from: D) -> Result<Self, D::Error> {
                let bytes = if from.is_human_readable() {
                    match Spelling::deserialize(from)? {
                        Spelling::Text(text) => text.into_bytes(),
                        Spelling::Bytes(bytes) => bytes,
                    }
                } else {
                    Vec::deserialize(from)?
                };
                Self::new(bytes).map_err(serde::de::Error::custom)
            }
        }
    };
}

byte_string!(TreePath);
byte_string!(LinkTarget);

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_path_cannot_leave_its_root() {
        assert_eq!(TreePath::new("./a//b/.").unwrap().as_bytes(), b"a/b");
        for path in ["", ".", "/a", "a/../../b", "a\0"] {
            assert!(TreePath::new(path).is_err(), "{path:?}");
        }
        assert!(serde_json::from_str::<TreePath>(r#""../a""#).is_err());
    }

    #[test]
    fn a_name_that_is_not_utf8_survives_json() {
        let path = TreePath::new(b"a/\xff").unwrap();
        let json = serde_json::to_string(&path).unwrap();
        assert_eq!(serde_json::from_str::<TreePath>(&json).unwrap(), path);
    }
}
