//! Whether the floating API address can be the cluster's.

use std::net::IpAddr;

use sealift_image::Result;

use crate::distribution::{Distribution, Networks};
use crate::host::finding::Finding;
use crate::reconcile::desired::DesiredState;
use crate::reconcile::observe::state::ObservedState;

const REMEDY: &str = "set spec.apiVip to a free address on the subnet of all control-plane hosts";

pub(super) fn check(
    vip: IpAddr,
    desired: &DesiredState,
    observed: &ObservedState,
    distribution: &dyn Distribution,
) -> Result<Vec<Finding>> {
    let remedy = match desired.record.is_readdressing() {
        true => format!(
            "give `sealift readdress` the pair {vip}=NEW too, with a free address on the subnet of all control-plane hosts"
        ),
        false => REMEDY.into(),
    };
    let error =
        |problem: &str| Finding::error("apiVip", format!("apiVip {vip} {problem}"), &remedy);
    let Networks { pods, services, .. } = distribution.networks()?;
    let clash = pods.iter().chain(&services).find(|network| network.contains(&vip));
    let mut findings =
        Vec::from_iter(clash.map(|it| error(&format!("is in the cluster's network {it}"))));
    for member in desired.record.members.iter().filter(|it| desired.scope.contains(&it.address)) {
        let Some(host) = observed.host(&member.address) else { continue };
        // kube-vip's own has no subnet.
        let is_own = |(_, it): &(String, ipnet::IpNet)| {
            it.addr() == vip && it.prefix_len() < it.max_prefix_len()
        };
        if member.node.as_ref().is_some_and(|it| it.ip == vip)
            || host.facts.addresses.iter().any(is_own)
        {
            findings.push(error("is this host's own address").on(&member.address));
        } else if member.is_master() && host.facts.interface_to(vip).is_none() {
            findings.push(error("is on none of this host's subnets").on(&member.address));
        }
    }
    Ok(findings)
}
