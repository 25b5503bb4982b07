//! Writing a layer whose bytes depend on its entries alone.

use std::io::{self, Read, Write};

use serde::{Deserialize, Serialize};
use tar::{EntryType, Header};

use super::Layer;
use super::frames::{FrameWriter, OWN_FRAMES_FROM};
use super::gzip::GzipWriter;
use super::index::{self, Entry, FileEntry, IndexLocation, chunk_and_hash};
use crate::{BlobWriter, Digest, Error, Hasher, LinkTarget, Result, Transaction, TreePath, oci};

pub(super) const BLOCK: usize = 512;
/// OCI reads a name that starts so as an order to remove something.
pub(super) const WHITEOUT: &[u8] = b".wh.";

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Compression {
    #[default]
    Zstd,
    /// For old tools. sealift must repack such a layer before it can use it.
    Gzip,
}

/// Writes one layer into a [`Transaction`]. Entries belong to root and have no time.
/// Add each folder before what it holds.
pub struct LayerWriter<'a> {
    content: Content<'a>,
    index: Vec<u8>,
}

impl<'a> LayerWriter<'a> {
    pub fn new(transaction: &'a Transaction, compression: Compression) -> Result<Self> {
        let blob = transaction.blob_writer()?;
        let encoder = match compression {
            Compression::Zstd => Encoder::Zstd(FrameWriter::new(blob)),
            Compression::Gzip => Encoder::Gzip(GzipWriter::new(blob)),
        };
        Ok(Self { content: Content { encoder, hasher: Hasher::default(), size: 0 }, index: vec![] })
    }

    pub fn add_folder(&mut self, path: &TreePath, mode: u32) -> Result<()> {
        let mode = mode & 0o7777;
        self.header(EntryType::Directory, &[name_of(path)?, b"/"].concat(), mode, 0, b"")?;
        index::append(&mut self.index, &Entry::Folder { path: path.clone(), mode })
    }

    pub fn add_link(&mut self, path: &TreePath, target: &LinkTarget) -> Result<()> {
        self.header(EntryType::Symlink, name_of(path)?, 0o777, 0, target.as_bytes())?;
        index::append(&mut self.index, &Entry::Link { path: path.clone(), target: target.clone() })
    }

    /// Takes exactly `size` bytes from `content`, and gives their digest.
    pub fn add_file(
        &mut self,
        path: &TreePath,
        mode: u32,
        size: u64,
        content: impl Read,
    ) -> Result<Digest> {
        let mode = mode & 0o7777;
        self.header(EntryType::Regular, name_of(path)?, mode, size, b"")?;
        let offset = self.content.size;
        self.content.cut_if(size >= OWN_FRAMES_FROM, Some(path))?;
        let (digest, chunks) = chunk_and_hash(content, size, &mut self.content)?;
        self.content.cut_if(size >= OWN_FRAMES_FROM, None)?;
        self.content.pad()?;
        let content = FileEntry { mode, size, digest, offset, chunks };
        index::append(&mut self.index, &Entry::File { path: path.clone(), content })?;
        Ok(digest)
    }

    /// Removes what lower layers have at `path`.
    pub fn remove(&mut self, path: &TreePath) -> Result<()> {
        let folder = &path.as_bytes()[..path.as_bytes().len() - path.name().len()];
        self.header(EntryType::Regular, &[folder, WHITEOUT, path.name()].concat(), 0, 0, b"")?;
        index::append(&mut self.index, &Entry::Remove { path: path.clone() })
    }

    pub fn finish(self) -> Result<Layer> {
        let Self { mut content, index } = self;
        content.write_all(&[0; 2 * BLOCK])?;
        content.cut_if(true, None)?;
        // Past the end of the archive, the index is covered by the layer's digest and
        // yet appears in no tree that another tool unpacks.
        let location = IndexLocation {
            offset: content.size,
            size: index.len() as u64,
            digest: Digest::of(&index),
        };
        content.write_all(&index)?;
        content.pad()?;
        let blob = match content.encoder {
            Encoder::Zstd(frames) => frames.finish()?.finish(oci::LAYER_ZSTD)?,
            Encoder::Gzip(gzip) => gzip.finish()?.finish(oci::LAYER_GZIP)?,
        };
        Ok(Layer { blob, diff_id: content.hasher.finish(), index: Some(location) })
    }

    fn header(
        &mut self,
        kind: EntryType,
        name: &[u8],
        mode: u32,
        size: u64,
        link: &[u8],
    ) -> io::Result<()> {
        const FIELD: usize = 100;
        for (kind, text) in [(EntryType::GNULongName, name), (EntryType::GNULongLink, link)] {
            if text.len() > FIELD {
                self.header(kind, b"././@LongLink", 0o644, text.len() as u64 + 1, b"")?;
                self.content.write_all(&[text, b"\0"].concat())?;
                self.content.pad()?;
            }
        }
        let mut header = Header::new_gnu();
        let fields = header.as_old_mut();
        for (field, text) in [(&mut fields.name, name), (&mut fields.linkname, link)] {
            let length = text.len().min(FIELD);
            field[..length].copy_from_slice(&text[..length]);
        }
        self.content.write_all(sealed(header, kind, mode, size).as_bytes())
    }
}

/// Completes a header that has its names, for an entry of root's with no time.
pub(crate) fn sealed(mut header: Header, kind: EntryType, mode: u32, size: u64) -> Header {
    header.set_entry_type(kind);
    header.set_mode(mode);
    header.set_size(size);
    header.set_uid(0);
    header.set_gid(0);
    header.set_mtime(0);
    header.set_cksum();
    header
}

fn name_of(path: &TreePath) -> Result<&[u8]> {
    if path.name().starts_with(WHITEOUT) {
        return Err(Error::input(format!("an image cannot hold {path}"))
            .with_help("rename it: OCI reserves names that start with .wh."));
    }
    Ok(path.as_bytes())
}

enum Encoder<'a> {
    Zstd(FrameWriter<BlobWriter<'a>>),
    Gzip(GzipWriter<BlobWriter<'a>>),
}

/// The uncompressed side of the layer.
struct Content<'a> {
    encoder: Encoder<'a>,
    hasher: Hasher,
    size: u64,
}

impl Content<'_> {
    fn cut_if(&mut self, wanted: bool, next: Option<&TreePath>) -> io::Result<()> {
        match &mut self.encoder {
            Encoder::Zstd(frames) if wanted => frames.cut(next),
            _ => Ok(()),
        }
    }

    fn pad(&mut self) -> io::Result<()> {
        let missing = self.size.next_multiple_of(BLOCK as u64) - self.size;
        self.write_all(&[0; BLOCK][..missing as usize])
    }
}

impl Write for Content<'_> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let count = match &mut self.encoder {
            Encoder::Zstd(frames) => frames.write(bytes)?,
            Encoder::Gzip(gzip) => gzip.write(bytes)?,
        };
        self.hasher.update(&bytes[..count]);
        self.size += count as u64;
        Ok(count)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
