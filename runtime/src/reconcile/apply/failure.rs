//! What a failed step means for the rest of the plan, and what the user is told.

use std::collections::BTreeSet;

use sealift_image::Error;
use sealift_transfer::HostAddress;

use super::Run;
use crate::reconcile::desired::mode::Mode;
use crate::reconcile::plan::step::Step;
use crate::reconcile::planned::{Outcome, PlannedChange};

use crate::state::record::Record;

/// A plan that was not carried out to its end.
pub(crate) struct Failure {
    pub(crate) summary: String,
    pub(crate) errors: Vec<Error>,
    pub(crate) rejects_settings: bool,
    /// Whether all that failed is what VXLAN may mend.
    pub(crate) needs_tunnel: bool,
    /// Of the part that was done.
    pub(crate) outcome: Box<Outcome>,
}

impl From<Error> for Failure {
    fn from(error: Error) -> Self {
        let (summary, rejects_settings, needs_tunnel, outcome) = Default::default();
        Self { summary, errors: vec![error], rejects_settings, needs_tunnel, outcome }
    }
}

impl From<Failure> for Error {
    fn from(Failure { summary, mut errors, .. }: Failure) -> Self {
        if summary.is_empty() && errors.len() == 1 {
            errors.remove(0)
        } else {
            Self::several(summary, errors)
        }
    }
}

impl Run<'_> {
    pub(super) fn fail(&self, host: Option<&HostAddress>, step: &Step, error: Error) {
        let PlannedChange { desired, plan, .. } = self.planned;
        let record = &desired.record;
        let output = record.redact(error.output().unwrap_or(""));
        let place =
            host.or(plan.via.as_ref()).map(|host| record.describe(host)).unwrap_or_default();
        let message = match host {
            None if *step == Step::ProveNetwork => "the pod network does not work".into(),
            None if *step == Step::AwaitApiVip => format!("cannot {step}"),
            None => format!("cannot {step} on {place}"),
            Some(host) if desired.leaving.contains(host) => format!("cannot remove {place}"),
            Some(_) if record.is_being_adopted() => format!("cannot adopt {place}"),
            Some(_) if record.is_readdressing() => format!("cannot readdress {place}"),
            Some(_) if desired.mode.is_upgrade() => format!("cannot upgrade {place}"),
            Some(_)
                if desired.mode.goes_back()
                    || record.previous_settings.is_some()
                    || matches!(desired.mode, Mode::Renew) =>
            {
                format!("cannot change {place}")
            }
            Some(_) if desired.mode.launches() => format!("cannot install {place}"),
            Some(_) => format!("cannot join {place}"),
        };
        let error = error.with_output(output).context(message);
        let mut progress = self.progress();
        progress.errors.push(if host.is_some() {
            error.with_step(step.to_string())
        } else {
            error
        });
        progress.failed.extend(host.cloned());
        progress.rejects_settings |= matches!(
            step,
            Step::Validate | Step::Replace(..) | Step::WaitHealthy | Step::UpgradeAddons
        );
        // After a control plane has failed to come or go, etcd is in no state for the next.
        let is_master =
            host.and_then(|host| record.member(host)).is_some_and(|member| member.is_master());
        let unsettles = is_master
            && (matches!(step, Step::Join | Step::LeaveEtcd { .. })
                || (record.is_readdressing() && !self.can_readdress_without(&progress.failed)));
        let is_first = host == plan.via.as_ref() && !record.is_running();
        // What replaces something that runs is not tried on a second host.
        let rolls = plan.stages.iter().flatten().any(|job| job.steps[0] == Step::BeginRoll);
        let replaces = rolls
            || desired.mode.snapshot().is_some()
            || record.is_being_adopted()
            || matches!(
                step,
                Step::Workload { .. } | Step::Renew | Step::Validate | Step::Snapshot { .. }
            );
        progress.stopped |=
            replaces || host.is_none() || unsettles || is_first || desired.mode.is_destroy();
    }

    /// A cluster that is down comes back with most of its control-plane hosts. One that was whole
    /// must not lose a second.
    fn can_readdress_without(&self, failed: &BTreeSet<HostAddress>) -> bool {
        let PlannedChange { desired, observed, .. } = self.planned;
        let record = &desired.record;
        let left = record
            .masters()
            .filter(|it| observed.joined(record, &it.address) && !failed.contains(&it.address));
        !observed.is_etcd_whole() && left.count() * 2 > record.masters().count()
    }

    /// `holds_back` says that hosts which were to leave have stayed.
    pub(super) fn summary(&self, record: &Record, abandoned: bool, holds_back: bool) -> String {
        let (PlannedChange { desired, plan, .. }, progress) = (self.planned, self.progress());
        let total = desired.scope.union(&desired.leaving).count();
        let done = total.saturating_sub(progress.failed.len() + plan.failures.len());
        let is_open = record.is_replacing_components()
            || record.previous_settings.is_some()
            || (desired.mode.is_upgrade() && record.unfinished_upgrade().is_some());
        let can_go_back = is_open
            && desired.mode.launches()
            && !matches!(desired.mode, Mode::Rollback | Mode::Revert);
        if abandoned {
            "The cluster stays on its previous release.".into()
        } else if can_go_back && (desired.mode.is_upgrade() || record.is_replacing_components()) {
            "The upgrade stopped. Run the same command again to go on, or `sealift rollback`."
                .into()
        } else if can_go_back && progress.stopped {
            "The change stopped. Run the same command again to go on, or `sealift rollback`.".into()
        } else if matches!(desired.mode, Mode::Rollback)
            && !is_open
            && record.previous.as_ref().is_none_or(|it| !it.record.same_images(record))
        {
            // Another `rollback` would go one step further.
            "Run `sealift apply` to finish.".into()
        } else if progress.stopped
            && progress.rolled_back
            && record.previous.is_none()
            && desired.mode.launches()
        {
            // As when the image changed before the first control plane was recorded as running.
            "There is no previous release. Run the same command again to finish, or `sealift upgrade` to an image that works.".into()
        } else if progress.stopped || holds_back || total < 2 {
            "Run the same command again to finish.".into()
        } else {
            format!("{done} of {total} hosts are done. Run the same command again to finish.")
        }
    }
}
