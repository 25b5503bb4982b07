//! Layers of our own and of other tools, and the trees that they make.

use std::io::Read;

use proptest::prelude::*;
use tar::EntryType;

use super::*;
use crate::testing::{Shelf, gzip, noise, raw_tar, seeded};
use crate::{ErrorKind, Node, Tree, oci};

fn paths(tree: &Tree) -> Vec<String> {
    tree.iter().map(|(path, _)| path.to_string()).collect()
}

fn content(tree: &Tree, path: &str) -> Vec<u8> {
    tree.reader().read(path, u64::MAX).unwrap().unwrap()
}

/// Sizes around those at which frames are cut.
fn awkward_files() -> Vec<(String, Vec<u8>)> {
    let sizes = [0, 1, 511, 512, (1 << 20) - 1, 1 << 20, (8 << 20) + 1, 300_000];
    let name = |n: usize| format!("{}/{n}", "long".repeat(n * 8 + 1));
    sizes.iter().enumerate().map(|(n, &size)| (name(n), noise(n as u64, size))).collect()
}

#[test]
fn files_come_back_from_either_compression_and_a_plain_tar_reader_sees_only_them() {
    let (shelf, files) = (Shelf::new(), awkward_files());
    let layers = [Compression::Zstd, Compression::Gzip].map(|how| shelf.layer(how, &files));
    assert_eq!(layers[0].diff_id, layers[1].diff_id);
    for layer in layers {
        let tree = shelf.tree(std::slice::from_ref(&layer)).unwrap();
        assert!(files.iter().all(|(path, bytes)| content(&tree, path) == *bytes));
        let mut tar =
            tar::Archive::new(decompress(shelf.store.read_blob(&layer.blob).unwrap()).unwrap());
        let names =
            tar.entries().unwrap().map(|e| e.unwrap().path().unwrap().display().to_string());
        assert!(names.eq(files.iter().map(|(path, _)| path.clone())));
    }
}

#[test]
fn a_layer_that_is_compressed_again_has_the_same_bytes() {
    let (shelf, mut files) = (Shelf::new(), awkward_files());
    files.push(("container-images/blob".into(), noise(9, 1 << 20)));
    files.iter_mut().flat_map(|(_, bytes)| bytes).for_each(|byte| *byte &= 3);
    for how in [Compression::Zstd, Compression::Gzip] {
        let (layer, site) = (shelf.layer(how, &files), Shelf::new());
        let transaction = site.store.begin().unwrap();
        rewrite(
            decompress(shelf.store.read_blob(&layer.blob).unwrap()).unwrap(),
            &layer,
            &transaction,
        )
        .unwrap();
        assert!(transaction.view().has_blob(layer.blob.digest), "{how:?}");
    }
}

#[test]
fn another_tools_layer_is_read_whatever_its_media_type_says() {
    let tar = raw_tar(&[
        (EntryType::Directory, "./", ""),
        (EntryType::Regular, "./bin/a", "program"),
        (EntryType::Link, "/bin/b", "./bin/a"),
        (EntryType::Symlink, "bin/c", "/etc/passwd"),
    ]);
    for blob in [tar.clone(), gzip(&tar), zstd::encode_all(&tar[..], 1).unwrap()] {
        let shelf = Shelf::new();
        let tree = shelf.tree(&[shelf.foreign(&tar, &blob)]).unwrap();
        assert_eq!(paths(&tree), ["bin", "bin/a", "bin/b", "bin/c"]);
        assert_eq!(content(&tree, "bin/b"), b"program");
        assert!(
            matches!(tree.get("bin/c"), Some(Node::Link(to)) if to.as_bytes() == b"/etc/passwd")
        );
    }
}

#[test]
fn whiteouts_reach_lower_layers_only() {
    let shelf = Shelf::new();
    let layer = |names: &[&str]| {
        let tar =
            raw_tar(&names.iter().map(|name| (EntryType::Regular, *name, "")).collect::<Vec<_>>());
        shelf.foreign(&tar, &tar)
    };
    let lower = layer(&["a/x", "a.txt", "a0", "b/x", "c/x", "d"]);
    let upper = layer(&["b/y", "b/.wh..wh..opq", ".wh.a", "c", "d/x", "e", ".wh.e"]);
    let tree = shelf.tree(&[lower.clone(), upper]).unwrap();
    assert_eq!(paths(&tree), ["a.txt", "a0", "b", "b/y", "c", "d", "d/x", "e"]);
    assert_eq!(paths(&shelf.tree(&[lower.clone(), layer(&["z", ".wh..wh..opq"])]).unwrap()), ["z"]);

    let transaction = shelf.store.begin().unwrap();
    let mut ours = LayerWriter::new(&transaction, Compression::Gzip).unwrap();
    ours.remove(&"b".parse().unwrap()).unwrap();
    assert!(ours.add_folder(&".wh.c".parse().unwrap(), 0o755).is_err());
    let ours = ours.finish().unwrap();
    transaction.commit([]).unwrap();
    assert_eq!(
        paths(&shelf.tree(&[lower, ours]).unwrap()),
        ["a", "a.txt", "a/x", "a0", "c", "c/x", "d"]
    );
}

#[test]
fn nothing_in_a_tree_lies_behind_a_link() {
    let shelf = Shelf::new();
    let tar =
        raw_tar(&[(EntryType::Symlink, "etc", "/etc"), (EntryType::Regular, "etc/passwd", "x")]);
    assert!(shelf.tree(&[shelf.foreign(&tar, &tar)]).unwrap().is_folder("etc"));
}

#[test]
fn a_layer_that_no_tree_can_hold_is_refused() {
    let long = "a".repeat(2 << 20);
    for (entry, word) in [
        ((EntryType::Regular, "a/../../b", ""), "has .. in it"),
        ((EntryType::Regular, "a/.wh..", ""), "removes no name"),
        ((EntryType::Regular, "a/.wh...", ""), "has .. in it"),
        ((EntryType::Char, "dev/null", ""), "device"),
        ((EntryType::Link, "a", "etc/passwd"), "hard link to no file"),
        ((EntryType::GNULongName, "././@LongLink", &*long), "headers pass the limit"),
    ] {
        let (shelf, tar) = (Shelf::new(), raw_tar(&[entry]));
        let layer = shelf.foreign(&tar, &tar);
        for error in [
            shelf.tree(std::slice::from_ref(&layer)).unwrap_err(),
            check(&shelf.store, &layer).unwrap_err(),
        ] {
            assert!(error.to_string().contains(word), "{error}");
        }
    }
}

#[test]
fn a_layer_with_other_content_than_its_config_says_is_refused() {
    let (shelf, tar) = (Shelf::new(), raw_tar(&[(EntryType::Regular, "a", "x")]));
    assert_eq!(
        shelf.tree(&[shelf.foreign(b"other", &tar)]).unwrap_err().kind(),
        ErrorKind::Damaged
    );
}

#[test]
fn equal_trees_have_one_digest_however_their_layers_were_cut() {
    let shelf = Shelf::new();
    let layer = |files: &[(&str, &str)]| shelf.layer(Compression::Zstd, files);
    let digest = |layers: &[Layer]| shelf.tree(layers).unwrap().digest();
    let whole = digest(&[layer(&[("a", "1"), ("b", "2")])]);
    assert_eq!(whole, digest(&[layer(&[("a", "0"), ("b", "2")]), layer(&[("a", "1")])]));
    assert_ne!(whole, digest(&[layer(&[("a", "2"), ("b", "1")])]));
}

proptest! {
    #![proptest_config(seeded(200))]

    #[test]
    fn a_changed_byte_in_a_layer_is_an_error_or_changes_no_file(at: prop::sample::Index, bit in 0..8) {
        let (shelf, files) = (Shelf::new(), [("a", noise(1, 300)), ("b", vec![7; 300])]);
        let layer = shelf.layer(Compression::Zstd, &files);
        let path = shelf.store.blob_path(layer.blob.digest);
        let mut blob = std::fs::read(&path).unwrap();
        *at.get_mut(&mut blob) ^= 1u8 << bit;
        std::fs::write(&path, blob).unwrap();
        if let Ok(tree) = shelf.tree(&[layer]) {
            for (path, written) in &files {
                let mut read = Vec::new();
                let outcome = tree.reader().open(tree.file(path).unwrap()).read_to_end(&mut read);
                prop_assert!(outcome.is_err() || read == *written);
            }
        }
    }

    #[test]
    fn an_index_is_taken_only_if_its_sizes_add_up(
        size in prop_oneof![0..600_000u64, any::<u64>()],
        offset: u64,
        chunks in prop::collection::vec(0..300_000u32, 0..3),
        exact: bool,
    ) {
        let sum = chunks.iter().copied().map(u64::from).sum();
        let size = if exact { sum } else { size };
        let sound = chunks.iter().all(|chunk| (1..=256 << 10).contains(chunk))
            && (chunks.is_empty() || sum == size)
            && offset.checked_add(size).is_some();
        let chunks = chunks.into_iter().map(|size| Chunk { size, hash: 0 }).collect();
        let content = FileEntry { mode: 0o644, size, digest: Digest::of(b""), offset, chunks };
        let entry = Entry::File { path: "a".parse().unwrap(), content };
        let parsed = index::parse(&oci::to_bytes(&entry).unwrap()[..]);
        prop_assert_eq!(parsed.ok(), sound.then(|| vec![entry]));
    }
}
