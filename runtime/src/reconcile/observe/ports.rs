//! Whether new hosts and the control plane can reach each other's ports.

use std::collections::BTreeMap;
use std::net::SocketAddr;

use sealift_image::Result;

use super::state::ObservedState;
use crate::distribution::Distribution;
use crate::host::finding::Finding;
use crate::host::firewall::Clients;
use crate::host::ports::{Unreached, probe};
use crate::kube::api_vip;
use crate::reconcile::desired::DesiredState;
use crate::session::connections::Session;
use crate::state::hooks;
use crate::state::member::Member;

pub(crate) struct PortCheck<'a> {
    pub(crate) session: &'a Session,
    pub(crate) desired: &'a DesiredState,
    pub(crate) observed: &'a ObservedState,
    pub(crate) distribution: &'a dyn Distribution,
}

/// The pairs of a source and a target that can be checked. One of the two is yet to join, and one
/// is of the control plane. A target whose firewall is yet to be opened is checked after that.
pub(crate) fn pairs<'a>(
    desired: &'a DesiredState,
    observed: &ObservedState,
    after_opening: bool,
) -> Vec<(&'a Member, &'a Member)> {
    let record = &desired.record;
    let is_new =
        |it: &Member| desired.scope.contains(&it.address) && !observed.joined(record, &it.address);
    let is_there = |it: &&Member| {
        let is_member = is_new(it) || observed.joined(record, &it.address);
        is_member && observed.host(&it.address).is_some() && !desired.leaving.contains(&it.address)
    };
    let members: Vec<&Member> =
        record.members.iter().filter(is_there).filter(|_| !record.is_being_adopted()).collect();
    let is_opened = |it: &Member| {
        observed.host(&it.address).is_some_and(|host| !host.stale_firewalls.is_empty())
    };
    let all =
        members.iter().flat_map(|source| members.iter().map(move |target| (*source, *target)));
    all.filter(|(source, target)| {
        source.address != target.address
            && (is_new(source) || is_new(target))
            && (source.is_master() || target.is_master())
            && is_opened(target) == after_opening
    })
    .collect()
}

impl PortCheck<'_> {
    /// Probes `targets` from `source`. A finding is on the new one of the two hosts.
    pub(crate) async fn run(&self, source: &Member, targets: &[&Member]) -> Result<Vec<Finding>> {
        let Self { session, desired, observed, distribution } = *self;
        let mut owners = BTreeMap::new();
        for target in targets {
            let Some(node) = &target.node else { continue };
            let ports = distribution.requirements(target).open_ports.into_iter();
            for (port, clients) in ports.filter(|(_, it)| {
                source.is_master() || !matches!(it, Clients::ControlPlane | Clients::HostsAndPods)
            }) {
                let is_needed = match clients {
                    // The user's load balancer may be the only way in.
                    Clients::Anyone => distribution.api_url(node) == distribution.own_api_url(node),
                    // A Node works without, but for logs and exec. Edge hosts have a tunnel for those.
                    Clients::HostsAndPods => false,
                    Clients::Hosts | Clients::ControlPlane => true,
                };
                owners.insert(SocketAddr::new(node.ip, port), (*target, is_needed));
            }
        }
        if owners.is_empty() {
            return Ok(Vec::new());
        }
        let mut blocked = BTreeMap::<_, (&Member, bool, Vec<String>)>::new();
        for (socket, how) in
            probe(session.host(&source.address)?, &Vec::from_iter(owners.keys().copied())).await?
        {
            let Some(&(target, is_needed)) = owners.get(&socket) else { continue };
            let listens = observed.joined(&desired.record, &target.address)
                && observed
                    .host(&target.address)
                    .is_some_and(|it| it.facts.ports.contains(&socket.port()));
            if how == Unreached::Blocked || listens {
                let (_, any_needed, ports) =
                    blocked.entry(socket.ip()).or_insert((target, false, Vec::new()));
                *any_needed |= is_needed;
                ports.push(socket.port().to_string());
            }
        }
        let record = &desired.record;
        let finding = |(ip, (target, is_needed, ports)): (_, (&Member, bool, Vec<String>))| {
            let is_new = |it: &Member| !observed.joined(record, &it.address);
            let may_open =
                [source, target].into_iter().any(|it| is_new(it) && hooks::may_prepare(record, it));
            let finding = if is_needed && !may_open { Finding::error } else { Finding::warning };
            let problem =
                format!("{} cannot reach TCP port {} of {ip}", source.address, ports.join(", "));
            let remedy = "open that in the firewalls on and between the two hosts; docs/hosts.md lists the ports";
            finding("ports", problem, remedy).on(if is_new(source) {
                &source.address
            } else {
                &target.address
            })
        };
        Ok(blocked.into_iter().map(finding).collect())
    }
}

/// The targets that go with `source`.
pub(crate) fn targets_of<'a>(pairs: &[(&Member, &'a Member)], source: &Member) -> Vec<&'a Member> {
    pairs.iter().filter(|(from, _)| from.address == source.address).map(|(_, to)| *to).collect()
}

/// Whether another machine has the floating API address, before the cluster first takes it.
pub(super) async fn api_vip_in_use(
    session: &Session,
    desired: &DesiredState,
    observed: &ObservedState,
    distribution: &dyn Distribution,
) -> Result<Option<Finding>> {
    let Some(vip) = desired.record.settings.api_vip else { return Ok(None) };
    let masters =
        || desired.record.masters().filter_map(|it| Some((it, &observed.host(&it.address)?.facts)));
    let was_wanted = desired
        .before
        .as_ref()
        .is_some_and(|it| it.settings.api_vip == Some(vip) && !it.is_readdressing());
    let is_held = masters().any(|(_, facts)| {
        facts.has_address(vip) || (was_wanted && facts.workloads.contains_key(api_vip::NAME))
    });
    let neighbour = masters().find(|(_, facts)| !is_held && facts.interface_to(vip).is_some());
    let Some((master, node)) = neighbour.and_then(|(it, _)| Some((it, it.node.as_ref()?))) else {
        return Ok(None);
    };
    let sockets = [22, distribution.api_socket(node).port()].map(|port| SocketAddr::new(vip, port));
    let unreached = probe(session.host(&master.address)?, &sockets).await?;
    let is_free =
        unreached.iter().filter(|(_, how)| *how == Unreached::Blocked).count() == sockets.len();
    Ok((!is_free).then(|| {
        Finding::error(
            "apiVip",
            format!("apiVip {vip} is in use by another machine"),
            "set spec.apiVip to a free address, or take this one off that machine",
        )
    }))
}
