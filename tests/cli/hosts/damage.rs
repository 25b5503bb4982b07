//! Damaged state on one host is reported and repaired, and blocks neither the others nor `delete`.

use super::{Cases, FULL_IMAGE, FULL_SPEC, Fleet, ROOT, UNIT};
use crate::support::Lab;

const LISTING: &str = "/var/lib/sealift/my-cluster/releases/base/*.listing";
const RENDERED: &str = "/var/lib/sealift/my-cluster/state/rendered/base";
const MARKER: &str = "/etc/sealift/parts/idle";
const OWNED: &str = "/etc/sealift/owned";
const RECEIPT: &str = "/etc/sealift/receipt.json";
const RECORD: &str = "/etc/sealift/record.json";

/// Commands that take the files to damage as their last arguments.
const EMPTY: &str = "truncate -s 0";
const GARBLE: &str = r"printf '\377\0{garbage' | tee";

impl Fleet {
    fn with_full_image(hosts: u8) -> Self {
        let fleet = Self::up(hosts);
        fleet.build(1, FULL_IMAGE);
        fleet
    }

    #[track_caller]
    fn damage(&self, host: u8, how: &str, files: &str) {
        self.on(host, &format!("ls {files}; {how} {files}"));
    }

    /// Checks that `status` exits with 1, and has problems for this host and no other.
    #[track_caller]
    fn assert_drift_on(&self, host: u8) {
        let ran = self.sealift("status --json").fails(1, &[]);
        let status: serde_json::Value = serde_json::from_str(&ran.stdout).expect(&ran.stderr);
        let hosts = status["hosts"].as_array().unwrap().iter();
        let troubled = hosts.filter(|host| !host["problems"].as_array().unwrap().is_empty());
        let troubled: Vec<_> = troubled.map(|host| host["host"].as_str().unwrap()).collect();
        assert_eq!(troubled, [Lab::address(host)], "{status:#}");
    }
}

#[test]
#[ignore = "needs root and the lab"]
fn status_reports_damaged_state_and_changed_modes_and_apply_repairs_them() {
    let fleet = Fleet::with_full_image(2);
    let bare = fleet.traces(2);
    fleet.install(&[1, 2], &[], FULL_SPEC);
    let (file, rendered) =
        (format!("{ROOT}/rootfs/version"), format!("{ROOT}/rootfs/etc/site.conf"));
    let installed = || fleet.tree(2, &format!("{UNIT} /etc/hosts {RECEIPT} {ROOT}/rootfs/"));
    let wanted = installed();

    let state = [LISTING, RENDERED, MARKER, RECEIPT, RECORD];
    let damage = state.into_iter().flat_map(|path| [(EMPTY, path), (GARBLE, path)]);
    let modes = [UNIT, RECORD, &file, &rendered].map(|path| ("chmod 666", path));
    let mut cases = Cases::default();
    for (how, path) in damage.chain([(GARBLE, OWNED)]).chain(modes) {
        let mode = fleet
            .on(2, &format!("touch -a {OWNED}; cp -p {path} /run/undamaged; stat -c %a {path}"));
        fleet.damage(2, how, path);
        let repaired = cases.check(&format!("{how} {path}"), || {
            // Without Kubernetes that list names no file, so its loss need not count as drift.
            if path != OWNED {
                fleet.assert_drift_on(2);
            }
            fleet.sealift("apply").succeeds();
            fleet.sealift("status").succeeds();
            wanted.assert_same(&installed(), "after apply");
            assert_eq!(
                fleet.on(2, &format!("systemctl -q is-active idle; stat -c %a {path}")),
                mode
            );
            if path != OWNED {
                fleet.on(2, &format!("test -s {path}; ! grep -a garbage {path}"));
            }
        });
        if !repaired {
            fleet.on(2, &format!("cp -p /run/undamaged {path}"));
        }
    }
    cases.assert_all_passed();
    assert_eq!(fleet.on(1, "cat /var/log/command"), "ran 1\n");
    fleet.sealift("delete --all --yes").succeeds();
    bare.assert_same(&fleet.traces(2), "after delete");
}

#[test]
#[ignore = "needs root and the lab"]
fn delete_wipes_hosts_whose_state_is_damaged() {
    let fleet = Fleet::with_full_image(3);
    let bare = [1, 2, 3].map(|host| fleet.traces(host));
    fleet.install(&[1, 2], &[3], FULL_SPEC);
    for host in [1, 2] {
        fleet.on(host, &format!("touch {OWNED}"));
    }
    let lists = format!("{LISTING} {RENDERED} {MARKER} {OWNED}");
    fleet.damage(1, EMPTY, &lists);
    fleet.damage(2, GARBLE, &format!("{lists} {RECORD}"));
    fleet.damage(3, GARBLE, RECEIPT);

    fleet.sealift("delete --all --yes").succeeds();
    let mut cases = Cases::default();
    for (host, bare) in (1..).zip(&bare) {
        cases.check(&format!("host {host}"), || {
            bare.assert_same(&fleet.traces(host), "after delete")
        });
    }
    cases.assert_all_passed();
}

#[test]
#[ignore = "needs root and the lab"]
fn with_the_only_record_damaged_apply_names_the_file_and_delete_works() {
    let fleet = Fleet::up(2);
    fleet.build(1, "");
    let bare = [1, 2].map(|host| fleet.traces(host));
    fleet.install(&[1], &[2], FULL_SPEC);
    fleet.damage(1, GARBLE, RECORD);

    fleet.sealift("apply").fails(1, &["10.77.0.11", RECORD]);
    fleet.sealift("delete --all --yes").succeeds();
    for (host, bare) in (1..).zip(&bare) {
        bare.assert_same(&fleet.traces(host), &format!("host {host} after delete"));
    }
}
