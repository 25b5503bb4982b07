//! The cluster that a user asks for, whichever file or flags it came from.

use std::collections::BTreeMap;
use std::fmt;
use std::net::IpAddr;
use std::path::PathBuf;
use std::str::FromStr;

use sealift_image::{Error, Result, TreePath};
use sealift_transfer::{HostAddress, Login};
use secrecy::{ExposeSecret, SecretString};
use serde::{Deserialize, Serialize};

use crate::names::{HostPath, Label, Name};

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

    pub fn is_master(&self) -> bool {
        self.role == Role::Master
    }

    pub fn has_role(&self, role: &str) -> bool {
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
            key_passphrase: self.key_passphrase.clone().or_else(|| fallback.key_passphrase.clone()),
        }
    }

    pub(crate) fn login(&self) -> Login {
        let Self { user, port, key_file, password, key_passphrase } = self.clone();
        Login { user, port, password, key_file, key_passphrase }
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
}

impl Settings {
    pub(crate) fn serves_images(&self, role: Role) -> bool {
        role == Role::Master && self.registry.is_none()
    }
}

/// What a site changes about one application.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct AppConfig {
    pub env: Env,
    /// Run in place of the application's own actions.
    pub commands: Option<Vec<String>>,
    pub files: Vec<AppFile>,
    /// For a chart.
    pub values: Option<serde_json::Value>,
    pub namespace: Option<Name>,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct AppFile {
    /// In the application's folder.
    pub path: TreePath,
    pub data: String,
    /// Whether `data` is YAML to lay over the file's documents, and not its new content.
    pub merge: bool,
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
        let is_name = |name: &str| {
            name.starts_with(|c: char| c.is_ascii_alphabetic() || c == '_')
                && name.chars().all(|c| c.is_ascii_alphanumeric() || c == '_')
        };
        match pair.split_once('=') {
            Some((name, value)) if is_name(name.trim()) && !value.contains('\0') => {
                self.0.insert(name.trim().into(), value.into());
                Ok(())
            }
            _ => Err(Error::input("an env entry must be NAME=value")
                .with_help("a name is letters, digits and _, and does not start with a digit")),
        }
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
