//! Whether objects exist and are ready, and waiting until they are.

use std::collections::BTreeSet;
use std::time::Duration;

use sealift_image::report::waiting_for;
use sealift_image::{Context, Error, Result};
use serde_json::Value;
use tokio::time::Instant;

use super::kubectl::Api;
use super::object::{ObjectName, as_list};
use super::readiness::{self, Enough, Readiness};

/// The kubelet reports an exit within about two seconds.
const STEADY: Duration = Duration::from_secs(3);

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
    let found = fetch(api, objects).await?;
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

pub(crate) async fn fetch(api: &Api, objects: &[ObjectName]) -> Result<Vec<Value>> {
    let get = async |objects: &[ObjectName]| match api
        .objects(api.kubectl(["get", "--ignore-not-found", "-f", "-"]).stdin(as_list(objects)?))
        .await
    {
        Err(error) if error.output().is_some_and(|text| text.contains("no matches for kind")) => {
            Ok(None)
        }
        found => found.map(Some),
    };
    if let Some(found) = get(objects).await? {
        return Ok(found);
    }
    // Some definition is gone, and with it the objects of that kind alone.
    let (mut objects, mut found) = (objects.to_vec(), Vec::new());
    let kind = |object: &ObjectName| (object.api_version.clone(), object.kind.clone());
    objects.sort_by_key(kind);
    for of_one_kind in objects.chunk_by(|one, other| kind(one) == kind(other)) {
        found.extend(get(of_one_kind).await?.unwrap_or_default());
    }
    Ok(found)
}

pub(crate) async fn await_ready(
    api: &Api,
    objects: &[ObjectName],
    enough: Enough,
    timeout: Duration,
) -> Result<()> {
    wait(api, objects, enough, Duration::ZERO, timeout).await
}

/// As [`await_ready`], and until the workloads have stayed so for a moment. A container with no
/// probe is ready each time that it starts, even if it exits at once. A custom resource has no
/// conditions until its controller has seen it.
pub(crate) async fn await_steady(
    api: &Api,
    objects: &[ObjectName],
    timeout: Duration,
) -> Result<()> {
    wait(api, objects, Enough::All, STEADY, timeout).await
}

async fn wait(
    api: &Api,
    objects: &[ObjectName],
    enough: Enough,
    steady: Duration,
    timeout: Duration,
) -> Result<()> {
    let deadline = Instant::now() + timeout;
    let (mut waiting, mut ready_since) = (objects.to_vec(), None);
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
            Ok(Health { unready, .. }) if unready.is_empty() => {
                waiting = objects
                    .iter()
                    .filter(|it| it.keeps_running() || it.is_custom())
                    .cloned()
                    .collect();
                if waiting.is_empty()
                    || ready_since.get_or_insert(Instant::now()).elapsed() >= steady
                {
                    return Ok(());
                }
            }
            Ok(Health { unready, failed, .. }) if failed || late => {
                let (first, why) = &unready[0];
                let namespaces = unready.iter().filter_map(|(name, _)| name.namespace.as_deref());
                let Troubles { crashes, warnings } = troubles(api, namespaces.collect()).await;
                let late = Error::failed(format!(
                    "{first} is not ready after {} s: {why}",
                    timeout.as_secs()
                ));
                let error = match (failed, crashes.is_empty()) {
                    (true, _) => Error::failed(format!("{first} failed: {why}")),
                    (false, true) => late.with_help("if it only needs longer, raise --timeout"),
                    (false, false) => {
                        late.with_help("a container keeps exiting; its last lines should say why")
                    }
                };
                return Err(error.with_output(crashes + &warnings));
            }
            Ok(Health { unready, .. }) => {
                waiting_for(format_args!("{}: {}", unready[0].0, unready[0].1));
                waiting = unready.into_iter().map(|(name, _)| name).collect();
                ready_since = None;
            }
        }
        tokio::time::sleep(Duration::from_millis(700)).await;
    }
}

#[derive(Default)]
struct Troubles {
    /// The last lines of a container that keeps exiting.
    crashes: String,
    /// The newest warnings, less those about pods that have recovered or are gone.
    warnings: String,
}

async fn troubles(api: &Api, namespaces: BTreeSet<&str>) -> Troubles {
    let mut troubles = Troubles::default();
    for namespace in namespaces.into_iter().take(3) {
        let list = async |what: &[&str]| {
            api.objects(api.kubectl(["get", "-n", namespace]).args(what)).await.unwrap_or_default()
        };
        let mut pods = list(&["pods"]).await;
        pods.retain(|pod| readiness::of(pod, Enough::All) != Readiness::Ready);
        if let Some((pod, container)) = pods.iter().find_map(crashed_container) {
            let log =
                api.explain(["logs", "-n", namespace, pod, "-c", container, "--tail=10"]).await;
            troubles.crashes += &format!("last lines of {pod}, container {container}:\n{log}\n");
        }
        let mut events = list(&[
            "events",
            "--field-selector=type=Warning",
            "--sort-by=.metadata.creationTimestamp",
        ])
        .await;
        events.retain(|event| {
            let about = &event["involvedObject"];
            about["kind"] != "Pod" || pods.iter().any(|pod| pod["metadata"]["uid"] == about["uid"])
        });
        for event in &events[events.len().saturating_sub(6)..] {
            let [object, reason, message] =
                [&event["involvedObject"]["name"], &event["reason"], &event["message"]]
                    .map(|it| it.as_str().unwrap_or(""));
            troubles.warnings += &format!("{object}: {reason}: {message}\n");
        }
    }
    troubles
}

/// The pods of kube-proxy and of the cluster's DNS that cannot start, each with the reason. One
/// that is only slow, or whose Node is down, is not among them, unless that leaves no DNS at all.
pub(crate) async fn failing_system_pods(api: &Api) -> Result<Vec<String>> {
    let get = ["get", "pods", "-n", "kube-system", "-l", "k8s-app in (kube-proxy,kube-dns)"];
    let pods = api.objects(api.kubectl(get)).await.context("cannot list the cluster's own pods")?;
    let failures: Vec<String> = pods.iter().filter_map(failure_to_start).collect();
    Ok(if failures.is_empty() { Vec::from_iter(dns_outage(&pods)) } else { failures })
}

fn dns_outage(pods: &[Value]) -> Option<String> {
    let dns = || pods.iter().filter(|pod| pod["metadata"]["labels"]["k8s-app"] == "kube-dns");
    let is_ready = |pod: &Value| {
        let mut conditions = pod["status"]["conditions"].as_array().into_iter().flatten();
        conditions.any(|it| it["type"] == "Ready" && it["status"] == "True")
    };
    let first = dns().next().filter(|_| !dns().any(is_ready))?;
    let name = first["metadata"]["name"].as_str()?;
    Some(format!("the cluster's DNS has no ready pod; look at Pod kube-system/{name}"))
}

fn failure_to_start(pod: &Value) -> Option<String> {
    let container = &pod["status"]["containerStatuses"][0];
    // A reboot ends a container with the reason Unknown.
    let has_exited = |at: &str| container[at]["terminated"]["reason"] == "Error";
    let why = match container["state"]["waiting"]["reason"].as_str() {
        _ if !pod["metadata"]["deletionTimestamp"].is_null() => return None,
        Some("ImagePullBackOff" | "InvalidImageName") => "cannot get its image",
        Some("CrashLoopBackOff") if has_exited("lastState") => "keeps exiting",
        None if has_exited("state") && has_exited("lastState") => "keeps exiting",
        _ => return None,
    };
    Some(format!("Pod kube-system/{} {why}", pod["metadata"]["name"].as_str()?))
}

/// The names of the pod and of the container.
fn crashed_container(pod: &Value) -> Option<(&str, &str)> {
    let containers =
        ["initContainerStatuses", "containerStatuses"].map(|key| pod["status"][key].as_array());
    let has_crashed = |container: &&Value| {
        let failed = |at: &&str| {
            container[at]["terminated"]["exitCode"].as_i64().is_some_and(|code| code != 0)
        };
        container["ready"] != true && ["state", "lastState"].iter().any(failed)
    };
    let container = containers.into_iter().flatten().flatten().find(has_crashed)?;
    Some((pod["metadata"]["name"].as_str()?, container["name"].as_str()?))
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn dns_is_down_if_it_has_pods_and_none_is_ready() {
        let pod = |app: &str, ready: bool| {
            json!({"metadata": {"name": "a", "labels": {"k8s-app": app}},
                "status": {"conditions": [{"type": "Ready", "status": if ready { "True" } else { "False" }}]}})
        };
        assert!(dns_outage(&[pod("kube-dns", false), pod("kube-proxy", true)]).is_some());
        assert_eq!(dns_outage(&[pod("kube-dns", false), pod("kube-dns", true)]), None);
        assert_eq!(dns_outage(&[pod("kube-proxy", false)]), None);
    }

    #[test]
    fn a_pod_that_crashes_fails_and_one_that_comes_back_from_a_reboot_does_not() {
        let judge = |state: Value, last: &str| {
            let container = json!({"state": state, "lastState": {"terminated": {"reason": last}}});
            failure_to_start(
                &json!({"metadata": {"name": "a"}, "status": {"containerStatuses": [container]}}),
            )
        };
        let waiting = |reason: &str| json!({"waiting": {"reason": reason}});
        let exits = Some("Pod kube-system/a keeps exiting".into());
        assert_eq!(judge(waiting("CrashLoopBackOff"), "Error"), exits);
        assert_eq!(judge(json!({"terminated": {"reason": "Error"}}), "Error"), exits);
        assert_eq!(
            judge(waiting("ImagePullBackOff"), ""),
            Some("Pod kube-system/a cannot get its image".into())
        );
        assert_eq!(judge(waiting("CrashLoopBackOff"), "Unknown"), None);
        assert_eq!(judge(waiting("ContainerCreating"), ""), None);
        assert_eq!(judge(json!({"running": {}}), "Error"), None);
    }
}
