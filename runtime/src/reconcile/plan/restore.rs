//! Planning for a control plane that is down, or is to start from a snapshot.

use sealift_image::Result;

use super::step::Step;
use super::{Hosts, Planner};
use crate::host::finding::Finding;
use crate::reconcile::change::Snapshot;
use crate::reconcile::desired::DesiredState;
use crate::reconcile::observe::state::ObservedHost;
use crate::state::member::Member;
use crate::state::upgrade::{RestorePhase, WayBack};

use crate::distribution;
use crate::kube::version::minor;

impl<'a> Planner<'a> {
    /// The API is down: mend the control-plane hosts, and look again.
    pub(super) fn revive(&mut self, masters: &Hosts<'a>, error: &sealift_image::Error) {
        let record = &self.desired.record;
        let running =
            record.masters().filter(|master| self.observed.joined(record, &master.address)).count();
        let total = record.masters().count();
        if !self.desired.mode.launches()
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
        // The record may have missed it, as sealift 0.1.0 saved that only afterwards.
        let is_uncommitted =
            record.previous.as_ref().is_some_and(|it| it.phase.way_back() == WayBack::InPlace);
        let has_crossed = masters.iter().any(|(_, host)| host.facts.has_crossed_etcd());
        self.plan.stage([(
            None,
            Vec::from_iter((is_uncommitted && has_crossed).then_some(Step::CommitVersion)),
        )]);
        let mend = |host: &ObservedHost| {
            let can_return = host.facts.mid_upgrade && !host.may_have_new_data(record);
            if can_return { Step::RollBackHost } else { Step::RestartServices }
        };
        self.plan.stage(
            masters.iter().map(|(member, host)| (Some(member.address.clone()), vec![mend(host)])),
        );
        self.plan.stage([(None, vec![Step::AwaitApi])]);
        self.plan.via = Some(masters[0].0.address.clone());
        self.plan.provisional = true;
    }

    /// Starts the control plane anew on one host, from a snapshot. The other hosts follow in
    /// a second plan, as they would any running cluster.
    pub(super) fn restore(&mut self, hosts: &Hosts<'a>, snapshot: &Snapshot) {
        let masters: Vec<_> = hosts.iter().filter(|(member, _)| member.is_master()).collect();
        let last =
            self.desired.record.previous.as_ref().and_then(|previous| previous.snapshot.as_ref());
        let holds = |member: &Member, host: &ObservedHost| match snapshot {
            Snapshot::OnHost(name) => {
                host.facts.snapshots.contains(name)
                    && last
                        .is_none_or(|it| it.name != *name || it.holders.contains(&member.address))
            }
            Snapshot::Here(_) => true,
        };
        let Some((first, _)) = masters.iter().find(|(member, host)| holds(member, host)) else {
            let found: Vec<&str> = masters
                .iter()
                .flat_map(|(_, host)| &host.facts.snapshots)
                .map(String::as_str)
                .collect();
            let remedy = if found.is_empty() {
                "restore from a backup file".into()
            } else {
                format!("they have {}", found.join(", "))
            };
            return self.findings.push(Finding::error(
                "snapshot",
                "no control-plane host has that snapshot".into(),
                &remedy,
            ));
        };
        // An adopted cluster's snapshots are those of the etcd that it came with.
        let wanted =
            distribution::of(&self.desired.record).ok().flatten().and_then(|it| it.etcd_version());
        let adopted = masters.iter().filter(|(member, _)| {
            member.adopted.is_some() && self.desired.record.previous.is_none()
        });
        let running = adopted.filter_map(|(_, host)| host.facts.version_of("etcd")).max();
        if let Some((running, wanted)) =
            running.zip(wanted).filter(|(running, wanted)| minor(running) > minor(wanted))
        {
            let problem = format!(
                "the cluster runs etcd {running}, whose snapshots the image's etcd {wanted} cannot read"
            );
            return self.findings.push(Finding::error(
                "versions",
                problem,
                "first `sealift upgrade` to an image with that etcd",
            ));
        }
        let job = |member: &Member, steps| (Some(member.address.clone()), steps);
        self.prepare(hosts, None);
        self.plan.stage([job(first, vec![Step::VerifySnapshot, Step::BeginRestore])]);
        let installed = masters.iter().filter(|(_, host)| host.belongs_to(&self.desired.record));
        self.plan.stage(installed.map(|(member, _)| job(member, vec![Step::ResetNode])));
        self.plan.stage([job(first, vec![Step::InstallSnapshot, Step::Init])]);
        let workers =
            hosts.iter().filter(|(member, host)| !member.is_master() && host.facts.joined);
        self.plan.stage(workers.map(|(member, _)| job(member, vec![Step::RestartServices])));
        self.plan.via = Some(first.address.clone());
        self.plan.provisional = true;
    }
}

/// A restore that has begun must be finished before other changes.
pub(super) fn in_the_way(desired: &DesiredState) -> Option<Finding> {
    let before = desired.before.as_ref().filter(|_| desired.mode.snapshot().is_none())?;
    let is_rollback = before.previous.as_ref().is_some_and(|it| {
        it.record.same_images(before) && it.phase.way_back() == WayBack::Snapshot
    });
    let remedy = match before.restore_phase()? {
        RestorePhase::Data if is_rollback => {
            "finish it with `sealift rollback`, or with `sealift restore`"
        }
        RestorePhase::Data if before.is_replacing_components() => {
            "run `sealift restore` again, or undo the upgrade with `sealift rollback`"
        }
        RestorePhase::Data => "run `sealift restore` again",
        RestorePhase::Hosts if desired.mode.is_upgrade() => "finish it with `sealift apply`",
        RestorePhase::Hosts => return None,
    };
    Some(Finding::error("restore", "a restore from a snapshot has not finished".into(), remedy))
}
