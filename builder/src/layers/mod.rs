//! From a finished tree to layers, of which only those that changed are written.

mod cut;

use std::collections::BTreeMap;
use std::time::SystemTime;

use sealift_image::layer::{Layer, LayerWriter};
use sealift_image::report::{Size, Task};
use sealift_image::{Digest, Hasher, Result, Transaction, TreePath, parallel};

use crate::cache;
use crate::files::{Entry, File, Files, Reader, entries, hash_entry, pack};
use crate::session::Session;
use crate::stage::Stage;

/// overlayfs and several registries stop near 128.
const MAX_LAYERS: usize = 120;
/// With less room than this above the base, its files are cut anew with the rest.
const MIN_ROOM: usize = 8;
/// Each writer compresses on threads of its own, and holds their buffers.
const WRITERS: usize = 2;

/// Adds to the stage's image the layers that turn its base into its tree. Gives how many
/// were written, and how many the store already had.
pub(crate) fn write(
    session: &Session,
    transaction: &Transaction,
    stage: &mut Stage,
    users: &BTreeMap<TreePath, String>,
) -> Result<(usize, usize)> {
    if stage.image.layers.len() + MIN_ROOM > MAX_LAYERS {
        stage.image.layers.clear();
        stage.base = Default::default();
    }
    let Stage { files, base, image, .. } = stage;
    // A folder comes along with what it holds.
    let changed = files.iter().filter(|(path, item)| !item.is(base.get(path)));
    let changed = changed.filter(|(path, item)| {
        !item.is_folder() || base.get(path).is_some() || files.below(path).next().is_none()
    });
    let entries: Vec<_> =
        changed.map(|(path, item)| (path, item.file().map_or(0, |file| file.size))).collect();
    let removed: Vec<_> = files.lacks(base.iter().map(|(path, _)| path)).collect();

    // A quarter is left for images that are built on this one.
    let room = (MAX_LAYERS - image.layers.len()) * 3 / 4;
    let mut pieces: Vec<_> = cut::cut(&entries, users, room).into_iter().map(|p| p.paths).collect();
    // Some tools refuse an image without a layer.
    if !removed.is_empty() || pieces.is_empty() && image.layers.is_empty() {
        pieces.push(removed);
    }
    let task = session.reporter.task(&image.platform, "write layers");
    task.set_total(entries.iter().map(|(_, size)| size).sum());
    let packer = Packer { session, transaction, files, task: &task };
    let layers = parallel::map(&pieces, WRITERS, |paths| packer.layer(paths));
    let layers: Vec<(Layer, bool)> = layers.into_iter().collect::<Result<_>>()?;

    let written: Vec<u64> =
        layers.iter().filter(|(_, new)| *new).map(|(l, _)| l.blob.size).collect();
    let reused = layers.len() - written.len();
    task.finish(format!("{} new ({}), {reused} cached", written.len(), Size(written.iter().sum())));
    image.layers.extend(layers.into_iter().map(|(layer, _)| layer));
    Ok((written.len(), reused))
}

struct Packer<'a> {
    session: &'a Session<'a>,
    transaction: &'a Transaction,
    files: &'a Files,
    task: &'a Task,
}

impl Packer<'_> {
    /// The layer of `paths`, and whether it had to be written.
    ///
    /// The cache knows a layer by three keys. If no file's stamp changed, nothing is read.
    /// If only names and sizes are as before, the files are hashed to see whether their
    /// content is too. Otherwise the layer is new, and each file is read once.
    fn layer(&self, paths: &[&TreePath]) -> Result<(Layer, bool)> {
        let (cache, start) = (&self.session.cache, SystemTime::now());
        let entries = entries(self.files, paths);
        let files: Vec<&File> = entries.iter().filter_map(|(_, item)| (*item)?.file()).collect();

        let shape =
            cache::key("layer shape", &(self.session.options.compression, shape(&entries)))?;
        let by_stamps = cache::key("layer stamps", &(shape, stamps(&files)))?;
        let by_content = |digests: &[Digest]| cache::key("layer content", &(shape, digests));
        let recall = |key| {
            cache.recall::<Layer>(key).filter(|l| self.transaction.view().has_blob(l.blob.digest))
        };
        let size = files.iter().map(|file| file.size).sum();
        if let Some(layer) = recall(by_stamps) {
            self.task.advance(size);
            return Ok((layer, false));
        }
        let mut known = None;
        if cache.recall::<()>(shape).is_some() {
            let mut reader = Reader::default();
            let digests: Result<Vec<_>> = files.iter().map(|file| reader.digest(file)).collect();
            known = recall(by_content(&digests?)?).inspect(|_| self.task.advance(size));
        }
        let is_new = known.is_none();
        let layer = match known {
            Some(layer) => layer,
            None => {
                let (layer, digests) = self.pack(&entries)?;
                cache.remember(by_content(&digests)?, &layer)?;
                cache.remember(shape, &())?;
                layer
            }
        };
        if files.iter().filter_map(|file| file.stamp()).all(|stamp| stamp.is_settled(start)) {
            cache.remember(by_stamps, &layer)?;
        }
        Ok((layer, is_new))
    }

    fn pack(&self, entries: &[Entry]) -> Result<(Layer, Vec<Digest>)> {
        let mut writer = LayerWriter::new(self.transaction, self.session.options.compression)?;
        let digests = pack(&mut writer, entries, |count| self.task.advance(count))?;
        Ok((writer.finish()?, digests))
    }
}

fn shape(entries: &[Entry]) -> Digest {
    let mut hasher = Hasher::default();
    entries.iter().for_each(|(path, item)| hash_entry(&mut hasher, path, *item));
    hasher.finish()
}

fn stamps(files: &[&File]) -> Digest {
    let mut hasher = Hasher::default();
    for file in files {
        file.stamp().inspect(|stamp| stamp.hash(&mut hasher));
        file.digest().inspect(|digest| hasher.update(digest.as_bytes()));
    }
    hasher.finish()
}
