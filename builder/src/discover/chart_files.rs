//! Telling a chart from other files.

use std::io::Read;

use sealift_image::{Result, TreePath, layer};

use crate::files::{File, Files, Item, Reader};

/// A folder with a `Chart.yaml`, or an archive of one.
pub(crate) fn is_chart(files: &Files, path: &TreePath) -> bool {
    match files.get(path) {
        Some(Item::File(file))
            if path.name().ends_with(b".tgz") || path.name().ends_with(b".tar.gz") =>
        {
            is_packed_chart(file).unwrap_or(false)
        }
        _ => files.get([path.as_bytes(), b"/Chart.yaml"].concat()).is_some(),
    }
}

fn is_packed_chart(file: &File) -> Result<bool> {
    let mut reader = Reader::default();
    // helm puts it first, and plain tar may not. Large archives are other things.
    let mut archive = tar::Archive::new(layer::decompress(reader.open(file)?)?.take(16 << 20));
    for entry in archive.entries()? {
        let path = TreePath::new(entry?.path_bytes());
        if path.is_ok_and(|path| path.name() == b"Chart.yaml" && path.as_path().iter().count() == 2)
        {
            return Ok(true);
        }
    }
    Ok(false)
}
