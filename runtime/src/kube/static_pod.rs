//! What sealift reads of the manifest of a control-plane pod.

use semver::Version;
use serde::Deserialize;

use super::version;
use crate::spec::kubeadm::{is_input_file, is_kubeadms, on_host};

#[derive(Debug, Clone, Default, PartialEq, Deserialize)]
#[serde(default)]
pub(crate) struct StaticPod {
    spec: Spec,
}

#[derive(Debug, Clone, Default, PartialEq, Deserialize)]
#[serde(default)]
struct Spec {
    containers: Vec<Container>,
    volumes: Vec<Volume>,
}

#[derive(Debug, Clone, Default, PartialEq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Container {
    image: String,
    command: Vec<String>,
    volume_mounts: Vec<Mount>,
}

#[derive(Debug, Clone, Default, PartialEq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Mount {
    name: String,
    mount_path: String,
}

#[derive(Debug, Clone, Default, PartialEq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Volume {
    name: String,
    host_path: Option<HostPath>,
}

#[derive(Debug, Clone, PartialEq, Deserialize)]
struct HostPath {
    path: String,
}

impl StaticPod {
    pub(crate) fn parse(manifest: &[u8]) -> Option<Self> {
        serde_saphyr::from_slice::<Self>(manifest).ok().filter(|it| !it.spec.containers.is_empty())
    }

    /// By its image's tag.
    pub(crate) fn version(&self) -> Option<Version> {
        let image = &self.spec.containers.first()?.image;
        version::parse(image.split('@').next()?.rsplit_once(':')?.1)
    }

    /// Each a name and a value.
    pub(crate) fn flags(&self) -> impl Iterator<Item = (&str, &str)> {
        let words = self.spec.containers.iter().take(1).flat_map(|container| &container.command);
        words.filter_map(|word| word.strip_prefix("--")?.split_once('='))
    }

    /// The user's files that its flags name, by their paths on the host.
    pub(crate) fn input_files(&self) -> Vec<String> {
        let mounts = || {
            let mounts = self.spec.containers.iter().take(1).flat_map(|it| &it.volume_mounts);
            mounts.filter_map(|mount| {
                let volume = self.spec.volumes.iter().find(|volume| volume.name == mount.name)?;
                Some((mount.mount_path.as_str(), volume.host_path.as_ref()?.path.as_str()))
            })
        };
        let named = self.flags().filter(|(flag, value)| is_input_file(flag, value));
        named
            .filter_map(|(_, path)| on_host(path, mounts()))
            .filter(|path| !is_kubeadms(path))
            .collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_flags_file_is_found_through_its_volume() {
        let manifest = "
spec:
  containers:
  - image: registry.k8s.io/kube-apiserver:v1.34.3
    command:
    - kube-apiserver
    - --client-ca-file=/etc/kubernetes/pki/ca.crt
    - --encryption-provider-config=/keys/secrets.yaml
    - --audit-log-path=/keys/audit.log
    volumeMounts:
    - {name: certs, mountPath: /etc/kubernetes/pki}
    - {name: keys, mountPath: /keys}
  volumes:
  - {name: certs, hostPath: {path: /etc/kubernetes/pki}}
  - {name: keys, hostPath: {path: /srv/keys/}}
";
        let pod = StaticPod::parse(manifest.as_bytes()).unwrap();
        assert_eq!(pod.input_files(), ["/srv/keys/secrets.yaml"]);
        assert_eq!(pod.version(), Some(Version::new(1, 34, 3)));
    }
}
