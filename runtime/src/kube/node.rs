//! What sealift reads of a Node.

use std::collections::BTreeMap;
use std::net::IpAddr;

use ipnet::IpNet;
use serde::Deserialize;

use super::version;
use crate::spec::names::CONTROL_PLANE;
use crate::spec::taint::Taint;

/// Marks a Node that sealift has cordoned, and so must uncordon.
pub(crate) const CORDONED: &str = "sealift.io/cordoned";

#[derive(Deserialize)]
pub(crate) struct NodeList {
    pub(crate) metadata: Metadata,
    items: Vec<Node>,
}

impl NodeList {
    pub(crate) fn by_name(self) -> BTreeMap<String, Node> {
        self.items.into_iter().map(|node| (node.metadata.name.clone(), node)).collect()
    }
}

#[derive(Debug, Clone, Default, Deserialize)]
#[serde(default)]
pub(crate) struct Node {
    pub(crate) metadata: Metadata,
    pub(crate) spec: NodeSpec,
    pub(crate) status: NodeStatus,
}

#[derive(Debug, Clone, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(crate) struct Metadata {
    pub(crate) name: String,
    pub(crate) uid: String,
    pub(crate) resource_version: String,
    pub(crate) labels: BTreeMap<String, String>,
    pub(crate) annotations: BTreeMap<String, String>,
}

#[derive(Debug, Clone, Default, Deserialize)]
#[serde(default)]
pub(crate) struct NodeSpec {
    #[serde(rename = "podCIDRs")]
    pub(crate) pod_networks: Vec<IpNet>,
    pub(crate) taints: Vec<Taint>,
    pub(crate) unschedulable: bool,
}

#[derive(Debug, Clone, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(crate) struct NodeStatus {
    pub(crate) conditions: Vec<Condition>,
    addresses: Vec<Address>,
    pub(crate) node_info: NodeInfo,
}

#[derive(Debug, Clone, Default, Deserialize)]
#[serde(default)]
pub(crate) struct Condition {
    #[serde(rename = "type")]
    pub(crate) kind: String,
    pub(crate) status: String,
    pub(crate) message: String,
}

#[derive(Debug, Clone, Deserialize)]
struct Address {
    #[serde(rename = "type")]
    kind: String,
    address: String,
}

#[derive(Debug, Clone, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(crate) struct NodeInfo {
    pub(crate) kubelet_version: String,
    pub(crate) container_runtime_version: String,
}

impl Node {
    pub(crate) fn readiness(&self) -> Option<&Condition> {
        self.status.conditions.iter().find(|condition| condition.kind == "Ready")
    }

    pub(crate) fn is_ready(&self) -> bool {
        self.readiness().is_some_and(|condition| condition.status == "True")
    }

    /// Whether its kubelet is `version`, whoever built it.
    pub(crate) fn runs(&self, version: &semver::Version) -> bool {
        version::parse(&self.status.node_info.kubelet_version)
            .is_some_and(|has| version::is_same(&has, version))
    }

    pub(crate) fn is_cordoned_by_us(&self) -> bool {
        self.metadata.annotations.contains_key(CORDONED)
    }

    /// The taints that keep pods away, less the one that mirrors a cordon.
    pub(crate) fn repelling_taints(&self) -> impl Iterator<Item = &Taint> {
        let taints = self.spec.taints.iter();
        taints.filter(|it| {
            it.effect != "PreferNoSchedule" && it.key != "node.kubernetes.io/unschedulable"
        })
    }

    pub(crate) fn is_control_plane(&self) -> bool {
        self.metadata.labels.contains_key(CONTROL_PLANE)
    }

    pub(crate) fn ips(&self) -> impl Iterator<Item = IpAddr> {
        let internal = self.status.addresses.iter().filter(|address| address.kind == "InternalIP");
        internal.filter_map(|address| address.address.parse().ok())
    }
}
