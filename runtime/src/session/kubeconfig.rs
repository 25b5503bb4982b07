//! The administrator's kubeconfig, made fit for use outside the cluster.

use sealift_image::{Context, Error, Result, oci};
use serde_json::Value;

use crate::distribution::Distribution;
use crate::kube::kubectl::Api;
use crate::state::member::Member;
use crate::state::record::Record;

/// Its name in the cluster's folder on this machine.
pub(crate) const KUBECONFIG: &str = "kubeconfig";

pub(crate) async fn kubeconfig(
    api: &Api,
    distribution: &dyn Distribution,
    record: &Record,
    master: &Member,
) -> Result<String> {
    let view = api.run(["config", "view", "--raw", "--flatten", "-o", "json"]).await;
    let view = view.map_err(|error| {
        error.with_output("").context(format!("cannot read the kubeconfig on {}", master.address))
    })?;
    let mut config: Value = oci::parse(view.as_bytes(), "the kubeconfig")?;
    let (Some(Value::Object(cluster)), Some(node)) =
        (config.pointer_mut("/clusters/0/cluster"), &master.node)
    else {
        return Err(Error::failed(format!(
            "{} has no kubeconfig for cluster {}",
            master.address, record.name
        )));
    };
    let url = distribution.vip_url().unwrap_or_else(|| distribution.api_url(node));
    cluster.insert("server".into(), url.into());
    // Every API server's certificate has this name, so the address may be changed to a tunnel's.
    cluster.insert("tls-server-name".into(), "kubernetes".into());
    serde_saphyr::to_string(&config).context("cannot write YAML")
}
