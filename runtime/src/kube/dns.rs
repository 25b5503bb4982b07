//! Keeping the cluster's DNS off a single host.

use sealift_image::Result;
use serde_json::Value;

use super::kubectl::Api;

/// The DNS pods all start on the first Node, and nothing moves them when others join. Losing
/// that host would then stop DNS for five minutes. A replacement prefers a Node that has none.
pub(crate) async fn spread(api: &Api) -> Result<()> {
    let pods =
        api.objects(api.kubectl(["get", "pods", "-n", "kube-system", "-l", "k8s-app=kube-dns"]));
    let (nodes, pods) = tokio::try_join!(api.nodes(), pods)?;
    match spare_pod(&pods).filter(|_| nodes.len() > 1) {
        Some(pod) => {
            api.run(["delete", "pod", "-n", "kube-system", "--wait=false", pod]).await.map(drop)
        }
        None => Ok(()),
    }
}

/// If all pods are on one Node: one that can go, as another is answering.
fn spare_pod(pods: &[Value]) -> Option<&str> {
    let kept = pods.iter().find(|pod| pod["status"]["containerStatuses"][0]["ready"] == true)?;
    let are_together = pods.iter().all(|pod| pod["spec"]["nodeName"] == kept["spec"]["nodeName"]);
    pods.iter().rfind(|pod| are_together && *pod != kept)?["metadata"]["name"].as_str()
}
