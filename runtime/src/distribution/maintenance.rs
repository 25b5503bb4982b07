//! What a distribution supplies for a cluster that already runs.

use sealift_image::{Result, Tree};
use sealift_transfer::Command;

use super::NodeHost;
use crate::host::facts::Facts;
use crate::state::components::{Component, ComponentDigests};

#[derive(Debug, Clone, Copy)]
pub(crate) enum Roll<'a> {
    /// Save the host's files, and `start` beside them.
    Begin {
        start: &'a str,
    },
    Replace(Component),
    /// Bring back what was saved.
    Undo,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Restore {
    /// Turn a snapshot into data, changing nothing else.
    Verify,
    /// Put that data where a new control plane starts from it.
    Install,
}

pub(crate) trait Maintenance {
    /// `trees` are the base image's, one for each platform.
    fn components(&self, trees: &[&Tree]) -> Result<ComponentDigests>;

    fn etcd_minor(&self) -> Option<(u64, u64)>;

    fn roll(&self, host: NodeHost, step: Roll) -> Result<Command>;

    /// Updates what the whole cluster shares; `all` are the facts of every host at hand.
    fn upgrade_addons(&self, via: NodeHost, all: &[&Facts]) -> Result<Command>;

    /// Saves the cluster's data in `folder`, unless etcd is outside the cluster.
    fn snapshot(&self, folder: &str) -> Option<Command>;

    fn restore(&self, host: NodeHost, step: Restore, folder: &str) -> Command;

    /// Renews a control-plane host's certificates.
    fn renew(&self, host: NodeHost) -> Command;

    /// Runs on a control-plane host, and prints what lets a Node's kubelet in again.
    fn issue_kubelet_key(&self, node: &str) -> Command;

    fn rekey_kubelet(&self, key: Vec<u8>) -> Command;
}
