//! Fetching the administrator's kubeconfig.

use sealift_image::{Error, Result};

use crate::distribution;
use crate::kube::kubectl::Api;
use crate::session::client::ClusterClient;
use crate::session::connections::Session;
use crate::session::kubeconfig::{KUBECONFIG, kubeconfig};

impl ClusterClient {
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
                    &Api { host, env: distribution.profile().admin_env() },
                    &*distribution,
                    &record,
                    master,
                )
                .await
            };
            match fetch.await {
                Ok(text) => {
                    return self.cache().save(KUBECONFIG, text.as_bytes()).map(|_| text);
                }
                Err(error) => {
                    failures.push(error.context(format!("cannot use {}", master.address)))
                }
            }
        }
        Err(Error::several("No control-plane host gave a kubeconfig.", failures))
    }
}
