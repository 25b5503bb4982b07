//! Starting a cluster on a host, or joining it.

use std::thread::sleep;
use std::time::Duration;

use sealift_disk::Disk;
use sealift_image::report::waiting_for;
use sealift_image::{Error, Result};
use serde::{Deserialize, Serialize};

use super::command::{CONFIG, run_phases};
use crate::agent::containers::Containers;
use crate::agent::node::{LocalNode, logged, run_quietly, with_secret_file};
use crate::agent::path_list::{PREPARED, files_below};
use crate::agent::services::{MIRROR_UNIT, NODE_UNIT};
use crate::host::logs::last_lines;
use crate::spec::host::Role;

const LOG: &str = "/etc/sealift/kubeadm.log";
const PULL_TRIES: u32 = 5;

#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Bootstrap {
    pub(crate) is_first: bool,
    pub(crate) config: String,
    /// The pause image, and where it should come from in words, if ctr can pull it.
    pub(crate) probe: Option<(String, String)>,
    pub(crate) components: String,
}

impl Bootstrap {
    pub(super) fn run(&self, node: &LocalNode) -> Result<()> {
        note_prepared(node.disk)?;
        if let Some((image, source)) = &self.probe {
            probe_mirror(node, image, source)?;
        }
        let verb: &[&str] = if self.is_first { &["init", "--skip-token-print"] } else { &["join"] };
        let kubeadm =
            logged(node.profile, LOG, &[&["kubeadm"], verb, &["--config", CONFIG]].concat());
        waiting_for(format_args!("kubeadm {}, which logs to {LOG}", verb[0]));
        with_secret_file(node.disk, CONFIG, &self.config, || node.machine.run(kubeadm))
            .map_err(|error| error.with_output(explain(node)))?;
        if self.is_first {
            // init has published this host's way to systemd-resolved as every Node's.
            // Each join is to choose for itself.
            if node.systemd.succeeds(&["is-active", "-q", "systemd-resolved"])? {
                run_phases(node, &self.config, &[&["upload-config", "kubelet"]])?;
            }
            node.grant_access()?;
        }
        node.mark_joined(&self.components, &["/etc/kubernetes", "/var/lib/kubelet"])
    }
}

pub(super) fn note_prepared(disk: &Disk) -> Result<()> {
    if disk.exists(PREPARED.0)? {
        return Ok(());
    }
    let mut files = files_below(disk, &["/etc/kubernetes", "/var/lib/kubelet", "/etc/cni/net.d"])?;
    files.retain(|path| !path.starts_with("/etc/kubernetes/pki"));
    PREPARED.write(disk, &files)
}

/// Pulling one image now shows a broken way to the mirrors in seconds, not minutes.
fn probe_mirror(node: &LocalNode, image: &str, source: &str) -> Result<()> {
    let pull = || Containers::of(node)?.pull(image, Duration::from_secs(60));
    for _ in 1..PULL_TRIES {
        if pull().is_ok() {
            return Ok(());
        }
        sleep(Duration::from_secs(1));
    }
    pull().map_err(|error| {
        let services = node.systemd.journal(&["-n", "5", "-u", NODE_UNIT, "-u", MIRROR_UNIT]);
        Error::failed(format!("cannot pull {image} from {source}"))
            .with_output(format!("{services}\n{}", error.output().unwrap_or(error.message())))
    })
}

fn explain(node: &LocalNode) -> String {
    let log = node.disk.read_text(LOG).unwrap_or_else(|error| error.to_string());
    // Such as "[certs] Generating …".
    let is_progress = |line: &str| {
        let rest = line.strip_prefix('[').and_then(|line| line.split_once("] "));
        rest.is_some_and(|(phase, rest)| {
            !phase.contains(char::is_uppercase) && rest.starts_with(char::is_uppercase)
        })
    };
    let told = log
        .lines()
        .filter(|line| !is_progress(line) && !line.starts_with("To see the stack trace"));
    node.kubelet_errors("", 3) + &node.restarted_containers() + &last_lines(told, 12)
}

pub(super) fn create_join_token(node: &LocalNode, config: &str, role: Role) -> Result<String> {
    // Not the usual file, which this host may be using for something else.
    const FILE: &str = "/etc/sealift/join-token.yaml";
    let kubeadm = |args: &[&str]| {
        let printed = run_quietly(
            node.machine,
            node.profile.command("kubeadm").args(args).args(["--config", FILE]),
        )?;
        Ok::<_, Error>(String::from_utf8_lossy(&printed).trim().to_owned())
    };
    with_secret_file(node.disk, FILE, config, || {
        let upload = || kubeadm(&["init", "phase", "upload-certs", "--upload-certs"]);
        let uploaded = (role == Role::Master).then(upload).transpose()?;
        let admin = node.profile.admin_kubeconfig();
        let command = kubeadm(&["token", "create", "--print-join-command", "--kubeconfig", admin])?;
        Ok(match uploaded.as_ref().and_then(|text| text.lines().last()) {
            Some(key) => format!("{command} --certificate-key {key}"),
            None => command,
        })
    })
}
