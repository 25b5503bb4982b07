//! What a distribution supplies for a cluster that already runs.

use std::time::Duration;

use sealift_image::{Error, Result, Tree};
use sealift_transfer::Command;
use semver::Version;

use super::NodeHost;
use crate::agent::kubeadm::etcd_relay::Peer;
use crate::agent::request::Request;
use crate::host::facts::Facts;
use crate::host::finding::Finding;
use crate::state::components::{Cause, Component, ComponentDigests, SettingsDigests};

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Restore {
    /// Turn a snapshot into data, changing nothing else.
    Verify,
    /// Put that data where a new control plane starts from it.
    Install,
}

/// What an update of the add-ons does with kube-proxy.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Proxy {
    Keep,
    Update,
    /// Even if its image stays the same.
    Restart,
}

/// A way in which a component that runs is not as desired.
#[derive(Debug, Clone)]
pub(crate) struct Mismatch {
    pub(crate) component: Component,
    pub(crate) cause: Cause,
    pub(crate) problem: String,
}

pub(crate) trait Maintenance {
    /// `trees` are the base image's, one for each platform.
    fn components(&self, trees: &[&Tree]) -> Result<ComponentDigests>;

    /// `None` where [`Self::components`] covers the settings too.
    fn settings_digests(&self) -> Result<Option<SettingsDigests>>;

    /// `None` if etcd is outside the cluster, or comes as part of another component.
    fn etcd_version(&self) -> Option<Version>;

    /// How the manifests of a control-plane host differ from what is desired.
    fn manifest_mismatches(&self, host: NodeHost) -> Vec<Mismatch>;

    /// What stands against a joined host taking the desired version and settings.
    fn check_running_host(&self, host: NodeHost) -> Vec<Finding>;

    /// Flags that earlier kubelets were given, and that the desired one refuses.
    fn obsolete_kubelet_flags(&self) -> Vec<String>;

    fn replace(&self, host: NodeHost, component: Component, cause: Cause) -> Result<Request>;

    /// Restores the backup that the host made when its upgrade began.
    fn roll_back(&self, host: NodeHost) -> Request;

    /// Updates what the whole cluster shares; `all` are the facts of every host at hand.
    fn upgrade_addons(&self, via: NodeHost, all: &[&Facts], proxy: Proxy) -> Result<Request>;

    fn restore(&self, host: NodeHost, step: Restore, snapshot: String) -> Request;

    /// Gives a host's certificates and configuration the cluster's new addresses.
    fn readdress(&self, _: NodeHost) -> Result<Request> {
        Err(cannot_readdress())
    }

    /// Has the etcd member of a host reach `peers`, and take its new address, without a quorum to start from.
    fn relay_etcd(&self, _: NodeHost, _peers: Vec<Peer>, _patience: Duration) -> Result<Request> {
        Err(cannot_readdress())
    }

    /// Whether the API servers encrypt Secrets with a key that the user supplies.
    fn has_users_encryption_key(&self) -> bool;

    /// Runs on a control-plane host, and prints what lets a Node's kubelet in again, if that
    /// takes anything.
    fn issue_kubelet_key(&self, node: &str) -> Option<Command>;

    fn rekey_kubelet(&self, host: NodeHost, key: String) -> Request;
}

fn cannot_readdress() -> Error {
    Error::input("this distribution cannot change its addresses")
}
