//! The index of a layer: one line of JSON for each entry.

use std::io::{self, BufRead, BufReader, Read, Write};

use fastcdc::v2020::FastCDC;
use serde::{Deserialize, Serialize};
use xxhash_rust::xxh3::xxh3_64;

use crate::{Context, Digest, Error, Hasher, LinkTarget, Result, TreePath, oci};

const MIN_CHUNK: usize = 16 << 10;
const AVERAGE_CHUNK: usize = 64 << 10;
const MAX_CHUNK: usize = 256 << 10;
const MAX_ENTRIES: usize = 5_000_000;
/// Room for the chunks of a 200 GB file.
const MAX_LINE: u64 = 128 << 20;

/// Where a layer's uncompressed content holds its index.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct IndexLocation {
    pub offset: u64,
    pub size: u64,
    pub digest: Digest,
}

/// One change that a layer makes to the tree below it.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Entry {
    Folder {
        path: TreePath,
        mode: u32,
    },
    File {
        path: TreePath,
        content: FileEntry,
    },
    Link {
        path: TreePath,
        target: LinkTarget,
    },
    /// Removes what lower layers have at `path`.
    Remove {
        path: TreePath,
    },
    /// Removes what lower layers have in the folder `path`, or in the whole tree.
    Clear {
        path: Option<TreePath>,
    },
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct FileEntry {
    pub mode: u32,
    pub size: u64,
    pub digest: Digest,
    /// Where the content starts in the uncompressed layer.
    pub offset: u64,
    /// Empty for a file of at most 256 KiB.
    pub chunks: Vec<Chunk>,
}

/// A piece of a file, cut where the content says, so that an insertion moves no other cut.
/// Its hash only finds likely matches: the file's digest is what is trusted.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(from = "(u32, u64)", into = "(u32, u64)")]
pub struct Chunk {
    pub size: u32,
    pub hash: u64,
}

impl Chunk {
    pub fn of(bytes: &[u8]) -> Self {
        Self { size: bytes.len() as u32, hash: xxh3_64(bytes) }
    }
}

impl From<(u32, u64)> for Chunk {
    fn from((size, hash): (u32, u64)) -> Self {
        Self { size, hash }
    }
}

impl From<Chunk> for (u32, u64) {
    fn from(chunk: Chunk) -> Self {
        (chunk.size, chunk.hash)
    }
}

/// Copies exactly `size` bytes from `content` to `copy`, and gives their digest and chunks.
pub(crate) fn chunk_and_hash(
    content: impl Read,
    size: u64,
    mut copy: impl Write,
) -> io::Result<(Digest, Vec<Chunk>)> {
    const WINDOW: usize = 16 * MAX_CHUNK;
    let mut content = content.take(size);
    let (mut hasher, mut chunks) = (Hasher::default(), Vec::new());
    let mut window = Vec::with_capacity(size.min(WINDOW as u64) as usize);
    loop {
        let kept = window.len();
        let wanted = content.limit().min((WINDOW - kept) as u64);
        if (&mut content).take(wanted).read_to_end(&mut window)? < wanted as usize {
            return Err(Error::damaged(format!("it ends {} bytes early", content.limit())).into());
        }
        hasher.update(&window[kept..]);
        copy.write_all(&window[kept..])?;
        let last = content.limit() == 0;
        if size > MAX_CHUNK as u64 {
            // A cut is certain only with a whole chunk's worth of bytes ahead of its start.
            let cuts = FastCDC::new(&window, MIN_CHUNK, AVERAGE_CHUNK, MAX_CHUNK)
                .take_while(|cut| last || cut.offset + MAX_CHUNK <= window.len());
            let mut done = 0;
            for cut in cuts {
                done = cut.offset + cut.length;
                chunks.push(Chunk::of(&window[cut.offset..done]));
            }
            window.drain(..done);
        }
        if last {
            return Ok((hasher.finish(), chunks));
        }
    }
}

pub(super) fn append(index: &mut Vec<u8>, entry: &Entry) -> Result<()> {
    serde_json::to_writer(&mut *index, entry).context("cannot write a layer's index")?;
    index.push(b'\n');
    Ok(())
}

pub(super) fn parse(index: impl Read) -> Result<Vec<Entry>> {
    let mut index = BufReader::with_capacity(1 << 16, index);
    let (mut entries, mut line) = (Vec::new(), Vec::new());
    while (&mut index).take(MAX_LINE).read_until(b'\n', &mut line)? > 0 {
        let entry: Entry = oci::parse(&line, "a layer's index")?;
        if let Entry::File { path, content } = &entry {
            let sizes = || content.chunks.iter().map(|chunk| u64::from(chunk.size));
            let chunks_fit = sizes().all(|size| (1..=MAX_CHUNK as u64).contains(&size))
                && (content.chunks.is_empty() || sizes().sum::<u64>() == content.size);
            if !chunks_fit || content.offset.checked_add(content.size).is_none() {
                return Err(Error::damaged(format!("a layer's index has wrong sizes for {path}")));
            }
        }
        if let Entry::Folder { path, mode } | Entry::File { path, content: FileEntry { mode, .. } } =
            &entry
            && *mode > 0o7777
        {
            return Err(Error::damaged(format!("a layer's index has a wrong mode for {path}")));
        }
        push(&mut entries, entry)?;
        line.clear();
    }
    Ok(entries)
}

pub(super) fn push(entries: &mut Vec<Entry>, entry: Entry) -> Result<()> {
    if entries.len() == MAX_ENTRIES {
        return Err(Error::failed(format!("a layer may hold at most {MAX_ENTRIES} entries")));
    }
    entries.push(entry);
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn chunks_do_not_depend_on_where_reads_end() {
        let noise: Vec<u8> =
            (0..1_300_000u64).flat_map(|n| xxh3_64(&n.to_le_bytes()).to_le_bytes()).collect();
        let whole: Vec<Chunk> = FastCDC::new(&noise, MIN_CHUNK, AVERAGE_CHUNK, MAX_CHUNK)
            .map(|cut| Chunk::of(&noise[cut.offset..][..cut.length]))
            .collect();
        let streamed = chunk_and_hash(&noise[..], noise.len() as u64, io::sink()).unwrap();
        assert_eq!(streamed, (Digest::of(&noise), whole));
    }
}
