//! Real traffic over the pod network: between hosts at full packet size, to a Service and to DNS.
//!
//! Each host sends to the one before it and to the first, so the traffic grows as the hosts do.

use std::collections::{BTreeMap, BTreeSet};
use std::net::IpAddr;
use std::time::Duration;

use futures::future::join_all;
use ipnet::IpNet;
use sealift_image::{Context, Error, Result};
use serde_json::Value;

use super::planned::PlannedChange;
use crate::agent::client::{Agent, Probe};
use crate::agent::services::probe::{Answer, Attach, Check, Miss, Order};
use crate::agent::services::vxlan;
use crate::distribution::Distribution;
use crate::host::facts::Facts;
use crate::kube::kubectl::Api;
use crate::kube::node::Node;
use crate::spec::names::nth_address;
use crate::state::member::Member;

/// How long packets that have their routes may stay lost.
const PACKETS: Duration = Duration::from_secs(5);
/// What a probe may take beyond the waiting that it was told to do.
const SLACK: Duration = Duration::from_secs(90);

pub(crate) struct Proof<'a> {
    pub(crate) planned: &'a PlannedChange,
    pub(crate) distribution: &'a dyn Distribution,
    pub(crate) api: &'a Api,
    /// After a change: how long routes and kube-proxy's rules may take. `None` only looks.
    pub(crate) settling: Option<Duration>,
}

#[derive(Default)]
pub(crate) struct Verdict {
    pub(crate) failures: Vec<Error>,
    pub(crate) warnings: Vec<String>,
    /// Whether pods of two hosts have reached each other, and no two have failed to.
    pub(crate) connects: bool,
    /// Whether a failure is one that a tunnel would get around.
    pub(crate) needs_tunnel: bool,
}

/// A host that takes part.
struct Party<'a> {
    name: String,
    facts: &'a Facts,
    node: &'a Node,
    probe: Box<dyn Probe>,
    attached: Answer,
}

impl Proof<'_> {
    /// Those of `hosts` whose Node is not Ready are left out, as that is reported by itself.
    pub(crate) async fn run(&self, hosts: &[(&Member, &dyn Agent)]) -> Result<Verdict> {
        let (record, mut verdict) = (&self.planned.desired.record, Verdict::default());
        let system =
            ["get", "services,endpointslices,daemonsets,networkpolicies", "-n", "kube-system"];
        let system = async {
            let listed = self.api.objects(self.api.kubectl(system)).await;
            listed.context("cannot list the cluster's own Services")
        };
        let (nodes, system) = tokio::try_join!(self.api.nodes(), system)?;
        let ready = hosts.iter().filter_map(|(member, agent)| {
            let node = nodes.get(&*member.node.as_ref()?.name).filter(|it| it.is_ready())?;
            Some((*member, node, &self.planned.observed.host(&member.address)?.facts, agent))
        });
        let started = join_all(ready.map(async |(member, node, facts, agent)| {
            let name = record.describe(&member.address);
            match agent.probe().await {
                Ok(probe) => Ok(Party { name, facts, node, probe, attached: Answer::default() }),
                Err(error) => Err(error.context(format!("cannot send traffic from {name}"))),
            }
        }));
        let mut parties = Vec::new();
        for party in started.await {
            party.map_or_else(|error| verdict.failures.push(error), |it| parties.push(it));
        }

        let is_own = record.makes_pod_network();
        if is_own {
            self.between_hosts(&mut parties, &mut verdict).await;
        }
        if verdict.failures.is_empty() {
            self.to_services(&mut parties, &system, &mut verdict).await?;
        }
        let ends = join_all(parties.iter_mut().map(|it| it.ask(Order::Detach, Duration::ZERO)));
        let unclean = ends.await.into_iter().filter_map(Result::err);
        verdict.warnings.extend(unclean.map(|error| error.to_string()));
        // Another network may treat a host's traffic otherwise than its pods'.
        if !is_own {
            verdict.warnings.extend(verdict.failures.drain(..).map(|error| error.to_string()));
        }
        Ok(verdict)
    }

    fn patience(&self) -> Duration {
        self.settling.filter(|_| self.planned.desired.record.makes_pod_network()).unwrap_or(PACKETS)
    }

    async fn between_hosts(&self, parties: &mut [Party<'_>], verdict: &mut Verdict) {
        let vxlan = self.planned.desired.record.pod_network.vxlan;
        let pairs = pairs(parties.len());
        for (from, to) in pairs.iter().map(|(from, to)| (&parties[*from], &parties[*to])) {
            let why = from.lacks_route(to).or_else(|| to.lacks_route(from)).filter(|_| !vxlan);
            verdict.needs_tunnel |= why.is_some();
            verdict.failures.extend(why.map(|why| cut_off(from, to, why).with_help(USE_VXLAN)));
        }
        if verdict.needs_tunnel {
            return;
        }

        let mut networks = vec![Vec::<IpNet>::new(); parties.len()];
        for (one, other) in pairs.iter().flat_map(|&(from, to)| [(from, to), (to, from)]) {
            networks[one].extend(&parties[other].node.spec.pod_networks);
        }
        let (mends, patience) = (self.settling.is_some(), self.patience());
        let attachments = parties.iter_mut().zip(networks).map(async |(party, networks)| {
            let order = Order::Attach(Attach { vxlan, networks, mends, patience });
            party.ask(order, patience).await.map(|answer| party.attached = answer)
        });
        verdict.failures.extend(join_all(attachments).await.into_iter().filter_map(Result::err));
        if !verdict.failures.is_empty() {
            return;
        }

        let (mut checks, mut owners) = (vec![Vec::new(); parties.len()], BTreeMap::new());
        for &(from, to) in &pairs {
            let size = parties[from].attached.mtu.min(parties[to].attached.mtu);
            for address in &parties[to].attached.addresses {
                checks[from].push(Check::Peer(*address, size));
                owners.insert(*address, to);
            }
        }
        let sending = parties.iter_mut().zip(checks);
        let answers = join_all(sending.map(|(it, all)| it.ask(Order::Send(all, PACKETS), PACKETS)));
        for (from, answer) in answers.await.into_iter().enumerate() {
            let misses = answer.map_err(|error| verdict.failures.push(error)).map(|it| it.misses);
            for (check, miss) in misses.unwrap_or_default() {
                let Check::Peer(address, size) = check else { continue };
                let Some(to) = owners.get(&address) else { continue };
                verdict.needs_tunnel |= !vxlan && !matches!(miss, Miss::OnlyUpTo(_));
                verdict.failures.push(explain(&parties[from], &parties[*to], size, miss, vxlan));
            }
        }
        verdict.connects = !pairs.is_empty() && verdict.failures.is_empty();
    }

    /// `system` is what `kube-system` has of Services and their like.
    async fn to_services(
        &self,
        parties: &mut [Party<'_>],
        system: &[Value],
        verdict: &mut Verdict,
    ) -> Result<()> {
        let (networks, is_own) =
            (self.distribution.networks()?, self.planned.desired.record.makes_pod_network());
        let of_kind = |kind: &'static str| system.iter().filter(move |it| it["kind"] == kind);
        if is_own && of_kind("DaemonSet").all(|it| it["metadata"]["name"] != "kube-proxy") {
            return Ok(());
        }
        let api = networks.services.first().and_then(|it| nth_address(it, 1));
        // A policy may let only real pods ask. DNS that has no ready pod is reported by itself.
        let dns = dns_address(system).filter(|_| of_kind("NetworkPolicy").next().is_none());
        let name = format!("kubernetes.default.svc.{}", networks.dns_domain);
        let checks: Vec<Check> =
            api.map(Check::Service).into_iter().chain(dns.map(|it| Check::Dns(it, name))).collect();
        let patience = self.patience();
        let send =
            parties.iter_mut().map(|it| it.ask(Order::Send(checks.clone(), patience), patience));
        let answers = join_all(send).await;
        for (party, answer) in parties.iter().zip(answers) {
            let misses = answer.map_err(|error| verdict.failures.push(error)).map(|it| it.misses);
            let who = if is_own { format!("pods on {}", party.name) } else { party.name.clone() };
            for (check, miss) in misses.unwrap_or_default() {
                let (what, help) = match check {
                    Check::Dns(ip, _) => (
                        format!("the cluster's DNS at {ip}"),
                        "look at CoreDNS's log, and at firewalls on the hosts that run it",
                    ),
                    Check::Service(ip) | Check::Peer(ip, _) => (
                        format!("the Service kubernetes at {ip}"),
                        "look at the log of that host's kube-proxy, and at firewalls that keep pods from the API servers",
                    ),
                };
                let why = if let Miss::Other(why) = miss { why } else { "nothing answers".into() };
                let failure = Error::failed(format!("{who} cannot reach {what}: {why}"));
                verdict.failures.push(failure.with_help(help));
            }
        }
        Ok(())
    }
}

impl Party<'_> {
    async fn ask(&mut self, order: Order, waits: Duration) -> Result<Answer> {
        let answer = self.probe.ask(order, waits + SLACK).await;
        answer.with_context(|| format!("cannot check the pod network on {}", self.name))
    }

    /// Why a plain route cannot lead from here to the pods of `other`.
    fn lacks_route(&self, other: &Self) -> Option<String> {
        other.node.spec.pod_networks.iter().find_map(|network| {
            let is_ipv4 = network.addr().is_ipv4();
            match other.node.ips().find(|ip| ip.is_ipv4() == is_ipv4) {
                Some(ip) if self.facts.is_on_link(ip) => None,
                Some(_) => {
                    Some("the hosts are on different subnets, which routes cannot cross".into())
                }
                None => Some(format!("no Node address can be the gateway to {network}")),
            }
        })
    }
}

const USE_VXLAN: &str =
    "set spec.network.mode to vxlan in the Clusterfile, and run `sealift apply`";

/// Who sends to whom, by index. An answer shows the way back too.
fn pairs(count: usize) -> BTreeSet<(usize, usize)> {
    (1..count).flat_map(|at| [(at, at - 1), (at, 0)]).collect()
}

fn cut_off(from: &Party, to: &Party, why: String) -> Error {
    Error::failed(format!("pods on {} cannot reach pods on {}: {why}", from.name, to.name))
}

fn explain(from: &Party, to: &Party, size: u32, miss: Miss, vxlan: bool) -> Error {
    let seen = match miss {
        Miss::OnlyUpTo(passed) => {
            let why = format!("packets of {size} bytes are lost, though those of {passed} arrive");
            return cut_off(from, to, why).with_help(
                "the network between the hosts has a lower MTU than their interfaces; lower that, or set spec.network.mtu",
            );
        }
        Miss::Silent => "packets are lost".into(),
        Miss::Other(why) => why,
    };
    if vxlan {
        cut_off(from, to, format!("{seen}; UDP port {} between them may be blocked", vxlan::PORT))
            .with_help(
                "open that port on and between the hosts, and let them forward pods' traffic",
            )
    } else {
        let likely = "the network may drop pods' addresses, as clouds and hypervisors do";
        cut_off(from, to, format!("{seen}; {likely}")).with_help(format!(
            "{USE_VXLAN}; or let the network and the hosts' firewalls pass them"
        ))
    }
}

/// That of the cluster's DNS, if some pod of it is ready.
fn dns_address(system: &[Value]) -> Option<IpAddr> {
    let of_dns = || system.iter().filter(|it| it["metadata"]["labels"]["k8s-app"] == "kube-dns");
    let mut endpoints = of_dns().filter_map(|it| it["endpoints"].as_array()).flatten();
    let address = of_dns().find_map(|it| it["spec"]["clusterIP"].as_str()?.parse().ok());
    address.filter(|_| endpoints.any(|it| it["conditions"]["ready"] == true))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_host_takes_part_and_none_sends_to_more_than_two() {
        assert!(pairs(1).is_empty());
        assert_eq!(Vec::from_iter(pairs(4)), [(1, 0), (2, 0), (2, 1), (3, 0), (3, 2)]);
        assert_eq!(pairs(1000).len(), 1997);
    }
}
