//! One platform's image, read from the store.

use crate::label::{LABEL, Label};
use crate::layer::Layer;
use crate::oci::{self, Config, Descriptor, Index, Manifest};
use crate::{Digest, Error, ImageContent, Platform, Result, Store, Tree, foreign};

/// An image for one platform. One that another tool made is described by [`foreign`].
#[derive(Debug, Clone)]
pub struct Image {
    pub(crate) store: Store,
    manifest: Descriptor,
    content: ImageContent,
    is_foreign: bool,
}

impl Image {
    /// The image of each platform under `root`, which is a manifest or an index.
    pub fn open_all(store: &Store, root: &Descriptor) -> Result<Vec<Self>> {
        if !root.is_index() {
            return Ok(vec![Self::open_manifest(store, root)?]);
        }
        let Index { manifests, .. } = store.read_document(root)?;
        // BuildKit lists attestations beside images, under the platform unknown/unknown.
        let is_image = |entry: &&Descriptor| {
            entry.is_manifest() && entry.platform.as_ref().is_none_or(|p| p.os != "unknown")
        };
        manifests.iter().filter(is_image).map(|entry| Self::open_manifest(store, entry)).collect()
    }

    /// The image under `root` that serves `platform`.
    pub fn open(store: &Store, root: &Descriptor, platform: &Platform) -> Result<Self> {
        let mut images = Self::open_all(store, root)?;
        match images.iter().position(|image| platform.accepts(&image.platform)) {
            Some(found) => Ok(images.swap_remove(found)),
            None => {
                let has: Vec<String> = images.iter().map(|i| i.platform.to_string()).collect();
                Err(Error::failed(format!("the image is for {}, not {platform}", has.join(", ")))
                    .with_help(format!("build it with --platform {platform}")))
            }
        }
    }

    fn open_manifest(store: &Store, descriptor: &Descriptor) -> Result<Self> {
        let manifest: Manifest = store.read_document(descriptor)?;
        let config = store.read_bytes(&manifest.config)?;
        let Config { platform, config: mut settings, rootfs } =
            oci::parse(&config, manifest.config.digest)
                .or_else(|error| foreign::refuse_old(&config).and(Err(error)))?;
        if rootfs.diff_ids.len() != manifest.layers.len() {
            return Err(Error::damaged("the image's manifest and config list different layers"));
        }
        let label = settings.labels.remove(LABEL);
        let is_foreign = label.is_none();
        let label = label.as_deref().map(Label::parse).transpose()?.unwrap_or_default();
        let layers = manifest.layers.into_iter().zip(rootfs.diff_ids).map(|(blob, diff_id)| {
            Layer { blob, diff_id, index: label.indexes.get(&diff_id).copied() }
        });
        let env = settings.env.iter().filter_map(|pair| pair.split_once('='));
        let mut content = ImageContent {
            platform,
            layers: layers.collect(),
            env: env.map(|(name, value)| (name.into(), value.into())).collect(),
            labels: std::mem::take(&mut settings.labels),
            annotations: manifest.annotations,
            description: label.description,
        };
        if is_foreign {
            content.description = foreign::describe(&content, &settings)?;
        }
        Ok(Self { store: store.clone(), manifest: descriptor.clone(), content, is_foreign })
    }

    /// Whether another tool than sealift made it.
    pub fn is_foreign(&self) -> bool {
        self.is_foreign
    }

    /// The digest of this platform's manifest.
    pub fn digest(&self) -> Digest {
        self.manifest.digest
    }

    pub fn manifest(&self) -> &Descriptor {
        &self.manifest
    }

    /// Reads the layers' indexes, and unpacks nothing.
    pub fn tree(&self) -> Result<Tree> {
        let mut tree = Tree::default();
        self.layers.iter().try_for_each(|layer| tree.apply(&self.store, layer))?;
        Ok(tree)
    }
}

impl std::ops::Deref for Image {
    type Target = ImageContent;

    fn deref(&self) -> &ImageContent {
        &self.content
    }
}
