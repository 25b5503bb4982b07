//! Objects that no application wants any more, and those whose backend is gone.

use std::time::Duration;

use sealift_image::Result;
use serde_json::Value;

use crate::kube::kubectl::Api;
use crate::kube::object::{ObjectName, as_list};

/// Webhooks first, as they may refuse the rest; then the last made first.
pub(crate) async fn delete(api: &Api, objects: &[ObjectName], timeout: Duration) -> Result<()> {
    let mut ordered: Vec<ObjectName> = objects.iter().rev().cloned().collect();
    ordered.sort_by_key(|object| (!object.stands_in_the_way(), object.holds_data()));
    for group in ordered.chunk_by(|a, b| (a.group(), &a.kind) == (b.group(), &b.kind)) {
        let delete = api.command("kubectl").args([
            "delete",
            "--ignore-not-found",
            "-f",
            "-",
            &format!("--timeout={}s", timeout.as_secs()),
        ]);
        match api
            .host
            .run(delete.stdin(as_list(group)?).timeout(timeout + Duration::from_secs(30)))
            .await
        {
            // They went with their definition.
            Err(error)
                if error.output().is_some_and(|text| text.contains("no matches for kind")) => {}
            deleted => drop(deleted?),
        }
    }
    Ok(())
}

/// Whether nothing is lost with it: a definition that has no objects.
pub(crate) async fn is_empty(api: &Api, object: &ObjectName) -> bool {
    object.kind == "CustomResourceDefinition"
        && api
            .run(["get", &object.name, "-A", "-o", "name"])
            .await
            .is_ok_and(|names| names.is_empty())
}

/// Webhook configurations and APIServices whose Service has no ready pod, each with that Service.
pub(crate) async fn without_backend(api: &Api) -> Result<Vec<(ObjectName, String)>> {
    let kinds = "validatingwebhookconfigurations,mutatingwebhookconfigurations,apiservices";
    let hooks = api.objects(api.kubectl(["get", kinds])).await?;
    let mut needs = Vec::new();
    for hook in &hooks {
        let called = hook["webhooks"]
            .as_array()
            .into_iter()
            .flatten()
            .map(|webhook| &webhook["clientConfig"]["service"]);
        let services = called.chain([&hook["spec"]["service"]]);
        needs.extend(services.filter_map(|service| {
            Some((ObjectName::of(hook)?, service["namespace"].as_str()?, service["name"].as_str()?))
        }));
    }
    if needs.is_empty() {
        return Ok(Vec::new());
    }
    let slices = api.objects(api.kubectl(["get", "endpointslices", "-A"])).await?;
    let serves = |slice: &Value, namespace: &str, name: &str| {
        let mut endpoints = slice["endpoints"].as_array().into_iter().flatten();
        slice["metadata"]["namespace"] == namespace
            && slice["metadata"]["labels"]["kubernetes.io/service-name"] == name
            && endpoints.any(|endpoint| endpoint["conditions"]["ready"] != false)
    };
    needs.dedup();
    needs.retain(|(_, namespace, name)| !slices.iter().any(|slice| serves(slice, namespace, name)));
    Ok(needs
        .into_iter()
        .map(|(hook, namespace, name)| (hook, format!("{namespace}/{name}")))
        .collect())
}
