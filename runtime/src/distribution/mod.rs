//! What differs between ways of installing Kubernetes. A distribution only says what a
//! host needs and what to ask of its agent; the engine decides when, and asks.

mod common;
pub(crate) mod kubeadm;
pub(crate) mod maintenance;
pub(crate) mod rke2;
#[cfg(test)]
mod tests;
pub(crate) mod traffic;

use std::net::SocketAddr;

use ipnet::IpNet;
use sealift_image::{Digest, Result, Tree};
use sealift_transfer::Command;

use self::maintenance::Maintenance;
use crate::agent::configure::NodeConfig;
use crate::agent::node::NodeSettings;
use crate::agent::request::Request;
use crate::agent::snapshot::TakeSnapshot;
use crate::host::config::HostConfig;
use crate::host::facts::{Facts, Requirements};
use crate::host::finding::Finding;
use crate::host::profile::{Installer, Profile};
use crate::kube::version::minor;
use crate::release::variables::Variables;
use crate::spec::host::Role;
use crate::state::member::{Member, NodeIdentity};
use crate::state::record::Record;

/// A host that is, or is to be, a Node.
#[derive(Clone, Copy)]
pub(crate) struct NodeHost<'a> {
    pub(crate) spec: &'a Member,
    pub(crate) node: &'a NodeIdentity,
    pub(crate) facts: &'a Facts,
}

impl NodeHost<'_> {
    pub(crate) fn settings(&self, profile: &Profile) -> NodeSettings {
        NodeSettings {
            profile: profile.clone(),
            role: self.spec.role,
            name: self.node.name.to_string(),
        }
    }
}

#[derive(Debug, Clone)]
pub(crate) struct Networks {
    pub(crate) pods: Vec<IpNet>,
    pub(crate) services: Vec<IpNet>,
    pub(crate) dns_domain: String,
}

#[derive(Debug, Clone)]
pub(crate) struct Workloads {
    pub(crate) names: Vec<&'static str>,
    /// Whether one that is missing is yet to be made, and not switched off.
    pub(crate) come_later: bool,
}

pub(crate) trait Distribution: Maintenance + Send + Sync {
    fn profile(&self) -> &Profile;

    fn requirements(&self, host: &Member) -> Requirements;

    /// Checks the settings against the base image, with no host involved.
    fn check(&self, base: &Tree) -> Result<()>;

    /// What stands against this host, beyond [`Requirements`].
    fn check_host(&self, host: NodeHost) -> Vec<Finding>;

    fn networks(&self) -> Result<Networks>;

    /// Settings of its own that cannot change once the cluster runs, by name.
    fn fixed(&self) -> Vec<(&'static str, Vec<String>)>;

    /// Adds its files and units.
    fn set_up(&self, host: NodeHost, setup: &mut HostConfig) -> Result<()>;

    /// What a Node gets beside its files. `binary` is the verified copy of sealift on the host.
    fn node_config(&self, host: NodeHost, binary: String) -> NodeConfig;

    /// Has its own tools check the settings, before a host is set up.
    fn validate(&self, host: NodeHost) -> Result<Option<Request>>;

    /// Gives the bundled images to a runtime or registry that is not sealift's, with the digest
    /// that the host notes once it has them.
    fn preload_images(&self, host: &Member) -> Option<(Digest, Request)>;

    /// Pulls the images of the system pods that a new host will run, if it can.
    fn prefetch(&self, _: NodeHost) -> Result<Option<Request>> {
        Ok(None)
    }

    /// Gives a cluster that sealift did not make what its services need.
    fn adopt(&self, via: NodeHost) -> Result<Request>;

    /// Starts the cluster on its first host; `all` are the facts of every host at hand.
    fn init(&self, host: NodeHost, all: &[&Facts]) -> Result<Request>;

    /// Runs on a control-plane host, and gives what a host of `role` needs to join.
    fn join_token(&self, via: NodeHost, role: Role) -> Result<Request>;

    fn join(&self, host: NodeHost, token: &str) -> Result<Request>;

    /// The URL of the API for someone outside the cluster.
    fn api_url(&self, master: &NodeIdentity) -> String;

    /// The URL of the floating API address, if there is one.
    fn vip_url(&self) -> Option<String>;

    /// The URL of one control-plane host's own API server.
    fn own_api_url(&self, master: &NodeIdentity) -> String {
        format!("https://{}", self.api_socket(master))
    }

    /// Where that listens.
    fn api_socket(&self, master: &NodeIdentity) -> SocketAddr;

    /// etcdctl for the member on a control-plane host, unless etcd is outside the cluster.
    fn etcdctl(&self) -> Option<Command>;

    /// Saves the cluster's data in `directory`, unless etcd is outside the cluster.
    fn snapshot(&self, directory: String) -> Result<Option<Request>> {
        let (profile, services) =
            (self.profile().clone(), self.networks()?.services.first().copied());
        Ok(self
            .etcdctl()
            .map(|_| Request::Snapshot(TakeSnapshot { profile, services, directory, keep: None })))
    }

    /// Workloads in `kube-system` that must be ready before applications start.
    fn system_workloads(&self) -> Workloads;
}

/// The distribution of a cluster, or `None` if its image has no Kubernetes.
pub(crate) fn of(record: &Record) -> Result<Option<Box<dyn Distribution>>> {
    let Some(kubernetes) = &record.kubernetes else { return Ok(None) };
    Ok(Some(match kubernetes.distribution.parse()? {
        Installer::Kubeadm => Box::new(kubeadm::Kubeadm::new(record, kubernetes)),
        Installer::Rke2 => Box::new(rke2::Rke2::new(record, kubernetes)),
    }))
}

/// Whether the distribution of this name connects the pods by itself, unless told not to.
pub(crate) fn brings_network(name: &str) -> bool {
    name == "rke2"
}

/// The minor versions of Kubernetes and etcd. What they store is not read by earlier ones.
pub(crate) fn data_version(record: &Record) -> Result<[Option<(u64, u64)>; 2]> {
    let kubernetes = record.kubernetes.as_ref().map(|k| (k.version.major, k.version.minor));
    Ok([kubernetes, of(record)?.and_then(|it| it.etcd_version()).as_ref().map(minor)])
}

pub(crate) fn variables(record: &Record) -> Result<Variables<'_>> {
    let networks = of(record)?.map(|distribution| distribution.networks()).transpose()?;
    Ok(Variables { record, services: networks.and_then(|it| it.services.first().copied()) })
}
