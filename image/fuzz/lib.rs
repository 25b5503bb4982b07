//! What the fuzz targets share.
//!
//! A target lays the fuzzer's bytes over a sound sample, so that it gets past the magic numbers
//! with no corpus to keep.

use sealift_image::bundle::{self, Inventory, Output};
use sealift_image::layer::{Compression, Layer, LayerWriter};
use sealift_image::oci::Descriptor;
use sealift_image::report::Reporter;
use sealift_image::{ImageContent, Platform, Reference, Store};
use tempfile::TempDir;

pub fn store() -> (Store, TempDir) {
    let folder = tempfile::tempdir().unwrap();
    (Store::open(folder.path().join("store")).unwrap(), folder)
}

/// Each three bytes of `edits` are a place and a new value. A byte left over cuts the end off.
pub fn edited(sample: &[u8], edits: &[u8]) -> Vec<u8> {
    let (mut bytes, (edits, rest)) = (sample.to_vec(), edits.as_chunks());
    for &[low, high, value] in edits {
        bytes[usize::from(u16::from_le_bytes([low, high])) % sample.len()] = value;
    }
    if let [cut] = rest {
        bytes.truncate(sample.len() * usize::from(*cut) / 256);
    }
    bytes
}

/// An image of one layer, whose large file differs a little by `version`.
pub fn image(store: &Store, version: u32) -> ((Reference, Descriptor), Layer) {
    let transaction = store.begin().unwrap();
    let mut layer = LayerWriter::new(&transaction, Compression::Zstd).unwrap();
    let text: String = (0..2000).map(|n| format!("{}\n", n * n + version * (n / 1990))).collect();
    layer.add_folder(&"a".parse().unwrap(), 0o755).unwrap();
    layer.add_file(&"a/b".parse().unwrap(), 0o644, text.len() as u64, text.as_bytes()).unwrap();
    layer.remove(&"c".parse().unwrap()).unwrap();
    let layer = layer.finish().unwrap();
    let content =
        ImageContent { layers: vec![layer.clone()], ..ImageContent::empty(Platform::local()) };
    let named = (format!("image:{version}").parse().unwrap(), content.write(&transaction).unwrap());
    transaction.commit([named.clone()]).unwrap();
    (named, layer)
}

pub fn saved(store: &Store, image: (Reference, Descriptor), since: Option<&Inventory>) -> Vec<u8> {
    let mut bytes = Vec::new();
    let output = Output::Stream(Box::new(&mut bytes));
    bundle::save(store, &[image], since, output, &Reporter::default()).unwrap();
    bytes
}
