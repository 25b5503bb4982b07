//! Whether objects exist and are ready, and waiting until they are.

use std::collections::BTreeSet;
use std::time::Duration;

use sealift_image::report::waiting_for;
use sealift_image::{Error, Result};
use serde_json::Value;
use tokio::time::Instant;

use super::kubectl::Api;
use super::object::{ObjectName, as_list};
use super::readiness::{self, Enough, Readiness};

#[derive(Debug, Clone, Default)]
pub(crate) struct Health {
    pub(crate) missing: Vec<ObjectName>,
    /// Each with the reason.
    pub(crate) unready: Vec<(ObjectName, String)>,
    failed: bool,
}

pub(crate) async fn health(api: &Api, objects: &[ObjectName]) -> Result<Health> {
    look(api, objects, Enough::All).await
}

async fn look(api: &Api, objects: &[ObjectName], enough: Enough) -> Result<Health> {
    let mut health = Health::default();
    if objects.is_empty() {
        return Ok(health);
    }
    let get = api.kubectl(["get", "--ignore-not-found", "-f", "-"]).stdin(as_list(objects)?);
    let found = match api.objects(get).await {
        // Their definition is gone, and so are they.
        Err(error) if error.output().is_some_and(|text| text.contains("no matches for kind")) => {
            Vec::new()
        }
        found => found?,
    };
    let found: Vec<(ObjectName, &Value)> =
        found.iter().filter_map(|object| Some((ObjectName::of(object)?, object))).collect();
    for name in objects {
        match found
            .iter()
            .find(|(has, _)| has == name)
            .map(|(_, object)| readiness::of(object, enough))
        {
            None if !name.is_passing() => health.missing.push(name.clone()),
            None | Some(Readiness::Ready) => {}
            Some(Readiness::Waiting(why)) => health.unready.push((name.clone(), why)),
            Some(Readiness::Failed(why)) => {
                health.unready.insert(0, (name.clone(), why));
                health.failed = true;
            }
        }
    }
    Ok(health)
}

pub(crate) async fn await_ready(
    api: &Api,
    objects: &[ObjectName],
    enough: Enough,
    timeout: Duration,
) -> Result<()> {
    let deadline = Instant::now() + timeout;
    let mut waiting = objects.to_vec();
    loop {
        let late = Instant::now() > deadline;
        match look(api, &waiting, enough).await {
            Err(error) if late => return Err(error),
            Err(_) => {}
            Ok(Health { missing, .. }) if !missing.is_empty() => {
                return Err(Error::failed(format!(
                    "{} was deleted right after it was made",
                    missing[0]
                )));
            }
            Ok(Health { unready, .. }) if unready.is_empty() => return Ok(()),
            Ok(Health { unready, failed, .. }) if failed || late => {
                let (first, why) = &unready[0];
                let error = match failed {
                    true => Error::failed(format!("{first} failed: {why}")),
                    false => Error::failed(format!(
                        "{first} is not ready after {} s: {why}",
                        timeout.as_secs()
                    ))
                    .with_help("if it only needs longer, raise --timeout"),
                };
                let namespaces = unready.iter().filter_map(|(name, _)| name.namespace.as_deref());
                return Err(error.with_output(troubles(api, namespaces.collect()).await));
            }
            Ok(Health { unready, .. }) => {
                waiting_for(format_args!("{}: {}", unready[0].0, unready[0].1));
                waiting = unready.into_iter().map(|(name, _)| name).collect()
            }
        }
        tokio::time::sleep(Duration::from_millis(700)).await;
    }
}

/// The warnings in these namespaces, and the last words of a container that keeps dying.
async fn troubles(api: &Api, namespaces: BTreeSet<&str>) -> String {
    let mut text = String::new();
    for namespace in namespaces.into_iter().take(3) {
        let columns =
            "-o=custom-columns=OBJECT:.involvedObject.name,REASON:.reason,MESSAGE:.message";
        let events = [
            "get",
            "events",
            "-n",
            namespace,
            "--field-selector=type=Warning",
            "--sort-by=.metadata.creationTimestamp",
            "--no-headers",
            columns,
        ];
        text += &(api.explain(events).await + "\n");
        let pods =
            api.objects(api.kubectl(["get", "pods", "-n", namespace])).await.unwrap_or_default();
        let dying = pods.iter().find_map(|pod| {
            let containers = ["initContainerStatuses", "containerStatuses"]
                .map(|key| pod["status"][key].as_array());
            let died = |c: &&Value| {
                c["ready"] != true
                    && ["state", "lastState"].iter().any(|at| {
                        c[at]["terminated"]["exitCode"].as_i64().is_some_and(|code| code != 0)
                    })
            };
            Some((
                pod["metadata"]["name"].as_str()?,
                containers.into_iter().flatten().flatten().find(died)?["name"].as_str()?,
            ))
        });
        if let Some((pod, container)) = dying {
            let log =
                api.explain(["logs", "-n", namespace, pod, "-c", container, "--tail=10"]).await;
            text += &format!("last lines of {pod}, container {container}:\n{log}\n");
        }
    }
    text
}
