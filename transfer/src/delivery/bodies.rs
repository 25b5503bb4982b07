//! The bytes to send for a piece. Each is made once, and waits on disk for the slowest host.

use std::collections::HashSet;
use std::fs::{self, File};
use std::os::unix::fs::FileExt;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, Mutex, Weak};

use sealift_image::delta::{self, Effort, Encoding, Library, Packer, Piece};
use sealift_image::layer::{Frame, LayerReader};
use sealift_image::report::Reporter;
use sealift_image::{Context, Digest, Error, Result, Store};
use tokio::sync::{Semaphore, watch};

use super::meter::Meter;
use crate::cache::Cache;
use crate::single_flight::SingleFlight;
use crate::tasks::{blocking, locked};

const PATCHES: Cache = Cache { name: "patches", limit: 2 << 30 };

/// On a link of so many bytes a second, a relocated patch costs more time than its bytes save.
const PLAIN_FROM: f64 = 8e6;

/// Where a piece's bytes lie.
#[derive(Clone)]
pub(super) enum Body {
    Frame(Arc<LayerReader>, Frame),
    File { file: Arc<File>, offset: u64, size: u32 },
}

impl Body {
    pub(super) fn size(&self) -> u32 {
        match self {
            Self::Frame(_, frame) => frame.compressed_size,
            Self::File { size, .. } => *size,
        }
    }

    /// Up to `most` bytes, from `start` on.
    pub(super) async fn read(&self, start: u32, most: u32) -> Result<Vec<u8>> {
        let (body, size) = (self.clone(), most.min(self.size() - start));
        let read = move || match body {
            Self::Frame(layer, frame) => {
                let compressed_offset = frame.compressed_offset + u64::from(start);
                layer.compressed(&Frame { compressed_offset, compressed_size: size, ..frame })
            }
            Self::File { file, offset, .. } => {
                let mut bytes = vec![0; size as usize];
                file.read_exact_at(&mut bytes, offset + u64::from(start))?;
                Ok(bytes)
            }
        };
        blocking(read).await.map_err(|error| error.context("cannot read from the store"))
    }
}

/// Patches are made for as long as some host holds one of these.
pub(super) struct Interest(#[expect(dead_code, reason = "it is only counted")] Arc<()>);

pub(super) struct Bodies {
    shop: Arc<Workshop>,
    interest: Arc<()>,
    /// By key, and whether they need no other file.
    made: SingleFlight<(Digest, bool), Body>,
    /// Making one takes a frame's worth of memory.
    making: Semaphore,
}

struct Workshop {
    store: Store,
    reporter: Reporter,
    /// Bodies that are not worth keeping for another command, and where they end.
    spool: Mutex<Option<(Arc<File>, u64)>>,
    /// The keys of the patches that are being made.
    ordered: watch::Sender<HashSet<Digest>>,
    /// A packer uses all cores and much memory, so they take turns.
    packing: Mutex<()>,
    failed: AtomicBool,
}

impl Bodies {
    pub(super) fn new(store: &Store, reporter: &Reporter) -> Self {
        let shop = Arc::new(Workshop {
            store: store.clone(),
            reporter: reporter.clone(),
            spool: Mutex::default(),
            ordered: watch::Sender::default(),
            packing: Mutex::default(),
            failed: AtomicBool::new(false),
        });
        Self {
            shop,
            interest: Arc::default(),
            made: SingleFlight::default(),
            making: Semaphore::new(4),
        }
    }

    pub(super) fn interest(&self) -> Interest {
        Interest(self.interest.clone())
    }

    /// A patch that was made before, by this command or another.
    pub(super) fn cached(&self, piece: &Piece) -> Option<Body> {
        let file = File::open(PATCHES.path(&self.shop.store, piece.key()).ok()?).ok()?;
        let size = file.metadata().ok()?.len().try_into().ok()?;
        Some(Body::File { file: file.into(), offset: 0, size })
    }

    /// Drops the patches of pieces that came out wrong, in case the fault is theirs.
    pub(super) fn distrust<'a>(&self, pieces: impl Iterator<Item = &'a Piece>) {
        for path in pieces.filter_map(|piece| PATCHES.path(&self.shop.store, piece.key()).ok()) {
            fs::remove_file(path).ok();
        }
    }

    /// A body that costs next to nothing. One that stands `alone` needs no other file.
    pub(super) async fn quick(&self, piece: &Piece, alone: bool) -> Result<Body> {
        let _turn = self.making.acquire().await;
        let (key, shop, piece) = ((piece.key(), alone), self.shop.clone(), piece.clone());
        let make = move || match if alone { piece.stored() } else { piece.quick() }? {
            delta::Body::Frame(layer, frame) => Ok(Body::Frame(layer, frame)),
            delta::Body::Made(bytes) => shop.spool(&bytes),
        };
        self.made.get(key, make).await
    }

    /// The patch for `plan[index]`. Those for the later pieces are begun as well.
    pub(super) async fn patch(
        &self,
        plan: &Arc<[Piece]>,
        index: usize,
        link: &Meter,
    ) -> Option<Body> {
        let (piece, mut keys) = (&plan[index], HashSet::new());
        self.shop.ordered.send_if_modified(|ordered| {
            let is_due = |it: &&Piece| {
                it.is_patchable() && !ordered.contains(&it.key()) && self.cached(it).is_none()
            };
            if is_due(&piece) && !self.shop.failed.load(Relaxed) {
                keys = plan[index..].iter().filter(is_due).map(Piece::key).collect();
                ordered.extend(&keys);
            }
            false
        });
        if !keys.is_empty() {
            let (shop, plan, link) = (self.shop.clone(), plan.clone(), link.clone());
            let order = Order { shop, keys, interest: Arc::downgrade(&self.interest) };
            tokio::task::spawn_blocking(move || order.fill(&plan, &link));
        }
        let mut ordered = self.shop.ordered.subscribe();
        ordered.wait_for(|keys| !keys.contains(&piece.key())).await.ok()?;
        self.cached(piece)
    }
}

impl Workshop {
    fn spool(&self, bytes: &[u8]) -> Result<Body> {
        let mut spool = locked(&self.spool);
        let (file, end) = match &mut *spool {
            Some(spool) => spool,
            empty => empty.insert((self.store.scratch_file()?.into_file().into(), 0)),
        };
        file.write_all_at(bytes, *end).context("cannot write to the store")?;
        let offset = std::mem::replace(end, *end + bytes.len() as u64);
        Ok(Body::File { file: file.clone(), offset, size: bytes.len() as u32 })
    }
}

/// Patches to make. However it ends, no one is left waiting for them.
struct Order {
    shop: Arc<Workshop>,
    keys: HashSet<Digest>,
    interest: Weak<()>,
}

impl Order {
    fn fill(self, plan: &[Piece], link: &Meter) {
        let Workshop { store, ordered, packing, .. } = &*self.shop;
        let _turn = locked(packing);
        let last = plan.iter().rposition(|piece| self.keys.contains(&piece.key()));
        let plan = &plan[..last.map_or(0, |last| last + 1)];
        let mut library = Library::default();
        library.search(store, plan);
        let mut is_wanted = true;
        let effort = |piece: &Piece| self.keys.contains(&piece.key()).then(|| effort_for(link));
        let keep = |piece: &Piece, body: Vec<u8>| {
            PATCHES.put(store, piece.key(), &body)?;
            ordered.send_modify(|keys| _ = keys.remove(&piece.key()));
            is_wanted = self.interest.strong_count() > 1;
            if is_wanted { Ok(()) } else { Err(Error::failed("no host wants patches any more")) }
        };
        // An update's plain patches are twice as large, and take both ends half the time.
        let is_update = plan.iter().any(Piece::has_base);
        let is_plain = || is_update && link.has_exceeded(PLAIN_FROM);
        let packed = PATCHES.trim(store).and_then(|()| {
            Packer::new(store, &library)
                .with_encoding(Encoding::Relocated)
                .hurried(&is_plain)
                .unchecked()
                .pack(plan, effort, keep)
        });
        if let Err(error) = packed
            && is_wanted
        {
            self.shop.failed.store(true, Relaxed);
            self.shop.reporter.warn(format!("going on without patches: {error}"));
        }
    }
}

impl Drop for Order {
    fn drop(&mut self) {
        self.shop.ordered.send_modify(|keys| keys.retain(|key| !self.keys.contains(key)));
    }
}

/// As much as still keeps the link busy.
fn effort_for(link: &Meter) -> Effort {
    match link.settled_rate() {
        Some(..250e3) => Effort::Utmost,
        Some(..4e6) => Effort::Strong,
        _ => Effort::Fast,
    }
}
