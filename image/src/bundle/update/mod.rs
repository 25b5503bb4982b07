//! Update bundles: only what a site lacks.
//!
//! In place of a layer, an update has a [`recipe`] for its uncompressed content, and a [`pack`]
//! with the files that the site has under no name. The site compresses the content itself.

mod apply;
mod inventory;
mod make;
mod pack;
mod recipe;

use serde::{Deserialize, Serialize};

pub use inventory::Inventory;
pub use make::Effort;
pub(super) use make::make;

use crate::layer::Layer;
use crate::oci::Descriptor;
use crate::{Digest, Image, Reference, Result, Store};

/// The first version of bundles whose pack may have relocated patches.
pub(super) const RELOCATED_SINCE: u32 = 2;

#[derive(Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub(super) struct Update {
    /// The images that the site must have.
    since: Vec<(Reference, Descriptor)>,
    /// The layers that `recipes` is for, in its order.
    layers: Vec<Digest>,
    /// The layers of `since` against whose recipes `recipes` is compressed.
    context: Vec<Digest>,
    pub(super) recipes: Descriptor,
    pub(super) pack: Descriptor,
    /// The bytes of all files in `pack`.
    unpacked_size: u64,
}

/// The layers of all platforms of `roots`, each once, and each image's from the top down.
pub(super) fn layers_of<'a>(
    store: &Store,
    roots: impl IntoIterator<Item = &'a Descriptor>,
) -> Result<Vec<Layer>> {
    let mut layers: Vec<Layer> = Vec::new();
    for root in roots {
        for image in Image::open_all(store, root)? {
            for layer in image.layers.iter().rev() {
                if find(&layers, layer.blob.digest).is_none() {
                    layers.push(layer.clone());
                }
            }
        }
    }
    Ok(layers)
}

fn find(layers: &[Layer], blob: Digest) -> Option<&Layer> {
    layers.iter().find(|layer| layer.blob.digest == blob)
}
