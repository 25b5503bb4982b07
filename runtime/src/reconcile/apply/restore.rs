//! Taking a snapshot, and starting a control plane from one.

use std::collections::BTreeSet;
use std::time::Duration;

use sealift_image::{Context, Error, Result};
use sealift_transfer::{Command, HostAddress};

use super::Run;
use super::waiting::retry;
use crate::agent::kubeadm::KubeadmAction;
use crate::agent::request::Request;
use crate::distribution::maintenance::Restore;
use crate::reconcile::change::Snapshot;
use crate::reconcile::desired::skew::check_skew;
use crate::session::backup_file;
use crate::state::paths::BEFORE_UPGRADE;
use crate::state::record::Record;
use crate::state::upgrade::{RestorePhase, UpgradeSnapshot, WayBack};

impl Run<'_> {
    /// Once the record names it, those of earlier upgrades and tries go.
    pub(super) async fn snapshot(&self, address: &HostAddress, name: &str) -> Result<()> {
        let (record, observed) = (&self.planned.desired.record, &self.planned.observed);
        let Some(request) = self.distribution()?.snapshot(record.paths().snapshot(name))? else {
            return Ok(());
        };
        let taken_at = self
            .agent(address)?
            .run(request)
            .await?
            .parse()
            .context("the host's answer is garbled")?;
        let etcd = record.masters().filter_map(|master| observed.etcd_version(master)).min();
        let new = UpgradeSnapshot { name: name.into(), taken_at, holders: BTreeSet::new(), etcd };
        self.update(|record| {
            let Some(upgrade) = &mut record.previous else { return };
            let mut snapshot = upgrade.snapshot.take().filter(|it| it.name == name).unwrap_or(new);
            snapshot.holders.insert(address.clone());
            (upgrade.snapshot, upgrade.snapshot_at) = (Some(snapshot), None);
        })
        .await?;
        let is_older = |it: &&String| {
            let generation =
                it.strip_prefix(BEFORE_UPGRADE).map(|rest| rest.trim_start_matches('-'));
            *it != name && generation.is_some_and(|it| it.bytes().all(|byte| byte.is_ascii_digit()))
        };
        for older in self.facts(address)?.snapshots.iter().filter(is_older) {
            self.ask(address, Request::RemoveDirectory(record.paths().snapshot(older))).await?;
        }
        Ok(())
    }

    /// A snapshot on a host may be from before an upgrade, or from before a rollback.
    async fn read_its_record(&self, address: &HostAddress, folder: &str) -> Result<()> {
        let read =
            self.host(address)?.run(Command::new("cat").arg(format!("{folder}/record.json"))).await;
        let taken = Record::parse(
            &read.map_err(|error| error.with_output(""))?.stdout,
            "the snapshot's record",
        )?;
        // Until an upgrade commits, the data is the earlier version's. Until a rollback restores, it is the later one's.
        let source =
            taken.unfinished_upgrade().filter(|it| it.phase.way_back() == WayBack::InPlace);
        let checked = match taken.restore_phase() {
            Some(RestorePhase::Data) => {
                Err(Error::failed("it was taken in the middle of a restore"))
            }
            _ => check_skew(source.map_or(&taken, |it| &it.record), &self.planned.desired.record),
        };
        checked.map_err(|error| {
            error
                .context("the cluster's image cannot start on this snapshot")
                .with_help("choose another; `sealift status --json` lists them")
        })?;
        // Its applications are as they were then, so later versions are launched again.
        let mut record = self.record.lock().await;
        let is_kept = |slot: &String| record.images.iter().any(|image| image.slot == *slot);
        record.launched = taken.launched.into_iter().filter(|(slot, _)| is_kept(slot)).collect();
        Ok(())
    }

    pub(super) async fn copy_flag_files(&self, address: &HostAddress) -> Result<()> {
        let via = self.via()?;
        let lines = self
            .agent(via)?
            .run(Request::Kubeadm(self.node_settings(via)?, KubeadmAction::ReadFiles))
            .await?;
        self.ask(
            address,
            Request::Kubeadm(self.node_settings(address)?, KubeadmAction::RestoreFiles { lines }),
        )
        .await
    }

    pub(super) async fn read_secrets(&self) -> Result<()> {
        let (api, timeout) = (self.api()?, self.planned.options.timeout);
        let list = api.kubectl(["get", "secrets", "-A", "--no-headers"]).timeout(timeout);
        let read =
            retry(timeout.min(Duration::from_secs(30)), async || api.host.run(list.clone()).await)
                .await;
        read.map(drop).map_err(|error| error.with_help("the file that --encryption-provider-config names must hold the keys from when the snapshot was taken"))
    }

    pub(super) async fn restore(&self, address: &HostAddress, step: Restore) -> Result<()> {
        let (host, desired) = (self.host(address)?, &self.planned.desired);
        let folder = match desired.mode.snapshot() {
            Some(Snapshot::OnHost(name)) => {
                let folder = desired.record.paths().snapshot(name);
                if step == Restore::Verify {
                    self.read_its_record(address, &folder).await?;
                }
                folder
            }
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
