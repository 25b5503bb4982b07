//! The operator's end of a delivery. For each host: learn what it has, plan, send, and wait
//! until it has staged the release. Hosts share plans and patches, but never wait on each other
//! for long.

mod agent_channel;
mod bodies;
mod copy;
mod fallback;
mod meter;
mod piece_tracker;
mod plan;
mod send;
mod sftp;

use std::collections::HashMap;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use sealift_image::report::{Reporter, Size, Task};
use sealift_image::{Digest, ErrorKind, Result, Store, Tree};
use serde::Serialize;
use tokio::sync::Notify;
use tracing::Instrument;

use self::plan::{Planner, Release};
use crate::agent_binary::Upload;
use crate::protocol::Outcome;
use crate::target::{Target, check_place};
use crate::tasks::{Background, locked};

/// How often a lost connection is made anew without any progress in between.
const RECONNECTS: u32 = 3;

#[derive(Debug, Clone, Default)]
pub struct DeliveryOptions {
    /// Hash every file on the host again, also those that look unchanged.
    pub verify: bool,
}

/// What a delivery to one host came to.
#[derive(Debug, Clone, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Delivered {
    /// The tree's digest.
    pub release: Digest,
    /// The size of the tree's files.
    pub total_bytes: u64,
    /// From this machine to the host, sealift's own program included.
    pub sent_bytes: u64,
    /// The part of `sent_bytes` that was sealift's own program.
    pub program_bytes: u64,
    /// What the host got from other hosts.
    pub relayed_bytes: u64,
    /// The files whose content the host did not have.
    pub sent_files: u64,
    /// Whether the release was newly staged, or mended.
    pub changed: bool,
    /// The verified copy of sealift on the host, or `None` where it cannot run.
    pub program: Option<String>,
}

/// What the hosts of one delivery share.
struct Run {
    verify: bool,
    /// A lock on the hosts that nobody may hold.
    host_lock: Option<String>,
    hosts: usize,
    reporter: Reporter,
    store: Store,
    planner: Planner,
    bodies: bodies::Bodies,
    /// Of the link out of this machine.
    meter: meter::Meter,
    tracker: piece_tracker::PieceTracker,
    /// Hosts that are done, but still pass pieces on.
    lingering: Mutex<Vec<Background>>,
}

/// One host's counts, over all attempts.
#[derive(Default)]
struct Tally {
    sent: AtomicU64,
    program: AtomicU64,
    relayed: AtomicU64,
    files: AtomicU64,
    /// The content that the host has taken in.
    applied: AtomicU64,
    is_empty_host: AtomicBool,
    /// Tells that sealift's binary has begun to leave.
    uploading: Notify,
    /// The progress bar, and how far it has come.
    bar: Mutex<(Option<Task>, u64)>,
}

impl Tally {
    /// Says that `bytes` are still to come.
    fn expect(&self, bytes: u64) {
        if let (Some(task), done) = &*locked(&self.bar) {
            task.set_total(done + bytes);
        }
    }

    fn advance(&self, bytes: u64) {
        if let (Some(task), done) = &mut *locked(&self.bar) {
            *done += bytes;
            task.advance(bytes);
        }
    }
}

impl Upload for Tally {
    fn is_empty_host(&self) {
        self.is_empty_host.store(true, Relaxed);
    }

    fn begin(&self, bytes: u64) {
        self.uploading.notify_one();
        self.expect(bytes);
    }

    fn sent(&self, bytes: u64) {
        self.advance(bytes);
        self.sent.fetch_add(bytes, Relaxed);
        self.program.fetch_add(bytes, Relaxed);
    }
}

/// One host's part in a delivery.
struct HostDelivery {
    run: Arc<Run>,
    target: Target,
    release: Arc<Release>,
    tally: Arc<Tally>,
}

/// Makes each tree the staged release of its slot, or mends it if it is the current one.
/// All hosts are served at once, and the results are in the order of `targets`.
pub async fn deliver(
    store: &Store,
    targets: Vec<Target>,
    options: &DeliveryOptions,
    reporter: &Reporter,
) -> Vec<Result<Delivered>> {
    deliver_unless_locked(store, targets, options, reporter, None).await
}

/// As [`deliver`], for a caller that does not hold the hosts' `lock`, since it would not outlast
/// a lost connection. A host on which another command holds it is refused: at the start, and
/// again before the release that is staged there would be displaced.
pub async fn deliver_unless_locked(
    store: &Store,
    targets: Vec<Target>,
    options: &DeliveryOptions,
    reporter: &Reporter,
    lock: Option<&str>,
) -> Vec<Result<Delivered>> {
    let (mut by_address, mut by_digest) = (HashMap::new(), HashMap::new());
    let mut release_of = |tree: &Arc<Tree>| {
        let digest = *by_address.entry(Arc::as_ptr(tree).addr()).or_insert_with(|| tree.digest());
        Arc::clone(by_digest.entry(digest).or_insert_with(|| Release::new(tree.clone(), digest)))
    };
    let releases: Vec<Arc<Release>> = targets.iter().map(|it| release_of(&it.tree)).collect();
    let run = Arc::new(Run {
        verify: options.verify,
        host_lock: lock.map(Into::into),
        hosts: targets.len(),
        reporter: reporter.clone(),
        store: store.clone(),
        planner: Planner::new(store, by_digest.into_values().collect()),
        bodies: bodies::Bodies::new(store, reporter),
        meter: meter::Meter::default(),
        tracker: piece_tracker::PieceTracker::default(),
        lingering: Mutex::default(),
    });
    let start = |(target, release): (Target, _)| {
        let task = reporter.task(target.host.address(), format!("copy {}", target.slot));
        let span = task.span();
        let tally = Arc::new(Tally { bar: Mutex::new((Some(task), 0)), ..Tally::default() });
        let delivery = HostDelivery { run: run.clone(), target, release, tally: tally.clone() };
        let running = Background::spawn(async move {
            let result = delivery.run().instrument(span).await;
            if let (Some(task), Ok(delivered)) = (locked(&tally.bar).0.take(), &result) {
                task.finish(delivered.summary());
            }
            result
        });
        async { running.finish().await? }
    };
    futures::future::join_all(targets.into_iter().zip(releases).map(start)).await
}

impl HostDelivery {
    async fn run(self) -> Result<Delivered> {
        let Target { root, slot, tree, .. } = &self.target;
        check_place(root, slot)?;
        let (outcome, program) = self.copy_reconnecting().await?;
        Ok(Delivered {
            release: self.release.digest,
            total_bytes: tree.size(),
            sent_bytes: self.tally.sent.load(Relaxed),
            program_bytes: self.tally.program.load(Relaxed),
            relayed_bytes: self.tally.relayed.load(Relaxed),
            sent_files: self.tally.files.load(Relaxed),
            changed: outcome.changed,
            program,
        })
    }

    /// Tries again after a lost connection, for as long as the copy gets further.
    async fn copy_reconnecting(&self) -> Result<(Outcome, Option<String>)> {
        let (mut failures, mut applied) = (0, 0);
        loop {
            let error = match self.copy().await {
                Err(error) if error.kind() == ErrorKind::Transient => error,
                result => return result,
            };
            let before = std::mem::replace(&mut applied, self.tally.applied.load(Relaxed));
            failures = if applied > before { 1 } else { failures + 1 };
            if failures > RECONNECTS {
                return Err(error);
            } else if failures == 1 {
                let address = self.target.host.address();
                self.run.reporter.warn(format!("{address}: {error}; connecting again"));
            }
            tokio::time::sleep(Duration::from_millis(250 << failures)).await;
        }
    }
}

impl Delivered {
    fn summary(&self) -> String {
        let Self { total_bytes, sent_bytes, program_bytes, relayed_bytes, .. } = *self;
        let for_files = sent_bytes - program_bytes;
        let saved = total_bytes.saturating_sub(for_files);
        let percent = (u128::from(saved) * 100).checked_div(total_bytes.into()).unwrap_or(0);
        let mut text =
            format!("sent {} for {}, saved {percent}%", Size(for_files), Size(total_bytes));
        if relayed_bytes > 0 {
            text += &format!(", with {} from other hosts", Size(relayed_bytes));
        }
        if program_bytes > 0 {
            text += &format!("; sealift itself took {}", Size(program_bytes));
        }
        text
    }
}
