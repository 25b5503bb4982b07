//! Keeping a running cluster: upgrades, snapshots and certificates.

use std::net::SocketAddr;
use std::time::Duration;

use sealift_image::{Digest, Reference, Result, Tree, oci};
use sealift_transfer::Command;

use super::{KUBEADM_DEADLINE, KUBELET, Kubeadm};
use crate::agent::services;
use crate::agent::services::renewal::RENEW_SCRIPT;
use crate::distribution::common::{self, OWNING, UNDOING, WATCHING};
use crate::distribution::maintenance::{Maintenance, Restore, Roll};
use crate::distribution::{Distribution, NodeHost};
use crate::host::config::HostConfig;
use crate::host::facts::Facts;
use crate::state::components::{Component, ComponentDigests};

const RENEW_CONFIG: &str = "/etc/sealift/renew.yaml";
const PKI: &str = "/etc/kubernetes/pki";

impl Kubeadm {
    fn snapshot_script(&self) -> String {
        common::snapshot_script(self.etcd_endpoint(), PKI, "ca.crt", "healthcheck-client")
    }

    /// Timers for a control-plane host, since nobody may visit for a year.
    pub(super) fn set_up_timers(&self, host: NodeHost, setup: &mut HostConfig) -> Result<()> {
        setup.secret(RENEW_CONFIG, self.token_config(host)?, None);
        setup.secret(RENEW_SCRIPT, [WATCHING, include_str!("renew.sh")].concat(), None);
        let snapshots = self.has_own_etcd() && self.has_etcdctl();
        common::set_up_timers(
            &self.paths,
            host,
            KUBELET,
            snapshots.then(|| self.snapshot_script()),
            setup,
        );
        Ok(())
    }

    /// The images that a part runs, each with its digest.
    fn images_of(&self, part: Component) -> Result<Vec<(Reference, Digest)>> {
        let images = self.images()?;
        let names = match part {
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

    fn etcd_minor(&self) -> Option<(u64, u64)> {
        let etcd = self.images().ok()?.etcd?;
        let mut numbers =
            etcd.tag()?.trim_start_matches('v').split('.').map_while(|number| number.parse().ok());
        numbers.next().zip(numbers.next())
    }

    fn roll(&self, host: NodeHost, step: Roll) -> Result<Command> {
        let (word, images) = match step {
            Roll::Begin { .. } => ("begin", Vec::new()),
            Roll::Replace(Component::Runtime) => ("runtime", Vec::new()),
            Roll::Replace(Component::Kubelet) => ("kubelet", Vec::new()),
            Roll::Replace(part @ Component::ControlPlane) => {
                ("control-plane", self.images_of(part)?)
            }
            Roll::Replace(part @ Component::Etcd) => ("etcd", self.images_of(part)?),
            Roll::Undo => ("undo", Vec::new()),
        };
        let images = images
            .iter()
            .filter(|(name, _)| self.ctr_can_pull(host.spec) && name.digest().is_none());
        let images: Vec<String> =
            images.map(|(name, digest)| format!("{}@{digest}", name.qualified())).collect();
        let start = if let Roll::Begin { start } = step { start } else { "" };
        Ok(self
            .roll_script(host, word, self.current_config(host, &[])?)
            .env("IMAGES", images.join(" "))
            .env("START", start))
    }

    fn upgrade_addons(&self, via: NodeHost, all: &[&Facts]) -> Result<Command> {
        Ok(self
            .roll_script(via, "publish", self.current_config(via, all)?)
            .env("OBJECTS", services::ACCESS))
    }

    fn snapshot(&self, folder: &str) -> Option<Command> {
        self.has_own_etcd().then(|| {
            self.script(&self.snapshot_script()).arg(folder).timeout(Duration::from_secs(1900))
        })
    }

    fn restore(&self, host: NodeHost, step: Restore, folder: &str) -> Command {
        self.script(include_str!("seed.sh"))
            .args([
                if step == Restore::Verify { "unpack" } else { "plant" },
                folder,
                self.folders()[2],
            ])
            .env("NODE", &*host.node.name)
            .env("PEER", format!("https://{}", SocketAddr::new(host.node.ip, 2380)))
            .timeout(KUBEADM_DEADLINE)
    }

    fn renew(&self, host: NodeHost) -> Command {
        self.script(r#"exec sh "$1""#)
            .arg(RENEW_SCRIPT)
            .env("NODE", &*host.node.name)
            .timeout(KUBEADM_DEADLINE)
    }

    fn issue_kubelet_key(&self, node: &str) -> Command {
        let script = r#"kubeadm kubeconfig user --config "$1" --org system:nodes --client-name "system:node:$2" --validity-period 1h"#;
        self.script(script).args([RENEW_CONFIG, node])
    }

    fn rekey_kubelet(&self, key: Vec<u8>) -> Command {
        self.script(include_str!("rekey.sh")).stdin(key).timeout(Duration::from_secs(180))
    }
}

impl Kubeadm {
    pub(super) fn roll_script(&self, host: NodeHost, step: &str, config: String) -> Command {
        let script = [OWNING, WATCHING, UNDOING, include_str!("roll.sh")].concat();
        let command = self.script(&script).arg(step).stdin(config).timeout(KUBEADM_DEADLINE);
        command.env("NODE", &*host.node.name).env("UNDO", self.paths.undo())
    }
}
