//! What a distribution supplies for a cluster that already runs.

use sealift_image::{Result, Tree};
use sealift_transfer::Command;

use super::NodeHost;
use crate::agent::request::Request;
use crate::host::facts::Facts;
use crate::state::components::{Component, ComponentDigests};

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

    fn replace(&self, host: NodeHost, component: Component) -> Result<Request>;

    /// Restores the backup that the host made when its upgrade began.
    fn roll_back(&self, host: NodeHost) -> Request;

    /// Updates what the whole cluster shares; `all` are the facts of every host at hand.
    fn upgrade_addons(&self, via: NodeHost, all: &[&Facts]) -> Result<Request>;

    fn restore(&self, host: NodeHost, step: Restore, snapshot: String) -> Request;

    /// Runs on a control-plane host, and prints what lets a Node's kubelet in again, if that
    /// takes anything.
    fn issue_kubelet_key(&self, node: &str) -> Option<Command>;

    fn rekey_kubelet(&self, host: NodeHost, key: String) -> Request;
}
