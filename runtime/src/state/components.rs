//! The components of Kubernetes on a host, and the digests that tell when one must restart.

use std::fmt;

use serde::{Deserialize, Serialize};

use crate::spec::host::Role;

/// What is restarted as one.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Component {
    Runtime,
    Kubelet,
    ControlPlane,
    Etcd,
}

/// A digest for each component of a release, so that only what changed is restarted.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct ComponentDigests {
    pub(crate) runtime: String,
    pub(crate) kubelet: String,
    pub(crate) control_plane: String,
    pub(crate) etcd: String,
    /// What is no host's own: add-ons and the cluster's configuration.
    pub(crate) shared: String,
}

impl ComponentDigests {
    /// From what [`fmt::Display`] wrote on a host.
    pub(crate) fn from_words(words: &[&str]) -> Option<Self> {
        let [runtime, kubelet, control_plane, etcd] =
            <[&str; 4]>::try_from(words).ok()?.map(String::from);
        Some(Self { runtime, kubelet, control_plane, etcd, shared: String::new() })
    }

    /// Differs from any release's in every component.
    pub(crate) fn unknown() -> Self {
        Self::from_words(&["unknown"; 4]).unwrap_or_default()
    }

    /// The components of a host of `role` that differ in `other`.
    pub(crate) fn differing(&self, other: &Self, role: Role) -> Vec<Component> {
        let master = role == Role::Master;
        let components = [
            (Component::Runtime, self.runtime != other.runtime),
            (Component::Kubelet, self.kubelet != other.kubelet),
            (Component::ControlPlane, master && self.control_plane != other.control_plane),
            (Component::Etcd, master && self.etcd != other.etcd),
        ];
        components
            .into_iter()
            .filter_map(|(component, differs)| differs.then_some(component))
            .collect()
    }
}

impl fmt::Display for ComponentDigests {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} {} {} {}", self.runtime, self.kubelet, self.control_plane, self.etcd)
    }
}
