//! Switching between releases, with the files and mounts that scripts have added to them.

use std::process::Stdio;

use super::{Cases, Fleet, ROOT};

/// A disk, a directory of the releases' own file system, and a single file.
pub(super) const VOLUMES: &str = "/mnt/disk /var/volume /var/volume.conf";

impl Fleet {
    #[track_caller]
    pub(super) fn make_volumes(&self, host: u8) {
        self.on(
            host,
            "mkdir /mnt/disk /var/volume; mount -t tmpfs disk /mnt/disk
             echo precious | tee /mnt/disk/orders.db /var/volume/orders.db /var/volume.conf",
        );
    }

    #[track_caller]
    pub(super) fn mount_volumes_in_release(&self, host: u8) {
        let script = format!(
            "cd {ROOT}/rootfs; mkdir -p data 'made/a volume'; touch volume.conf
             mount --bind /mnt/disk data; mount --bind /var/volume 'made/a volume'
             mount --bind /var/volume.conf volume.conf"
        );
        self.on(host, &script);
    }

    #[track_caller]
    pub(super) fn assert_volumes_were_not_copied(&self, host: u8) {
        let copies = format!(
            "find {ROOT}/ -type f -size +0 '(' -name orders.db -o -name volume.conf ')' \
             ! -samefile /mnt/disk/orders.db ! -samefile /var/volume/orders.db ! -samefile /var/volume.conf"
        );
        assert_eq!(self.on(host, &copies), "");
    }

    /// The output of shell text in host 1's current release.
    #[track_caller]
    pub(super) fn in_release(&self, script: &str) -> String {
        self.on(1, &format!("cd {ROOT}/rootfs; {script}"))
    }
}

#[test]
#[ignore = "needs root and the lab"]
fn what_is_mounted_in_a_release_is_never_copied_or_emptied() {
    let fleet = Fleet::up(1);
    (1..=3).for_each(|version| fleet.build(version, ""));
    fleet.make_volumes(1);
    let volumes = fleet.tree(1, VOLUMES);
    fleet.install(&[1], &[], "");
    fleet.mount_volumes_in_release(1);

    let mut cases = Cases::default();
    // The third release pushes out the first, which has the mounts.
    for (line, version) in
        [("upgrade app:2", 2), ("rollback", 1), ("upgrade app:2", 2), ("upgrade app:3", 3)]
    {
        cases.check(line, || {
            let ran = fleet.sealift(line);
            volumes.assert_same(&fleet.tree(1, VOLUMES), line);
            ran.succeeds();
            assert_eq!(fleet.in_release("cat version"), format!("{version}\n"));
            fleet.assert_volumes_were_not_copied(1);
        });
    }
    cases.check("delete", || {
        let deleted = fleet.sealift("delete --all --yes").succeeds();
        volumes.assert_same(&fleet.tree(1, VOLUMES), "delete");
        super::assert_says(&deleted, ROOT);
        assert_eq!(fleet.on(1, &format!("find {ROOT} -name version -o -name sealift")), "");
    });
    cases.assert_all_passed();
}

#[test]
#[ignore = "needs root and the lab"]
fn files_of_scripts_keep_their_protection_and_stay_deleted_across_releases() {
    let fleet = Fleet::up(1);
    fleet
        .user
        .shell("mkdir -m 700 private; touch private/x; tar -cf private.tar private")
        .succeeds();
    fleet.build(1, "ADD private.tar ./");
    fleet.build(2, "");
    fleet.install(&[1], &[], "");
    fleet.in_release(
        "echo secret >private/key; echo old | tee revoked.key counter; ln -s /etc/ssh keys
         install -d -m 750 -o ops spool; install -m 640 -o ops version spool/job
         mkdir cache; touch cache/stale",
    );
    let protection = "stat -c '%n %a %U' private private/key spool spool/job; readlink keys";
    let before = fleet.in_release(protection);

    let mut cases = Cases::default();
    fleet.sealift("upgrade app:2").succeeds();
    cases.check("modes and owners", || assert_eq!(fleet.in_release(protection), before));
    fleet.in_release("rm -r revoked.key cache; echo new | tee counter added");
    fleet.sealift("rollback").succeeds();
    cases.check("deleted files", || drop(fleet.in_release("test ! -e revoked.key -a ! -e cache")));
    cases.check("the other files", || {
        let content = fleet.in_release("cat version counter added private/key private/x");
        assert_eq!(content, "1\nnew\nnew\nsecret\n");
        assert_eq!(fleet.in_release(protection), before);
    });
    cases.assert_all_passed();
}

#[test]
#[ignore = "needs root and the lab"]
fn a_release_with_very_many_paths_is_upgraded() {
    let fleet = Fleet::up(1);
    (1..=2).for_each(|version| fleet.build(version, ""));
    // In memory, to spare the machine's disk.
    fleet.mount_data_root(1, "size=300m");
    fleet.install(&[1], &[], "");
    // Together these paths are longer than 128 MiB.
    let directory = format!("cache{}", format!("/{}", "d".repeat(250)).repeat(15));
    fleet.in_release(&format!("mkdir -p {directory}; cd {directory}; seq 36000 | xargs touch"));

    fleet.sealift("upgrade app:2").succeeds();
    assert_eq!(fleet.in_release("cat version; find cache -type f -printf . | wc -c"), "2\n36000\n");
}

#[test]
#[ignore = "needs root and the lab"]
fn paths_of_the_greatest_length_are_no_drift_and_survive_every_command() {
    let fleet = Fleet::up(1);
    let long = format!("{}/", "d".repeat(254)).repeat(16);
    // More levels than a process may have open files by default.
    let deep = "e/".repeat(1100);
    for version in [1, 2] {
        let tar = format!(
            "echo {version} | tee long-named-file deep
             tar -cf paths.tar --transform 's|^long|{long}&|;s|^deep|{deep}&|' long-named-file deep"
        );
        fleet.user.shell(&tar).succeeds();
        fleet.build(version, "ADD paths.tar ./");
    }
    let bare = fleet.traces(1);
    fleet.install(&[1], &[], "");
    // Relative to the release a path is just within the limit, and from / it is beyond it.
    fleet.in_release(&format!("echo script >{long}made"));
    let content = format!("cat {long}long-named-file {deep}deep {long}made");

    let mut cases = Cases::default();
    for (line, version) in [("apply", 1), ("upgrade app:2", 2), ("rollback", 1)] {
        cases.check(line, || {
            fleet.sealift(line).succeeds();
            assert_eq!(fleet.in_release(&content), format!("{version}\n{version}\nscript\n"));
            fleet.sealift("status").succeeds();
            fleet.sealift("status --verify").succeeds();
        });
    }
    cases.check("delete", || {
        fleet.sealift("delete --all --yes").succeeds();
        bare.assert_same(&fleet.traces(1), "after delete");
    });
    cases.assert_all_passed();
}

#[test]
#[ignore = "needs root and the lab"]
fn stage_is_refused_while_an_upgrade_runs() {
    let fleet = Fleet::up(1);
    fleet.build(1, "");
    fleet.build(2, r#"CMDS ["touch /run/held; until test -e /run/go; do sleep 0.1; done"]"#);
    fleet.build(3, "");
    fleet.install(&[1], &[], "");

    let mut upgrade = fleet.command("upgrade app:2");
    let upgrade = upgrade.stdout(Stdio::null()).stderr(Stdio::piped()).spawn().unwrap();
    fleet.lab.eventually(1, "test -e /run/held");
    let releases = || fleet.tree(1, &format!("{ROOT}/releases {ROOT}/slots"));
    let before = releases();
    let (staged, after) = (fleet.sealift("stage app:3"), releases());
    fleet.on(1, "touch /run/go");
    let upgraded = upgrade.wait_with_output().unwrap();

    staged.fails(1, &["10.77.0.11", "lock"]);
    before.assert_same(&after, "after the refused stage");
    assert!(upgraded.status.success(), "{}", String::from_utf8_lossy(&upgraded.stderr));
    assert_eq!(fleet.in_release("cat version"), "2\n");
    fleet.sealift("status --verify").succeeds();
    fleet.sealift("stage app:3").succeeds();
}
