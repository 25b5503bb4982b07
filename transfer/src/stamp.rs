//! How a file looked when it was verified. It counts as unchanged while it looks the same.

use sealift_image::{Context, Result};
use serde::{Deserialize, Serialize};

const VERSION: u8 = 1;

/// The default matches no file.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub(crate) struct Stamp {
    pub(crate) inode: u64,
    pub(crate) size: u64,
    /// Seconds and nanoseconds of mtime and ctime.
    pub(crate) times: [(i64, u64); 2],
}

impl Stamp {
    #[allow(clippy::unnecessary_cast, reason = "the types differ between processors")]
    pub(crate) fn of(stat: &rustix::fs::Stat) -> Self {
        let times = [
            (stat.st_mtime as i64, stat.st_mtime_nsec as u64),
            (stat.st_ctime as i64, stat.st_ctime_nsec as u64),
        ];
        Self { inode: stat.st_ino as u64, size: stat.st_size as u64, times }
    }
}

/// The stamps of a listing's entries, in its order.
pub(crate) fn pack(stamps: &[Stamp]) -> Result<Vec<u8>> {
    postcard::to_extend(stamps, vec![VERSION]).context("cannot write stamps")
}

/// Stamps that cannot be read are no loss: the files are hashed again.
pub(crate) fn unpack(bytes: &[u8], count: usize) -> Vec<Stamp> {
    let stamps = bytes.strip_prefix(&[VERSION]).and_then(|rest| postcard::from_bytes(rest).ok());
    let stamps = stamps.filter(|stamps: &Vec<Stamp>| stamps.len() == count);
    stamps.unwrap_or_else(|| vec![Stamp::default(); count])
}
