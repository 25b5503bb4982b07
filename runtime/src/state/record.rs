//! The cluster's record, which every control-plane host keeps, with a copy on the operator's machine.

use std::collections::{BTreeMap, BTreeSet};

use sealift_image::foreign::Maker;
use sealift_image::signature::PublicKey;
use sealift_image::{Digest, Error, Reference, Result};
use sealift_transfer::HostAddress;
use serde::{Deserialize, Serialize};

use super::encryption::Encryption;
use super::format::{self, RECORD_VERSION, VERSION};
use super::imports::{self, Imported};
use super::inventory::{InstalledApplication, Launched};
use super::kubernetes::{Adoption, Kubernetes};
use super::legacy::LegacyBase;
use super::member::Member;
use super::paths::Paths;

use super::pod_network::PodNetwork;
use super::receipt::Receipt;
use super::trust::{Trust, TrustedKey};
use super::upgrade::{RestorePhase, UpgradePhase, UpgradeSnapshot, WayBack};
use crate::kube::object::ObjectName;
use crate::spec::cluster::{Management, Settings};
use crate::spec::env::Env;
use crate::spec::hook::Hook;
use crate::spec::host::Role;
use crate::spec::inputs::InputValues;
use crate::spec::live_settings::LiveSettings;
use crate::spec::names::{HostPath, Name};

/// The wanted cluster, and what was settled about it along the way.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct Record {
    pub(crate) version: u32,
    /// Random. It tells this cluster from another of the same name.
    pub(crate) id: String,
    /// Rises with each change; the highest copy is the record.
    pub(crate) generation: u64,
    /// The digests of its last generations, this one's last.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub(crate) history: Vec<String>,
    pub(crate) name: Name,
    pub(crate) data_root: HostPath,
    /// The base first.
    pub(crate) images: Vec<InstalledImage>,
    pub(crate) kubernetes: Option<Kubernetes>,
    pub(crate) members: Vec<Member>,
    /// Hosts that were deleted, so that deleting one again is no error.
    #[serde(default)]
    pub(crate) former: BTreeSet<HostAddress>,
    pub(crate) settings: Settings,
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub(crate) inputs: InputValues,
    /// PEM. The only key whose images are taken, until `trust` has been changed.
    pub(crate) signing_key: Option<String>,
    #[serde(default, skip_serializing_if = "Trust::is_unused")]
    pub(crate) trust: Trust,
    /// No upgrade or rollback changes these.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub(crate) imports: BTreeMap<Reference, Imported>,
    /// By slot.
    #[serde(default)]
    pub(crate) launched: BTreeMap<String, Launched>,
    /// In the order in which they were first launched.
    #[serde(default)]
    pub(crate) applications: Vec<InstalledApplication>,
    /// Applications that stay away though an image launches them, each with its slot.
    #[serde(default)]
    pub(crate) uninstalled: BTreeSet<(String, String)>,
    /// Objects that no application wants any more, and that are yet to be removed.
    #[serde(default)]
    pub(crate) dropped: Vec<ObjectName>,
    pub(crate) previous: Option<Box<UpgradeState>>,
    /// Set while hosts take other settings: the last that all of them ran.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) previous_settings: Option<LiveSettings>,
    /// Set until hosts that a command did not name have taken its inputs and settings too.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub(crate) is_spreading: bool,
    /// Set while the cluster starts anew from a snapshot.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) restoring: Option<RestorePhase>,
    /// Whether the hosts' firewalls and SELinux are sealift's job, where the settings do not say.
    /// They are not on a cluster that sealift 0.1.0 or another tool made.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub(crate) manages_hosts: bool,
    #[serde(default, skip_serializing_if = "PodNetwork::is_default")]
    pub(crate) pod_network: PodNetwork,
    /// No rollback takes it back, as the data may have been written with any of its keys.
    #[serde(default, skip_serializing_if = "Encryption::is_unused")]
    pub(crate) encryption: Encryption,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct InstalledImage {
    pub(crate) slot: String,
    pub(crate) name: Reference,
    pub(crate) digest: Digest,
    /// These three are kept here, so that `delete` needs no image.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub(crate) hooks: Vec<Hook>,
    #[serde(default)]
    pub(crate) env: Env,
    pub(crate) maker: Option<Maker>,
}

impl Record {
    pub(crate) fn new(name: Name, data_root: HostPath) -> Result<Self> {
        let mut id = [0; 16];
        getrandom::fill(&mut id)
            .map_err(|error| Error::failed(format!("no randomness: {error}")))?;
        Ok(Self {
            version: VERSION,
            id: hex::encode(id),
            generation: 0,
            history: Vec::new(),
            name,
            data_root,
            images: Vec::new(),
            kubernetes: None,
            members: Vec::new(),
            former: BTreeSet::new(),
            settings: Settings::default(),
            inputs: InputValues::new(),
            signing_key: None,
            trust: Trust::default(),
            imports: BTreeMap::new(),
            launched: BTreeMap::new(),
            applications: Vec::new(),
            uninstalled: BTreeSet::new(),
            dropped: Vec::new(),
            previous: None,
            previous_settings: None,
            is_spreading: false,
            restoring: None,
            manages_hosts: false,
            pod_network: PodNetwork::default(),
            encryption: Encryption::default(),
        })
    }

    /// `what` names it in errors.
    pub(crate) fn parse(json: &[u8], what: &str) -> Result<Self> {
        format::parse_up_to(RECORD_VERSION, json, what)
    }

    /// The lowest version whose readers keep all of it that matters.
    pub(super) fn needed_version(&self) -> u32 {
        let needs_snapshot =
            |it: &UpgradeState| it.snapshot.is_some() && it.phase.way_back() == WayBack::Snapshot;
        let has_files = |it: &Self| it.settings.control_plane_files().next().is_some();
        let is_new = self.previous_settings.is_some()
            || self.restoring.is_some()
            || self.is_readdressing()
            || !self.inputs.is_empty()
            || self
                .members
                .iter()
                .any(|it| it.has_firewall || it.has_labels || it.confines_containers)
            || self.settings.firewall.or(self.settings.selinux).is_some()
            || has_files(self)
            || self.pod_network.vxlan
            || !self.settings.network.is_unset()
            || self.settings.api_vip.is_some()
            || !self.settings.security.is_unset()
            || !self.encryption.is_unused()
            || !self.trust.is_unused()
            || !self.imports.is_empty()
            || self.kubernetes.as_ref().is_some_and(|it| it.components.has_changed_settings())
            || self
                .previous
                .as_deref()
                .is_some_and(|it| needs_snapshot(it) || has_files(&it.record));
        if is_new { RECORD_VERSION } else { VERSION }
    }

    /// sealift 0.1.0 has no such phase, but its record shows a rollback that has yet to restore.
    pub(crate) fn restore_phase(&self) -> Option<RestorePhase> {
        let owes_restore = |it: &UpgradeState| {
            it.phase.way_back() == WayBack::Snapshot && it.record.same_images(self)
        };
        self.restoring.or(self
            .previous
            .as_deref()
            .is_some_and(owes_restore)
            .then_some(RestorePhase::Data))
    }

    /// The change of images that has begun and not ended, unless it is being undone.
    pub(crate) fn unfinished_upgrade(&self) -> Option<&UpgradeState> {
        self.previous
            .as_deref()
            .filter(|it| !it.phase.is_finished() && !it.record.same_images(self))
    }

    /// Whether some host may yet have to take the Kubernetes components of a new image.
    pub(crate) fn is_replacing_components(&self) -> bool {
        self.unfinished_upgrade()
            .is_some_and(|it| !it.hosts_done && !it.record.same_components(self))
    }

    /// Whether hosts run the same binaries and images under both, whatever their settings.
    pub(crate) fn same_components(&self, other: &Self) -> bool {
        match (&self.kubernetes, &other.kubernetes) {
            (Some(one), Some(other)) => {
                one.version == other.version && one.components.same_release(&other.components)
            }
            _ => true,
        }
    }

    /// The cluster's env, with the values of its inputs.
    pub(crate) fn env(&self) -> Env {
        let mut env = self.settings.env.clone();
        env.0.extend(self.inputs.iter().map(|(name, input)| (name.clone(), input.value.clone())));
        env
    }

    /// Whether pods get their addresses by sealift's own configuration of the bridge.
    pub(crate) fn makes_pod_network(&self) -> bool {
        self.kubernetes.as_ref().is_some_and(|it| it.own_network && it.adoption.is_none())
    }

    /// Whether all that kubeadm's documents are made of is the same in both, but for the images.
    pub(crate) fn same_documents(&self, other: &Self) -> bool {
        self.settings.live() == other.settings.live()
            && self.encryption.configuration() == other.encryption.configuration()
    }

    pub(crate) fn manages_firewall(&self) -> bool {
        self.manages(self.settings.firewall)
    }

    pub(crate) fn manages_selinux(&self) -> bool {
        self.manages(self.settings.selinux)
    }

    fn manages(&self, setting: Option<Management>) -> bool {
        let is_adopted = self.kubernetes.as_ref().is_some_and(|it| it.adoption.is_some());
        setting.map_or(self.manages_hosts && !is_adopted, |it| it == Management::Manage)
    }

    pub(crate) fn paths(&self) -> Paths {
        Paths::new(&self.data_root, &self.name)
    }

    pub(crate) fn masters(&self) -> impl Iterator<Item = &Member> {
        self.members.iter().filter(|member| member.is_master())
    }

    /// Whether Kubernetes has been up on it.
    pub(crate) fn is_running(&self) -> bool {
        self.kubernetes.as_ref().is_some_and(|kubernetes| kubernetes.established)
    }

    pub(crate) fn legacy_base(&self) -> Option<&LegacyBase> {
        self.kubernetes.as_ref()?.legacy_base.as_ref()
    }

    pub(crate) fn is_being_adopted(&self) -> bool {
        self.kubernetes.as_ref().is_some_and(|it| it.adoption == Some(Adoption::Begun))
    }

    /// Where sealer's and sealos's scripts expect the cluster's folder, if any may run.
    pub(crate) fn other_roots(&self) -> BTreeSet<String> {
        let mut roots = BTreeSet::new();
        for (maker, tool, usual) in
            [(Maker::Sealer, "sealer", "my-cluster"), (Maker::Sealos, "sealos", "default")]
        {
            let folder = format!("/var/lib/{tool}/data");
            let hooks =
                self.images.iter().flat_map(|image| &image.hooks).chain(&self.settings.hooks);
            let mut scripts =
                hooks.map(|hook| &hook.run).chain(self.settings.commands.iter().flatten());
            if self.images.iter().any(|image| image.maker == Some(maker))
                || scripts.any(|text| text.contains(&folder))
            {
                roots.extend([&*self.name, usual].map(|name| format!("{folder}/{name}")));
            }
        }
        roots
    }

    /// Whether a host of `role` gets the container images, to serve them to the others.
    pub(crate) fn serves_images(&self, role: Role) -> bool {
        self.settings.serves_images(role)
    }

    pub(crate) fn same_images(&self, other: &Self) -> bool {
        let digests =
            |record: &Self| record.images.iter().map(|image| image.digest).collect::<Vec<_>>();
        digests(self) == digests(other)
    }

    /// Whether any of its images has this container image. A mirror finds a digest under any name.
    pub(crate) fn bundles(&self, name: &Reference) -> bool {
        let mut all = self.kubernetes.iter().flat_map(|it| &it.container_images);
        all.any(|(has, digest)| has == name || name.digest() == Some(*digest))
    }

    pub(crate) fn has_workers(&self) -> bool {
        self.members.iter().any(|member| !member.is_master())
    }

    pub(crate) fn member(&self, address: &HostAddress) -> Option<&Member> {
        self.members.iter().find(|member| member.address == *address)
    }

    /// The member that a user means by `typed`: its address, with or without the port, or
    /// its Node's name.
    pub(crate) fn meant_by(&self, typed: &HostAddress) -> Option<&Member> {
        let mut alike = self.members.iter().filter(|member| {
            let port = member.address.port().or(member.ssh.port).unwrap_or(22);
            let named = member.node.as_ref().is_some_and(|node| *node.name == *typed.host());
            (member.address.host() == typed.host() || named)
                && typed.port().is_none_or(|p| p == port)
        });
        self.member(typed).or_else(|| alike.next().filter(|_| alike.next().is_none()))
    }

    /// `10.0.0.14 (worker-4)`.
    pub(crate) fn describe(&self, address: &HostAddress) -> String {
        match self.member(address).and_then(|member| member.node.as_ref()) {
            Some(node) => format!("{address} ({})", node.name),
            None => address.to_string(),
        }
    }

    pub(crate) fn receipt(&self, role: Role) -> Receipt {
        let (cluster, id) = (self.name.clone(), self.id.clone());
        Receipt {
            version: VERSION,
            cluster,
            id,
            role,
            data_root: self.data_root.clone(),
            distribution: self.kubernetes.as_ref().map(|k| k.distribution.clone()),
            folders: self.settings.folders.clone(),
        }
    }

    /// The base's first.
    pub(crate) fn slots(&self) -> Vec<String> {
        self.images
            .iter()
            .map(|it| it.slot.clone())
            .chain(self.imports.keys().map(imports::slot))
            .collect()
    }

    /// Those of a host's `slots` that hold an image which is no longer imported.
    pub(crate) fn dropped_imports<'a>(
        &self,
        slots: &'a BTreeSet<String>,
    ) -> impl Iterator<Item = &'a String> + use<'a> {
        let wanted = self.slots();
        slots.iter().filter(move |slot| imports::is_slot(slot) && !wanted.contains(slot))
    }

    /// The imported ones first, so that of several that would do, the last is the vendor's.
    pub(crate) fn container_images(&self) -> impl Iterator<Item = &Reference> {
        let all = self.kubernetes.iter().flat_map(|it| it.container_images.keys());
        self.imports.keys().chain(all.filter(|name| !self.imports.contains_key(name)))
    }

    pub(crate) fn has_had_keys(&self) -> bool {
        self.signing_key.is_some() || !self.trust.is_unused()
    }

    /// Until its keys are first changed, a cluster has at most the one that it was given by `--key`.
    pub(crate) fn trusted_keys(&self) -> Result<Vec<TrustedKey>> {
        match &self.signing_key {
            Some(pem) => Ok(vec![TrustedKey::first(&PublicKey::from_pem(pem)?)]),
            None => Ok(self.trust.keys.clone()),
        }
    }
}

/// The cluster before its images last changed: what `rollback` returns to.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct UpgradeState {
    pub(crate) record: Record,
    #[serde(flatten)]
    pub(crate) phase: UpgradePhase,
    /// When sealift 0.1.0 took the snapshot `before-upgrade`, in seconds since 1970.
    pub(crate) snapshot_at: Option<u64>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) snapshot: Option<UpgradeSnapshot>,
    /// Set once every host has the new components, though applications may be yet to follow.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub(crate) hosts_done: bool,
}

impl UpgradeState {
    pub(crate) fn starting_from(record: &Record) -> Self {
        let mut record =
            Record { previous: None, restoring: None, history: Vec::new(), ..record.clone() };
        if let Some(proven) = record.previous_settings.take() {
            record.settings.set_live(proven);
        }
        Self {
            record,
            phase: UpgradePhase::Started,
            snapshot_at: None,
            snapshot: None,
            hosts_done: false,
        }
    }

    /// The one from before the upgrade.
    pub(crate) fn snapshot(&self) -> Option<UpgradeSnapshot> {
        self.snapshot.clone().or(self.snapshot_at.map(UpgradeSnapshot::unnamed))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::state::format::opens_whole;

    #[test]
    fn a_record_and_a_receipt_of_0_1_open_whole() {
        let record: Record = opens_whole(include_bytes!("../../../tests/fixtures/0.1/record.json"));
        let receipt = opens_whole(include_bytes!("../../../tests/fixtures/0.1/receipt.json"));
        assert_eq!(record.receipt(Role::Master), receipt);
        assert!(record.is_running() && record.previous.is_some());
    }

    #[test]
    fn an_imported_container_image_comes_before_the_vendors() {
        let mut record: Record =
            opens_whole(include_bytes!("../../../tests/fixtures/0.1/record.json"));
        let (name, digest): (Reference, _) = ("z.example/z:9".parse().unwrap(), Digest::of(b""));
        record.imports.insert(name.clone(), Imported { digest, wrapper: digest });
        record.kubernetes.as_mut().unwrap().container_images.insert(name.clone(), digest);
        let all: Vec<_> = record.container_images().collect();
        assert!(all.len() > 1 && all.iter().rposition(|it| **it == name) == Some(0), "{all:?}");
    }

    #[test]
    fn a_later_version_is_refused_before_it_is_read() {
        let error = Record::parse(br#"{"version": 3}"#, "the record").unwrap_err();
        assert_eq!(error.help(), Some("use a newer sealift"));
    }
}
