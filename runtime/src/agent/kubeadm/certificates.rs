//! Renewing a host's certificates.

use std::thread::sleep;
use std::time::Duration;

use sealift_image::report::waiting_for;
use sealift_image::{Error, Result};
use sealift_transfer::Command;

use super::command::{CONTROL_PLANE_PODS, with_certificates_in};
use crate::agent::containers::{ContainerName, Containers};
use crate::agent::node::LocalNode;
use crate::host::logs::last_lines;
use crate::host::profile::Profile;
use crate::kube::api_vip;

pub(crate) const RENEW_CONFIG: &str = "/etc/sealift/renew.yaml";
const WORK: &str = "/etc/sealift/renew.work";
const BOOTSTRAP_KUBECONFIG: &str = "/etc/kubernetes/bootstrap-kubelet.conf";
const KUBELET_PKI: &str = "/var/lib/kubelet/pki";

/// On a control-plane host, prints a kubeconfig that lets the kubelet of `node` in for an hour.
pub(crate) fn issue_kubeconfig(profile: &Profile, node: &str) -> Command {
    let user = ["kubeconfig", "user", "--config", RENEW_CONFIG, "--org", "system:nodes"];
    let name = format!("system:node:{node}");
    profile.command("kubeadm").args(user).args(["--client-name", &name, "--validity-period", "1h"])
}

/// On a control-plane host. Restarts what holds them.
pub(super) fn renew(node: &LocalNode) -> Result<()> {
    renew_files(node)?;
    // Restarting it also ends the long waits between restarts of pods that have been failing.
    node.systemd.restart("kubelet")?;

    // etcd reads its certificates at each connection, and is left running.
    let containers = Containers::of(node)?;
    for pod in CONTROL_PLANE_PODS.map(ContainerName::of_control_plane) {
        let old = containers.list(std::slice::from_ref(&pod))?;
        containers.stop(&old)?;
        containers.await_new(&pod, &old)?;
    }
    // It logs in with admin.conf. The kubelet starts it again.
    containers.stop(&containers.list(&[ContainerName {
        pod: api_vip::POD.into(),
        container: api_vip::CONTAINER.into(),
    }])?)
}

/// On a control-plane host. The kubelet is yet to be restarted.
pub(super) fn renew_files(node: &LocalNode) -> Result<()> {
    reissue(node, "apiserver")?;
    node.run("kubeadm", &["certs", "renew", "all", "--config", RENEW_CONFIG])?;
    node.disk.sync_all("/etc/kubernetes")?;
    // A kubelet whose own certificate has expired exits, and starts no pod, unless it finds this.
    let kubeconfig = node.machine.run(issue_kubeconfig(node.profile, node.name))?.stdout;
    node.disk.write(BOOTSTRAP_KUBECONFIG, &kubeconfig, 0o600).map(drop)
}

/// Renewal keeps a certificate's names, so this makes it anew, with today's. `name` is its path
/// below `pki`, without the extension. The servers read it again by themselves.
pub(super) fn reissue(node: &LocalNode, name: &str) -> Result<()> {
    reissue_from(node, name, &node.disk.read_text(RENEW_CONFIG)?)
}

/// With the names of kubeadm's `documents`.
pub(super) fn reissue_from(node: &LocalNode, name: &str, documents: &str) -> Result<()> {
    let (disk, pki, config) = (node.disk, node.profile.pki(), format!("{WORK}/config"));
    let issue = || {
        let authority = if name.starts_with("etcd/") { "etcd/ca" } else { "ca" };
        disk.remove(WORK)?;
        disk.create_directories(format!("{WORK}/etcd"), 0o700)?;
        for end in ["crt", "key"] {
            disk.copy(
                disk.resolve(format!("{pki}/{authority}.{end}"))?,
                format!("{WORK}/{authority}.{end}"),
            )?;
        }
        disk.write(&config, with_certificates_in(WORK, documents)?.as_bytes(), 0o600)?;
        node.run(
            "kubeadm",
            &["init", "phase", "certs", &name.replace('/', "-"), "--config", &config],
        )?;
        ["key", "crt"].iter().try_for_each(|end| {
            disk.copy(format!("{WORK}/{name}.{end}"), format!("{pki}/{name}.{end}")).map(drop)
        })
    };
    let (issued, removed) = (issue(), disk.remove(WORK));
    issued.and(removed).map(drop)
}

pub(super) fn rekey_kubelet(node: &LocalNode, kubeconfig: &str) -> Result<()> {
    let disk = node.disk;
    disk.write(BOOTSTRAP_KUBECONFIG, kubeconfig.as_bytes(), 0o600)?;
    disk.remove("/etc/kubernetes/kubelet.conf")?;
    for (path, _) in disk.list(KUBELET_PKI)? {
        if path
            .file_name()
            .is_some_and(|name| name.to_string_lossy().starts_with("kubelet-client-"))
        {
            disk.remove(path)?;
        }
    }
    node.systemd.start("restart", "kubelet")?;
    waiting_for("the kubelet's new certificate");
    for _ in 0..120 {
        if disk.exists(format!("{KUBELET_PKI}/kubelet-client-current.pem"))? {
            return disk.remove(BOOTSTRAP_KUBECONFIG).map(drop);
        }
        sleep(Duration::from_secs(1));
    }
    Err(Error::failed("the kubelet got no new certificate")
        .with_output(last_lines(node.systemd.journal(&["-n", "8", "-u", "kubelet"]).lines(), 8)))
}
