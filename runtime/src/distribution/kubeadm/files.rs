//! The files that flags of the control plane name: mounting the Clusterfile's into its pods, and
//! checking that the others are there.

use sealift_image::Digest;
use serde_json::{Value, json};

use super::Kubeadm;
use crate::distribution::NodeHost;
use crate::host::finding::Finding;
use crate::spec::kubeadm::{CONTROL_PLANE_KEYS, files_in, is_input_file, is_kubeadms, on_host};
use crate::state::hooks;

/// kubeadm mounts these into the API server and the controller manager.
const CERTIFICATES: [&str; 6] = [
    "/etc/kubernetes/pki",
    "/etc/ssl/certs",
    "/etc/pki",
    "/etc/ca-certificates",
    "/usr/share/ca-certificates",
    "/usr/local/share/ca-certificates",
];

/// A flag that names a file which neither kubeadm nor sealift writes.
struct FlagFile<'a> {
    pod: &'static str,
    flag: &'a str,
    path: &'a str,
    /// `None` if no volume brings it into the pod.
    on_host: Option<String>,
}

impl Kubeadm {
    /// The user's `extraVolumes` below `key`, each a path in the pod and the host's.
    fn volumes(&self, key: &str) -> impl Iterator<Item = (&str, &str)> {
        let listed = self.given("ClusterConfiguration", &format!("/{key}/extraVolumes")).as_array();
        listed
            .into_iter()
            .flatten()
            .filter_map(|it| it["mountPath"].as_str().zip(it["hostPath"].as_str()))
    }

    /// Those that sealift places, each a path and its content.
    pub(super) fn files(&self) -> impl Iterator<Item = (&str, &str)> {
        files_in(&self.documents)
    }

    fn is_placed(&self, path: &str) -> bool {
        self.files().any(|(placed, _)| placed == path)
    }

    fn names_file(&self, key: &str, path: &str) -> bool {
        let leads_to_it = |value: &str| {
            value == path || on_host(value, self.volumes(key)).is_some_and(|it| it == path)
        };
        self.flags(key).any(|(_, value)| leads_to_it(value))
    }

    /// A file goes to the pods whose flags name it, or else to the API server, whose files may
    /// name others. Its volume is named after its content, so a change restarts just those pods.
    pub(super) fn mount_files(&self, document: &mut Value) {
        for (path, content) in self.files() {
            let digest = Digest::of(format!("{path} {content}").as_bytes()).short();
            let mut keys: Vec<&str> = CONTROL_PLANE_KEYS.map(|(_, key)| key).into();
            keys.retain(|key| self.names_file(key, path));
            keys.extend(keys.is_empty().then_some("apiServer"));
            for key in keys {
                let mut volumes =
                    document[key]["extraVolumes"].as_array().cloned().unwrap_or_default();
                match volumes.iter_mut().find(|volume| volume["mountPath"] == path) {
                    Some(own) => own["name"] = format!("file-{digest}").into(),
                    None => volumes.push(json!({
                        "name": format!("file-{digest}"), "hostPath": path, "mountPath": path, "readOnly": true, "pathType": "File",
                    })),
                }
                document[key]["extraVolumes"] = volumes.into();
            }
        }
    }

    fn flag_files(&self) -> Vec<FlagFile<'_>> {
        let mut files = Vec::new();
        // Such a base's scripts bring files of their own.
        for (pod, key) in
            CONTROL_PLANE_KEYS.into_iter().filter(|_| self.kubernetes.legacy_base.is_none())
        {
            for (flag, path) in self.flags(key).filter(|(flag, path)| is_input_file(flag, path)) {
                let usual =
                    CERTIFICATES.into_iter().filter(|_| key != "scheduler").map(|it| (it, it));
                let on_host = on_host(path, self.volumes(key).chain(usual));
                let is_ours = |it: &str| {
                    self.is_placed(it)
                        || is_kubeadms(it)
                        || it.starts_with(&self.profile.paths.root)
                };
                if !self.is_placed(path) && !is_ours(on_host.as_deref().unwrap_or(path)) {
                    files.push(FlagFile { pod, flag, path, on_host });
                }
            }
        }
        files
    }

    /// Those that the user has put on the control-plane hosts.
    pub(super) fn users_files(&self) -> Vec<String> {
        self.flag_files().into_iter().filter_map(|file| file.on_host).collect()
    }

    /// The client certificates of an external etcd that sealift does not place, each with its key.
    pub(super) fn etcd_files(&self) -> impl Iterator<Item = (&'static str, &str)> {
        let etcd = self.given("ClusterConfiguration", "/etcd/external");
        let named = ["caFile", "certFile", "keyFile"].map(|key| Some((key, etcd[key].as_str()?)));
        named.into_iter().flatten().filter(|(_, path)| !path.is_empty() && !self.is_placed(path))
    }

    /// Only the first control-plane host needs them: kubeadm copies them to the others.
    pub(super) fn check_etcd_files(&self, host: NodeHost) -> Vec<Finding> {
        let is_first = !self.kubernetes.established
            && self.record.masters().next().is_some_and(|it| it.address == host.spec.address);
        let may_come = hooks::may_prepare(&self.record, host.spec);
        let finding = if may_come { Finding::warning } else { Finding::error };
        let missing = self
            .etcd_files()
            .filter(|(_, path)| is_first && host.facts.missing_files.iter().any(|it| it == path));
        let finding = |(key, path)| {
            let problem = format!("etcd.external.{key} names {path}, which the host does not have");
            finding("files", problem, "copy it to this host")
        };
        missing.map(finding).collect()
    }

    pub(super) fn check_flag_files(&self, host: NodeHost) -> Vec<Finding> {
        // A snapshot brings them along, and a hook may put them on a new host.
        let may_come = !host.facts.joined && hooks::may_prepare(&self.record, host.spec);
        let finding = if may_come { Finding::warning } else { Finding::error };
        let check = |FlagFile { pod, flag, path, on_host }| {
            let problem = match on_host {
                None if self.has_patches() => return None,
                None => {
                    format!("--{flag} of {pod} names {path}, which is not mounted into that pod")
                }
                Some(_) if self.record.restoring.is_some() => return None,
                // One that sealift placed earlier is about to be removed.
                Some(file)
                    if host.facts.missing_files.contains(&file)
                        || host.facts.files.contains_key(&file) =>
                {
                    format!("--{flag} of {pod} names {file}, which the host would not have")
                }
                Some(_) => return None,
            };
            Some(finding(
                "files",
                problem,
                "list it in a ControlPlaneFiles document in the Clusterfile, which places and mounts it",
            ))
        };
        self.flag_files().into_iter().filter(|_| host.spec.is_master()).filter_map(check).collect()
    }
}
