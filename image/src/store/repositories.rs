//! Which repositories had which images, so that a push can mount their blobs.
//!
//! These are hints: one that is lost or wrong costs an upload, so no failure here is reported.

use std::collections::HashMap;
use std::fs;

use super::Store;
use crate::oci::{self, Descriptor};
use crate::{Digest, Reference, Source};

const FILE: &str = "repositories.json";
const KEPT: usize = 200;

/// The newest first: an image's name, and its blobs.
type Notes = Vec<(Reference, Vec<Digest>)>;

impl Store {
    fn notes(&self) -> Notes {
        let bytes = fs::read(self.root.join(FILE)).unwrap_or_default();
        serde_json::from_slice(&bytes).unwrap_or_default()
    }

    pub(crate) fn note_repository(&self, root: &Descriptor, name: &Reference) {
        let blobs = self.blobs(std::slice::from_ref(root)).unwrap_or_default();
        let mut notes = self.notes();
        notes.retain(|(known, _)| known != name);
        notes.insert(0, (name.clone(), blobs.iter().map(|blob| blob.digest).collect()));
        notes.truncate(KEPT);
        let _ = oci::to_bytes(&notes).and_then(|bytes| self.replace(FILE, &bytes));
    }

    pub(crate) fn repositories_by_blob(&self, registry: &str) -> HashMap<Digest, Vec<String>> {
        let mut places = HashMap::<_, Vec<String>>::new();
        for (name, blobs) in self.notes().iter().filter(|(name, _)| name.registry() == registry) {
            for blob in blobs {
                let known = places.entry(*blob).or_default();
                if !known.iter().any(|known| known == name.repository()) {
                    known.push(name.repository().into());
                }
            }
        }
        places
    }
}
