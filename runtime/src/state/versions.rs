//! What a cluster runs, in the names and digests that the store has for it.

use std::fmt;

use sealift_image::{Digest, Reference};
use serde::Serialize;

use super::record::Record;

#[derive(Debug, Clone, PartialEq, Eq, Serialize)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct Versions {
    /// The base first.
    pub images: Vec<ImageVersion>,
    pub kubernetes_version: Option<String>,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct ImageVersion {
    pub name: Reference,
    pub digest: Digest,
}

impl Versions {
    /// Those that it had before an unfinished upgrade, which has saved the new ones already.
    pub(crate) fn settled(record: &Record) -> Self {
        let unfinished = record.previous.as_ref().filter(|it| !it.phase.is_finished());
        Self::of(unfinished.map_or(record, |it| &it.record))
    }

    pub(crate) fn of(record: &Record) -> Self {
        let images = record
            .images
            .iter()
            .map(|it| ImageVersion { name: it.name.clone(), digest: it.digest });
        let kubernetes_version = record.kubernetes.as_ref().map(|it| format!("v{}", it.version));
        Self { images: images.collect(), kubernetes_version }
    }
}

impl fmt::Display for Versions {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let images = self.images.iter().map(|it| format!("{} ({})", it.name, it.digest.short()));
        let kubernetes = self.kubernetes_version.iter().map(|it| format!("Kubernetes {it}"));
        f.write_str(&images.chain(kubernetes).collect::<Vec<_>>().join(", "))
    }
}
