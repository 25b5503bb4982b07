//! Planning what makes prepared hosts Nodes.

use super::applications::needs_launch;
use super::step::Step;
use super::{Hosts, Planner};
use crate::host::finding::Finding;
use crate::host::profile::Installer;
use crate::kube::etcd::{EtcdMember, has_quorum};
use crate::reconcile::observe::state::ObservedHost;
use crate::state::member::Member;

impl<'a> Planner<'a> {
    /// Control planes one at a time, as each changes etcd's quorum, and then all workers at once.
    /// Gives the hosts that have anything to do.
    pub(super) fn join(&mut self, hosts: &Hosts<'a>, first: Option<&Member>) -> Vec<&'a Member> {
        let mut etcd = self.observed.api().and_then(|api| api.etcd.clone());
        let mut touched = Vec::new();
        let (mut masters, workers): (Vec<&(_, &ObservedHost)>, Vec<_>) =
            hosts.iter().partition(|(member, _)| member.is_master());
        // Those that bring an etcd member back come before those that may restart one.
        masters.sort_by_key(|(_, host)| host.facts.joined);
        let mut enter = |planner: &mut Self, (member, host): &(&'a Member, &ObservedHost)| {
            let steps = planner.enter(member, host, first == Some(member), &mut etcd);
            touched.extend((!steps.is_empty()).then_some(*member));
            (Some(member.address.clone()), steps)
        };
        let mut jobs: Vec<_> = masters.into_iter().map(|master| enter(self, master)).collect();
        // etcd takes no new member beside a dead one, such as a learner that a later host has left.
        let members = self.observed.api().and_then(|api| api.etcd.as_deref()).unwrap_or_default();
        let is_dead = |step: &mut Step| matches!(step, Step::LeaveEtcd { member } if members.iter().any(|it| it.id == *member && !it.healthy));
        for (host, steps) in
            jobs.iter_mut().skip_while(|(_, steps)| !steps.contains(&Step::Join)).skip(1)
        {
            self.plan.stage([(host.clone(), steps.extract_if(.., is_dead).collect())]);
        }
        for job in jobs {
            // The hosts are mostly idle while the first control plane starts.
            let idle = hosts.iter().filter(|(_, host)| {
                job.1.contains(&Step::Init) && !host.belongs_to(&self.desired.record)
            });
            let pulls = Vec::from_iter(
                idle.map(|(it, _)| (Some(it.address.clone()), vec![Step::Prefetch])),
            );
            self.plan.stage([job].into_iter().chain(pulls));
        }
        let jobs: Vec<_> = workers.into_iter().map(|worker| enter(self, worker)).collect();
        self.plan.stage(jobs);
        touched
    }

    /// What makes a prepared host a Node.
    fn enter(
        &mut self,
        member: &Member,
        host: &ObservedHost,
        is_first: bool,
        etcd: &mut Option<Vec<EtcdMember>>,
    ) -> Vec<Step> {
        let (node, joined) =
            (self.observed.node(member), host.facts.joined && !self.has_left_etcd(member));
        let ip = member.node.as_ref().map(|node| node.ip);
        let is_in_etcd = etcd.as_ref().is_none_or(|all| all.iter().any(|listed| listed.ip == ip));
        match node {
            Some(node) if joined && node.is_ready() => return Vec::new(),
            Some(_)
                if joined
                    && self.observed.launches.iter().any(|l| l.is_network && needs_launch(l)) =>
            {
                return Vec::new();
            }
            Some(_) if joined => return vec![Step::RestartServices],
            // Its etcd member must not be risked, unless that has gone with the Node.
            None if joined && member.is_master() && is_in_etcd => return vec![Step::ResetPods],
            _ => {}
        }
        let mut steps = Vec::new();
        // A reinstalled host may be back under another name or address.
        let earlier = self
            .desired
            .before
            .as_ref()
            .and_then(|before| before.member(&member.address)?.node.as_ref());
        let identities = || earlier.into_iter().chain(&member.node);
        if let Some(members) = etcd.as_mut().filter(|_| member.is_master()) {
            let is_own =
                |listed: &mut EtcdMember| identities().any(|node| Some(node.ip) == listed.ip);
            steps.extend(
                members.extract_if(.., is_own).map(|own| Step::LeaveEtcd { member: own.id }),
            );
            let ill = members.iter().filter(|listed| !listed.healthy && !self.comes_back(listed));
            let ill: Vec<String> =
                ill.filter_map(|listed| listed.ip).map(|ip| ip.to_string()).collect();
            // A rollback brings such members back before any host joins.
            let is_mended = self.desired.mode.goes_back() && self.rolls_all(&ill);
            if !is_mended && (!ill.is_empty() || !has_quorum(members)) {
                let problem = format!(
                    "no control-plane host can join while etcd has a member that is down: {}",
                    ill.join(", ")
                );
                let record = &self.desired.record;
                let is_changing =
                    record.previous_settings.is_some() || record.is_replacing_components();
                let remedy = match is_changing {
                    true => {
                        "if the unfinished change has taken it down, run `sealift rollback`; or else bring that host back"
                    }
                    false => "bring that host back, or remove it with `sealift delete --masters`",
                };
                self.findings.push(Finding::error("etcd", problem, remedy).on(&member.address));
            }
        }
        steps.extend(host.belongs_to(&self.desired.record).then_some(Step::ResetNode));
        let mut names: Vec<&str> = identities().map(|node| &*node.name).collect();
        names.dedup();
        names.retain(|name| self.observed.api().is_some_and(|api| api.nodes.contains_key(*name)));
        steps.extend(names.into_iter().map(|name| Step::DeleteNode { node: name.into() }));
        steps.extend(
            (member.is_master()
                && self.desired.mode.is_restored()
                && self
                    .desired
                    .record
                    .kubernetes
                    .as_ref()
                    .is_some_and(|it| it.distribution.parse().ok() == Some(Installer::Kubeadm)))
            .then_some(Step::CopyFlagFiles),
        );
        steps.push(if is_first { Step::Init } else { Step::Join });
        steps
    }

    /// Whether a control-plane host has lost its etcd member, as to an interrupted `delete`. Where
    /// some member is at an address that no host has, it may be this one's.
    pub(super) fn has_left_etcd(&self, member: &Member) -> bool {
        let Some(members) = self.observed.api().and_then(|api| api.etcd.as_ref()) else {
            return false;
        };
        let is_known = |listed: &EtcdMember| {
            self.desired.record.masters().any(|it| self.observed.etcd(it) == Some(listed))
        };
        member.is_master() && self.observed.etcd(member).is_none() && members.iter().all(is_known)
    }

    /// Whether there are such hosts, and this plan rolls each of them.
    fn rolls_all(&self, ips: &[String]) -> bool {
        let rolls = |ip: &String| {
            let mut masters = self.desired.record.masters();
            let master =
                masters.find(|it| it.node.as_ref().is_some_and(|node| node.ip.to_string() == *ip));
            master.is_some_and(|it| {
                self.observed.host(&it.address).is_some_and(|host| self.rolls(it, host))
            })
        };
        !ips.is_empty() && ips.iter().all(rolls)
    }

    /// Whether an etcd member is that of a host which this plan installs again.
    fn comes_back(&self, listed: &EtcdMember) -> bool {
        let record = &self.desired.record;
        record.masters().any(|master| {
            master.node.as_ref().is_some_and(|node| Some(node.ip) == listed.ip)
                && self.desired.scope.contains(&master.address)
                && self.observed.host(&master.address).is_some_and(|host| !host.facts.joined)
        })
    }
}
