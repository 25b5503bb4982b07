//! The sender's side.

use std::collections::HashSet;

use super::inventory::Listed;
use super::{Inventory, RELOCATED_SINCE, Update, find, layers_of, pack, recipe};
use crate::delta::{self, Encoding, Library, Packer, Piece, Unpacked};
use crate::layer::Layer;
use crate::report::Task;
use crate::{Digest, Result, Store, Transaction, Tree};

const RECIPES: &str = "application/vnd.sealift.recipes.v1+zstd";
const PACK: &str = "application/vnd.sealift.pack.v1";

/// How much time to spend on a smaller bundle.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub enum Effort {
    Fast,
    Normal,
    Max,
}

impl Inventory {
    /// Only a site that has shown that it reads the newer patches gets them unasked.
    pub(in crate::bundle) fn default_effort(&self) -> Option<Effort> {
        (self.newest_bundle >= Some(RELOCATED_SINCE)).then_some(Effort::Normal)
    }
}

/// Writes into `scratch` what stands for `layers` at a site that has `site`. With no `effort`, the
/// patches are those of version 1.
pub(in crate::bundle) fn make(
    store: &Store,
    layers: &[Layer],
    site: &Inventory,
    effort: Option<Effort>,
    scratch: &Transaction,
    task: &Task,
) -> Result<Update> {
    let held: HashSet<Digest> = site.images.iter().flat_map(|old| old.layers.clone()).collect();
    let (shared, missing): (Vec<&Layer>, Vec<&Layer>) =
        layers.iter().partition(|layer| held.contains(&layer.blob.digest));
    let new = Tree::pile(store, layers)?;
    let pieces =
        delta::plan(&new, &site.images.iter().flat_map(Listed::files).collect::<Vec<_>>(), |_| 0);
    let unpacked_size = pieces.iter().map(Piece::size).sum();
    task.set_total(unpacked_size);

    // A patch needs the old content, which an inventory lacks but this store may have.
    let names = store.names()?;
    let roots = site.images.iter().map(|old| &old.root).chain(names.values());
    let found = roots.flat_map(|root| layers_of(store, [root]).unwrap_or_default());
    let mut wanted = held.clone();
    let is_here = |blob| store.has_blob(blob) || store.is_rebuilt(blob);
    let here: Vec<Layer> =
        found.filter(|old| is_here(old.blob.digest) && wanted.remove(&old.blob.digest)).collect();
    let library = Library::of_tree(&Tree::pile(store, &here)?);
    // Patches are made from unchecked frames, and a bad one would show only across the gap.
    store.check_layers(&here.iter().chain(missing.iter().copied()).cloned().collect::<Vec<_>>())?;

    let mut used: HashSet<Digest> = shared.iter().map(|layer| layer.blob.digest).collect();
    used.extend(new.files().filter(|(_, file)| file.size > 0).map(|(_, file)| file.digest));
    let mut pack = scratch.blob_writer()?;
    let plain = Packer::new(store, &library);
    let (packer, level) = match effort {
        None => (plain, delta::Effort::Strong),
        Some(Effort::Fast) => (plain.with_encoding(Encoding::Relocated), delta::Effort::Fast),
        Some(Effort::Normal) => (plain.with_encoding(Encoding::Relocated), delta::Effort::Strong),
        Some(Effort::Max) => {
            (plain.with_encoding(Encoding::Relocated).thorough(), delta::Effort::Utmost)
        }
    };
    packer.pack(
        &pieces,
        |_| Some(level),
        |piece, body| {
            used.extend(Unpacked::new(&body)?.sources());
            task.advance(piece.size());
            pack::write_piece(piece.spans(), &body, &mut pack)
        },
    )?;

    let since = fewest_with(&site.images, used);
    let replaced = |blob: &&Digest| find(layers, **blob).is_none();
    let context = since.iter().flat_map(|old| &old.layers).filter(replaced);
    let context: Vec<&Layer> = context.filter_map(|blob| find(&here, *blob)).collect();
    let prefix = recipe::context(store, context.iter().copied())?;
    let mut recipes = zstd::Encoder::with_ref_prefix(scratch.blob_writer()?, 9, &prefix)?;
    recipes.window_log(recipe::WINDOW_LOG)?;
    recipes.long_distance_matching(true)?;
    missing.iter().try_for_each(|layer| recipe::write(store, layer, &mut recipes))?;

    let digests = |layers: Vec<&Layer>| layers.iter().map(|layer| layer.blob.digest).collect();
    Ok(Update {
        since: since.iter().map(|old| (old.name.clone(), old.root.clone())).collect(),
        layers: digests(missing),
        context: digests(context),
        recipes: recipes.finish()?.finish(RECIPES)?,
        pack: pack.finish(PACK)?,
        unpacked_size,
    })
}

/// Few images that hold what the site has of `used`, so that it is free to drop its others.
fn fewest_with(images: &[Listed], mut used: HashSet<Digest>) -> Vec<&Listed> {
    let holds =
        |old: &Listed| old.files().map(|file| file.digest).chain(old.layers.clone()).collect();
    let images: Vec<(&Listed, HashSet<Digest>)> =
        images.iter().map(|old| (old, holds(old))).collect();
    let mut chosen = Vec::new();
    while let Some((old, held)) =
        images.iter().rev().max_by_key(|(_, held)| held.intersection(&used).count())
        && !held.is_disjoint(&used)
    {
        used.retain(|digest| !held.contains(digest));
        chosen.push(*old);
    }
    chosen
}
