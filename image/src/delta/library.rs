//! Where the sender finds the content of files that the receiver has.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use super::Piece;
use super::slice::{MIN_BASE, Slice};
use crate::layer::{Entry, LayerReader};
use crate::{Digest, Image, Store, Tree};

/// Files to patch against, by digest. One that is not here makes patches larger, never wrong.
#[derive(Default)]
pub struct Library {
    layers: Vec<Arc<LayerReader>>,
    /// Which layer, the offset in it, and the size.
    files: HashMap<Digest, (usize, u64, u64)>,
}

impl Library {
    pub fn of_tree(tree: &Tree) -> Self {
        let files = tree.files().filter(|(_, file)| file.size >= MIN_BASE);
        let files = files.map(|(_, file)| (file.digest, (file.layer, file.offset, file.size)));
        Self { layers: tree.layers().to_vec(), files: files.collect() }
    }

    /// Looks through the store's images for what `pieces` would like to be patched against.
    /// An image that cannot be read has nothing to do with this copy, and is passed over.
    pub fn search(&mut self, store: &Store, pieces: &[Piece]) {
        let bases = pieces.iter().flat_map(|piece| &piece.bases);
        let mut wanted: HashSet<_> = bases.filter(|base| !self.files.contains_key(base)).collect();
        if wanted.is_empty() {
            return;
        }
        let roots = store.names().unwrap_or_default().into_values();
        let images = roots.flat_map(|root| Image::open_all(store, &root).unwrap_or_default());
        let mut seen = HashSet::new();
        // Another tool's layer has no index, and would have to be unpacked to get one.
        for layer in images.flat_map(|image| image.layers.clone()).filter(|it| it.index.is_some()) {
            if wanted.is_empty() || !seen.insert(layer.diff_id) {
                continue;
            }
            let Ok((reader, entries)) = LayerReader::open(store, &layer) else { continue };
            let before = wanted.len();
            for entry in entries {
                if let Entry::File { content, .. } = entry
                    && wanted.remove(&content.digest)
                {
                    self.files
                        .insert(content.digest, (self.layers.len(), content.offset, content.size));
                }
            }
            if wanted.len() < before {
                self.layers.push(Arc::new(reader));
            }
        }
    }

    pub(super) fn slices(&self, files: &[Digest]) -> Vec<Slice> {
        let mut found: Vec<_> =
            files.iter().filter_map(|it| Some((*self.files.get(it)?, *it))).collect();
        found.sort();
        let mut slices = Vec::new();
        for ((layer, offset, size), file) in found {
            Slice::cut(&mut slices, &self.layers[layer], offset, size, file);
        }
        slices
    }
}
