//! Some paths of a tree as the content of a layer.

use std::collections::BTreeSet;

use sealift_image::layer::LayerWriter;
use sealift_image::{Context, Digest, Result, TreePath};

use super::{Files, Item, Reader};
use crate::counted::Counted;

/// A path and what the layer puts there. `None` removes what the base has.
pub(crate) type Entry<'a> = (&'a TreePath, Option<&'a Item>);

/// Writes `entries`, and gives the digests of the files among them.
pub(crate) fn pack(
    writer: &mut LayerWriter,
    entries: &[Entry],
    advance: impl Fn(u64),
) -> Result<Vec<Digest>> {
    let (mut reader, mut digests) = (Reader::default(), Vec::new());
    for &(path, item) in entries {
        match item {
            None => writer.remove(path)?,
            Some(Item::Folder { mode }) => writer.add_folder(path, *mode)?,
            Some(Item::Link(target)) => writer.add_link(path, target)?,
            Some(Item::File(file)) => {
                let content = Counted(reader.open(file)?, &advance);
                let digest = writer.add_file(path, file.mode, file.size, content);
                digests.push(digest.with_context(|| format!("cannot add {path} to the image"))?);
            }
        }
    }
    Ok(digests)
}

/// `paths` and the folders above them, in order, each with what `files` has there.
pub(crate) fn entries<'a>(files: &'a Files, paths: &[&'a TreePath]) -> Vec<Entry<'a>> {
    let mut all = BTreeSet::new();
    for &path in paths {
        let mut next = Some(path);
        while let Some(path) = next.filter(|&path| all.insert(path)) {
            next = path.parent().and_then(|folder| files.key(folder.as_bytes()));
        }
    }
    all.into_iter().map(|path| (path, files.get(path))).collect()
}
