//! Planning for the hosts that leave.

use sealift_image::ErrorKind;
use sealift_transfer::HostAddress;

use super::{Planner, Step};
use crate::cluster::Role;
use crate::etcd::has_quorum;
use crate::finding::Finding;
use crate::hooks::Moment;
use crate::record::Member;

impl Planner<'_> {
    pub(super) fn remove(&mut self, drain: bool) {
        let Self { wish, seen, .. } = *self;
        let record = &wish.record;
        if wish.leaving.is_empty() {
            return;
        }
        let running = record.is_running();
        let stays = |master: &Member| {
            let works = !running
                || seen.joined(record, &master.address)
                || wish.scope.contains(&master.address);
            works && !wish.leaving.contains(&master.address)
        };
        if !record.masters().any(stays)
            && record.masters().any(|m| wish.leaving.contains(&m.address))
        {
            let problem = "this would leave the cluster with no working control-plane host".into();
            let remedy =
                "join another first, or remove the whole cluster with `sealift delete --all`";
            return self.findings.push(Finding::error("cluster", problem, remedy));
        }
        let (mut masters, mut workers) = (Vec::new(), Vec::new());
        for address in &wish.leaving {
            match record.member(address) {
                Some(master) if master.is_master() => masters.push(master),
                Some(worker) => {
                    workers.push((Some(address.clone()), self.leave(worker, None, drain)))
                }
                None => workers.push((Some(address.clone()), self.stray(address))),
            }
        }
        self.see_off(Moment::Leaving);
        self.plan.stage(workers);

        // Those that are down go first: that is the order which keeps quorum longest.
        let mut etcd = seen.api().and_then(|api| api.etcd.clone()).unwrap_or_default();
        let listed = |master: &Member| {
            let ip = master.node.as_ref().map(|node| node.ip);
            seen.api()?.etcd.as_ref()?.iter().find(|listed| listed.ip.is_some() && listed.ip == ip)
        };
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
        self.see_off(Moment::Left);
    }

    fn leave(&mut self, member: &Member, etcd: Option<u64>, drain: bool) -> Vec<Step> {
        let node = self.seen.node(member);
        let name = || node.map(|node| node.metadata.name.clone());
        let is_off = matches!(self.seen.hosts.get(&member.address), Some(Err(error)) if error.kind() == ErrorKind::Transient);
        // Pods on a machine that is off or half wiped never confirm that they have stopped.
        let answers =
            self.seen.host(&member.address).map_or(!is_off, |host| host.facts.runs_kubelet());
        let drains = drain && answers && node.is_some_and(|node| node.is_ready());
        let mut steps = Vec::from_iter(name().filter(|_| drains).map(|node| Step::Drain { node }));
        steps.extend(self.farewell(Some(member), Moment::Leaving));
        steps.extend(etcd.map(|member| Step::LeaveEtcd { member }));
        steps.extend(self.wipe(&member.address));
        steps.extend(name().map(|node| Step::DeleteNode { node }));
        steps.push(Step::Forget);
        steps
    }

    /// A host that the record does not have: one deleted while it was off, or a typing error.
    fn stray(&mut self, address: &HostAddress) -> Vec<Step> {
        let record = &self.wish.record;
        if record.former.contains(address)
            || self.seen.host(address).is_some_and(|host| host.belongs_to(record))
        {
            return self.wipe(address);
        }
        let problem = format!("it is not a host of cluster {}", record.name);
        self.findings
            .push(Finding::error("cluster", problem, "`sealift status` lists them").on(address));
        Vec::new()
    }

    /// Only a host that carries this cluster's ID is wiped.
    fn wipe(&mut self, address: &HostAddress) -> Vec<Step> {
        let record = &self.wish.record;
        let Some(host) = self.seen.hosts.get(address) else { return Vec::new() };
        let why = match host {
            Ok(host) if host.belongs_to(record) => {
                let hooks = self.farewell(record.member(address), Moment::Left);
                let stop = (!hooks.is_empty()).then_some(Step::Stop);
                return stop.into_iter().chain(hooks).chain([Step::Wipe]).collect();
            }
            Ok(host) => match &host.receipt {
                Some(receipt) => format!("it now belongs to another cluster, {}", receipt.cluster),
                None => return Vec::new(),
            },
            Err(error) => error.to_string(),
        };
        let again = if self.wish.destroy { "--all --nodes" } else { "--nodes" };
        let remedy =
            format!("if it comes back as it was, wipe it with `sealift delete {again} {address}`");
        self.findings
            .push(Finding::warning("wipe", format!("it is not wiped: {why}"), &remedy).on(address));
        self.plan.not_wiped.push(address.clone());
        Vec::new()
    }

    /// Needs no API. The control plane goes last, so that the record outlives the workers.
    pub(super) fn destroy(&mut self) {
        let (seen, record) = (self.seen, &self.wish.record);
        let (mut masters, mut workers, mut farewells) = (Vec::new(), Vec::new(), Vec::new());
        let none_answers = seen.hosts.values().all(Result::is_err);
        for (address, host) in &seen.hosts {
            // A machine that is off may be lost for good; one that refuses us still runs the cluster.
            if let Err(error) = host
                && (none_answers || error.kind() != ErrorKind::Transient)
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
            farewells.push((
                Some(address.clone()),
                self.farewell(record.member(address), Moment::Leaving),
            ));
        }
        self.plan.stage(farewells);
        self.plan.stage(workers);
        self.plan.stage(masters);
    }
}
