//! The site's side.

use std::io::{self, BufReader, BufWriter, Read, Write};
use std::thread;

use super::pack::Contents;
use super::{Update, find, layers_of, recipe};
use crate::layer::{self, Layer};
use crate::oci::Descriptor;
use crate::report::{Reporter, Task};
use crate::source::MAX_BLOB;
use crate::{Context, Digest, Error, Result, Source, Store, Transaction, Tree};

impl Update {
    /// Puts into `transaction` the layers of `roots` that `bundle` has recipes for. All else of
    /// `roots` must be there already.
    pub(in crate::bundle) fn apply(
        &self,
        bundle: &dyn Source,
        roots: &[Descriptor],
        transaction: &Transaction,
        reporter: &Reporter,
    ) -> Result<()> {
        let store = transaction.view();
        let new = layers_of(store, roots)?;
        for part in [&self.recipes, &self.pack] {
            io::copy(&mut bundle.read_blob(part)?, &mut io::sink()).context("it is damaged")?;
        }
        // Loading an update again needs no old image.
        if new.iter().all(|layer| store.holds(&layer.blob) || store.is_rebuilt(layer.blob.digest)) {
            return Ok(());
        }
        self.require_old_images(store)?;
        let old = layers_of(store, self.since.iter().map(|(_, root)| root))?;
        let (layers, context) = (chosen(&new, &self.layers)?, chosen(&old, &self.context)?);
        let prefix = recipe::context(store, context)?;
        let old = Tree::pile(store, &old)?;

        let task = reporter.task("update", "unpack");
        task.set_total(self.unpacked_size);
        let mut contents = Contents::new(store, &old)?;
        let pack = BufReader::new(bundle.read_blob(&self.pack)?);
        contents.unpack(pack, self.unpacked_size.min(MAX_BLOB), &task)?;
        task.finish("");

        let task = reporter.task("update", "rebuild layers");
        task.set_total(layers.iter().map(|layer| layer.blob.size).sum());
        let recipes = BufReader::new(bundle.read_blob(&self.recipes)?);
        let mut recipes = zstd::Decoder::with_ref_prefix(recipes, &prefix)?;
        recipes.window_log_max(recipe::WINDOW_LOG)?;
        for layer in layers {
            rebuild(layer, &mut recipes, &mut contents, transaction, &task)
                .with_context(|| format!("cannot rebuild layer {}", layer.blob.digest.short()))?;
        }
        task.finish("");
        Ok(())
    }

    fn require_old_images(&self, store: &Store) -> Result<()> {
        let Some((name, root)) = self.since.iter().find(|(_, root)| !store.keeps(root)) else {
            return Ok(());
        };
        let needs = format!("it is an update from {name} ({})", root.digest);
        let error = Error::failed(match store.find(name)? {
            Some(other) if other.digest != root.digest => {
                format!("{needs}, and the store's {name} is another image ({})", other.digest)
            }
            _ => format!("{needs}, which the store lacks"),
        });
        Err(error.with_help(
            "load that image first, or have the update made for what `sealift images --inventory FILE` lists here",
        ))
    }
}

fn chosen<'a>(layers: &'a [Layer], blobs: &[Digest]) -> Result<Vec<&'a Layer>> {
    let stranger =
        |blob| Error::damaged(format!("the update names {blob}, which is no layer of its images"));
    blobs.iter().map(|&blob| find(layers, blob).ok_or_else(|| stranger(blob))).collect()
}

fn rebuild(
    layer: &Layer,
    recipes: &mut impl Read,
    contents: &mut Contents<'_>,
    transaction: &Transaction,
    task: &Task,
) -> Result<()> {
    let (content, feed) = io::pipe()?;
    thread::scope(|scope| {
        let packer = scope.spawn(|| {
            layer::rewrite(BufReader::with_capacity(1 << 16, content), layer, transaction)
        });
        let mut feed = BufWriter::with_capacity(1 << 16, feed);
        let fed =
            recipe::follow(recipes, &mut feed, |file, size, out| contents.write(file, size, out));
        let fed = fed.and_then(|()| Ok(feed.flush()?));
        let mut feed = feed.into_parts().0;
        // When one side fails, so does the other. A pipe with no reader tells which was first.
        let packer_failed_first = fed.is_err() && feed.write(&[0]).is_err();
        drop(feed);
        let packed = packer.join().map_err(|_| Error::failed("the compressor crashed"))?;
        task.advance(layer.blob.size);
        if packer_failed_first { packed.and(fed) } else { fed.and(packed) }
    })
}
