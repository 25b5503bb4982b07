//! Who each host is: its key, and the name and address by which it becomes a Node.

use std::net::IpAddr;

use sealift_image::Result;

use super::state::ObservedState;
use crate::host::facts::Facts;
use crate::host::finding::Finding;
use crate::host::profile::Installer;
use crate::reconcile::desired::DesiredState;
use crate::session::connections::Session;
use crate::spec::hook::{HookPhase, Occasion};
use crate::spec::host::HostSpec;
use crate::spec::names::Name;
use crate::state::hooks;
use crate::state::member::{NodeIdentity, PendingHooks};
use crate::state::record::Record;

/// The desired record, with what only the hosts can say: their keys, names and addresses, and
/// which of them are new.
pub(crate) fn resolve(
    session: &Session,
    desired: &DesiredState,
    observed: &ObservedState,
) -> (Record, Vec<Finding>) {
    let (mut record, mut findings) = (desired.record.clone(), Vec::new());
    for member in &mut record.members {
        if let Some(reached) = session.reached(&member.address) {
            member.host_key = reached.host.host_key().map(Into::into).or(member.host_key.take());
            member.spec.ssh = reached.ssh.clone();
        }
    }
    if desired.mode.is_destroy() {
        return (record, findings);
    }
    note_pending_hooks(&mut record, desired, observed);
    if record.kubernetes.is_some() && !record.is_being_adopted() {
        findings = name_nodes(&mut record, desired, observed);
    }
    if !record.is_being_adopted() {
        note_defences(&mut record, desired, observed);
    }
    if let Some(kubernetes) = &mut record.kubernetes {
        kubernetes.established |= observed.has_control_plane(&desired.record);
    }
    // An install was killed just after its first control plane came up, on the settings of then.
    if let Some(before) =
        desired.before.as_ref().filter(|it| record.is_running() && !it.is_running())
    {
        let had = before.settings.live();
        record.previous_settings =
            (!had.changes(&record.settings.live()).is_empty()).then_some(had);
    }
    (record, findings)
}

/// Gives each host that is yet to join its identity. One that has joined keeps its own.
fn name_nodes(
    resolved: &mut Record,
    desired: &DesiredState,
    observed: &ObservedState,
) -> Vec<Finding> {
    let mut findings = Vec::new();
    let (record, restoring) = (&desired.record, desired.mode.snapshot().is_some());
    for member in resolved.members.iter_mut().filter(|m| desired.scope.contains(&m.address)) {
        let Some(host) = observed.host(&member.address) else { continue };
        let mut found = Vec::new();
        match &member.node {
            Some(node)
                if observed.joined(record, &member.address)
                    && !(restoring && member.is_master()) =>
            {
                let renamed = member.name.as_ref().is_some_and(|name| *name != node.name);
                if renamed || member.node_ip.is_some_and(|ip| ip != node.ip) {
                    found.push(Finding::error("address",
format!("it joined as {} at {}, and a Node keeps its name and address", node.name, node.ip),
"give it those back, or delete it and join it again; `sealift readdress` changes an address"));
                } else if !host.facts.has_address(node.ip) {
                    found.push(Finding::error("address",
format!("it does not have the address {} of its Node {}", node.ip, node.name),
&format!("give it that address, or name the right one with `sealift readdress {}=NEW`", node.ip)));
                }
            }
            _ => {
                let name =
                    choose_name(&member.spec, &host.facts).map_err(|finding| found.push(finding));
                let ip = choose_address(&member.spec, &host.facts, &mut found);
                member.node = name.ok().zip(ip).map(|(name, ip)| NodeIdentity { name, ip });
                member.readdressing = None;
            }
        }
        findings.extend(found.into_iter().map(|finding| finding.on(&member.address)));
    }
    findings
}

fn note_defences(resolved: &mut Record, desired: &DesiredState, observed: &ObservedState) {
    let record = &desired.record;
    // RKE2, the bases of other tools and a host's own runtime have settings that are not sealift's.
    let has_own_runtime = record.settings.runtime.is_none()
        && record.kubernetes.as_ref().is_some_and(|it| {
            it.legacy_base.is_none() && it.distribution.parse().ok() == Some(Installer::Kubeadm)
        });
    for member in &mut resolved.members {
        let Some(host) = observed.host(&member.address) else { continue };
        let system = &host.facts.system;
        member.has_firewall = record.kubernetes.is_some()
            && record.manages_firewall()
            && !system.firewalls().is_empty();
        member.has_labels |= record.manages_selinux() && system.selinux.is_some();
        if desired.scope.contains(&member.address) && !observed.joined(record, &member.address) {
            // A host that enforces must have the policy by then, if only from the image's packages.
            let can = system
                .selinux
                .is_some_and(|it| it.enforcing || (it.has_container_policy && it.has_tools));
            member.confines_containers = can && has_own_runtime && record.manages_selinux();
        }
    }
}

fn choose_name(spec: &HostSpec, facts: &Facts) -> Result<Name, Finding> {
    let own = facts.hostname.to_lowercase();
    let usable = own.parse().ok().filter(|_| own.split('.').next() != Some("localhost"));
    spec.name.clone().or(usable).ok_or_else(|| {
        Finding::error(
            "name",
            format!("its name {:?} cannot be a Node's", facts.hostname),
            "rename it with hostnamectl, or give it a name in the Clusterfile: letters and digits, joined by - or .",
        )
    })
}

pub(crate) fn choose_address(
    spec: &HostSpec,
    facts: &Facts,
    findings: &mut Vec<Finding>,
) -> Option<IpAddr> {
    let reached_at = spec.address.ip().filter(|ip| facts.has_address(*ip));
    let mut all: Vec<(&String, IpAddr)> =
        facts.own_addresses().map(|(name, net)| (name, net.addr())).collect();
    let listed =
        all.iter().map(|(name, ip)| format!("{ip} on {name}")).collect::<Vec<_>>().join(", ");
    let remedy = "set nodeIP for this host in the Clusterfile";
    if all.iter().any(|(_, ip)| ip.is_ipv4()) {
        all.retain(|(_, ip)| ip.is_ipv4());
    }
    let routed = all.iter().find(|(name, _)| facts.gateways.contains(name)).map(|(_, ip)| *ip);
    let problem = match (spec.node_ip, reached_at, &all[..], routed) {
        (Some(ip), ..) if facts.has_address(ip) => return Some(ip),
        (Some(ip), ..) => format!("it has no address {ip}, only {listed}"),
        (None, Some(ip), ..) | (None, None, &[(_, ip)], _) => return Some(ip),
        (None, None, _, Some(ip)) => {
            let problem = format!(
                "of its addresses ({listed}), the Node gets {ip}, as the default route leaves there"
            );
            findings.push(Finding::warning(
                "address",
                problem,
                &format!("if that is wrong, {remedy}"),
            ));
            return Some(ip);
        }
        (None, None, [], None) => "it has no address but loopback".into(),
        (None, None, _, None) => {
            format!("it has several addresses ({listed}) and no default route to choose by")
        }
    };
    findings.push(Finding::error("address", problem, remedy));
    None
}

/// Hosts that do not carry the cluster's ID are new to it, whatever they were before.
fn note_pending_hooks(resolved: &mut Record, desired: &DesiredState, observed: &ObservedState) {
    let record = &desired.record;
    let has_hooks = hooks::all(record).iter().any(|placed| placed.hook.at <= HookPhase::Launched);
    let is_running =
        if record.kubernetes.is_some() { record.is_running() } else { !record.launched.is_empty() };
    let occasion = if is_running && desired.mode.snapshot().is_none() {
        Occasion::Join
    } else {
        Occasion::Install
    };
    for member in resolved.members.iter_mut().filter(|it| desired.scope.contains(&it.spec.address))
    {
        if observed.host(&member.address).is_some_and(|host| !host.belongs_to(record))
            && !record.is_being_adopted()
        {
            member.pending_hooks =
                has_hooks.then(|| PendingHooks { occasion, done: Default::default() });
            member.adopted = None;
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::Role;

    fn choose(
        ssh: &str,
        addresses: &[(&str, &str)],
        gateway: Option<&str>,
    ) -> (Option<String>, usize) {
        let facts = Facts {
            addresses: addresses
                .iter()
                .map(|(name, net)| ((*name).into(), net.parse().unwrap()))
                .collect(),
            gateways: gateway.into_iter().map(Into::into).collect(),
            ..Facts::default()
        };
        let mut findings = Vec::new();
        let ip =
            choose_address(&HostSpec::new(ssh.parse().unwrap(), Role::Node), &facts, &mut findings);
        (ip.map(|ip| ip.to_string()), findings.len())
    }

    #[test]
    fn the_address_that_ssh_used_beats_the_default_route() {
        let two = [("eth0", "10.0.0.5/24"), ("eth1", "10.1.0.5/24")];
        assert_eq!(choose("10.1.0.5", &two, Some("eth0")), (Some("10.1.0.5".into()), 0));
    }

    #[test]
    fn behind_nat_a_guess_is_reported_and_a_tie_is_refused() {
        let one = [("eth0", "10.0.0.5/24"), ("docker0", "172.17.0.1/16"), ("eth0", "fd00::5/64")];
        assert_eq!(choose("gate:2201", &one, None), (Some("10.0.0.5".into()), 0));
        let two = [("eth0", "10.0.0.5/24"), ("eth1", "10.1.0.5/24")];
        assert_eq!(choose("gate:2201", &two, Some("eth1")), (Some("10.1.0.5".into()), 1));
        assert_eq!(choose("gate:2201", &two, None), (None, 1));
    }
}
