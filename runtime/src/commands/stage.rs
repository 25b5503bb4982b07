//! Delivering an image to hosts ahead of time, and changing nothing else.

use std::sync::Arc;
use std::time::Duration;

use futures::stream::{FuturesUnordered, StreamExt};
use sealift_image::oci::Descriptor;
use sealift_image::{Error, Reference, Result};
use sealift_transfer::{Delivered, DeliveryOptions, Host, HostAddress, Target};
use serde::Serialize;
use tokio::sync::watch;

use crate::release::image::ClusterImage;
use crate::release::render;
use crate::release::signatures::Policy;
use crate::session::client::ClusterClient;
use crate::session::connections::{Session, identify, unreachable};
use crate::spec::cluster::Cluster;
use crate::spec::host::{HostSpec, Role, Ssh};
use crate::state::paths::{BASE_SLOT, DEFAULT_DATA_ROOT, LOCK, Paths};
use crate::state::record::Record;

/// How long hosts that have answered wait for one more.
const COMPANY_PATIENCE: Duration = Duration::from_secs(2);
const DEFAULT_TIMEOUT: Duration = Duration::from_secs(600);

/// What one host was sent.
#[derive(Debug, Clone, Serialize)]
#[non_exhaustive]
pub struct Staged {
    pub host: HostAddress,
    #[serde(flatten)]
    pub delivered: Delivered,
}

impl ClusterClient {
    /// Delivers to the hosts of `cluster`; or, if it has none, to those of the record. A host
    /// on which another command is at work is refused.
    pub async fn stage(
        &self,
        name: &Reference,
        root: &Descriptor,
        cluster: &Cluster,
        verify: bool,
    ) -> Result<Vec<Staged>> {
        self.stage_with_timeout(name, root, cluster, verify, DEFAULT_TIMEOUT).await
    }

    /// As [`stage`](Self::stage). A host that makes no progress for `timeout` is given up.
    pub async fn stage_with_timeout(
        &self,
        name: &Reference,
        root: &Descriptor,
        cluster: &Cluster,
        verify: bool,
        timeout: Duration,
    ) -> Result<Vec<Staged>> {
        // A cluster that nothing is known of may not exist yet.
        let is_known = self.cache().record()?.is_some() || !self.via.is_empty();
        let session = match cluster.hosts.is_empty() {
            true => Some(Session::existing(self).await?.0),
            false if is_known => Some(Session::open(self, &[], false).await?),
            false => None,
        };
        let record = session.as_ref().and_then(Session::known);
        // An outdated record may have a key that is gone.
        if record.into_iter().chain(&self.cache().record()?).any(Record::has_had_keys) {
            session.iter().try_for_each(Session::check_lineage)?;
        }
        let members = record.iter().flat_map(|record| &record.members).map(|member| &member.spec);
        let hosts: Vec<&HostSpec> = if cluster.hosts.is_empty() {
            members.collect()
        } else {
            cluster.hosts.iter().collect()
        };
        let data_root = cluster.data_root.as_deref().or(record.map(|record| &*record.data_root));
        let paths = Paths::new(data_root.unwrap_or(DEFAULT_DATA_ROOT), &self.cluster);
        let mut content = ClusterImage::open(&self.store, name, root)?;
        if content.kubernetes()?.is_none()
            && record.is_some_and(|record| record.kubernetes.is_some())
        {
            content = content.into_application();
        }
        let settings = record.map_or(&cluster.settings, |record| &record.settings);
        render::share_out(&settings.edits, std::slice::from_mut(&mut content))?;
        let is_application = content.kubernetes()?.is_none();
        let check = |record: Option<&Record>| {
            let slot = match is_application && record.is_some_and(|it| it.kubernetes.is_some()) {
                true => content.application_slot(),
                false => BASE_SLOT.into(),
            };
            Policy::new(record, self.signing_key.as_ref())?.check(&self.store, &content, &slot)
        };

        check(record)?;
        let connector = self.connector(record);
        let connect = async |address: &HostAddress| {
            let (host, _) = self
                .connect(&connector, address, record, false)
                .await
                .map_err(|e| unreachable(address, &e))?;
            host.set_patience(timeout);
            Ok::<_, Error>(host)
        };
        let check_on = async |host: &Host| {
            let held = identify(Arc::new(host.clone()), Ssh::default()).await?.record;
            held.iter().filter(|it| it.name == self.cluster).try_for_each(|it| check(Some(it)))
        };
        // Where this machine knows no keys, workers wait for the first control-plane host's word.
        let judges = hosts.iter().filter(|it| record.is_none() && it.is_master()).count();
        let verdict = watch::Sender::new((judges, Ok(())));
        let target = async |HostSpec { address, role, .. }: &HostSpec| {
            let host = connect(address).await;
            if judges > 0 && *role == Role::Master {
                let checked = match &host {
                    Ok(host) => Some(check_on(host).await),
                    Err(_) => None,
                };
                verdict.send_modify(|(silent, first)| match &checked {
                    Some(checked) if *silent > 0 => (*silent, *first) = (0, checked.clone()),
                    _ => *silent = silent.saturating_sub(1),
                });
                checked.transpose()?;
            } else if let Ok(given) = verdict.subscribe().wait_for(|(silent, _)| *silent == 0).await
            {
                given.1.clone().map_err(|e| e.context(format!("cannot deliver to {address}")))?;
            }
            let host = host?;
            let release = content
                .release(host.platform(), settings.serves_images(*role))
                .map_err(|e| e.context(format!("cannot deliver to {address}")))?;
            Ok(Target {
                host,
                root: paths.root.clone(),
                slot: content.installed.slot.clone(),
                tree: release.tree,
            })
        };
        let reach = hosts.iter().map(async |spec| (spec.address.clone(), target(spec).await));
        let mut results = self.deliver_as_reached(reach, &DeliveryOptions { verify }).await;
        results.sort_by_key(|(host, _)| hosts.iter().position(|spec| spec.address == *host));
        let (mut staged, mut errors) = (Vec::new(), Vec::new());
        for (host, result) in results {
            match result {
                Ok(delivered) => staged.push(Staged { host, delivered }),
                Err(error) => errors.push(error),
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

    /// Hosts that answer at about the same time are served together, so that they can pass data
    /// on. One that is slow to answer, or never does, holds up no other.
    async fn deliver_as_reached(
        &self,
        reach: impl Iterator<Item = impl Future<Output = (HostAddress, Result<Target>)>>,
        options: &DeliveryOptions,
    ) -> Vec<(HostAddress, Result<Delivered>)> {
        let deliver = async |targets: Vec<Target>| {
            let hosts: Vec<_> = targets.iter().map(|it| it.host.address().clone()).collect();
            let results = sealift_transfer::deliver_unless_locked(
                &self.store,
                targets,
                options,
                &self.reporter,
                Some(LOCK),
            );
            let name = |(host, result): (HostAddress, Result<Delivered>)| {
                let result = result.map_err(|e| e.context(format!("cannot deliver to {host}")));
                (host, result)
            };
            hosts.into_iter().zip(results.await).map(name).collect::<Vec<_>>()
        };
        let (mut reaching, mut running) =
            (FuturesUnordered::from_iter(reach), FuturesUnordered::new());
        let (mut reached, mut results) = (Vec::new(), Vec::new());
        loop {
            let patience = if reaching.is_empty() { Duration::ZERO } else { COMPANY_PATIENCE };
            tokio::select! {
                Some((host, target)) = reaching.next() => match target {
                    Ok(target) => reached.push(target),
                    Err(error) => results.push((host, Err(error))),
                },
                () = tokio::time::sleep(patience), if !reached.is_empty() => {
                    running.push(deliver(std::mem::take(&mut reached)));
                }
                Some(batch) = running.next() => results.extend(batch),
                else => return results,
            }
        }
    }
}
