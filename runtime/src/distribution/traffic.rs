//! Who connects to a host, and the rules that its firewall therefore needs.

use sealift_image::Result;

use super::Distribution;
use crate::agent::services::vxlan;
use crate::host::facts::Facts;
use crate::host::firewall::{Firewall, Rules, Traffic};
use crate::state::member::Member;
use crate::state::record::Record;

pub(crate) fn traffic(
    record: &Record,
    distribution: &dyn Distribution,
    member: &Member,
) -> Result<Traffic> {
    let requirements = distribution.requirements(member);
    let others = record.members.iter().filter(|other| other.address != member.address);
    Ok(Traffic {
        ports: requirements.open_ports,
        overlay: requirements.has_overlay,
        tunnel: record.pod_network.vxlan.then_some(vxlan::PORT),
        hosts: others.filter_map(|it| Some((it.node.as_ref()?.ip, it.is_master()))).collect(),
        pods: distribution.networks()?.pods,
    })
}

/// For each firewall of the host that is sealift's to open.
pub(crate) fn wanted_rules(
    record: &Record,
    distribution: &dyn Distribution,
    member: &Member,
    facts: &Facts,
) -> Result<Vec<(Firewall, Rules)>> {
    let firewalls = facts.system.firewalls().into_iter().filter(|_| record.manages_firewall());
    firewalls.map(|it| Ok((it, traffic(record, distribution, member)?.rules(it)))).collect()
}
