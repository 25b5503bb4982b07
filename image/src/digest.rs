//! SHA-256 digests, and a reader that checks one.

use std::fmt;
use std::io::{self, Read, Write};
use std::str::FromStr;

use serde::{Deserialize, Deserializer, Serialize, Serializer};
use sha2::{Digest as _, Sha256};

use crate::{Error, Result};

/// A SHA-256 digest, written `sha256:<64 hex digits>`.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Digest([u8; 32]);

impl Digest {
    pub fn of(bytes: &[u8]) -> Self {
        Self(Sha256::digest(bytes).into())
    }

    pub fn from_hex(digits: &str) -> Result<Self> {
        let mut bytes = [0; 32];
        hex::decode_to_slice(digits, &mut bytes)
            .map_err(|_| Error::input(format!("{digits:?} is not 64 hexadecimal digits")))?;
        Ok(Self(bytes))
    }

    pub fn hex(&self) -> String {
        hex::encode(self.0)
    }

    /// The first 12 digits, for people.
    pub fn short(&self) -> String {
        hex::encode(&self.0[..6])
    }

    pub fn as_bytes(&self) -> &[u8; 32] {
        &self.0
    }
}

impl From<[u8; 32]> for Digest {
    fn from(bytes: [u8; 32]) -> Self {
        Self(bytes)
    }
}

impl FromStr for Digest {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        match text.strip_prefix("sha256:") {
            Some(digits) => Self::from_hex(digits),
            None => Err(Error::input(format!("{text:?} is not a digest that starts with sha256:"))),
        }
    }
}

impl fmt::Display for Digest {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "sha256:{}", self.hex())
    }
}

impl fmt::Debug for Digest {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

impl Serialize for Digest {
    fn serialize<S: Serializer>(&self, to: S) -> Result<S::Ok, S::Error> {
        if to.is_human_readable() { to.collect_str(self) } else { self.0.serialize(to) }
    }
}

impl<'de> Deserialize<'de> for Digest {
    fn deserialize<D: Deserializer<'de>>(from: D) -> Result<Self, D::Error> {
        if from.is_human_readable() {
            String::deserialize(from)?.parse().map_err(serde::de::Error::custom)
        } else {
            Deserialize::deserialize(from).map(Self)
        }
    }
}

/// Makes the [`Digest`] of what is fed to it.
#[derive(Clone, Default)]
pub struct Hasher(Sha256);

impl Hasher {
    pub fn update(&mut self, bytes: &[u8]) {
        self.0.update(bytes);
    }

    pub fn finish(self) -> Digest {
        Digest(self.0.finalize().into())
    }
}

impl Write for Hasher {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.update(bytes);
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

/// Reads exactly `size` bytes, and fails instead of giving the last of them unless they
/// have the expected digest.
pub struct Verified<R> {
    inner: R,
    expected: Digest,
    left: u64,
    hasher: Hasher,
    help: Option<&'static str>,
}

impl<R: Read> Verified<R> {
    pub fn new(inner: R, expected: Digest, size: u64) -> Self {
        Self { inner, expected, left: size, hasher: Hasher::default(), help: None }
    }

    /// What to do if the content is damaged.
    pub(crate) fn with_help(self, help: &'static str) -> Self {
        Self { help: Some(help), ..self }
    }

    fn damaged(&self, message: String) -> io::Error {
        self.help.into_iter().fold(Error::damaged(message), Error::with_help).into()
    }
}

impl<R: Read> Read for Verified<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let room = buffer.len().min(usize::try_from(self.left).unwrap_or(usize::MAX));
        let count = if room == 0 { 0 } else { self.inner.read(&mut buffer[..room])? };
        let expected = self.expected;
        if count == 0 && room > 0 {
            return Err(self.damaged(format!("{expected} ends {} bytes early", self.left)));
        }
        self.hasher.update(&buffer[..count]);
        self.left -= count as u64;
        if self.left == 0 && self.hasher.clone().finish() != expected {
            return Err(self.damaged(format!("content does not match digest {expected}")));
        }
        Ok(count)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_verified_reader_refuses_changed_and_short_content() {
        let read = |bytes: &[u8]| io::read_to_string(Verified::new(bytes, Digest::of(b"abc"), 3));
        assert_eq!(read(b"abc").unwrap(), "abc");
        assert!(read(b"abd").unwrap_err().to_string().contains("does not match"));
        assert!(read(b"a").unwrap_err().to_string().contains("ends 2 bytes early"));
    }
}
