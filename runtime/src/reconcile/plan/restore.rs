//! Planning for a control plane that is down, or is to start from a snapshot.

use sealift_image::Result;

use super::step::Step;
use super::{Hosts, Planner};
use crate::host::finding::Finding;
use crate::reconcile::change::Snapshot;
use crate::reconcile::observe::state::ObservedHost;
use crate::state::record::Member;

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
        let mend = |host: &ObservedHost| {
            if host.facts.mid_upgrade { Step::RollBackHost } else { Step::RestartServices }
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
        let holds = |host: &ObservedHost| match snapshot {
            Snapshot::OnHost(name) => host.facts.snapshots.contains(name),
            Snapshot::Here(_) => true,
        };
        let Some((first, _)) = masters.iter().find(|(_, host)| holds(host)) else {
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
        let job = |member: &Member, steps| (Some(member.address.clone()), steps);
        self.prepare(hosts, None);
        self.plan.stage([job(first, vec![Step::VerifySnapshot])]);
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
