//! What the record keeps of each host.

use std::collections::{BTreeMap, BTreeSet};
use std::net::IpAddr;

use serde::{Deserialize, Serialize};

use crate::spec::hook::Occasion;
use crate::spec::host::HostSpec;
use crate::spec::names::{HostPath, Name};
use crate::spec::taint::Taint;

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct Member {
    #[serde(flatten)]
    pub(crate) spec: HostSpec,
    pub(crate) host_key: Option<String>,
    /// Settled when the host is first seen.
    pub(crate) node: Option<NodeIdentity>,
    /// Set for as long as it has hooks to run as a new host.
    #[serde(rename = "arrival")]
    pub(crate) pending_hooks: Option<PendingHooks>,
    pub(crate) adopted: Option<Adopted>,
    /// What it no longer asks for, until that has been taken off its Node.
    #[serde(default, skip_serializing_if = "BTreeSet::is_empty")]
    pub(crate) dropped_labels: BTreeSet<String>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub(crate) dropped_taints: Vec<Taint>,
    /// Whether sealift keeps rules in its firewall, which change as other hosts come and go.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub(crate) has_firewall: bool,
    /// Whether it has sealift's SELinux module.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub(crate) has_labels: bool,
    /// By SELinux. Settled when it joins, as its pods and their files are labelled from then on.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub(crate) confines_containers: bool,
    /// Set until its certificates and configuration have the cluster's new addresses: those that
    /// its Node had before.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) readdressing: Option<BTreeSet<IpAddr>>,
}

/// What a host that was a Node before sealift came keeps of its own.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct Adopted {
    /// Its containerd's.
    pub(crate) socket: HostPath,
    pub(crate) kubelet_flags: Vec<String>,
}

impl Member {
    pub(crate) fn new(spec: HostSpec) -> Self {
        let (host_key, node, pending_hooks, adopted, dropped_labels, dropped_taints) =
            Default::default();
        Self {
            spec,
            host_key,
            node,
            pending_hooks,
            adopted,
            dropped_labels,
            dropped_taints,
            has_firewall: false,
            has_labels: false,
            confines_containers: false,
            readdressing: None,
        }
    }

    /// Those that it asks for, its roles among them.
    pub(crate) fn node_labels(&self) -> BTreeMap<String, String> {
        let roles = self
            .extra_roles
            .iter()
            .map(|role| (format!("node-role.kubernetes.io/{role}"), String::new()));
        self.labels.clone().into_iter().chain(roles).collect()
    }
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

/// The hooks that a new host has yet to run are those that are not `done`.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct PendingHooks {
    pub(crate) occasion: Occasion,
    pub(crate) done: BTreeSet<String>,
}
