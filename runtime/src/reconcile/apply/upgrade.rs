//! Moving a running host to another release, and putting it back if that fails.

use std::time::Duration;

use sealift_image::{Digest, Error, Result};
use sealift_transfer::{Command, HostAddress};
use tracing::Instrument;

use super::Run;
use super::waiting::retry;
use crate::agent::request::Request;
use crate::distribution;
use crate::host::facts::Facts;
use crate::kube::readiness::Enough;
use crate::reconcile::planned::PlannedChange;
use crate::state::components::Component;
use crate::state::paths::BASE_SLOT;
use crate::state::record::Record;
use crate::state::upgrade::{UpgradePhase, WayBack};

/// Where a roll started from, as the host keeps it until the roll has ended.
struct Start {
    /// `None` if the backup is damaged.
    release: Option<Digest>,
    cordoned: bool,
}

impl Run<'_> {
    pub(super) async fn replace(&self, address: &HostAddress, component: Component) -> Result<()> {
        self.ask(address, self.distribution()?.replace(self.node_host(address)?, component)?).await
    }

    pub(super) async fn begin_roll(&self, address: &HostAddress) -> Result<()> {
        let release = self
            .facts(address)?
            .releases
            .get(BASE_SLOT)
            .ok_or_else(|| Error::failed("it has no release to go back to"))?;
        let cordoned = self
            .planned
            .observed
            .node(self.member(address)?)
            .is_some_and(|node| node.spec.unschedulable);
        let (node, start) = (self.node_settings(address)?, format!("{release} {cordoned}"));
        self.ask(address, Request::BeginUpgrade { node, start }).await
    }

    async fn start(&self, address: &HostAddress) -> Result<Start> {
        let file = format!("{}/start", self.planned.desired.record.paths().undo());
        let text = self.host(address)?.try_run(Command::new("cat").arg(file)).await?.text();
        let (release, cordoned) = text.split_once(' ').unwrap_or((&text, ""));
        Ok(Start { release: release.parse().ok(), cordoned: cordoned == "true" })
    }

    /// Whether this is a control plane on its way up to a new minor version.
    fn crosses(&self, address: &HostAddress) -> Result<bool> {
        let desired = &self.planned.desired;
        let Some(previous) = desired.record.previous.as_ref().filter(|_| !desired.mode.goes_back())
        else {
            return Ok(false);
        };
        Ok(self.member(address)?.is_master()
            && distribution::data_version(&previous.record)?
                != distribution::data_version(&desired.record)?)
    }

    async fn note_passed(&self, crossed: bool) -> Result<()> {
        self.update(|record| {
            if let Some(previous) = &mut record.previous {
                let way = if crossed { WayBack::Snapshot } else { previous.phase.way_back() };
                previous.phase = previous.phase.with_way_back(way);
            }
        })
        .await
    }

    pub(super) async fn end_roll(&self, address: &HostAddress) -> Result<()> {
        let record = &self.planned.desired.record;
        if record.previous.is_some() && !self.planned.desired.mode.goes_back() {
            self.note_passed(self.crosses(address)?).await?;
        }
        let components =
            record.kubernetes.as_ref().map(|kubernetes| kubernetes.components.to_string());
        self.leave_roll(address, components).await
    }

    /// Gives the Node back to the scheduler, unless someone had cordoned it before.
    async fn leave_roll(&self, address: &HostAddress, components: Option<String>) -> Result<()> {
        let node = self.node_settings(address)?;
        if !self.start(address).await?.cordoned {
            let api = self.api()?;
            retry(Duration::from_secs(60), async || api.run(["uncordon", &node.name]).await)
                .await?;
        }
        self.ask(address, Request::FinishUpgrade { node, components }).await
    }

    pub(super) async fn roll_back_host(&self, address: &HostAddress) -> Result<()> {
        let release = self.start(address).await?.release.ok_or_else(|| {
            Error::damaged(format!(
                "the backup in {} is damaged",
                self.planned.desired.record.paths().undo()
            ))
            .with_help("`sealift apply` finishes the upgrade instead")
        })?;
        self.agent(address)?.activate(BASE_SLOT, release).await?;
        self.ask(address, self.distribution()?.roll_back(self.node_host(address)?)).await?;
        self.wait_healthy(address, None).await?;
        self.leave_roll(address, None).await
    }

    /// Puts a host back after `error`, and adds to it how things now stand.
    pub(super) async fn recover(
        &self,
        address: &HostAddress,
        error: Error,
        touched: bool,
    ) -> Error {
        let task =
            self.planned.session.client.reporter.task(address, "go back to the previous release");
        let result = if touched || self.facts(address).is_ok_and(|facts| facts.mid_upgrade) {
            self.roll_back_host(address).instrument(task.span()).await
        } else {
            self.leave_roll(address, None).instrument(task.span()).await
        };
        if let Err(mut failure) = result {
            // The new version may have rewritten etcd's data, which the old one then refuses.
            if self.crosses(address).unwrap_or(false) {
                let noted = self.note_passed(true).await;
                self.progress().later.extend(noted.err());
                failure = failure
                    .with_help("`sealift rollback` restores the snapshot from before the upgrade");
            }
            self.progress().later.push(
                failure.context(format!("cannot put {address} back on its previous release")),
            );
            return error;
        }
        task.finish("");
        self.progress().rolled_back = true;
        error.with_help("the host is back on its previous release, and in service")
    }

    /// An upgrade that no host has taken leaves the cluster wanting, and having, what it had.
    pub(super) async fn abandon_upgrade(&self) -> Result<bool> {
        let PlannedChange { desired, observed, .. } = self.planned;
        let previous = self.record.lock().await.previous.clone();
        let is_taken = desired.mode.goes_back() || self.progress().workloads_placed;
        let Some(previous) =
            previous.filter(|previous| previous.phase == UpgradePhase::Started && !is_taken)
        else {
            return Ok(false);
        };
        let switched = std::mem::take(&mut self.progress().switched);
        for (address, slot) in switched {
            if let Some(release) =
                observed.host(&address).and_then(|host| host.facts.releases.get(&slot))
            {
                self.agent(&address)?.activate(&slot, *release).await?;
            }
        }
        self.update(|record| {
            let Record { images, kubernetes, settings, .. } = previous.record;
            (record.images, record.kubernetes) = (images, kubernetes);
            // As a rollback does: these may name the new version, or be what made it fail.
            (record.settings.kubeadm, record.settings.rke2) = (settings.kubeadm, settings.rke2);
            record.previous = None;
        })
        .await?;
        Ok(true)
    }

    /// Brings the cluster's own configuration and add-ons to the wanted version.
    pub(super) async fn upgrade_addons(&self, via: &HostAddress) -> Result<()> {
        let all: Vec<&Facts> =
            self.planned.observed.hosts.values().flatten().map(|host| &host.facts).collect();
        let request = self.distribution()?.upgrade_addons(self.node_host(via)?, &all)?;
        retry(Duration::from_secs(30), async || self.ask(via, request.clone()).await).await?;
        // A DaemonSet never finishes while one of its hosts is down.
        let whole = self
            .planned
            .observed
            .api()
            .is_some_and(|api| api.nodes.values().all(|node| node.is_ready()));
        self.await_system(if whole && !self.planned.desired.mode.is_restored() {
            Enough::All
        } else {
            Enough::One
        })
        .await?;
        self.update(|record| {
            record.kubernetes.iter_mut().for_each(|k| k.published.clone_from(&k.components.shared))
        })
        .await
    }
}
