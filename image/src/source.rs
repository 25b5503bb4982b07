//! One read-only view of any place where images live, so that pull and load are one copy.

use std::collections::{BTreeMap, HashSet};
use std::io::Read;
use std::path::PathBuf;

use serde::{Deserialize, Serialize};

use crate::oci::{self, Descriptor, Index, Manifest};
use crate::report::Size;
use crate::{Digest, Error, Platform, Result, Verified};

const MAX_NESTING: usize = 8;
const MAX_BLOBS: usize = 100_000;
/// The largest blob, and the largest file in an archive.
pub(crate) const MAX_BLOB: u64 = 1_000_000_000_000;

/// The bytes of one blob.
pub type BlobReader = Box<dyn Read + Send>;

/// One signature, as the layer in which cosign keeps it in a registry.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Signature {
    pub(crate) media_type: String,
    /// JSON, byte for byte as it was signed.
    pub(crate) content: String,
    pub(crate) annotations: BTreeMap<String, String>,
}

/// A place that gives blobs by their digest: the store, a repository or an archive.
pub trait Source: Sync {
    /// What the place holds for `blob`. Read through [`Source::read_blob`] instead.
    fn open_unchecked(&self, blob: &Descriptor) -> Result<BlobReader>;

    /// The signatures that claim to be for the manifest or index `subject`, unchecked.
    fn signatures(&self, _subject: Digest) -> Result<Vec<Signature>> {
        Ok(Vec::new())
    }

    /// A file that this process wrote and hashed as `blob`, which may be linked to.
    fn checked_file(&self, _blob: &Descriptor) -> Option<PathBuf> {
        None
    }

    /// A blob's content, checked against its digest as the last byte is read.
    fn read_blob(&self, blob: &Descriptor) -> Result<Verified<BlobReader>> {
        Ok(Verified::new(self.open_unchecked(blob)?, blob.digest, blob.size))
    }

    /// An index, a manifest or a config, byte for byte.
    fn read_bytes(&self, blob: &Descriptor) -> Result<Vec<u8>> {
        within(blob, oci::MAX_DOCUMENT)?;
        let mut bytes = Vec::new();
        self.read_blob(blob)?.read_to_end(&mut bytes)?;
        Ok(bytes)
    }

    fn read_index(&self, blob: &Descriptor) -> Result<Index> {
        oci::parse(&self.read_bytes(blob)?, format_args!("the index {}", blob.digest))
    }

    fn read_manifest(&self, blob: &Descriptor) -> Result<Manifest> {
        oci::parse(&self.read_bytes(blob)?, format_args!("the manifest {}", blob.digest))
    }

    /// The manifest under `root` that serves `platform`.
    fn select(&self, root: &Descriptor, platform: &Platform) -> Result<Descriptor> {
        let entries =
            if root.is_index() { self.read_index(root)?.manifests } else { vec![root.clone()] };
        let mut has = Vec::new();
        for entry in entries.into_iter().filter(Descriptor::is_manifest) {
            let found = match entry.platform.clone() {
                Some(found) => found,
                None => {
                    let config = self.read_manifest(&entry)?.config;
                    oci::parse(&self.read_bytes(&config)?, "the image's config")?
                }
            };
            if platform.accepts(&found) {
                return Ok(Descriptor { platform: Some(found), ..entry });
            }
            has.extend((found.os != "unknown").then(|| found.to_string()));
        }
        Err(Error::failed(format!("the image is for {}, not {platform}", has.join(", "))))
    }

    /// `roots` and all that they point to, each once, and each after what it points to.
    fn blobs(&self, roots: &[Descriptor]) -> Result<Vec<Descriptor>> {
        let mut walk = Walk::default();
        roots.iter().try_for_each(|root| walk.visit(self, root, 0))?;
        Ok(walk.found)
    }
}

#[derive(Default)]
struct Walk {
    seen: HashSet<(Digest, u64, bool)>,
    found: Vec<Descriptor>,
}

impl Walk {
    fn visit(
        &mut self,
        source: &(impl Source + ?Sized),
        blob: &Descriptor,
        depth: usize,
    ) -> Result<()> {
        // A second mention with another size is a claim of its own, and is checked too.
        if !self.seen.insert((blob.digest, blob.size, blob.is_index() || blob.is_manifest())) {
            return Ok(());
        }
        within(blob, MAX_BLOB)?;
        if depth > MAX_NESTING || self.seen.len() > MAX_BLOBS {
            return Err(Error::damaged(format!(
                "an image may have at most {MAX_BLOBS} blobs, nested at most {MAX_NESTING} deep"
            )));
        }
        for child in children(source, blob)? {
            self.visit(source, &child, depth + 1)?;
        }
        self.found.push(blob.clone());
        Ok(())
    }
}

/// What `blob` points to. Layers that their vendor lets nobody pass on are left out.
pub(crate) fn children(
    source: &(impl Source + ?Sized),
    blob: &Descriptor,
) -> Result<Vec<Descriptor>> {
    if blob.is_index() {
        return Ok(source.read_index(blob)?.manifests);
    }
    if !blob.is_manifest() {
        return Ok(Vec::new());
    }
    let Manifest { config, mut layers, .. } = source.read_manifest(blob)?;
    layers.retain(|layer| {
        ![".foreign.", ".nondistributable."].iter().any(|word| layer.media_type.contains(word))
    });
    layers.push(config);
    Ok(layers)
}

fn within(blob: &Descriptor, limit: u64) -> Result<()> {
    if blob.size > limit {
        let (digest, size, limit) = (blob.digest, Size(blob.size), Size(limit));
        return Err(Error::damaged(format!("{digest} has {size}, and the limit is {limit}")));
    }
    Ok(())
}
