//! The one setting that each simulated component has, as a user writes it and as kubeadm reads it.

use std::collections::BTreeMap;

use semver::Version;
use serde_json::{Value, json};

use super::images::{BROKEN_POD, etcd_of};
use crate::kube::version;

/// A component with this setting never starts.
pub(super) const BAD: &str = "bad";

pub(super) const ETCD: &str = "etcd";
pub(super) const API_SERVER: &str = "kube-apiserver";

#[derive(Debug, Clone, Default, PartialEq)]
pub(super) struct Values {
    pub(super) api_server: Option<String>,
    pub(super) etcd: Option<String>,
    pub(super) kubelet: Option<String>,
    pub(super) proxy: Option<String>,
}

impl Values {
    /// From kubeadm's documents, by kind.
    pub(super) fn of(documents: &BTreeMap<String, Value>) -> Self {
        let at = |kind, pointer| Some(documents.get(kind)?.pointer(pointer)?.as_str()?.into());
        Self {
            api_server: at("ClusterConfiguration", "/apiServer/extraArgs/0/value"),
            etcd: at("ClusterConfiguration", "/etcd/local/extraArgs/0/value"),
            kubelet: at("KubeletConfiguration", "/syncFrequency"),
            proxy: at("KubeProxyConfiguration", "/configSyncPeriod"),
        }
    }

    pub(super) fn has_bad(&self) -> bool {
        [&self.api_server, &self.etcd, &self.kubelet, &self.proxy]
            .iter()
            .any(|it| it.as_deref() == Some(BAD))
    }

    pub(super) fn documents(&self) -> BTreeMap<String, Value> {
        let flag = |value| json!({"extraArgs": [{"name": "v", "value": value}]});
        let mut cluster = json!({});
        self.api_server.iter().for_each(|it| cluster["apiServer"] = flag(it));
        self.etcd.iter().for_each(|it| cluster["etcd"]["local"] = flag(it));
        let all = [
            Some(("ClusterConfiguration", cluster)),
            self.kubelet.as_ref().map(|it| ("KubeletConfiguration", json!({"syncFrequency": it}))),
            self.proxy
                .as_ref()
                .map(|it| ("KubeProxyConfiguration", json!({"configSyncPeriod": it}))),
        ];
        all.into_iter().flatten().map(|(kind, document)| (kind.into(), document)).collect()
    }
}

/// A component, as it runs or as its manifest would start it.
#[derive(Debug, Clone, PartialEq)]
pub(super) struct Process {
    pub(super) version: Version,
    pub(super) setting: Option<String>,
}

impl Process {
    pub(super) fn works(&self) -> bool {
        self.version.patch != BROKEN_POD && self.setting.as_deref() != Some(BAD)
    }
}

/// What kubeadm is given, and what it keeps in the cluster for hosts that join.
#[derive(Debug, Clone, PartialEq)]
pub(super) struct Config {
    pub(super) kubernetes: Version,
    pub(super) etcd: Version,
    pub(super) values: Values,
}

impl Config {
    pub(super) fn of_image(kubernetes: &Version, values: Values) -> Self {
        Self { kubernetes: kubernetes.clone(), etcd: etcd_of(kubernetes), values }
    }

    pub(super) fn parse(text: &str) -> Self {
        let documents = text.split("---\n").skip(1).map(|it| serde_json::from_str(it).unwrap());
        let documents: BTreeMap<String, Value> =
            documents.map(|it: Value| (it["kind"].as_str().unwrap().into(), it)).collect();
        let version = |pointer| {
            let text = documents["ClusterConfiguration"].pointer(pointer)?.as_str()?;
            version::parse(text)
        };
        Self {
            kubernetes: version("/kubernetesVersion").unwrap(),
            etcd: version("/etcd/local/imageTag").unwrap(),
            values: Values::of(&documents),
        }
    }

    pub(super) fn process(&self, name: &str) -> Process {
        let (version, setting) = match name {
            ETCD => (&self.etcd, &self.values.etcd),
            API_SERVER => (&self.kubernetes, &self.values.api_server),
            "kubelet" => (&self.kubernetes, &self.values.kubelet),
            "kube-proxy" => (&self.kubernetes, &self.values.proxy),
            _ => (&self.kubernetes, &None),
        };
        Process { version: version.clone(), setting: setting.clone() }
    }
}
