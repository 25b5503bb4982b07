//! The delta copy, from `sealift stage` to real hosts.

use std::process::Stdio;
use std::time::{Duration, Instant};

use serde_json::Value;

use crate::support::{Ran, STAGED, Site};

const ONE: &str = "--masters 10.77.0.11";
const THREE: &str = "--masters 10.77.0.11,10.77.0.12 --nodes 10.77.0.13";

/// What was sent for files, sealift's own program apart.
fn sent(host: &Value) -> u64 {
    host["sentBytes"].as_u64().unwrap() - host["programBytes"].as_u64().unwrap()
}

/// With sealift's program on the hosts already, so that only files are counted and timed.
fn site(hosts: u8) -> Site {
    let site = Site::up(hosts);
    site.build("a:0", "echo 0 >version");
    site.stage(&format!("a:0 {}", if hosts == 1 { ONE } else { THREE }));
    site
}

#[track_caller]
fn wait_until_sent(site: &Site, bytes: u64) {
    let (start, before) = (Instant::now(), site.lab.sent());
    while site.lab.sent() < before + bytes {
        assert!(start.elapsed() < Duration::from_secs(120), "the copy does not get going");
    }
}

#[test]
#[ignore = "needs root and the lab"]
fn only_what_a_host_lacks_is_sent() {
    let site = site(1);
    site.build("a:1", "head -c 20M /dev/urandom >noise; head -c 3M /dev/urandom | base64 >text");
    assert!(sent(&site.stage(&format!("a:1 {ONE}"))[0]) > 23 << 20);
    let again = &site.stage(&format!("a:1 {ONE}"))[0];
    assert_eq!((sent(again), &again["changed"]), (0, &Value::Bool(false)));

    // No chunk of the text stays the same, so only a patch can make it small.
    site.build("a:2", "{ echo more; cat noise; } >renamed; rm noise; sed -i '0~40s/^./!/' text");
    let ran = site.lab.as_root(&site.user, &["stage", "a:2", "--masters", "10.77.0.11"]);
    ran.fails(0, &["sent ", " for 25.2 MB, saved 9"]);
    site.assert_staged(1);

    // From a store that has never seen what the host holds.
    std::fs::remove_dir_all(site.user.home()).unwrap();
    site.build("a:3", "echo end >>renamed");
    assert!(sent(&site.stage(&format!("a:3 {ONE}"))[0]) < 400_000);
    site.assert_staged(1);
    let releases = site.lab.on(1, &format!("ls -d {STAGED}/../*/ | wc -l"));
    assert_eq!(releases.succeeds().stdout, "1\n");
}

#[test]
#[ignore = "needs root and the lab"]
fn damage_on_the_host_in_the_cache_or_in_the_store_never_gives_a_wrong_file() {
    let site = site(1);
    site.build("a:1", "head -c 1M /dev/urandom | base64 >text");
    site.stage(&format!("a:1 {ONE}"));
    let spoil = format!(
        "cd {STAGED}; touch -r text /time; printf '#' | dd of=text conv=notrunc; touch -r /time text
         printf '#' | dd of=$(echo /var/lib/sealift/*/programs/*/sealift) conv=notrunc"
    );
    site.lab.on(1, &spoil).succeeds();
    let mended = &site.stage(&format!("a:1 {ONE}"))[0];
    assert!(mended["sentFiles"] == 1 && mended["programBytes"] != 0, "{mended}");
    site.assert_staged(1);

    site.build("a:2", "sed -i '0~40s/^./!/' text");
    for name in ["a:2", "a:1"] {
        site.stage(&format!("{name} {ONE}"));
    }
    site.shell("truncate -s -9 $SEALIFT_HOME/store/cache/patches/*");
    Ran::of(&mut site.command(&format!("a:2 {ONE}")))
        .fails(0, &["sending 1 damaged file(s) again"]);
    site.assert_staged(1);

    site.build("a:3", "head -c 5M /dev/urandom >noise");
    site.shell("cd $SEALIFT_HOME/store/blobs/sha256; echo damage | dd of=$(ls -S | sed -n 1p) bs=1M seek=1 conv=notrunc");
    Ran::of(&mut site.command(&format!("a:3 {ONE}"))).fails(1, &["noise does not match", "fsck"]);
    site.lab.on(1, &format!("test -e {STAGED}/text -a ! -e {STAGED}/noise")).succeeds();
}

#[test]
#[ignore = "needs root and the lab"]
fn too_little_space_is_found_before_the_files_are_sent() {
    let site = site(1);
    site.build("a:1", "truncate -s 400M large; head -c 20M /dev/urandom >noise");
    site.lab.on(1, "mkdir /small; mount -t tmpfs -o size=300m,mode=755 tmpfs /small").succeeds();
    let ran = Ran::of(&mut site.command(&format!("a:1 {ONE} --data-root /small")));
    ran.fails(1, &["10.77.0.11", "too little space", "/small/my-cluster has"]);
    site.lab.on(1, "test -z \"$(find /small -name large -o -name staged)\"").succeeds();
}

#[test]
#[ignore = "needs root and the lab"]
fn a_copy_goes_on_after_a_lost_connection_and_after_a_power_cut() {
    let site = site(1);
    site.lab.hosts(&["rate", "100mbit"]).succeeds();
    site.build("a:1", "for name in a b c; do head -c 16M /dev/urandom >$name; done");
    let mut command = site.command(&format!("a:1 {ONE}"));
    let copy = command.stdout(Stdio::null()).stderr(Stdio::piped()).spawn().unwrap();
    wait_until_sent(&site, 20 << 20);
    site.lab.on(1, "kill -KILL $(pgrep -P $(systemctl show -P MainPID ssh))").succeeds();
    let output = copy.wait_with_output().unwrap();
    let said = String::from_utf8_lossy(&output.stderr);
    assert!(output.status.success() && said.contains("connecting again"), "{said}");
    site.assert_staged(1);

    site.build("a:2", "for name in a b c; do head -c 16M /dev/urandom >$name; done");
    let mut copy = site.command(&format!("a:2 {ONE}")).stderr(Stdio::null()).spawn().unwrap();
    let begun = "ls /var/lib/sealift/my-cluster/incoming/base/*/b";
    site.lab.on(1, &format!("timeout 120 sh -c 'until {begun}; do sleep 0.02; done'")).succeeds();
    copy.kill().and_then(|()| copy.wait()).unwrap();
    for command in ["stop", "start"] {
        site.lab.hosts(&[command, "1"]).succeeds();
    }
    assert!(sent(&site.stage(&format!("a:2 {ONE}"))[0]) < 33 << 20);
    site.assert_staged(1);
}

#[test]
#[ignore = "needs root and the lab"]
fn hosts_pass_data_on_where_they_can_reach_each_other() {
    let site = site(3);
    let copy = |name: &str| {
        site.build(name, "head -c 24M /dev/urandom >noise");
        let hosts = site.stage(&format!("{name} {THREE}"));
        (1..=3).for_each(|host| site.assert_staged(host));
        hosts.iter().map(sent).sum::<u64>() >> 20
    };
    assert!(copy("a:1") < 2 * 24);
    site.lab.eventually(1, "! ss -ltnp | grep sealift");
    for host in 1..=3 {
        site.lab.on(host, "iptables -A INPUT -p tcp ! -s 10.77.0.1 -j DROP").succeeds();
    }
    assert_eq!(copy("a:2"), 3 * 24);
}

#[test]
#[ignore = "needs root and the lab"]
fn hosts_get_sealift_from_each_other_and_run_no_copy_that_is_wrong() {
    let site = Site::up(3);
    site.build("a:1", "echo 1 >version");
    let uploads = || {
        let hosts = site.stage(&format!("a:1 {THREE}"));
        (1..=3).for_each(|host| site.assert_staged(host));
        hosts.iter().filter(|host| host["programBytes"] != 0).count()
    };
    // A second upload starts if the first is slow.
    assert!(uploads() < 3);
    site.lab.eventually(1, "! ss -ltnp | grep sealift");

    // What these two fetch is another program.
    let forged = r#"cd /usr/local/bin; echo '#!/bin/sh
        case $2 in */dev/tcp/*) echo touch /forged ;; *) exec /bin/bash "$@" ;; esac' >bash; chmod +x bash"#;
    for host in [2, 3] {
        site.lab.on(host, &format!("rm -r /var/lib/sealift; {forged}")).succeeds();
    }
    assert_eq!(uploads(), 2);
    for host in [2, 3] {
        let blocked = "iptables -A OUTPUT -p tcp ! -d 10.77.0.1 -j DROP";
        site.lab
            .on(
                host,
                &format!(
                    "test ! -e /forged; rm -r /var/lib/sealift /usr/local/bin/bash; {blocked}"
                ),
            )
            .succeeds();
    }
    assert_eq!(uploads(), 2);
}

#[test]
#[ignore = "needs root and the lab"]
fn a_slow_host_and_a_silent_one_hold_up_no_other() {
    let site = site(3);
    site.build("a:1", "head -c 40M /dev/urandom >noise");
    site.shell("tc qdisc add dev host1 root tbf rate 500kbit burst 32kb latency 100ms");
    site.lab.on(3, "iptables -A INPUT -p tcp --dport 2200 -j DROP").succeeds();
    let mut command = site.command(&format!("a:1 {THREE},10.77.0.13:2200"));
    let mut copy = command.stderr(Stdio::null()).spawn().unwrap();
    for host in [2, 3] {
        site.lab.eventually(host, &format!("test -e {STAGED}/noise"));
        site.assert_staged(host);
    }
    site.lab.on(1, &format!("test ! -e {STAGED}/noise")).succeeds();
    copy.kill().and_then(|()| copy.wait()).unwrap();
}

#[test]
#[ignore = "needs root and the lab"]
fn a_host_that_cannot_run_the_program_gets_whole_files() {
    let site = Site::up(1);
    let noexec = "mkdir /var/lib/sealift; mount -t tmpfs -o noexec,mode=755 tmpfs /var/lib/sealift";
    site.lab.on(1, noexec).succeeds();
    site.build("a:1", "head -c 3M /dev/urandom >noise; touch 'an empty file'");
    Ran::of(&mut site.command(&format!("a:1 {ONE}"))).fails(0, &["cannot run sealift"]);
    site.assert_staged(1);

    site.sshd(2200, "");
    site.build("a:2", "mv noise renamed; head -c 5M /dev/urandom >new");
    let without_sftp = &site.stage(&format!("a:2 {ONE}:2200"))[0];
    assert_eq!((sent(without_sftp), &without_sftp["program"]), (5 << 20, &Value::Null));
    site.assert_staged(1);
    assert_eq!(site.stage(&format!("a:2 {ONE}"))[0]["changed"], false);

    site.sshd(2201, "Subsystem sftp internal-sftp -R");
    site.build("a:3", "head -c 1M /dev/urandom >new");
    site.stage(&format!("a:3 {ONE}:2201"));
    site.assert_staged(1);
}
