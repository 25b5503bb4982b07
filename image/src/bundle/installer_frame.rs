//! The start and the end of an installer, by which its bundle is found and checked.

use std::io::{BufReader, Read};

use super::extent::Extent;
use crate::report::Task;
use crate::{Error, Hasher, Result};

/// The version and the bundle's offset follow on this line.
pub(super) const START: &str = "#!/bin/sh\n# sealift installer ";
pub(super) const VERSION: u32 = 1;
/// The file ends with the SHA-256 of all before it, in hex.
pub(super) const CHECKSUM_SIZE: u64 = 64;

/// The bundle in an installer, once every byte of the file has been checked. Any other file is itself.
pub(super) fn bundle_in(whole: &Extent, task: &Task) -> Result<Extent> {
    let mut start = Vec::new();
    whole.reader().take(128).read_to_end(&mut start)?;
    let Some(rest) = start.strip_prefix(START.as_bytes()) else { return Ok(whole.clone()) };
    let damaged =
        || Error::damaged("the installer is damaged or cut off").with_help("copy it again");
    let rest = String::from_utf8_lossy(rest);
    let mut numbers = rest.split_whitespace().map(|word| word.parse::<u64>().ok());
    let version = numbers.next().flatten().ok_or_else(damaged)?;
    if version > VERSION.into() {
        return Err(Error::input(format!(
            "the installer has format version {version}, and this sealift reads up to {VERSION}"
        ))
        .with_help("run it, or use a newer sealift"));
    }
    let offset = numbers.next().flatten().ok_or_else(damaged)?;
    let end =
        whole.size.checked_sub(CHECKSUM_SIZE).filter(|end| *end >= offset).ok_or_else(damaged)?;

    let (mut content, mut hasher) =
        (BufReader::with_capacity(1 << 18, whole.reader()), Hasher::default());
    task.set_total(end);
    task.copy((&mut content).take(end), &mut hasher)?;
    let mut checksum = Vec::new();
    content.read_to_end(&mut checksum)?;
    let is_whole = checksum == hasher.finish().hex().as_bytes();
    whole.slice(offset, end - offset).filter(|_| is_whole).ok_or_else(damaged)
}
