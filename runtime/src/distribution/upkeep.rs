//! What a distribution supplies for a cluster that already runs.

use std::fmt;

use sealift_image::{Result, Tree};
use sealift_transfer::Command;
use serde::{Deserialize, Serialize};

use super::NodeHost;
use crate::cluster::Role;
use crate::observe::Facts;

/// What is restarted as one.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Part {
    Runtime,
    Kubelet,
    ControlPlane,
    Etcd,
}

/// A digest for each part of a release, so that only what changed is restarted.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct Parts {
    pub(crate) runtime: String,
    pub(crate) kubelet: String,
    pub(crate) control_plane: String,
    pub(crate) etcd: String,
    /// What is no host's own: add-ons and the cluster's configuration.
    pub(crate) shared: String,
}

impl Parts {
    /// From what [`fmt::Display`] wrote on a host.
    pub(crate) fn from_words(words: &[&str]) -> Option<Self> {
        let [runtime, kubelet, control_plane, etcd] =
            <[&str; 4]>::try_from(words).ok()?.map(String::from);
        Some(Self { runtime, kubelet, control_plane, etcd, shared: String::new() })
    }

    /// The parts of a host of `role` that differ in `other`.
    pub(crate) fn differing(&self, other: &Self, role: Role) -> Vec<Part> {
        let master = role == Role::Master;
        let parts = [
            (Part::Runtime, self.runtime != other.runtime),
            (Part::Kubelet, self.kubelet != other.kubelet),
            (Part::ControlPlane, master && self.control_plane != other.control_plane),
            (Part::Etcd, master && self.etcd != other.etcd),
        ];
        parts.into_iter().filter_map(|(part, differs)| differs.then_some(part)).collect()
    }
}

impl fmt::Display for Parts {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} {} {} {}", self.runtime, self.kubelet, self.control_plane, self.etcd)
    }
}

#[derive(Debug, Clone, Copy)]
pub(crate) enum Roll<'a> {
    /// Save the host's files, and `start` beside them.
    Begin {
        start: &'a str,
    },
    Replace(Part),
    /// Bring back what was saved.
    Undo,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Seed {
    /// Turn a snapshot into data, changing nothing else.
    Unpack,
    /// Put that data where a new control plane starts from it.
    Plant,
}

pub(crate) trait Upkeep {
    /// `trees` are the base image's, one for each platform.
    fn parts(&self, trees: &[&Tree]) -> Result<Parts>;

    fn etcd_minor(&self) -> Option<(u64, u64)>;

    fn roll(&self, host: NodeHost, step: Roll) -> Result<Command>;

    /// Updates what the whole cluster shares; `all` are the facts of every host at hand.
    fn publish(&self, via: NodeHost, all: &[&Facts]) -> Result<Command>;

    /// Saves the cluster's data in `folder`, unless etcd is outside the cluster.
    fn snapshot(&self, folder: &str) -> Option<Command>;

    fn seed(&self, host: NodeHost, step: Seed, folder: &str) -> Command;

    /// Renews a control-plane host's certificates.
    fn renew(&self, host: NodeHost) -> Command;

    /// Runs on a control-plane host, and prints what lets a Node's kubelet in again.
    fn issue_kubelet_key(&self, node: &str) -> Command;

    fn rekey_kubelet(&self, key: Vec<u8>) -> Command;
}
