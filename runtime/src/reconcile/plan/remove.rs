//! Planning for the hosts that leave.

use sealift_image::{ErrorKind, Result};
use sealift_transfer::HostAddress;

use super::Planner;
use super::step::Step;
use crate::host::finding::Finding;
use crate::kube::etcd::has_quorum;
use crate::kube::node::Node;
use crate::spec::hook::HookPhase;
use crate::spec::host::Role;
use crate::state::member::Member;
use crate::state::upgrade::WayBack;

impl Planner<'_> {
    pub(super) fn remove(&mut self, drain: bool) {
        let Self { desired, observed, .. } = *self;
        let record = &desired.record;
        if desired.leaving.is_empty() {
            return;
        }
        let running = record.is_running();
        let stays = |master: &Member| {
            let works = !running
                || observed.joined(record, &master.address)
                || desired.scope.contains(&master.address);
            works && !desired.leaving.contains(&master.address)
        };
        if !record.masters().any(stays)
            && record.masters().any(|m| desired.leaving.contains(&m.address))
        {
            let problem = "this would leave the cluster with no working control-plane host".into();
            let remedy =
                "join another first, or remove the whole cluster with `sealift delete --all`";
            return self.findings.push(Finding::error("cluster", problem, remedy));
        }
        let (mut masters, mut workers) = (Vec::new(), Vec::new());
        for address in &desired.leaving {
            match record.member(address) {
                Some(master) if master.is_master() => masters.push(master),
                Some(worker) => {
                    workers.push((Some(address.clone()), self.leave(worker, None, drain)))
                }
                None => workers.push((Some(address.clone()), self.stray(address))),
            }
        }
        let needed = record
            .previous
            .as_ref()
            .filter(|it| it.phase.way_back() == WayBack::Snapshot)
            .and_then(|it| it.snapshot.as_ref());
        if let Some(snapshot) = needed
            && snapshot
                .holders
                .iter()
                .all(|it| desired.leaving.contains(it) || record.member(it).is_none())
            && snapshot.holders.iter().any(|it| desired.leaving.contains(it))
        {
            let problem = "no other host holds the snapshot from before the last upgrade, so `sealift rollback` cannot undo that afterwards".into();
            self.findings.push(Finding::warning("snapshot", problem, ""));
        }
        self.cluster_removal_hooks(HookPhase::Leaving);
        self.plan.stage(workers);

        // Those that are down go first: that is the order which keeps quorum longest.
        let mut etcd = observed.api().and_then(|api| api.etcd.clone()).unwrap_or_default();
        let listed = |master: &Member| observed.etcd(master);
        masters.sort_by_key(|master| listed(master).is_some_and(|listed| listed.healthy));
        for master in masters {
            let id = listed(master).map(|listed| listed.id);
            etcd.retain(|listed| Some(listed.id) != id);
            if id.is_some() && !has_quorum(&etcd) {
                let healthy = etcd.iter().filter(|listed| listed.healthy).count();
                let problem = format!(
                    "without it etcd would lose quorum: {healthy} of {} members would be healthy",
                    etcd.len()
                );
                let remedy = "bring back, or delete first, the control-plane hosts that are down";
                self.findings.push(Finding::error("etcd", problem, remedy).on(&master.address));
            }
            let steps = self.leave(master, id, drain);
            self.plan.stage([(Some(master.address.clone()), steps)]);
        }
        self.cluster_removal_hooks(HookPhase::Left);
        self.close_firewalls();
    }

    fn leave(&mut self, member: &Member, etcd: Option<u64>, drain: bool) -> Vec<Step> {
        let node = self.observed.node(member);
        let name = || node.map(|node| node.metadata.name.clone());
        let is_off = matches!(self.observed.hosts.get(&member.address), Some(Err(error)) if error.kind() == ErrorKind::Transient);
        // Pods on a machine that is off or half wiped never confirm that they have stopped.
        let answers =
            self.observed.host(&member.address).map_or(!is_off, |host| host.facts.runs_kubelet());
        let drains = drain && answers && node.is_some_and(|node| node.is_ready());
        node.filter(|_| drains).into_iter().for_each(|node| self.note_stranded_pods(node));
        let mut steps = Vec::from_iter(name().filter(|_| drains).map(|node| Step::Drain { node }));
        steps.extend(self.removal_hooks(Some(member), HookPhase::Leaving));
        steps.extend(etcd.map(|member| Step::LeaveEtcd { member }));
        steps.extend(self.wipe(&member.address));
        steps.extend(name().map(|node| Step::DeleteNode { node }));
        steps.push(Step::Forget);
        steps
    }

    /// A host that the record does not have: one deleted while it was off, or a typing error.
    fn stray(&mut self, address: &HostAddress) -> Vec<Step> {
        let record = &self.desired.record;
        if record.former.contains(address)
            || self.observed.host(address).is_some_and(|host| host.belongs_to(record))
        {
            let mut steps = self.wipe(address);
            // Its kubelet has registered again since, unless a member has that Node now.
            let is_its = |node: &&Node| {
                node.ips().any(|ip| Some(ip) == address.ip())
                    && !record.members.iter().any(|member| {
                        self.observed
                            .node(member)
                            .is_some_and(|it| it.metadata.name == node.metadata.name)
                    })
            };
            let nodes =
                self.observed.api().into_iter().flat_map(|api| api.nodes.values()).filter(is_its);
            let names: Vec<String> =
                nodes.filter(|_| !steps.is_empty()).map(|it| it.metadata.name.clone()).collect();
            steps.extend(names.into_iter().map(|node| Step::DeleteNode { node }));
            return steps;
        }
        let problem = format!("it is not a host of cluster {}", record.name);
        self.findings
            .push(Finding::error("cluster", problem, "`sealift status` lists them").on(address));
        Vec::new()
    }

    /// Only a host that carries this cluster's ID is wiped.
    fn wipe(&mut self, address: &HostAddress) -> Vec<Step> {
        let record = &self.desired.record;
        let Some(host) = self.observed.hosts.get(address) else { return Vec::new() };
        let why = match host {
            Ok(host) if host.belongs_to(record) => {
                let hooks = self.removal_hooks(record.member(address), HookPhase::Left);
                let stop = (!hooks.is_empty()).then_some(Step::Stop);
                return stop.into_iter().chain(hooks).chain([Step::Wipe]).collect();
            }
            Ok(host) => match &host.receipt {
                Some(receipt) => format!("it now belongs to another cluster, {}", receipt.cluster),
                None => return Vec::new(),
            },
            Err(error) => error.to_string(),
        };
        let again = if self.desired.mode.is_destroy() { "--all --nodes" } else { "--nodes" };
        let when = match host {
            Err(error) if error.kind() != ErrorKind::Transient => "once sealift can log in",
            _ => "if it comes back as it was",
        };
        let remedy = format!("{when}, wipe it with `sealift delete {again} {address}`");
        self.findings
            .push(Finding::warning("wipe", format!("it is not wiped: {why}"), &remedy).on(address));
        self.plan.not_wiped.push(address.clone());
        Vec::new()
    }

    /// Needs no API. The control plane goes last, so that the record outlives the workers.
    pub(super) fn destroy(&mut self) {
        let (observed, record) = (self.observed, &self.desired.record);
        let (mut masters, mut workers, mut leaving_hooks) = (Vec::new(), Vec::new(), Vec::new());
        let none_answers = observed.hosts.values().all(Result::is_err);
        for (address, host) in &observed.hosts {
            // A machine that is off may be lost for good; one that refuses us still runs the cluster.
            if let Err(error) = host
                && (none_answers
                    || !matches!(error.kind(), ErrorKind::Transient | ErrorKind::Damaged))
            {
                self.findings.push(Finding::from_error("ssh", error).on(address));
                continue;
            }
            let receipt = host.as_ref().ok().and_then(|host| host.receipt.as_ref());
            let group = if receipt.is_some_and(|r| r.role == Role::Master) {
                &mut masters
            } else {
                &mut workers
            };
            group.push((Some(address.clone()), self.wipe(address)));
            leaving_hooks.push((
                Some(address.clone()),
                self.removal_hooks(record.member(address), HookPhase::Leaving),
            ));
        }
        self.plan.stage(leaving_hooks);
        self.plan.stage(workers);
        self.plan.stage(masters);
    }
}
