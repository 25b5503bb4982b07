//! `sealift.json`: what a bundle holds besides its OCI layout.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::members::Members;
use super::update::{RELOCATED_SINCE, Update};
use crate::oci::{self, Descriptor, Index};
use crate::{Digest, Error, Result};

pub(super) const FILE: &str = "sealift.json";
const VERSION: u32 = RELOCATED_SINCE;

#[derive(Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub(super) struct Contents {
    /// The lowest that holds the bundle.
    pub(super) version: u32,
    /// Repeats `index.json`, which no digest covers, so that damage to either shows.
    images: Vec<Descriptor>,
    /// By the digest that they sign. They stay out of `index.json`, since other tools refuse
    /// to choose among several entries there.
    pub(super) signatures: BTreeMap<Digest, Vec<Descriptor>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(super) update: Option<Update>,
}

impl Contents {
    pub(super) fn new(index: &Index) -> Self {
        Self {
            version: 1,
            images: index.manifests.clone(),
            signatures: BTreeMap::new(),
            update: None,
        }
    }

    pub(super) fn read(members: &Members) -> Result<Option<Self>> {
        let bytes = members.get(FILE).map(|_| members.read(FILE)).transpose()?;
        bytes.map(|bytes| oci::parse_versioned(&bytes, "the bundle", VERSION)).transpose()
    }

    /// Another tool may have added images to the layout since.
    pub(super) fn check(&self, index: &Index) -> Result<()> {
        if !self.images.iter().all(|image| index.manifests.contains(image)) {
            return Err(Error::damaged(format!("index.json and {FILE} list different images")));
        }
        Ok(())
    }
}
