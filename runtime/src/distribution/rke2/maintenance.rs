//! Keeping a running cluster: upgrades, snapshots and certificates.

use sealift_image::{Digest, Result, Tree, oci};
use sealift_transfer::Command;
use semver::Version;

use super::Rke2;
use crate::agent::request::Request;
use crate::agent::rke2::Rke2Action;
use crate::distribution::NodeHost;
use crate::distribution::maintenance::{Maintenance, Mismatch, Proxy, Restore};
use crate::host::facts::Facts;
use crate::host::finding::Finding;
use crate::state::components::{Cause, Component, ComponentDigests, SettingsDigests};

impl Maintenance for Rke2 {
    /// All is one component. The settings count too, as RKE2 reads them only when it starts.
    fn components(&self, trees: &[&Tree]) -> Result<ComponentDigests> {
        let files = trees.iter().flat_map(|tree| tree.files());
        let files = files.filter(|(path, _)| {
            *path.as_bytes() == *b"bin/rke2" || path.as_bytes().starts_with(b"images/")
        });
        let files: Vec<Digest> = files.map(|(_, file)| file.digest).collect();
        let all = Digest::of(&oci::to_bytes(&(files, &self.settings, self.registries()?))?).short();
        let [runtime, control_plane, etcd, shared] = [(); 4].map(|()| "rke2".to_owned());
        Ok(ComponentDigests { runtime, kubelet: all, control_plane, etcd, shared })
    }

    fn settings_digests(&self) -> Result<Option<SettingsDigests>> {
        Ok(None)
    }

    fn etcd_version(&self) -> Option<Version> {
        None
    }

    /// RKE2 writes its manifests anew each time that it starts.
    fn manifest_mismatches(&self, _: NodeHost) -> Vec<Mismatch> {
        Vec::new()
    }

    fn check_running_host(&self, _: NodeHost) -> Vec<Finding> {
        Vec::new()
    }

    fn obsolete_kubelet_flags(&self) -> Vec<String> {
        Vec::new()
    }

    fn replace(&self, host: NodeHost, _: Component, _: Cause) -> Result<Request> {
        Ok(self.request(host, Rke2Action::Restart))
    }

    fn roll_back(&self, host: NodeHost) -> Request {
        self.request(host, Rke2Action::RollBack)
    }

    fn upgrade_addons(&self, via: NodeHost, _: &[&Facts], _: Proxy) -> Result<Request> {
        Ok(self.request(via, Rke2Action::UpgradeAddons))
    }

    fn restore(&self, host: NodeHost, step: Restore, snapshot: String) -> Request {
        self.request(
            host,
            match step {
                Restore::Verify => Rke2Action::VerifySnapshot { snapshot },
                Restore::Install => {
                    Rke2Action::InstallSnapshot { snapshot, entry: self.first_entry() }
                }
            },
        )
    }

    fn has_users_encryption_key(&self) -> bool {
        false
    }

    /// An agent gets new certificates by its token, each time that it starts.
    fn issue_kubelet_key(&self, _: &str) -> Option<Command> {
        None
    }

    fn rekey_kubelet(&self, host: NodeHost, _: String) -> Request {
        self.request(host, Rke2Action::RenewCertificates)
    }
}
