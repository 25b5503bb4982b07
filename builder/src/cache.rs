//! What earlier builds fetched and worked out. All of it may be removed between commands.

use std::fs;
use std::io::{self, Read, Write};
use std::path::PathBuf;

use sealift_image::oci::{self, Descriptor};
use sealift_image::{Context, Digest, Hasher, Result, Store};
use serde::Serialize;
use serde::de::DeserializeOwned;

/// Part of every key, so that no other sealift's results are taken for ours.
const VERSION: &str = concat!("1 ", env!("CARGO_PKG_VERSION"));

#[derive(Debug)]
pub(crate) struct Cache {
    /// Downloads, container images as they came, and the results of RUN.
    pub(crate) blobs: Store,
    notes: PathBuf,
    readable: bool,
}

/// Names a note by what kind it is and all that it depends on.
pub(crate) fn key(kind: &str, inputs: &impl Serialize) -> Result<Digest> {
    let mut hasher = Hasher::default();
    serde_json::to_writer(&mut hasher, &(VERSION, kind, inputs)).context("cannot write JSON")?;
    Ok(hasher.finish())
}

impl Cache {
    /// A cache that is not `readable` remembers nothing, but still learns.
    pub(crate) fn open(store: &Store, readable: bool) -> Result<Self> {
        let blobs = Store::open(store.cache_folder("build")?)?;
        Ok(Self { notes: blobs.cache_folder("notes")?, blobs, readable })
    }

    /// A note that cannot be read is as good as none: the work is done again.
    pub(crate) fn recall<T: DeserializeOwned>(&self, key: Digest) -> Option<T> {
        let bytes = fs::read(self.notes.join(key.hex())).ok().filter(|_| self.readable)?;
        serde_json::from_slice(&bytes).ok()
    }

    pub(crate) fn remember(&self, key: Digest, note: &impl Serialize) -> Result<()> {
        let mut file = self.blobs.scratch_file()?;
        file.write_all(&oci::to_bytes(note)?).context("cannot write to the build cache")?;
        file.persist(self.notes.join(key.hex()))
            .map(drop)
            .context("cannot write to the build cache")
    }

    pub(crate) fn add(&self, mut content: impl Read) -> Result<Descriptor> {
        let transaction = self.blobs.begin()?;
        let mut blob = transaction.blob_writer()?;
        io::copy(&mut content, &mut blob)?;
        let blob = blob.finish("application/octet-stream")?;
        transaction.commit([])?;
        Ok(blob)
    }
}
