//! Putting a host back as it was before its roll, and giving up an upgrade that no host has taken.

use sealift_image::{Digest, Error, Result};
use sealift_transfer::{Command, HostAddress};
use tracing::Instrument;

use super::Run;
use super::health::Versions;
use super::upgrade::check_spare;
use crate::agent::request::Request;
use crate::host::facts::{Facts, Requirements};
use crate::kube::static_pod::StaticPod;
use crate::kube::version::minor;
use crate::reconcile::planned::PlannedChange;
use crate::state::components::ComponentDigests;
use crate::state::paths::BASE_SLOT;
use crate::state::record::Record;
use crate::state::upgrade::UpgradePhase;

use crate::reconcile::observe::state::ObservedHost;

/// Where a roll started from, as the host keeps it until the roll has ended.
struct Start {
    /// `None` if the backup is damaged.
    release: Option<Digest>,
    cordoned: bool,
}

impl Run<'_> {
    async fn start(&self, address: &HostAddress) -> Result<Start> {
        let file = format!("{}/start", self.planned.desired.record.paths().undo());
        let text = self.host(address)?.try_run(Command::new("cat").arg(file)).await?.text();
        let (release, cordoned) = text.split_once(' ').unwrap_or((&text, ""));
        Ok(Start { release: release.parse().ok(), cordoned: cordoned == "true" })
    }

    /// A switch keeps only the release that it leaves. So a host that is between two, and is
    /// about to take a third, first returns to the one that its backup belongs to.
    pub(super) async fn keep_way_back(&self, address: &HostAddress, next: Digest) -> Result<()> {
        let facts = self.facts(address)?;
        if facts.mid_upgrade
            && let Some(start) = self.start(address).await?.release
            && start != next
            && facts.releases.get(BASE_SLOT) != Some(&start)
        {
            self.agent(address)?.activate(BASE_SLOT, start).await?;
        }
        Ok(())
    }

    /// Drops the backup, and gives the Node back to the scheduler unless someone else cordoned it.
    pub(super) async fn leave_roll(
        &self,
        address: &HostAddress,
        components: Option<String>,
    ) -> Result<()> {
        let (node, facts) = (self.node_settings(address)?, self.facts(address)?);
        // A roll that sealift 0.1.0 began has only its backup to say whose the cordon is.
        let is_unmarked = facts.mid_upgrade
            && facts.targets.first().is_none_or(|it| *it == ComponentDigests::unknown());
        if is_unmarked && !self.start(address).await?.cordoned {
            self.set_cordon(&node.name, false, |found| found.spec.unschedulable).await?;
        }
        self.ask(address, Request::FinishUpgrade { node: node.clone(), components }).await?;
        self.uncordon(&node.name).await
    }

    pub(super) async fn roll_back_host(&self, address: &HostAddress) -> Result<()> {
        let release = self.start(address).await?.release.ok_or_else(|| {
            Error::damaged(format!(
                "the backup in {} is damaged",
                self.planned.desired.record.paths().undo()
            ))
            .with_help("`sealift apply` finishes the upgrade instead")
        })?;
        if self.member(address)?.is_master() {
            self.check_etcd_can_return(address).await?;
        }
        self.agent(address)?.activate(BASE_SLOT, release).await?;
        self.ask(address, self.distribution()?.roll_back(self.node_host(address)?)).await?;
        self.wait_healthy(address, Versions::Any).await?;
        self.leave_roll(address, None).await
    }

    /// etcd takes its data to a new minor version once all members run that. Until then, which a
    /// member that still runs the old one shows, any may go back.
    async fn check_etcd_can_return(&self, address: &HostAddress) -> Result<()> {
        let paths = self.planned.desired.record.paths();
        let facts = Facts::gather(self.host(address)?, &paths, &Requirements::default()).await?;
        let host = ObservedHost { facts, ..ObservedHost::default() };
        let may_have_new_data = host.may_have_new_data(&*self.record.lock().await);
        let earlier = host.facts.earlier_etcd.as_ref();
        if !may_have_new_data && earlier == host.facts.manifests.get("etcd") {
            return Ok(());
        }
        // With no answer, there is no quorum to lose.
        let (ip, members) =
            (self.node_host(address)?.node.ip, self.etcd_members().await.unwrap_or_default());
        let mut others =
            members.iter().filter(|it| it.ip != Some(ip)).filter_map(|it| it.version.as_ref());
        let earlier = earlier.and_then(StaticPod::version);
        if !may_have_new_data
            || others.any(|version| Some(minor(version)) == earlier.as_ref().map(minor))
        {
            return check_spare(&members, ip);
        }
        let earlier = earlier.map_or("the old one".into(), |it| format!("etcd {it}"));
        Err(Error::failed(format!(
            "its new etcd may have rewritten the data, which {earlier} then cannot read"
        ))
        .with_help("`sealift rollback` restores the snapshot from before the upgrade"))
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
        let go_back = async {
            if touched || self.facts(address)?.mid_upgrade {
                self.roll_back_host(address).await?;
            } else {
                self.leave_roll(address, None).await?;
            }
            let uncommitted = self.progress().uncommitted.take();
            match uncommitted {
                Some(phase) => self.set_phase(phase).await,
                None => Ok(()),
            }
        };
        if let Err(failure) = go_back.instrument(task.span()).await {
            self.progress().later.push(
                failure.context(format!("cannot put {address} back on its previous release")),
            );
            return error;
        }
        task.finish("");
        self.progress().rolled_back = true;
        let advice = error.help().map(|help| format!("; {help}")).unwrap_or_default();
        error.with_help(format!("the host is back as it was, and in service{advice}"))
    }

    /// An upgrade that no host has taken leaves the cluster wanting, and having, what it had.
    pub(super) async fn abandon_upgrade(&self) -> Result<bool> {
        let PlannedChange { desired, observed, .. } = self.planned;
        let previous = self.record.lock().await.unfinished_upgrade().cloned();
        let is_taken = desired.mode.goes_back()
            || self.progress().workloads_placed
            || !self.progress().later.is_empty();
        let Some(previous) =
            previous.filter(|previous| previous.phase == UpgradePhase::Started && !is_taken)
        else {
            return Ok(false);
        };
        let switched = std::mem::take(&mut self.progress().switched);
        for (address, slot) in switched {
            // A host that has rolled back is on the release of its backup.
            let host =
                observed.host(&address).filter(|host| slot != BASE_SLOT || !host.facts.mid_upgrade);
            if let Some(release) = host.and_then(|host| host.facts.releases.get(&slot)) {
                self.agent(&address)?.activate(&slot, *release).await?;
            }
        }
        self.update(|record| {
            let Record { images, mut kubernetes, settings, .. } = previous.record;
            if let (Some(earlier), Some(now)) = (&mut kubernetes, record.kubernetes.take()) {
                (earlier.published, earlier.first_settings) = (now.published, now.first_settings);
            }
            (record.images, record.kubernetes) = (images, kubernetes);
            // As a rollback does: these may name the new version, or be what made it fail.
            record.settings.set_live(settings.live());
            (record.previous, record.previous_settings) = (None, None);
        })
        .await?;
        Ok(true)
    }
}
