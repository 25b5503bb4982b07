//! The real planner and steps against simulated hosts, over seeded histories of commands and faults.
//!
//! All above [`crate::session::transport::Transport`] is the product's own code, on a clock that
//! jumps. Below it are models of the agent, kubeadm, the kubelet, etcd and the API. A failure
//! names its seed. `SEALIFT_SEED=N cargo test --workspace a_few_histories -- --nocapture` prints
//! that history, and `SEALIFT_SEED=M..N` checks those.

mod agent;
mod command;
mod history;
mod images;
mod invariants;
mod network;
mod readdress;
mod recovery;
mod scenarios;
mod settings;
mod shell;
mod world;

use std::collections::BTreeMap;
use std::ops::Range;
use std::path::Path;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Mutex};

use tempfile::TempDir;

use self::command::Command;
use self::history::{Counts, Ending, History, Start, text_of};
use self::images::{GOOD, Images};
use self::world::World;

/// The hosts of the clusters that histories start from. Some start from none.
const SHAPES: [&[usize]; 6] =
    [&[0], &[0, 4], &[0, 1, 4], &[0, 1, 2], &[0, 1, 2, 4], &[0, 1, 2, 4, 5]];

struct Simulation {
    folder: TempDir,
    images: Arc<Images>,
    starts: Vec<Start>,
}

fn block_on<T>(future: impl Future<Output = T>) -> T {
    tokio::runtime::Builder::new_current_thread()
        .enable_time()
        .start_paused(true)
        .build()
        .unwrap()
        .block_on(future)
}

impl Simulation {
    fn without_clusters() -> Self {
        // In memory, as the operator's copy of the record is synced at every save.
        let folder = TempDir::new_in("/dev/shm").unwrap();
        let images = Arc::new(Images::build(&folder.path().join("store")));
        Self { folder, images, starts: Vec::new() }
    }

    fn new() -> Self {
        let Self { folder, images, .. } = Self::without_clusters();
        let blank = Start { world: World::new(), record: None };
        let install = |hosts: &[usize]| {
            let mut history = History::new(&images, &blank, folder.path(), 0, false);
            if let Ending::Failed(error) =
                block_on(history.run(0, &Command::Run(GOOD[0].0.clone(), hosts.into()), &[]))
            {
                panic!("{}", text_of(&error));
            }
            assert_eq!(history.violation, None);
            let world = history.network.state().world.clone();
            Start { world, record: history.cached(0) }
        };
        let starts = SHAPES.into_iter().map(install).chain([blank.clone()]).collect();
        Self { folder, images, starts }
    }

    fn history(&self, home: &Path, seed: u64, is_traced: bool) -> History {
        let start = &self.starts[usize::try_from(seed).unwrap() % self.starts.len()];
        let mut history = History::new(&self.images, start, home, seed, is_traced);
        block_on(async {
            history.live().await;
            if history.violation.is_none() {
                history.recover().await;
            }
            if history.violation.is_none()
                && history.counts.contains_key("ends healthy")
                && history.rng.u8(..4) == 0
            {
                history.move_hosts().await;
            }
        });
        history
    }

    fn trace(&self, seed: u64) -> String {
        let history = self.history(self.folder.path(), seed, true);
        let lines = history.network.state().trace.take().unwrap();
        lines.join("\n")
    }

    /// Runs every history to its end, on all cores, and fails if any broke an invariant.
    fn run(&self, seeds: Range<u64>) -> Counts {
        let next = AtomicU64::new(seeds.start);
        let results = Mutex::new((Counts::new(), BTreeMap::new()));
        let work = || {
            let home = TempDir::new_in(&self.folder).unwrap();
            let taken = std::iter::repeat_with(|| next.fetch_add(1, Ordering::Relaxed));
            for seed in taken.take_while(|seed| *seed < seeds.end) {
                let History { counts, violation, .. } = self.history(home.path(), seed, false);
                let (all, violations) = &mut *results.lock().unwrap();
                counts.into_iter().for_each(|(what, count)| *all.entry(what).or_default() += count);
                violations.extend(violation.map(|it| (seed, it)));
            }
        };
        std::thread::scope(|scope| {
            (0..std::thread::available_parallelism().unwrap().get())
                .for_each(|_| drop(scope.spawn(work)));
        });
        let (counts, violations) = results.into_inner().unwrap();
        println!("{counts:#?}");
        if let Some((first, violation)) = violations.first_key_value() {
            violations.iter().take(200).for_each(|(seed, it)| println!("seed {seed}: {it}"));
            panic!(
                "{} histories failed. Seed {first}:\n{}\n{violation}",
                violations.len(),
                self.trace(*first)
            );
        }
        assert_eq!(
            ["ends healthy", "ends deleted"].iter().filter_map(|it| counts.get(*it)).sum::<u64>(),
            seeds.end - seeds.start
        );
        counts
    }
}

#[test]
#[ignore = "needs an optimised build, which scripts/test makes"]
fn two_thousand_histories_keep_the_invariants() {
    let counts = Simulation::new().run(0..2_000);

    // A simulation that never got anywhere would keep them too.
    let commands = "Run RunApplication Uninstall Apply ApplyFile ApplyPart UseRecordOf Join Delete DeleteAll \
        Upgrade Rollback Backup RestoreFile RestoreSnapshot RenewCertificates Readdress Status";
    let endings =
        commands.split(' ').flat_map(|it| [format!("{it} succeeded"), format!("{it} failed")]);
    let kills = "Run Apply ApplyFile Join Delete DeleteAll Upgrade Rollback RestoreFile Readdress"
        .split(' ')
        .map(|it| format!("{it} killed"));
    let faults = "Kill Failure LastingFailure LostAnswer LostWrite PowerOff Reboot CutOff"
        .split(' ')
        .map(String::from);
    for what in endings.chain(kills).chain(faults) {
        assert!(counts.contains_key(&what), "no history has {what:?}");
    }
    assert!(counts["ends healthy"] > 1800);
}

#[test]
#[ignore = "takes half an hour"]
fn slow_a_hundred_thousand_histories_keep_the_invariants() {
    Simulation::new().run(2_000..102_000);
}

#[test]
fn a_few_histories_keep_the_invariants() {
    let simulation = Simulation::new();
    let Ok(seeds) = std::env::var("SEALIFT_SEED") else { return drop(simulation.run(0..50)) };
    match seeds.split_once("..") {
        Some((first, end)) => drop(simulation.run(first.parse().unwrap()..end.parse().unwrap())),
        None => println!("{}", simulation.trace(seeds.parse().unwrap())),
    }
}

#[test]
fn a_seed_gives_the_same_history_every_time() {
    let (one, other) = (Simulation::new(), Simulation::new());
    for seed in 0..7 {
        assert_eq!(one.trace(seed), other.trace(seed));
    }
}
