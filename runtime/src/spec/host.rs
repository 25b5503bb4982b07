//! One host that a user asks for, and how to log in to it.

use std::collections::BTreeMap;
use std::fmt;
use std::net::IpAddr;
use std::path::PathBuf;

use sealift_transfer::{HostAddress, Login};
use secrecy::{ExposeSecret, SecretString};
use serde::{Deserialize, Serialize};

use super::env::Env;
use super::names::Name;
use super::taint::Taint;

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
