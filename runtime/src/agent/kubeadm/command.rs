//! Handing kubeadm its configuration.

use std::time::Duration;

use sealift_image::{Context, Error, Result};
use serde_json::Value;

use crate::agent::node::{LocalNode, with_secret_file};

pub(super) const CONFIG: &str = "/etc/sealift/kubeadm.yaml";
pub(super) const PULL_TIMEOUT: Duration = Duration::from_secs(3600);
/// etcd aside.
pub(super) const CONTROL_PLANE_PODS: [&str; 3] =
    ["kube-apiserver", "kube-controller-manager", "kube-scheduler"];

/// Runs each of `phases` of `kubeadm init`.
pub(super) fn run_phases(node: &LocalNode, config: &str, phases: &[&[&str]]) -> Result<()> {
    with_secret_file(node.disk, CONFIG, config, || {
        phases.iter().try_for_each(|phase| {
            node.run("kubeadm", &[&["init", "phase"], *phase, &["--config", CONFIG]].concat())
        })
    })
}

/// `config`, whose documents are each one line of JSON, with another directory of certificates.
pub(super) fn with_certificates_in(directory: &str, config: &str) -> Result<String> {
    let (mut text, mut is_set) = (String::new(), false);
    for line in config.lines().filter(|line| *line != "---") {
        let mut document: Value =
            serde_json::from_str(line).context("kubeadm's configuration is damaged")?;
        if document["kind"] == "ClusterConfiguration" {
            (document["certificatesDir"], is_set) = (directory.into(), true);
        }
        text += &format!("---\n{document}\n");
    }
    is_set
        .then_some(text)
        .ok_or_else(|| Error::damaged("kubeadm's configuration has no ClusterConfiguration"))
}
