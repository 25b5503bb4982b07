//! `delete` removes what sealift made and nothing else, and looking makes nothing.

use super::{Cases, FULL_IMAGE, FULL_SPEC, Fleet, ROOT, assert_says};

/// Shell text that makes a user's files, some in directories whose names sealift uses too.
pub(super) const EARLIER_FILES: &str = "mkdir -p db bin state releases incoming empty
    for directory in db bin state releases incoming; do echo precious >$directory/mine; done
    echo hidden >.profile; chmod 700 db; ln -s /etc/ssh keys";
pub(super) const LATER_FILES: &str =
    "mkdir -p dumps; echo later | tee notes.txt dumps/monday.sql db/later";

#[test]
#[ignore = "needs root and the lab"]
fn delete_keeps_the_users_files_in_the_clusters_directory_and_names_it() {
    let (fleet, root) = (Fleet::up(3), "/srv/my-cluster");
    fleet.build(1, r#"CMDS ["echo made >by-the-command"]"#);
    // What must remain: the same files, made where sealift never goes.
    let twin = "/home/twin";
    for host in [1, 2] {
        for directory in [root, twin] {
            fleet.on(host, &format!("mkdir {directory}; cd {directory}; {EARLIER_FILES}"));
        }
    }
    let bare = fleet.traces(3);
    fleet.sealift("stage app:1 --nodes 10.77.0.12,10.77.0.13 --data-root /srv").succeeds();
    fleet.install(&[1], &[2, 3], "dataRoot: /srv");
    for host in [1, 2] {
        for directory in [root, twin] {
            fleet.on(host, &format!("cd {directory}; {LATER_FILES}"));
        }
    }

    let deleted = fleet.sealift("delete --all --yes").succeeds();
    let mut cases = Cases::default();
    for (host, name) in [(1, "installed at once"), (2, "staged first")] {
        cases.check(name, || {
            fleet.on(host, &format!("diff -r --no-dereference {twin} {root}"));
            assert_eq!(fleet.on(host, &format!("stat -c %a {root}/db")), "700\n");
            fleet.on(host, "test ! -e /etc/sealift -a -s /etc/ssh/sshd_config");
        });
    }
    cases.check("the directory is named", || assert_says(&deleted, root));
    cases.check("no files of the user's", || bare.assert_same(&fleet.traces(3), "after delete"));
    cases.assert_all_passed();
}

#[test]
#[ignore = "needs root and the lab"]
fn delete_works_on_a_full_data_disk_and_keeps_a_file_added_since_the_install() {
    let fleet = Fleet::up(2);
    fleet.build(1, "");
    for host in [1, 2] {
        fleet.mount_data_root(host, "size=200m");
    }
    fleet.install(&[1], &[2], "");
    // As after an update of sealift: the host lacks this binary, and has no room for it.
    fleet.on(2, &format!("rm -r {ROOT}/programs"));
    fleet.fill(1, "/var/lib/sealift");
    fleet.fill(2, ROOT);

    fleet.sealift("delete --all --yes").succeeds();
    let left = "test ! -e /etc/sealift; find /var/lib/sealift -mindepth 1 -printf '%P\\n'";
    assert_eq!(fleet.on(1, left), "filler\n");
    assert_eq!(fleet.on(2, left), "my-cluster\nmy-cluster/filler\n");
}

#[test]
#[ignore = "needs root and the lab"]
fn preflight_and_dry_runs_leave_nothing_on_a_host() {
    let fleet = Fleet::up(2);
    fleet.mount_data_root(2, "noexec");
    fleet.build(1, FULL_IMAGE);
    fleet.write_clusterfile(&[1], &[2], FULL_SPEC);
    let bare = [1, 2].map(|host| fleet.traces(host));
    for line in ["preflight -f Clusterfile", "apply -f Clusterfile --dry-run"] {
        fleet.sealift(line).succeeds();
        for (host, bare) in (1..).zip(&bare) {
            bare.assert_same(&fleet.traces(host), &format!("host {host} after {line}"));
            assert_eq!(fleet.on(host, "find /run /dev/shm -name '*sealift*' ! -name '*.lock'"), "");
        }
    }

    fleet.build(1, "");
    fleet.build(2, FULL_IMAGE);
    fleet.install(&[1], &[], FULL_SPEC);
    // A dry run must not bring the binary back either.
    fleet.on(1, &format!("rm -r {ROOT}/programs"));
    let state = || fleet.tree(1, "/etc/sealift /etc/hosts /etc/systemd/system /var/lib/sealift");
    let installed = state();
    for line in ["upgrade app:2 --dry-run", "delete --all --dry-run"] {
        fleet.sealift(line).succeeds();
        installed.assert_same(&state(), line);
    }
}

#[test]
#[ignore = "needs root and the lab"]
fn a_users_file_at_a_path_that_the_cluster_needs_stops_the_install_before_any_change() {
    let fleet = Fleet::up(2);
    fleet.build(1, "");
    fleet.write_clusterfile(&[1], &[2], "");
    fleet.on(2, &format!("mkdir -p {ROOT}/bin; echo mine >{ROOT}/bin/sealift"));
    let bare = [1, 2].map(|host| fleet.traces(host));
    fleet.sealift("apply -f Clusterfile").fails(1, &["10.77.0.12", "bin/sealift", "dataRoot"]);
    for (host, bare) in (1..).zip(&bare) {
        bare.assert_same(&fleet.traces(host), &format!("host {host}"));
    }
}
