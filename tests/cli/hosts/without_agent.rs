//! A host whose data root is mounted noexec, so that sealift cannot run there.

use super::aliases::{MANY, aliases};
use super::ownership::{EARLIER_FILES, LATER_FILES};
use super::releases::VOLUMES;
use super::{Cases, FULL_IMAGE, Fleet, ROOT, UNIT, assert_says};

#[test]
#[ignore = "needs root and the lab"]
fn a_host_that_cannot_run_sealift_takes_every_command_and_keeps_the_users_data() {
    let fleet = Fleet::up(1);
    (1..=2).for_each(|version| fleet.build(version, FULL_IMAGE));
    fleet.mount_data_root(1, "noexec");
    fleet.make_volumes(1);
    let twin = "/home/twin";
    let in_both = |script: &str| {
        for directory in [ROOT, twin] {
            fleet.on(1, &format!("mkdir -p {directory}; cd {directory}; {script}"));
        }
    };
    in_both(EARLIER_FILES);
    let (volumes, hosts_file) = (fleet.tree(1, VOLUMES), fleet.users_lines(1));

    let hooks = "hooks: [{name: greet, at: delivered, run: 'echo $GREETING >/run/hook'}]";
    fleet.install(&[1], &[], &format!("env: [GREETING=hello]\n  {hooks}\n  {}", aliases("old", 1)));
    assert_eq!(fleet.on(1, "cat /run/hook /var/log/command"), "hello\nran 1\n");
    let runs = |version| {
        let found = fleet.in_release("cat version etc/site.conf; stat -c %a etc/site.conf");
        assert_eq!(found, format!("{version}\ngreeting=hello\n600\n"));
        fleet.on(1, "systemctl is-active idle");
        assert!(fleet.has_aliases(1, "old", 1));
        fleet.sealift("status").succeeds();
    };
    runs(1);
    in_both(LATER_FILES);
    fleet.in_release("echo kept >by-a-script");
    fleet.mount_volumes_in_release(1);

    let mut cases = Cases::default();
    for (line, version) in [("upgrade app:2", 2), ("rollback", 1)] {
        cases.check(line, || {
            let ran = fleet.sealift(line);
            volumes.assert_same(&fleet.tree(1, VOLUMES), line);
            ran.succeeds();
            runs(version);
            assert_eq!(fleet.in_release("cat by-a-script"), "kept\n");
            fleet.assert_volumes_were_not_copied(1);
        });
    }
    cases.check("delete", || {
        let deleted = fleet.sealift("delete --all --yes").succeeds();
        fleet.on(1, &format!("test ! -e /etc/sealift -a ! -e {UNIT}; ! systemctl is-active idle"));
        assert_eq!(fleet.on(1, "cat /etc/hosts"), hosts_file);
        // Beside the user's files, only the way to the mounts may remain.
        fleet.on(1, &format!("diff -r --no-dereference -x base {twin} {ROOT}"));
        assert_eq!(fleet.on(1, &format!("find {ROOT} -name version")), "");
        volumes.assert_same(&fleet.tree(1, VOLUMES), "delete");
        assert_says(&deleted, ROOT);
    });
    cases.assert_all_passed();
}

#[test]
#[ignore = "needs root and the lab"]
fn a_host_that_cannot_run_sealift_keeps_the_users_lines_when_etc_is_full() {
    let fleet = Fleet::up(2);
    fleet.build(1, "");
    fleet.mount_data_root(2, "noexec");
    fleet.mount_small_etc(2);
    let (bare, own) = (fleet.traces(2), fleet.users_lines(2));
    fleet.install(&[1], &[2], &aliases("old", 1));

    fleet.write_clusterfile(&[1], &[2], &aliases("new", MANY));
    for (line, count) in [("apply -f Clusterfile", MANY), ("delete --nodes 10.77.0.12 --yes", 0)] {
        fleet.fill(2, "/etc");
        let ran = fleet.sealift(line);
        assert_eq!(fleet.users_lines(2), own, "after {line}");
        fleet.assert_done_or_reported(&ran, 2, "new", count);
        fleet.on(2, "rm /etc/filler");
        if ran.code != Some(0) {
            fleet.sealift(line).succeeds();
        }
        assert!(fleet.has_aliases(2, "new", count), "after {line}");
    }
    bare.assert_same(&fleet.traces(2), "after delete");
}
