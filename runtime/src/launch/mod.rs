//! Launching applications and commands on a control-plane host.

mod objects;
mod readiness;

use std::collections::BTreeMap;
use std::time::Duration;

use sealift_image::description::{Action, Application};
use sealift_image::report::Reporter;
use sealift_image::{Error, Result, TreePath};
use sealift_transfer::{Command, Host};
use tokio::time::Instant;

pub(crate) use objects::{Health, ObjectName, await_ready, health};
pub(crate) use readiness::Enough;

use crate::cluster::Env;
use crate::kube::Api;
use crate::record::Record;

/// What the API says while something that the same manifest makes is still coming up.
const NOT_YET: [&str; 6] = [
    "no matches for kind",
    "ensure CRDs are installed",
    "failed calling webhook",
    "error looking up service account",
    "is currently unable to handle the request",
    "connection refused",
];

pub(crate) struct Launcher<'a> {
    pub(crate) host: &'a Host,
    /// `None` where the image has no Kubernetes.
    pub(crate) api: Option<Api>,
    pub(crate) record: &'a Record,
    pub(crate) slot: &'a str,
    pub(crate) image_env: &'a BTreeMap<String, String>,
    /// The cluster's and the host's, which beat the image's.
    pub(crate) env: Env,
    pub(crate) timeout: Duration,
    pub(crate) reporter: &'a Reporter,
}

impl Launcher<'_> {
    pub(crate) async fn command(&self, text: &str) -> Result<()> {
        self.shell(text, &self.top(), &BTreeMap::new()).await
    }

    /// Gives the objects that it made, once they are ready.
    pub(crate) async fn application(
        &self,
        application: &Application,
        objects_only: bool,
    ) -> Result<Vec<ObjectName>> {
        let (folder, env) = (self.path(&application.folder), &application.env);
        let mut objects: Vec<ObjectName> = Vec::new();
        for action in &application.actions {
            let made = match action {
                Action::Manifest(file) => self
                    .manifest(file)
                    .await
                    .map_err(|e| e.context(format!("cannot apply {file}")))?,
                Action::Chart(chart) => self.chart(&application.name, chart).await?,
                Action::Script(_) | Action::Command(_) if objects_only => continue,
                Action::Script(file) => {
                    self.settle(&objects).await?;
                    let script = Command::script(include_str!("script.sh")).arg(self.path(file));
                    self.run(script, &folder, env)
                        .await
                        .map_err(|e| e.context(format!("the script {file} failed")))?;
                    continue;
                }
                Action::Command(text) => {
                    self.settle(&objects).await?;
                    self.shell(text, &folder, env).await?;
                    continue;
                }
            };
            objects.retain(|known| !made.contains(known));
            objects.extend(made);
        }
        self.settle(&objects).await?;
        Ok(objects)
    }

    fn top(&self) -> String {
        self.record.layout().release(self.slot)
    }

    fn path(&self, path: &TreePath) -> String {
        format!("{}/{path}", self.top())
    }

    fn api(&self) -> Result<&Api> {
        self.api.as_ref().ok_or_else(|| {
            Error::failed("the cluster has no Kubernetes")
                .with_help("build the image FROM a Kubernetes base")
        })
    }

    async fn settle(&self, objects: &[ObjectName]) -> Result<()> {
        if objects.is_empty() {
            Ok(())
        } else {
            await_ready(self.api()?, objects, Enough::All, self.timeout).await
        }
    }

    async fn manifest(&self, file: &TreePath) -> Result<Vec<ObjectName>> {
        let api = self.api()?;
        // On the server, as a large CRD does not fit in the annotation that the client would write.
        let apply = api.kubectl([
            "apply",
            "--server-side",
            "--force-conflicts",
            "--field-manager=sealift",
            "-f",
            &self.path(file),
        ]);
        let deadline = Instant::now() + self.timeout.min(Duration::from_secs(120));
        loop {
            match api.objects(apply.clone().timeout(self.timeout)).await {
                Ok(made) => return Ok(made.iter().filter_map(ObjectName::of).collect()),
                Err(error)
                    if error
                        .output()
                        .is_some_and(|text| text.contains("no objects passed to apply")) =>
                {
                    return Ok(Vec::new());
                }
                Err(error) => {
                    let passing = error
                        .output()
                        .is_some_and(|text| NOT_YET.iter().any(|words| text.contains(words)));
                    if !passing || Instant::now() > deadline {
                        return Err(error);
                    }
                }
            }
            tokio::time::sleep(Duration::from_secs(2)).await;
        }
    }

    async fn chart(&self, name: &str, chart: &TreePath) -> Result<Vec<ObjectName>> {
        let api = self.api()?;
        let install = Command::script(include_str!("chart.sh")).envs(api.env.clone());
        let install = install.args([name, &self.path(chart), &self.timeout.as_secs().to_string()]);
        let made = api.objects(install.timeout(self.timeout + Duration::from_secs(60))).await;
        let made =
            made.map_err(|error| error.context(format!("cannot install the chart {chart}")))?;
        Ok(made.iter().filter_map(ObjectName::of).collect())
    }

    async fn shell(&self, text: &str, folder: &str, env: &BTreeMap<String, String>) -> Result<()> {
        let command = Command::script(include_str!("command.sh")).stdin(text);
        self.run(command, folder, env).await.map_err(|error| error.context("the command failed"))
    }

    async fn run(
        &self,
        command: Command,
        folder: &str,
        env: &BTreeMap<String, String>,
    ) -> Result<()> {
        let layout = self.record.layout();
        let mut all = self.image_env.clone();
        // An image's PATH is a container's, and means nothing on a host.
        all.remove("PATH");
        all.extend(env.clone());
        all.extend(self.api.iter().flat_map(|api| api.env.clone()));
        all.insert("PATH".into(), format!("{}/bin:{}", self.top(), layout.path()));
        all.extend(self.env.0.clone());
        let output =
            self.host.run(command.envs(all).current_dir(folder).timeout(self.timeout)).await?;
        let printed =
            self.record.redact(&String::from_utf8_lossy(&[output.stdout, output.stderr].concat()));
        let lines: Vec<&str> = printed.trim_end().lines().collect();
        for line in &lines[lines.len().saturating_sub(20)..] {
            self.reporter.note(format!("{} | {line}", self.host.address()));
        }
        Ok(())
    }
}
