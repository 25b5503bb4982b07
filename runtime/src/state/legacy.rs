//! What the record keeps of a base image of sealer's or sealos's.

use std::collections::BTreeMap;
use std::fmt;

use sealift_image::foreign::Maker;
use serde::{Deserialize, Serialize};

use crate::spec::names::HostPath;

/// The names under which their registries answer by default.
pub(crate) const LEGACY_REGISTRIES: [&str; 2] = ["sea.hub:5000", "sealos.hub:5000"];

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct LegacyBase {
    pub(crate) maker: Maker,
    /// `containerd`, `docker` or `crio`.
    pub(crate) runtime: String,
    pub(crate) socket: HostPath,
    /// The image's own documents, which lie under the Clusterfile's.
    pub(crate) kubeadm: BTreeMap<String, serde_json::Value>,
    pub(crate) has_etcdctl: bool,
    #[serde(rename = "hub")]
    pub(crate) registry: LegacyRegistry,
}

/// The registry that the scripts start on each control-plane host.
#[derive(Clone, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct LegacyRegistry {
    pub(crate) domain: String,
    pub(crate) port: u16,
    pub(crate) login: Option<(String, String)>,
    /// A certificate and its key, in PEM. `None` for plain HTTP.
    pub(crate) keys: Option<(String, String)>,
}

impl fmt::Debug for LegacyRegistry {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.address())
    }
}

impl LegacyRegistry {
    pub(crate) fn address(&self) -> String {
        format!("{}:{}", self.domain, self.port)
    }
}
