//! Hosts that lose power, and agents that stop.

use std::io::{BufRead, BufReader};
use std::process::Stdio;
use std::sync::mpsc;
use std::time::{Duration, Instant};

use super::{Cases, FULL_IMAGE, FULL_SPEC, Fleet, ROOT, UNIT};
use crate::support::{STAGED, noise};

impl Fleet {
    /// Host 1 loses what it has not synced, and boots again.
    #[track_caller]
    fn cut_power(&self) {
        for command in ["cut", "start"] {
            self.lab.hosts(&[command, "1"]).succeeds();
        }
    }
}

#[test]
#[ignore = "needs root, the lab and xfs_io"]
fn a_power_cut_after_a_successful_command_loses_nothing() {
    let fleet = Fleet::up(1);
    (1..=2).for_each(|version| fleet.build(version, FULL_IMAGE));
    fleet.lab.hosts(&["own-disk", "1"]).succeeds();
    // Without a loss here, the rest would prove nothing.
    fleet.on(1, "echo kept >/root/synced; sync -f /root; echo lost >/root/unsynced");
    fleet.cut_power();
    fleet.on(1, "test -s /root/synced -a ! -s /root/unsynced");

    let bare = fleet.traces(1);
    let paths = format!("/etc/sealift /etc/hosts /etc/systemd/system {ROOT}/slots {ROOT}/rootfs/");
    let state = || fleet.tree(1, &paths);
    fleet.write_clusterfile(&[1], &[], FULL_SPEC);
    let mut cases = Cases::default();
    for (line, log) in
        [("run app:1 -f Clusterfile", "ran 1\n"), ("upgrade app:2", "ran 1\nran 2\n")]
    {
        cases.check(line, || {
            fleet.sealift(line).succeeds();
            let before = state();
            fleet.cut_power();
            before.assert_same(&state(), &format!("the power cut after {line}"));
            fleet.on(1, &format!("grep sleep {UNIT}; grep registry.site /etc/hosts"));
            assert_eq!(fleet.on(1, "cat /var/log/command"), log);

            fleet.lab.eventually(1, "systemctl is-active idle");
            fleet.sealift("status --verify").succeeds();
            fleet.sealift("apply").succeeds();
            assert_eq!(fleet.on(1, "cat /var/log/command"), log);
        });
    }
    cases.check("delete", || {
        fleet.sealift("delete --all --yes").succeeds();
        fleet.cut_power();
        bare.assert_same(&fleet.traces(1), "the power cut after delete");
    });
    cases.assert_all_passed();
}

#[test]
#[ignore = "needs root and the lab"]
fn a_frozen_agent_is_reported_and_given_up_and_the_next_stage_finishes() {
    let fleet = Fleet::up(1);
    fleet.user.write("noise", noise("frozen", 12_000_000));
    fleet.build(1, "");
    fleet.build(2, "COPY noise ./");
    fleet.sealift("stage app:1 --masters 10.77.0.11").succeeds();

    // Slow enough to catch the agent in the middle of the copy.
    fleet.lab.hosts(&["rate", "8mbit"]).succeeds();
    let (line, sent) = ("stage app:2 --masters 10.77.0.11 --timeout 50s", fleet.lab.sent());
    let mut stage =
        fleet.command(line).stdout(Stdio::null()).stderr(Stdio::piped()).spawn().unwrap();
    let (sender, lines) = mpsc::channel();
    let stderr = BufReader::new(stage.stderr.take().unwrap());
    std::thread::spawn(move || stderr.lines().try_for_each(|line| sender.send(line.unwrap())));
    while fleet.lab.sent() < sent + 1_000_000 {
        assert!(stage.try_wait().unwrap().is_none(), "{:#?}", Vec::from_iter(&lines));
    }
    fleet.on(1, "kill -STOP $(pgrep -x sealift)");

    let (frozen, mut said, mut warned) = (Instant::now(), Vec::new(), false);
    let ended = loop {
        match lines.recv_timeout(Duration::from_secs(100).saturating_sub(frozen.elapsed())) {
            Ok(line) => {
                let warns = line.contains("warning") && line.contains("10.77.0.11");
                warned |= warns && frozen.elapsed() < Duration::from_secs(60);
                said.push(line);
            }
            Err(why) => break why == mpsc::RecvTimeoutError::Disconnected,
        }
    };
    if !ended {
        stage.kill().unwrap();
    }
    assert_eq!(stage.wait().unwrap().code(), Some(1), "it did not give up: {said:#?}");
    assert!(warned, "no warning within a minute: {said:#?}");

    fleet.lab.hosts(&["rate", "off"]).succeeds();
    fleet.sealift(line).succeeds();
    let sum = fleet.user.shell("sha256sum <noise").succeeds().stdout;
    assert_eq!(fleet.on(1, &format!("sha256sum <{STAGED}/noise")), sum);
}
