//! Planning for the hosts that should be in the cluster.

use sealift_image::Result;

use super::Planner;
use super::applications::needs_launch;
use super::step::Step;
use crate::host::finding::Finding;
use crate::kube::etcd::{EtcdMember, has_quorum};
use crate::reconcile::observe::ObservedHost;
use crate::spec::hook::HookPhase;
use crate::state::paths::BASE_SLOT;
use crate::state::record::Member;

pub(super) type Hosts<'a> = [(&'a Member, &'a ObservedHost)];

impl<'a> Planner<'a> {
    pub(super) fn install(&mut self) {
        let Self { desired, observed, .. } = *self;
        let record = &desired.record;
        let members =
            record.members.iter().filter(|member| desired.scope.contains(&member.address));
        let mut hosts: Vec<_> =
            members.filter_map(|member| Some((member, observed.host(&member.address)?))).collect();
        let Some(kubernetes) = &record.kubernetes else {
            self.plan.via =
                record.masters().map(|m| &m.address).find(|a| observed.host(a).is_some()).cloned();
            self.prepare(&hosts, None);
            self.place_workloads(&hosts, false);
            self.new_host_hooks(&hosts, HookPhase::Joined);
            self.new_host_hooks(&hosts, HookPhase::Ready);
            self.upgrade_hooks(&hosts);
            self.launch(&observed.launches);
            self.place_workloads(&hosts, true);
            self.clear_away();
            return self.finish_hooks(&hosts);
        };
        if record.is_being_adopted() {
            return self.adopt(&hosts);
        }
        if let Some(snapshot) = &desired.restore {
            return self.restore(&hosts, snapshot);
        }
        if desired.renew && kubernetes.established {
            return self.renew(&hosts);
        }
        let mut first = None;
        match &observed.api {
            Some(Ok(api)) => self.plan.via = Some(api.via.clone()),
            Some(Err(error)) => {
                hosts.retain(|(member, host)| member.is_master() && host.facts.joined());
                return self.revive(&hosts, error);
            }
            None if kubernetes.established => {
                return self.findings.push(Finding::error(
                    "cluster",
                    "no control-plane host that holds the cluster's data answers".into(),
                    "bring one back, or use `sealift restore`",
                ));
            }
            None if !desired.launch && !hosts.is_empty() => {
                let problem = "the cluster's install has not finished".into();
                return self.findings.push(Finding::error(
                    "cluster",
                    problem,
                    "finish it first, with `sealift apply`",
                ));
            }
            None => {
                first =
                    hosts.iter().find(|(member, _)| member.is_master()).map(|(member, _)| *member);
                self.plan.via = first.map(|member| member.address.clone());
            }
        }
        let entering = self.prepare(&hosts, first);
        let started = first.is_some();
        if let Some(api) = observed.api().filter(|_| desired.restored) {
            let known = |name: &String| {
                record
                    .members
                    .iter()
                    .flat_map(|member| &member.node)
                    .any(|node| *node.name == **name)
            };
            let gone = api
                .nodes
                .keys()
                .filter(|name| !known(name))
                .map(|node| Step::DeleteNode { node: node.clone() });
            self.plan.stage([(None, gone.collect())]);
        }
        self.roll(&hosts);
        let all = hosts.clone();
        hosts.retain(|(member, host)| !self.rolls(member, host));

        // Control planes one at a time, as each changes etcd's quorum.
        let mut etcd = observed.api().and_then(|api| api.etcd.clone());
        let mut touched = entering;
        let (masters, workers): (Vec<_>, Vec<_>) =
            hosts.iter().partition(|(member, _)| member.is_master());
        let mut enter = |planner: &mut Self, (member, host): &(&'a Member, &ObservedHost)| {
            let steps = planner.enter(member, host, first == Some(member), &mut etcd);
            touched.extend((!steps.is_empty()).then_some(*member));
            (Some(member.address.clone()), steps)
        };
        for master in masters {
            let job = enter(self, master);
            self.plan.stage([job]);
        }
        let jobs: Vec<_> = workers.into_iter().map(|worker| enter(self, worker)).collect();
        self.plan.stage(jobs);

        // Where an application is the network, no Node is Ready before it is launched.
        let network =
            observed.launches.iter().rposition(|launch| launch.is_network && needs_launch(launch));
        let (before, after) = observed.launches.split_at(network.map_or(0, |at| at + 1));
        let waits = |ready| {
            touched.iter().map(move |member| (member.address.clone(), Step::AwaitNode { ready }))
        };
        let finishing = hosts.iter().map(|(member, _)| {
            let wait = waits(network.is_none()).find(|(address, _)| *address == member.address);
            // After a restore, Ready is only what the snapshot remembers.
            let wait_healthy = desired.restored.then_some(Step::WaitHealthy);
            let steps = wait
                .map(|(_, step)| step)
                .into_iter()
                .chain(wait_healthy)
                .chain(self.labels(member));
            (Some(member.address.clone()), steps.collect())
        });
        let finishing: Vec<_> = finishing.collect();
        self.plan.stage(finishing);
        self.place_workloads(&hosts, false);
        self.new_host_hooks(&all, HookPhase::Joined);
        self.upgrade_hooks(&all);
        self.launch(before);
        if network.is_some() {
            let all = hosts.iter().map(|(member, _)| {
                (Some(member.address.clone()), vec![Step::AwaitNode { ready: true }])
            });
            self.plan.stage(all);
        }
        if started || (desired.launch && (after.iter().any(needs_launch) || !touched.is_empty())) {
            self.plan.stage([(None, vec![Step::AwaitSystem])]);
        }
        self.new_host_hooks(&all, HookPhase::Ready);
        self.launch(after);
        self.place_workloads(&all, true);
        self.clear_away();
        self.finish_hooks(&all);
    }

    /// Each kubelet is started again from the release, which leaves its pods running.
    fn adopt(&mut self, hosts: &Hosts<'a>) {
        let record = &self.desired.record;
        if hosts.len() < record.members.len() {
            let problem = "the cluster's adoption has not finished, and takes all its hosts".into();
            return self.findings.push(Finding::error(
                "cluster",
                problem,
                "run `sealift adopt` again",
            ));
        }
        self.plan.via = record.masters().next().map(|master| master.address.clone());
        self.prepare(hosts, None);
        self.plan.stage(
            hosts.iter().map(|(member, _)| (Some(member.address.clone()), vec![Step::WaitHealthy])),
        );
        self.place_workloads(hosts, false);
        self.plan.stage([(None, vec![Step::Adopt])]);
    }

    /// One host at a time, so that a bad one takes down no more than that.
    fn place_workloads(&mut self, hosts: &Hosts, after_launch: bool) {
        for (member, host) in hosts {
            self.plan.stage([(Some(member.address.clone()), host.workload_steps(after_launch))]);
        }
    }

    /// Files and services. Gives the running Nodes whose services it disturbs.
    pub(super) fn prepare(&mut self, hosts: &Hosts<'a>, first: Option<&Member>) -> Vec<&'a Member> {
        let record = &self.desired.record;
        let each = |steps: &dyn Fn(&Member, &ObservedHost) -> Vec<Step>| {
            hosts
                .iter()
                .map(|(member, host)| (Some(member.address.clone()), steps(member, host)))
                .collect::<Vec<_>>()
        };
        let when = |wanted: bool, step: Step| Vec::from_iter(wanted.then_some(step));
        let has_kubernetes = record.kubernetes.is_some();
        let observed = self.observed;
        let is_ill = |member: &Member| observed.node(member).is_some_and(|node| !node.is_ready());
        let restoring = self.desired.restore.is_some();
        let sets_up = |member: &Member, host: &ObservedHost| {
            let renewed =
                host.stale_slots.contains_key(BASE_SLOT) || !host.changed_files.is_empty();
            !host.differences.is_empty()
                || (has_kubernetes
                    && (renewed || is_ill(member) || restoring || !host.facts.joined()))
        };

        self.plan.stage(each(&|_, host| when(!host.belongs_to(record), Step::Claim)));
        self.new_host_hooks(hosts, HookPhase::First);
        let mut stages = Vec::new();
        for (at, image) in record.images.iter().enumerate() {
            let slot = &image.slot;
            stages.push(each(&|member, host| {
                // Setting up takes the copy of sealift that comes with the base.
                let needs_program = at == 0
                    && has_kubernetes
                    && (sets_up(member, host) || self.rolls(member, host));
                let lacks =
                    host.stale_slots.contains_key(slot) || host.changed_files.contains_key(slot);
                when(lacks || needs_program, Step::Deliver { slot: slot.clone() })
            }));
        }
        // A host that rolls gets the base, and all that rests on it, in its turn.
        let sets_up = |member: &Member, host: &ObservedHost| {
            sets_up(member, host) && !self.rolls(member, host)
        };
        stages.push(each(&|member, host| {
            let images = record.images.iter().skip(usize::from(self.rolls(member, host)));
            images.flat_map(|image| host.switch_steps(&image.slot)).collect()
        }));
        stages.push(each(&|member, host| {
            when(host.lacks_packages() && !self.rolls(member, host), Step::InstallPackages)
        }));
        let later = [
            each(&|member, _| when(first == Some(member), Step::Validate)),
            each(&|member, host| when(sets_up(member, host), Step::SetUp)),
            each(&|_, host| when(host.lacks_images, Step::PreloadImages)),
        ];
        let disturbed =
            hosts.iter().filter(|(member, host)| host.facts.joined() && sets_up(member, host));
        let disturbed = disturbed.map(|(member, _)| *member).collect();
        stages.into_iter().for_each(|stage| self.plan.stage(stage));
        self.new_host_hooks(hosts, HookPhase::Delivered);
        later.into_iter().for_each(|stage| self.plan.stage(stage));
        self.new_host_hooks(hosts, HookPhase::Prepared);
        disturbed
    }

    /// The API is down: mend the control-plane hosts, and look again.
    fn revive(&mut self, masters: &Hosts<'a>, error: &sealift_image::Error) {
        let record = &self.desired.record;
        let running =
            record.masters().filter(|master| self.observed.joined(record, &master.address)).count();
        let total = record.masters().count();
        if !self.desired.launch
            || masters.is_empty()
            || (running * 2 <= total
                && running < total
                && self.observed.hosts.values().any(Result::is_err))
        {
            let remedy = if running < total {
                format!(
                    "only {running} of {total} control-plane hosts answer; bring the others back, or use `sealift restore`"
                )
            } else {
                "`sealift apply` restarts the control plane; `sealift cert --renew` mends expired certificates".into()
            };
            return self.findings.push(Finding { remedy, ..Finding::from_error("api", error) });
        }
        self.prepare(masters, None);
        let mend = |host: &ObservedHost| {
            if host.facts.has("undo") { Step::RollBackHost } else { Step::RestartServices }
        };
        self.plan.stage(
            masters.iter().map(|(member, host)| (Some(member.address.clone()), vec![mend(host)])),
        );
        self.plan.stage([(None, vec![Step::AwaitApi])]);
        self.plan.via = Some(masters[0].0.address.clone());
        self.plan.provisional = true;
    }

    /// What makes a prepared host a Node.
    fn enter(
        &mut self,
        member: &Member,
        host: &ObservedHost,
        is_first: bool,
        etcd: &mut Option<Vec<EtcdMember>>,
    ) -> Vec<Step> {
        let (node, joined) = (self.observed.node(member), host.facts.joined());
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
            if !ill.is_empty() || !has_quorum(members) {
                let problem = format!(
                    "no control-plane host can join while etcd has a member that is down: {}",
                    ill.join(", ")
                );
                let remedy = "bring that host back, or remove it with `sealift delete --masters`";
                self.findings.push(Finding::error("etcd", problem, remedy).on(&member.address));
            }
        }
        steps.extend(host.belongs_to(&self.desired.record).then_some(Step::ResetNode));
        let mut names: Vec<&str> = identities().map(|node| &*node.name).collect();
        names.dedup();
        names.retain(|name| self.observed.api().is_some_and(|api| api.nodes.contains_key(*name)));
        steps.extend(names.into_iter().map(|name| Step::DeleteNode { node: name.into() }));
        steps.push(if is_first { Step::Init } else { Step::Join });
        steps
    }

    /// Whether an etcd member is that of a host which this plan installs again.
    fn comes_back(&self, listed: &EtcdMember) -> bool {
        let record = &self.desired.record;
        record.masters().any(|master| {
            master.node.as_ref().is_some_and(|node| Some(node.ip) == listed.ip)
                && self.desired.scope.contains(&master.address)
                && self.observed.host(&master.address).is_some_and(|host| !host.facts.joined())
        })
    }
}
