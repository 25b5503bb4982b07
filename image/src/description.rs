//! What a cluster image says of itself: applications, launch order and container images.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use crate::oci::Descriptor;
use crate::{Input, Reference, TreePath};

/// The label by which a base image says what installs its Kubernetes: `kubeadm`.
pub const DISTRIBUTION_LABEL: &str = "io.sealift.distribution";
/// The label that gives a base image's Kubernetes version: `v1.34.3`.
pub const KUBERNETES_VERSION_LABEL: &str = "io.sealift.kubernetes-version";
/// The folder in an image's tree that holds its container images, as an OCI layout.
pub const CONTAINER_IMAGES: &str = "container-images";

#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct Description {
    pub applications: Vec<Application>,
    /// What starts once the cluster is up, in order.
    pub launch: Vec<Launch>,
    pub container_images: Vec<ContainerImage>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub packages: Vec<PackageSet>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub host_parts: Vec<HostPart>,
    /// What the site must supply.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub inputs: Vec<Input>,
    /// What a host must pass before it gets the image.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub preflight_checks: Vec<Diagnostic>,
    /// What a support bundle takes the output of.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub collectors: Vec<Diagnostic>,
}

/// Shell text of the vendor's that looks at a host, and changes nothing.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Diagnostic {
    pub name: String,
    pub command: String,
    /// If empty, a check runs on every host, and a collector on one control-plane host.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub roles: Vec<String>,
    /// Whether a host that fails the check only draws a warning.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub warn: bool,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Application {
    pub name: String,
    pub folder: TreePath,
    /// How to launch it, in order.
    pub actions: Vec<Action>,
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub env: BTreeMap<String, String>,
    /// For its chart and for objects that name none, unless the site says otherwise.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub namespace: Option<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub provides: Option<Capability>,
}

/// One part of launching an application. Paths start at the top of the image's tree.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Action {
    /// Apply a file of Kubernetes objects.
    Manifest(TreePath),
    /// Install a Helm chart, a folder or an archive, under the application's name.
    Chart(TreePath),
    /// Run a file with bash, in the application's folder.
    Script(TreePath),
    /// Run shell text in the application's folder.
    Command(String),
}

/// A part of the cluster itself that an application supplies.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Capability {
    Cni,
    Csi,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Launch {
    /// An application, by name.
    Application(String),
    /// Shell text, run at the top of the image's tree.
    Command(String),
}

/// A bundled container image. Its blobs lie under [`CONTAINER_IMAGES`].
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct ContainerImage {
    pub name: Reference,
    /// Its manifest or index.
    pub manifest: Descriptor,
    /// Why it is here, for people: `manifests/web.yaml`.
    #[serde(default)]
    pub reasons: Vec<String>,
}

/// A repository of OS packages in the image's tree.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct PackageSet {
    /// The hosts that it is for, by `ID:VERSION_ID` of their os-release: `debian:12`.
    pub systems: Vec<String>,
    pub format: PackageFormat,
    pub folder: TreePath,
    /// The packages to install. The others are there as what these may depend on.
    pub install: Vec<String>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum PackageFormat {
    Deb,
    Rpm,
}

impl PackageSet {
    /// `rocky:9` serves 9.4 too, and `debian` alone serves any release.
    pub fn serves(&self, id: &str, version: &str) -> bool {
        let host = format!("{id}:{version}").to_lowercase();
        let rests =
            self.systems.iter().filter_map(|system| Some((system, host.strip_prefix(system)?)));
        rests.into_iter().any(|(system, rest)| {
            rest.is_empty() || rest.starts_with(if system.contains(':') { '.' } else { ':' })
        })
    }
}

/// Something that runs on the hosts themselves, and is no object in the cluster.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct HostPart {
    pub name: String,
    pub kind: HostPartKind,
    /// Holds `file` and all that comes with it.
    pub folder: TreePath,
    /// The pod's manifest or the unit. On a host, `{{folder}}` in it becomes the folder's path.
    pub file: TreePath,
    /// The hosts that get it; all, if empty.
    pub roles: Vec<String>,
    /// Whether it waits for the applications, which otherwise wait for it.
    #[serde(default, rename = "afterLaunch", skip_serializing_if = "std::ops::Not::not")]
    pub after_launch: bool,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum HostPartKind {
    StaticPod,
    Service,
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn packages_serve_a_release_and_its_minor_versions_alone() {
        let set = PackageSet {
            systems: vec!["rocky:9".into(), "debian".into()],
            format: PackageFormat::Rpm,
            folder: TreePath::new("a").unwrap(),
            install: Vec::new(),
        };
        assert!(
            set.serves("rocky", "9") && set.serves("Rocky", "9.4") && set.serves("debian", "12")
        );
        assert!(
            !set.serves("rocky", "90") && !set.serves("rhel", "9") && !set.serves("debian2", "")
        );
    }
}
