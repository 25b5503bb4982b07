//! Everything that can be known to be wrong before the first change, for all hosts at once.

mod api_vip;
mod host;
mod system;

use ipnet::IpNet;
use sealift_image::Result;
use sealift_image::report::Size;

use self::host::{earlier_installs, machine};
use super::desired::DesiredState;
use super::observe::state::{ObservedHost, ObservedState};
use crate::distribution::{Distribution, Networks, NodeHost};
use crate::host::config::time_service;
use crate::host::facts::Facts;
use crate::host::finding::{Finding, Severity};
use crate::host::packages::Packages;
use crate::state::hooks;
use crate::state::member::Member;
use crate::state::record::Record;

/// kubeadm's certificates are valid from five minutes before they are made.
const MAX_CLOCK_GAP: u64 = 120;

pub(crate) fn check(
    desired: &DesiredState,
    observed: &ObservedState,
    distribution: Option<&dyn Distribution>,
) -> Result<Vec<Finding>> {
    let record = &desired.record;
    let mut findings = observed.findings.clone();
    for member in record.members.iter().filter(|member| desired.scope.contains(&member.address)) {
        let Some(host) = observed.host(&member.address) else { continue };
        let mut found = ownership(record, host);
        let had = host.receipt.as_ref().filter(|it| it.id == record.id && it.role != member.role);
        found.extend(had.filter(|_| desired.mode.snapshot().is_some()).map(|receipt| {
            Finding::error(
                "cluster",
                format!("it is still set up as a {}, and cannot become a {}", receipt.role, member.role),
                "reinstall it; or, with a backup file at hand, wipe all hosts with `sealift delete --all`",
            )
        }));
        if found.is_empty() {
            found.extend(disks(record, host));
            if let Some(distribution) = distribution.filter(|_| member.readdressing.is_some()) {
                found.extend(overlaps(&host.facts, &distribution.networks()?));
            }
            found.extend(system::selinux(record, member, host));
            if let Packages::Unserved(problem) = &host.packages {
                let remedy = "add a PACKAGES line for it, if it needs any";
                found.push(Finding::warning("packages", problem.clone(), remedy));
            }
            let warnings = host.rendered.values().flat_map(|files| &files.warnings);
            found
                .extend(warnings.map(|problem| {
                    Finding::warning("templates", problem.clone(), "set it in env")
                }));
            if !record.settings.time_servers.is_empty() && time_service(&host.facts).is_none() {
                found.push(Finding::error(
                    "clock",
                    "timeServers needs systemd-timesyncd or chrony, and it runs neither".into(),
                    "start one, or take timeServers out and set the time service up yourself",
                ));
            }
            if let Some(distribution) =
                distribution.filter(|_| !host.facts.joined && !record.is_being_adopted())
            {
                found.extend(for_kubernetes(desired, observed, member, host, distribution)?);
            } else if let Some((distribution, node)) = distribution.zip(member.node.as_ref())
                && !record.is_being_adopted()
                && !desired.mode.goes_back()
                && !host.outdated(record, member.role).is_empty()
            {
                found.extend(distribution.check_running_host(NodeHost {
                    spec: member,
                    node,
                    facts: &host.facts,
                }));
            }
        }
        findings.extend(found.into_iter().map(|finding| finding.on(&member.address)));
    }
    let idle = hooks::idle_selectors(record).into_iter().filter(|_| desired.mode.launches());
    findings.extend(idle.map(|problem| Finding::warning("hooks", problem, "")));
    findings.extend(distribution.and_then(|distribution| lost_endpoint(desired, distribution)));
    if let Some(distribution) = distribution.filter(|_| !desired.scope.is_empty()) {
        let Networks { pods, services, .. } = distribution.networks()?;
        let clash = pods
            .iter()
            .find_map(|pod| Some((pod, services.iter().find(|service| overlap(pod, service))?)));
        findings.extend(clash.map(|(pods, services)| {
            let problem =
                format!("the pods' network {pods} overlaps the Services' network {services}");
            Finding::error("networks", problem, CHANGE_NETWORKS)
        }));
        if let Some(vip) = record.settings.api_vip {
            findings.extend(api_vip::check(vip, desired, observed, distribution)?);
        }
    }
    Ok(findings)
}

/// A host whose own API server is the whole cluster's endpoint cannot leave.
fn lost_endpoint(desired: &DesiredState, distribution: &dyn Distribution) -> Option<Finding> {
    let record = &desired.record;
    let (leaving, staying): (Vec<_>, Vec<_>) =
        record.masters().partition(|master| desired.leaving.contains(&master.address));
    let mut url = distribution.api_url(staying.iter().find_map(|master| master.node.as_ref())?);
    for alias in &record.settings.host_aliases {
        let address = std::net::SocketAddr::new(alias.ip, 0).to_string();
        let address = format!("//{}", address.trim_end_matches('0'));
        url =
            alias.hostnames.iter().fold(url, |url, it| url.replace(&format!("//{it}:"), &address));
    }
    let is_it = |node| distribution.own_api_url(node) == url;
    let master = leaving.into_iter().find(|master| master.node.as_ref().is_some_and(is_it))?;
    let problem = "it is the cluster's controlPlaneEndpoint, by which every Node reaches the API";
    let remedy = "keep it, or put a new host at its address and run `sealift apply`";
    Some(Finding::error("cluster", problem.into(), remedy).on(&master.address))
}

const CHANGE_NETWORKS: &str =
    "set networking.podSubnet and serviceSubnet in a ClusterConfiguration";

fn ownership(record: &Record, host: &ObservedHost) -> Vec<Finding> {
    let finding = match &host.receipt {
        Some(receipt) if receipt.id != record.id => {
            let name = &receipt.cluster;
            let which = if *name == record.name {
                "another cluster, also named"
            } else {
                "another cluster,"
            };
            Finding::error(
                "cluster",
                format!("it belongs to {which} {name}"),
                &format!("take it out of that one first, with `sealift delete --cluster {name}`"),
            )
        }
        Some(_) if host.facts.wiping || host.facts.stopped => Finding::error(
            "cluster",
            "it is half deleted".into(),
            "run the `sealift delete` again, to finish it",
        ),
        _ => return Vec::new(),
    };
    vec![finding]
}

fn disks(record: &Record, host: &ObservedHost) -> Vec<Finding> {
    let (root, facts) = (record.paths().root, &host.facts);
    let elsewhere = "or set dataRoot in the Clusterfile to another folder";
    let mut findings = Vec::new();
    if host.receipt.is_none() && !facts.occupied.is_empty() {
        let problem =
            format!("the cluster needs {}, and something else is there", facts.occupied.join(", "));
        findings.push(Finding::error(
            "leftovers",
            problem,
            &format!("move that away, {elsewhere}"),
        ));
    }
    for (option, word) in [("ro", "read-only"), ("noexec", "noexec")] {
        let matters = option == "ro" || record.kubernetes.is_some();
        if matters && facts.mount_options.iter().any(|has| has == option) {
            let problem = format!("{} is mounted {word}", record.data_root);
            findings.push(Finding::error(
                "space",
                problem,
                &format!("mount it otherwise, {elsewhere}"),
            ));
        }
    }
    let needed = host.stale_slots.values().fold(0, |sum: u64, size| sum.saturating_add(*size));
    // What a host was sent earlier may be there already; the copy itself counts exactly.
    if let Some(space) =
        facts.space.get(&root).filter(|space| space.free < needed && !facts.has_releases)
    {
        let problem = format!(
            "{} has {} free, and the image takes {}",
            record.data_root,
            Size(space.free),
            Size(needed)
        );
        findings.push(Finding::error("space", problem, &format!("make room, {elsewhere}")));
    }
    findings
}

fn for_kubernetes(
    desired: &DesiredState,
    observed: &ObservedState,
    member: &Member,
    host: &ObservedHost,
    distribution: &dyn Distribution,
) -> Result<Vec<Finding>> {
    let (record, facts, requirements) =
        (&desired.record, &host.facts, distribution.requirements(member));
    let mut findings = machine(facts, &requirements);
    // They are looked for again once the packages are installed.
    findings.retain(|finding| finding.check != "programs" || !host.lacks_packages());
    if hooks::may_prepare(record, member) {
        for finding in findings.iter_mut().filter(|finding| finding.check == "programs") {
            (finding.severity, finding.remedy) =
                (Severity::Warning, "a hook must install them".into());
        }
    }
    if !host.belongs_to(record) {
        findings.extend(earlier_installs(facts, &requirements));
    }
    findings.extend(system::firewalls(record, distribution, member, facts)?);
    findings.extend(system::settings(facts));

    let networks = distribution.networks()?;
    findings.extend(overlaps(facts, &networks));
    let first = record.masters().find_map(|master| Some((master, observed.host(&master.address)?)));
    if let Some((master, reference)) = first {
        let gap = facts.clock_ahead.abs_diff(reference.facts.clock_ahead);
        let remedy = "set the clocks, and keep them together with a time server";
        if gap > MAX_CLOCK_GAP {
            findings.push(Finding::error(
                "clock",
                format!("its clock is {gap} s from that of {}", master.address),
                remedy,
            ));
        } else if master.address == member.address
            && facts.clock_ahead.unsigned_abs() > MAX_CLOCK_GAP
        {
            let problem =
                format!("its clock is {} s from this machine's", facts.clock_ahead.unsigned_abs());
            findings.push(Finding::warning("clock", problem, remedy));
        }
    }
    let Some(node) = &member.node else { return Ok(findings) };
    findings.extend(distribution.check_host(NodeHost { spec: member, node, facts }));

    let rename = "rename it with hostnamectl, or give it a name in the Clusterfile";
    let others = || record.members.iter().filter(|other| other.address != member.address);
    let others = || others().filter_map(|other| Some((&other.address, other.node.as_ref()?)));
    if let Some((other, _)) = others().find(|(_, other)| other.name == node.name) {
        findings.push(Finding::error(
            "name",
            format!("it has the name {}, as {other} has", node.name),
            rename,
        ));
    } else if !desired.mode.is_restored()
        && observed.node(member).is_some_and(|taken| {
            taken.ips().next().is_some() && taken.ips().all(|ip| ip != node.ip)
        })
    {
        findings.push(Finding::error(
            "name",
            format!("a Node at another address has the name {}", node.name),
            rename,
        ));
    }
    if let Some((other, _)) = others().find(|(_, other)| other.ip == node.ip) {
        let problem = format!("it has the address {}, as {other} has", node.ip);
        findings.push(Finding::error("address", problem, "set nodeIP for each in the Clusterfile"));
    }
    if !networks.pods.iter().any(|network| network.addr().is_ipv4() == node.ip.is_ipv4()) {
        let problem = format!("its address {} is not of the pod network's IP version", node.ip);
        findings.push(Finding::error("address", problem, "set nodeIP for it in the Clusterfile"));
    }

    if record.kubernetes.as_ref().is_some_and(|kubernetes| kubernetes.own_network)
        && !record.pod_network.vxlan
        && !record.pod_network.undecided
        && let Some((other, far)) = others().find(|(_, other)| !facts.is_on_link(other.ip))
    {
        findings.push(Finding::error(
            "networks",
            format!(
                "it is not on one network with {other} ({}), as plain routes between pods need",
                far.ip
            ),
            "set spec.network.mode to vxlan in the Clusterfile, or nodeIP to addresses on one network",
        ));
    }
    Ok(findings)
}

fn overlaps(facts: &Facts, Networks { pods, services, .. }: &Networks) -> Vec<Finding> {
    let finding = |(interface, own): &(String, IpNet)| {
        let network = pods.iter().chain(services).find(|network| overlap(network, own))?;
        let problem =
            format!("its network {} on {interface} overlaps the cluster's {network}", own.trunc());
        let remedy =
            if facts.joined { "give the host an address outside that" } else { CHANGE_NETWORKS };
        Some(Finding::error("networks", problem, remedy))
    };
    facts.own_addresses().filter_map(finding).collect()
}

fn overlap(a: &IpNet, b: &IpNet) -> bool {
    a.contains(&b.network()) || b.contains(&a.network())
}
