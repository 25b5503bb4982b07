//! Activation, collection and removal among the user's files, with a failure at each change.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use rustix::mount::{MountPropagationFlags, UnmountFlags, mount_bind, mount_change, unmount};
use sealift_disk::faults::{Fault, Faulty};
use sealift_disk::{Disk, Kind, Native};
use sealift_image::{Digest, Error, Result, TreePath};

use super::*;
use crate::listing::{Item, Listing};
use crate::local_shell;
use crate::operation::{Machine, Operation};

const ROOT: &str = "/r";
/// The user's own, outside the cluster's directory. Symlinks lead there, and mounts show it.
const ELSEWHERE: &str = "/elsewhere";

#[derive(Debug, Clone, Copy, PartialEq)]
enum Thing {
    File,
    Symlink,
    Mount,
}

#[derive(Debug, Clone)]
struct Case {
    /// What the user keeps in the cluster's directory.
    own: BTreeMap<&'static str, Thing>,
    /// What scripts made in the first release, and how that changed in the second.
    made: [BTreeMap<&'static str, Thing>; 2],
}

#[derive(Debug, Clone, Copy, PartialEq)]
enum Step {
    Activate(usize),
    Remove,
}

type Snapshot = BTreeMap<PathBuf, String>;

fn case(things: &[Thing]) -> impl Strategy<Value = Case> + use<> {
    let place = |paths: &[&'static str]| {
        let (path, thing) =
            (prop::sample::select(paths.to_vec()), prop::sample::select(things.to_vec()));
        prop::collection::btree_map(path, thing, 2..5)
    };
    let own = [
        "db",
        "releases/notes",
        "releases/base/mine",
        "releases/2024/a.listing",
        "incoming/photos/lock",
        "incoming/base/files/scan",
        "incoming/base/pack-list",
        "slots/base/mine",
        "programs/tool",
    ];
    let made = ["key", "private/key", "both/a\n-b", "new/deep/key"];
    (place(&own), place(&made), place(&made)).prop_map(|(own, a, b)| Case { own, made: [a, b] })
}

/// Only the first release has the directory `private`.
fn listing(version: usize) -> (Listing, Digest) {
    let directory =
        |(path, mode): (&str, u32)| (TreePath::new(path).unwrap(), Item::Folder { mode });
    Listing::unchecked(
        [("both", 0o755), (["private", "v1", "v2"][version], 0o700)].map(directory).into(),
    )
}

fn release(version: usize) -> PathBuf {
    Path::new(ROOT).join("releases/base").join(listing(version).1.hex())
}

fn machine(disk: Disk) -> Machine {
    Machine::new(disk, |_| Err(Error::failed("no command is needed")), drop)
}

fn take(step: Step, disk: Disk) -> Result<()> {
    match step {
        Step::Activate(version) => {
            Activate::new(ROOT, "base", listing(version).1).run(&machine(disk)).map(drop)
        }
        Step::Remove => remove_releases(&machine(disk), ROOT.as_ref()).map(drop),
    }
}

struct Site {
    top: tempfile::TempDir,
    disk: Disk,
}

impl Site {
    /// In the state in which `step` is due: an upgrade, a rollback, a second upgrade, or the end.
    fn before(step: Step, case: &Case) -> Self {
        let top = tempfile::tempdir().unwrap();
        // Syncs nothing, which is faster.
        let disk = Disk::new(Faulty::new(Native::new(top.path()).unwrap(), None));
        let site = Self { top, disk };
        site.disk.write(format!("{ELSEWHERE}/key"), b"precious", 0o600).unwrap();
        site.disk.write(format!("{ROOT}/programs/{}/sealift", "0".repeat(64)), b"", 0o755).unwrap();
        case.own.iter().for_each(|(path, thing)| site.put(&Path::new(ROOT).join(path), *thing));
        site.stage(0);
        take(Step::Activate(0), site.disk.clone()).unwrap();
        case.made[0].iter().for_each(|(path, thing)| site.put(&release(0).join(path), *thing));
        site.stage(1);
        if step != Step::Activate(1) {
            take(Step::Activate(1), site.disk.clone()).unwrap();
            for path in case.made[0].keys() {
                site.disk.remove(release(1).join(path)).unwrap();
            }
            case.made[1].iter().for_each(|(path, thing)| site.put(&release(1).join(path), *thing));
            site.stage(2);
        }
        site
    }

    fn stage(&self, version: usize) {
        let (disk, (listing, digest)) = (&self.disk, listing(version));
        let slot = Slot::take(disk, ROOT.as_ref(), "base", None).unwrap();
        for (path, item) in listing.entries() {
            let Item::Folder { mode } = item else { continue };
            disk.create_directories(release(version).join(path.as_path()), *mode).unwrap();
        }
        let packed = listing.pack(&Listing::default()).unwrap();
        disk.write(release(version).with_extension("listing"), &packed, 0o600).unwrap();
        slot.tidy(disk, None).unwrap();
        slot.stage(&machine(disk.clone()), digest).unwrap();
    }

    fn on_host(&self, path: &Path) -> PathBuf {
        self.top.path().join(path.strip_prefix("/").unwrap())
    }

    fn put(&self, path: &Path, thing: Thing) {
        match thing {
            Thing::File => {
                _ = self.disk.write(path, path.as_os_str().as_encoded_bytes(), 0o640).unwrap()
            }
            Thing::Symlink => self.disk.link(path, ELSEWHERE).unwrap(),
            Thing::Mount => {
                self.disk.create_directories(path, 0o755).unwrap();
                mount_bind(self.on_host(ELSEWHERE.as_ref()), self.on_host(path)).unwrap();
            }
        }
    }

    fn faulty(&self, by_shell: bool, fault: Option<(Fault, usize)>) -> Faulty {
        match by_shell {
            true => Faulty::new(local_shell(self.top.path()).unwrap(), fault),
            false => Faulty::new(Native::new(self.top.path()).unwrap(), fault),
        }
    }

    fn snapshot(&self) -> Snapshot {
        let describe = |(path, kind): (PathBuf, Kind)| {
            let content = (kind == Kind::File).then(|| self.disk.read_text(&path).unwrap());
            let (mode, target) =
                (self.disk.stat(&path).unwrap().unwrap().mode, self.disk.read_link(&path).unwrap());
            (path, format!("{mode:o} {target:?} {content:?}"))
        };
        self.disk.walk("/").unwrap().into_iter().map(describe).collect()
    }

    /// The part of a snapshot that no step may change.
    fn users(&self, case: &Case) -> (Snapshot, Vec<PathBuf>) {
        let mut kept = self.disk.mount_points().unwrap();
        kept.extend(
            case.own.keys().map(|path| Path::new(ROOT).join(path)).chain([ELSEWHERE.into()]),
        );
        let mut snapshot = self.snapshot();
        snapshot
            .retain(|path, _| kept.iter().any(|it| path.starts_with(it) || it.starts_with(path)));
        (snapshot, kept)
    }

    fn links(&self) -> [Option<Digest>; 2] {
        let link =
            |name| linked_release(&self.disk, &Path::new(ROOT).join("slots/base").join(name));
        ["current", "previous"].map(|name| link(name).unwrap())
    }
}

impl Drop for Site {
    fn drop(&mut self) {
        for mount in self.disk.mount_points().unwrap() {
            unmount(self.on_host(&mount), UnmountFlags::DETACH).unwrap();
        }
    }
}

/// Checks what a step that was not disturbed has done.
fn check_result(site: &Site, step: Step, case: &Case) {
    let (disk, snapshot) = (&site.disk, site.snapshot());
    let Step::Activate(version) = step else {
        assert_eq!(snapshot, site.users(case).0);
        return;
    };
    let from = usize::from(version != 1);
    assert_eq!(site.links(), [Some(listing(version).1), Some(listing(from).1)]);
    let mounts = disk.mount_points().unwrap();
    for path in case.made.iter().flat_map(BTreeMap::keys) {
        let (old, new) = (release(from).join(path), release(version).join(path));
        match case.made[from].get(path) {
            _ if mounts.contains(&new) => {}
            Some(Thing::Mount) => assert!(!snapshot.contains_key(&new.join("key")), "{new:?}"),
            Some(_) => assert!(disk.are_alike(&old, &new).unwrap(), "{new:?}"),
            None => assert!(!snapshot.contains_key(&new), "{new:?} has returned"),
        }
    }
    let mode = |version| disk.stat(release(version).join("private")).unwrap().map(|it| it.mode);
    let wanted = if version == 0 { Some(0o700) } else { mode(from) };
    assert!(mode(version).is_none() || mode(version) == wanted);
    let stays = version != 2 || case.made[0].values().any(|it| *it == Thing::Mount);
    assert_eq!(disk.exists(release(0)).unwrap(), stays);
}

/// The shell is slow, and so fails at one change of each step only.
fn check(case: &Case, shell_fails_at: prop::sample::Index) {
    for step in [Step::Activate(1), Step::Activate(0), Step::Activate(2), Step::Remove] {
        let mut results = [false, true].into_iter().map(|by_shell| {
            let site = Site::before(step, case);
            let (users, files) = (site.users(case), site.faulty(by_shell, None));
            take(step, Disk::new(files.clone())).unwrap();
            assert_eq!((files.unsynced(), site.users(case)), (vec![], users), "{step:?}");
            check_result(&site, step, case);
            (site.snapshot(), files.changes())
        });
        let (wanted, changes) = results.next().unwrap();
        assert_eq!(results.next().unwrap().0, wanted, "{step:?} through the shell");

        let faults = [Fault::NoSpace, Fault::ReadOnly, Fault::Killed];
        let native =
            faults.into_iter().flat_map(|fault| (0..changes).map(move |at| (false, fault, at)));
        for (by_shell, fault, at) in
            native.chain([(true, Fault::Killed, shell_fails_at.index(changes))])
        {
            let (site, about) = (Site::before(step, case), format!("{step:?}, {fault:?} at {at}"));
            let (users, links, files) =
                (site.users(case), site.links(), site.faulty(by_shell, Some((fault, at))));
            let result = take(step, Disk::new(files.clone()));
            assert!(result.is_err() || files.unsynced().is_empty(), "{about}");
            assert_eq!(site.users(case), users, "{about}");
            if step == Step::Activate(0) && fault == Fault::Killed {
                // The opposite activation must find both releases, and leave both.
                take(Step::Activate(1), site.disk.clone()).unwrap();
                assert_eq!(site.links(), links, "{about}");
                take(step, site.disk.clone()).unwrap();
                check_result(&site, step, case);
                continue;
            }
            take(step, site.disk.clone()).unwrap();
            assert_eq!(site.snapshot(), wanted, "{about}");
        }
    }
}

proptest! {
    #![proptest_config(ProptestConfig {
        cases: 1,
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        max_shrink_iters: 0,
        ..ProptestConfig::default()
    })]

    #[test]
    fn any_failure_spares_the_users_files_and_the_next_run_converges(
        case in case(&[Thing::File, Thing::Symlink]),
        at: prop::sample::Index,
    ) {
        check(&case, at);
    }

    #[test]
    #[ignore = "needs root"]
    fn any_failure_spares_mounts_too(
        case in case(&[Thing::File, Thing::Symlink, Thing::Mount, Thing::Mount]),
        at: prop::sample::Index,
    ) {
        // On a thread whose mounts end with it.
        let test = std::thread::spawn(move || {
            #[allow(deprecated, reason = "it is unsafe only with CLONE_FILES")]
            rustix::thread::unshare(rustix::thread::UnshareFlags::NEWNS).unwrap();
            mount_change("/", MountPropagationFlags::PRIVATE | MountPropagationFlags::REC).unwrap();
            check(&case, at);
        });
        test.join().unwrap();
    }
}

#[test]
fn a_lost_listing_is_asked_for_and_the_old_images_files_are_not_carried() {
    let case =
        Case { own: BTreeMap::new(), made: [[("key", Thing::File)].into(), BTreeMap::new()] };
    let (site, (old, digest)) = (Site::before(Step::Activate(1), &case), listing(0));
    site.disk.write(release(0).with_extension("listing"), b"", 0o600).unwrap();
    let machine = machine(site.disk.clone());
    let mut activation = Activate::new(ROOT, "base", listing(1).1).asking_for_listings();
    assert_eq!(activation.clone().run(&machine).unwrap(), format!("{LOST}{digest}"));
    activation.supply(digest, Some(old.pack(&Listing::default()).unwrap()));
    assert_eq!(activation.run(&machine).unwrap(), "");
    assert_eq!(
        ["key", "private"].map(|it| site.disk.exists(release(1).join(it)).unwrap()),
        [true, false]
    );
}

#[test]
fn nothing_is_displaced_once_another_command_holds_the_hosts_lock() {
    let case = Case { own: BTreeMap::new(), made: Default::default() };
    let site = Site::before(Step::Activate(1), &case);
    let take = || Slot::take(&site.disk, ROOT.as_ref(), "base", Some("/lock".as_ref()));
    let (slot, _held) = (take().unwrap(), site.disk.try_lock("/lock").unwrap());
    let late = slot.stage(&machine(site.disk.clone()), listing(2).1);
    for error in [late.err(), take().err()] {
        assert_eq!(error.unwrap().message(), "another command holds the lock /lock");
    }
    assert!(site.disk.exists(release(1)).unwrap());
}
