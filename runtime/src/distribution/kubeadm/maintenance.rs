//! Keeping a running cluster: upgrades, snapshots and certificates.

use std::time::Duration;

use sealift_image::{Digest, Reference, Result, Tree, oci};
use sealift_transfer::Command;
use semver::Version;

use super::Kubeadm;
use crate::agent::kubeadm::KubeadmAction;
use crate::agent::kubeadm::certificates::issue_kubeconfig;
use crate::agent::kubeadm::etcd_relay::Peer;
use crate::agent::kubeadm::upgrade::Replacement;
use crate::agent::request::Request;
use crate::distribution::NodeHost;
use crate::distribution::maintenance::{Maintenance, Mismatch, Proxy, Restore};
use crate::host::facts::Facts;
use crate::host::finding::Finding;
use crate::kube::{etcd, version};
use crate::state::components::{Cause, Component, ComponentDigests, SettingsDigests};

impl Kubeadm {
    /// The images that a component runs, each with its digest.
    fn images_of(&self, component: Component) -> Result<Vec<(Reference, Digest)>> {
        if self.kubernetes.legacy_base.is_some() {
            return Ok(Vec::new());
        }
        let images = self.images()?;
        let names = match component {
            Component::ControlPlane => images.control_plane,
            Component::Etcd => Vec::from_iter(images.etcd),
            Component::Runtime | Component::Kubelet => Vec::new(),
        };
        Ok(names
            .into_iter()
            .filter_map(|name| self.kubernetes.bundled.get(&name).map(|digest| (name, *digest)))
            .collect())
    }
}

impl Maintenance for Kubeadm {
    fn components(&self, trees: &[&Tree]) -> Result<ComponentDigests> {
        let programs = |names: &[&str]| {
            let files = trees
                .iter()
                .flat_map(|tree| names.iter().map(|name| tree.file(format!("bin/{name}"))));
            files.map(|file| file.map(|file| file.digest)).collect::<Vec<_>>()
        };
        let short = |bytes: Vec<u8>| Digest::of(&bytes).short();
        if self.kubernetes.legacy_base.is_some() {
            // Its scripts install all as one.
            let all = short(oci::to_bytes(&(programs(&["kubelet"]), &self.kubernetes.version))?);
            let [runtime, kubelet, control_plane, etcd, shared] = [(); 5].map(|()| all.clone());
            return Ok(ComponentDigests { runtime, kubelet, control_plane, etcd, shared });
        }
        let images = self.images()?;
        let addons = [Some(&images.proxy), images.coredns.as_ref()]
            .map(|name| (name, name.and_then(|name| self.kubernetes.bundled.get(name))));
        Ok(ComponentDigests {
            runtime: short(oci::to_bytes(&programs(&[
                "containerd",
                "containerd-shim-runc-v2",
                "runc",
            ]))?),
            kubelet: short(oci::to_bytes(&programs(&["kubelet"]))?),
            control_plane: short(oci::to_bytes(&self.images_of(Component::ControlPlane)?)?),
            etcd: short(oci::to_bytes(&self.images_of(Component::Etcd)?)?),
            shared: short(oci::to_bytes(&(
                addons,
                &self.kubernetes.version,
                self.images_of(Component::Etcd)?,
                self.given("ClusterConfiguration", ""),
            ))?),
        })
    }

    fn settings_digests(&self) -> Result<Option<SettingsDigests>> {
        self.digest_settings().map(Some)
    }

    fn etcd_version(&self) -> Option<Version> {
        version::parse(self.images().ok()?.etcd?.tag()?)
    }

    fn manifest_mismatches(&self, host: NodeHost) -> Vec<Mismatch> {
        self.compare_manifests(host)
    }

    fn check_running_host(&self, host: NodeHost) -> Vec<Finding> {
        self.check_cgroups(host).into_iter().chain(self.check_flag_files(host)).collect()
    }

    fn obsolete_kubelet_flags(&self) -> Vec<String> {
        Vec::from_iter(
            (self.kubernetes.version.minor >= 35).then(|| "pod-infra-container-image".into()),
        )
    }

    fn replace(&self, host: NodeHost, component: Component, cause: Cause) -> Result<Request> {
        let images = self.images_of(component)?.into_iter();
        let images =
            images.filter(|(name, _)| self.ctr_can_pull(host.spec) && name.digest().is_none());
        let images = images.map(|(name, digest)| (name.qualified(), digest)).collect();
        let (config, reissues) =
            (self.current_config(host, &[])?, self.may_change_names(component));
        Ok(self.request(
            host,
            match component {
                Component::Runtime => KubeadmAction::RestartRuntime,
                Component::Kubelet => KubeadmAction::ReplaceKubelet { config },
                Component::ControlPlane => KubeadmAction::ReplaceControlPlane(Replacement {
                    config,
                    images,
                    cause,
                    reissues,
                }),
                Component::Etcd => {
                    KubeadmAction::ReplaceEtcd(Replacement { config, images, cause, reissues })
                }
            },
        ))
    }

    fn roll_back(&self, host: NodeHost) -> Request {
        self.request(host, KubeadmAction::RollBack)
    }

    fn upgrade_addons(&self, via: NodeHost, all: &[&Facts], proxy: Proxy) -> Result<Request> {
        let has_dns = self.given("ClusterConfiguration", "/dns/disabled") != true;
        let addon = if proxy == Proxy::Keep { has_dns.then_some("coredns") } else { Some("all") };
        let (config, addon) = (self.current_config(via, all)?, addon.map(Into::into));
        Ok(self.request(
            via,
            KubeadmAction::UpgradeAddons { config, addon, restarts_proxy: proxy == Proxy::Restart },
        ))
    }

    fn restore(&self, host: NodeHost, step: Restore, snapshot: String) -> Request {
        let peer = etcd::peer_url(host.node.ip);
        self.request(
            host,
            match step {
                Restore::Verify => {
                    KubeadmAction::VerifySnapshot { snapshot, peer, files: self.users_files() }
                }
                Restore::Install => {
                    KubeadmAction::InstallSnapshot { snapshot, etcd: self.folders()[2].into() }
                }
            },
        )
    }

    fn readdress(&self, host: NodeHost) -> Result<Request> {
        self.readdress_request(host)
    }

    fn relay_etcd(&self, host: NodeHost, peers: Vec<Peer>, patience: Duration) -> Result<Request> {
        self.relay_request(host, peers, patience)
    }

    fn has_users_encryption_key(&self) -> bool {
        self.record.settings.has_own_encryption()
    }

    fn issue_kubelet_key(&self, node: &str) -> Option<Command> {
        Some(issue_kubeconfig(&self.profile, node))
    }

    fn rekey_kubelet(&self, host: NodeHost, kubeconfig: String) -> Request {
        self.request(host, KubeadmAction::RekeyKubelet { kubeconfig })
    }
}
