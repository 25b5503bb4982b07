//! Any bytes, and a sound patch with any damage, give an error or content of the stated size.

#![no_main]

use std::sync::LazyLock;

use sealift_image::Tree;
use sealift_image::delta::{self, Effort, Encoding, HeldFile, Library, Packer, Span, Unpacked};
use sealift_image::layer::{Compression, LayerWriter};
use sealift_image_fuzz::{edited, store};

const SIZE: usize = 16 << 10;

/// Blocks that look like amd64 code, arm64 code, a table and text, with addresses moved by `shift`.
fn binary(shift: u32) -> Vec<u8> {
    let rows = |row: &dyn Fn(u32, u32) -> [u32; 4]| -> Vec<u32> {
        (0..256u32).flat_map(|n| row(n * n % 251, 4096 + n * 64 + n / 40 * shift)).collect()
    };
    let words = [
        rows(&|n, to| [0x0044_8b48 | n << 24, 0xe8c3_8948, to, 0x90c3_8948]),
        rows(&|n, to| {
            [0xf940_0000 | n << 10, 0x9400_0000 | to, 0x9000_0020, 0x9100_0000 | (to & 0xfff) << 10]
        }),
        rows(&|n, to| [to, 0, n, to * 3]),
        rows(&|n, to| {
            [0x6161_6161 + n, 0x6262_6262, 0x6363_6363 + u32::from(to % 7 == 0), 0x6464_6464]
        }),
    ];
    words.concat().into_iter().flat_map(u32::to_le_bytes).collect()
}

static SAMPLE: LazyLock<Vec<u8>> = LazyLock::new(|| {
    let (store, _folder) = store();
    let transaction = store.begin().unwrap();
    let [old, new] = [0, 32].map(|shift| {
        let (mut layer, mut tree) =
            (LayerWriter::new(&transaction, Compression::Zstd).unwrap(), Tree::default());
        layer.add_file(&"a".parse().unwrap(), 0o755, SIZE as u64, &binary(shift)[..]).unwrap();
        tree.apply(transaction.view(), &layer.finish().unwrap()).unwrap();
        tree
    });
    let pieces = delta::plan(&new, &HeldFile::all_of(&old).collect::<Vec<_>>(), |_| 0);
    let (library, mut patch) = (Library::of_tree(&old), Vec::new());
    let keep = |_: &_, body| {
        patch = body;
        Ok(())
    };
    let packer = Packer::new(&store, &library).with_encoding(Encoding::Relocated);
    packer.pack(&pieces, |_| Some(Effort::Fast), keep).unwrap();
    assert_eq!(apply(&patch, &binary(0)), Some(binary(32)));
    patch
});

fn apply(patch: &[u8], old: &[u8]) -> Option<Vec<u8>> {
    let span = Span { offset: 0, size: SIZE as u32, skip: 0 };
    Unpacked::new(patch).ok()?.content(&[span], &[old]).ok()
}

libfuzzer_sys::fuzz_target!(|data: &[u8]| {
    let Some((way, edits)) = data.split_first() else { return };
    let content = match way % 3 {
        0 => apply(edits, &binary(0)),
        1 => apply(&edited(&SAMPLE, edits), &binary(0)),
        _ => apply(&SAMPLE, &edited(&binary(0), edits)),
    };
    assert!(content.is_none_or(|content| content.len() == SIZE));
});
