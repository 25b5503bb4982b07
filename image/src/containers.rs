//! The bundled container images of an image that is made for several platforms.
//!
//! Each platform's tree has only its own. Whatever serves hosts of any platform joins them:
//! a name whose manifest differs by platform becomes an index.

use std::collections::BTreeMap;

use crate::description::CONTAINER_IMAGES;
use crate::layer::{Compression, LayerWriter};
use crate::oci::{self, Descriptor, Index};
use crate::{Image, Reference, Result, Store, Tree, TreePath};

/// One container image, for all platforms.
#[derive(Debug, Clone)]
pub struct Joined {
    pub root: Descriptor,
    /// The content of `root`, where that is an index made here.
    pub(crate) index: Option<Vec<u8>>,
}

pub fn join(platforms: &[Image]) -> Result<BTreeMap<Reference, Joined>> {
    let mut wanted = BTreeMap::<_, Vec<Descriptor>>::new();
    for image in platforms {
        for container in &image.description.container_images {
            let known = wanted.entry(container.name.clone()).or_default();
            if !known.iter().any(|known| known.digest == container.manifest.digest) {
                let platform = Some(image.platform.clone());
                known.push(Descriptor {
                    platform,
                    annotations: [].into(),
                    ..container.manifest.clone()
                });
            }
        }
    }
    let one = |(name, mut manifests): (Reference, Vec<Descriptor>)| {
        if manifests.len() == 1 {
            return Ok((name, Joined { root: manifests.remove(0), index: None }));
        }
        let bytes = oci::to_bytes(&Index::new(manifests))?;
        Ok((name, Joined { root: Descriptor::of(oci::INDEX, &bytes), index: Some(bytes) }))
    };
    wanted.into_iter().map(one).collect()
}

/// Makes the OCI layout in `tree` one of all `platforms`. That takes a small layer with no name
/// in `store`, which `prune` frees.
pub fn add_all(tree: &mut Tree, platforms: &[Image], store: &Store) -> Result<()> {
    let joined = join(platforms)?;
    if platforms.len() < 2 || joined.is_empty() {
        return Ok(());
    }
    let transaction = store.begin()?;
    let mut layer = LayerWriter::new(&transaction, Compression::Zstd)?;
    let mut add = |path: String, bytes: &[u8]| {
        let path = TreePath::new(format!("{CONTAINER_IMAGES}/{path}"))?;
        layer.add_file(&path, 0o644, bytes.len() as u64, bytes).map(drop)
    };
    let (mut entries, mut indexes) = (Vec::new(), BTreeMap::new());
    for (name, Joined { mut root, index }) in joined {
        indexes.extend(index.map(|bytes| (root.digest, bytes)));
        root.platform = None;
        root.annotations.insert(oci::REF_NAME.into(), name.qualified());
        entries.push(root);
    }
    for (digest, bytes) in indexes {
        add(format!("blobs/sha256/{}", digest.hex()), &bytes)?;
    }
    add("index.json".into(), &oci::to_bytes(&Index::new(entries))?)?;
    let layer = layer.finish()?;
    transaction.commit([])?;
    for image in platforms {
        tree.graft(&image.tree()?, CONTAINER_IMAGES);
    }
    tree.apply(store, &layer)
}
