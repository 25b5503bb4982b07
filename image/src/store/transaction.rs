//! Adding to the store, whole or not at all.

use std::fs::{self, File};
use std::io::{self, BufWriter, Write};
use std::path::Path;

use tempfile::{NamedTempFile, TempDir};

use super::{BLOBS, Store};
use crate::oci::Descriptor;
use crate::report::Task;
use crate::{Context, Hasher, Reference, Result, Source, parallel};

/// Blobs on their way into the store. Dropping it leaves the store as it was.
/// Several threads may write to one.
#[derive(Debug)]
pub struct Transaction {
    folder: TempDir,
    view: Store,
}

impl Transaction {
    pub(super) fn begin(store: &Store) -> Result<Self> {
        let folder = store.scratch_folder()?;
        Ok(Self { view: Store { pending: Some(folder.path().into()), ..store.clone() }, folder })
    }

    /// The store with this transaction's blobs already in it.
    pub fn view(&self) -> &Store {
        &self.view
    }

    pub fn blob_writer(&self) -> Result<BlobWriter<'_>> {
        let file = StoreFile::new(&self.view)?;
        Ok(BlobWriter { transaction: self, file, hasher: Hasher::default(), size: 0 })
    }

    pub fn add_bytes(&self, media_type: &str, bytes: &[u8]) -> Result<Descriptor> {
        let mut blob = self.blob_writer()?;
        blob.write_all(bytes)?;
        blob.finish(media_type)
    }

    /// Copies `blobs` side by side, each checked against its digest, and gives their size.
    pub fn copy_from(&self, source: &dyn Source, blobs: &[Descriptor], task: &Task) -> Result<u64> {
        let total = blobs.iter().map(|blob| blob.size).sum();
        task.set_total(total);
        parallel::each_blob(blobs, |blob| {
            let place = self.folder.path().join(blob.digest.hex());
            // Not every file system has links, and then it is copied like any other.
            if source.checked_file(blob).is_some_and(|file| fs::hard_link(file, &place).is_ok()) {
                task.advance(blob.size);
                return Ok(());
            }
            let mut file = StoreFile::new(&self.view)?;
            parallel::copy(source.read_blob(blob)?, &mut file, task)?;
            file.keep(&place)
        })?;
        Ok(total)
    }

    /// Moves the blobs into the store, and only then gives each name to its image.
    pub fn commit(self, names: impl IntoIterator<Item = (Reference, Descriptor)>) -> Result<()> {
        let blobs = self.view.root.join(BLOBS);
        let move_blobs = || -> io::Result<()> {
            for blob in fs::read_dir(self.folder.path())? {
                let blob = blob?;
                File::open(blob.path())?.sync_all()?;
                fs::rename(blob.path(), blobs.join(blob.file_name()))?;
            }
            File::open(&blobs)?.sync_all()
        };
        move_blobs().context("cannot write to the store")?;
        self.view.edit_names(|known| {
            known.extend(names);
            Ok(())
        })
    }
}

/// A blob being written. It gets its name only by being finished.
pub struct BlobWriter<'a> {
    transaction: &'a Transaction,
    file: StoreFile,
    hasher: Hasher,
    size: u64,
}

impl BlobWriter<'_> {
    pub fn finish(self, media_type: &str) -> Result<Descriptor> {
        let digest = self.hasher.finish();
        self.file.keep(&self.transaction.folder.path().join(digest.hex()))?;
        Ok(Descriptor::new(media_type, digest, self.size))
    }
}

impl Write for BlobWriter<'_> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let count = self.file.write(bytes)?;
        self.hasher.update(&bytes[..count]);
        self.size += count as u64;
        Ok(count)
    }

    fn flush(&mut self) -> io::Result<()> {
        self.file.flush()
    }
}

/// A scratch file whose failures name the store, and which is removed unless it is kept.
struct StoreFile(BufWriter<NamedTempFile>);

impl StoreFile {
    fn new(store: &Store) -> Result<Self> {
        Ok(Self(BufWriter::with_capacity(1 << 18, store.scratch_file()?)))
    }

    fn keep(self, path: &Path) -> Result<()> {
        let file = self.0.into_inner().map_err(io::IntoInnerError::into_error);
        file.and_then(|file| Ok(file.persist(path)?)).map(drop).map_err(unwritable)
    }
}

impl Write for StoreFile {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        Ok(self.0.write(bytes).map_err(unwritable)?)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(self.0.flush().map_err(unwritable)?)
    }
}

fn unwritable(error: io::Error) -> crate::Error {
    let full = matches!(error.kind(), io::ErrorKind::StorageFull | io::ErrorKind::QuotaExceeded);
    let error = crate::Error::from(error).context("cannot write to the store");
    if full {
        return error.with_help("free space with `sealift prune` or `rmi`, or set SEALIFT_HOME");
    }
    error
}
