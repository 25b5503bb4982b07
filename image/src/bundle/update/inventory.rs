//! What a site has, in a file that is small enough to carry out.

use std::fs::File;
use std::io::{BufReader, Read, Seek};
use std::path::Path;

use serde::{Deserialize, Serialize};

use super::{RELOCATED_SINCE, layers_of};
use crate::delta::HeldFile;
use crate::layer::{self, Chunk};
use crate::oci::{self, Descriptor};
use crate::report::Size;
use crate::{Context, Digest, Error, ErrorKind, Reference, Result, Store, Tree, TreePath};

const VERSION: u32 = 1;
const MAX_SIZE: u64 = 1 << 30;
const START: &[u8] = br#"{"sealiftInventory""#;

/// Images, with the names, digests and chunks of their files, and no content.
#[derive(Debug, Default)]
pub struct Inventory {
    pub(super) images: Vec<Listed>,
    /// The newest version of bundles that the site reads, if a file of the site's tells.
    pub(super) newest_bundle: Option<u32>,
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
struct Document<L> {
    sealift_inventory: L,
    version: u32,
    #[serde(default)]
    newest_bundle: Option<u32>,
}

#[derive(Debug, Serialize, Deserialize)]
pub(super) struct Listed {
    pub(super) name: Reference,
    pub(super) root: Descriptor,
    pub(super) layers: Vec<Digest>,
    files: Vec<(TreePath, u64, Digest, Vec<Chunk>)>,
}

impl Listed {
    pub(super) fn files(&self) -> impl Iterator<Item = HeldFile<'_>> {
        self.files.iter().map(|(path, size, digest, chunks)| HeldFile {
            path,
            size: *size,
            digest: *digest,
            chunks,
        })
    }
}

impl Inventory {
    /// Adds one of the store's images.
    pub fn add(&mut self, store: &Store, name: &Reference, root: &Descriptor) -> Result<()> {
        if self.images.iter().any(|known| known.root.digest == root.digest) {
            return Ok(());
        }
        let layers = layers_of(store, [root])?;
        let pile = Tree::pile(store, &layers)?;
        let files =
            pile.files().map(|(path, f)| (path.clone(), f.size, f.digest, f.chunks.clone()));
        self.images.push(Listed {
            name: name.clone(),
            root: Descriptor::new(&root.media_type, root.digest, root.size),
            layers: layers.iter().map(|layer| layer.blob.digest).collect(),
            files: files.collect(),
        });
        Ok(())
    }

    /// Adds the images of an inventory file.
    pub fn add_file(&mut self, path: &Path) -> Result<()> {
        let read = || {
            let (mut file, mut start) = (File::open(path)?, Vec::new());
            layer::decompress(&file)?.take(START.len() as u64).read_to_end(&mut start)?;
            if start != START {
                return Err(Error::input("it is not an inventory").with_help(
                    "make one with `sealift images --inventory FILE`; if it is a bundle, load \
                     it and give its image's name",
                ));
            }
            file.rewind()?;
            Self::parse(BufReader::new(file))
        };
        let found = read().with_context(|| format!("cannot read {}", path.display()));
        let found = found.map_err(|error| error.with_kind(ErrorKind::Input))?;
        self.images.extend(found.images);
        self.newest_bundle = self.newest_bundle.into_iter().chain(found.newest_bundle).min();
        Ok(())
    }

    pub fn parse(file: impl Read) -> Result<Self> {
        let mut bytes = Vec::new();
        layer::decompress(file)?.take(MAX_SIZE + 1).read_to_end(&mut bytes)?;
        if bytes.len() as u64 > MAX_SIZE {
            return Err(Error::damaged(format!(
                "it is larger than the limit of {}",
                Size(MAX_SIZE)
            )));
        }
        let document: Document<_> = oci::parse_versioned(&bytes, "the inventory", VERSION)?;
        Ok(Self {
            images: document.sealift_inventory,
            newest_bundle: document.newest_bundle.or(Some(1)),
        })
    }

    /// JSON in zstd, whose checksum guards it on its way.
    pub fn to_bytes(&self) -> Result<Vec<u8>> {
        let json = oci::to_bytes(&Document {
            sealift_inventory: &self.images,
            version: VERSION,
            newest_bundle: self.newest_bundle.or(Some(RELOCATED_SINCE)),
        })?;
        let mut compressor = zstd::bulk::Compressor::new(12)?;
        compressor.include_checksum(true)?;
        Ok(compressor.compress(&json)?)
    }
}
