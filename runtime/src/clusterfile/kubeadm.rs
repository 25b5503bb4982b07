//! kubeadm's documents, brought to the shape of v1beta4. kubeadm itself checks their values,
//! before it changes a host.

use std::collections::BTreeSet;

use sealift_image::Result;
use serde_json::{Value, json};

use super::{Reader, fields, shape};
use crate::spec::kubeadm::{API_NAME, ARGUMENT_LISTS};
use crate::spec::names::HostPath;
use crate::yaml::{Yaml, merge};

pub(super) const KINDS: [&str; 5] = [
    "InitConfiguration",
    "ClusterConfiguration",
    "JoinConfiguration",
    "KubeletConfiguration",
    "KubeProxyConfiguration",
];

fn keys_of(kind: &str) -> Result<Yaml> {
    shape::table(include_str!("kubeadm.yaml"), "kubeadm.yaml")?.require(kind).cloned()
}

impl Reader {
    /// Lays `document` over what the file has said of `kind` so far.
    pub(super) fn kubeadm(&mut self, kind: &str, document: &Yaml) -> Result<()> {
        let is_heading =
            |key: &str| ["apiversion", "kind", "metadata"].contains(&&*key.to_lowercase());
        let mut json = self.shaped(&document.filtered(|key| !is_heading(key))?, &keys_of(kind)?)?;
        for pointer in ARGUMENT_LISTS {
            let Some(arguments) = json.pointer_mut(pointer) else { continue };
            if let Value::Object(map) = arguments {
                *arguments =
                    map.iter().map(|(name, value)| json!({"name": name, "value": value})).collect();
            }
            let items = arguments.as_array_mut().into_iter().flatten();
            for value in items.filter_map(|item| item.get_mut("value")) {
                if value.is_number() || value.is_boolean() {
                    *value = value.to_string().into();
                }
            }
        }
        // `sealos gen` writes this list twice over, which the kubelet refuses.
        if let Some(Value::Array(items)) = json.get_mut("enforceNodeAllocatable") {
            let mut seen = BTreeSet::new();
            items.retain(|item| seen.insert(item.to_string()));
        }
        let endpoint = document.text_at("controlPlaneEndpoint")?.strip_prefix(API_NAME);
        if endpoint.is_some_and(|port| !["", ":6443"].contains(&port)) {
            self.unused(
                document.require("controlPlaneEndpoint")?,
                "this port",
                "the name leads to the API servers' own bindPort",
            );
        }
        let settings = &mut self.file.cluster.settings;
        // sealer's and sealos's name for the API servers, which is no load balancer of the user's.
        if json["controlPlaneEndpoint"]
            .as_str()
            .is_some_and(|it| it.split(':').next() == Some(API_NAME))
        {
            settings.api_name = Some(API_NAME.into());
            json.as_object_mut().map(|keys| keys.remove("controlPlaneEndpoint"));
        }
        if let Some(written) = document.at("etcd.local.dataDir") {
            let folder = written.checked(str::parse)?;
            if *settings.folders.etcd.get_or_insert(HostPath::clone(&folder)) != folder {
                return Err(written.error("this differs from spec.folders.etcd"));
            }
        }
        self.set_kubeadm(kind, &json);
        Ok(())
    }

    /// `sealos gen` names a file that only sealos's own bases put on a host.
    pub(super) fn check_audit_policy(&mut self) {
        const POLICY: &str = "/etc/kubernetes/audit-policy.yml";
        let settings = &self.file.cluster.settings;
        let flags = settings
            .kubeadm
            .get("ClusterConfiguration")
            .and_then(|it| it["apiServer"]["extraArgs"].as_array());
        let is_named = flags.into_iter().flatten().any(|flag| flag["value"] == POLICY);
        let is_provided = settings.control_plane_files().any(|(path, _)| path == POLICY)
            || settings.hooks.iter().any(|hook| hook.run.contains("audit-policy.yml"));
        if is_named && !is_provided {
            self.file.warnings.push(format!(
                "audit-policy-file names {POLICY}, which only a base that sealos built brings; with any other, \
                 `apply` stops unless the hosts have it\n  help: add it in a ControlPlaneFiles document, or take the audit flags out"
            ));
        }
    }

    pub(super) fn set_kubeadm(&mut self, kind: &str, json: &Value) {
        merge(self.file.cluster.settings.kubeadm.entry(kind.into()).or_default(), json);
    }

    /// Old sealer's one document with the keys of all five.
    pub(super) fn flat_kubeadm(&mut self, document: &Yaml) -> Result<()> {
        let Some(spec) = fields::spec(document)? else { return Ok(()) };
        let tables = KINDS.map(keys_of).into_iter().collect::<Result<Vec<_>>>()?;
        let mut names = Vec::new();
        for (kind, table) in KINDS.iter().zip(&tables) {
            let own =
                table.entries()?.iter().map(|(name, _)| name.text()).collect::<Result<Vec<_>>>()?;
            let has =
                |names: &[&str], key: &str| names.iter().any(|it| it.eq_ignore_ascii_case(key));
            let part = spec.filtered(|key| {
                has(&own, key) && (!has(&names, key) || key == "nodeRegistration")
            })?;
            if !part.is_blank() {
                self.kubeadm(kind, &part)?;
            }
            names.extend(own);
        }
        spec.only(&names).map(drop)
    }
}
