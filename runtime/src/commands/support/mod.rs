//! A file of logs and facts to send to whoever helps, with no secrets in it.

mod archive;
mod blanking;
mod collectors;
mod hosts;
mod operator_logs;
mod pods;
mod summary;

use std::io::Write;
use std::time::Duration;

use sealift_image::{Context, Error, Result};
use tracing::Instrument;

use self::archive::Archive;
use self::blanking::Blanker;
use crate::distribution;
use crate::kube::kubectl::Api;
use crate::session::client::ClusterClient;
use crate::session::connections::Session;
use crate::state::format;
use crate::state::record::Record;

const STATUS_TIMEOUT: Duration = Duration::from_secs(180);

impl ClusterClient {
    /// Writes a gzipped tar to `out`. What cannot be gathered is a warning, and is noted in it.
    pub async fn support_bundle(&self, out: impl Write) -> Result<()> {
        let (mut session, record) = Session::existing(self).await?;
        session.reach(record.members.iter().map(|member| member.address.clone())).await?;
        let admin = distribution::of(&record)?.map(|it| it.profile().admin_env());
        let api = match &admin {
            Some(env) => Some(answering_api(&session, &record, env).await),
            None => None,
        };
        let secrets = match &api {
            Some(api) => {
                async { blanking::secrets_in(api.as_ref().map_err(Error::clone)?).await }.await
            }
            None => Ok(Vec::new()),
        };
        let blanker = Blanker::new(&record, secrets.as_deref().unwrap_or_default())?;
        let mut archive = Archive::new(blanker, &self.reporter);
        if let Err(error) = &secrets {
            archive.miss(
                "the applications' logs are left out, and the values of Secrets are not blanked",
                error,
            );
        }
        archive.add("record.json", &public_record(&record)?);

        let admin = admin.unwrap_or_default();
        let status = async {
            let late = |_| Error::failed(format!("it took over {} s", STATUS_TIMEOUT.as_secs()));
            tokio::time::timeout(STATUS_TIMEOUT, self.status(false)).await.map_err(late)?
        };
        let (status, ()) = tokio::join!(
            status,
            hosts::gather(&session, &record, &admin, secrets.is_ok(), &mut archive)
        );
        match &status {
            Ok(status) => {
                archive.add("status.json", &String::from_utf8_lossy(&format::to_json(status)?))
            }
            Err(error) => archive.miss("cannot compare the cluster with its record", error),
        }
        let mut failing = Vec::new();
        if let (Some(Ok(api)), Ok(_)) = (&api, &secrets) {
            let task = self.reporter.task(&record.name, "gather the logs of failing pods");
            failing = pods::gather(api, &mut archive).instrument(task.span()).await;
            task.finish("");
        }
        collectors::gather(&session, &record, &admin, &mut archive).await?;
        let last_failure = operator_logs::gather(&self.home, &record.name, &mut archive);

        let summary =
            summary::write(&record, status.as_ref().ok(), &failing, last_failure, &archive);
        archive
            .write(&format!("{}-support", record.name), &summary, out)
            .context("cannot write the bundle")
    }
}

async fn answering_api(
    session: &Session,
    record: &Record,
    env: &[(String, String)],
) -> Result<Api> {
    let mut failure = Error::failed("no control-plane host answers");
    for host in record.masters().filter_map(|it| session.member_host(record, &it.address).ok()) {
        let api = Api { host: host.clone(), env: env.to_vec() };
        match api.run(["get", "--raw", "/version", "--request-timeout=5s"]).await {
            Ok(_) => return Ok(api),
            Err(error) => failure = error.context("the API does not answer"),
        }
    }
    Err(failure)
}

/// Only what is known to be harmless: commands and kubeadm's documents may hold anything.
fn public_record(record: &Record) -> Result<String> {
    let hosts = record
        .members
        .iter()
        .map(|m| serde_json::json!({"address": m.address, "role": m.role, "node": m.node}));
    let kubernetes = record.kubernetes.as_ref().map(|k| serde_json::json!({"distribution": k.distribution, "version": k.version, "established": k.established}));
    let public = serde_json::json!({
        "name": record.name,
        "generation": record.generation,
        "dataRoot": record.data_root,
        "images": record.images,
        "kubernetes": kubernetes,
        "hosts": hosts.collect::<Vec<_>>(),
        "applications": record.applications,
        "sealift": env!("CARGO_PKG_VERSION"),
    });
    Ok(String::from_utf8_lossy(&format::to_json(&public)?).into_owned())
}
