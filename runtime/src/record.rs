//! What is saved: the cluster's record on every control-plane host, with a copy on the
//! operator's machine, and a receipt on every host.

use std::collections::{BTreeMap, BTreeSet};
use std::net::IpAddr;

use sealift_image::{Context, Digest, Error, Reference, Result, oci};
use sealift_transfer::HostAddress;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use crate::cluster::{Folders, HostSpec, Role, Settings};
use crate::distribution::Parts;
use crate::launch::ObjectName;
use crate::layout::Layout;
use crate::names::{HostPath, Name};
use crate::services::MirrorKeys;

const VERSION: u32 = 1;

/// The wanted cluster, and what was settled about it along the way.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct Record {
    pub(crate) version: u32,
    /// Random. It tells this cluster from another of the same name.
    pub(crate) id: String,
    /// Rises with each change; the highest copy is the record.
    pub(crate) generation: u64,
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
    /// PEM. Once set, only images that it has signed are taken.
    pub(crate) signing_key: Option<String>,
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
    pub(crate) previous: Option<Box<Previous>>,
}

/// The cluster before its images last changed: what `rollback` returns to.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct Previous {
    pub(crate) record: Record,
    /// Whether any host has taken the new release.
    pub(crate) passed: bool,
    /// Whether a control plane has, on a new minor version, so that only the snapshot leads back.
    pub(crate) crossed: bool,
    /// Whether all hosts and applications have.
    pub(crate) finished: bool,
    /// Seconds since 1970.
    pub(crate) snapshot_at: Option<u64>,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct InstalledImage {
    pub(crate) slot: String,
    pub(crate) name: Reference,
    pub(crate) digest: Digest,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct Kubernetes {
    pub(crate) distribution: String,
    pub(crate) version: semver::Version,
    /// The base's container images, among which the distribution finds its own.
    pub(crate) bundled: BTreeMap<Reference, Digest>,
    pub(crate) parts: Parts,
    /// The shared part that the cluster has been given.
    pub(crate) published: String,
    /// The host that the cluster was started on.
    pub(crate) founder: Option<HostAddress>,
    /// Names that were added to the API servers' certificates.
    pub(crate) api_names: BTreeSet<String>,
    /// The registries that the container images of all the cluster's images are named after.
    pub(crate) registries: BTreeSet<String>,
    /// Whether sealift connects the pods, as no application does.
    pub(crate) own_network: bool,
    /// Set once the first control plane was up. From then on there is data to lose, and
    /// the cluster is never started afresh.
    pub(crate) established: bool,
    pub(crate) mirror_keys: MirrorKeys,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct Member {
    #[serde(flatten)]
    pub(crate) spec: HostSpec,
    pub(crate) host_key: Option<String>,
    /// Settled when the host is first seen.
    pub(crate) node: Option<NodeIdentity>,
}

impl std::ops::Deref for Member {
    type Target = HostSpec;

    fn deref(&self) -> &HostSpec {
        &self.spec
    }
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct NodeIdentity {
    pub(crate) name: Name,
    pub(crate) ip: IpAddr,
}

/// How far an image's launch list has got.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Launched {
    /// Covers the image, the list and the env: a change to any starts the list again.
    pub(crate) inputs: Digest,
    pub(crate) done: usize,
}

/// What an application made in the cluster.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct InstalledApplication {
    pub(crate) slot: String,
    pub(crate) name: String,
    /// From its manifests.
    pub(crate) objects: Vec<ObjectName>,
    pub(crate) chart_objects: Vec<ObjectName>,
    /// Where its Helm release is, if it has one.
    pub(crate) chart_namespace: Option<String>,
}

impl InstalledApplication {
    pub(crate) fn is(&self, slot: &str, name: &str) -> bool {
        self.slot == slot && self.name == name
    }

    pub(crate) fn all(&self) -> impl Iterator<Item = &ObjectName> {
        self.objects.iter().chain(&self.chart_objects)
    }

    pub(crate) fn has(&self, object: &ObjectName) -> bool {
        self.all().any(|own| own == object)
    }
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
            name,
            data_root,
            images: Vec::new(),
            kubernetes: None,
            members: Vec::new(),
            former: BTreeSet::new(),
            settings: Settings::default(),
            signing_key: None,
            launched: BTreeMap::new(),
            applications: Vec::new(),
            uninstalled: BTreeSet::new(),
            dropped: Vec::new(),
            previous: None,
        })
    }

    pub(crate) fn layout(&self) -> Layout {
        Layout::new(&self.data_root, &self.name)
    }

    pub(crate) fn masters(&self) -> impl Iterator<Item = &Member> {
        self.members.iter().filter(|member| member.is_master())
    }

    /// Whether Kubernetes has been up on it.
    pub(crate) fn is_running(&self) -> bool {
        self.kubernetes.as_ref().is_some_and(|kubernetes| kubernetes.established)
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

    /// Replaces each env value in `text` that is long enough to be a secret.
    pub(crate) fn redact(&self, text: &str) -> String {
        let envs = self.members.iter().map(|member| &member.env).chain([&self.settings.env]);
        let envs = envs.chain(self.settings.configs.values().map(|config| &config.env));
        let mut secrets: Vec<(&str, &String)> = envs
            .flat_map(|env| &env.0)
            .flat_map(|(name, value)| value.lines().map(move |line| (line.trim(), name)))
            .filter(|(line, _)| line.len() >= 6)
            .collect();
        secrets.sort_by_key(|(line, _)| std::cmp::Reverse(line.len()));
        secrets.iter().fold(text.into(), |text: String, (line, name)| {
            text.replace(line, &format!("${{{name}}}"))
        })
    }
}

/// A host's mark of belonging. It is written before anything else and removed last, and
/// says all that wiping the host takes.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct Receipt {
    pub(crate) version: u32,
    pub(crate) cluster: Name,
    pub(crate) id: String,
    pub(crate) role: Role,
    pub(crate) data_root: HostPath,
    pub(crate) distribution: Option<String>,
    pub(crate) folders: Folders,
}

impl Receipt {
    pub(crate) fn layout(&self) -> Layout {
        Layout::new(&self.data_root, &self.cluster)
    }
}

/// Reads a record or a receipt; `what` names it in errors.
pub(crate) fn parse<T: DeserializeOwned>(json: &[u8], what: &str) -> Result<T> {
    #[derive(Deserialize)]
    struct Versioned {
        version: u32,
    }
    let Versioned { version } = oci::parse(json, what)?;
    if version > VERSION {
        return Err(Error::failed(format!(
            "{what} has format version {version}, and this sealift reads up to {VERSION}"
        ))
        .with_help("use a newer sealift"));
    }
    oci::parse(json, what)
}

pub(crate) fn to_json(saved: &impl Serialize) -> Result<Vec<u8>> {
    serde_json::to_vec_pretty(saved).context("cannot write JSON")
}
