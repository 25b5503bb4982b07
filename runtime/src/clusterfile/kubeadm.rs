//! kubeadm's documents. kubeadm itself checks their keys, before it changes a host.

use sealift_image::Result;
use serde_json::{Value, json};

use super::yaml::Yaml;
use crate::distribution::kubeadm::ARGUMENT_LISTS;

pub(super) const KINDS: [&str; 5] = [
    "InitConfiguration",
    "ClusterConfiguration",
    "JoinConfiguration",
    "KubeletConfiguration",
    "KubeProxyConfiguration",
];

/// The document in the shape of v1beta4, without `apiVersion` and `kind`.
pub(super) fn read(document: &Yaml) -> Result<Value> {
    let mut json = document.to_json()?;
    if let Some(keys) = json.as_object_mut() {
        keys.retain(|key, _| !["apiversion", "kind"].contains(&key.to_lowercase().as_str()));
    }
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
    Ok(json)
}
