//! Delivering an image to hosts ahead of time, and changing nothing else.

use futures::future::join_all;
use sealift_image::oci::Descriptor;
use sealift_image::{Error, Reference, Result};
use sealift_transfer::{Delivered, DeliveryOptions, HostAddress, Target};
use serde::Serialize;

use crate::cluster::{Cluster, HostSpec};
use crate::contents::Content;
use crate::layout::{DEFAULT_DATA_ROOT, Layout};
use crate::operator::Operator;
use crate::session::{Session, unreachable};

/// What one host was sent.
#[derive(Debug, Clone, Serialize)]
#[non_exhaustive]
pub struct Staged {
    pub host: HostAddress,
    #[serde(flatten)]
    pub delivered: Delivered,
}

impl Operator {
    /// Delivers to the hosts of `cluster`; or, if it has none, to those of the record.
    pub async fn stage(
        &self,
        name: &Reference,
        root: &Descriptor,
        cluster: &Cluster,
        verify: bool,
    ) -> Result<Vec<Staged>> {
        // Named hosts are served with no look at the cluster, which may not exist yet.
        let record = match cluster.hosts.is_empty() {
            true => Some(Session::existing(self).await?.1),
            false => self.cluster_home().record()?,
        };
        let record = record.as_ref();
        let members = record.iter().flat_map(|record| &record.members).map(|member| &member.spec);
        let hosts: Vec<&HostSpec> = if cluster.hosts.is_empty() {
            members.collect()
        } else {
            cluster.hosts.iter().collect()
        };
        let data_root = cluster.data_root.as_deref().or(record.map(|record| &*record.data_root));
        let layout = Layout::new(data_root.unwrap_or(DEFAULT_DATA_ROOT), &self.cluster);
        let mut content = Content::open(&self.store, name, root)?;
        if content.kubernetes()?.is_none()
            && record.is_some_and(|record| record.kubernetes.is_some())
        {
            content = content.into_application();
        }
        if let Some(key) = self.key_for(record).transpose()? {
            content.verify(&self.store, &key)?;
        }

        let settings = record.map_or(&cluster.settings, |record| &record.settings);
        let connector = self.connector(record);
        let reach = hosts.iter().map(async |HostSpec { address, role, .. }| {
            let recorded =
                record.and_then(|record| record.member(address)).map(|member| &member.spec);
            let (host, _) = self
                .connect(&connector, address, recorded, false)
                .await
                .map_err(|e| unreachable(address, &e))?;
            let release = content
                .release(host.platform(), settings.serves_images(*role))
                .map_err(|e| e.context(format!("cannot deliver to {address}")))?;
            Ok(Target {
                host,
                root: layout.root.clone(),
                slot: content.installed.slot.clone(),
                tree: release.tree,
            })
        });
        let mut errors = Vec::new();
        let targets = join_all(reach).await.into_iter();
        let targets: Vec<Target> = targets
            .filter_map(|target: Result<_>| target.map_err(|e| errors.push(e)).ok())
            .collect();
        let addresses: Vec<HostAddress> =
            targets.iter().map(|target| target.host.address().clone()).collect();
        let options = DeliveryOptions { verify };

        let mut staged = Vec::new();
        for (host, result) in addresses
            .into_iter()
            .zip(sealift_transfer::deliver(&self.store, targets, &options, &self.reporter).await)
        {
            match result {
                Ok(delivered) => staged.push(Staged { host, delivered }),
                Err(error) => errors.push(error.context(format!("cannot deliver to {host}"))),
            }
        }
        if errors.is_empty() {
            return Ok(staged);
        }
        let summary = format!(
            "{} of {} hosts have the image. Run the same command again to finish.",
            staged.len(),
            hosts.len()
        );
        Err(Error::several(summary, errors))
    }
}
