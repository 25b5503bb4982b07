//! The bytes that stand for a piece.

use serde::{Deserialize, Serialize};

use crate::{Error, Result};

/// The most content in one piece.
pub const MAX_PIECE: usize = 8 << 20;

/// A part of a file that a piece carries.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct Span {
    /// Where it starts in its file.
    pub offset: u64,
    pub size: u32,
    /// Where it starts in the layer's frame.
    pub at: u32,
}

/// A piece's content.
pub struct Unpacked(Vec<u8>);

impl Unpacked {
    pub fn new(body: &[u8]) -> Result<Self> {
        zstd::bulk::decompress(body, MAX_PIECE)
            .map(Self)
            .map_err(|_| Error::damaged("a piece is damaged"))
    }

    pub fn get(&self, span: &Span) -> Result<&[u8]> {
        let part = self.0.get(span.at as usize..span.at as usize + span.size as usize);
        part.ok_or_else(|| Error::damaged("a piece is too short"))
    }
}
