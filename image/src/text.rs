//! Files and names as people really save and type them.

use std::fs::File;
use std::io::Read;
use std::path::Path;

use crate::report::Size;
use crate::{Context, Error, ErrorKind, Result};

/// Reads a text file of at most `limit` bytes, as [`decode`] does.
pub fn read(path: &Path, limit: u64) -> Result<String> {
    decode(&read_bytes(path, limit)?).with_context(|| format!("cannot read {}", path.display()))
}

/// Reads a file of at most `limit` bytes that the user named.
pub(crate) fn read_bytes(path: &Path, limit: u64) -> Result<Vec<u8>> {
    let read = || {
        let mut bytes = Vec::new();
        File::open(path)?.take(limit + 1).read_to_end(&mut bytes)?;
        if bytes.len() as u64 > limit {
            return Err(Error::input(format!("it is larger than the limit of {}", Size(limit))));
        }
        Ok(bytes)
    };
    read()
        .with_context(|| format!("cannot read {}", path.display()))
        .map_err(|error| error.with_kind(ErrorKind::Input))
}

/// Decodes UTF-8 or UTF-16, drops a byte-order mark, and ends every line with `\n` alone.
pub fn decode(bytes: &[u8]) -> Result<String> {
    let text = match bytes {
        [0xff, 0xfe, ..] | [1..=127, 0, ..] => utf16(bytes, u16::from_le_bytes)?,
        [0xfe, 0xff, ..] | [0, 1..=127, ..] => utf16(bytes, u16::from_be_bytes)?,
        _ => str::from_utf8(bytes).map(str::to_owned).map_err(|error| {
            let line = bytes[..error.valid_up_to()].split(|&byte| byte == b'\n').count();
            Error::input(format!("line {line} is not UTF-8")).with_help("save the file as UTF-8")
        })?,
    };
    Ok(text.trim_start_matches('\u{feff}').replace("\r\n", "\n").replace('\r', "\n"))
}

fn utf16(bytes: &[u8], unit: fn([u8; 2]) -> u16) -> Result<String> {
    let (pairs, odd) = bytes.as_chunks();
    let text: Result<String, _> = char::decode_utf16(pairs.iter().copied().map(unit)).collect();
    text.ok().filter(|_| odd.is_empty()).ok_or_else(|| {
        Error::input("it is neither UTF-8 nor UTF-16 text").with_help("save the file as UTF-8")
    })
}

/// The known name that `typed` most likely stands for, if any is close.
pub fn nearest<T: AsRef<str>>(typed: &str, known: impl IntoIterator<Item = T>) -> Option<T> {
    let typed = typed.to_lowercase();
    let allowed = (typed.chars().count() / 3).max(1);
    known
        .into_iter()
        .filter(|name| name.as_ref().chars().count().abs_diff(typed.chars().count()) <= allowed)
        .map(|name| (strsim::osa_distance(&typed, &name.as_ref().to_lowercase()), name))
        .filter(|(distance, _)| *distance <= allowed)
        .min_by_key(|(distance, _)| *distance)
        .map(|(_, name)| name)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn windows_files_read_like_clean_ones() {
        let utf16: Vec<u8> =
            "\u{feff}a: é\r\nb".encode_utf16().flat_map(u16::to_le_bytes).collect();
        assert_eq!(decode(&utf16).unwrap(), "a: é\nb");
        assert_eq!(decode("\u{feff}a: é\r\nb".as_bytes()).unwrap(), "a: é\nb");
    }

    #[test]
    fn another_encoding_is_refused_with_its_line() {
        assert_eq!(decode(b"a\ncaf\xe9").unwrap_err().message(), "line 2 is not UTF-8");
    }

    #[test]
    fn only_a_close_name_is_suggested() {
        assert_eq!(nearest("cpoy", ["FROM", "COPY"]), Some("COPY"));
        assert_eq!(nearest("volume", ["FROM", "COPY"]), None);
    }
}
