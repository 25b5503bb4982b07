//! Moving a host to another release, and back. kubeadm's single phases are used, not
//! `kubeadm upgrade`: they change this host alone, so its own backup is a complete way back.

use std::path::PathBuf;

use sealift_image::{Digest, Result};
use serde::{Deserialize, Serialize};
use serde_json::json;

use super::certificates::reissue;
use super::command::{CONFIG, CONTROL_PLANE_PODS, PULL_TIMEOUT, run_phases, with_certificates_in};
use crate::agent::containers::{ContainerName, Containers};
use crate::agent::node::{LocalNode, with_secret_file};
use crate::agent::undo;
use crate::state::clock::now;
use crate::state::components::Cause;

/// New manifests for static pods.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Replacement {
    pub(crate) config: String,
    /// Each a name with a tag, and its digest.
    pub(crate) images: Vec<(String, Digest)>,
    /// For new settings alone, a pod whose manifest stays the same keeps running.
    pub(crate) cause: Cause,
    /// Whether the names in the serving certificates may have changed.
    pub(crate) reissues: bool,
}

/// A runtime that is not sealift's stays as it is.
pub(super) fn restart_runtime(node: &LocalNode) -> Result<()> {
    match Containers::of(node)?.socket {
        None => node.systemd.restart("containerd"),
        Some(_) => Ok(()),
    }
}

pub(super) fn replace_control_plane(node: &LocalNode, new: &Replacement) -> Result<()> {
    pull(node, &new.images)?;
    if new.cause == Cause::Release {
        with_secret_file(node.disk, CONFIG, &new.config, || {
            node.run("kubeadm", &["certs", "renew", "all", "--config", CONFIG])
        })?;
    }
    if new.reissues {
        reissue(node, "apiserver")?;
    }
    CONTROL_PLANE_PODS.into_iter().try_for_each(|pod| {
        replace_pod(node, new, pod, &["control-plane", pod.trim_start_matches("kube-")])
    })
}

pub(super) fn replace_kubelet(node: &LocalNode, config: &str) -> Result<()> {
    // kubeadm would take a worker's lone CA certificate for a broken external authority.
    run_phases(node, &with_certificates_in("/nonexistent", config)?, &[&["kubelet-start"]])?;
    node.systemd.await_steady("kubelet")
}

pub(super) fn replace_etcd(node: &LocalNode, new: &Replacement) -> Result<()> {
    pull(node, &new.images)?;
    if new.reissues {
        ["etcd/server", "etcd/peer"].iter().try_for_each(|name| reissue(node, name))?;
    }
    replace_pod(node, new, "etcd", &["etcd", "local"])
}

/// `addon` is one of kubeadm's, or `all`. kube-proxy reads its settings only when it starts.
pub(super) fn upgrade_addons(
    node: &LocalNode,
    config: &str,
    addon: Option<&str>,
    restarts_proxy: bool,
) -> Result<()> {
    const RESTARTED: &str = "sealift.io/restarted-at";
    let kubectl = |args: &[&str]| {
        node.machine.run(node.profile.command("kubectl").args(["-n", "kube-system"]).args(args))
    };
    run_phases(
        node,
        config,
        &[&["upload-config", "all"], &["bootstrap-token", "--skip-token-print"]],
    )?;
    addon.map(|addon| run_phases(node, config, &[&["addon", addon]])).transpose()?;
    if restarts_proxy
        && !kubectl(&["get", "daemonset", "kube-proxy", "--ignore-not-found"])?.stdout.is_empty()
    {
        // It has no readiness probe, so a pod that exits at once would count as ready without the wait.
        let patch = json!({"spec": {"minReadySeconds": 5, "template": {"metadata": {"annotations": {RESTARTED: now().to_string()}}}}});
        kubectl(&["patch", "daemonset", "kube-proxy", "-p", &patch.to_string()])?;
    }
    node.grant_access()
}

pub(super) fn roll_back(node: &LocalNode) -> Result<()> {
    let containers = Containers::of(node)?;
    let was_interrupted = node.systemd.properties("kubelet")?.active_state == "inactive";
    node.systemd.run(&["stop", "kubelet"])?;
    let changed = undo::restore_files(node)?;
    let has_other_settings = changed.iter().any(|path| {
        path.ends_with("containerd/config.toml") || path.ends_with("containerd.service")
    });
    // With some builds of containerd, a restart makes the kubelet restart etcd and the API server.
    if has_other_settings || was_interrupted || undo::may_have_other_runtime(node)? {
        restart_runtime(node)?;
    }
    for (earlier, name) in
        node.disk.read_text(moved_tags(node))?.lines().rev().filter_map(|it| it.split_once(' '))
    {
        containers.ctr(&["images", "tag", "--force", earlier, name])?;
    }
    undo::restart_workloads(node)?;
    let pods = ["etcd"].into_iter().chain(CONTROL_PLANE_PODS);
    let pods = pods.filter(|pod| changed.contains(&manifest(node, pod)));
    let pods: Vec<_> = pods.map(ContainerName::of_control_plane).collect();
    let old = containers.list(&pods)?;
    node.systemd.restart("kubelet")?;
    pods.iter().try_for_each(|pod| containers.await_new(pod, &old))
}

fn manifest(node: &LocalNode, pod: &str) -> PathBuf {
    format!("{}/{pod}.yaml", node.kubelet.static_pods).into()
}

/// Has a line for each tag that the upgrade moved: the image that had it, and the tag.
fn moved_tags(node: &LocalNode) -> String {
    format!("{}/tags", node.paths.undo())
}

/// By digest, as a tag that is here may be another image's.
fn pull(node: &LocalNode, images: &[(String, Digest)]) -> Result<()> {
    let containers = Containers::of(node)?;
    for (name, digest) in images {
        let listed = containers.ctr(&["images", "ls", &format!(r#"name=="{name}""#)])?;
        let had = listed.split_whitespace().find_map(|word| word.parse::<Digest>().ok());
        if had == Some(*digest) {
            continue;
        }
        let repository = name.rsplit_once(':').map_or(name.as_str(), |(repository, _)| repository);
        let wanted = format!("{repository}@{digest}");
        containers.pull(&wanted, PULL_TIMEOUT)?;
        if let Some(earlier) = had.map(|had| format!("{repository}@{had}")) {
            containers.ctr(&["images", "tag", "--force", name, &earlier])?;
            let tags = node.disk.read_text(moved_tags(node))? + &format!("{earlier} {name}\n");
            node.disk.write(moved_tags(node), tags.as_bytes(), 0o600)?;
        }
        containers.ctr(&["images", "tag", "--force", &wanted, name])?;
    }
    Ok(())
}

/// Has `phase` write its manifest again, and waits for the container that runs it.
fn replace_pod(node: &LocalNode, new: &Replacement, pod: &str, phase: &[&str]) -> Result<()> {
    let (containers, name) = (Containers::of(node)?, ContainerName::of_control_plane(pod));
    let (old, had) =
        (containers.list(std::slice::from_ref(&name))?, node.disk.read(manifest(node, pod))?);
    run_phases(node, &new.config, &[phase])?;
    node.disk.sync(manifest(node, pod))?;
    match (node.disk.read(manifest(node, pod))? == had, new.cause) {
        (true, Cause::Settings) => return Ok(()),
        (true, Cause::Release) => containers.stop(&old)?,
        (false, _) => {}
    }
    containers.await_new(&name, &old)
}
