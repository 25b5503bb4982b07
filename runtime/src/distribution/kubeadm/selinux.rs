//! The control plane on a host that confines its containers.

use serde_json::{Value, json};

use super::Kubeadm;
use crate::distribution::NodeHost;
use crate::host::config::HostConfig;

const PATCHES: &str = "/etc/sealift/patches";
const PODS: [&str; 4] = ["etcd", "kube-apiserver", "kube-controller-manager", "kube-scheduler"];

fn is_patched(host: NodeHost) -> bool {
    host.spec.is_master() && host.spec.confines_containers
}

impl Kubeadm {
    /// kubeadm reads one directory of patches, so ours lie among the user's.
    fn patch_directory(&self, kind: &str) -> &str {
        self.given(kind, "/patches/directory").as_str().unwrap_or(PATCHES).trim_end_matches('/')
    }

    pub(super) fn name_patches(&self, kind: &str, host: NodeHost, document: &mut Value) {
        if is_patched(host) {
            document["patches"]["directory"] = self.patch_directory(kind).into();
        }
    }

    /// These pods hold the cluster's keys, and run as `spc_t`. To confine them, those keys would
    /// need a label that every other container may read too.
    pub(super) fn add_patches(&self, host: NodeHost, setup: &mut HostConfig) {
        let mut directories =
            ["InitConfiguration", "JoinConfiguration"].map(|it| self.patch_directory(it)).to_vec();
        directories.dedup();
        let patch = json!({"spec": {"securityContext": {"seLinuxOptions": {"type": "spc_t"}}}});
        for directory in directories.into_iter().filter(|_| is_patched(host)) {
            for pod in PODS {
                let content = format!("# Written by sealift.\n{patch}\n");
                setup.file(&format!("{directory}/{pod}-sealift+strategic.yaml"), content, None);
            }
        }
    }
}
