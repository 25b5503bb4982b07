//! Taking a snapshot on a control-plane host, and saving it as a backup file.

use std::io::Write;
use std::sync::Arc;

use sealift_image::{Context, Error, Result};
use tracing::Instrument;

use crate::agent::request::Request;
use crate::distribution;
use crate::kube::kubectl::Api;
use crate::reconcile::observe::cluster::revision;
use crate::session::backup_file::{self, FILES, Protection, download};
use crate::session::client::ClusterClient;
use crate::session::connections::Session;
use crate::session::transport::{SshTransport, Transport};
use crate::spec::options::Options;
use crate::state::record::Record;
use crate::state::upgrade::RestorePhase;

impl ClusterClient {
    /// Takes a snapshot on the first control-plane host that can, and writes it to `out`.
    pub async fn backup(&self, out: impl Write, protection: Protection) -> Result<()> {
        self.backup_over(SshTransport::new(self), out, protection).await
    }

    pub(crate) async fn backup_over(
        &self,
        transport: Arc<dyn Transport>,
        out: impl Write,
        protection: Protection,
    ) -> Result<()> {
        let encryptor = backup_file::encryptor(protection)?;
        let session = Session::open_over(transport, self, &[], true).await?;
        session.check_lineage()?;
        let record = session.record.clone().ok_or_else(|| session.no_record())?;
        if record.restore_phase() == Some(RestorePhase::Data) {
            return Err(Error::failed("a restore from a snapshot has not finished")
                .with_help("`sealift status` says how to finish it"));
        }
        let folder = record.paths().snapshot("backup");
        let request =
            distribution::of(&record)?.map(|it| it.snapshot(folder.clone())).transpose()?;
        let request = request.flatten().ok_or_else(|| {
            Error::input(format!("cluster {} has no etcd of its own to back up", record.name))
        })?;
        check_against_cluster(&session, &record).await?;
        let mut failures = Vec::new();
        for master in record.masters() {
            let task = self.reporter.task(&master.address, "take a snapshot");
            let take = async {
                let host = session.member_host(&record, &master.address)?;
                let agent = session.transport.agent(
                    &master.address,
                    record.paths().root,
                    Options::default().timeout,
                )?;
                agent.run(request.clone()).await?;
                let mut files = Vec::new();
                for name in &FILES[1..] {
                    files.push(
                        download(host, &format!("{folder}/{name}"), &self.store, |bytes| {
                            task.advance(bytes)
                        })
                        .await?,
                    );
                }
                agent.run(Request::RemoveDirectory(folder.clone())).await?;
                Ok::<_, Error>(files)
            };
            let files = match take.instrument(task.span()).await {
                Ok(files) => files,
                Err(error) => {
                    failures.push(
                        error.context(format!("cannot take a snapshot on {}", master.address)),
                    );
                    continue;
                }
            };
            task.finish("");
            let written = match encryptor {
                Some(encryptor) => encryptor
                    .wrap_output(out)
                    .and_then(|out| backup_file::pack(out, &record, files)?.finish()?.flush()),
                None => backup_file::pack(out, &record, files).and_then(|mut out| out.flush()),
            };
            written.context("cannot write the backup")?;
            let images = record.images.iter().map(|it| it.name.to_string());
            let imports = record.imports.keys().map(|name| format!("the imported {name}"));
            let needed = Vec::from_iter(images.chain(imports)).join(", ");
            self.reporter
                .note(format!("A restore also needs these images, so keep them: {needed}"));
            return Ok(());
        }
        Err(Error::several("No backup was made.", failures))
    }
}

/// An outdated record would restore the data under old images or settings. A backup is most
/// wanted when the API is down, so that is no error.
async fn check_against_cluster(session: &Session, record: &Record) -> Result<()> {
    let Some(distribution) = distribution::of(record)? else { return Ok(()) };
    for host in record.masters().filter_map(|it| session.member_host(record, &it.address).ok()) {
        match revision(&Api { host: host.clone(), env: distribution.profile().admin_env() }).await {
            Ok(seen) => {
                return seen.map_or(Ok(()), |it| session.check_against(&it, "the cluster", ""));
            }
            Err(error) => {
                tracing::debug!(host = %host.address(), %error, "the API does not answer")
            }
        }
    }
    Ok(())
}
