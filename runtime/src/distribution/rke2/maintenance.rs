//! Keeping a running cluster: upgrades, snapshots and certificates.

use sealift_image::{Digest, Result, Tree, oci};
use sealift_transfer::Command;

use super::{DATA, DEADLINE, Rke2};
use crate::agent::services;
use crate::agent::services::renewal::RENEW_SCRIPT;
use crate::distribution::common::{self, UNDOING};
use crate::distribution::maintenance::{Maintenance, Restore, Roll};
use crate::distribution::{Distribution, NodeHost};
use crate::host::facts::Facts;
use crate::spec::host::Role;
use crate::state::components::ComponentDigests;

impl Rke2 {
    pub(super) fn snapshot_script(&self) -> String {
        common::snapshot_script(
            self.etcd_endpoint(),
            &format!("{DATA}/server/tls"),
            "server-ca.crt",
            "client",
        )
    }

    fn run_renew_script(&self) -> Command {
        Command::new("sh").arg(RENEW_SCRIPT).envs(self.admin_env()).timeout(DEADLINE)
    }
}

impl Maintenance for Rke2 {
    /// All is one part. The settings count too, as RKE2 reads them only when it starts.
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

    fn etcd_minor(&self) -> Option<(u64, u64)> {
        None
    }

    fn roll(&self, host: NodeHost, step: Roll) -> Result<Command> {
        let (word, start) = match step {
            Roll::Begin { start } => ("begin", start),
            Roll::Replace(_) => ("restart", ""),
            Roll::Undo => ("undo", ""),
        };
        let command = self.script(host.spec.role, &[UNDOING, include_str!("roll.sh")].concat());
        Ok(command.arg(word).env("START", start).env("UNDO", self.paths.undo()))
    }

    fn upgrade_addons(&self, _: NodeHost, _: &[&Facts]) -> Result<Command> {
        Ok(Command::script("kubectl apply -f -").envs(self.admin_env()).stdin(services::ACCESS))
    }

    fn snapshot(&self, folder: &str) -> Option<Command> {
        let command = Command::script(self.snapshot_script()).envs(self.admin_env());
        Some(command.arg(folder).timeout(std::time::Duration::from_secs(1900)))
    }

    fn restore(&self, _: NodeHost, step: Restore, folder: &str) -> Command {
        let word = if step == Restore::Verify { "unpack" } else { "plant" };
        self.script(Role::Master, include_str!("seed.sh"))
            .args([word, folder])
            .stdin(self.first_entry())
    }

    fn renew(&self, _: NodeHost) -> Command {
        self.run_renew_script()
    }

    /// An agent gets new certificates by its token, each time that it starts.
    fn issue_kubelet_key(&self, _: &str) -> Command {
        Command::new("true")
    }

    fn rekey_kubelet(&self, _: Vec<u8>) -> Command {
        self.run_renew_script()
    }
}
