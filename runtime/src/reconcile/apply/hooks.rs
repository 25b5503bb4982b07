//! Running hooks, and noting which a new host has run.

use std::sync::Arc;

use sealift_image::{Error, Result, Tree};
use sealift_transfer::HostAddress;

use super::Run;
use crate::apps::hook_runner;
use crate::reconcile::plan::Job;
use crate::release::image::Release;
use crate::state::hooks::BoundHook;

impl Run<'_> {
    pub(super) async fn hook(&self, address: &HostAddress, bound: &BoundHook) -> Result<()> {
        let record = &self.planned.desired.record;
        let admin = self.distribution.iter().flat_map(|it| it.profile().admin_env()).collect();
        let request =
            bound.request(record, self.member(address)?, admin, self.planned.options.timeout)?;
        let log =
            format!("its whole output is in {}.log on the host", record.paths().hook(&bound.id));
        let skip = if self.planned.desired.leaving.contains(address) {
            "; --no-hooks goes on without it"
        } else {
            ""
        };
        self.ask(address, request).await.map_err(|error| error.with_help(log + skip))
    }

    /// After a stage that ran one hook. One that runs once has done so for all new hosts.
    pub(super) async fn note_hook(&self, bound: &BoundHook, jobs: &[&Job]) -> Result<()> {
        let failed = self.progress().failed.clone();
        let stopped = self.progress().stopped;
        let ran_for = |address: &HostAddress| {
            !failed.contains(address)
                && jobs.iter().any(|job| {
                    job.host
                        .as_ref()
                        .map_or(!stopped && self.planned.desired.scope.contains(address), |host| {
                            host == address
                        })
                })
        };
        if !self
            .planned
            .desired
            .record
            .members
            .iter()
            .any(|it| it.pending_hooks.is_some() && ran_for(&it.address))
        {
            return Ok(());
        }
        self.update(|record| {
            for member in record.members.iter_mut().filter(|member| ran_for(&member.spec.address)) {
                member
                    .pending_hooks
                    .iter_mut()
                    .for_each(|pending_hooks| pending_hooks.done.extend([bound.id.clone()]));
            }
        })
        .await
    }

    pub(super) async fn finish_hooks(&self) -> Result<()> {
        let (failed, planned) = (self.progress().failed.clone(), self.planned);
        let is_done = |address: &HostAddress| {
            planned.desired.scope.contains(address)
                && planned.observed.host(address).is_some()
                && !failed.contains(address)
        };
        self.update(|record| {
            record
                .members
                .iter_mut()
                .filter(|it| is_done(&it.spec.address))
                .for_each(|it| it.pending_hooks = None)
        })
        .await
    }

    /// Those of the hooks that this host is to run, and no others.
    pub(super) fn materials(&self, address: &HostAddress) -> Result<Release> {
        let needs = self.planned.plan.materials();
        let all = self.materials.get_or_init(|| {
            let mut hooks: Vec<&BoundHook> = needs.iter().map(|(_, bound)| *bound).collect();
            hooks.sort_by_key(|bound| &bound.id);
            hooks.dedup();
            hook_runner::pack(&self.planned.session.client.store, hooks.into_iter())
        });
        let mut tree: Tree = all.as_ref().map_err(Error::clone)?.clone();
        let is_own =
            |id: &str| needs.iter().any(|(host, bound)| *host == address && bound.id == id);
        needs
            .iter()
            .filter(|(_, bound)| !is_own(&bound.id))
            .for_each(|(_, bound)| tree.remove(&bound.id));
        Ok(Release { digest: tree.digest(), tree: Arc::new(tree) })
    }
}
