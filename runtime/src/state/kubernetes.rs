//! What the record keeps of the cluster's Kubernetes.

use std::collections::{BTreeMap, BTreeSet};

use sealift_image::{Digest, Reference};
use sealift_transfer::HostAddress;
use serde::{Deserialize, Serialize};

use super::components::{ComponentDigests, SettingsDigests};
use super::legacy::LegacyBase;
use super::pki::MirrorKeys;

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct Kubernetes {
    pub(crate) distribution: String,
    pub(crate) version: semver::Version,
    /// The base's container images, among which the distribution finds its own.
    pub(crate) bundled: BTreeMap<Reference, Digest>,
    #[serde(rename = "parts")]
    pub(crate) components: ComponentDigests,
    /// The digest of the add-ons and configuration that the cluster has been given. Empty
    /// while they are being changed.
    pub(crate) published: String,
    /// The host that the cluster was started on.
    pub(crate) founder: Option<HostAddress>,
    /// Names that were added to the API servers' certificates.
    pub(crate) api_names: BTreeSet<String>,
    /// Those of all the cluster's images.
    pub(crate) container_images: BTreeMap<Reference, Digest>,
    /// Whether sealift connects the pods, as no application does.
    pub(crate) own_network: bool,
    /// Whether an application is the pod network.
    pub(crate) launches_network: bool,
    /// Set once the first control plane was up. From then on there is data to lose, and
    /// the cluster is never started afresh.
    pub(crate) established: bool,
    pub(crate) mirror_keys: MirrorKeys,
    /// Set where the base installs itself by scripts.
    #[serde(rename = "contract")]
    pub(crate) legacy_base: Option<LegacyBase>,
    /// Set where sealift did not make the cluster.
    pub(crate) adoption: Option<Adoption>,
    /// kubeadm's documents as `adopt` found them, once a Clusterfile's have been laid over them.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) adopted_documents: Option<BTreeMap<String, serde_json::Value>>,
    /// Of the settings that it was installed with, once they have changed.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) first_settings: Option<SettingsDigests>,
    /// The one that it had before its first upgrade to another minor version.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) first_version: Option<semver::Version>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub(crate) enum Adoption {
    Begun,
    Done,
}

impl Kubernetes {
    /// A cluster that is yet to be started.
    pub(crate) fn new(
        distribution: &str,
        version: semver::Version,
        mirror_keys: MirrorKeys,
    ) -> Self {
        Self {
            distribution: distribution.into(),
            version,
            bundled: BTreeMap::new(),
            components: ComponentDigests::default(),
            published: String::new(),
            founder: None,
            api_names: BTreeSet::new(),
            container_images: BTreeMap::new(),
            own_network: true,
            launches_network: false,
            established: false,
            mirror_keys,
            legacy_base: None,
            adoption: None,
            adopted_documents: None,
            first_settings: None,
            first_version: None,
        }
    }

    /// Those that the container images are named after.
    pub(crate) fn registries(&self) -> BTreeSet<&str> {
        self.container_images.keys().map(Reference::registry).collect()
    }
}
