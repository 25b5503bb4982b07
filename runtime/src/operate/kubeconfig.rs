//! The administrator's kubeconfig, made fit for use outside the cluster.

use sealift_image::{Context, Error, Result, oci};
use serde_json::Value;

use crate::distribution::{self, Distribution};
use crate::kube::Api;
use crate::operator::Operator;
use crate::record::{Member, Record};
use crate::session::Session;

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
    cluster.insert("server".into(), distribution.api_url(node).into());
    // Every API server's certificate has this name, so the address may be changed to a tunnel's.
    cluster.insert("tls-server-name".into(), "kubernetes".into());
    serde_saphyr::to_string(&config).context("cannot write YAML")
}

impl Operator {
    /// Fetches the kubeconfig from the first control-plane host that answers.
    pub async fn kubeconfig(&self) -> Result<String> {
        let (session, record) = Session::existing(self).await?;
        let distribution = distribution::of(&record)?;
        let distribution = distribution
            .ok_or_else(|| Error::input(format!("cluster {} has no Kubernetes", record.name)))?;
        let mut failures = Vec::new();
        for master in record.masters() {
            let fetch = async {
                let host = session.member_host(&record, &master.address)?.clone();
                kubeconfig(
                    &Api { host, env: distribution.admin_env() },
                    &*distribution,
                    &record,
                    master,
                )
                .await
            };
            match fetch.await {
                Ok(text) => {
                    return self.cluster_home().save(KUBECONFIG, text.as_bytes()).map(|_| text);
                }
                Err(error) => {
                    failures.push(error.context(format!("cannot use {}", master.address)))
                }
            }
        }
        Err(Error::several("No control-plane host gave a kubeconfig.", failures))
    }
}
