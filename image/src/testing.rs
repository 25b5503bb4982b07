//! What this crate's tests share.

use std::io::Write;

use proptest::test_runner::{Config, RngSeed};
use tar::{EntryType, Header};
use xxhash_rust::xxh3::xxh3_64_with_seed;

use crate::layer::{Compression, Layer, LayerWriter};
use crate::oci::{self, Descriptor};
use crate::{Digest, ImageContent, Platform, Reference, Result, Store, Tree};

pub(crate) fn seeded(cases: u32) -> Config {
    Config { cases, rng_seed: RngSeed::Fixed(5), failure_persistence: None, ..Config::default() }
}

pub(crate) fn noise(seed: u64, size: usize) -> Vec<u8> {
    let words =
        (0..size.div_ceil(8)).map(|n| xxh3_64_with_seed(&n.to_le_bytes(), seed).to_le_bytes());
    words.collect::<Vec<_>>().as_flattened()[..size].to_vec()
}

pub(crate) fn gzip(bytes: &[u8]) -> Vec<u8> {
    let mut packed = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast());
    packed.write_all(bytes).unwrap();
    packed.finish().unwrap()
}

/// A tar of names that the tar crate would refuse to write, each with its content or target.
pub(crate) fn raw_tar(entries: &[(EntryType, &str, &str)]) -> Vec<u8> {
    let mut tar = tar::Builder::new(Vec::new());
    for &(kind, name, text) in entries {
        let is_link = matches!(kind, EntryType::Link | EntryType::Symlink);
        let (target, content) = if is_link { (text, "") } else { ("", text) };
        let mut header = Header::new_gnu();
        header.as_old_mut().name[..name.len()].copy_from_slice(name.as_bytes());
        header.as_old_mut().linkname[..target.len()].copy_from_slice(target.as_bytes());
        header.set_entry_type(kind);
        header.set_mode(0o644);
        header.set_size(content.len() as u64);
        header.set_cksum();
        tar.append(&header, content.as_bytes()).unwrap();
    }
    tar.into_inner().unwrap()
}

/// A store in a folder of its own.
pub(crate) struct Shelf {
    pub(crate) store: Store,
    pub(crate) folder: tempfile::TempDir,
}

impl Shelf {
    pub(crate) fn new() -> Self {
        let folder = tempfile::tempdir().unwrap();
        Self { store: Store::open(folder.path().join("store")).unwrap(), folder }
    }

    pub(crate) fn layer(
        &self,
        how: Compression,
        files: &[(impl AsRef<str>, impl AsRef<[u8]>)],
    ) -> Layer {
        let transaction = self.store.begin().unwrap();
        let mut writer = LayerWriter::new(&transaction, how).unwrap();
        for (path, content) in files {
            let (path, content) = (path.as_ref().parse().unwrap(), content.as_ref());
            writer.add_file(&path, 0o644, content.len() as u64, content).unwrap();
        }
        let layer = writer.finish().unwrap();
        transaction.commit([]).unwrap();
        layer
    }

    /// Another tool's layer, which stores `tar` as `blob`.
    pub(crate) fn foreign(&self, tar: &[u8], blob: &[u8]) -> Layer {
        let transaction = self.store.begin().unwrap();
        let blob = transaction.add_bytes(oci::LAYER_GZIP, blob).unwrap();
        transaction.commit([]).unwrap();
        Layer { blob, diff_id: Digest::of(tar), index: None }
    }

    pub(crate) fn tree(&self, layers: &[Layer]) -> Result<Tree> {
        let mut tree = Tree::default();
        layers.iter().try_for_each(|layer| tree.apply(&self.store, layer)).map(|()| tree)
    }

    pub(crate) fn image(&self, name: &str, layers: &[Layer]) -> (Reference, Descriptor) {
        let transaction = self.store.begin().unwrap();
        let content =
            ImageContent { layers: layers.to_vec(), ..ImageContent::empty(Platform::local()) };
        let named = (name.parse().unwrap(), content.write(&transaction).unwrap());
        transaction.commit([named.clone()]).unwrap();
        named
    }
}
