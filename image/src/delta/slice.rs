//! The parts of files that lie in one frame of a layer.

use std::sync::Arc;

use super::body::{Span, gather};
use crate::layer::{Frame, LayerReader};
use crate::{Digest, Error, Result};

/// A smaller file is not worth patching, or patching against.
pub(super) const MIN_BASE: u64 = 4 << 10;

/// What one frame of a layer holds of some files.
#[derive(Clone)]
pub(super) struct Slice {
    pub(super) layer: Arc<LayerReader>,
    pub(super) frame: Frame,
    /// Where the last span ends in the layer.
    end: u64,
    pub(super) spans: Vec<(Digest, Span)>,
    pub(super) size: usize,
}

impl Slice {
    /// Adds the file that lies at `offset` of `layer`, to the last slice as far as it can.
    pub(super) fn cut(
        slices: &mut Vec<Self>,
        layer: &Arc<LayerReader>,
        offset: u64,
        size: u64,
        file: Digest,
    ) {
        for frame in layer.frames(offset, size) {
            let start = offset.max(frame.offset);
            let end = (offset + size).min(frame.offset + u64::from(frame.size));
            let goes_on = |last: &Self| {
                Arc::ptr_eq(&last.layer, layer) && last.frame == *frame && last.end <= start
            };
            if !slices.last().is_some_and(goes_on) {
                slices.push(Self {
                    layer: layer.clone(),
                    frame: *frame,
                    end: frame.offset,
                    spans: vec![],
                    size: 0,
                });
            }
            if let Some(slice) = slices.last_mut() {
                let (size, skip) = ((end - start) as u32, (start - slice.end) as u32);
                slice.spans.push((file, Span { offset: start - offset, size, skip }));
                slice.size += size as usize;
                slice.end = end;
            }
        }
    }

    /// The spans' content, one after the other.
    pub(super) fn read(&self, into: &mut Vec<u8>) -> Result<()> {
        self.layer.decompress(&self.frame, into)?;
        gather(into, self.spans.iter().map(|(_, span)| *span))
            .ok_or_else(|| Error::damaged("a frame of the layer is too short"))
    }

    /// What is compressed or encrypted already is alike only where it is the same, and that
    /// the chunks find.
    pub(super) fn is_noise(&self) -> bool {
        self.frame.compressed_size > self.frame.size - self.frame.size / 32
    }
}
