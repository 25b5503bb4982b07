//! Starting RKE2's unit, which itself would wait for ever.

use std::collections::BTreeSet;
use std::thread::sleep;
use std::time::{Duration, Instant};

use sealift_image::report::waiting_for;
use sealift_image::{Error, Result};
use sealift_transfer::Command;

use crate::agent::node::LocalNode;
use crate::host::logs::last_lines;
use crate::host::profile::RKE2_DATA;
use crate::state::clock::now;

const START_TIMEOUT: Duration = Duration::from_secs(900);
/// How often the log may tell of one trouble before it counts as lasting.
const REPEATS: usize = 6;

/// Whether the unit is up, and so is a kubelet that the API lets in. Its being up proves neither.
pub(super) fn serves(node: &LocalNode) -> Result<bool> {
    let is_kubelet =
        |binary: &str| binary.contains("/rke2/data/") && binary.ends_with("/bin/kubelet");
    let ready = Command::new(format!("{RKE2_DATA}/bin/kubectl"))
        .arg(format!("--kubeconfig={RKE2_DATA}/agent/kubelet.kubeconfig"))
        .args(["--request-timeout=5s", "get", "--raw", "/readyz"]);
    Ok(node.systemd.succeeds(&["is-active", "-q", node.kubelet.unit])?
        && !node.processes(is_kubelet)?.is_empty()
        && node.machine.try_run(ready)?.status == 0)
}

/// Starts it anew, and waits until it serves.
pub(super) fn restart(node: &LocalNode) -> Result<()> {
    let (systemd, unit) = (node.systemd, node.kubelet.unit);
    systemd.run(&["stop", unit])?;
    systemd.reset_failed(unit)?;
    let (start, since) = (Instant::now(), format!("--since=@{}", now()));
    systemd.run(&["start", "--no-block", unit])?;
    waiting_for(format_args!("{unit} and its kubelet"));
    while !serves(node)? {
        let log = systemd.journal(&[&since, "-u", unit]);
        let why = if systemd.properties(unit)?.restarts >= 3 {
            "keeps exiting"
        } else if log.matches("Kubelet exited").count() >= REPEATS {
            "has a kubelet that keeps exiting"
        } else if log.matches("Node password rejected").count() >= REPEATS {
            "is refused: another machine joined under this name; delete its Secret NAME.node-password.rke2 in kube-system"
        } else if start.elapsed() > START_TIMEOUT {
            "is not up after 15 minutes"
        } else {
            sleep(Duration::from_secs(1));
            continue;
        };
        return Err(Error::failed(format!("{unit} {why}")).with_output(explain(node, &log)));
    }
    Ok(())
}

/// The lines that tell most.
fn explain(node: &LocalNode, log: &str) -> String {
    let mut told = BTreeSet::new();
    let tells = |line: &&str| {
        ["fatal", "waiting", "failed", "error"].iter().any(|it| line.to_lowercase().contains(it))
    };
    let own = log.lines().filter(tells).map(|line| {
        line.strip_prefix("time=\"")
            .and_then(|it| it.split_once("\" "))
            .map_or(line, |(_, rest)| rest)
    });
    let containerd = node.tail(format!("{RKE2_DATA}/agent/containerd/containerd.log"), 20);
    let is_fatal = |line: &&str| line.starts_with("containerd:") || line.contains("level=fatal");
    [
        last_lines(own.filter(|line| told.insert(*line)), 8),
        last_lines(containerd.lines().filter(is_fatal), 1),
        node.kubelet_errors("", 3),
        node.restarted_containers(),
    ]
    .concat()
}
