//! What makes up one platform's image, and writing a new one.

use std::collections::BTreeMap;

use crate::label::{LABEL, Label};
use crate::layer::Layer;
use crate::oci::{self, Config, Descriptor, Manifest, RootFs, Settings};
use crate::{Description, Platform, Result, Transaction};

/// All that makes up an image.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct ImageContent {
    pub platform: Platform,
    pub layers: Vec<Layer>,
    pub env: BTreeMap<String, String>,
    pub labels: BTreeMap<String, String>,
    pub annotations: BTreeMap<String, String>,
    pub description: Description,
}

impl ImageContent {
    pub fn empty(platform: Platform) -> Self {
        Self {
            platform,
            layers: Vec::new(),
            env: BTreeMap::new(),
            labels: BTreeMap::new(),
            annotations: BTreeMap::new(),
            description: Description::default(),
        }
    }

    /// Writes the config and the manifest, and gives the manifest.
    pub fn write(&self, transaction: &Transaction) -> Result<Descriptor> {
        let indexes = self.layers.iter().filter_map(|layer| Some((layer.diff_id, layer.index?)));
        let label = oci::to_bytes(&Label::new(self.description.clone(), indexes.collect()))?;
        let mut labels = self.labels.clone();
        labels.insert(LABEL.into(), String::from_utf8_lossy(&label).into_owned());
        let env = self.env.iter().map(|(name, value)| format!("{name}={value}")).collect();
        let diff_ids = self.layers.iter().map(|layer| layer.diff_id).collect();
        let config = Config {
            platform: self.platform.clone(),
            config: Settings { env, labels, ..Settings::default() },
            rootfs: RootFs { kind: "layers".into(), diff_ids },
        };
        let manifest = Manifest {
            schema_version: 2,
            media_type: Some(oci::MANIFEST.into()),
            config: transaction.add_bytes(oci::CONFIG, &oci::to_bytes(&config)?)?,
            layers: self.layers.iter().map(|layer| layer.blob.clone()).collect(),
            annotations: self.annotations.clone(),
        };
        let written = transaction.add_bytes(oci::MANIFEST, &oci::to_bytes(&manifest)?)?;
        Ok(Descriptor { platform: Some(self.platform.clone()), ..written })
    }
}
