//! Repacking any tool's layer into frames, and working out its index on the way.

use std::cell::{Cell, RefCell};
use std::collections::HashMap;
use std::io::{self, BufRead, BufReader, Read, Seek, SeekFrom, Write};

use flate2::bufread::MultiGzDecoder;
use tar::EntryType;

use super::Layer;
use super::frames::{FrameWriter, OWN_FRAMES_FROM};
use super::gzip::GzipWriter;
use super::index::{self, Entry, FileEntry, chunk_and_hash};
use super::writer::{BLOCK, WHITEOUT};
use crate::report::Size;
use crate::{Digest, Error, Hasher, LinkTarget, Result, Transaction, TreePath, oci};

/// Room for the headers of one file in a tar. The tar reader holds long names in memory.
pub(crate) const MAX_HEADERS: u64 = 1 << 20;

/// Undoes gzip or zstd, going by the first bytes, since media types are often wrong.
pub fn decompress<'a>(blob: impl Read + 'a) -> io::Result<Box<dyn Read + 'a>> {
    let mut blob = BufReader::with_capacity(1 << 17, blob);
    let mut start = Vec::new();
    (&mut blob).take(4).read_to_end(&mut start)?;
    let gzip = start.starts_with(&[0x1f, 0x8b]);
    // pzstd starts with a frame that is to be skipped.
    let zstd = matches!(start[..], [0x28, 0xb5, 0x2f, 0xfd] | [0x50..=0x5f, 0x2a, 0x4d, 0x18]);
    let blob: Box<dyn BufRead> = Box::new(io::Cursor::new(start).chain(blob));
    Ok(if gzip {
        Box::new(MultiGzDecoder::new(blob))
    } else if zstd {
        Box::new(zstd::Decoder::with_buffer(blob)?)
    } else {
        blob
    })
}

/// Writes `content`, an uncompressed layer, to `out` in frames, and gives its entries.
/// The cuts are those of [`super::LayerWriter`], so one of our layers comes out as it was.
pub(super) fn repack(content: impl Read, diff_id: Digest, out: impl Write) -> Result<Vec<Entry>> {
    let frames = RefCell::new(FrameWriter::new(out));
    let content = Tee(content, |bytes: &[u8]| frames.borrow_mut().write_all(bytes));
    let entries = scan(content, diff_id, |next| frames.borrow_mut().cut(next))?;
    frames.into_inner().finish()?.flush()?;
    Ok(entries)
}

/// Compresses `content` as [`super::LayerWriter`] would, and keeps it as `layer`.
pub(crate) fn rewrite(content: impl Read, layer: &Layer, transaction: &Transaction) -> Result<()> {
    let mut blob = transaction.blob_writer()?;
    let copy = |content, out: &mut dyn Write| {
        scan(Tee(content, |bytes: &[u8]| out.write_all(bytes)), layer.diff_id, |_| Ok(()))
    };
    if layer.blob.digest == layer.diff_id {
        copy(content, &mut blob)?;
    } else if layer.index.is_some() && layer.blob.media_type == oci::LAYER_GZIP {
        let mut gzip = GzipWriter::new(&mut blob);
        copy(content, &mut gzip)?;
        gzip.finish()?;
    } else {
        repack(content, layer.diff_id, &mut blob)?;
    }
    blob.finish_as(layer.blob.digest)
}

/// The entries of an uncompressed layer. `cut` is called where a frame should end.
pub(super) fn scan(
    content: impl Read,
    diff_id: Digest,
    cut: impl Fn(Option<&TreePath>) -> io::Result<()>,
) -> Result<Vec<Entry>> {
    let (mut hasher, allowance) = (Hasher::default(), Cell::new(MAX_HEADERS));
    let mut content = Tee(content, |bytes: &[u8]| hasher.write_all(bytes));
    let mut entries = Vec::new();
    let mut files: HashMap<TreePath, usize> = HashMap::new();
    for item in tar::Archive::new(Rationed(&mut content, &allowance)).entries()? {
        let mut item = item?;
        allowance.set(item.size().saturating_add(MAX_HEADERS));
        let (kind, name) = (item.header().entry_type(), item.path_bytes().into_owned());
        let Some(path) = inside(&name)?.filter(|_| kind != EntryType::XGlobalHeader) else {
            continue;
        };
        if let Some(name) = sparse_name(&mut item)? {
            return Err(Error::failed(format!(
                "{name} is a sparse file, which a cluster image cannot hold"
            ))
            .with_help("make the archive again without --sparse; bsdtar needs --no-read-sparse"));
        }
        let mode = item.header().mode()? & 0o7777;
        let link = item.link_name_bytes().unwrap_or_default().into_owned();
        let entry = match (path.name().strip_prefix(WHITEOUT), kind) {
            (Some(b".wh..opq"), _) => Entry::Clear { path: path.parent() },
            (Some(b"" | b"."), _) => return Err(Error::damaged(format!("{path} removes no name"))),
            (Some(removed), _) => {
                let folder = &path.as_bytes()[..path.as_bytes().len() - path.name().len()];
                Entry::Remove { path: TreePath::new([folder, removed].concat())? }
            }
            (_, EntryType::Directory) => Entry::Folder { path, mode },
            (_, EntryType::Symlink) => Entry::Link { path, target: LinkTarget::new(link)? },
            (_, EntryType::Regular | EntryType::Continuous) => {
                let (size, offset) = (item.size(), item.raw_file_position());
                let own_frames = size >= OWN_FRAMES_FROM;
                own_frames.then(|| cut(Some(&path))).transpose()?;
                let (digest, chunks) = chunk_and_hash(&mut item, size, io::sink())?;
                own_frames.then(|| cut(None)).transpose()?;
                files.insert(path.clone(), entries.len());
                Entry::File { path, content: FileEntry { mode, size, digest, offset, chunks } }
            }
            (_, EntryType::Link) => {
                match inside(&link)?.and_then(|to| files.get(&to)).map(|&at| &entries[at]) {
                    Some(Entry::File { content, .. }) => {
                        Entry::File { path, content: content.clone() }
                    }
                    _ => return Err(Error::damaged(format!("{path} is a hard link to no file"))),
                }
            }
            _ => {
                return Err(Error::failed(format!(
                    "{path} is a device or a pipe, which a cluster image cannot hold"
                )));
            }
        };
        index::push(&mut entries, entry)?;
    }
    // The tar reader stops at the first of the two blocks that end an archive.
    io::copy(&mut (&mut content).take(BLOCK as u64), &mut io::sink())?;
    cut(None)?;
    io::copy(&mut content, &mut io::sink())?;
    drop(content);
    if hasher.finish() != diff_id {
        return Err(Error::damaged(format!("content does not match digest {diff_id}")));
    }
    Ok(entries)
}

/// In pax, a sparse file passes for a plain one, with another name and its map of holes as content.
fn sparse_name(item: &mut tar::Entry<impl Read>) -> Result<Option<String>> {
    let mut name = item.path_bytes().into_owned();
    let mut is_sparse = item.header().entry_type() == EntryType::GNUSparse;
    // The reader stumbles over a binary value with a newline in it, such as an extended attribute.
    for extension in item.pax_extensions()?.into_iter().flatten().flatten() {
        is_sparse |= extension.key_bytes().starts_with(b"GNU.sparse.");
        if extension.key_bytes() == b"GNU.sparse.name" {
            name = extension.value_bytes().into();
        }
    }
    Ok(is_sparse.then(|| String::from_utf8_lossy(&name).into_owned()))
}

/// A tar name as a path in the tree, or `None` for the top folder itself.
fn inside(name: &[u8]) -> Result<Option<TreePath>> {
    let name = &name[name.iter().take_while(|&&b| b == b'/').count()..];
    let is_top = name.split(|&b| b == b'/').all(|part| matches!(part, b"" | b"."));
    if is_top { Ok(None) } else { TreePath::new(name).map(Some) }
}

/// Shows all that is read to a function.
struct Tee<R, F>(R, F);

impl<R: Read, F: FnMut(&[u8]) -> io::Result<()>> Read for Tee<R, F> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let count = self.0.read(buffer)?;
        (self.1)(&buffer[..count])?;
        Ok(count)
    }
}

/// Fails once it has given as many bytes as it was allowed.
pub(crate) struct Rationed<'a, R>(pub(crate) R, pub(crate) &'a Cell<u64>);

impl<R: Read> Read for Rationed<'_, R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let count = self.0.read(buffer)?;
        let left = self.1.get().checked_sub(count as u64).ok_or_else(|| {
            Error::damaged(format!("a file's headers pass the limit of {}", Size(MAX_HEADERS)))
        })?;
        self.1.set(left);
        Ok(count)
    }
}

impl<R: Seek> Seek for Rationed<'_, R> {
    fn seek(&mut self, to: SeekFrom) -> io::Result<u64> {
        self.0.seek(to)
    }
}
