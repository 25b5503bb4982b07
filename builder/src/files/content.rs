//! Files, and where their bytes are.

use std::fs;
use std::io::{self, Read, Write};
use std::os::unix::fs::{FileExt, MetadataExt};
use std::sync::Arc;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use cap_std::fs::Dir;
use sealift_image::oci::Descriptor;
use sealift_image::report::Size;
use sealift_image::{
    Context, Digest, Error, Hasher, Result, Source, Store, Tree, TreeFile, TreePath, TreeReader,
    Verified, layer, text,
};

pub(crate) const MAX_TEXT: u64 = 32 << 20;

#[derive(Clone)]
pub(crate) struct File {
    pub(crate) mode: u32,
    pub(crate) size: u64,
    content: Content,
}

#[derive(Clone)]
enum Content {
    Disk {
        top: Arc<Dir>,
        path: TreePath,
        stamp: Stamp,
    },
    Packed {
        tree: Arc<Tree>,
        file: TreeFile,
    },
    Blob(Arc<(Arc<dyn Source + Send>, Descriptor)>),
    Bytes(Arc<[u8]>),
    /// A stretch of an open file.
    Part {
        disk: Arc<fs::File>,
        offset: u64,
        digest: Digest,
    },
    /// What another file decompresses to.
    Plain {
        inner: Arc<File>,
        digest: Digest,
    },
}

/// Changes whenever a file on disk does.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) struct Stamp {
    device: u64,
    inode: u64,
    modified: i64,
    changed: i64,
}

impl Stamp {
    pub(super) fn new(device: u64, inode: u64, modified: (i64, i64), changed: (i64, i64)) -> Self {
        let nanos = |(s, ns): (i64, i64)| s.wrapping_mul(1_000_000_000).wrapping_add(ns);
        Self { device, inode, modified: nanos(modified), changed: nanos(changed) }
    }

    pub(crate) fn of(meta: &fs::Metadata) -> Self {
        let (modified, changed) =
            ((meta.mtime(), meta.mtime_nsec()), (meta.ctime(), meta.ctime_nsec()));
        Self::new(meta.dev(), meta.ino(), modified, changed)
    }

    /// Whether a change after `time` must give another stamp. Some disks count in two seconds.
    pub(crate) fn is_settled(&self, time: SystemTime) -> bool {
        let tick = if self.changed % 1_000_000 == 0 { 2000 } else { 20 };
        let changed = UNIX_EPOCH + Duration::from_nanos(self.changed.max(0).unsigned_abs());
        changed + Duration::from_millis(tick) < time
    }

    pub(crate) fn hash(&self, into: &mut Hasher) {
        into.update(&[self.device, self.inode].map(u64::to_le_bytes).concat());
        into.update(&[self.modified, self.changed].map(i64::to_le_bytes).concat());
    }
}

impl File {
    pub(super) fn disk(top: &Arc<Dir>, path: TreePath, mode: u32, size: u64, stamp: Stamp) -> Self {
        Self { mode, size, content: Content::Disk { top: top.clone(), path, stamp } }
    }

    pub(super) fn packed(tree: &Arc<Tree>, file: &TreeFile) -> Self {
        let content = Content::Packed { tree: tree.clone(), file: file.clone() };
        Self { mode: file.mode, size: file.size, content }
    }

    pub(crate) fn blob(source: Arc<dyn Source + Send>, blob: &Descriptor) -> Self {
        let content = Content::Blob(Arc::new((source, blob.clone())));
        Self { mode: 0o644, size: blob.size, content }
    }

    pub(crate) fn bytes(bytes: impl AsRef<[u8]>) -> Self {
        let bytes = bytes.as_ref();
        Self { mode: 0o644, size: bytes.len() as u64, content: Content::Bytes(bytes.into()) }
    }

    pub(crate) fn part_of(disk: &Arc<fs::File>, offset: u64, size: u64) -> Result<Self> {
        let mut hasher = Hasher::default();
        copy(At(disk, offset), size, &mut hasher)?;
        let content = Content::Part { disk: disk.clone(), offset, digest: hasher.finish() };
        Ok(Self { mode: 0o644, size, content })
    }

    /// The content as a real file, which is a nameless copy unless it already is one.
    pub(crate) fn on_disk(&self, store: &Store) -> Result<fs::File> {
        if let Content::Disk { top, path, .. } = &self.content {
            return Ok(top.open(path.as_path())?.into_std());
        }
        let mut scratch = store.scratch_file()?;
        copy(Reader::default().open(self)?, self.size, &mut scratch)?;
        Ok(scratch.reopen()?)
    }

    /// What this file decompresses to.
    pub(crate) fn decompressed(self, digest: Digest, size: u64) -> Self {
        let content = Content::Plain { inner: Arc::new(self), digest };
        Self { mode: 0o644, size, content }
    }

    /// The digest, where it is known without reading.
    pub(crate) fn digest(&self) -> Option<Digest> {
        match &self.content {
            Content::Disk { .. } => None,
            Content::Packed { file, .. } => Some(file.digest),
            Content::Blob(blob) => Some(blob.1.digest),
            Content::Bytes(bytes) => Some(Digest::of(bytes)),
            Content::Part { digest, .. } | Content::Plain { digest, .. } => Some(*digest),
        }
    }

    /// Files whose digest is not known have a stamp.
    pub(crate) fn stamp(&self) -> Option<Stamp> {
        match self.content {
            Content::Disk { stamp, .. } => Some(stamp),
            _ => None,
        }
    }

    /// Reading in this order decompresses no frame twice.
    pub(crate) fn position(&self) -> (usize, usize, u64) {
        match &self.content {
            Content::Packed { tree, file } => (Arc::as_ptr(tree).addr(), file.layer, file.offset),
            _ => (0, 0, 0),
        }
    }
}

/// Reads files. Small ones of an image share frames, so one reader should read many.
#[derive(Default)]
pub(crate) struct Reader<'a> {
    packed: Option<(&'a Arc<Tree>, TreeReader<'a>)>,
}

impl<'a> Reader<'a> {
    pub(crate) fn open(&mut self, file: &'a File) -> Result<Box<dyn Read + '_>> {
        Ok(match &file.content {
            Content::Disk { top, path, stamp } => {
                let opened =
                    top.open(path.as_path()).with_context(|| format!("cannot open {path}"))?;
                Box::new(Unchanged {
                    file: opened.into_std(),
                    left: file.size,
                    path,
                    stamp: *stamp,
                })
            }
            Content::Packed { tree, file } => {
                self.packed.take_if(|(held, _)| !Arc::ptr_eq(held, tree));
                Box::new(self.packed.get_or_insert_with(|| (tree, tree.reader())).1.open(file))
            }
            Content::Blob(blob) => Box::new(blob.0.read_blob(&blob.1)?),
            Content::Bytes(bytes) => Box::new(&bytes[..]),
            Content::Part { disk, offset, digest } => {
                Box::new(Verified::new(At(disk, *offset), *digest, file.size))
            }
            Content::Plain { inner, digest } => {
                let inner = layer::decompress(self.open(inner)?)?;
                Box::new(Verified::new(inner, *digest, file.size))
            }
        })
    }

    pub(crate) fn digest(&mut self, file: &'a File) -> Result<Digest> {
        if let Some(digest) = file.digest() {
            return Ok(digest);
        }
        let mut hasher = Hasher::default();
        copy(self.open(file)?, file.size, &mut hasher)?;
        Ok(hasher.finish())
    }

    /// At most the first `count` bytes.
    pub(crate) fn start(&mut self, file: &'a File, count: u64) -> Result<Vec<u8>> {
        let mut bytes = Vec::new();
        self.open(file)?.take(count).read_to_end(&mut bytes)?;
        Ok(bytes)
    }

    pub(crate) fn whole(&mut self, file: &'a File, limit: u64) -> Result<Vec<u8>> {
        if file.size > limit {
            return Err(Error::input(format!("it is larger than the limit of {}", Size(limit))));
        }
        self.start(file, limit)
    }

    pub(crate) fn text(&mut self, file: &'a File) -> Result<String> {
        decode(&self.whole(file, MAX_TEXT)?)
    }
}

/// A comment in another encoding must not hide the images around it.
pub(crate) fn decode(bytes: &[u8]) -> Result<String> {
    text::decode(bytes).or_else(|_| text::decode(String::from_utf8_lossy(bytes).as_bytes()))
}

/// Copies `size` bytes, in large pieces if there are many.
pub(super) fn copy(from: impl Read, size: u64, to: &mut impl Write) -> io::Result<()> {
    let room = size.clamp(1, 1 << 18) as usize;
    io::copy(&mut io::BufReader::with_capacity(room, from.take(size)), to).map(drop)
}

/// Reads from an offset, and leaves the file's own position alone.
struct At<'a>(&'a fs::File, u64);

impl Read for At<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.0.read_at(buffer, self.1).inspect(|&count| self.1 += count as u64)
    }
}

/// Fails instead of giving the last bytes of a file that changed since it was listed.
struct Unchanged<'a> {
    file: fs::File,
    left: u64,
    path: &'a TreePath,
    stamp: Stamp,
}

impl Read for Unchanged<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        if self.left == 0 || buffer.is_empty() {
            return Ok(0);
        }
        let count = (&self.file).take(self.left).read(buffer)?;
        self.left -= count as u64;
        // Another build may link to the file, which changes its ctime and no byte.
        let changed = |now: Stamp| Stamp { changed: self.stamp.changed, ..now } != self.stamp;
        if count == 0 || self.left == 0 && changed(Stamp::of(&self.file.metadata()?)) {
            let error = Error::failed(format!("{} changed during the build", self.path));
            return Err(error.with_help("build again once nothing writes to it").into());
        }
        Ok(count)
    }
}
