//! The control plane's container images. kubeadm is told to use those that are bundled,
//! whatever its own defaults are, since nothing else can be pulled.

use sealift_image::{Error, Reference, Result};

use super::Kubeadm;
use crate::state::legacy::LEGACY_REGISTRIES;

pub(super) struct SystemImages {
    /// Where the Kubernetes components are: `registry.k8s.io`.
    pub(super) repository: String,
    pub(super) control_plane: Vec<Reference>,
    pub(super) proxy: Reference,
    pub(super) pause: Reference,
    pub(super) etcd: Option<Reference>,
    pub(super) coredns: Option<Reference>,
}

/// The name without its last component and tag.
pub(super) fn folder_of(image: &Reference) -> String {
    match image.repository().rsplit_once('/') {
        Some((folder, _)) => format!("{}/{folder}", image.registry()),
        None => image.registry().into(),
    }
}

impl Kubeadm {
    pub(super) fn images(&self) -> Result<SystemImages> {
        // A file for sealer or sealos names its registry here, where sealift serves the images' own names.
        let is_own =
            |text: &&str| !LEGACY_REGISTRIES.iter().any(|registry| text.starts_with(registry));
        let given =
            |pointer: &str| self.given("ClusterConfiguration", pointer).as_str().filter(is_own);
        let version = format!("v{}", self.kubernetes.version).replace('+', "_");
        let repository =
            folder_of(self.bundled("kube-apiserver", given("/imageRepository"), Some(&version))?);
        let component = |name| self.bundled(name, Some(&repository), Some(&version)).cloned();
        let control_plane =
            ["kube-apiserver", "kube-controller-manager", "kube-scheduler"].map(component);
        // An application may bring an etcd of its own; the one beside the API server is ours.
        let addon = |name: &str, at: &str| {
            let (folder, tag) =
                (given(&format!("{at}/imageRepository")), given(&format!("{at}/imageTag")));
            let beside = [repository.clone(), format!("{repository}/{name}")];
            let near = beside.iter().find_map(|near| self.bundled(name, Some(near), tag).ok());
            near.filter(|_| folder.is_none())
                .map_or_else(|| self.bundled(name, folder, tag), Ok)
                .cloned()
        };
        let has_dns = self.given("ClusterConfiguration", "/dns/disabled") != true;
        Ok(SystemImages {
            control_plane: control_plane.into_iter().collect::<Result<_>>()?,
            proxy: component("kube-proxy")?,
            pause: addon("pause", "/pause")?,
            etcd: self.has_own_etcd().then(|| addon("etcd", "/etcd/local")).transpose()?,
            coredns: has_dns.then(|| addon("coredns", "/dns")).transpose()?,
            repository,
        })
    }

    fn bundled(&self, name: &str, folder: Option<&str>, tag: Option<&str>) -> Result<&Reference> {
        let fits = |image: &&Reference| {
            image.repository().rsplit('/').next() == Some(name)
                && folder.is_none_or(|folder| folder_of(image) == folder)
                && image.tag().is_some_and(|has| tag.is_none_or(|tag| has == tag))
        };
        self.kubernetes.bundled.keys().find(fits).ok_or_else(|| {
            let folder = folder.map(|folder| format!("{folder}/")).unwrap_or_default();
            let tag = tag.map(|tag| format!(":{tag}")).unwrap_or_default();
            Error::input(format!(
                "the cluster needs {folder}{name}{tag}, which the image does not bundle"
            ))
            .with_help(
                "add it with IMAGE, or take imageRepository and imageTag out of the Clusterfile",
            )
        })
    }
}
