//! What has been launched, and the objects that it made.

use std::collections::BTreeSet;

use sealift_image::Digest;
use serde::{Deserialize, Serialize};

use crate::kube::object::ObjectName;

/// How far an image's launch list has got.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Launched {
    /// Covers the image, the list and the env: a change to any starts the list again.
    pub(crate) inputs: Digest,
    pub(crate) done: usize,
}

/// What an application made in the cluster.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct InstalledApplication {
    pub(crate) slot: String,
    pub(crate) name: String,
    /// From its manifests.
    pub(crate) objects: Vec<ObjectName>,
    pub(crate) chart_objects: Vec<ObjectName>,
    /// Where its Helm release is, if it has one.
    pub(crate) chart_namespace: Option<String>,
    /// The cluster image that its chart was last installed from.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) chart_image: Option<Digest>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) missing: Option<MissingImages>,
}

/// The container images that the last launch from the cluster image `image` failed for want of.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct MissingImages {
    pub(crate) image: Digest,
    pub(crate) names: BTreeSet<String>,
}

impl InstalledApplication {
    pub(crate) fn is(&self, slot: &str, name: &str) -> bool {
        self.slot == slot && self.name == name
    }

    pub(crate) fn all(&self) -> impl Iterator<Item = &ObjectName> {
        self.objects.iter().chain(&self.chart_objects)
    }

    pub(crate) fn has(&self, object: &ObjectName) -> bool {
        self.all().any(|own| own == object)
    }
}
