//! Marking a host as a member, after noting what it has that is not sealift's to remove.

use std::path::Path;

use sealift_disk::Disk;
use sealift_image::Result;
use serde::{Deserialize, Serialize};

use super::cluster_directory;
use super::path_list::{DIRECTORIES, FOUND, PREPARED, files_below, kubernetes_files};
use crate::state::format;
use crate::state::paths::{JOINED, RECEIPT, STATE};
use crate::state::receipt::Receipt;

#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Claim {
    pub(crate) receipt: Receipt,
    /// Those that the distribution will write in, and empty when the host leaves.
    pub(crate) directories: Vec<String>,
    /// The components of a host that is a Node already.
    pub(crate) adopted: Option<String>,
}

impl Claim {
    pub(super) fn run(&self, disk: &Disk) -> Result<()> {
        let paths = self.receipt.paths();
        let mut found = cluster_directory::inventory(disk, &paths)?;
        let mut missing = disk.missing_directories(&*self.receipt.data_root)?;
        for directory in &self.directories {
            let absent = disk.missing_directories(directory)?;
            if absent.is_empty() {
                let is_settings = directory.starts_with("/etc/");
                let directory = disk.resolve(directory)?;
                // Certificates that the user brought share directories with those made later.
                found.extend(match is_settings {
                    true => files_below(disk, &[&directory.to_string_lossy()])?,
                    false => disk.list(directory)?.into_iter().map(|(path, _)| path).collect(),
                });
            }
            missing.extend(absent);
        }
        if self.adopted.is_some() {
            // What kubeadm does not make again is the user's: an audit policy, an encryption key.
            let has_etcd = disk.exists("/etc/kubernetes/manifests/etcd.yaml")?;
            found.extend(
                kubernetes_files(disk)?.into_iter().filter(|it| !is_kubeadms(it, has_etcd)),
            );
        }
        disk.create_directories(STATE, 0o700)?;
        disk.set_permissions(disk.resolve(STATE)?, 0o700, None)?;
        DIRECTORIES.add(disk, missing)?;
        FOUND.write(disk, &found)?;
        if let Some(components) = &self.adopted {
            PREPARED.write(disk, &[])?;
            disk.write(JOINED, format!("{components}\n").as_bytes(), 0o644)?;
        }
        disk.write(RECEIPT, &format::to_json(&self.receipt)?, 0o600).map(drop)
    }
}

fn is_kubeadms(path: &Path, has_etcd: bool) -> bool {
    let Some(path) = path.strip_prefix("/etc/kubernetes").ok().and_then(Path::to_str) else {
        return false;
    };
    match path.rsplit_once('.').unwrap_or((path, "")) {
        (
            "admin" | "super-admin" | "kubelet" | "bootstrap-kubelet" | "controller-manager"
            | "scheduler",
            "conf",
        ) => true,
        (
            "manifests/etcd"
            | "manifests/kube-apiserver"
            | "manifests/kube-controller-manager"
            | "manifests/kube-scheduler",
            "yaml",
        ) => true,
        (
            "pki/ca"
            | "pki/sa"
            | "pki/apiserver"
            | "pki/apiserver-kubelet-client"
            | "pki/front-proxy-ca"
            | "pki/front-proxy-client",
            _,
        ) => true,
        ("pki/apiserver-etcd-client", _) => has_etcd,
        _ => path.starts_with("tmp/") || (has_etcd && path.starts_with("pki/etcd/")),
    }
}
