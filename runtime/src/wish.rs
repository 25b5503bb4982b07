//! From what a user asked for, and what the record says, to the wanted cluster.

use std::collections::BTreeSet;

use sealift_image::oci::Descriptor;
use sealift_image::{Error, Reference, Result, Store};
use sealift_transfer::HostAddress;

use crate::cluster::{Cluster, HostSpec, Role};
use crate::contents::Content;
use crate::layout::{BASE_SLOT, DEFAULT_DATA_ROOT};
use crate::record::{Kubernetes, Member, Record};
use crate::services::MirrorKeys;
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
            Self::Install(install) => install.cluster.hosts.clone(),
            Self::Join(hosts) => hosts.clone(),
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
    pub(crate) warnings: Vec<String>,
}

impl Wish {
    /// Gives the wish, and the images that carrying it out takes.
    pub(crate) fn new(change: &Change, session: &Session) -> Result<(Self, Vec<Content>)> {
        let store = &session.operator.store;
        let named = change.named().into_iter();
        let named: Vec<HostSpec> = named
            .map(|spec| HostSpec { address: session.canonical(&spec.address), ..spec })
            .collect();
        let addresses = || named.iter().map(|spec| spec.address.clone());
        let record = match (change, &session.record) {
            (_, Some(record)) => record.clone(),
            (Change::Install(install), None) => first_record(install, session)?,
            (Change::Destroy(_), None) => remains(session)?,
            (_, None) => return Err(session.no_record()),
        };
        let mut wish = Self::of(record, session.record.clone());
        let contents = match change {
            Change::Install(install) => wish.install(install, &named, store)?,
            Change::Join(_) => {
                wish.add_hosts(&named, false)?;
                wish.scope = addresses().collect();
                wish.record
                    .images
                    .iter()
                    .map(|image| Content::reopen(store, image))
                    .collect::<Result<_>>()?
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
        Ok((wish, contents))
    }

    /// A wish for nothing.
    pub(crate) fn of(record: Record, before: Option<Record>) -> Self {
        let (scope, leaving, warnings) = Default::default();
        Self { record, before, scope, leaving, launch: false, destroy: false, warnings }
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
        self.take_images(&install.images, store)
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
                self.record.members.push(Member { spec: spec.clone(), host_key: None, node: None });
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
            let settings = &mut record.settings;
            settings.env.extend(&asked.env);
            if asked.applications.is_some() || asked.commands.is_some() {
                (settings.applications, settings.commands) =
                    (asked.applications.clone(), asked.commands.clone());
            }
            settings.kubeadm.extend(asked.kubeadm.clone());
            settings.registry = asked.registry.clone().or(had.registry.clone());
            if !asked.host_aliases.is_empty() {
                settings.host_aliases.clone_from(&asked.host_aliases);
            }
            if !asked.time_servers.is_empty() {
                settings.time_servers.clone_from(&asked.time_servers);
            }
            if asked.folders != crate::Folders::default() {
                settings.folders = asked.folders.clone();
            }
        }
        let established = record.is_running();
        if established && record.settings.kubeadm.is_empty() {
            record.settings.kubeadm.clone_from(&had.kubeadm);
        }
        // The documents for one host only shape those that join later.
        let shared = |settings: &crate::Settings| {
            ["ClusterConfiguration", "KubeletConfiguration", "KubeProxyConfiguration"]
                .map(|kind| settings.kubeadm.get(kind).cloned())
        };
        let fixed =
            if install.cluster.data_root.as_ref().is_some_and(|root| *root != record.data_root) {
                format!("dataRoot, which is {}", record.data_root)
            } else if self.before.is_some() && record.settings.folders != had.folders {
                "folders".into()
            } else if established && shared(&record.settings) != shared(&had) {
                "kubeadm documents".into()
            } else {
                return Ok(());
            };
        Err(Error::input(format!("an installed cluster cannot change its {fixed}"))
            .with_help("put the old values back, or run `sealift delete --all` and install again"))
    }

    fn take_images(
        &mut self,
        given: &[(Reference, Descriptor)],
        store: &Store,
    ) -> Result<Vec<Content>> {
        let mut contents: Vec<Content> = Vec::new();
        for (name, root) in given {
            let content = Content::open(store, name, root)?;
            let has_kubernetes = content.kubernetes()?.is_some();
            let is_base =
                contents.is_empty() && (has_kubernetes || self.record.kubernetes.is_none());
            if has_kubernetes && !is_base {
                return Err(Error::input(format!(
                    "{name} has Kubernetes in it, so it must be the first image"
                )));
            }
            let content = if is_base { content } else { content.into_application() };
            let (installed, images) = (content.installed.clone(), &mut self.record.images);
            if contents.iter().any(|other| other.installed.slot == installed.slot) {
                return Err(Error::input(format!(
                    "{name} and an earlier image are versions of one application"
                )));
            }
            match images.iter_mut().find(|image| image.slot == installed.slot) {
                Some(image) => *image = installed,
                None => images.push(installed),
            }
            contents.push(content);
        }
        let mut ordered = Vec::new();
        for image in &self.record.images {
            let given = contents.iter().position(|content| content.installed.slot == image.slot);
            ordered.push(
                given
                    .map_or_else(|| Content::reopen(store, image), |at| Ok(contents.remove(at)))?,
            );
        }
        let Some(base) = ordered.first().filter(|base| base.installed.slot == BASE_SLOT) else {
            return Err(Error::input("no image is named")
                .with_help("give one as spec.image, or to `sealift run`"));
        };
        let mut own_network = true;
        for content in &ordered {
            own_network &= !content
                .launch_list(&self.record.settings)?
                .iter()
                .any(|item| content.is_network(item));
        }
        let named =
            ordered.iter().flat_map(|content| &content.image().description.container_images);
        let registries = named.map(|image| image.name.registry().into()).collect();
        self.take_base(base, own_network, registries)?;
        Ok(ordered)
    }

    fn take_base(
        &mut self,
        base: &Content,
        own_network: bool,
        registries: BTreeSet<String>,
    ) -> Result<()> {
        let Some((distribution, version)) = base.kubernetes()? else { return Ok(()) };
        let (name, had) = (&base.installed.name, self.record.kubernetes.take());
        let refuse = |why: String| {
            Err(Error::input(format!("cluster {} cannot take {name}: {why}", self.record.name))
                .with_help(
                    "use --cluster NAME for a new cluster, or run `sealift delete --all` first",
                ))
        };
        let (established, mirror_keys) = match had {
            None if self.before.is_some() => {
                return refuse("it was made without Kubernetes".into());
            }
            None => (false, MirrorKeys::generate()?),
            Some(had)
                if had.established
                    && (had.distribution != distribution || had.version != version) =>
            {
                return refuse(format!(
                    "it runs {} {}, and the image has {distribution} {version}",
                    had.distribution, had.version
                ));
            }
            Some(had) if had.established && had.own_network != own_network => {
                return refuse("its pod network cannot be exchanged while it runs".into());
            }
            Some(had) => (had.established, had.mirror_keys),
        };
        let bundled =
            base.image().description.container_images.iter().map(|image| image.name.clone());
        self.record.kubernetes = Some(Kubernetes {
            distribution: distribution.into(),
            version,
            bundled: bundled.collect(),
            registries,
            own_network,
            established,
            mirror_keys,
        });
        Ok(())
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
    if cached.is_running() {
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
