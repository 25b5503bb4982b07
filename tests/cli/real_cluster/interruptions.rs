//! Commands that are killed, or that fail on one host.

use std::collections::HashSet;
use std::io::{BufRead, BufReader};
use std::process::Stdio;
use std::time::Duration;

use super::{Site, words};

impl Site {
    /// Runs `line` again and again, each time killing it in the first step that it was not yet
    /// killed in, until it finishes. Returns those steps.
    #[track_caller]
    fn kill_at_each_step(&self, line: &str) -> HashSet<String> {
        let mut killed_in = HashSet::new();
        loop {
            let mut command = self.lab.command_as_root(&self.user, &words(line));
            command.arg("--json").stdout(Stdio::null()).stderr(Stdio::piped());
            let mut child = command.spawn().unwrap();
            let mut events = BufReader::new(child.stderr.take().unwrap()).lines();
            let mut log = String::new();
            let step = events.by_ref().map(Result::unwrap).find_map(|line| {
                log = format!("{log}{line}\n");
                let event: serde_json::Value = serde_json::from_str(&line).unwrap();
                let step = format!("{} {}", event["subject"], event["title"]);
                (event["event"] == "started" && !killed_in.contains(&step)).then_some(step)
            });
            let Some(step) = step else {
                // Killed between forgetting the cluster and exiting, it had finished.
                let is_gone = line.starts_with("delete --all")
                    && !killed_in.is_empty()
                    && log.contains("there is no cluster");
                let status = child.wait().unwrap();
                assert!(status.success() || is_gone, "after kills in {killed_in:#?}\n{log}");
                return killed_in;
            };
            // Any moment must do. This one is usually after the host has begun the step's work.
            std::thread::sleep(Duration::from_millis(100));
            child.kill().unwrap();
            child.wait().unwrap();
            killed_in.insert(step);
        }
    }
}

#[test]
#[ignore = "needs root and the lab"]
fn slow_run_join_and_delete_finish_after_a_kill_at_each_step() {
    let site = Site::up(3);
    let bare = [1, 2, 3].map(|host| site.traces(host));
    for (line, nodes) in [
        ("run shop:v1 --masters 10.77.0.11 --nodes 10.77.0.12", &[1, 2][..]),
        ("join --masters 10.77.0.13", &[1, 2, 3]),
        ("delete --masters 10.77.0.13 --yes", &[1, 2]),
    ] {
        let steps = site.kill_at_each_step(line);
        assert!(steps.len() >= 3, "{line}: {steps:?}");
        site.has_nodes(nodes);
    }
    site.shop_answers_a_pod_on(1);

    site.kill_at_each_step("delete --all --yes");
    for (host, bare) in (1..).zip(&bare) {
        site.is_as_before(host, bare);
    }
}

#[test]
#[ignore = "needs root and the lab"]
fn slow_a_failed_worker_undoes_no_other_and_delete_removes_only_ours() {
    let site = Site::up(3);
    let lab = &site.lab;
    // The user's own: firewall rules, and a data disk below the kubelet's folder.
    let disk = "/var/lib/kubelet/disk";
    for host in 1..=3 {
        let script = format!(
            "iptables -N SITE; iptables -A SITE -p tcp --dport 23 -j DROP; iptables -A INPUT -j SITE
            iptables -t nat -A POSTROUTING -s 192.0.2.0/24 -j MASQUERADE
            mkdir -p {disk}; mount -t tmpfs disk {disk}; echo precious >{disk}/data"
        );
        lab.on(host, &script).succeeds();
    }
    // This rule lets the checks pass, and stops the third host halfway.
    lab.on(3, "iptables -A OUTPUT -d 10.77.0.11 -p tcp -j REJECT").succeeds();
    let before = [1, 2, 3].map(|host| site.traces(host));

    let run = "run shop:v1 --masters 10.77.0.11 --nodes 10.77.0.12,10.77.0.13";
    site.sealift(run).fails(1, &["10.77.0.13"]);
    site.has_nodes(&[1, 2]);
    site.shop_answers_a_pod_on(1);
    lab.on(3, "systemctl is-active containerd").succeeds();

    site.sealift("delete --nodes 10.77.0.13 --yes").succeeds();
    site.is_as_before(3, &before[2]);
    site.has_nodes(&[1, 2]);

    site.sealift("delete --all --yes").succeeds();
    for (host, before) in (1..).zip(&before) {
        site.is_as_before(host, before);
        assert_eq!(lab.on(host, &format!("cat {disk}/data")).succeeds().stdout, "precious\n");
    }
}
