//! From what a host holds to the pieces that it needs. Hosts that hold the same share a plan.

use std::collections::{HashMap, HashSet};
use std::sync::{Arc, OnceLock};

use sealift_image::delta::{self, HeldFile, Piece, Span};
use sealift_image::{Digest, Result, Store, Tree};

use crate::cache::LISTINGS;
use crate::listing::Listing;
use crate::protocol::Held;
use crate::single_flight::SingleFlight;

/// A tree that is being delivered.
pub(super) struct Release {
    pub(super) tree: Arc<Tree>,
    pub(super) digest: Digest,
    /// The listing, and the first position in it of each content. Not needed if nothing changed.
    index: OnceLock<(Listing, HashMap<Digest, u32>)>,
}

impl Release {
    pub(super) fn new(tree: Arc<Tree>, digest: Digest) -> Arc<Self> {
        Arc::new(Self { tree, digest, index: OnceLock::new() })
    }

    fn index(&self) -> &(Listing, HashMap<Digest, u32>) {
        self.index.get_or_init(|| {
            let (listing, mut positions) = (Listing::of(&self.tree), HashMap::new());
            for (index, _, file) in listing.files() {
                positions.entry(file.digest).or_insert(index as u32);
            }
            (listing, positions)
        })
    }

    pub(super) fn listing(&self) -> &Listing {
        &self.index().0
    }

    /// A piece's spans, each with the position of its file.
    pub(super) fn spans<'a>(&'a self, piece: &'a Piece) -> impl Iterator<Item = (u32, Span)> {
        piece.spans().iter().map(|(file, span)| (self.index().1[file], *span))
    }

    /// Pieces for the files at `positions` that rely on nothing that the host has.
    pub(super) fn plan_again(&self, positions: &[u32]) -> Vec<Piece> {
        let lacking = positions.iter().filter_map(|&at| self.listing().file(at as usize));
        let lacking: HashSet<Digest> = lacking.map(|(_, file)| file.digest).collect();
        let held = HeldFile::all_of(&self.tree).filter(|file| !lacking.contains(&file.digest));
        delta::plan(&self.tree, &held.collect::<Vec<_>>(), |_| 0)
    }
}

pub(super) struct Plan {
    pub(super) pieces: Arc<[Piece]>,
    /// The release's listing, packed against that of `base`.
    pub(super) listing: Vec<u8>,
    pub(super) base: Option<Digest>,
}

pub(super) struct Planner {
    store: Store,
    releases: Arc<[Arc<Release>]>,
    listings: SingleFlight<Digest, Arc<Listing>>,
    plans: SingleFlight<(Digest, Vec<Held>), Arc<Plan>>,
}

impl Planner {
    pub(super) fn new(store: &Store, releases: Arc<[Arc<Release>]>) -> Self {
        Self {
            store: store.clone(),
            releases,
            listings: SingleFlight::default(),
            plans: SingleFlight::default(),
        }
    }

    /// The listing of a release that a host holds, if this machine knows it.
    pub(super) async fn known_listing(&self, release: Digest) -> Option<Arc<Listing>> {
        let store = self.store.clone();
        let read = move || {
            let packed = std::fs::read(LISTINGS.path(&store, release)?)?;
            Listing::unpack(&packed, &Listing::default(), release).map(Arc::new)
        };
        self.listings.get(release, read).await.ok()
    }

    /// Takes the listing that a host sent.
    pub(super) async fn learn(&self, release: Digest, packed: Vec<u8>) -> Result<Arc<Listing>> {
        let read = move || Listing::unpack(&packed, &Listing::default(), release).map(Arc::new);
        self.listings.get(release, read).await
    }

    /// `listings` are those of `held`.
    pub(super) async fn plan(
        &self,
        release: &Arc<Release>,
        held: Vec<Held>,
        listings: Vec<Arc<Listing>>,
    ) -> Result<Arc<Plan>> {
        let key = (release.digest, held.clone());
        let (store, all, release) = (self.store.clone(), self.releases.clone(), release.clone());
        let make = move || {
            let mut files = Vec::new();
            for (Held { spoiled, .. }, listing) in held.iter().zip(&listings) {
                let sound = listing
                    .files()
                    .filter(|(at, ..)| spoiled.binary_search(&(*at as u32)).is_err());
                files.extend(sound.map(|(_, path, file)| HeldFile {
                    path,
                    size: file.size,
                    digest: file.digest,
                    chunks: &file.chunks,
                }));
            }
            let trees_without =
                |file| all.iter().filter(|it| !it.index().1.contains_key(&file)).count();
            let pieces = delta::plan(&release.tree, &files, trees_without).into();
            let whole = release.listing().pack(&Listing::default())?;
            // The cache only saves a round trip.
            LISTINGS.trim(&store).and_then(|()| LISTINGS.put(&store, release.digest, &whole)).ok();
            let listing =
                listings.first().map_or(Ok(whole), |base| release.listing().pack(base))?;
            Ok(Arc::new(Plan { pieces, listing, base: held.first().map(|base| base.release) }))
        };
        self.plans.get(key, make).await
    }
}
