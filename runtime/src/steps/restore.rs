//! Taking a snapshot, and starting a control plane from one.

use sealift_image::{Error, Result};
use sealift_transfer::HostAddress;

use super::Run;
use crate::backup;
use crate::distribution::Seed;
use crate::layout::BEFORE_UPGRADE;
use crate::wish::Snapshot;

impl Run<'_> {
    pub(super) async fn snapshot(&self, address: &HostAddress) -> Result<()> {
        let folder = self.prepared.wish.record.layout().snapshot(BEFORE_UPGRADE);
        let Some(command) = self.distribution()?.snapshot(&folder) else { return Ok(()) };
        let time = self.host(address)?.run(command).await?.text().parse().ok();
        self.update(|record| {
            record.previous.iter_mut().for_each(|previous| previous.snapshot_at = time)
        })
        .await
    }

    pub(super) async fn seed(&self, address: &HostAddress, step: Seed) -> Result<()> {
        let (host, wish) = (self.host(address)?, &self.prepared.wish);
        let folder = match &wish.restore {
            Some(Snapshot::OnHost(name)) => wish.record.layout().snapshot(name),
            Some(Snapshot::Here(opened)) => {
                let folder = wish.record.layout().snapshot("restored");
                if step == Seed::Unpack {
                    backup::upload(host, opened.path(), &folder).await?;
                }
                folder
            }
            None => return Err(Error::failed("there is no snapshot to restore")),
        };
        host.run(self.distribution()?.seed(self.node_host(address)?, step, &folder)).await.map(drop)
    }
}
