//! A layer's tar, index and table of frames give a tree that can be read, or an error.

#![no_main]

use std::io::{self, Read};
use std::sync::LazyLock;

use sealift_image::layer::{self, IndexLocation, Layer};
use sealift_image::{Digest, Tree, oci};
use sealift_image_fuzz::{edited, image, store};

/// The tar, and the index that follows it.
static SAMPLE: LazyLock<(Vec<u8>, Vec<u8>)> = LazyLock::new(|| {
    let ((store, _folder), mut tar) = (store(), Vec::new());
    let layer = image(&store, 1).1;
    layer::decompress(store.read_blob(&layer.blob).unwrap())
        .unwrap()
        .read_to_end(&mut tar)
        .unwrap();
    let at = layer.index.unwrap();
    let index = tar.split_off(at.offset as usize)[..at.size as usize].to_vec();
    (tar, index)
});

fn framed(content: &[u8], edits: &[u8]) -> Vec<u8> {
    let frame = zstd::bulk::compress(content, 1).unwrap();
    let head = [0x184D_2A5E, 17, frame.len() as u32, content.len() as u32, 1].map(u32::to_le_bytes);
    let table = [head.as_flattened(), &[0], &0x8F92_EAB1u32.to_le_bytes()].concat();
    [frame, edited(&table, edits)].concat()
}

libfuzzer_sys::fuzz_target!(|data: &[u8]| {
    let Some((way, data)) = data.split_first() else { return };
    let edits = |part| if way % 3 == part { data } else { &[] };
    let (tar, index) = (edited(&SAMPLE.0, edits(0)), edited(&SAMPLE.1, edits(1)));
    let content = [&tar[..], &index].concat();
    let at = IndexLocation {
        offset: tar.len() as u64,
        size: index.len() as u64,
        digest: Digest::of(&index),
    };

    let (store, _folder) = store();
    let transaction = store.begin().unwrap();
    let blob = transaction.add_bytes(oci::LAYER_ZSTD, &framed(&content, edits(2))).unwrap();
    let layer = Layer { blob, diff_id: Digest::of(&content), index: (way % 3 > 0).then_some(at) };
    let mut tree = Tree::default();
    if tree.apply(transaction.view(), &layer).is_ok() {
        for (path, file) in tree.files() {
            assert!(path.parent().is_none_or(|folder| tree.is_folder(folder)));
            let read = io::copy(&mut tree.reader().open(file), &mut io::sink());
            assert!(read.is_err() || read.is_ok_and(|size| size == file.size));
        }
    }
});
