//! What a host does with kubeadm.

pub(crate) mod bootstrap;
pub(crate) mod certificates;
mod command;
pub(crate) mod etcd_relay;
mod preload;
pub(crate) mod readdress;
pub(super) mod reset;
mod restore;
pub(crate) mod upgrade;

use std::time::Duration;

use sealift_image::{Digest, Reference, Result};
use serde::{Deserialize, Serialize};

use self::bootstrap::Bootstrap;
use self::command::{CONFIG, PULL_TIMEOUT, run_phases};
use self::etcd_relay::EtcdRelay;
use self::readdress::Readdress;
use self::upgrade::Replacement;
use super::flag_files;
use super::node::{LocalNode, with_secret_file};
use crate::host::profile::LONG_STEP;
use crate::spec::host::Role;

/// Each `config` is kubeadm's documents, and each of `images` a name with a tag, and its digest.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) enum KubeadmAction {
    CheckConfig {
        config: String,
    },
    Bootstrap(Bootstrap),
    /// Pulls these images, which the kubelet would otherwise pull later.
    Prefetch {
        images: Vec<String>,
    },
    /// Gives a join command for a host of `role`.
    CreateJoinToken {
        config: String,
        role: Role,
    },
    /// Gives a cluster that sealift did not make what its services need.
    Adopt {
        config: String,
    },
    RestartRuntime,
    ReplaceControlPlane(Replacement),
    ReplaceKubelet {
        config: String,
    },
    ReplaceEtcd(Replacement),
    RollBack,
    UpgradeAddons {
        config: String,
        addon: Option<String>,
        restarts_proxy: bool,
    },
    Readdress(Readdress),
    RelayEtcd(EtcdRelay),
    RenewCertificates,
    /// Lets a kubelet whose certificate has expired start over from `kubeconfig`.
    RekeyKubelet {
        kubeconfig: String,
    },
    /// Turns a snapshot into etcd's data beside it, before anything is given up for it.
    VerifySnapshot {
        snapshot: String,
        peer: String,
        /// The user's files that the control plane cannot start without.
        files: Vec<String>,
    },
    InstallSnapshot {
        snapshot: String,
        etcd: String,
    },
    /// Gives the user's files that the control plane's flags name, as lines for `RestoreFiles`.
    ReadFiles,
    /// Writes those that the host lacks.
    RestoreFiles {
        lines: String,
    },
    /// Into a containerd whose configuration is the user's. `digest` is noted afterwards.
    PullImages {
        images: Vec<(Reference, Digest)>,
        digest: Digest,
    },
    /// Into the storage of the registry that a base's own scripts run.
    FillRegistry {
        images: Vec<(Reference, Digest)>,
        digest: Digest,
    },
}

impl KubeadmAction {
    pub(super) fn name(&self) -> &'static str {
        match self {
            Self::CheckConfig { .. } => "checking the configuration",
            Self::Bootstrap(_) => "running kubeadm",
            Self::CreateJoinToken { .. } => "creating a join token",
            Self::Adopt { .. } => "uploading the configuration",
            Self::RestartRuntime => "restarting the container runtime",
            Self::ReplaceControlPlane(_) => "replacing the control plane",
            Self::ReplaceKubelet { .. } => "replacing the kubelet",
            Self::ReplaceEtcd(_) => "replacing etcd",
            Self::RollBack => "rolling back",
            Self::Readdress(_) => "writing the new addresses",
            Self::RelayEtcd(_) => "reconnecting etcd",
            Self::ReadFiles | Self::RestoreFiles { .. } => "copying the files that flags name",
            Self::UpgradeAddons { .. } => "upgrading the add-ons",
            Self::RenewCertificates => "renewing the certificates",
            Self::RekeyKubelet { .. } => "replacing the kubelet's certificate",
            Self::VerifySnapshot { .. } => "unpacking the snapshot",
            Self::InstallSnapshot { .. } => "installing the snapshot",
            Self::Prefetch { .. } | Self::PullImages { .. } | Self::FillRegistry { .. } => {
                "loading container images"
            }
        }
    }

    pub(super) fn timeout(&self) -> Duration {
        match self {
            Self::CreateJoinToken { .. } | Self::RekeyKubelet { .. } => Duration::from_secs(180),
            Self::PullImages { .. } | Self::FillRegistry { .. } => PULL_TIMEOUT,
            _ => LONG_STEP,
        }
    }

    pub(super) fn run(&self, node: &LocalNode) -> Result<String> {
        match self {
            Self::CreateJoinToken { config, role } => {
                return bootstrap::create_join_token(node, config, *role);
            }
            Self::CheckConfig { config } => with_secret_file(node.disk, CONFIG, config, || {
                node.run("kubeadm", &["config", "validate", "--config", CONFIG])
            }),
            Self::Bootstrap(bootstrap) => bootstrap.run(node),
            Self::Prefetch { images } => preload::prefetch(node, images),
            Self::Adopt { config } => {
                run_phases(node, config, &[&["upload-config", "kubeadm"]])?;
                node.grant_access()
            }
            Self::RestartRuntime => upgrade::restart_runtime(node),
            Self::ReplaceControlPlane(new) => upgrade::replace_control_plane(node, new),
            Self::ReplaceKubelet { config } => upgrade::replace_kubelet(node, config),
            Self::ReplaceEtcd(new) => upgrade::replace_etcd(node, new),
            Self::ReadFiles => return flag_files::read(node.disk),
            Self::RestoreFiles { lines } => flag_files::restore(node.disk, lines),
            Self::RollBack => upgrade::roll_back(node),
            Self::Readdress(readdress) => readdress.run(node),
            Self::RelayEtcd(relay) => relay.run(node),
            Self::UpgradeAddons { config, addon, restarts_proxy } => {
                upgrade::upgrade_addons(node, config, addon.as_deref(), *restarts_proxy)
            }
            Self::RenewCertificates => certificates::renew(node),
            Self::RekeyKubelet { kubeconfig } => certificates::rekey_kubelet(node, kubeconfig),
            Self::VerifySnapshot { snapshot, peer, files } => {
                restore::verify(node, snapshot, peer, files)
            }
            Self::InstallSnapshot { snapshot, etcd } => restore::install(node, snapshot, etcd),
            Self::PullImages { images, digest } => preload::pull_images(node, images, *digest),
            Self::FillRegistry { images, digest } => preload::fill_registry(node, images, *digest),
        }
        .map(|()| String::new())
    }
}
