//! The local store: an OCI layout, with a format version, a cache and scratch space.

mod names;
mod repositories;
mod transaction;

use std::fs::{self, DirBuilder, File};
use std::io::{self, Write};
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};

use serde::de::DeserializeOwned;
use tempfile::NamedTempFile;

pub use transaction::{BlobWriter, Transaction};

use crate::oci::{self, Descriptor};
use crate::{BlobReader, Context, Digest, Error, Result, Source, Verified};

const VERSION: u32 = 1;
const BLOBS: &str = "blobs/sha256";
const SCRATCH: &str = "tmp";

/// Images on this machine. Cheap to clone, and safe to share among processes.
#[derive(Debug, Clone)]
pub struct Store {
    root: PathBuf,
    /// In a transaction's view: the folder of its blobs that are not yet committed.
    pending: Option<PathBuf>,
}

impl Store {
    /// Opens the store in the folder `root`, and makes it if it is missing.
    pub fn open(root: impl Into<PathBuf>) -> Result<Self> {
        let store = Self { root: root.into(), pending: None };
        store
            .prepare()
            .with_context(|| format!("cannot open the store {}", store.root.display()))?;
        Ok(store)
    }

    fn prepare(&self) -> Result<()> {
        let version = match fs::read_to_string(self.root.join("version")) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => None,
            text => Some(text?.trim().parse::<u32>().context("its version file is damaged")?),
        };
        if let Some(newer) = version.filter(|&version| version > VERSION) {
            return Err(Error::failed(format!(
                "it has format version {newer}, and this sealift reads up to {VERSION}"
            ))
            .with_help("use a newer sealift, or set SEALIFT_HOME to another folder"));
        }
        for folder in [BLOBS, SCRATCH] {
            DirBuilder::new().recursive(true).mode(0o700).create(self.root.join(folder))?;
        }
        if version.is_none() {
            self.replace("oci-layout", oci::LAYOUT_MARKER.as_bytes())?;
            self.replace("version", format!("{VERSION}\n").as_bytes())?;
        }
        Ok(())
    }

    pub fn root(&self) -> &Path {
        &self.root
    }

    /// Starts adding blobs and names.
    pub fn begin(&self) -> Result<Transaction> {
        Transaction::begin(self)
    }

    pub(crate) fn blob_path(&self, digest: Digest) -> PathBuf {
        let pending = self.pending.as_ref().map(|folder| folder.join(digest.hex()));
        pending
            .filter(|path| path.exists())
            .unwrap_or_else(|| self.root.join(BLOBS).join(digest.hex()))
    }

    pub fn has_blob(&self, digest: Digest) -> bool {
        self.blob_path(digest).exists()
    }

    /// Whether `blob` is here at its full size.
    pub(crate) fn holds(&self, blob: &Descriptor) -> bool {
        self.blob_path(blob.digest).metadata().is_ok_and(|file| file.len() == blob.size)
    }

    /// A blob's file, unchecked.
    pub(crate) fn open_blob(&self, digest: Digest) -> Result<File> {
        File::open(self.blob_path(digest)).map_err(|error| match error.kind() {
            io::ErrorKind::NotFound => Error::damaged(format!("the store lacks blob {digest}"))
                .with_help("build, pull or load the image again"),
            _ => Error::from(error).context(format!("cannot open blob {digest}")),
        })
    }

    /// A blob's content, checked against its digest as the last byte is read.
    pub fn read_blob(&self, blob: &Descriptor) -> Result<Verified<File>> {
        Ok(Verified::new(self.open_blob(blob.digest)?, blob.digest, blob.size))
    }

    /// An index, a manifest or a config, byte for byte.
    pub fn read_bytes(&self, blob: &Descriptor) -> Result<Vec<u8>> {
        Source::read_bytes(self, blob).context("cannot read from the store")
    }

    pub fn read_document<T: DeserializeOwned>(&self, blob: &Descriptor) -> Result<T> {
        oci::parse(&self.read_bytes(blob)?, blob.digest)
    }

    /// A folder for what can be made again, and so may be removed between commands.
    pub fn cache_folder(&self, name: &str) -> Result<PathBuf> {
        let folder = self.root.join("cache").join(name);
        fs::create_dir_all(&folder).with_context(|| format!("cannot make {}", folder.display()))?;
        Ok(folder)
    }

    /// A temporary file on the store's own disk, since `/tmp` is often small.
    pub fn scratch_file(&self) -> Result<NamedTempFile> {
        NamedTempFile::new_in(self.root.join(SCRATCH)).context("cannot write to the store")
    }

    /// A temporary folder on the store's own disk.
    pub fn scratch_folder(&self) -> Result<tempfile::TempDir> {
        tempfile::tempdir_in(self.root.join(SCRATCH)).context("cannot write to the store")
    }

    /// Replaces one of the store's own files, whole or not at all.
    fn replace(&self, name: &str, content: &[u8]) -> Result<()> {
        let mut file = self.scratch_file()?;
        file.write_all(content)?;
        file.as_file().sync_all()?;
        file.persist(self.root.join(name)).map_err(|failure| failure.error)?;
        Ok(File::open(&self.root)?.sync_all()?)
    }
}

impl Source for Store {
    fn open_unchecked(&self, blob: &Descriptor) -> Result<BlobReader> {
        Ok(Box::new(self.open_blob(blob.digest)?))
    }
}
