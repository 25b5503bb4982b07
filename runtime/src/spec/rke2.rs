//! What a site may say about RKE2.

use std::fmt;

use serde::{Deserialize, Serialize};

/// RKE2's own files, as far as a site writes them. Their values count as secrets.
#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Rke2Settings {
    /// `config.yaml` on every host, and what servers and agents have over that.
    pub config: serde_json::Map<String, serde_json::Value>,
    pub server: serde_json::Map<String, serde_json::Value>,
    pub agent: serde_json::Map<String, serde_json::Value>,
    /// `registries.yaml`.
    pub registries: serde_json::Map<String, serde_json::Value>,
}

impl fmt::Debug for Rke2Settings {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_set()
            .entries([&self.config, &self.server, &self.agent].into_iter().flat_map(|it| it.keys()))
            .finish()
    }
}

const TOKENS: &str =
    "the tokens are made for each cluster, and lie in /var/lib/rancher/rke2/server";

/// Keys of `config.yaml` that a site may not set, each with what to do.
pub(crate) const DECIDED: [(&str, &str); 11] = [
    ("token", TOKENS),
    ("token-file", TOKENS),
    ("agent-token", TOKENS),
    ("agent-token-file", TOKENS),
    ("server", "each host finds a server that is up; give a balancer's name as tls-san"),
    ("node-name", "give the host a name in the Cluster"),
    ("with-node-id", "give the host a name in the Cluster"),
    ("node-ip", "give the host a nodeIP in the Cluster"),
    ("data-dir", "mount the disk at /var/lib/rancher"),
    ("private-registry", "write that file's content under registries"),
    ("datastore-endpoint", "the cluster runs on RKE2's own etcd"),
];
