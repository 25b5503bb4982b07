//! From what a user asked for, and what the record says, to the desired state.

pub(super) mod adopt;
mod encryption;
mod images;
mod imports;
mod inputs;
mod maintenance;
pub(super) mod mode;
mod settings;
pub(super) mod skew;
mod trust;

use std::collections::BTreeSet;

use sealift_image::{Error, ErrorKind, Result, Store};
use sealift_transfer::HostAddress;

use self::adopt::Survey;
use self::mode::Mode;
use super::change::{Change, Install};
use crate::release::image::ClusterImage;
use crate::release::render;
use crate::session::connections::Session;

use crate::spec::host::HostSpec;
use crate::state::member::Member;
use crate::state::paths::DEFAULT_DATA_ROOT;
use crate::state::pod_network::PodNetwork;
use crate::state::record::Record;
use crate::state::upgrade::RestorePhase;

#[derive(Debug, Clone)]
pub(crate) struct DesiredState {
    /// Hosts that are leaving stay in it until they have left.
    pub(crate) record: Record,
    /// The record as it was found on the hosts.
    pub(crate) before: Option<Record>,
    /// The hosts to bring to the wanted state.
    pub(crate) scope: BTreeSet<HostAddress>,
    pub(crate) leaving: BTreeSet<HostAddress>,
    pub(crate) mode: Mode,
    /// Applications to uninstall, each with its slot.
    pub(crate) retired: Vec<(String, String)>,
    /// What the user must agree to lose.
    pub(crate) loss: Option<String>,
    /// What a user on a terminal is asked about, and a script is warned of.
    pub(crate) cautions: Vec<String>,
    pub(crate) warnings: Vec<String>,
}

impl DesiredState {
    /// Gives the desired state, and the images that carrying it out takes.
    /// `survey` is that of a cluster which is to be adopted.
    pub(crate) fn new(
        change: &Change,
        session: &Session,
        survey: Option<Survey>,
    ) -> Result<(Self, Vec<ClusterImage>)> {
        let store = &session.client.store;
        let named = change.named().into_iter();
        let named: Vec<HostSpec> = named
            .map(|spec| HostSpec { address: session.canonical(&spec.address), ..spec })
            .collect();
        let addresses = || named.iter().map(|spec| spec.address.clone());
        let record = match (change, &session.record) {
            (Change::Restore(snapshot, _), _) => maintenance::record_to_restore(snapshot, session)?,
            (Change::UseRecordOf(_), _) => maintenance::record_of(&named[0].address, session)?,
            (_, Some(record)) => record.clone(),
            (Change::Install(install) | Change::Adopt(install), None) => {
                first_record(install, session)?
            }
            (Change::Destroy(_), None) => remains(session)?,
            (_, None) => return Err(session.no_record()),
        };
        let mut desired = Self::of(record, session.record.clone());
        let mut contents = match change {
            Change::Upgrade(install) => {
                desired.mode = Mode::Upgrade;
                desired.install(install, &named, store)?
            }
            Change::Adopt(install) => match survey {
                Some(survey) => desired.adopt(install, survey, store)?,
                None if desired
                    .record
                    .kubernetes
                    .as_ref()
                    .is_some_and(|it| it.adoption.is_some()) =>
                {
                    desired.whole_cluster(store)?
                }
                None => {
                    return Err(Error::input(format!(
                        "cluster {} is sealift's already",
                        desired.record.name
                    )));
                }
            },
            Change::Rollback => desired.roll_back().and_then(|()| desired.whole_cluster(store))?,
            Change::Restore(snapshot, _) => desired
                .restore(snapshot, &named, store)
                .and_then(|()| desired.whole_cluster(store))?,
            Change::Renew(names) => {
                desired.renew(names).and_then(|()| desired.whole_cluster(store))?
            }
            Change::Uninstall(_) => desired.whole_cluster(store)?,
            Change::Readdress(_) => {
                desired.mode = Mode::Readdress;
                desired.whole_cluster(store)?
            }
            Change::Import(images) => {
                desired.import(images, store).and_then(|()| desired.whole_cluster(store))?
            }
            Change::RemoveImports(names) => {
                desired.remove_imports(names).and_then(|()| desired.whole_cluster(store))?
            }
            Change::Trust(change) => {
                desired.change_keys(change)?;
                desired.mode = Mode::Remove;
                Vec::new()
            }
            Change::RotateKey => {
                desired.rotate_key().and_then(|()| desired.whole_cluster(store))?
            }
            Change::UseRecordOf(address) => {
                // What the other copies say is of no account from here on.
                desired.before = Some(desired.record.clone());
                desired.record.supersede(session.highest_generation(&desired.record));
                desired.loss = Some(format!(
                    "This replaces every copy of the record with that of {address}, and undoes the changes that it lacks."
                ));
                desired.whole_cluster(store)?
            }
            Change::Install(install) => desired.install(install, &named, store)?,
            Change::Join(_) => {
                desired.add_hosts(&named, false)?;
                (desired.mode, desired.scope) = (Mode::Join, addresses().collect());
                if desired.record.pod_network.is_changing() {
                    desired.scope = desired.all_hosts();
                }
                let images =
                    desired.record.images.iter().map(|image| ClusterImage::reopen(store, image));
                let mut contents = images.collect::<Result<Vec<_>>>()?;
                render::share_out(&desired.record.settings.edits, &mut contents)?;
                desired.check_env(&contents)?;
                contents.extend(desired.open_imports(store)?);
                contents
            }
            Change::Remove(_) => {
                (desired.mode, desired.leaving) = (Mode::Remove, addresses().collect());
                Vec::new()
            }
            Change::Destroy(_) => {
                desired.mode = Mode::Destroy;
                desired.leaving = addresses().chain(desired.all_hosts()).collect();
                Vec::new()
            }
        };
        desired.record.conceal_secrets();
        if let Change::Uninstall(names) = change {
            desired.uninstall(names, &mut contents)?;
        }
        if desired.mode.launches() {
            desired.note_retired(&contents);
            if !matches!(change, Change::Uninstall(_)) && !desired.retired.is_empty() {
                let names: Vec<&str> =
                    desired.retired.iter().map(|(_, name)| name.as_str()).collect();
                desired.cautions.push(format!(
                    "This uninstalls {}, which no image has any more.",
                    names.join(", ")
                ));
            }
        }
        desired.note_dropped_labels();
        let asks_no_more = |before: &Record| {
            let record = &desired.record;
            before.same_images(record)
                && before.same_documents(record)
                && before.members.len() == record.members.len()
        };
        if matches!(change, Change::Install(_) | Change::UseRecordOf(_))
            && desired.record.is_readdressing()
            && desired.before.as_ref().is_some_and(asks_no_more)
        {
            desired.mode = Mode::Readdress;
        }
        if desired.record.restoring == Some(RestorePhase::Hosts)
            && matches!(desired.mode, Mode::Apply | Mode::Rollback | Mode::Readdress)
        {
            desired.mode = Mode::Restored;
        }
        Ok((desired, contents))
    }

    /// With no host in its scope.
    pub(crate) fn of(record: Record, before: Option<Record>) -> Self {
        let (scope, leaving, warnings, cautions, retired, loss) = Default::default();
        Self {
            record,
            before,
            scope,
            leaving,
            mode: Mode::Apply,
            retired,
            loss,
            cautions,
            warnings,
        }
    }

    /// Asks for every host and application as the record has them.
    fn whole_cluster(&mut self, store: &Store) -> Result<Vec<ClusterImage>> {
        self.scope = self.all_hosts();
        self.take_images(&[], store)
    }

    /// Under `auto`, once plain routes have failed.
    pub(crate) fn use_vxlan(&mut self) {
        self.record.pod_network.vxlan = true;
        self.scope = &self.all_hosts() - &self.leaving;
    }

    fn all_hosts(&self) -> BTreeSet<HostAddress> {
        self.record.members.iter().map(|member| member.address.clone()).collect()
    }

    fn install(
        &mut self,
        install: &Install,
        named: &[HostSpec],
        store: &Store,
    ) -> Result<Vec<ClusterImage>> {
        let is_named = |address: &HostAddress| named.iter().any(|spec| spec.address == *address);
        if let Some(before) = &self.before
            && named.iter().any(HostSpec::is_master)
            && !before.masters().any(|master| is_named(&master.address))
        {
            let masters: Vec<String> = before.masters().map(|m| m.address.to_string()).collect();
            return Err(Error::input(format!(
                "cluster {} already exists, on {}",
                before.name,
                masters.join(", ")
            ))
            .with_help(
                "make another with --cluster NAME, or add hosts to this one with `sealift join`",
            ));
        }
        let omitted =
            self.all_hosts().into_iter().filter(|address| !named.is_empty() && !is_named(address));
        let omitted: BTreeSet<HostAddress> = omitted.collect();
        self.add_hosts(named, install.complete)?;
        if self.record.masters().next().is_none() {
            return Err(Error::input("a cluster needs a control-plane host")
                .with_help("name one with --masters, or give one the role master"));
        }
        self.scope = &self.all_hosts() - &omitted;
        if install.remove_hosts {
            self.leaving = omitted;
        } else if install.complete {
            for address in omitted {
                let host = self.record.describe(&address);
                self.warnings.push(format!(
                    "{host} is not in the file, and stays; --remove-hosts would remove it"
                ));
            }
        }

        self.take_settings(install)?;
        self.take_encryption()?;
        let contents = self.take_images(&install.images, store)?;
        self.take_inputs(&install.cluster, &contents)?;
        self.note_move()?;
        self.check_way_back(store)?;
        self.note_new_settings();
        // Images, inputs and settings are the whole cluster's, so hosts that were not named take them too.
        let differs =
            |it: &Record| it.settings != self.record.settings || it.inputs != self.record.inputs;
        let is_new = self.before.as_ref().is_some_and(differs);
        self.record.is_spreading |= is_new && self.scope != &self.all_hosts() - &self.leaving;
        if self.record.is_spreading
            || self.record.unfinished_upgrade().is_some()
            || self.record.previous_settings.is_some()
            || self.record.encryption.is_spreading
            || self.record.pod_network.is_changing()
            || self.record.is_readdressing()
        {
            self.scope = &self.all_hosts() - &self.leaving;
        }
        self.check_configs(&contents)?;
        Ok(contents)
    }

    fn add_hosts(&mut self, hosts: &[HostSpec], replace: bool) -> Result<()> {
        for (at, spec) in hosts.iter().enumerate() {
            let address = &spec.address;
            if hosts[..at].iter().any(|earlier| earlier.address == *address) {
                return Err(Error::input(format!("{address} is named twice")));
            }
            self.record.former.remove(address);
            let Some(member) = self.record.members.iter_mut().find(|m| m.address == *address)
            else {
                self.record.members.push(Member::new(spec.clone()));
                continue;
            };
            if member.role != spec.role {
                return Err(Error::input(format!(
                    "{address} is a {} of the cluster, not a {}",
                    member.role, spec.role
                ))
                .with_help("to change a host's role, delete it and join it again"));
            }
            if replace || *spec != HostSpec::new(address.clone(), spec.role) {
                member.spec =
                    HostSpec { ssh: member.ssh.clone(), local: member.local, ..spec.clone() };
            }
        }
        Ok(())
    }

    /// Keeps what a host no longer asks for in the record, so that no kill loses its removal.
    fn note_dropped_labels(&mut self) {
        let Some(before) = self.before.as_ref().filter(|before| before.is_running()) else {
            return;
        };
        for member in &mut self.record.members {
            let Some(earlier) = before.member(&member.address) else { continue };
            let labels = member.node_labels();
            member.dropped_labels.extend(earlier.node_labels().into_keys());
            member.dropped_labels.retain(|key| !labels.contains_key(key));
            let Member { spec, dropped_taints, .. } = member;
            let added: Vec<_> = earlier
                .taints
                .iter()
                .filter(|it| !it.absent && !dropped_taints.contains(it))
                .cloned()
                .collect();
            dropped_taints.extend(added);
            dropped_taints.retain(|old| !spec.taints.iter().any(|taint| taint.covers(old)));
        }
    }
}

/// The record of a cluster that no host holds one of.
fn first_record(install: &Install, session: &Session) -> Result<Record> {
    if let Some(error) = session.damaged_record() {
        return Err(error);
    }
    let client = &session.client;
    let data_root = install.cluster.data_root.clone().map_or(DEFAULT_DATA_ROOT.parse(), Ok)?;
    let mut record = Record {
        manages_hosts: true,
        pod_network: PodNetwork::UNTRIED,
        ..Record::new(client.cluster.clone(), data_root)?
    };
    let Some(cached) = &session.cached else {
        let asks_for_one = install.images.is_empty() || !client.via.is_empty();
        return if asks_for_one && install.cluster.hosts.is_empty() {
            Err(session.no_record())
        } else {
            Ok(record)
        };
    };
    if install.cluster.hosts.is_empty()
        || cached.masters().any(|m| session.reached(&m.address).is_none())
    {
        let folder = client.cache().folder;
        // A host that refuses the login is not gone.
        if session.failed().any(|(_, error)| error.kind() != ErrorKind::Transient) {
            return Err(session.no_record());
        }
        return Err(session.no_record().with_help(format!(
            "if it was restored on other hosts, name one with --via; for a new cluster use --cluster NAME; if this one is gone for good, remove {}",
            folder.display()
        )));
    }
    if cached.is_running() && !cached.is_being_adopted() {
        client.reporter.warn(format!(
            "no host holds cluster {} any more, so this makes a new one",
            cached.name
        ));
    } else if cached.data_root == record.data_root {
        // An install that was cut short may have claimed hosts before it saved the record.
        record.id.clone_from(&cached.id);
    }
    Ok(record)
}

/// What is known of a cluster whose control plane is gone: enough to wipe what is left.
fn remains(session: &Session) -> Result<Record> {
    let mut receipts =
        session.hosts.values().flatten().filter_map(|reached| reached.receipt.as_ref());
    match (&session.cached, receipts.find(|receipt| receipt.cluster == session.client.cluster)) {
        (Some(cached), _) => Ok(cached.clone()),
        (None, Some(receipt)) => Ok(Record {
            id: receipt.id.clone(),
            ..Record::new(receipt.cluster.clone(), receipt.data_root.clone())?
        }),
        (None, None) => Err(session.no_record()),
    }
}
