//! What a command wants done to a cluster.

use sealift_image::Reference;
use sealift_image::oci::Descriptor;
use sealift_transfer::HostAddress;

use crate::session::backup_file::Backup;
use crate::spec::cluster::Cluster;
use crate::spec::host::{HostSpec, Role};
use crate::spec::names::Name;
use crate::state::trust::KeyScope;
use sealift_image::signature::PublicKey;

/// What a command wants done to a cluster.
#[derive(Debug, Clone)]
#[non_exhaustive]
pub enum Change {
    /// Make the cluster, or bring it to what is asked and recorded.
    Install(Box<Install>),
    /// Add these hosts, and touch no others.
    Join(Vec<HostSpec>),
    /// Take these hosts out, and wipe them.
    Remove(Vec<HostAddress>),
    /// Wipe every host of the cluster, and any of these that belong to it.
    Destroy(Vec<HostAddress>),
    /// As `Install`, on a running cluster, and free to restart what the images change.
    Upgrade(Box<Install>),
    /// Take over a cluster that kubeadm made, by one of its control-plane hosts.
    Adopt(Box<Install>),
    /// Return to the settings before an unfinished change of them, or else to the images before their last change.
    Rollback,
    /// Start the control plane anew from a snapshot, on these hosts or else the recorded ones.
    Restore(Snapshot, Vec<HostSpec>),
    /// Renew the certificates, with these names added to the API servers'.
    Renew(Vec<String>),
    /// Encrypt the Secrets with a new key.
    RotateKey,
    /// Add container images to the mirrors, each with what [`sealift_image::import::wrap`] made of it.
    Import(Vec<(Reference, Descriptor)>),
    /// Take imported container images out of the mirrors.
    RemoveImports(Vec<Reference>),
    /// Change whose images the cluster takes.
    Trust(KeyChange),
    /// Remove applications, or application images, by name.
    Uninstall(Vec<String>),
    /// Reconcile the cluster with this host's copy of the record, though that is outdated or forked.
    UseRecordOf(HostAddress),
    /// Bring the cluster back after hosts, or its API, have new addresses. Each pair is the old and the new one.
    Readdress(Vec<(HostAddress, HostAddress)>),
}

#[derive(Debug, Clone)]
#[non_exhaustive]
pub enum KeyChange {
    /// A key that is there already gets this name and scope.
    Add { name: Name, key: Box<PublicKey>, scope: KeyScope },
    /// By its name, or its fingerprint.
    Remove(String),
}

#[derive(Debug, Clone)]
pub enum Snapshot {
    /// One that a control-plane host keeps, by name.
    OnHost(String),
    Here(Backup),
}

#[derive(Debug, Clone, Default)]
pub struct Install {
    /// Images in the store, the base first. Those of the record stay.
    pub images: Vec<(Reference, Descriptor)>,
    pub cluster: Cluster,
    /// Whether `cluster` says everything, as a file does. Flags only add to the record.
    pub complete: bool,
    /// Whether a new cluster with no hosts is made on this machine.
    pub or_here: bool,
    /// Whether recorded hosts that `cluster` omits are removed.
    pub remove_hosts: bool,
}

impl Change {
    /// Whether success means that the whole cluster was seen in its desired state, applications
    /// included. A rollback is not among them, as repeating one that has finished goes further back.
    pub fn is_for_whole_cluster(&self) -> bool {
        matches!(
            self,
            Self::Install(_)
                | Self::Upgrade(_)
                | Self::Restore(..)
                | Self::UseRecordOf(_)
                | Self::Readdress(_)
        )
    }

    /// The hosts that the user named.
    pub(crate) fn named(&self) -> Vec<HostSpec> {
        match self {
            Self::Install(install) | Self::Upgrade(install) | Self::Adopt(install) => {
                install.cluster.hosts.clone()
            }
            Self::Import(_)
            | Self::RemoveImports(_)
            | Self::Trust(_)
            | Self::Readdress(_)
            | Self::Rollback
            | Self::RotateKey
            | Self::Renew(_)
            | Self::Uninstall(_) => Vec::new(),
            Self::UseRecordOf(address) => vec![HostSpec::new(address.clone(), Role::Master)],
            Self::Join(hosts) | Self::Restore(_, hosts) => hosts.clone(),
            Self::Remove(addresses) | Self::Destroy(addresses) => {
                addresses.iter().map(|address| HostSpec::new(address.clone(), Role::Node)).collect()
            }
        }
    }
}
