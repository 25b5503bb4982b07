//! Clusters that no longer are as sealift left them.

use std::fs;

use super::{Site, words};
use crate::support::{Lab, Ran};

const APPLY: &str = "apply -f Clusterfile";

#[test]
#[ignore = "needs root and the lab"]
fn slow_apply_brings_back_a_worker_that_was_deleted_damaged_or_reinstalled() {
    let site = Site::up(2);
    let Site { lab, user, .. } = &site;
    site.write_clusterfile(&[1], &[2], "");
    site.sealift(APPLY).succeeds();
    site.sealift("status").succeeds();

    // Its Node is deleted while the machine lives.
    site.kubectl("delete node host2");
    let status = site.sealift("status").fails(1, &[]);
    assert!(status.stdout.contains("10.77.0.12"), "{status:?}");
    let plan = site.sealift("apply -f Clusterfile --dry-run").succeeds().stdout;
    assert!(plan.contains("10.77.0.12"), "{plan}");
    site.has_nodes(&[1]);
    site.sealift(APPLY).succeeds();
    site.has_nodes(&[1, 2]);
    site.shop_answers_a_pod_on(1);

    // A file of the release changes, and a service is stopped.
    let helm = "/var/lib/sealift/my-cluster/rootfs/bin/helm";
    lab.on(2, &format!("echo broken >{helm}; systemctl stop kubelet")).succeeds();
    site.sealift("status").fails(1, &[]);
    site.sealift(APPLY).succeeds();
    lab.on(2, &format!("{helm} version | grep Version; systemctl is-active kubelet")).succeeds();
    site.sealift("status").succeeds();

    // It is reinstalled under its old name and address, and so has a new host key.
    let known = fs::read(lab.known_hosts()).unwrap();
    lab.hosts(&["reinstall", "2"]).succeeds();
    fs::write(lab.known_hosts(), known).unwrap();
    let apply = |more: &str| {
        let line = format!("{APPLY} --user ops --known-hosts {} {more}", lab.known_hosts());
        let mut command = lab.program(user, env!("CARGO_BIN_EXE_sealift"));
        Ran::of(command.args(words(&line)).env("SEALIFT_PASSWD", Lab::OPS_PASSWORD))
    };
    let print = "ssh-keygen -lf /etc/ssh/ssh_host_ed25519_key.pub | cut -d' ' -f2";
    let accept =
        format!("--accept-host-key 10.77.0.12={}", lab.on(2, print).succeeds().stdout.trim());
    apply("").fails(1, &[&accept]);
    // sshd logs the user's name with any attempt to log in.
    let attempts = || lab.on(2, "journalctl -u ssh | grep -cw ops || true").succeeds().stdout;
    assert_eq!(attempts(), "0\n");
    apply(&accept).succeeds();
    assert_ne!(attempts(), "0\n");
    site.has_nodes(&[1, 2]);
    site.shop_answers_a_pod_on(2);
}

#[test]
#[ignore = "needs root and the lab"]
fn slow_join_depends_on_no_lost_worker_and_sees_its_own_node_deleted() {
    let site = Site::up(4);
    let lab = &site.lab;
    site.sealift("run shop:v1 --masters 10.77.0.11 --nodes 10.77.0.12").succeeds();

    // A worker's Node is deleted and its machine is off. All tokens are gone too, as after a day.
    lab.hosts(&["stop", "2"]).succeeds();
    site.kubectl("delete node host2");
    site.kubectl(
        "-n kube-system delete secrets --field-selector type=bootstrap.kubernetes.io/token",
    );
    assert_warns_of(&site.sealift("join --nodes 10.77.0.13").succeeds(), "host2");
    site.has_nodes(&[1, 3]);

    // The machine is back, but lets nobody in. Something deletes each new Node after a second.
    lab.hosts(&["start", "2"]).succeeds();
    lab.on(2, "rm /root/.ssh/authorized_keys; systemctl stop kubelet").succeeds();
    site.kubectl("delete node host2 --ignore-not-found");
    let controller = "kubectl get nodes --watch-only --output-watch-events --no-headers |
        while read -r event name _; do
            if [ $event = ADDED ]; then sleep 1; kubectl delete node $name; fi
        done";
    let start = format!(
        "cat >/root/controller <<'END'\n{controller}\nEND
        systemd-run --unit controller -E HOME=/root bash /root/controller"
    );
    lab.on(1, &start).succeeds();
    site.sealift("join --nodes 10.77.0.14").fails(1, &["host4", "deleted", "cloud"]);

    lab.on(1, "systemctl stop controller").succeeds();
    assert_warns_of(&site.sealift("join --nodes 10.77.0.14").succeeds(), "host2");
    site.has_nodes(&[1, 3, 4]);
}

#[test]
#[ignore = "needs root and the lab"]
fn slow_hosts_leave_only_when_asked_and_other_clusters_keep_theirs() {
    let site = Site::up(3);
    let Site { lab, user, .. } = &site;
    site.sealift("run shop:v1 --masters 10.77.0.11 --nodes 10.77.0.12").succeeds();

    site.write_clusterfile(&[1], &[], "");
    assert_warns_of(&site.sealift("apply -f Clusterfile --yes").succeeds(), "10.77.0.12");
    site.has_nodes(&[1, 2]);

    user.write("other/Kubefile", "FROM scratch\nCOPY Kubefile .\n");
    user.sealift(&["build", "-f", "other/Kubefile", "-t", "other:v1", "other"]).succeeds();
    site.sealift("run other:v1 --cluster other --masters 10.77.0.13").succeeds();
    let others = site.traces(3);
    site.write_clusterfile(&[1], &[2, 3], "");
    for line in ["apply -f Clusterfile --yes", "join --nodes 10.77.0.13 --yes"] {
        site.sealift(line).fails(1, &["10.77.0.13", "cluster other"]);
    }
    site.is_as_before(3, &others);

    // An operator who knows only one address can carry on.
    let newcomer = site.newcomer();
    let hostnames = "exec --via 10.77.0.11 --roles node hostname";
    let ran = lab.as_root(&newcomer, &words(hostnames)).succeeds();
    assert!(ran.stdout.contains("host2") && !ran.stdout.contains("host1"), "{ran:?}");
    lab.as_root(&newcomer, &words("delete --via 10.77.0.11 --nodes 10.77.0.12 --yes")).succeeds();
    site.has_nodes(&[1]);
    // The first operator's cache is now out of date, and must not bring the worker back.
    site.sealift("run shop:v1 --masters 10.77.0.11").fails(0, &["no Node to run on"]);
    site.has_nodes(&[1]);

    site.sealift("join --nodes 10.77.0.12").succeeds();
    site.write_clusterfile(&[1], &[], "");
    site.sealift("apply -f Clusterfile --remove-hosts --yes").succeeds();
    site.has_nodes(&[1]);
}

#[track_caller]
fn assert_warns_of(ran: &Ran, name: &str) {
    let warns = |line: &str| line.starts_with("warning:") && line.contains(name);
    assert!(ran.stderr.lines().any(warns), "no warning of {name} in:\n{}", ran.stderr);
}
