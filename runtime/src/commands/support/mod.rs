//! A file of logs and facts to send to whoever helps, with no secrets in it.

use std::io::Write;
use std::time::Duration;

use futures::future::join_all;
use sealift_image::{Context, Result};
use sealift_transfer::Command;
use tracing::Instrument;

use crate::distribution;
use crate::session::client::ClusterClient;
use crate::session::connections::Session;
use crate::state::format;
use crate::state::record::Record;

/// Starts each file in what `support.sh` prints.
const MARK: &str = "\n#### sealift file: ";

impl ClusterClient {
    /// Writes a gzipped tar to `out`. A host that does not answer is noted in it.
    pub async fn support_bundle(&self, out: impl Write) -> Result<()> {
        let (mut session, record) = Session::existing(self).await?;
        session.reach(record.members.iter().map(|member| member.address.clone())).await?;
        let admin = distribution::of(&record)?
            .map(|distribution| distribution.profile().admin_env())
            .unwrap_or_default();
        let gather = record.members.iter().map(async |member| {
            let task = self.reporter.task(&member.address, "gather logs and facts");
            let command = Command::script(include_str!("support.sh"))
                .named("gathering logs")
                .arg(record.paths().root);
            let command = command
                .envs(admin.iter().filter(|_| member.is_master()).cloned())
                .timeout(Duration::from_secs(180));
            match async { session.member_host(&record, &member.address)?.run(command).await }
                .instrument(task.span())
                .await
            {
                Ok(output) => {
                    task.finish("");
                    String::from_utf8_lossy(&output.stdout).into_owned()
                }
                Err(error) => {
                    self.reporter.warn(format!("{}: {error}", record.describe(&member.address)));
                    format!("{MARK}error.txt\n{error}\n")
                }
            }
        });
        let gathered = join_all(gather).await;

        let mut archive =
            tar::Builder::new(flate2::write::GzEncoder::new(out, flate2::Compression::default()));
        let mut add = |name: String, text: &str| {
            let text = without_secrets(&record, text);
            let mut header = tar::Header::new_gnu();
            header.set_size(text.len() as u64);
            header.set_mode(0o644);
            archive.append_data(
                &mut header,
                format!("{}-support/{name}", record.name),
                text.as_bytes(),
            )
        };
        add("record.json".into(), &public_record(&record)?).context("cannot write the bundle")?;
        for (member, output) in record.members.iter().zip(&gathered) {
            for (name, text) in output.split(MARK).skip(1).filter_map(|file| file.split_once('\n'))
            {
                let name =
                    name.replace(|c: char| !c.is_ascii_alphanumeric() && !"._-".contains(c), "_");
                add(format!("{}/{}", member.address, name.trim_start_matches('.')), text)
                    .context("cannot write the bundle")?;
            }
        }
        archive
            .into_inner()
            .and_then(|gzip| gzip.finish()?.flush())
            .context("cannot write the bundle")
    }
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

/// Takes out env values, and words with the shape of a bootstrap token or a JSON web token.
fn without_secrets(record: &Record, text: &str) -> String {
    sealift_image::report::redact_tokens(&record.redact(text))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::spec::cluster::SiteRegistry;

    #[test]
    fn env_values_and_tokens_are_taken_out() {
        let mut record = Record::new("a".parse().unwrap(), "/a".parse().unwrap()).unwrap();
        record.settings.env.set("DB=hunter2 x").unwrap();
        let login = Some(("ann".into(), "sesame".into()));
        record.settings.registry =
            Some(SiteRegistry { location: "r".into(), plain_http: false, ca: None, login });
        assert_eq!(without_secrets(&record, "ann:sesame@r"), "ann:${REGISTRY_PASSWORD}@r");
        let text =
            "login hunter2 x, --token=abcdef.0123456789abcdef. kubelet.service Bearer eyJa.b-c.d\n";
        assert_eq!(
            without_secrets(&record, text),
            "login ${DB}, --token=[token]. kubelet.service Bearer [token]\n"
        );
    }
}
