//! A forged pack or recipe, with a digest to match, gives the very image or an error.

#![no_main]

use std::fs;
use std::path::Path;
use std::process::Command;
use std::sync::LazyLock;

use sealift_image::bundle::{self, Inventory};
use sealift_image::oci::Descriptor;
use sealift_image::report::Reporter;
use sealift_image_fuzz::{edited, image, saved, store};
use serde_json::{Value, json};
use tempfile::TempDir;

/// An update unpacked into a folder, and its `sealift.json`.
static SAMPLE: LazyLock<(TempDir, Value)> = LazyLock::new(|| {
    let ((store, folder), mut site) = (store(), Inventory::default());
    let (name, root) = image(&store, 1).0;
    site.add(&store, &name, &root).unwrap();
    let (tar, out) = (folder.path().join("update.tar"), tempfile::tempdir().unwrap());
    fs::write(&tar, saved(&store, image(&store, 2).0, Some(&site))).unwrap();
    assert!(Command::new("tar").arg("xf").arg(tar).current_dir(&out).status().unwrap().success());
    let contents = serde_json::from_slice(&fs::read(out.path().join("sealift.json")).unwrap());
    (out, contents.unwrap())
});

libfuzzer_sys::fuzz_target!(|data: &[u8]| {
    let Some((way, edits)) = data.split_first() else { return };
    let (bundle, mut contents): (&Path, _) = (SAMPLE.0.path(), SAMPLE.1.clone());
    let path = |blob: &Descriptor| bundle.join("blobs/sha256").join(blob.digest.hex());
    let part = &mut contents["update"][if way & 1 == 0 { "pack" } else { "recipes" }];
    let honest: Descriptor = serde_json::from_value(part.clone()).unwrap();
    let bytes = edited(&fs::read(path(&honest)).unwrap(), edits);
    let forged = Descriptor::of(&honest.media_type, &bytes);
    *part = json!(forged);
    fs::write(path(&forged), bytes).unwrap();
    fs::write(bundle.join("sealift.json"), contents.to_string()).unwrap();

    let ((site, _folder), quiet) = (store(), Reporter::default());
    image(&site, 1);
    let loaded = bundle::load(&site, bundle, &quiet);
    assert_eq!(site.names().unwrap().len(), 1 + usize::from(loaded.is_ok()));
    assert!(site.check(true, &quiet.task("", "")).unwrap().is_clean());
    if forged != honest {
        fs::remove_file(path(&forged)).unwrap();
    }
});
