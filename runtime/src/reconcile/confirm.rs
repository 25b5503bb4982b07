//! The last look of a command that answers for the whole cluster, at what no step of its plan can repair.

use sealift_image::{Error, Result};
use tracing::Instrument;

use super::planned::PlannedChange;
use crate::distribution;
use crate::kube::health::{await_steady, health};
use crate::kube::kubectl::Api;

impl PlannedChange {
    /// Comes after the record is final, so that a failure here leaves no change unfinished.
    pub(super) async fn confirm(&self) -> Result<()> {
        let mut errors = self.lacking_imports();
        errors.extend(self.await_applications().await.err());
        match errors.is_empty() {
            true => Ok(()),
            false => Err(Error::several("Everything else is in the desired state.", errors)),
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
        let objects = Vec::from_iter(record.applications.iter().flat_map(|it| it.all()).cloned());
        let mut seen = self.observed.launches.iter().flat_map(|it| &it.health);
        let is_ready = match self.plan.is_empty() {
            true => seen.all(|it| it.unready.is_empty()),
            // Ready may be only what the snapshot remembers.
            false if self.desired.mode.is_restored() => objects.is_empty(),
            false => health(&api, &objects).await.is_ok_and(|it| it.unready.is_empty()),
        };
        if is_ready {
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
