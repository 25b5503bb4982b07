//! What a host does with RKE2. One unit runs all of it, and is replaced as one.

pub(super) mod reset;
mod unit;

use std::collections::BTreeSet;
use std::net::SocketAddr;

use sealift_disk::Disk;
use sealift_image::{Error, Result};
use serde::{Deserialize, Serialize};
use serde_json::json;

use super::node::{LocalNode, logged};
use super::path_list::{files_below, inside, outside};
use super::undo;
use crate::host::logs::last_lines;
use crate::host::profile::RKE2_DATA;
use crate::spec::host::Role;
use crate::state::paths::STATE;

/// The part of the configuration that lets a host in. The unit does not start without it.
const ENTRY: &str = "/etc/rancher/rke2/config.yaml.d/90-sealift.yaml";
const RESTORE_LOG: &str = "/etc/sealift/restore.log";

/// Each `entry` is the token, and the server to join.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) enum Rke2Action {
    Bootstrap {
        is_first: bool,
        entry: String,
        components: String,
    },
    /// Gives the entry for a host of `role`, with the full token, which has the authority's hash.
    CreateJoinToken {
        server: SocketAddr,
        role: Role,
    },
    Restart,
    RollBack,
    UpgradeAddons,
    RenewCertificates,
    VerifySnapshot {
        snapshot: String,
    },
    /// The authorities are in the snapshot, locked by the token.
    InstallSnapshot {
        snapshot: String,
        entry: String,
    },
    /// RKE2 itself passes over a key that it does not know.
    CheckKeys {
        server: Vec<String>,
        agent: Vec<String>,
    },
}

impl Rke2Action {
    pub(super) fn name(&self) -> &'static str {
        match self {
            Self::Bootstrap { .. } | Self::Restart => "starting RKE2",
            Self::CreateJoinToken { .. } => "reading the join token",
            Self::RollBack => "rolling back",
            Self::UpgradeAddons => "upgrading the add-ons",
            Self::RenewCertificates => "renewing the certificates",
            Self::VerifySnapshot { .. } => "unpacking the snapshot",
            Self::InstallSnapshot { .. } => "installing the snapshot",
            Self::CheckKeys { .. } => "checking RKE2's configuration",
        }
    }

    pub(super) fn run(&self, node: &LocalNode) -> Result<String> {
        match self {
            Self::CreateJoinToken { server, role } => return join_entry(node.disk, server, *role),
            Self::Bootstrap { is_first, entry, components } => {
                bootstrap(node, *is_first, entry, components)
            }
            Self::Restart => unit::restart(node),
            Self::RollBack => {
                node.systemd.run(&["stop", node.kubelet.unit])?;
                undo::restore_files(node)?;
                undo::restart_workloads(node)?;
                unit::restart(node)
            }
            Self::UpgradeAddons => node.grant_access(),
            Self::RenewCertificates => renew(node),
            Self::VerifySnapshot { snapshot } => verify_snapshot(node, snapshot),
            Self::InstallSnapshot { snapshot, entry } => install_snapshot(node, snapshot, entry),
            Self::CheckKeys { server, agent } => {
                check_keys(node, [("server", server), ("agent", agent)])
            }
        }
        .map(|()| String::new())
    }
}

fn bootstrap(node: &LocalNode, is_first: bool, entry: &str, components: &str) -> Result<()> {
    node.disk.write(ENTRY, entry.as_bytes(), 0o600)?;
    if let Err(error) = unit::restart(node) {
        // Otherwise it would join later, with nobody looking.
        node.systemd.run(&["stop", node.kubelet.unit])?;
        return node.disk.remove(ENTRY).and(Err(error));
    }
    if is_first {
        node.grant_access()?;
    }
    node.mark_joined(components, &[STATE, RKE2_DATA])
}

fn join_entry(disk: &Disk, server: &SocketAddr, role: Role) -> Result<String> {
    let file = format!(
        "{RKE2_DATA}/server/{}",
        if role == Role::Master { "token" } else { "agent-token" }
    );
    match disk.read_text(&file)?.trim() {
        "" => Err(Error::failed(format!("{file} is missing"))),
        token => Ok(format!("server: \"https://{server}\"\ntoken: {}\n", json!(token))),
    }
}

/// An agent asks for new certificates at each start.
fn renew(node: &LocalNode) -> Result<()> {
    let served = unit::serves(node)?;
    node.systemd.run(&["stop", node.kubelet.unit])?;
    let rotate = || node.run("rke2", &["certificate", "rotate"]);
    let rotated = (node.role == Role::Master).then(rotate).transpose();
    // Where they have expired, no server is ready until most have been renewed.
    match served {
        true => unit::restart(node)?,
        false => node.systemd.run(&["start", "--no-block", node.kubelet.unit])?,
    }
    rotated.map(drop)
}

fn verify_snapshot(node: &LocalNode, snapshot: &str) -> Result<()> {
    let (data, unpacked) = (format!("{snapshot}/etcd.db"), format!("{snapshot}.unpacked"));
    node.disk.remove(&unpacked)?;
    let restored = node.run("etcdutl", &["snapshot", "restore", &data, "--data-dir", &unpacked]);
    restored.and(node.disk.remove(&unpacked)).map(drop)
}

fn install_snapshot(node: &LocalNode, snapshot: &str, entry: &str) -> Result<()> {
    let (disk, archives) = (node.disk, format!("{}/images", node.paths.rootfs()));
    disk.write(ENTRY, entry.as_bytes(), 0o600)?;
    for archive in files_below(disk, &[&archives])? {
        disk.link(
            inside(format!("{RKE2_DATA}/agent/images"), &outside(&archives, &archive)),
            archive,
        )?;
    }
    // In a unit, since it runs containerd and a kubelet, and must leave neither behind.
    let unit = [
        "systemd-run",
        "--quiet",
        "--wait",
        "--collect",
        "--pipe",
        "-pDelegate=yes",
        "-pRuntimeMaxSec=1000",
    ];
    let reset =
        logged(node.profile, RESTORE_LOG, &unit).named("rke2 server --cluster-reset").args([
            format!("--setenv=PATH={RKE2_DATA}/bin:{}", node.paths.path()),
            node.paths.program("rke2"),
            "server".into(),
            "--cluster-reset".into(),
            format!("--cluster-reset-restore-path={snapshot}/etcd.db"),
        ]);
    if let Err(error) = node.machine.run(reset) {
        let log = disk.read_text(RESTORE_LOG)?;
        let is_error = |line: &&str| line.contains("level=error") || line.contains("level=fatal");
        return Err(error.with_output(last_lines(log.lines().filter(is_error), 8)));
    }
    disk.remove(RESTORE_LOG).map(drop)
}

fn check_keys(node: &LocalNode, keys: [(&str, &Vec<String>); 2]) -> Result<()> {
    let mut faults = Vec::new();
    for (command, keys) in keys {
        let help = node.machine.run(node.profile.command("rke2").args([command, "--help"]))?;
        let help = String::from_utf8_lossy(&[help.stdout, help.stderr].concat()).into_owned();
        let flags: BTreeSet<&str> =
            help.split([' ', ',', '\t', '\n']).filter_map(|it| it.strip_prefix("--")).collect();
        for key in keys.iter().filter(|key| !flags.contains(key.as_str())) {
            // Some are hidden, such as secrets-encryption. Its parser knows those too.
            let asked = node.profile.command("rke2").args([command, "--help", &format!("--{key}")]);
            let said = node.machine.try_run(asked)?;
            let said = String::from_utf8_lossy(&[said.stdout, said.stderr].concat()).into_owned();
            if said.contains("flag provided but not defined") || said.contains("bad flag syntax") {
                faults.push(format!("an RKE2 {command} has no key {key}"));
            }
        }
    }
    if faults.is_empty() { Ok(()) } else { Err(Error::failed(faults.join("; "))) }
}
