//! Layers: a deterministic tar, then an index of its files, compressed in frames that
//! each stand alone. Any file can be read, or sent as it is, without the rest.

mod frames;
mod gzip;
mod index;
mod reader;
mod scan;
#[cfg(test)]
mod tests;
mod writer;

use serde::{Deserialize, Serialize};

pub use frames::Frame;
pub use index::{Chunk, Entry, FileEntry, IndexLocation};
pub use reader::LayerReader;
pub(crate) use reader::{HeldFrame, check};
pub use scan::decompress;
pub(crate) use scan::{MAX_HEADERS, Rationed, rewrite};
pub(crate) use writer::sealed;
pub use writer::{Compression, LayerWriter};

use crate::Digest;
use crate::oci::Descriptor;

/// One layer of an image, as its manifest and config describe it.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Layer {
    pub blob: Descriptor,
    /// The digest of the uncompressed content.
    pub diff_id: Digest,
    /// Layers made by other tools have none; theirs is worked out on first use.
    pub index: Option<IndexLocation>,
}
