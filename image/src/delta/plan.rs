//! Cutting the missing files into pieces.

use std::sync::Arc;

use super::Span;
use crate::layer::{Frame, LayerReader};
use crate::{Digest, Result, Tree, TreeFile};

/// What one frame of a layer holds of the missing files.
pub struct Piece {
    layer: Arc<LayerReader>,
    frame: Frame,
    pub spans: Vec<(Digest, Span)>,
}

impl Piece {
    pub fn stored(&self) -> Result<Vec<u8>> {
        self.layer.compressed(&self.frame)
    }
}

pub fn plan(tree: &Tree, mut missing: Vec<&TreeFile>) -> Vec<Piece> {
    missing.sort_by_key(|file| (file.layer, file.offset));
    let mut pieces: Vec<Piece> = Vec::new();
    for file in missing {
        let layer = &tree.layers()[file.layer];
        for frame in layer.frames(file.offset, file.size) {
            let start = file.offset.max(frame.offset);
            let end = (file.offset + file.size).min(frame.offset + u64::from(frame.size));
            let span = Span {
                offset: start - file.offset,
                size: (end - start) as u32,
                at: (start - frame.offset) as u32,
            };
            match pieces.last_mut() {
                Some(last) if Arc::ptr_eq(&last.layer, layer) && last.frame == *frame => {
                    last.spans.push((file.digest, span))
                }
                _ => pieces.push(Piece {
                    layer: layer.clone(),
                    frame: *frame,
                    spans: vec![(file.digest, span)],
                }),
            }
        }
    }
    pieces
}
