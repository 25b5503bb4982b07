//! The last look of a command that answers for the whole cluster, at what no step of its plan can repair.

use sealift_image::description::Launch;
use sealift_image::{Error, Result};
use tracing::Instrument;

use super::planned::PlannedChange;
use crate::distribution;
use crate::kube::health::{await_steady, health};
use crate::kube::kubectl::Api;
use crate::spec::names::CONTROL_PLANE;
use crate::state::inventory::InstalledApplication;

impl PlannedChange {
    /// Comes after the record is final, so that a failure here leaves no change unfinished.
    pub(super) async fn confirm(&self) -> Result<()> {
        let mut errors = self.lacking_imports();
        errors.extend(self.await_applications().await.err());
        match errors.is_empty() {
            true => Ok(()),
            false => Err(Error::several(
                "Everything else is done. `sealift apply` checks again.",
                errors,
            )),
        }
    }

    fn lacking_imports(&self) -> Vec<Error> {
        let (record, scope) = (&self.desired.record, &self.desired.scope);
        let mut errors = Vec::new();
        for member in record.members.iter().filter(|it| scope.contains(&it.address)) {
            let Some(host) = self.observed.host(&member.address) else { continue };
            errors.extend(host.lacking_imports(record, member.role).map(|name| {
                let place = record.describe(&member.address);
                Error::failed(format!("the mirror on {place} lacks the imported {name}")).with_help(
                    format!(
                        "import it again on this machine, or run `sealift import --remove {name}`"
                    ),
                )
            }));
        }
        errors
    }

    /// Also those that this command has not launched.
    async fn await_applications(&self) -> Result<()> {
        let record = &self.desired.record;
        let Some((distribution, via)) = distribution::of(record)?.zip(self.plan.via.as_ref())
        else {
            return Ok(());
        };
        let api =
            Api { host: self.session.host(via)?.clone(), env: distribution.profile().admin_env() };
        let is_launched = |application: &&InstalledApplication| {
            self.observed.launches.iter().any(|launch| {
                matches!(&launch.item, Launch::Application(name) if application.is(&launch.slot, name))
            })
        };
        let launched = record.applications.iter().filter(is_launched);
        let objects = Vec::from_iter(launched.flat_map(|it| it.all()).cloned());
        let mut seen = self.observed.launches.iter().flat_map(|it| &it.health);
        let is_ready = match self.plan.is_empty() {
            true => seen.all(|it| it.unready.is_empty()),
            // Ready may be only what the snapshot remembers.
            false if self.desired.mode.is_restored() => objects.is_empty(),
            false => health(&api, &objects)
                .await
                .is_ok_and(|it| it.unready.is_empty() && it.missing.is_empty()),
        };
        if is_ready {
            return Ok(());
        }
        // The user has asked for that, by removing the last worker.
        let repels = |it| {
            self.observed
                .node(it)
                .is_some_and(|it| it.repelling_taints().any(|it| it.key == CONTROL_PLANE))
        };
        if !record.has_workers() && record.members.iter().all(repels) {
            let warning =
                "the applications have no Node to run on; add a worker with `sealift join`";
            self.session.client.reporter.warn(warning);
            return Ok(());
        }
        let task = self.session.client.reporter.task(&record.name, "wait for the applications");
        let waited =
            await_steady(&api, &objects, self.options.timeout).instrument(task.span()).await;
        waited.map(|()| task.finish("")).map_err(|error| {
            let output = record.redact(error.output().unwrap_or(""));
            error.with_output(output).context("an application is not ready")
        })
    }
}
