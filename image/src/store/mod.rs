//! The local store: an OCI layout, with a format version, a cache and scratch space.

mod names;
mod pins;
mod prune;
mod repositories;
mod transaction;

use std::fs::{self, DirBuilder, File};
use std::io::{self, Write};
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use serde::de::DeserializeOwned;
use tempfile::NamedTempFile;

pub(crate) use names::INDEX;
pub use prune::Freed;
pub use transaction::{BlobWriter, Transaction};

use self::pins::Pins;
use crate::oci::{self, Descriptor};
use crate::source::Signature;
use crate::{BlobReader, Context, Digest, Error, Result, Source, Verified};

const VERSION: u32 = 1;
pub(crate) const BLOBS: &str = "blobs/sha256";
/// Layers from update bundles that came out in other bytes, under the digest of the original.
pub(crate) const REBUILT: &str = "rebuilt";
/// A folder for each signed digest.
pub(crate) const SIGNATURES: &str = "signatures";
pub(crate) const CACHE: &str = "cache";
const SCRATCH: &str = "tmp";
pub(crate) const DAMAGED: &str = "run `sealift fsck`, then build, pull or load the image again";
const FULL_DISK: &str = "free space with `sealift prune` or `sealift rmi`, or set SEALIFT_HOME";

/// Images on this machine. Cheap to clone, and safe to share among processes.
/// What it has found or added stays on disk for as long as it, or a clone, is open.
#[derive(Debug, Clone)]
pub struct Store {
    pub(crate) root: PathBuf,
    /// In a transaction's view: the folder of its blobs that are not yet committed.
    pending: Option<PathBuf>,
    pins: Arc<Pins>,
}

impl Store {
    /// Opens the store in the folder `root`, and makes it if it is missing.
    pub fn open(root: impl Into<PathBuf>) -> Result<Self> {
        let root = root.into();
        Self::prepare(&root).with_context(|| format!("cannot open the store {}", root.display()))
    }

    fn prepare(root: &Path) -> Result<Self> {
        let version = match fs::read_to_string(root.join("version")) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => None,
            text => Some(text?.trim().parse::<u32>().context("its version file is damaged")?),
        };
        if let Some(newer) = version.filter(|&version| version > VERSION) {
            return Err(Error::failed(format!(
                "it has format version {newer}, and this sealift reads up to {VERSION}"
            ))
            .with_help("use a newer sealift, or set SEALIFT_HOME to another directory"));
        }
        for folder in [BLOBS, REBUILT, SIGNATURES, SCRATCH] {
            DirBuilder::new().recursive(true).mode(0o700).create(root.join(folder))?;
        }
        let pins = Arc::new(Pins::open(&root.join("pins.lock"))?);
        let store = Self { root: root.into(), pending: None, pins };
        if version.is_none() {
            store.replace("oci-layout", oci::LAYOUT_MARKER.as_bytes())?;
            store.replace("version", format!("{VERSION}\n").as_bytes())?;
        }
        Ok(store)
    }

    pub fn root(&self) -> &Path {
        &self.root
    }

    /// Starts adding blobs and names.
    pub fn begin(&self) -> Result<Transaction> {
        // What cannot be removed now must not stop this command; `prune` reports it.
        let _ = self.sweep_scratch(false);
        Transaction::begin(self)
    }

    /// A transaction's folder is laid out as the store is, and comes first.
    fn path_in(&self, folder: &str, digest: Digest) -> PathBuf {
        let below = |top: &PathBuf| top.join(folder).join(digest.hex());
        self.pending.as_ref().map(below).filter(|path| path.exists()).unwrap_or(below(&self.root))
    }

    pub(crate) fn blob_path(&self, digest: Digest) -> PathBuf {
        self.path_in(BLOBS, digest)
    }

    pub(crate) fn rebuilt_path(&self, digest: Digest) -> PathBuf {
        self.path_in(REBUILT, digest)
    }

    /// Whether the blob is here. If so, it stays while this store is open.
    pub fn has_blob(&self, digest: Digest) -> bool {
        self.pins.hold(&digest.hex()).is_ok() && self.blob_path(digest).exists()
    }

    /// As [`Store::has_blob`], and at its full size.
    pub(crate) fn holds(&self, blob: &Descriptor) -> bool {
        self.has_blob(blob.digest)
            && self.blob_path(blob.digest).metadata().is_ok_and(|file| file.len() == blob.size)
    }

    /// Whether the layer is here only in other bytes than those of `digest`.
    pub(crate) fn is_rebuilt(&self, digest: Digest) -> bool {
        !self.has_blob(digest) && self.rebuilt_path(digest).exists()
    }

    /// A file with a layer's content, in whatever compression, unchecked.
    pub(crate) fn open_layer(&self, digest: Digest) -> Result<File> {
        if self.is_rebuilt(digest) {
            return File::open(self.rebuilt_path(digest)).context("cannot open a rebuilt layer");
        }
        self.open_blob(digest)
    }

    /// A blob's file, unchecked.
    fn open_blob(&self, digest: Digest) -> Result<File> {
        File::open(self.blob_path(digest)).map_err(|error| match error.kind() {
            io::ErrorKind::NotFound if self.is_rebuilt(digest) => Error::failed(format!(
                "layer {} came from an update bundle, and was compressed into other bytes here",
                digest.short()
            ))
            .with_help("the image runs and verifies; to pass it on, load or pull it in full"),
            io::ErrorKind::NotFound => Error::damaged(format!("the store lacks blob {digest}"))
                .with_help("build, pull or load the image again"),
            _ => Error::from(error).context(format!("cannot open blob {digest}")),
        })
    }

    /// A blob's content, checked against its digest as the last byte is read.
    pub fn read_blob(&self, blob: &Descriptor) -> Result<Verified<File>> {
        Ok(Verified::new(self.open_blob(blob.digest)?, blob.digest, blob.size).with_help(DAMAGED))
    }

    /// An index, a manifest or a config, byte for byte.
    pub fn read_bytes(&self, blob: &Descriptor) -> Result<Vec<u8>> {
        Source::read_bytes(self, blob).context("cannot read from the store")
    }

    pub(crate) fn read_document<T: DeserializeOwned>(&self, blob: &Descriptor) -> Result<T> {
        oci::parse(&self.read_bytes(blob)?, blob.digest)
    }

    /// A folder for what can be made again, and so may be removed between commands.
    pub fn cache_folder(&self, name: &str) -> Result<PathBuf> {
        self.pins.hold(&format!("{CACHE}/{}", name.split('/').next().unwrap_or(name)))?;
        let folder = self.root.join(CACHE).join(name);
        fs::create_dir_all(&folder).with_context(|| format!("cannot make {}", folder.display()))?;
        Ok(folder)
    }

    /// A temporary file on the store's own disk, since `/tmp` is often small.
    pub fn scratch_file(&self) -> Result<NamedTempFile> {
        NamedTempFile::with_prefix_in(self.scratch_prefix(), self.root.join(SCRATCH))
            .map_err(unwritable)
    }

    /// A temporary folder on the store's own disk.
    pub fn scratch_folder(&self) -> Result<tempfile::TempDir> {
        tempfile::TempDir::with_prefix_in(self.scratch_prefix(), self.root.join(SCRATCH))
            .map_err(unwritable)
    }

    fn scratch_prefix(&self) -> String {
        format!("{}-", self.pins.owner)
    }

    /// Replaces one of the store's own files, whole or not at all.
    fn replace(&self, name: &str, content: &[u8]) -> Result<()> {
        let mut file = self.scratch_file()?;
        let write = || {
            file.write_all(content)?;
            file.as_file().sync_all()?;
            file.persist(self.root.join(name))?;
            File::open(&self.root)?.sync_all()
        };
        write().map_err(unwritable)
    }
}

impl Source for Store {
    fn open_unchecked(&self, blob: &Descriptor) -> Result<BlobReader> {
        Ok(Box::new(self.open_blob(blob.digest)?))
    }

    fn read_blob(&self, blob: &Descriptor) -> Result<Verified<BlobReader>> {
        Ok(Verified::new(self.open_unchecked(blob)?, blob.digest, blob.size).with_help(DAMAGED))
    }

    fn signatures(&self, subject: Digest) -> Result<Vec<Signature>> {
        let mut found = Vec::new();
        let tops = self.pending.iter().chain([&self.root]);
        let lists = tops.map(|top| entries(&top.join(SIGNATURES).join(subject.hex())));
        for (name, path) in lists.collect::<Result<Vec<_>>>()?.concat() {
            let bytes = fs::read(&path).context("cannot read a signature")?;
            if Digest::of(&bytes).hex() != name {
                return Err(Error::damaged(format!("{} is damaged", path.display()))
                    .with_help("run `sealift fsck`"));
            }
            found.push(oci::parse(&bytes, path.display())?);
        }
        Ok(found)
    }
}

/// What `folder` holds, in order. One that is missing holds nothing.
pub(crate) fn entries(folder: &Path) -> Result<Vec<(String, PathBuf)>> {
    let named = |entry: fs::DirEntry| (entry.file_name().to_string_lossy().into(), entry.path());
    let found = fs::read_dir(folder).and_then(|list| list.map(|entry| entry.map(named)).collect());
    let mut found: Vec<_> = match found {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Vec::new(),
        found => found.with_context(|| format!("cannot read {}", folder.display()))?,
    };
    found.sort();
    Ok(found)
}

fn unwritable(error: io::Error) -> Error {
    let full = matches!(error.kind(), io::ErrorKind::StorageFull | io::ErrorKind::QuotaExceeded);
    let error = Error::from(error).context("cannot write to the store");
    if full { error.with_help(FULL_DISK) } else { error }
}
