//! Adding to the store, whole or not at all.

use std::fs::{self, File};
use std::io::{self, BufWriter, Write};

use tempfile::{NamedTempFile, TempDir};

use super::{BLOBS, Store};
use crate::oci::Descriptor;
use crate::{Context, Hasher, Reference, Result};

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
        let file = BufWriter::with_capacity(1 << 18, self.view.scratch_file()?);
        Ok(BlobWriter { transaction: self, file, hasher: Hasher::default(), size: 0 })
    }

    pub fn add_bytes(&self, media_type: &str, bytes: &[u8]) -> Result<Descriptor> {
        let mut blob = self.blob_writer()?;
        blob.write_all(bytes)?;
        blob.finish(media_type)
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
    file: BufWriter<NamedTempFile>,
    hasher: Hasher,
    size: u64,
}

impl BlobWriter<'_> {
    pub fn finish(self, media_type: &str) -> Result<Descriptor> {
        let digest = self.hasher.finish();
        let file = self.file.into_inner().map_err(io::IntoInnerError::into_error);
        file.and_then(|file| Ok(file.persist(self.transaction.folder.path().join(digest.hex()))?))
            .context("cannot write to the store")?;
        Ok(Descriptor::new(media_type, digest, self.size))
    }
}

impl Write for BlobWriter<'_> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let count = self.file.write(bytes).context("cannot write to the store")?;
        self.hasher.update(&bytes[..count]);
        self.size += count as u64;
        Ok(count)
    }

    fn flush(&mut self) -> io::Result<()> {
        self.file.flush()
    }
}
