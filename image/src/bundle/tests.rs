//! The readers of bundles, given damaged and hostile input.

use std::ops::Range;
use std::sync::LazyLock;

use proptest::prelude::*;
use tar::EntryType;

use super::*;
use crate::layer::Compression::{Gzip, Zstd};
use crate::oci::{self, Descriptor, Index};
use crate::report::Reporter;
use crate::signature::{self, PrivateKey};
use crate::testing::{Shelf, gzip, noise, raw_tar, seeded};
use crate::{Digest, ErrorKind, Image, Platform, Reference, Result, Source};

type Named = (Reference, Descriptor);

fn saved(shelf: &Shelf, image: &Named, since: Option<&Named>) -> Result<Vec<u8>> {
    let (mut inventory, mut bytes) = (Inventory::default(), Vec::new());
    since.iter().for_each(|(name, root)| inventory.add(&shelf.store, name, root).unwrap());
    let (since, output) = (since.map(|_| &inventory), Output::Stream(Box::new(&mut bytes)));
    save(&shelf.store, std::slice::from_ref(image), since, output, &Reporter::default())?;
    Ok(bytes)
}

/// Files are read by their headers and streams from end to end, so both ways are tried.
fn loaded(site: &Shelf, bytes: &[u8], as_stream: bool) -> Result<Vec<Named>> {
    let path = site.folder.path().join("bundle.tar");
    std::fs::write(&path, bytes).unwrap();
    let input = if as_stream { Input::Stream(Box::new(bytes)) } else { Input::Path(&path) };
    load_from(&site.store, input, None, None, &Reporter::default())
}

fn assert_refused(bytes: &[u8], word: &str) {
    for as_stream in [false, true] {
        let site = Shelf::new();
        let error = loaded(&site, bytes, as_stream).unwrap_err();
        assert!(error.to_string().contains(word) && error.kind() == ErrorKind::Damaged, "{error}");
        assert_eq!(site.store.prune(true).unwrap().bytes, 0);
        assert_eq!(std::fs::read_dir(site.folder.path()).unwrap().count(), 2);
    }
}

#[test]
fn an_archive_with_a_path_that_leads_out_or_a_device_is_refused() {
    for (entry, word) in [
        ((EntryType::Regular, "../escaped", "x"), "has .. in it"),
        ((EntryType::Regular, "/absolute", "x"), "is absolute"),
        ((EntryType::Symlink, "blobs/sha256", "../.."), "leads out"),
        ((EntryType::Symlink, "index.json", "/etc/hostname"), "leads out"),
        ((EntryType::Link, "index.json", "../index.json"), "leads out"),
        ((EntryType::Block, "blobs/disk", ""), "device"),
        ((EntryType::Fifo, "index.json", ""), "device"),
        ((EntryType::Symlink, "index.json", "index.json"), "neither"),
    ] {
        assert_refused(&raw_tar(&[entry]), word);
    }
}

#[test]
fn a_folder_with_a_link_that_leads_out_is_refused() {
    let site = Shelf::new();
    let folder = site.folder.path().join("layout");
    std::fs::create_dir(&folder).unwrap();
    std::os::unix::fs::symlink("../store/version", folder.join("index.json")).unwrap();
    let error = load(&site.store, &folder, &Reporter::default()).unwrap_err();
    assert!(error.to_string().contains("leads out"), "{error}");
}

#[test]
fn sizes_past_the_limits_are_refused_before_they_are_read() {
    for (kind, word) in
        [(EntryType::Regular, "the limit is 1.0 TB"), (EntryType::GNULongName, "headers")]
    {
        let mut header = tar::Header::new_gnu();
        header.set_path("huge").unwrap();
        header.set_entry_type(kind);
        header.set_size(1 << 50);
        header.set_cksum();
        assert_refused(&[header.as_bytes(), &vec![b'a'; 2 << 20][..]].concat(), word);
    }
    let index =
        |entry| String::from_utf8(oci::to_bytes(&Index::new(vec![entry])).unwrap()).unwrap();
    let huge = index(Descriptor::new(oci::MANIFEST, Digest::of(b""), 1 << 30));
    assert_refused(&raw_tar(&[(EntryType::Regular, "index.json", &huge)]), "the limit is 16.8 MB");

    let mut nested = vec![index(Descriptor::of("text/plain", b""))];
    (0..12).for_each(|n| nested.push(index(Descriptor::of(oci::INDEX, nested[n].as_bytes()))));
    let mut names: Vec<_> = nested.iter().map(|text| Digest::of(text.as_bytes()).hex()).collect();
    names[12] = "index.json".into();
    let files =
        names.iter().zip(&nested).map(|(name, text)| (EntryType::Regular, &**name, &**text));
    assert_refused(&raw_tar(&files.collect::<Vec<_>>()), "nested at most 8 deep");
}

#[test]
fn an_image_whose_layer_leads_out_is_refused() {
    let (shelf, tar) = (Shelf::new(), raw_tar(&[(EntryType::Regular, "../escaped", "x")]));
    let image = shelf.image("evil", &[shelf.foreign(&tar, &gzip(&tar))]);
    assert_refused(&saved(&shelf, &image, None).unwrap(), "has .. in it");
}

#[test]
fn a_layer_that_comes_out_in_other_bytes_runs_and_verifies_until_the_real_one_comes() {
    let (shelf, site, key) = (Shelf::new(), Shelf::new(), PrivateKey::generate().unwrap());
    let base = shelf.layer(Zstd, &[("base", "base")]);
    let tar = raw_tar(&[(EntryType::Regular, "a", "new"), (EntryType::Link, "b", "a")]);
    let old = shelf.image("old", std::slice::from_ref(&base));
    let new = shelf.image("new", &[base.clone(), shelf.foreign(&tar, &gzip(&tar))]);
    let newer = shelf.image(
        "newer",
        &[base, shelf.foreign(&tar, &gzip(&tar)), shelf.layer(Gzip, &[("c", "new")])],
    );
    signature::sign(&shelf.store, &new.0, &new.1, &key).unwrap();
    for (image, since) in [(&old, None), (&new, Some(&old)), (&newer, Some(&new))] {
        let found = loaded(&site, &saved(&shelf, image, since).unwrap(), false).unwrap();
        assert_eq!(found[0].1.digest, image.1.digest);
    }
    site.store.prune(false).unwrap();
    assert!(site.store.check(true, &Reporter::default().task("", "")).unwrap().is_clean());
    signature::verify(&site.store, &new.1, &key.public()).unwrap();
    let tree = Image::open(&site.store, &newer.1, &Platform::local()).unwrap().tree().unwrap();
    assert_eq!(tree.reader().read("b", 9).unwrap().unwrap(), b"new");
    assert!(saved(&site, &new, None).unwrap_err().to_string().contains("other bytes"));

    let stand_in =
        std::fs::read_dir(site.store.root().join("rebuilt")).unwrap().next().unwrap().unwrap();
    std::fs::write(stand_in.path(), zstd::encode_all(&b"other"[..], 1).unwrap()).unwrap();
    assert!(signature::verify(&site.store, &new.1, &key.public()).is_err());

    let whole = saved(&shelf, &new, None).unwrap();
    loaded(&site, &whole, false).unwrap();
    assert_eq!(saved(&site, &new, None).unwrap(), whole);
}

/// A signed image's bundle, and an update to a second one.
struct Sample {
    bundles: [Vec<u8>; 2],
    images: [Named; 2],
}

static SAMPLE: LazyLock<Sample> = LazyLock::new(|| {
    let (shelf, key) = (Shelf::new(), PrivateKey::generate().unwrap());
    let program: Vec<u8> = noise(1, 20_000).iter().map(|byte| byte & 15).collect();
    let changed = [&program[..9000], b"changed", &program[9000..]].concat();
    let images = [("old", program), ("new", changed)].map(|(name, program)| {
        shelf.image(name, &[shelf.layer(Zstd, &[("a", &b"a"[..]), ("program", &program)])])
    });
    images.iter().for_each(|(name, root)| signature::sign(&shelf.store, name, root, &key).unwrap());
    let bundles = [(0, None), (1, Some(&images[0]))]
        .map(|(n, since)| saved(&shelf, &images[n], since).unwrap());
    Sample { bundles, images }
});

fn blobs_in(bundle: &[u8]) -> Vec<Range<usize>> {
    let mut tar = tar::Archive::new(bundle);
    let blobs = tar.entries().unwrap().map(Result::unwrap).filter(|e| e.path_bytes().len() > 64);
    blobs
        .map(|e| e.raw_file_position() as usize..(e.raw_file_position() + e.size()) as usize)
        .collect()
}

/// Loads a changed copy of a sample, which must give the very image or nothing. Gives which.
fn loads_or_changes_nothing(which: usize, bytes: &[u8], as_stream: bool) -> bool {
    let site = Shelf::new();
    SAMPLE.bundles[..which].iter().for_each(|old| drop(loaded(&site, old, true).unwrap()));
    let (before, (name, root)) = (site.store.names().unwrap(), &SAMPLE.images[which]);
    let Ok(found) = loaded(&site, bytes, as_stream) else {
        assert_eq!(
            (site.store.names().unwrap(), site.store.prune(true).unwrap().bytes),
            (before, 0)
        );
        return false;
    };
    assert!(found.len() == 1 && (&found[0].0, found[0].1.digest) == (name, root.digest));
    site.store.check_image(root).unwrap();
    true
}

#[test]
fn one_flipped_byte_in_any_blob_is_caught() {
    for (which, bundle) in SAMPLE.bundles.iter().enumerate() {
        assert!(loads_or_changes_nothing(which, bundle, false));
        assert_eq!(blobs_in(bundle).len(), 5 + which);
        for (at, as_stream) in
            blobs_in(bundle).into_iter().flat_map(|b| [(b.start, false), (b.end - 1, true)])
        {
            let mut bytes = bundle.clone();
            bytes[at] ^= 1;
            assert!(!loads_or_changes_nothing(which, &bytes, as_stream), "byte {at} of {which}");
        }
    }
}

proptest! {
    #![proptest_config(seeded(100))]

    #[test]
    fn a_bundle_with_any_byte_changed_gives_its_image_or_nothing(
        which in 0..2usize, at in 0..6000usize, byte: u8, as_stream: bool,
    ) {
        let mut bytes = SAMPLE.bundles[which].clone();
        bytes[at] = byte;
        loads_or_changes_nothing(which, &bytes, as_stream);
    }

    #[test]
    fn a_bundle_that_is_cut_anywhere_is_refused(which in 0..2usize, at: prop::sample::Index, as_stream: bool, packed: bool) {
        let bytes = if packed { gzip(&SAMPLE.bundles[which]) } else { SAMPLE.bundles[which].clone() };
        prop_assert!(!loads_or_changes_nothing(which, &bytes[..at.index(bytes.len())], as_stream));
    }

    /// No signature covers a pack or a recipe, so they are changed together with their digests.
    #[test]
    fn a_forged_pack_or_recipe_gives_the_image_or_nothing(from_end in 1..3usize, at: prop::sample::Index, byte: u8) {
        let mut bytes = SAMPLE.bundles[1].clone();
        let blobs = blobs_in(&bytes);
        let part = &mut bytes[blobs[blobs.len() - from_end].clone()];
        let honest = Digest::of(part).hex();
        *at.get_mut(part) = byte;
        let forged = Digest::of(part).hex();
        let (mut tar, mut out) = (tar::Archive::new(&bytes[..]), tar::Builder::new(Vec::new()));
        for mut entry in tar.entries().unwrap().map(Result::unwrap) {
            let (mut header, mut content) = (entry.header().clone(), Vec::new());
            std::io::copy(&mut entry, &mut content).unwrap();
            let name = entry.path().unwrap().display().to_string().replace(&honest, &forged);
            if name == contents::FILE {
                content = String::from_utf8(content).unwrap().replace(&honest, &forged).into();
            }
            out.append_data(&mut header, name, &content[..]).unwrap();
        }
        loads_or_changes_nothing(1, &out.into_inner().unwrap(), false);
    }

    #[test]
    fn an_update_between_any_two_images_gives_the_same_bytes(
        [old, new] in prop::array::uniform2(prop::collection::vec(
            prop::collection::vec(("[ab](/[ab])?", 0..4u64, prop::sample::select(&[0, 10, 5000, 9000][..])), 0..4),
            0..3,
        )),
    ) {
        let (shelf, site) = (Shelf::new(), Shelf::new());
        let [old, new] = [("old", old), ("new", new)].map(|(name, layers)| {
            let file = |(path, seed, size)| (path, noise(seed, size));
            let layers = layers.into_iter().map(|files| shelf.layer(Zstd, &files.into_iter().map(file).collect::<Vec<_>>()));
            shelf.image(name, &layers.collect::<Vec<_>>())
        });
        loaded(&site, &saved(&shelf, &old, None).unwrap(), false).unwrap();
        loaded(&site, &saved(&shelf, &new, Some(&old)).unwrap(), true).unwrap();
        prop_assert!(site.store.blobs(std::slice::from_ref(&new.1)).unwrap().iter().all(|blob| site.store.holds(blob)));
    }
}
