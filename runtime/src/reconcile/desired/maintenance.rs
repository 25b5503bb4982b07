//! The desired state for `rollback`, `restore`, `cert` and `uninstall`.

use sealift_image::{Error, Result, Store, text};
use sealift_transfer::HostAddress;

use super::DesiredState;
use super::mode::Mode;
use crate::distribution;
use crate::kube::api_vip;
use crate::kube::version::minor;
use crate::reconcile::change::Snapshot;
use crate::release::image::ClusterImage;
use crate::session::connections::{Session, unreachable};
use crate::spec::host::HostSpec;
use crate::spec::names::Name;
use crate::spec::network::NetworkMode;
use crate::state::clock::now;
use crate::state::paths::{BASE_SLOT, BEFORE_UPGRADE};
use crate::state::readdress::NewAddresses;
use crate::state::record::{Record, UpgradeState};
use crate::state::upgrade::{RestorePhase, WayBack};

impl DesiredState {
    pub(super) fn roll_back(&mut self) -> Result<()> {
        self.mode = Mode::Rollback;
        let is_settled = self
            .record
            .previous
            .as_ref()
            .is_none_or(|it| it.phase.is_finished() && !it.record.same_images(&self.record));
        if is_settled && self.record.previous_settings.is_some() {
            self.return_to_previous_settings();
            return Ok(());
        }
        let previous = self.record.previous.clone().ok_or_else(|| {
            Error::input(format!("cluster {} has no previous release", self.record.name))
        })?;
        if let Some((had, wanted)) =
            self.record.kubernetes.as_ref().zip(previous.record.kubernetes.as_ref())
            && is_settled
            && wanted.version < had.version
        {
            self.cautions.push(format!(
                "This is a downgrade: it undoes the upgrade from Kubernetes {} to {}.",
                wanted.version, had.version
            ));
        }
        self.return_to_previous_images(&previous)?;
        if previous.phase.way_back() == WayBack::InPlace {
            return Ok(());
        }
        let record = &mut self.record;
        let snapshot = previous.snapshot().ok_or_else(|| {
            Error::failed("the control plane runs a new minor version, and there is no snapshot from before it")
                .with_help("restore the outside etcd from a backup of your own, and install the old image on it")
        })?;
        let earlier = previous.record;
        if let (Some(taken_on), [_, Some(wanted)]) =
            (&snapshot.etcd, distribution::data_version(&earlier)?)
            && minor(taken_on) > wanted
        {
            return Err(Error::failed(format!(
                "the cluster ran etcd {taken_on} before the upgrade, and the previous image has an older one, which cannot read its data"
            )));
        }
        (record.launched, record.applications, record.dropped) =
            (earlier.launched, earlier.applications, earlier.dropped);
        record.restoring = Some(RestorePhase::Data);
        self.restart_encryption();
        self.mode = Mode::Restore(Snapshot::OnHost(snapshot.name));
        self.loss = Some(format!(
            "The control plane runs a new minor version, so going back takes the snapshot from before the upgrade, {} ago. {LOSS}",
            age(now() - snapshot.taken_at.cast_signed())
        ));
        Ok(())
    }

    fn return_to_previous_images(&mut self, previous: &UpgradeState) -> Result<()> {
        let keeps_key = previous.phase.way_back() == WayBack::InPlace
            && self.record.previous_settings.is_none()
            && self.encrypts()?;
        let (record, mut live) = (&mut self.record, previous.record.settings.live());
        // The data stays, and so must the key that it has been written with.
        if keeps_key && !live.changes(&record.settings.live()).is_empty() {
            live = record.settings.live();
            live.drop_version();
            self.warnings
                .push("the settings stay as they are, since Secrets are encrypted by them".into());
        }
        record.images.clone_from(&previous.record.images);

        record.settings.set_live(live);
        record.previous_settings = None;
        if let (Some(kubernetes), Some(earlier)) =
            (&mut record.kubernetes, &previous.record.kubernetes)
        {
            kubernetes.own_network = earlier.own_network;
        }
        self.return_inputs_to_values(&previous.record.settings);
        Ok(())
    }

    fn encrypts(&self) -> Result<bool> {
        Ok(distribution::of(&self.record)?.is_some_and(|it| it.has_users_encryption_key()))
    }

    /// A restore cannot be given up half way, so it leaves out a change that may be unable to start.
    fn drop_unfinished_change(&mut self, store: &Store) -> Result<()> {
        let is_at_hand = |it: &UpgradeState| {
            it.record.images.iter().all(|image| ClusterImage::reopen(store, image).is_ok())
        };
        let upgrade =
            self.record.unfinished_upgrade().filter(|_| self.record.is_replacing_components());
        let upgrade =
            upgrade.filter(|it| it.phase.way_back() == WayBack::InPlace && is_at_hand(it));
        // Secrets may have been written with a key that only the new settings have.
        if self.record.previous_settings.is_some() && !self.encrypts()? && upgrade.is_none() {
            self.warnings.push("a change of settings had not finished, and is left out".into());
            self.return_to_previous_settings();
        } else if let Some(upgrade) = upgrade.cloned() {
            self.warnings.push(format!(
                "an upgrade had not finished, so the cluster returns to {}",
                upgrade.record.images[0].name
            ));
            self.record.previous_settings = None;
            self.return_to_previous_images(&upgrade)?;
        }
        Ok(())
    }

    /// `named` hosts, if there are any, take the place of the recorded ones.
    pub(super) fn restore(
        &mut self,
        snapshot: &Snapshot,
        named: &[HostSpec],
        store: &Store,
    ) -> Result<()> {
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
            // A worker may be the only machine that is left. Preflight checks that it is bare.
            for member in &mut self.record.members {
                let spec = named.iter().find(|spec| spec.address == member.address);
                member.spec.role = spec.map_or(member.role, |spec| spec.role);
            }
            self.add_hosts(named, false)?;
            // They may be on another network.
            let record = &mut self.record;
            let mode = record.settings.network.mode;
            record.pod_network.undecided =
                mode.map_or(record.manages_hosts, |it| it == NetworkMode::Auto);
        }
        if self.record.masters().next().is_none() {
            return Err(Error::input("a cluster needs a control-plane host")
                .with_help("name one with --masters"));
        }
        self.drop_unfinished_change(store)?;
        self.restart_encryption();
        let record = &mut self.record;
        record.restoring = Some(RestorePhase::Data);
        // This starts the new version on the data, as an upgrade's first host would.
        if let Some(upgrade) = record.unfinished_upgrade()
            && distribution::data_version(&upgrade.record)? != distribution::data_version(record)?
        {
            record
                .previous
                .iter_mut()
                .for_each(|it| it.phase = it.phase.with_way_back(WayBack::Snapshot));
        }
        let last = record.previous.as_ref().and_then(|previous| previous.snapshot());
        self.mode = Mode::Restore(match (snapshot, last) {
            (Snapshot::OnHost(name), Some(last)) if name == BEFORE_UPGRADE => {
                Snapshot::OnHost(last.name)
            }
            _ => snapshot.clone(),
        });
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
            let whole = |content: &ClusterImage| {
                content.installed.slot != BASE_SLOT && !content.is_import() && is_image(content)
            };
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
                self.forget_image(&slot);
                contents.remove(at);
            }
        }
        if self.record.settings.api_vip.is_some() {
            let left =
                contents.iter().map(ClusterImage::container_images).collect::<Result<Vec<_>>>()?;
            let left: Vec<_> = left.into_iter().flatten().map(|(name, _)| name).collect();
            api_vip::image(left.iter()).map_err(|_| {
                Error::input("that image has the kube-vip that spec.apiVip needs")
                    .with_help("take apiVip out first")
            })?;
        }
        self.loss =
            Some(format!("This removes {} from cluster {}.", names.join(", "), self.record.name));
        Ok(())
    }

    /// Takes an image out of the previous release too, so that a rollback does not bring it back.
    fn forget_image(&mut self, slot: &str) {
        let forget = |record: &mut Record| {
            record.images.retain(|image| image.slot != slot);
            record.launched.remove(slot);
        };
        let record = &mut self.record;
        let is_rolling_back =
            record.previous.as_ref().is_some_and(|it| it.record.same_images(record));
        forget(record);
        // If this image was all that the last upgrade changed, nothing is left to go back to.
        record.previous = record.previous.take().and_then(|mut previous| {
            forget(&mut previous.record);
            let is_needed = is_rolling_back
                || previous.phase.way_back() == WayBack::Snapshot
                || !previous.record.same_images(record);
            is_needed.then_some(previous)
        });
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
    let mut record = *backup.record.clone();
    record.previous = record.previous.filter(|_| backup.record.is_replacing_components());
    if let Some(live) = session.known().filter(|live| live.id == record.id) {
        record.supersede(session.highest_generation(live));
        record.encryption.absorb(&live.encryption);
    }
    if let Some(live) = session.known_since(&backup.record) {
        NewAddresses::follow(live, &mut record);
        // Hosts have come and gone since, whatever the data says.
        (record.members, record.former) = (live.members.clone(), live.former.clone());
        if live.has_had_keys() {
            (record.signing_key, record.trust) = (live.signing_key.clone(), live.trust.clone());
        }
        record.imports.clone_from(&live.imports);
        // The hosts are set up for these.
        (record.pod_network, record.settings.network) = (live.pod_network, live.settings.network);
    }
    Ok(record)
}

/// The copy that `address` holds, for a user who has chosen it.
pub(super) fn record_of(address: &HostAddress, session: &Session) -> Result<Record> {
    session.host(address).map_err(|error| unreachable(address, &error))?;
    let copy = session.reached(address).and_then(|reached| reached.record.as_ref());
    let is_ours = |copy: &&Record| session.record.as_ref().is_some_and(|it| it.id == copy.id);
    let mut record = copy.filter(is_ours).cloned().ok_or_else(|| {
        Error::input(format!("{address} holds no record of cluster {}", session.client.cluster))
            .with_help("name one of its control-plane hosts")
    })?;
    let copies = session.hosts.values().flatten().filter_map(|reached| reached.record.as_ref());
    copies
        .chain(&session.cached)
        .filter(is_ours)
        .for_each(|it| record.encryption.absorb(&it.encryption));
    Ok(record)
}
