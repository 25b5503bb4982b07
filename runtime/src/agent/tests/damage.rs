//! Hosts whose state is damaged, or whose files the user has changed since the install.

use std::fs;

use super::host::{Entry, TestHost, differences};
use super::life::{self, DROPPED, Event, ROOT, STATIC_POD, SYSCTL, UNIT};

fn run(host: &TestHost, events: impl IntoIterator<Item = Event>) {
    let machine = host.machine(&host.native(None));
    events.into_iter().for_each(|event| event.happen(&machine).unwrap());
}

fn installed() -> TestHost {
    let host = TestHost::new();
    host.write(SYSCTL, "the user's");
    run(&host, life::install());
    host
}

fn files(host: &TestHost) -> Vec<String> {
    let files = host.entries().into_iter().filter(|(_, it)| !matches!(it, Entry::Directory(_)));
    files.map(|(path, _)| path.display().to_string()).collect()
}

#[test]
fn a_wipe_finds_our_files_though_their_list_or_a_marker_is_damaged() {
    for (path, content) in [
        ("owned", Some("")),
        ("owned", Some("\0\0garbage")),
        ("owned", None),
        ("parts/pod", Some("")),
    ] {
        let (host, path) = (installed(), format!("/etc/sealift/{path}"));
        content
            .map_or_else(|| fs::remove_file(host.path(&path)).unwrap(), |it| host.write(&path, it));
        run(&host, [life::wipe()]);
        assert_eq!(files(&host), ["/etc/hosts", SYSCTL], "{path}");
        assert_eq!(fs::read_to_string(host.path(SYSCTL)).unwrap(), "the user's");
        assert!(host.commands.lock().unwrap().contains(&"systemctl stop sealift-node".into()));
    }
}

#[test]
fn without_the_list_of_the_users_files_a_wipe_names_what_it_cannot_empty() {
    let host = TestHost::new();
    host.write("/var/lib/etcd/mine", "precious");
    run(&host, life::install());
    fs::remove_file(host.path("/etc/sealift/found")).unwrap();
    run(&host, [life::wipe()]);
    assert!(
        host.path("/var/lib/etcd/mine").exists() && host.warned_of("/var/lib/etcd is not emptied")
    );
    assert!(!host.path("/var/lib/kubelet").exists() && !host.path(UNIT).exists());
}

#[test]
fn what_the_user_puts_in_a_symlinks_place_or_the_clusters_directory_stays() {
    let host = installed();
    let later =
        ["/root/.kube/config".into(), format!("{ROOT}/notes"), format!("{ROOT}/state/notes")];
    fs::remove_file(host.path(&later[0])).unwrap();
    later.iter().for_each(|path| host.write(path, "precious"));
    run(&host, [life::configure(2), life::wipe()]);
    assert_eq!(files(&host)[2..], later);
    assert!(host.warned_of("/srv/shop stays"));
}

#[test]
fn a_users_file_in_the_way_refuses_the_claim_before_any_change() {
    let host = TestHost::new();
    host.write(format!("{ROOT}/rootfs/mine"), "precious");
    let (before, machine) = (host.entries(), host.machine(&host.native(None)));
    let error = life::install()[0].happen(&machine).unwrap_err();
    assert_eq!(
        error.message(),
        "the cluster needs the path /srv/shop/rootfs, and something else is there"
    );
    assert_eq!(host.entries(), before);
}

#[test]
fn a_rollback_returns_every_file_that_the_upgrade_changed() {
    let host = TestHost::new();
    host.write(DROPPED, "the user's");
    run(&host, life::install().into_iter().chain([life::begin_upgrade()]));
    let before = host.entries();
    run(&host, [life::configure(2), life::place_pod(2)]);
    assert_eq!(fs::read_to_string(host.path(STATIC_POD)).unwrap(), "pod 2");
    host.write("/etc/kubernetes/manifests/kube-vip.yaml", "the user's");
    run(&host, [Event::RestoreFiles]);
    let changed = differences(&before, &host.entries());
    let paths: Vec<_> = changed.iter().filter_map(|it| it.split('"').nth(1)).collect();
    // These follow the record and not the release, or are bookkeeping, or are the user's.
    let others = [
        "/etc/hosts",
        "/etc/sealift/folders",
        "/etc/sealift/owned",
        "/srv/shop/state/masters",
        "/etc/containerd/certs.d/new",
        "/etc/kubernetes/manifests/kube-vip.yaml",
        "/etc/sealift/parts-before",
    ];
    assert_eq!(paths, others);
}

#[test]
fn a_key_that_became_readable_is_repaired_without_a_restart() {
    let host = installed();
    let before = host.entries();
    host.put(DROPPED, &Entry::File(0o644, fs::read_to_string(host.path(DROPPED)).unwrap()));
    host.commands.lock().unwrap().clear();
    run(&host, [life::configure(1)]);
    assert_eq!(host.entries(), before);
    assert!(!host.commands.lock().unwrap().iter().any(|it| it.contains("restart")));
}

#[test]
fn a_wipe_takes_what_a_killed_run_of_0_1_left_beside_a_file() {
    let host = installed();
    host.write(format!("{DROPPED}.sealift"), "a password");
    run(&host, [life::wipe()]);
    assert_eq!(files(&host), ["/etc/hosts", SYSCTL]);
}

#[test]
fn the_users_own_symlinks_to_kubernetes_stay_on_a_host_that_is_no_node() {
    for list in ["", "garbage"] {
        let host = TestHost::new();
        host.put("/root/.kube/config", &Entry::Symlink("/etc/kubernetes/admin.conf".into()));
        run(&host, life::install().into_iter().take(1));
        host.write("/etc/sealift/owned", list);
        run(&host, [life::wipe()]);
        assert_eq!(files(&host), ["/root/.kube/config"]);
    }
}

#[test]
fn a_wipe_that_had_only_the_receipt_left_removes_the_agent_that_finishes_it() {
    let host = TestHost::new();
    host.write("/etc/sealift/receipt.json", "{}");
    host.write(life::binary(), "sealift");
    run(&host, [life::wipe()]);
    assert!(files(&host).is_empty() && !host.path(ROOT).exists());
}
