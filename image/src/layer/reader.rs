//! Reading any part of a layer.

use std::borrow::{Borrow, BorrowMut};
use std::fs::File;
use std::io::{self, BufWriter, Read, Write};
use std::os::unix::fs::FileExt;
use std::sync::Arc;

use super::frames::{self, Frame};
use super::index::{self, Entry};
use super::{Layer, scan};
use crate::{Context, Error, ErrorKind, Result, Store, Verified, oci};

/// A layer's frames. What they hold is unchecked: check a file against its digest.
#[derive(Debug)]
pub struct LayerReader {
    file: File,
    frames: Vec<Frame>,
}

impl LayerReader {
    /// Opens a layer and reads its index. One that lacks frames or an index is repacked
    /// into the store's cache, once.
    pub fn open(store: &Store, layer: &Layer) -> Result<(Self, Vec<Entry>)> {
        let open = || {
            let blob = store.open_layer(layer.blob.digest)?;
            match (layer.index, frames::read_table(&blob)?) {
                (Some(at), Some(frames)) => {
                    let reader = Self { file: blob, frames };
                    let mut held = HeldFrame::default();
                    let index = reader.read_from(at.offset, &mut held);
                    let entries = index::parse(Verified::new(index, at.digest, at.size))?;
                    Ok((reader, entries))
                }
                _ => Self::open_repacked(store, layer, blob),
            }
        };
        open().with_context(|| format!("cannot read layer {}", layer.blob.digest.short()))
    }

    fn open_repacked(store: &Store, layer: &Layer, blob: File) -> Result<(Self, Vec<Entry>)> {
        let folder = store.cache_folder("layers")?;
        let frames_path = folder.join(format!("{}.zst", layer.diff_id.hex()));
        let index_path = frames_path.with_extension("index");
        if !(frames_path.exists() && index_path.exists()) {
            let (frames, mut index) = (store.scratch_file()?, store.scratch_file()?);
            let out = BufWriter::new(frames.as_file());
            let mut lines = Vec::new();
            for entry in scan::repack(scan::decompress(blob)?, layer.diff_id, out)? {
                index::append(&mut lines, &entry)?;
            }
            // zstd's checksum guards the cached index against a failing disk.
            let mut packed = zstd::Encoder::new(&mut index, 1)?;
            packed.include_checksum(true)?;
            packed.write_all(&lines)?;
            packed.finish()?;
            for (file, path) in [(frames, &frames_path), (index, &index_path)] {
                file.as_file().sync_all()?;
                file.persist(path).context("cannot keep the repacked layer")?;
            }
        }
        let file = File::open(&frames_path)?;
        let frames = frames::read_table(&file)?
            .ok_or_else(|| Error::damaged(format!("{} is damaged", frames_path.display())))?;
        Ok((Self { file, frames }, index::parse(zstd::Decoder::new(File::open(index_path)?)?)?))
    }

    /// The frames that hold any of the `size` bytes at `offset` of the uncompressed layer.
    pub(crate) fn frames(&self, offset: u64, size: u64) -> &[Frame] {
        let first = self.frames.partition_point(|f| f.offset + u64::from(f.size) <= offset);
        let end = self.frames.partition_point(|f| f.offset < offset.saturating_add(size));
        if size == 0 { &[] } else { &self.frames[first..end] }
    }

    /// The bytes of the uncompressed layer.
    pub(crate) fn size(&self) -> u64 {
        self.frames.last().map_or(0, |last| last.offset + u64::from(last.size))
    }

    /// A frame as it is stored.
    pub fn compressed(&self, frame: &Frame) -> Result<Vec<u8>> {
        let mut bytes = vec![0; frame.compressed_size as usize];
        self.file.read_exact_at(&mut bytes, frame.compressed_offset)?;
        Ok(bytes)
    }

    /// Replaces the content of `into` with that of `frame`.
    pub fn decompress(&self, frame: &Frame, into: &mut Vec<u8>) -> Result<()> {
        into.clear();
        into.reserve_exact(frame.size as usize);
        match zstd::bulk::Decompressor::new()?.decompress_to_buffer(&self.compressed(frame)?, into)
        {
            Ok(size) if size == frame.size as usize => Ok(()),
            Ok(_) => Err(Error::damaged("a frame of the layer has the wrong size")),
            Err(error) => Err(Error::damaged(format!("a frame of the layer is damaged: {error}"))),
        }
    }

    pub(crate) fn read_from<'a>(&'a self, offset: u64, held: &'a mut HeldFrame) -> impl Read + 'a {
        Cursor { layer: self, offset, held }
    }

    pub(crate) fn into_read(self: Arc<Self>, offset: u64) -> impl Read + Send {
        Cursor { layer: self, offset, held: HeldFrame::default() }
    }
}

/// Fails unless a layer could be used: its index is sound or, where it has none, its content is.
pub(crate) fn check(store: &Store, layer: &Layer) -> Result<()> {
    let checked = if layer.index.is_some() && layer.blob.media_type == oci::LAYER_ZSTD {
        LayerReader::open(store, layer).map(drop)
    } else {
        scan::scan(scan::decompress(store.open_layer(layer.blob.digest)?)?, layer.diff_id, |_| {
            Ok(())
        })
        .map(drop)
        .with_context(|| format!("cannot use layer {}", layer.blob.digest.short()))
    };
    checked.map_err(|error| error.with_kind(ErrorKind::Damaged))
}

/// The frame that was read last, kept because neighbouring files share it.
#[derive(Default)]
pub(crate) struct HeldFrame {
    frame: Option<Frame>,
    content: Vec<u8>,
}

impl HeldFrame {
    pub(crate) fn forget(&mut self) {
        self.frame = None;
    }
}

struct Cursor<L, H> {
    layer: L,
    offset: u64,
    held: H,
}

impl<L: Borrow<LayerReader>, H: BorrowMut<HeldFrame>> Read for Cursor<L, H> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let (layer, held) = (self.layer.borrow(), self.held.borrow_mut());
        let Some(frame) = layer.frames(self.offset, 1).first() else { return Ok(0) };
        if held.frame != Some(*frame) {
            held.forget();
            layer.decompress(frame, &mut held.content)?;
            held.frame = Some(*frame);
        }
        let count = (&held.content[(self.offset - frame.offset) as usize..]).read(buffer)?;
        self.offset += count as u64;
        Ok(count)
    }
}
