//! One host's facts against what the distribution needs, whatever the rest of the cluster is.

use sealift_image::report::Size;

use crate::host::facts::{Facts, Requirements};
use crate::host::finding::Finding;

/// Room for the images that a host unpacks and for its logs, at the least.
const WORKING_SPACE: u64 = 1 << 30;

pub(super) fn machine(facts: &Facts, requirements: &Requirements) -> Vec<Finding> {
    let mut findings = Vec::new();
    let mut error = |check, problem: String, remedy: &str| {
        findings.push(Finding::error(check, problem, remedy))
    };
    if !facts.systemd {
        error("systemd", "it does not run systemd".into(), "use a host that does");
    }
    let mut numbers =
        facts.kernel.split(|c: char| !c.is_ascii_digit()).map_while(|n| n.parse::<u32>().ok());
    if numbers.next().zip(numbers.next()).is_some_and(|version| version < (4, 18)) {
        error(
            "kernel",
            format!("its kernel {} is too old", facts.kernel),
            "boot Linux 4.18 or later",
        );
    }
    if !facts.missing_modules.is_empty() {
        let problem = format!("its kernel lacks {}", facts.missing_modules.join(" and "));
        error("kernel", problem, "install the modules of the running kernel");
    }
    let controllers = ["cpu", "cpuset", "memory", "pids"].into_iter();
    let off: Vec<&str> =
        controllers.filter(|wanted| facts.controllers.iter().all(|has| has != wanted)).collect();
    if !off.is_empty() {
        let remedy = &facts
            .system
            .os
            .remedy_by_kernel_argument(&format!("cgroup_enable={}", off.join(" cgroup_enable=")));
        error("cgroups", format!("its cgroup controllers lack {}", off.join(" and ")), remedy);
    }
    if !facts.missing_programs.is_empty() {
        let problem = format!(
            "it lacks the programs {}",
            facts.missing_programs.join(", ").replace('|', " or ")
        );
        error("programs", problem, &facts.system.os.remedy_for_missing(&facts.missing_programs));
    }
    let overrule = |check| {
        format!(
            "add more, or list {check} in the InitConfiguration's nodeRegistration.ignorePreflightErrors"
        )
    };
    if facts.cpus < requirements.cpus {
        error(
            "cpu",
            format!("it has {} CPU, and needs {}", facts.cpus, requirements.cpus),
            &overrule("NumCPU"),
        );
    }
    if facts.memory < requirements.memory {
        error(
            "memory",
            format!(
                "it has {} of memory, and needs {}",
                Size(facts.memory),
                Size(requirements.memory)
            ),
            &overrule("Mem"),
        );
    }
    let remedy = "make room, or set spec.folders in the Clusterfile";
    for (folder, space) in
        requirements.folders.iter().filter_map(|folder| Some((folder, facts.space.get(folder)?)))
    {
        if space.free < WORKING_SPACE {
            let problem = format!(
                "{folder} has {} free, and needs {}",
                Size(space.free),
                Size(WORKING_SPACE)
            );
            findings.push(Finding::error("space", problem, remedy));
        } else if space.free < space.size / 10 {
            let problem = format!(
                "the disk of {folder} is over 90% full, and at 95% the kubelet evicts pods"
            );
            findings.push(Finding::warning("space", problem, remedy));
        }
    }
    findings
}

pub(super) fn earlier_installs(facts: &Facts, requirements: &Requirements) -> Vec<Finding> {
    let conflicting_units =
        requirements.conflicting_units.iter().copied().filter(|unit| facts.runs(unit));
    let units = requirements
        .units
        .iter()
        .copied()
        .filter(|unit| facts.units.contains_key(*unit))
        .chain(conflicting_units);
    let traces: Vec<String> =
        units.map(|unit| format!("{unit}.service")).chain(facts.leftovers.clone()).collect();
    if !traces.is_empty() {
        return vec![Finding::error(
            "leftovers",
            format!(
                "it has a cluster or a container runtime that sealift did not install: {}",
                traces.join(", ")
            ),
            "sealift removes only its own; uninstall that with the tool that made it, and remove what is listed. `sealift adopt` takes over a running cluster, and containerRuntime.endpoint uses a host's runtime",
        )];
    }
    let taken: Vec<String> = requirements
        .ports
        .iter()
        .filter(|port| facts.ports.contains(port))
        .map(u16::to_string)
        .collect();
    let problem = format!("another program listens on port {}", taken.join(", "));
    (!taken.is_empty())
        .then(|| Finding::error("ports", problem, "stop it; `ss -ltnp` shows which"))
        .into_iter()
        .collect()
}
