//! A host's whole life among generated files of the user's, with a fault at each change in turn.

use std::ops::Range;
use std::path::{Path, PathBuf};

use proptest::prelude::*;
use proptest::strategy::ValueTree;
use proptest::test_runner::{Config, RngSeed, TestRunner};
use rustix::mount::{MountPropagationFlags, UnmountFlags, mount_bind, mount_change, unmount};
use sealift_disk::faults::{Fault, Faulty};

use super::host::{Entries, Entry, TestHost, differences};
use super::life::{ADDED, DROPPED, Event, ROOT, SYSCTL, UNIT, whole_life, wipe};
use crate::agent::path_list::inside;
use crate::state::paths::RECEIPT;

const HOSTS: &str = "/etc/hosts";
/// Where sealift writes a file. One of the user's is set aside, and anything else is refused.
const CONTESTED: [&str; 5] = [SYSCTL, UNIT, DROPPED, ADDED, "/opt/cni/bin/loopback"];
/// Directories that sealift writes in. Any may be a mount, or a symlink to another disk.
const SHARED: [&str; 19] = [
    "/srv",
    ROOT,
    "/srv/shop/bin",
    "/srv/shop/state",
    "/srv/shop/state/cache",
    "/srv/shop/state/snapshots",
    "/srv/shop/releases",
    "/srv/shop/incoming",
    "/etc/kubernetes",
    "/etc/kubernetes/manifests",
    "/etc/cni/net.d",
    "/etc/containerd",
    "/var/lib/kubelet",
    "/var/lib/etcd",
    "/var/lib/containerd",
    "/var/log/pods",
    "/opt/cni/bin",
    "/usr/local/bin",
    "/root/.kube",
];
const NAMES: [&str; 7] =
    ["mine", ".hidden", "a b", "line\nbreak", "config", "kubectl", "lost+found"];

#[derive(Debug, Clone, Copy, PartialEq)]
enum Thing {
    File,
    SymlinkToFile,
    SymlinkToDirectory,
    Directory,
    MountedFile,
    MountedDirectory,
}

/// The host of one seed. Its mounts end with it.
struct Trial {
    host: TestHost,
    mounts: Vec<PathBuf>,
    original: Entries,
}

impl Trial {
    fn new(seed: u64, with_mounts: bool) -> Self {
        use Thing::*;
        let config = Config {
            rng_seed: RngSeed::Fixed(seed),
            failure_persistence: None,
            ..Config::default()
        };
        let mut runner = TestRunner::new(config);
        let mut roll = |sides: usize| (0..sides).new_tree(&mut runner).unwrap().current();
        let things =
            [File, SymlinkToFile, SymlinkToDirectory, Directory, MountedFile, MountedDirectory];
        let things = &things[..if with_mounts { 6 } else { 4 }];

        let mut trial =
            Self { host: TestHost::new(), mounts: Vec::new(), original: Entries::new() };
        let forms = [File, SymlinkToFile, MountedFile];
        trial.place(HOSTS.as_ref(), forms[seed as usize % if with_mounts { 3 } else { 2 }]);
        for directory in SHARED.map(Path::new) {
            match things[roll(things.len())] {
                thing @ (SymlinkToDirectory | MountedDirectory) if roll(3) == 0 => {
                    trial.place(directory, thing)
                }
                _ if roll(2) == 0 => trial
                    .place(&directory.join(NAMES[roll(NAMES.len())]), things[roll(things.len())]),
                _ => {}
            }
        }
        for path in CONTESTED {
            match roll(40) {
                0 => trial.place(path.as_ref(), things[roll(things.len())]),
                1..16 => trial.place(path.as_ref(), File),
                16..20 => trial.place(path.as_ref(), SymlinkToFile),
                _ => {}
            }
        }
        trial.original = trial.host.entries();
        trial
    }

    fn place(&mut self, path: &Path, thing: Thing) {
        let (host, number) = (&self.host, self.host.entries().len());
        let disk = sealift_disk::Disk::at(host.root()).unwrap();
        let path = disk.resolve_parent(path).unwrap();
        let is_file = matches!(thing, Thing::File | Thing::SymlinkToFile | Thing::MountedFile);
        let make = |path: &Path| {
            let file = if is_file { path.to_owned() } else { path.join("precious") };
            host.put(file, &Entry::File(0o640, format!("10.9.9.9 precious-{number}\n")));
        };
        let elsewhere = PathBuf::from(format!("/disk/{number}"));
        match thing {
            _ if disk.exists(&path).unwrap() => {}
            Thing::File | Thing::Directory => make(&path),
            Thing::SymlinkToFile | Thing::SymlinkToDirectory => {
                make(&elsewhere);
                // Relative, so that a shell follows it to the same place.
                let up = "../".repeat(path.components().count() - 2);
                host.put(&path, &Entry::Symlink(format!("{up}disk/{number}").into()));
            }
            Thing::MountedFile | Thing::MountedDirectory => {
                make(&path);
                mount_bind(host.path(&path), host.path(&path)).unwrap();
                self.mounts.push(host.path(&path));
            }
        }
    }

    /// An edit in place that is interrupted may leave blank lines, and nothing worse. A second try
    /// may also leave an empty directory among our state.
    fn comparable(&self, mut entries: Entries) -> Entries {
        entries.retain(|path, it| {
            !matches!(it, Entry::Directory(_)) || path.parent() != Some("/etc/sealift".as_ref())
        });
        for entry in entries.values_mut() {
            if let Entry::File(_, text) = entry
                && text.starts_with("10.9.9.9")
            {
                *text = text.split_inclusive('\n').filter(|line| *line != "\n").collect();
            }
        }
        entries
    }

    /// Each thing of the user's is in its place, or set aside under a name that leads to it.
    fn assert_nothing_lost(&self, now: &Entries, when: &str) {
        let disk = sealift_disk::Disk::at(self.host.root()).unwrap();
        let users_part = |entry: Option<&Entry>| match entry? {
            Entry::File(mode, text) => {
                let lines = text
                    .split_inclusive('\n')
                    .filter(|it| *it != "\n" && !it.ends_with(" # sealift\n"));
                Some(Entry::File(*mode, lines.collect()))
            }
            other => Some(other.clone()),
        };
        for (path, entry) in self
            .original
            .iter()
            .filter(|(path, it)| users_part(now.get(*path)).as_ref() != Some(it))
        {
            let name = CONTESTED.iter().find(|name| disk.resolve_parent(name).unwrap() == *path);
            let aside =
                name.and_then(|name| now.get(&inside("/etc/sealift/replaced", name.as_ref())));
            assert_eq!(aside, Some(entry), "{when}: {path:?} became {:?}", now.get(path));
        }
    }

    /// Empty directories are allowed: others than sealift may have made them. So is what Kubernetes
    /// wrote behind a symlink or in a mount below its directories, which a wipe does not enter.
    fn assert_as_before(&self, now: Entries, when: &str) {
        let mut now = self.comparable(now);
        now.retain(|path, entry| {
            !matches!(entry, Entry::Directory(_))
                || self.original.contains_key(path)
                || path.starts_with(ROOT)
                || path.starts_with("/etc/sealift")
        });
        let manifests = Path::new("/etc/kubernetes/manifests");
        let resolve =
            |path| sealift_disk::Disk::at(self.host.root()).unwrap().resolve(path).unwrap();
        let inner = resolve(manifests);
        if inner.parent() != Some(&resolve(Path::new("/etc/kubernetes")))
            || self.mounts.contains(&self.host.path(&inner))
        {
            now.remove(&inner.join("etcd.yaml"));
        }
        assert_eq!(differences(&self.original, &now), [""; 0], "{when}");
    }

    fn run(
        &self,
        event: &Event,
        files: &Faulty,
        when: &str,
    ) -> (sealift_image::Result<()>, Entries) {
        let (result, now) = (event.happen(&self.host.machine(files)), self.host.entries());
        self.assert_nothing_lost(&now, when);
        if result.is_ok() {
            assert_eq!(files.unsynced(), Vec::<PathBuf>::new(), "{when}: not durable");
        }
        (result, now)
    }

    /// Fails `event` at each of its `changes`. Either it is then tried again, or the host is wiped.
    fn fail_at_each_change(
        &self,
        event: &Event,
        fault: Fault,
        changes: usize,
        before: &Entries,
        after: &Entries,
    ) {
        let (host, mut now) = (&self.host, after.clone());
        for at in 0..changes {
            let when = format!("{fault:?} at change {at} of {}", event.name());
            host.return_to(&now, before);
            let (_, failed) = self.run(event, &host.native(Some((fault, at))), &when);
            let (again, reached) = self.run(event, &host.native(None), &when);
            again.unwrap_or_else(|error| panic!("{when}: the next run fails: {error}"));
            now = reached;
            let lag = differences(&self.comparable(now.clone()), &self.comparable(after.clone()));
            assert_eq!(lag, [""; 0], "{when}: the next run does not converge");
            if failed.contains_key(Path::new(RECEIPT)) {
                host.return_to(&now, &failed);
                let (wiped, left) = self.run(&wipe(), &host.native(None), &when);
                wiped.unwrap_or_else(|error| panic!("{when}: the wipe fails: {error}"));
                now = left.clone();
                self.assert_as_before(left, &when);
            }
        }
        host.return_to(&now, after);
    }

    /// Says whether it got to the end, and was not refused for something in the way.
    fn live(&self, files: impl Fn(&TestHost) -> Faulty, fault: Option<Fault>) -> bool {
        let mut before = self.original.clone();
        for event in whole_life() {
            let counted = files(&self.host);
            let (result, after) = self.run(&event, &counted, &event.name());
            if let Err(error) = result {
                let obstacles = ["s a directory", "resource busy"];
                assert!(obstacles.iter().any(|it| error.to_string().contains(it)), "{error}");
                let (wiped, left) =
                    self.run(&wipe(), &files(&self.host), "the wipe after a refusal");
                wiped.unwrap();
                self.assert_as_before(left, "after a refusal");
                return false;
            }
            if let Some(fault) = fault.filter(|_| !matches!(event, Event::Others(_))) {
                self.fail_at_each_change(&event, fault, counted.changes(), &before, &after);
            }
            before = after;
        }
        self.assert_as_before(before, "after the wipe");
        true
    }
}

impl Drop for Trial {
    fn drop(&mut self) {
        self.mounts.iter().rev().for_each(|mount| unmount(mount, UnmountFlags::DETACH).unwrap());
    }
}

/// Runs on a thread of its own, which is named after the seed, and whose mounts are its own.
fn for_seed(seed: u64, with_mounts: bool, test: impl FnOnce(&Trial) -> bool + Send) -> bool {
    let run = || {
        if with_mounts {
            #[allow(deprecated, reason = "it is unsafe only with CLONE_FILES")]
            rustix::thread::unshare(rustix::thread::UnshareFlags::NEWNS).unwrap();
            mount_change("/", MountPropagationFlags::PRIVATE | MountPropagationFlags::REC).unwrap();
        }
        test(&Trial::new(seed, with_mounts))
    };
    let thread = std::thread::Builder::new().name(format!("seed {seed}"));
    std::thread::scope(|scope| thread.spawn_scoped(scope, run).unwrap().join().unwrap())
}

fn live_without_faults(seeds: Range<u64>, with_mounts: bool, files: fn(&TestHost) -> Faulty) {
    let whole =
        seeds.clone().filter(|seed| for_seed(*seed, with_mounts, |it| it.live(files, None)));
    assert!(whole.count() * 2 > seeds.count(), "most hosts were refused");
}

fn over_a_shell(host: &TestHost) -> Faulty {
    Faulty::new(sealift_transfer::local_shell(host.root()).unwrap(), None)
}

/// Each kind of fault gets `hosts` hosts that live to the end.
fn live_with_faults(hosts: usize, with_mounts: bool) {
    for (first, fault) in [(1001, Fault::Killed), (2000, Fault::NoSpace), (3000, Fault::ReadOnly)] {
        let live = |seed: &u64| {
            for_seed(*seed, with_mounts, |it| it.live(|host| host.native(None), Some(fault)))
        };
        assert_eq!((first..first + 1000).filter(live).take(hosts).count(), hosts);
    }
}

#[test]
fn the_users_files_and_symlinks_outlast_a_hosts_life() {
    live_without_faults(0..60, false, |host| host.native(None));
}

#[test]
fn the_users_files_outlast_a_life_over_a_shell() {
    live_without_faults(0..1, false, over_a_shell);
}

#[test]
fn a_fault_at_any_change_loses_nothing_and_the_next_run_converges() {
    live_with_faults(1, false);
}

#[test]
#[ignore = "needs root"]
fn mounts_outlast_a_hosts_life_and_a_fault_at_any_change() {
    live_without_faults(0..60, true, |host| host.native(None));
    live_with_faults(1, true);
}

#[test]
#[ignore = "needs root"]
fn slow_many_hosts_outlast_a_fault_at_any_change() {
    live_without_faults(60..1000, true, |host| host.native(None));
    live_without_faults(0..10, true, over_a_shell);
    live_with_faults(10, true);
}
