//! What the operator's store keeps to save time on the next delivery.

use std::fs;
use std::io::Write;
use std::path::PathBuf;

use sealift_image::{Context, Digest, Result, Store};

/// Listings of releases that were sent from here, which hosts then need not send back.
pub(crate) const LISTINGS: Cache = Cache { name: "listings", limit: 256 << 20 };

/// A directory of the store's cache, with files named by digest.
pub(crate) struct Cache {
    pub(crate) name: &'static str,
    pub(crate) limit: u64,
}

impl Cache {
    pub(crate) fn path(&self, store: &Store, key: Digest) -> Result<PathBuf> {
        Ok(store.cache_folder(self.name)?.join(key.hex()))
    }

    pub(crate) fn put(&self, store: &Store, key: Digest, bytes: &[u8]) -> Result<()> {
        let mut file = store.scratch_file()?;
        file.write_all(bytes).context("cannot write to the store")?;
        file.persist(self.path(store, key)?).map(drop).context("cannot write to the store")
    }

    /// Removes the oldest files, down to the limit.
    pub(crate) fn trim(&self, store: &Store) -> Result<()> {
        let mut files = Vec::new();
        for entry in fs::read_dir(store.cache_folder(self.name)?)?.flatten() {
            let Ok(about) = entry.metadata() else { continue };
            files.push((about.modified()?, about.len(), entry.path()));
        }
        files.sort();
        let mut kept = 0;
        for (_, size, path) in files.into_iter().rev() {
            kept += size;
            if kept > self.limit {
                // Another command may have been first.
                fs::remove_file(path).ok();
            }
        }
        Ok(())
    }
}
