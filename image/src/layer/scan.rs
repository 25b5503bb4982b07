//! Repacking any tool's layer into frames, and working out its index on the way.

use std::cell::RefCell;
use std::collections::HashMap;
use std::io::{self, BufRead, BufReader, Read, Write};

use flate2::bufread::MultiGzDecoder;
use tar::EntryType;

use super::chunk_and_hash;
use super::frames::{FrameWriter, OWN_FRAMES_FROM};
use super::index::{self, Entry, FileEntry};
use super::writer::{BLOCK, WHITEOUT};
use crate::{Digest, Error, Hasher, LinkTarget, Result, TreePath};

/// Undoes gzip or zstd, going by the first bytes, since media types are often wrong.
pub fn decompress<'a>(blob: impl Read + 'a) -> io::Result<Box<dyn Read + 'a>> {
    let mut blob = BufReader::with_capacity(1 << 17, blob);
    let mut start = Vec::new();
    (&mut blob).take(4).read_to_end(&mut start)?;
    let (gzip, zstd) = (start.starts_with(&[0x1f, 0x8b]), start == [0x28, 0xb5, 0x2f, 0xfd]);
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
    let cut = || frames.borrow_mut().cut();
    let mut hasher = Hasher::default();
    let mut content = Tee(content, |bytes: &[u8]| {
        hasher.update(bytes);
        frames.borrow_mut().write_all(bytes)
    });

    let mut entries = Vec::new();
    let mut files: HashMap<TreePath, usize> = HashMap::new();
    for item in tar::Archive::new(&mut content).entries()? {
        let mut item = item?;
        let (kind, name) = (item.header().entry_type(), item.path_bytes().into_owned());
        let Some(path) = inside(&name)?.filter(|_| kind != EntryType::XGlobalHeader) else {
            continue;
        };
        let mode = item.header().mode()? & 0o7777;
        let link = item.link_name_bytes().unwrap_or_default().into_owned();
        let entry = match (path.name().strip_prefix(WHITEOUT), kind) {
            (Some(b".wh..opq"), _) => Entry::Clear { path: path.parent() },
            (Some(removed), _) => {
                let folder = &path.as_bytes()[..path.as_bytes().len() - path.name().len()];
                Entry::Remove { path: TreePath::new([folder, removed].concat())? }
            }
            (_, EntryType::Directory) => Entry::Folder { path, mode },
            (_, EntryType::Symlink) => Entry::Link { path, target: LinkTarget::new(link)? },
            (_, EntryType::Regular | EntryType::Continuous) => {
                let (size, offset) = (item.size(), item.raw_file_position());
                let own_frames = size >= OWN_FRAMES_FROM;
                own_frames.then(cut).transpose()?;
                let (digest, chunks) = chunk_and_hash(&mut item, size, io::sink())?;
                own_frames.then(cut).transpose()?;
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
                    "{path} is a device, a pipe or a sparse file, which a cluster image cannot hold"
                )));
            }
        };
        index::push(&mut entries, entry)?;
    }
    // The tar reader stops at the first of the two blocks that end an archive.
    io::copy(&mut (&mut content).take(BLOCK as u64), &mut io::sink())?;
    cut()?;
    io::copy(&mut content, &mut io::sink())?;
    drop(content);
    if hasher.finish() != diff_id {
        return Err(Error::damaged(format!("content does not match digest {diff_id}")));
    }
    frames.into_inner().finish()?.flush()?;
    Ok(entries)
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
