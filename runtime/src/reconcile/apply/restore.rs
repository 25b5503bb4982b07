//! Taking a snapshot, and starting a control plane from one.

use sealift_image::{Error, Result};
use sealift_transfer::HostAddress;

use super::Run;
use crate::agent::request::Request;
use crate::distribution::maintenance::Restore;
use crate::reconcile::change::Snapshot;
use crate::session::backup_file;
use crate::state::paths::BEFORE_UPGRADE;

impl Run<'_> {
    pub(super) async fn snapshot(&self, address: &HostAddress) -> Result<()> {
        let folder = self.planned.desired.record.paths().snapshot(BEFORE_UPGRADE);
        let Some(request) = self.distribution()?.snapshot(folder)? else { return Ok(()) };
        let time = self.agent(address)?.run(request).await?.parse().ok();
        self.update(|record| {
            record.previous.iter_mut().for_each(|previous| previous.snapshot_at = time)
        })
        .await
    }

    pub(super) async fn restore(&self, address: &HostAddress, step: Restore) -> Result<()> {
        let (host, desired) = (self.host(address)?, &self.planned.desired);
        let folder = match desired.mode.snapshot() {
            Some(Snapshot::OnHost(name)) => desired.record.paths().snapshot(name),
            Some(Snapshot::Here(opened)) => {
                let folder = desired.record.paths().snapshot("restored");
                if step == Restore::Verify {
                    self.ask(address, Request::FreshDirectory(folder.clone())).await?;
                    backup_file::upload(host, opened.path(), &folder).await?;
                }
                folder
            }
            None => return Err(Error::failed("there is no snapshot to restore")),
        };
        self.ask(address, self.distribution()?.restore(self.node_host(address)?, step, folder))
            .await
    }
}
