//! The desired state for `rollback`, `restore`, `cert` and `uninstall`.

use sealift_image::{Error, Result, text};

use super::DesiredState;
use super::mode::Mode;
use crate::reconcile::change::Snapshot;
use crate::release::image::ClusterImage;
use crate::session::connections::Session;
use crate::spec::host::HostSpec;
use crate::spec::names::Name;
use crate::state::clock::now;
use crate::state::paths::{BASE_SLOT, BEFORE_UPGRADE};
use crate::state::record::Record;
use crate::state::upgrade::WayBack;

impl DesiredState {
    pub(super) fn roll_back(&mut self) -> Result<()> {
        let record = &mut self.record;
        let previous = record.previous.clone().ok_or_else(|| {
            Error::input(format!("cluster {} has no previous release", record.name))
        })?;
        self.mode = Mode::Rollback;
        record.images.clone_from(&previous.record.images);
        record.settings.kubeadm.clone_from(&previous.record.settings.kubeadm);
        record.settings.rke2.clone_from(&previous.record.settings.rke2);
        if let (Some(kubernetes), Some(earlier)) =
            (&mut record.kubernetes, &previous.record.kubernetes)
        {
            kubernetes.own_network = earlier.own_network;
        }
        if previous.phase.way_back() == WayBack::InPlace {
            return Ok(());
        }
        let taken = previous.snapshot_at.ok_or_else(|| {
            Error::failed("the control plane runs a new minor version, and there is no snapshot from before it")
                .with_help("restore the outside etcd from a backup of your own, and install the old image on it")
        })?;
        let earlier = previous.record;
        (record.launched, record.applications, record.dropped) =
            (earlier.launched, earlier.applications, earlier.dropped);
        self.mode = Mode::Restore(Snapshot::OnHost(BEFORE_UPGRADE.into()));
        self.loss = Some(format!(
            "The control plane runs a new minor version, so going back takes the snapshot from before the upgrade, {} ago. {LOSS}",
            age(now() - taken.cast_signed())
        ));
        Ok(())
    }

    /// `named` hosts, if there are any, take the place of the recorded ones.
    pub(super) fn restore(&mut self, snapshot: &Snapshot, named: &[HostSpec]) -> Result<()> {
        if !self.record.is_running() {
            return Err(Error::input(format!(
                "cluster {} has no Kubernetes to restore",
                self.record.name
            )));
        }
        if !named.is_empty() {
            let is_named = |address| named.iter().any(|spec| spec.address == address);
            let left =
                self.record.members.extract_if(.., |member| !is_named(member.address.clone()));
            for member in left {
                let address = &member.address;
                self.warnings.push(format!("{address} is left out; if it still runs, wipe it with `sealift delete --nodes {address}`"));
                self.record.former.insert(member.spec.address);
            }
            self.add_hosts(named, false)?;
        }
        if self.record.masters().next().is_none() {
            return Err(Error::input("a cluster needs a control-plane host")
                .with_help("name one with --masters"));
        }
        self.mode = Mode::Restore(snapshot.clone());
        self.loss = self.before.is_some().then(|| {
            format!(
                "This replaces the data of cluster {} with the snapshot's. {LOSS}",
                self.record.name
            )
        });
        Ok(())
    }

    pub(super) fn renew(&mut self, names: &[String]) -> Result<()> {
        let Some(kubernetes) =
            self.record.kubernetes.as_mut().filter(|kubernetes| kubernetes.established)
        else {
            return Err(Error::input(format!(
                "cluster {} has no running Kubernetes",
                self.record.name
            )));
        };
        for name in names {
            let is_host = |name: &str| name.split('.').all(|label| label.parse::<Name>().is_ok());
            if name.parse::<std::net::IpAddr>().is_err() && !is_host(name.trim_start_matches("*."))
            {
                return Err(Error::input(format!(
                    "{name:?} is neither an address nor a DNS name in lower case"
                )));
            }
            kubernetes.api_names.insert(name.clone());
        }
        self.mode = Mode::Renew;
        Ok(())
    }

    /// Each name is an application's, or an application image's.
    pub(super) fn uninstall(
        &mut self,
        names: &[String],
        contents: &mut Vec<ClusterImage>,
    ) -> Result<()> {
        for name in names {
            let is_image = |content: &ClusterImage| {
                content.installed.slot.strip_prefix("app-") == Some(name)
                    || content.installed.name.to_string() == *name
            };
            let whole =
                |content: &ClusterImage| content.installed.slot != BASE_SLOT && is_image(content);
            let Some(at) = contents
                .iter()
                .position(|content| whole(content) || content.application(name).is_ok())
            else {
                let known =
                    contents.iter().flat_map(|content| &content.image().description.applications);
                let near = text::nearest(name, known.map(|application| &application.name));
                let help = near.map_or("`sealift status` lists them".into(), |near| {
                    format!("did you mean {near}?")
                });
                return Err(Error::input(format!(
                    "cluster {} has no application {name}",
                    self.record.name
                ))
                .with_help(help));
            };
            let (content, slot) = (&contents[at], contents[at].installed.slot.clone());
            let applications = content
                .image()
                .description
                .applications
                .iter()
                .map(|application| &application.name);
            let leaving = applications.filter(|own| *own == name || whole(content));
            if leaving.clone().any(|own| {
                content.is_network(&sealift_image::description::Launch::Application(own.clone()))
            }) {
                return Err(Error::input(format!("{name} is the cluster's pod network")));
            }
            self.record.uninstalled.extend(leaving.map(|own| (slot.clone(), own.clone())));
            if whole(content) {
                self.record.images.retain(|image| image.slot != slot);
                self.record.launched.remove(&slot);
                contents.remove(at);
            }
        }
        self.loss =
            Some(format!("This removes {} from cluster {}.", names.join(", "), self.record.name));
        Ok(())
    }

    /// Finds the applications that are installed, and that were uninstalled or are in no image any more.
    pub(super) fn note_retired(&mut self, contents: &[ClusterImage]) {
        let Record { applications, uninstalled, .. } = &self.record;
        let installed = applications.iter().rev().map(|app| (app.slot.clone(), app.name.clone()));
        let stays = |(slot, name): &(String, String)| {
            contents
                .iter()
                .any(|content| content.installed.slot == *slot && content.application(name).is_ok())
        };
        self.retired = installed.filter(|app| uninstalled.contains(app) || !stays(app)).collect();
    }
}

const LOSS: &str =
    "Every object that was made or changed since is lost, and the control plane is down meanwhile.";

fn age(seconds: i64) -> String {
    match seconds.max(0) / 60 {
        minutes @ ..120 => format!("{minutes} minutes"),
        minutes @ ..2880 => format!("{} hours", minutes / 60),
        minutes => format!("{} days", minutes / 1440),
    }
}

/// The record that a restore starts from: the backup's, unless the snapshot lies on a host.
pub(super) fn record_to_restore(snapshot: &Snapshot, session: &Session) -> Result<Record> {
    let Snapshot::Here(backup) = snapshot else {
        return session.record.clone().ok_or_else(|| session.no_record());
    };
    let mut record = Record { previous: None, ..*backup.record.clone() };
    if let Some(live) = session.known().filter(|live| live.id == record.id) {
        // Hosts have come and gone since, whatever the data says.
        (record.members, record.former) = (live.members.clone(), live.former.clone());
        record.generation = record.generation.max(live.generation);
        record.signing_key = live.signing_key.clone().or(record.signing_key);
    }
    Ok(record)
}
