//! The components of Kubernetes on a host, and the digests that tell when one must restart.

use std::collections::BTreeMap;
use std::fmt;

use serde::{Deserialize, Serialize};

use crate::spec::host::Role;

const PROXY: &str = "proxy:";

/// What is restarted as one.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Component {
    Runtime,
    Kubelet,
    ControlPlane,
    Etcd,
}

/// Why a component is restarted. A new release brings its settings along.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(crate) enum Cause {
    Settings,
    Release,
}

/// A digest of the settings that each component reads.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct SettingsDigests {
    pub(crate) kubelet: String,
    pub(crate) control_plane: String,
    pub(crate) etcd: String,
    pub(crate) proxy: String,
}

/// A digest for each component of a release, so that only what changed is restarted. Settings
/// other than those that the cluster was installed with follow it, each after a `+`.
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

    pub(crate) fn add_settings(&mut self, first: &SettingsDigests, now: &SettingsDigests) {
        let add = |to: &mut String, mark: &str, first: &str, now: &str| {
            if first != now {
                *to += &format!("+{mark}{now}");
            }
        };
        add(&mut self.kubelet, "", &first.kubelet, &now.kubelet);
        add(&mut self.control_plane, "", &first.control_plane, &now.control_plane);
        add(&mut self.etcd, "", &first.etcd, &now.etcd);
        // The cluster keeps a copy of these two for hosts that join.
        add(&mut self.shared, "kubelet:", &first.kubelet, &now.kubelet);
        add(&mut self.shared, "control-plane:", &first.control_plane, &now.control_plane);
        add(&mut self.shared, PROXY, &first.proxy, &now.proxy);
    }

    pub(crate) fn has_changed_settings(&self) -> bool {
        [&self.control_plane, &self.etcd, &self.shared].iter().any(|digest| digest.contains('+'))
    }

    /// Whether kube-proxy may run on other settings, in a cluster that was given `published`.
    pub(crate) fn changes_proxy(&self, published: &str) -> bool {
        let proxy = |shared| str::split(shared, '+').find(|part: &&str| part.starts_with(PROXY));
        published.is_empty() || proxy(published) != proxy(&self.shared)
    }

    pub(crate) fn same_release(&self, other: &Self) -> bool {
        self.differing(other, Role::Master).all(|(_, cause)| cause == Cause::Settings)
    }

    /// The components of a host of `role` that differ in `other`.
    pub(crate) fn differing<'a>(
        &'a self,
        other: &'a Self,
        role: Role,
    ) -> impl Iterator<Item = (Component, Cause)> + 'a {
        let all = [
            (Component::Runtime, &self.runtime, &other.runtime),
            (Component::Kubelet, &self.kubelet, &other.kubelet),
            (Component::ControlPlane, &self.control_plane, &other.control_plane),
            (Component::Etcd, &self.etcd, &other.etcd),
        ];
        let own = all.into_iter().take(if role == Role::Master { 4 } else { 2 });
        own.filter(|(_, one, other)| one != other).map(|(component, one, other)| {
            let same_release = one.split('+').next() == other.split('+').next();
            (component, if same_release { Cause::Settings } else { Cause::Release })
        })
    }
}

impl fmt::Display for ComponentDigests {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} {} {} {}", self.runtime, self.kubelet, self.control_plane, self.etcd)
    }
}

/// Whether restarting these calls for a drain. A kubelet with new settings leaves its pods running.
pub(crate) fn disturbs_pods(components: &BTreeMap<Component, Cause>) -> bool {
    [Component::Kubelet, Component::Runtime]
        .iter()
        .any(|it| components.get(it) == Some(&Cause::Release))
}

impl fmt::Display for Component {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Runtime => "the container runtime",
            Self::Kubelet => "the kubelet",
            Self::ControlPlane => "the control plane",
            Self::Etcd => "etcd",
        })
    }
}
