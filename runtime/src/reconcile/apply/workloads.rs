//! Placing an image's static pods and services.

use sealift_image::Result;
use sealift_transfer::HostAddress;

use super::Run;
use crate::agent::request::Request;
use crate::agent::workload::{ChangeWorkload, WorkloadAction};
use crate::reconcile::plan::step::Step;

impl Run<'_> {
    /// A static pod or service that does not stay up gives way to the one before it.
    pub(super) async fn place_workload(&self, address: &HostAddress, name: &str) -> Result<()> {
        let change = |action| {
            self.ask(address, Request::Workload(ChangeWorkload { name: name.into(), action }))
        };
        let mut wanted = self
            .planned
            .observed
            .host(address)
            .into_iter()
            .flat_map(|observed| &observed.stale_workloads);
        let Some(workload) = wanted.find(|workload| workload.name == name) else {
            return change(WorkloadAction::Remove).await;
        };
        // The applications have moved on, so the upgrade can no longer be given up.
        self.progress().workloads_placed |= workload.after_launch;
        let Err(error) = change(workload.place()).await else {
            let in_roll = self
                .planned
                .plan
                .stages
                .iter()
                .flatten()
                .any(|job| job.steps[0] == Step::BeginRoll);
            let is_last = self
                .planned
                .observed
                .host(address)
                .and_then(|observed| observed.stale_workloads.iter().rfind(|it| !it.after_launch))
                .is_some_and(|last| last.name == name);
            self.progress().workloads_placed |= is_last && !in_roll;
            return Ok(());
        };
        let restore = async {
            let had = self.facts(address)?.workloads.contains_key(name) || !workload.after_launch;
            if let Some(release) = self.facts(address)?.releases.get(&workload.slot).filter(|_| had)
            {
                self.agent(address)?.activate(&workload.slot, *release).await?;
            }
            change(WorkloadAction::Restore).await
        };
        if let Err(failure) = restore.await {
            self.progress()
                .later
                .push(failure.context(format!("cannot restore the earlier {name} on {address}")));
        } else {
            self.progress().rolled_back = true;
        }
        Err(error)
    }
}
