//! From what a user asked for, and what the record says, to the wanted cluster.

mod adopt;
mod images;
mod upkeep;

use std::collections::BTreeSet;

use sealift_image::oci::Descriptor;
use sealift_image::{Error, Reference, Result, Store};
use sealift_transfer::HostAddress;

pub(crate) use adopt::Survey;

use crate::backup::Backup;
use crate::cluster::{Cluster, HostSpec, Role};
use crate::contents::Content;
use crate::layout::DEFAULT_DATA_ROOT;
use crate::record::{Member, Record};
use crate::session::Session;

/// What a command wants done to a cluster.
#[derive(Debug, Clone)]
#[non_exhaustive]
pub enum Change {
    /// Make the cluster, or bring it to what is asked and recorded.
    Install(Box<Install>),
    /// Add these hosts, and touch no others.
    Join(Vec<HostSpec>),
    /// Take these hosts out, and wipe them.
    Remove(Vec<HostAddress>),
    /// Wipe every host of the cluster, and any of these that belong to it.
    Destroy(Vec<HostAddress>),
    /// As `Install`, on a running cluster, and free to restart what the images change.
    Upgrade(Box<Install>),
    /// Take over a cluster that kubeadm made, by one of its control-plane hosts.
    Adopt(Box<Install>),
    /// Return to the images before their last change.
    Rollback,
    /// Start the control plane anew from a snapshot, on these hosts or else the recorded ones.
    Restore(Snapshot, Vec<HostSpec>),
    /// Renew the certificates, with these names added to the API servers'.
    Renew(Vec<String>),
    /// Remove applications, or application images, by name.
    Uninstall(Vec<String>),
}

#[derive(Debug, Clone)]
pub enum Snapshot {
    /// One that a control-plane host keeps, by name.
    OnHost(String),
    Here(Backup),
}

#[derive(Debug, Clone, Default)]
pub struct Install {
    /// Images in the store, the base first. Those of the record stay.
    pub images: Vec<(Reference, Descriptor)>,
    pub cluster: Cluster,
    /// Whether `cluster` says everything, as a file does. Flags only add to the record.
    pub complete: bool,
    /// Whether a new cluster with no hosts is made on this machine.
    pub or_here: bool,
    /// Whether recorded hosts that `cluster` omits are removed.
    pub remove_hosts: bool,
}

impl Change {
    /// The hosts that the user named.
    pub(crate) fn named(&self) -> Vec<HostSpec> {
        match self {
            Self::Install(install) | Self::Upgrade(install) | Self::Adopt(install) => {
                install.cluster.hosts.clone()
            }
            Self::Rollback | Self::Renew(_) | Self::Uninstall(_) => Vec::new(),
            Self::Join(hosts) | Self::Restore(_, hosts) => hosts.clone(),
            Self::Remove(addresses) | Self::Destroy(addresses) => {
                addresses.iter().map(|address| HostSpec::new(address.clone(), Role::Node)).collect()
            }
        }
    }
}

#[derive(Debug, Clone)]
pub(crate) struct Wish {
    /// Hosts that are leaving stay in it until they have left.
    pub(crate) record: Record,
    /// The record as it was found on the hosts.
    pub(crate) before: Option<Record>,
    /// The hosts to bring to the wanted state.
    pub(crate) scope: BTreeSet<HostAddress>,
    pub(crate) leaving: BTreeSet<HostAddress>,
    pub(crate) launch: bool,
    pub(crate) destroy: bool,
    pub(crate) upgrading: bool,
    /// Set by a rollback or a restore, which start from trouble and so do not ask for health.
    pub(crate) going_back: bool,
    /// The snapshot to start the control plane from.
    pub(crate) restore: Option<Snapshot>,
    /// Set once that is done, for the plan that brings the other hosts along.
    pub(crate) restored: bool,
    pub(crate) renew: bool,
    /// Applications to uninstall, each with its slot.
    pub(crate) retired: Vec<(String, String)>,
    /// What the user must agree to lose.
    pub(crate) loss: Option<String>,
    pub(crate) warnings: Vec<String>,
}

impl Wish {
    /// Gives the wish, and the images that carrying it out takes.
    /// `survey` is that of a cluster which is to be adopted.
    pub(crate) fn new(
        change: &Change,
        session: &Session,
        survey: Option<Survey>,
    ) -> Result<(Self, Vec<Content>)> {
        let store = &session.operator.store;
        let named = change.named().into_iter();
        let named: Vec<HostSpec> = named
            .map(|spec| HostSpec { address: session.canonical(&spec.address), ..spec })
            .collect();
        let addresses = || named.iter().map(|spec| spec.address.clone());
        let record = match (change, &session.record) {
            (Change::Restore(snapshot, _), _) => upkeep::record_to_restore(snapshot, session)?,
            (_, Some(record)) => record.clone(),
            (Change::Install(install) | Change::Adopt(install), None) => {
                first_record(install, session)?
            }
            (Change::Destroy(_), None) => remains(session)?,
            (_, None) => return Err(session.no_record()),
        };
        let mut wish = Self::of(record, session.record.clone());
        let mut contents = match change {
            Change::Upgrade(install) => {
                wish.upgrading = true;
                wish.install(install, &named, store)?
            }
            Change::Adopt(install) => match survey {
                Some(survey) => wish.adopt(install, survey, store)?,
                None if wish.record.kubernetes.as_ref().is_some_and(|it| it.adoption.is_some()) => {
                    wish.whole_cluster(store)?
                }
                None => {
                    return Err(Error::input(format!(
                        "cluster {} is sealift's already",
                        wish.record.name
                    )));
                }
            },
            Change::Rollback => wish.roll_back().and_then(|()| wish.whole_cluster(store))?,
            Change::Restore(snapshot, _) => {
                wish.restore(snapshot, &named).and_then(|()| wish.whole_cluster(store))?
            }
            Change::Renew(names) => wish.renew(names).and_then(|()| wish.whole_cluster(store))?,
            Change::Uninstall(_) => wish.whole_cluster(store)?,
            Change::Install(install) => wish.install(install, &named, store)?,
            Change::Join(_) => {
                wish.add_hosts(&named, false)?;
                wish.scope = addresses().collect();
                let images = wish.record.images.iter().map(|image| Content::reopen(store, image));
                let mut contents = images.collect::<Result<Vec<_>>>()?;
                crate::render::share_out(&wish.record.settings.edits, &mut contents)?;
                contents
            }
            Change::Remove(_) => {
                wish.leaving = addresses().collect();
                Vec::new()
            }
            Change::Destroy(_) => {
                wish.destroy = true;
                wish.leaving = addresses().chain(wish.all_hosts()).collect();
                Vec::new()
            }
        };
        if let Change::Uninstall(names) = change {
            wish.uninstall(names, &mut contents)?;
        }
        if wish.launch {
            wish.note_retired(&contents);
        }
        Ok((wish, contents))
    }

    /// A wish for nothing.
    pub(crate) fn of(record: Record, before: Option<Record>) -> Self {
        let (scope, leaving, warnings, restore, retired, loss) = Default::default();
        let [launch, destroy, upgrading, going_back, restored, renew] = [false; 6];
        Self {
            record,
            before,
            scope,
            leaving,
            launch,
            destroy,
            upgrading,
            going_back,
            restore,
            restored,
            renew,
            retired,
            loss,
            warnings,
        }
    }

    /// Asks for every host and application as the record has them.
    fn whole_cluster(&mut self, store: &Store) -> Result<Vec<Content>> {
        (self.scope, self.launch) = (self.all_hosts(), true);
        self.take_images(&[], store)
    }

    fn all_hosts(&self) -> BTreeSet<HostAddress> {
        self.record.members.iter().map(|member| member.address.clone()).collect()
    }

    fn install(
        &mut self,
        install: &Install,
        named: &[HostSpec],
        store: &Store,
    ) -> Result<Vec<Content>> {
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
        self.launch = true;
        self.take_settings(install)?;
        // The version that a file once asked for does not hold back an upgrade that has no file.
        if !install.cluster.settings.kubeadm.contains_key("ClusterConfiguration") {
            let document = self
                .record
                .settings
                .kubeadm
                .get_mut("ClusterConfiguration")
                .filter(|_| self.upgrading);
            document.and_then(|it| it.as_object_mut()?.remove("kubernetesVersion"));
        }
        let contents = self.take_images(&install.images, store)?;
        self.note_move()?;
        for name in self.record.settings.configs.keys() {
            let mut lacks = contents.iter().map(|content| content.application(name).err());
            if let Some(Some(error)) = lacks.next().filter(|_| lacks.all(|lack| lack.is_some())) {
                self.warnings.push(format!("the settings for {name} have no effect: {error}"));
            }
        }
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

    fn take_settings(&mut self, install: &Install) -> Result<()> {
        let (asked, record) = (&install.cluster.settings, &mut self.record);
        let had = record.settings.clone();
        if install.complete {
            record.settings = asked.clone();
        } else {
            record.settings.add(asked);
            // Asking for an application by name brings it back.
            for (slot, _) in record.uninstalled.extract_if(.., |(_, name)| {
                asked.applications.iter().flatten().any(|wanted| wanted == name)
            }) {
                record.launched.remove(&slot);
            }
        }
        let established = record.is_running();
        if record.kubernetes.as_ref().is_some_and(|kubernetes| kubernetes.adoption.is_some()) {
            // What was found on the cluster stands, though a file does not repeat it.
            let found = crate::Settings {
                folders: had.folders.clone(),
                applications: had.applications.clone(),
                host_aliases: had.host_aliases.clone(),
                ..Default::default()
            };
            let asked = std::mem::replace(&mut record.settings, found);
            record.settings.add(&asked);
        }
        if established && record.settings.rke2.is_none() {
            record.settings.rke2.clone_from(&had.rke2);
        }
        if established && record.settings.kubeadm.is_empty() {
            record.settings.kubeadm.clone_from(&had.kubeadm);
        }
        // The documents for one host only shape those that join later. An upgrade has its own checks.
        let shared = |settings: &crate::Settings| {
            ["ClusterConfiguration", "KubeletConfiguration", "KubeProxyConfiguration"].map(|kind| {
                let mut document = settings.kubeadm.get(kind).cloned().unwrap_or_default();
                crate::yaml::merge(&mut document, &serde_json::json!({"kubernetesVersion": null}));
                document
            })
        };
        let fixed =
            if install.cluster.data_root.as_ref().is_some_and(|root| *root != record.data_root) {
                format!("dataRoot, which is {}", record.data_root)
            } else if self.before.is_some() && record.settings.folders != had.folders {
                "folders".into()
            } else if established && record.settings.runtime != had.runtime {
                "container runtime".into()
            } else if established && record.settings.api_name != had.api_name {
                "apiName".into()
            } else if established && shared(&record.settings) != shared(&had) {
                "kubeadm documents".into()
            } else {
                return Ok(());
            };
        Err(Error::input(format!("an installed cluster cannot change its {fixed}"))
            .with_help("put the old values back, or run `sealift delete --all` and install again"))
    }
}

/// The record of a cluster that no host holds one of.
fn first_record(install: &Install, session: &Session) -> Result<Record> {
    let operator = &session.operator;
    let data_root = install.cluster.data_root.clone().map_or(DEFAULT_DATA_ROOT.parse(), Ok)?;
    let mut record = Record::new(operator.cluster.clone(), data_root)?;
    let Some(cached) = &session.cached else {
        let asks_for_one = install.images.is_empty() || !operator.via.is_empty();
        return if asks_for_one && install.cluster.hosts.is_empty() {
            Err(session.no_record())
        } else {
            Ok(record)
        };
    };
    if install.cluster.hosts.is_empty()
        || cached.masters().any(|m| session.reached(&m.address).is_none())
    {
        let folder = operator.cluster_home().folder;
        return Err(session.no_record().with_help(format!(
            "for a new cluster use --cluster NAME; if this one is gone for good, remove {}",
            folder.display()
        )));
    }
    if cached.is_running() && !cached.is_being_adopted() {
        operator.reporter.warn(format!(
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
    match (&session.cached, receipts.find(|receipt| receipt.cluster == session.operator.cluster)) {
        (Some(cached), _) => Ok(cached.clone()),
        (None, Some(receipt)) => Ok(Record {
            id: receipt.id.clone(),
            ..Record::new(receipt.cluster.clone(), receipt.data_root.clone())?
        }),
        (None, None) => Err(session.no_record()),
    }
}
