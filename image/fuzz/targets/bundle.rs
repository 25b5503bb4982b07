//! An archive, as a file and as a stream, gives a sound store or leaves it empty.

#![no_main]

use std::sync::LazyLock;

use sealift_image::bundle::{self, Input, Inventory};
use sealift_image::report::Reporter;
use sealift_image_fuzz::{edited, image, saved, store};

static SAMPLE: LazyLock<Vec<u8>> = LazyLock::new(|| {
    let (store, _folder) = store();
    saved(&store, image(&store, 1).0, None)
});

libfuzzer_sys::fuzz_target!(|data: &[u8]| {
    let _ = Inventory::parse(data);
    let Some((way, data)) = data.split_first() else { return };
    let bytes = if way & 1 == 0 { edited(&SAMPLE, data) } else { data.to_vec() };
    let ((store, folder), quiet) = (store(), Reporter::default());
    let path = folder.path().join("bundle.tar");
    std::fs::write(&path, &bytes).unwrap();
    let input = if way & 2 == 0 { Input::Path(&path) } else { Input::Stream(Box::new(&bytes[..])) };
    match bundle::load_from(&store, input, None, None, &quiet) {
        Ok(_) => assert!(store.check(true, &quiet.task("", "")).unwrap().is_clean()),
        Err(_) => {
            assert!(store.names().unwrap().is_empty() && store.prune(true).unwrap().bytes == 0)
        }
    }
});
