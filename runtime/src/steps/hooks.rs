//! Running hooks, and noting which a new host has run.

use std::sync::Arc;

use sealift_image::{Error, Result, Tree};
use sealift_transfer::HostAddress;

use super::Run;
use crate::contents::Release;
use crate::hooks::{self, Placed};
use crate::plan::Job;

impl Run<'_> {
    pub(super) async fn hook(&self, address: &HostAddress, placed: &Placed) -> Result<()> {
        let (record, host) = (&self.prepared.wish.record, self.host(address)?);
        let admin = self.distribution.iter().flat_map(|it| it.admin_env()).collect();
        let command =
            placed.command(record, self.member(address)?, admin, self.prepared.options.timeout)?;
        let log =
            format!("its whole output is in {}.log on the host", record.layout().hook(&placed.id));
        let skip = if self.prepared.wish.leaving.contains(address) {
            "; --no-hooks goes on without it"
        } else {
            ""
        };
        host.run(command).await.map(drop).map_err(|error| error.with_help(log + skip))
    }

    /// After a stage that ran one hook. One that runs once has done so for all new hosts.
    pub(super) async fn note_hook(&self, placed: &Placed, jobs: &[&Job]) -> Result<()> {
        let failed = self.progress().failed.clone();
        let stopped = self.progress().stopped;
        let ran_for = |address: &HostAddress| {
            !failed.contains(address)
                && jobs.iter().any(|job| {
                    job.host
                        .as_ref()
                        .map_or(!stopped && self.prepared.wish.scope.contains(address), |host| {
                            host == address
                        })
                })
        };
        if !self
            .prepared
            .wish
            .record
            .members
            .iter()
            .any(|it| it.arrival.is_some() && ran_for(&it.address))
        {
            return Ok(());
        }
        self.update(|record| {
            for member in record.members.iter_mut().filter(|member| ran_for(&member.spec.address)) {
                member
                    .arrival
                    .iter_mut()
                    .for_each(|arrival| arrival.done.extend([placed.id.clone()]));
            }
        })
        .await
    }

    pub(super) async fn arrived(&self) -> Result<()> {
        let (failed, prepared) = (self.progress().failed.clone(), self.prepared);
        let is_done = |address: &HostAddress| {
            prepared.wish.scope.contains(address)
                && prepared.seen.host(address).is_some()
                && !failed.contains(address)
        };
        self.update(|record| {
            record
                .members
                .iter_mut()
                .filter(|it| is_done(&it.spec.address))
                .for_each(|it| it.arrival = None)
        })
        .await
    }

    /// Those of the hooks that this host is to run, and no others.
    pub(super) fn materials(&self, address: &HostAddress) -> Result<Release> {
        let needs = self.prepared.plan.materials();
        let all = self.materials.get_or_init(|| {
            let mut hooks: Vec<&Placed> = needs.iter().map(|(_, placed)| *placed).collect();
            hooks.sort_by_key(|placed| &placed.id);
            hooks.dedup();
            hooks::pack(&self.prepared.session.operator.store, hooks.into_iter())
        });
        let mut tree: Tree = all.as_ref().map_err(Error::clone)?.clone();
        let is_own =
            |id: &str| needs.iter().any(|(host, placed)| *host == address && placed.id == id);
        needs
            .iter()
            .filter(|(_, placed)| !is_own(&placed.id))
            .for_each(|(_, placed)| tree.remove(&placed.id));
        Ok(Release { digest: tree.digest(), tree: Arc::new(tree) })
    }
}
