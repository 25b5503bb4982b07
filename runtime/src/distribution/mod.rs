//! What differs between ways of installing Kubernetes. A distribution only says what a
//! host needs and which commands to run; the engine decides when, and runs them.

mod common;
pub(crate) mod kubeadm;
pub(crate) mod maintenance;
pub(crate) mod rke2;

use ipnet::IpNet;
use sealift_image::{Digest, Error, Result, Tree};
use sealift_transfer::Command;

use self::maintenance::Maintenance;
use crate::host::config::HostConfig;
use crate::host::facts::{Facts, Requirements};
use crate::host::finding::Finding;
use crate::release::variables::Variables;
use crate::spec::host::Role;
use crate::state::receipt::Receipt;
use crate::state::record::{Member, NodeIdentity, Record};

/// A host that is, or is to be, a Node.
#[derive(Clone, Copy)]
pub(crate) struct NodeHost<'a> {
    pub(crate) spec: &'a Member,
    pub(crate) node: &'a NodeIdentity,
    pub(crate) facts: &'a Facts,
}

#[derive(Debug, Clone)]
pub(crate) struct Networks {
    pub(crate) pods: Vec<IpNet>,
    pub(crate) services: Vec<IpNet>,
}

#[derive(Debug, Clone)]
pub(crate) struct Workloads {
    pub(crate) names: Vec<&'static str>,
    /// Whether one that is missing is yet to be made, and not switched off.
    pub(crate) come_later: bool,
}

/// How much of a host to clear.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Reset {
    /// Its containers, so that it registers and starts them afresh.
    Pods,
    /// Its identity and data too, so that it can join again.
    Node,
    /// All that the distribution put there.
    All,
}

impl Reset {
    /// As the scripts take it.
    fn word(self) -> &'static str {
        match self {
            Self::Pods => "pods",
            Self::Node => "node",
            Self::All => "all",
        }
    }
}

/// Where a host's kubelet runs, logs and looks.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Kubelet {
    pub(crate) unit: &'static str,
    /// The file that it logs to, if not the journal.
    pub(crate) log: Option<&'static str>,
    pub(crate) static_pods: &'static str,
}

impl Kubelet {
    /// For scripts that read its log.
    pub(crate) fn env(self) -> [(&'static str, &'static str); 2] {
        [("KUBELET_UNIT", self.unit), ("KUBELET_LOG", self.log.unwrap_or(""))]
    }
}

pub(crate) trait Distribution: Maintenance + Send + Sync {
    fn requirements(&self, host: &Member) -> Requirements;

    /// Checks the settings against the base image, with no host involved.
    fn check(&self, base: &Tree) -> Result<()>;

    /// What stands against this host, beyond [`Requirements`].
    fn check_host(&self, host: NodeHost) -> Vec<Finding>;

    fn networks(&self) -> Result<Networks>;

    /// Where a control-plane host finds its own etcd, which listens in the Services' family alone.
    fn etcd_endpoint(&self) -> &'static str {
        let first = self.networks().ok().and_then(|networks| networks.services.first().copied());
        if first.is_some_and(|network| network.addr().is_ipv6()) {
            "https://[::1]:2379"
        } else {
            "https://127.0.0.1:2379"
        }
    }

    /// Settings of its own that cannot change once the cluster runs, by name.
    fn fixed(&self) -> Vec<(&'static str, Vec<String>)> {
        Vec::new()
    }

    /// Adds its files and units.
    fn set_up(&self, host: NodeHost, setup: &mut HostConfig) -> Result<()>;

    /// Puts `setup` in place; `sealift` is the verified copy of this program on the host.
    fn install(&self, host: NodeHost, setup: &HostConfig, sealift: &str) -> Command;

    /// Has its own tools check the settings, before a host is set up.
    fn validate(&self, host: NodeHost) -> Result<Option<Command>>;

    /// Gives the bundled images to a runtime or registry that is not sealift's, with the digest
    /// that the host notes once it has them.
    fn preload_images(&self, host: &Member) -> Option<(Digest, Command)>;

    /// Gives a cluster that sealift did not make what its services need.
    fn adopt(&self, via: NodeHost) -> Result<Command>;

    /// Starts the cluster on its first host; `all` are the facts of every host at hand.
    fn init(&self, host: NodeHost, all: &[&Facts]) -> Result<Command>;

    /// Runs on a control-plane host, and prints what a host of `role` needs to join.
    fn join_token(&self, via: NodeHost, role: Role) -> Result<Command>;

    fn join(&self, host: NodeHost, token: &str) -> Result<Command>;

    /// The environment in which kubectl and helm work on a control-plane host.
    fn admin_env(&self) -> Vec<(String, String)>;

    fn kubelet(&self, role: Role) -> Kubelet;

    /// Whether control-plane hosts are tainted, where there are workers.
    fn reserves_masters(&self) -> bool;

    /// The URL of the API for someone outside the cluster.
    fn api_url(&self, master: &NodeIdentity) -> String;

    /// The URL of one control-plane host's own API server.
    fn own_api_url(&self, master: &NodeIdentity) -> String;

    /// etcdctl for the member on a control-plane host, unless etcd is outside the cluster.
    fn etcdctl(&self) -> Option<Command>;

    /// Workloads in `kube-system` that must be ready before applications start.
    fn system_workloads(&self) -> Workloads;

    /// The files of the certificates that run out, on a host of `role`.
    fn certificates(&self, role: Role) -> Vec<&'static str>;
}

/// The distribution of a cluster, or `None` if its image has no Kubernetes.
pub(crate) fn of(record: &Record) -> Result<Option<Box<dyn Distribution>>> {
    let Some(kubernetes) = &record.kubernetes else { return Ok(None) };
    match kubernetes.distribution.as_str() {
        "kubeadm" => Ok(Some(Box::new(kubeadm::Kubeadm::new(record, kubernetes)))),
        "rke2" => Ok(Some(Box::new(rke2::Rke2::new(record, kubernetes)))),
        other => Err(unknown(other)),
    }
}

/// Whether the distribution of this name connects the pods by itself, unless told not to.
pub(crate) fn brings_network(name: &str) -> bool {
    name == "rke2"
}

/// The minor versions of Kubernetes and etcd. What they store is not read by earlier ones.
pub(crate) fn data_version(record: &Record) -> Result<[Option<(u64, u64)>; 2]> {
    let kubernetes = record.kubernetes.as_ref().map(|k| (k.version.major, k.version.minor));
    Ok([kubernetes, of(record)?.and_then(|distribution| distribution.etcd_minor())])
}

/// The command that clears a host. Its receipt is enough, as all else may be lost.
pub(crate) fn reset(receipt: &Receipt, depth: Reset) -> Result<Option<Command>> {
    match receipt.distribution.as_deref() {
        None => Ok(None),
        Some("kubeadm") => Ok(Some(kubeadm::reset(receipt, depth))),
        Some("rke2") => Ok(Some(rke2::reset(receipt, depth))),
        Some(other) => Err(unknown(other)),
    }
}

fn unknown(name: &str) -> Error {
    Error::input(format!("this sealift knows no distribution {name:?}"))
        .with_help("a base image is labelled io.sealift.distribution=kubeadm, or rke2")
}

pub(crate) fn variables(record: &Record) -> Result<Variables<'_>> {
    let networks = of(record)?.map(|distribution| distribution.networks()).transpose()?;
    Ok(Variables { record, services: networks.and_then(|it| it.services.first().copied()) })
}
