//! Planning what is launched and what is taken away.

use sealift_image::description::Launch;

use super::Planner;
use super::step::Step;
use crate::reconcile::desired::mode::Mode;
use crate::reconcile::observe::state::ObservedLaunch;

impl Planner<'_> {
    /// Comes after the launches, which may drop objects or take them over.
    pub(super) fn clear_away(&mut self) {
        let (desired, record) = (self.desired, &self.desired.record);
        let leaving = desired
            .retired
            .iter()
            .map(|(slot, name)| Step::Uninstall { slot: slot.clone(), name: name.clone() });
        let mut steps: Vec<Step> = leaving.collect();
        let relaunches =
            !record.applications.is_empty() && self.observed.launches.iter().any(needs_launch);
        let pending =
            record.dropped.iter().any(|object| self.options.delete_data || !object.holds_data());
        if desired.mode.launches()
            && record.kubernetes.is_some()
            && (relaunches || pending || !steps.is_empty())
        {
            steps.push(Step::Prune);
        }
        self.plan.stage([(None, steps)]);
    }

    pub(super) fn await_applications(&mut self) {
        let has_moved = matches!(self.desired.mode, Mode::Readdress)
            && !self.desired.record.applications.is_empty();
        self.plan.stage([(None, Vec::from_iter(has_moved.then_some(Step::AwaitApplications)))]);
    }

    pub(super) fn launch(&mut self, launches: &[ObservedLaunch]) {
        let steps =
            launches.iter().filter(|launch| needs_launch(launch)).map(|launch| Step::Launch {
                slot: launch.slot.clone(),
                index: launch.index,
                title: match &launch.item {
                    Launch::Application(name) => name.clone(),
                    Launch::Command(text) => {
                        format!("`{}`", shortened(&self.desired.record.redact(text)))
                    }
                },
                mend: launch.health.is_some(),
            });
        let steps = steps.collect();
        self.plan.stage([(None, steps)]);
    }
}

pub(super) fn needs_launch(launch: &ObservedLaunch) -> bool {
    launch.health.as_ref().is_none_or(|health| !health.missing.is_empty())
}

fn shortened(text: &str) -> String {
    let start: String = text.lines().next().unwrap_or("").chars().take(50).collect();
    if start.len() < text.len() { start + "…" } else { start }
}
