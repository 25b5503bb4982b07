//! Planning for running hosts that move to another release.

use tracing::debug;

use super::step::Step;
use super::{Hosts, Planner};
use crate::host::finding::Finding;
use crate::reconcile::observe::state::ObservedHost;
use crate::state::components::Component;
use crate::state::paths::BASE_SLOT;
use crate::state::record::Member;
use crate::state::upgrade::UpgradePhase;

impl<'a> Planner<'a> {
    /// What a running host has of another release than the wanted one.
    fn outdated(&self, member: &Member, host: &ObservedHost) -> Vec<Component> {
        let Some(kubernetes) = &self.desired.record.kubernetes else { return Vec::new() };
        host.facts
            .running
            .as_ref()
            .map(|has| kubernetes.components.differing(has, member.role))
            .unwrap_or_default()
    }

    /// Whether a host gets its release by a roll, which can be undone, and not simply by a switch.
    pub(super) fn rolls(&self, member: &Member, host: &ObservedHost) -> bool {
        let stays_joined = match member.is_master() {
            true => self.desired.mode.snapshot().is_none(),
            false => self.observed.api().is_none() || self.observed.node(member).is_some(),
        };
        let brings_workloads = host.stale_slots.contains_key(BASE_SLOT)
            && host.stale_workloads.iter().any(|it| it.slot == BASE_SLOT && !it.after_launch);
        host.facts.joined
            && stays_joined
            && (host.facts.mid_upgrade
                || brings_workloads
                || !self.outdated(member, host).is_empty())
    }

    /// Control planes one at a time, then what the whole cluster shares, then workers in batches.
    pub(super) fn roll(&mut self, hosts: &Hosts<'a>) {
        let Self { desired, observed, .. } = *self;
        let record = &desired.record;
        let Some(kubernetes) = &record.kubernetes else { return };
        let unpublished =
            kubernetes.established && kubernetes.published != kubernetes.components.shared;
        if !desired.mode.launches() {
            let midway = record.masters().any(|master| {
                observed.host(&master.address).is_some_and(|host| self.rolls(master, host))
            });
            if !hosts.is_empty() && (midway || unpublished) {
                let remedy = "finish it with `sealift apply`, or undo it with `sealift rollback`";
                self.findings.push(Finding::error(
                    "upgrade",
                    "an upgrade of the control plane has not finished".into(),
                    remedy,
                ));
            }
            return;
        }
        let rolling = hosts.iter().filter(|(member, host)| self.rolls(member, host));
        let (masters, workers): (Vec<_>, Vec<_>) =
            rolling.partition(|(member, _)| member.is_master());
        if !masters.is_empty() || !workers.is_empty() {
            self.check_health();
        }
        // A roll on the same release is for new settings, which its programs can check first.
        let resettled = masters.first().filter(|(_, host)| {
            !host.stale_slots.contains_key(BASE_SLOT) && !host.facts.mid_upgrade
        });
        self.plan.stage(
            resettled.map(|(member, _)| (Some(member.address.clone()), vec![Step::Validate])),
        );
        let untouched = record.previous.as_ref().is_some_and(|previous| {
            previous.phase == UpgradePhase::Started && previous.snapshot_at.is_none()
        });
        let has_etcd = observed.api().is_some_and(|api| api.etcd.is_some());
        if untouched
            && has_etcd
            && !desired.mode.goes_back()
            && masters.iter().any(|(member, host)| !self.outdated(member, host).is_empty())
        {
            self.plan.stage(
                masters
                    .iter()
                    .map(|(member, _)| (Some(member.address.clone()), vec![Step::Snapshot])),
            );
        }
        for (member, host) in masters {
            self.plan.stage([(Some(member.address.clone()), self.roll_one(member, host))]);
        }
        self.plan.stage([(None, Vec::from_iter(unpublished.then_some(Step::UpgradeAddons)))]);
        for batch in workers.chunks(self.options.batch.get()) {
            let jobs: Vec<_> = batch
                .iter()
                .map(|(member, host)| (Some(member.address.clone()), self.roll_one(member, host)))
                .collect();
            self.plan.stage(jobs);
        }
    }

    fn roll_one(&self, member: &Member, host: &ObservedHost) -> Vec<Step> {
        let (outdated, node) = (self.outdated(member, host), self.observed.node(member));
        let replace = |component| outdated.contains(&component).then_some(Step::Replace(component));
        let others = self.observed.api().into_iter().flat_map(|api| api.nodes.values());
        let has_room = others.filter(|other| {
            other.is_ready()
                && !other.spec.unschedulable
                && Some(&other.metadata.name) != node.map(|n| &n.metadata.name)
        });
        let disturbs_pods =
            outdated.contains(&Component::Kubelet) || outdated.contains(&Component::Runtime);
        let drains = self.options.drain && disturbs_pods && has_room.count() > 0;

        debug!(host = %member.address, ?outdated, drains, "takes a rolling upgrade");
        let mut steps = vec![Step::BeginRoll];
        steps.extend(
            node.filter(|node| drains && node.is_ready())
                .map(|node| Step::Drain { node: node.metadata.name.clone() }),
        );
        steps.extend(host.switch_steps(BASE_SLOT));
        steps.extend(host.lacks_packages().then_some(Step::InstallPackages));
        steps.push(Step::SetUp);
        steps.extend(
            [Component::Runtime, Component::ControlPlane, Component::Kubelet]
                .into_iter()
                .filter_map(replace),
        );
        steps.extend(host.workload_steps(false));
        steps.push(Step::WaitHealthy);
        // Last, since etcd cannot go back once it has taken its data to a new minor version.
        steps.extend(
            replace(Component::Etcd).into_iter().flat_map(|etcd| [etcd, Step::WaitHealthy]),
        );
        steps.push(Step::EndRoll);
        steps
    }

    /// A roll takes hosts down on purpose, so none may be down already. Going back only needs
    /// the control plane in reach, since trouble is what it is for.
    fn check_health(&mut self) {
        let Self { desired, observed, .. } = *self;
        let remedy = "mend it with `sealift apply`, or remove it with `sealift delete`";
        for member in desired
            .record
            .members
            .iter()
            .filter(|member| member.is_master() || desired.mode.is_upgrade())
        {
            let etcd =
                observed.api().and_then(|api| api.etcd.as_ref()).filter(|_| member.is_master());
            let own_etcd = etcd.map(|all| {
                all.iter().any(|listed| {
                    listed.healthy && listed.ip == member.node.as_ref().map(|node| node.ip)
                })
            });
            let problem = match observed.host(&member.address) {
                None => "it does not answer",
                _ if !desired.scope.contains(&member.address) => {
                    "it is not among the hosts that were named"
                }
                Some(host)
                    if desired.mode.goes_back() || host.facts.mid_upgrade || !host.facts.joined =>
                {
                    continue;
                }
                _ if !observed.node(member).is_some_and(|node| node.is_ready()) => {
                    "its Node is not Ready"
                }
                _ if own_etcd == Some(false) => "its etcd member is not healthy",
                _ => continue,
            };
            let problem = format!("an upgrade starts from a healthy cluster, and {problem}");
            self.findings.push(Finding::error("health", problem, remedy).on(&member.address));
        }
    }
}
