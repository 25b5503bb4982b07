//! An operator who is not root on the hosts.

use std::fs;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use super::{Site, words};
use crate::support::Ran;

/// With what a shell would mangle. Its middle is what a leak would show in any quoting.
const PASSWORD: &str = "it's $Kq7zT2pw9Lx \"on\"";
const TELLTALE: &str = "Kq7zT2pw9Lx";

/// The arguments of every process on this machine, which include those of the hosts.
fn process_list() -> String {
    let processes = fs::read_dir("/proc").unwrap().flatten();
    let lines = processes.filter_map(|process| fs::read(process.path().join("cmdline")).ok());
    lines.map(|line| String::from_utf8_lossy(&line).replace('\0', " ") + "\n").collect()
}

#[test]
#[ignore = "needs root and the lab"]
fn slow_an_install_through_sudo_leaves_its_password_nowhere() {
    let site = Site::up(2);
    let Site { lab, user, .. } = &site;
    for host in [1, 2] {
        lab.on(
            host,
            &format!("chpasswd <<'END'\nops:{PASSWORD}\nEND\nrm /root/.ssh/authorized_keys"),
        )
        .succeeds();
    }
    let ssh = serde_json::json!({ "user": "ops", "passwd": PASSWORD });
    site.write_clusterfile(&[1], &[2], &format!("ssh: {ssh}"));

    let (done, mut shown) = (AtomicBool::new(false), String::new());
    let (applied, saw_kubeadm) = std::thread::scope(|scope| {
        let watcher = scope.spawn(|| {
            let mut saw_kubeadm = false;
            while !done.load(Ordering::Relaxed) {
                let list = process_list();
                assert_eq!(list.lines().find(|line| line.contains(TELLTALE)), None);
                saw_kubeadm |= list.contains("kubeadm init");
                std::thread::sleep(Duration::from_millis(20));
            }
            saw_kubeadm
        });
        let applied = lab.sealift(user, &words("apply -f Clusterfile"));
        done.store(true, Ordering::Relaxed);
        (applied, watcher.join().unwrap())
    });
    let applied = applied.succeeds();
    assert!(saw_kubeadm, "the hosts' processes were not in the list");
    site.has_nodes(&[1, 2]);

    let mut bundle = lab.program(user, env!("CARGO_BIN_EXE_sealift"));
    bundle.args(words("support-bundle -o support.tar.gz")).env("SEALIFT_PASSWD", PASSWORD);
    let bundled = Ran::of(&mut bundle).succeeds();
    let content = Ran::of(user.program("tar").args(["-xOf", "support.tar.gz"])).succeeds();
    assert!(content.stdout.contains("kubelet") && !content.stdout.contains("PRIVATE KEY"));
    for ran in [applied, bundled, content] {
        shown += &(ran.stdout + &ran.stderr);
    }
    for host in [1, 2] {
        shown += &lab.on(host, "journalctl --all").succeeds().stdout;
        let folders = "/etc /home /root /run /tmp /var/lib /var/log /var/tmp";
        let search =
            format!("grep -rlsF -D skip --exclude-dir rootfs {TELLTALE} {folders} || true");
        assert_eq!(lab.on(host, &search).succeeds().stdout, "");
    }
    assert_eq!(shown.lines().find(|line| line.contains(TELLTALE)), None);
    Ran::of(user.program("grep").args(["-rlF", TELLTALE]).arg(user.home())).fails(1, &[]);
}
