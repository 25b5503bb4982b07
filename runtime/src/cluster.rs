//! The cluster that a user asks for, whichever file or flags it came from.

use std::collections::BTreeMap;
use std::fmt;
use std::net::IpAddr;
use std::path::PathBuf;
use std::str::FromStr;

use sealift_image::{Error, Result};
use sealift_transfer::{HostAddress, Login};
use secrecy::{ExposeSecret, SecretString};
use serde::{Deserialize, Serialize};

use crate::hooks::Hook;
use crate::names::{HostPath, Label, Name};
use crate::render::FileEdit;

/// Hosts, and how to set them up.
#[derive(Debug, Clone, Default)]
pub struct Cluster {
    pub hosts: Vec<HostSpec>,
    /// For hosts that have no settings of their own.
    pub ssh: Ssh,
    pub data_root: Option<HostPath>,
    pub settings: Settings,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Role {
    /// A control-plane host.
    Master,
    /// A worker.
    Node,
}

impl fmt::Display for Role {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(if *self == Self::Master { "master" } else { "node" })
    }
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct HostSpec {
    pub address: HostAddress,
    pub role: Role,
    /// Roles of the user's own, such as `storage`.
    #[serde(default)]
    pub extra_roles: Vec<String>,
    /// Whether it is reached without SSH by a sealift that runs on it.
    #[serde(default)]
    pub local: bool,
    #[serde(default)]
    pub ssh: Ssh,
    /// The Node's name, if not the host's own.
    pub name: Option<Name>,
    /// The address that other hosts reach it at, if not the one that SSH does.
    pub node_ip: Option<IpAddr>,
    #[serde(default)]
    pub env: Env,
    #[serde(default)]
    pub labels: BTreeMap<String, String>,
    #[serde(default)]
    pub taints: Vec<Taint>,
}

impl HostSpec {
    pub fn new(address: HostAddress, role: Role) -> Self {
        Self {
            address,
            role,
            extra_roles: Vec::new(),
            local: false,
            ssh: Ssh::default(),
            name: None,
            node_ip: None,
            env: Env::default(),
            labels: BTreeMap::new(),
            taints: Vec::new(),
        }
    }

    pub(crate) fn is_master(&self) -> bool {
        self.role == Role::Master
    }

    pub(crate) fn has_role(&self, role: &str) -> bool {
        self.role.to_string() == role || self.extra_roles.iter().any(|extra| extra == role)
    }
}

/// How to log in. Its secrets are never saved.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Ssh {
    pub user: Option<String>,
    pub port: Option<u16>,
    pub key_file: Option<PathBuf>,
    #[serde(skip)]
    pub password: Option<SecretString>,
    #[serde(skip)]
    pub key_text: Option<SecretString>,
    #[serde(skip)]
    pub key_passphrase: Option<SecretString>,
}

impl Ssh {
    /// These settings, with `fallback`'s where they have none.
    #[must_use]
    pub fn or(&self, fallback: &Self) -> Self {
        Self {
            user: self.user.clone().or_else(|| fallback.user.clone()),
            port: self.port.or(fallback.port),
            key_file: self.key_file.clone().or_else(|| fallback.key_file.clone()),
            password: self.password.clone().or_else(|| fallback.password.clone()),
            key_text: self.key_text.clone().or_else(|| fallback.key_text.clone()),
            key_passphrase: self.key_passphrase.clone().or_else(|| fallback.key_passphrase.clone()),
        }
    }

    pub(crate) fn login(&self) -> Login {
        let Self { user, port, key_file, password, key_text, key_passphrase } = self.clone();
        Login { user, port, password, key_file, key_text, key_passphrase }
    }

    pub(crate) fn same_login(&self, other: &Self) -> bool {
        let password = |ssh: &Self| ssh.password.as_ref().map(|p| p.expose_secret().to_owned());
        self == other && password(self) == password(other)
    }
}

/// Compares what is saved.
impl PartialEq for Ssh {
    fn eq(&self, other: &Self) -> bool {
        (&self.user, self.port, &self.key_file) == (&other.user, other.port, &other.key_file)
    }
}

/// What holds for the whole cluster.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct Settings {
    pub env: Env,
    /// Launched in place of the image's own list: first these applications, then `commands`.
    pub applications: Option<Vec<String>>,
    pub commands: Option<Vec<String>>,
    /// By the application's name.
    pub configs: BTreeMap<String, AppConfig>,
    pub host_aliases: Vec<HostAlias>,
    pub time_servers: Vec<String>,
    pub folders: Folders,
    /// Where hosts get container images, if not from the control-plane hosts.
    pub registry: Option<SiteRegistry>,
    /// kubeadm's documents by kind, in the shape of v1beta4, without `apiVersion` and `kind`.
    pub kubeadm: BTreeMap<String, serde_json::Value>,
    pub rke2: Option<Rke2Settings>,
    pub edits: Vec<FileEdit>,
    pub hooks: Vec<Hook>,
    /// The socket of a container runtime that the hosts have, or that a hook installs.
    pub runtime: Option<HostPath>,
    /// Decides for a base of sealer's that has scripts for Docker too.
    pub wants_containerd: bool,
    /// For the registry that a base of sealer's runs.
    pub local_registry: Option<LocalRegistry>,
    /// A name that leads to a live API server on every host.
    pub api_name: Option<String>,
    /// The pod network that one of the images must bring.
    pub pod_network: Option<String>,
}

impl Settings {
    /// Takes over what `other` sets, and keeps the rest.
    pub(crate) fn add(&mut self, other: &Self) {
        fn take<T: Clone + Default + PartialEq>(own: &mut T, other: &T) {
            if *other != T::default() {
                own.clone_from(other);
            }
        }
        let Self {
            env,
            applications,
            commands,
            configs,
            host_aliases,
            time_servers,
            folders,
            registry,
            kubeadm,
            rke2,
            edits,
            hooks,
            runtime,
            wants_containerd,
            local_registry,
            api_name,
            pod_network,
        } = other;
        self.env.extend(env);
        if applications.is_some() || commands.is_some() {
            (self.applications, self.commands) = (applications.clone(), commands.clone());
        }
        self.configs.extend(configs.clone());
        self.kubeadm.extend(kubeadm.clone());
        self.edits.retain(|own| {
            !edits.iter().any(|new| (&new.path, &new.app_name) == (&own.path, &own.app_name))
        });
        self.edits.extend(edits.clone());
        self.hooks
            .retain(|own| !hooks.iter().any(|new| (&new.name, new.at) == (&own.name, own.at)));
        self.hooks.extend(hooks.clone());
        take(&mut self.host_aliases, host_aliases);
        take(&mut self.time_servers, time_servers);
        take(&mut self.folders, folders);
        take(&mut self.rke2, rke2);
        take(&mut self.registry, registry);
        take(&mut self.runtime, runtime);
        take(&mut self.wants_containerd, wants_containerd);
        take(&mut self.local_registry, local_registry);
        take(&mut self.api_name, api_name);
        take(&mut self.pod_network, pod_network);
    }

    pub(crate) fn serves_images(&self, role: Role) -> bool {
        role == Role::Master && self.registry.is_none()
    }
}

/// RKE2's own files, as far as a site writes them. Their values count as secrets.
#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Rke2Settings {
    /// `config.yaml` on every host, and what servers and agents have over that.
    pub config: serde_json::Map<String, serde_json::Value>,
    pub server: serde_json::Map<String, serde_json::Value>,
    pub agent: serde_json::Map<String, serde_json::Value>,
    /// `registries.yaml`.
    pub registries: serde_json::Map<String, serde_json::Value>,
}

impl fmt::Debug for Rke2Settings {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_set()
            .entries([&self.config, &self.server, &self.agent].into_iter().flat_map(|it| it.keys()))
            .finish()
    }
}

/// What a site changes about one application.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct AppConfig {
    pub env: Env,
    /// Run in place of the application's own actions.
    pub commands: Option<Vec<String>>,
    /// For a chart.
    pub values: Option<serde_json::Value>,
    pub namespace: Option<Name>,
}

#[derive(Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct LocalRegistry {
    pub domain: Option<String>,
    pub port: Option<u16>,
    pub login: Option<(String, String)>,
    /// Whether it speaks HTTP without TLS.
    pub insecure: bool,
    /// For its certificate, beside `domain`.
    pub names: Vec<String>,
}

impl fmt::Debug for LocalRegistry {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("LocalRegistry").field(&self.domain).finish_non_exhaustive()
    }
}

/// The site's own registry, filled by `sealift push --container-images`.
#[derive(Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct SiteRegistry {
    /// `HOST[:PORT][/PREFIX]`.
    pub location: String,
    pub plain_http: bool,
    /// PEM.
    pub ca: Option<String>,
    /// A user and a password. Every host needs them, so they are kept, for root alone.
    pub login: Option<(String, String)>,
}

impl fmt::Debug for SiteRegistry {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.location)
    }
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct HostAlias {
    pub ip: IpAddr,
    pub hostnames: Vec<String>,
}

/// Where the large data lies on a host, if not in the usual place.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Folders {
    pub containerd: Option<HostPath>,
    pub kubelet: Option<HostPath>,
    pub etcd: Option<HostPath>,
}

/// Variables for scripts. The values count as secrets.
#[derive(Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Env(pub(crate) BTreeMap<String, String>);

impl Env {
    /// Takes `NAME=value`.
    pub fn set(&mut self, pair: &str) -> Result<()> {
        match pair.split_once('=') {
            Some((name, value)) if Self::is_name(name.trim()) && !value.contains('\0') => {
                self.0.insert(name.trim().into(), value.into());
                Ok(())
            }
            _ => Err(Error::input("an env entry must be NAME=value")
                .with_help("a name is letters, digits and _, and does not start with a digit")),
        }
    }

    /// Takes a flag's value. It is cut at commas, as sealer cuts it, only if each piece is a pair.
    pub fn set_all(&mut self, pairs: &str) -> Result<()> {
        match pairs
            .split(',')
            .all(|it| it.split_once('=').is_some_and(|(name, _)| Self::is_name(name)))
        {
            true => pairs.split(',').try_for_each(|pair| self.set(pair)),
            false => self.set(pairs),
        }
    }

    pub(crate) fn is_name(name: &str) -> bool {
        name.starts_with(|c: char| c.is_ascii_alphabetic() || c == '_')
            && name.chars().all(|c| c.is_ascii_alphanumeric() || c == '_')
    }

    pub fn extend(&mut self, other: &Self) {
        self.0.extend(other.0.clone());
    }
}

impl fmt::Debug for Env {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_set().entries(self.0.keys()).finish()
    }
}

/// `key=value:Effect`; or, with a `-` at its end, one that the Node must not have.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Taint {
    pub key: String,
    #[serde(default)]
    pub value: String,
    /// Empty, where `absent`, for every effect.
    pub effect: String,
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub absent: bool,
}

impl Taint {
    /// Whether `other` takes the place on a Node that this one speaks of.
    pub(crate) fn covers(&self, other: &Self) -> bool {
        self.key == other.key && (self.effect.is_empty() || self.effect == other.effect)
    }
}

impl FromStr for Taint {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let (rest, absent) = text.strip_suffix('-').map_or((text, false), |rest| (rest, true));
        let (pair, effect) = rest.split_once(':').unwrap_or((rest, ""));
        let (key, value) = pair.split_once('=').unwrap_or((pair, ""));
        let known = ["NoSchedule", "PreferNoSchedule", "NoExecute"].contains(&effect);
        if !(known || (absent && effect.is_empty())) {
            return Err(Error::input(format!("{text:?} is not a taint")).with_help(
                "write key=value:Effect, with NoSchedule, PreferNoSchedule or NoExecute",
            ));
        }
        Label::check(key, value)?;
        Ok(Self { key: key.into(), value: value.into(), effect: effect.into(), absent })
    }
}

/// As `kubectl taint` takes it.
impl fmt::Display for Taint {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { key, value, effect, absent } = self;
        match (absent, effect.is_empty()) {
            (false, _) => write!(f, "{key}={value}:{effect}"),
            (true, false) => write!(f, "{key}:{effect}-"),
            (true, true) => write!(f, "{key}-"),
        }
    }
}
