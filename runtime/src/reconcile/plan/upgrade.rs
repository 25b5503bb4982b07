//! Planning for running hosts that move to another release, or to other settings.

use tracing::debug;

use super::step::Step;
use super::{Hosts, Planner};
use crate::distribution;
use crate::host::finding::Finding;
use crate::kube::version::minor;
use crate::reconcile::observe::state::ObservedHost;
use crate::state::components::{Cause, Component, disturbs_pods};
use crate::state::member::Member;
use crate::state::paths::{BASE_SLOT, BEFORE_UPGRADE};
use crate::state::upgrade::{RestorePhase, WayBack};

impl<'a> Planner<'a> {
    /// Whether a host gets its release by a roll, which can be undone, and not simply by a switch.
    pub(super) fn rolls(&self, member: &Member, host: &ObservedHost) -> bool {
        let stays_joined = match member.is_master() {
            true => self.desired.mode.snapshot().is_none() && !self.has_left_etcd(member),
            false => self.observed.api().is_none() || self.observed.node(member).is_some(),
        };
        let brings_workloads = host.stale_slots.contains_key(BASE_SLOT)
            && host.stale_workloads.iter().any(|it| it.slot == BASE_SLOT && !it.after_launch);
        let record = &self.desired.record;
        host.facts.joined
            && stays_joined
            && !record.is_being_adopted()
            && (host.facts.mid_upgrade
                || brings_workloads
                || !host.outdated(record, member.role).is_empty())
    }

    /// Control planes one at a time, then what the whole cluster shares, then workers in batches.
    pub(super) fn roll(&mut self, hosts: &Hosts<'a>) {
        let Self { desired, observed, .. } = *self;
        let record = &desired.record;
        let Some(kubernetes) = &record.kubernetes else { return };
        let unpublished =
            kubernetes.established && kubernetes.published != kubernetes.components.shared;
        let rolling = hosts.iter().copied().filter(|(member, host)| self.rolls(member, host));
        let (mut masters, workers): (Vec<_>, Vec<_>) =
            rolling.partition(|(member, _)| member.is_master());
        self.check_versions(hosts);
        if !desired.mode.launches() {
            let midway = record.masters().any(|master| {
                observed.host(&master.address).is_some_and(|host| self.rolls(master, host))
            });
            if !hosts.is_empty() && (midway || unpublished || !workers.is_empty()) {
                let remedy = "finish it with `sealift apply`, or undo it with `sealift rollback`";
                self.findings.push(Finding::error(
                    "upgrade",
                    "an upgrade or a change of settings has not finished".into(),
                    remedy,
                ));
            }
            return;
        }
        if !masters.is_empty() || unpublished || (desired.mode.is_upgrade() && !workers.is_empty())
        {
            self.check_health(masters.is_empty() && workers.is_empty());
        }
        self.check_backups(&masters);
        // One that is down already costs no more availability, and brings some back.
        masters.sort_by_key(|(member, host)| {
            (observed.etcd(member).is_none_or(|it| it.healthy), !host.facts.mid_upgrade)
        });

        // The release that runs can check new settings first.
        let has_new_settings = record.previous_settings.is_some() && !desired.mode.goes_back();
        let checker = hosts.iter().find(|(member, host)| {
            has_new_settings
                && member.is_master()
                && host.facts.joined
                && !host.stale_slots.contains_key(BASE_SLOT)
        });
        self.plan
            .stage(checker.map(|(member, _)| (Some(member.address.clone()), vec![Step::Validate])));
        self.take_snapshots(&masters);
        if masters
            .iter()
            .any(|(member, host)| host.outdated(record, member.role).contains_key(&Component::Etcd))
        {
            self.drop_lost_members(hosts);
        }
        for (member, host) in masters {
            let steps = self.roll_one(member, host, &[member]);
            self.plan.stage([(Some(member.address.clone()), steps)]);
        }
        self.plan.stage([(None, Vec::from_iter(unpublished.then_some(Step::UpgradeAddons)))]);
        for batch in workers.chunks(self.options.batch.get()) {
            let away: Vec<&Member> = batch.iter().map(|(member, _)| *member).collect();
            let jobs: Vec<_> = batch
                .iter()
                .map(|(member, host)| {
                    (Some(member.address.clone()), self.roll_one(member, host, &away))
                })
                .collect();
            self.plan.stage(jobs);
        }
    }

    /// A reinstalled host joins after the others have rolled, and until then its old etcd member
    /// would keep theirs from restarting.
    fn drop_lost_members(&mut self, hosts: &Hosts) {
        let lost = hosts
            .iter()
            .filter(|(_, host)| !host.facts.joined)
            .filter_map(|(member, _)| self.observed.etcd(member));
        let steps = lost.filter(|it| !it.healthy).map(|it| Step::LeaveEtcd { member: it.id });
        self.plan.stage([(None, steps.collect())]);
    }

    /// Taken anew by each try, for as long as the data is the old version's alone.
    fn take_snapshots(&mut self, masters: &Hosts) {
        let Self { desired, observed, .. } = *self;
        let record = &desired.record;
        let Some(upgrade) =
            record.unfinished_upgrade().filter(|it| it.phase.way_back() == WayBack::InPlace)
        else {
            return;
        };
        let is_begun =
            masters.iter().any(|(_, host)| host.facts.mid_upgrade) && upgrade.snapshot().is_some();
        let has_etcd = observed.api().is_some_and(|api| api.etcd.is_some());
        let is_replaced = |(member, host): &(&Member, &ObservedHost)| {
            host.outdated(record, member.role).values().any(|it| *it == Cause::Release)
        };
        if has_etcd && !is_begun && !desired.mode.goes_back() && masters.iter().any(is_replaced) {
            let step =
                Step::Snapshot { name: format!("{BEFORE_UPGRADE}-{}", record.generation + 1) };
            // A member that is down has no snapshot to give, and the others are enough.
            let able = masters
                .iter()
                .filter(|(member, _)| observed.etcd(member).is_none_or(|it| it.healthy));
            self.plan
                .stage(able.map(|(member, _)| (Some(member.address.clone()), vec![step.clone()])));
        }
    }

    fn roll_one(&mut self, member: &Member, host: &ObservedHost, batch: &[&Member]) -> Vec<Step> {
        let record = &self.desired.record;
        let outdated = host.outdated(record, member.role);
        let replace = |component| Some(Step::Replace(component, *outdated.get(&component)?));
        debug!(host = %member.address, ?outdated, "takes a rolling upgrade");

        let mut steps = vec![Step::BeginRoll];
        if disturbs_pods(&outdated) {
            steps.extend(self.drain_for_upgrade(member, batch));
        }
        // Where etcd comes with the other components, the first restart may change its data.
        let is_etcd_apart =
            host.facts.manifests.contains_key("etcd") || self.observed.etcd(member).is_none();
        let commit = self.crosses(member).then_some(Step::CommitVersion);
        steps.extend(commit.clone().filter(|_| !is_etcd_apart));
        steps.extend(host.switch_steps(BASE_SLOT));
        steps.extend(host.lacks_packages().then_some(Step::InstallPackages));
        steps.push(Step::SetUp);
        steps.extend(
            [Component::Runtime, Component::ControlPlane, Component::Kubelet]
                .into_iter()
                .filter_map(replace),
        );
        steps.extend(host.workload_steps(false));
        // Last, since etcd cannot go back once it has taken its data to a new minor version.
        // But nothing is healthy beside an etcd that is down.
        let is_etcd_down = self.observed.etcd(member).is_some_and(|it| !it.healthy)
            && outdated.contains_key(&Component::Etcd);
        steps.extend((!is_etcd_down).then_some(Step::WaitHealthy));
        steps.extend(commit.filter(|_| is_etcd_apart));
        steps.extend(
            replace(Component::Etcd).into_iter().flat_map(|etcd| [etcd, Step::WaitHealthy]),
        );
        steps.push(Step::EndRoll);
        steps
    }

    /// Whether this is a control plane on its way up to a new minor version.
    fn crosses(&self, member: &Member) -> bool {
        let record = &self.desired.record;
        let Some(upgrade) = record.unfinished_upgrade().filter(|_| member.is_master()) else {
            return false;
        };
        let [had, wanted] =
            [&upgrade.record, record].map(|it| distribution::data_version(it).unwrap_or_default());
        let running = self.observed.etcd_version(member).as_ref().map(minor);
        had != wanted || running.zip(wanted[1]).is_some_and(|(running, wanted)| running < wanted)
    }

    /// Ends the phases that last until every host has taken a change.
    pub(super) fn settle(&mut self) {
        let desired = self.desired;
        let record = &desired.record;
        let is_whole = record
            .members
            .iter()
            .all(|it| desired.scope.contains(&it.address) || desired.leaving.contains(&it.address));
        let is_open = record.previous_settings.is_some()
            || record.encryption.is_spreading
            || record.pod_network.is_spreading
            || record.restoring == Some(RestorePhase::Hosts)
            || record.is_replacing_components();
        if desired.mode.launches() && is_whole && is_open {
            self.plan.stage([(None, vec![Step::Settle])]);
        }
    }
}
