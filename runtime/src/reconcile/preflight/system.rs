//! A host's own defences and settings, against what a Node needs. sealift never switches one off.

use sealift_image::Result;

use crate::distribution::Distribution;
use crate::distribution::traffic::traffic;
use crate::host::facts::Facts;
use crate::host::finding::Finding;
use crate::host::firewall::Firewall;
use crate::reconcile::observe::state::ObservedHost;
use crate::state::member::Member;
use crate::state::record::Record;

/// etcd's own advice is for the 99th percentile, so a mean above it is surely too slow.
const MAX_SYNC_MICROSECONDS: u64 = 10_000;
/// The C library, and so the kubelet, passes over any more.
const MAX_NAMESERVERS: usize = 3;

/// Those that are on, and that sealift does not open.
pub(super) fn firewalls(
    record: &Record,
    distribution: &dyn Distribution,
    member: &Member,
    facts: &Facts,
) -> Result<Vec<Finding>> {
    let mut findings = Vec::new();
    let all = [
        ("firewalld", Firewall::Firewalld, facts.runs("firewalld")),
        ("ufw", Firewall::Ufw, facts.system.runs_ufw),
    ];
    for (name, firewall, is_on) in all {
        let can_open = facts.system.firewalls().contains(&firewall);
        if !is_on || (can_open && record.manages_firewall()) {
            continue;
        }
        let mut commands = traffic(record, distribution, member)?.rules(firewall).commands();
        if firewall == Firewall::Firewalld {
            let pods = distribution.networks()?.pods;
            commands
                .extend(pods.iter().map(|it| {
                    format!("firewall-cmd --permanent --zone=trusted --add-source={it}")
                }));
            commands.push("firewall-cmd --reload".into());
        }
        let way = if can_open {
            "set spec.firewall to manage, or run"
        } else {
            "sealift opens only firewalld 0.9 and later; run"
        };
        let remedy = format!("{way}:\n{}", commands.join("\n"));
        findings.push(Finding::warning(
            name,
            format!("{name} is on, and may block the cluster"),
            &remedy,
        ));
    }
    Ok(findings)
}

pub(super) fn selinux(record: &Record, member: &Member, host: &ObservedHost) -> Option<Finding> {
    let system = &host.facts.system;
    let selinux = system.selinux?;
    if !record.manages_selinux() {
        let problem = "SELinux enforces, and keeps the cluster's units from starting unless their programs are labelled";
        return (selinux.enforcing && !host.facts.joined)
            .then(|| Finding::warning("selinux", problem.into(), "set spec.selinux to manage"));
    }
    let needs_policy = record.kubernetes.is_some()
        && !host.facts.joined
        && (member.confines_containers || !selinux.enforcing);
    let missing = [
        ("policycoreutils", !selinux.has_tools),
        ("container-selinux", needs_policy && !selinux.has_container_policy),
    ];
    let missing: Vec<&str> =
        missing.into_iter().filter(|(_, lacks)| *lacks).map(|(name, _)| name).collect();
    let (finding, mode) = match selinux.enforcing {
        true => (Finding::error as fn(_, _, &str) -> _, "enforces"),
        false => (Finding::warning as fn(_, _, &str) -> _, "could not be set to enforce"),
    };
    // They are looked for again once the packages are installed.
    (!missing.is_empty() && !host.lacks_packages()).then(|| {
        let problem = format!("SELinux {mode}, and the host lacks {}", missing.join(" and "));
        finding("selinux", problem, &system.os.remedy_for_missing(&missing))
    })
}

pub(super) fn settings(facts: &Facts) -> Vec<Finding> {
    let (system, mut findings) = (&facts.system, Vec::new());
    let mut warn = |check, problem: String, remedy: &str| {
        findings.push(Finding::warning(check, problem, remedy))
    };
    if facts.runs("fapolicyd") {
        let remedy = "in /etc/fapolicyd/rules.d, allow programs in dataRoot, /opt/cni/bin and containerd's folder";
        warn("fapolicyd", "fapolicyd is on, and may refuse the cluster's programs".into(), remedy);
    }
    if let Some(mean) = system.sync_microseconds.filter(|mean| *mean > MAX_SYNC_MICROSECONDS) {
        let problem = format!(
            "a synced write takes {} ms where etcd's data will be, and etcd loses its leader above 10 ms",
            mean / 1000
        );
        warn("disk", problem, "put spec.folders.etcd on a faster disk, or one of its own");
    }
    for (name, least, has) in system.low_inotify_limits().filter(|_| !system.can_raise_inotify) {
        let problem =
            format!("fs.inotify.{name} is {has}, so pods may fail with \"too many open files\"");
        warn(
            "inotify",
            problem,
            &format!("raise it to {least} on the machine that this host runs in"),
        );
    }
    let nameservers = &system.pod_nameservers;
    if nameservers.iter().any(|it| it.is_loopback())
        && !nameservers.iter().all(|it| it.is_loopback())
    {
        let problem =
            "its resolv.conf names a server on loopback, where CoreDNS would ask itself, and exit";
        warn(
            "resolver",
            problem.into(),
            "take that out, or set resolvConf in a KubeletConfiguration to a file without it",
        );
    }
    if nameservers.len() > MAX_NAMESERVERS {
        let problem = format!(
            "it has {} name servers, and pods get only the first {MAX_NAMESERVERS}",
            nameservers.len()
        );
        warn("resolver", problem, "put those that matter first");
    }
    if system.has_silent_resolver {
        let problem =
            "its name servers do not answer, so each lookup of an outside name waits for seconds";
        warn("resolver", problem.into(), "name a server that answers in /etc/resolv.conf, or none");
    }
    if system.lacks_localhost {
        warn(
            "resolver",
            "it cannot look up localhost".into(),
            "add `127.0.0.1 localhost` to /etc/hosts",
        );
    }
    findings
}
