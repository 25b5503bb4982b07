//! Launching applications and commands on a control-plane host.

use std::collections::BTreeMap;
use std::time::Duration;

use sealift_image::report::Reporter;
use sealift_image::{Error, Result};

use crate::agent::client::Agent;
use crate::host::user_script::{UserScript, sync_disks};
use crate::kube::kubectl::Api;
use crate::shell::Host;
use crate::spec::env::Env;
use crate::state::record::{InstalledImage, Record};

pub(crate) struct Launcher<'a> {
    pub(crate) host: &'a Host,
    pub(crate) agent: &'a dyn Agent,
    /// `None` where the image has no Kubernetes.
    pub(crate) api: Option<Api>,
    pub(crate) record: &'a Record,
    pub(crate) image: &'a InstalledImage,
    /// Whether this launch returns to an earlier image.
    pub(crate) goes_back: bool,
    /// What any of the image's scripts sees.
    pub(crate) image_env: Env,
    /// The cluster's and the host's, which beat the image's.
    pub(crate) env: Env,
    pub(crate) timeout: Duration,
    pub(crate) reporter: &'a Reporter,
}

impl Launcher<'_> {
    pub(crate) async fn command(&self, text: &str) -> Result<()> {
        self.shell(text, &self.top(), &BTreeMap::new(), &Env::default()).await
    }

    pub(super) fn top(&self) -> String {
        self.record.paths().release(&self.image.slot)
    }

    pub(super) fn api(&self) -> Result<&Api> {
        self.api.as_ref().ok_or_else(|| {
            Error::failed("the cluster has no Kubernetes")
                .with_help("build the image FROM a Kubernetes base")
        })
    }

    pub(super) async fn shell(
        &self,
        text: &str,
        folder: &str,
        env: &BTreeMap<String, String>,
        last: &Env,
    ) -> Result<()> {
        self.run(UserScript::Text(text), folder, env, last)
            .await
            .map_err(|error| error.context("the command failed"))
    }

    /// The application's `env` beats the image's; `last`, from its settings, beats the cluster's too.
    pub(super) async fn run(
        &self,
        script: UserScript<'_>,
        folder: &str,
        env: &BTreeMap<String, String>,
        last: &Env,
    ) -> Result<()> {
        let paths = self.record.paths();
        let mut all = self.image_env.0.clone();
        all.extend(env.clone());
        all.extend(self.api.iter().flat_map(|api| api.env.clone()));
        all.insert("PATH".into(), format!("{}/bin:{}", self.top(), paths.path()));
        all.extend(self.env.0.clone().into_iter().chain(last.0.clone()));
        let output =
            self.host.run(script.command(all).current_dir(folder).timeout(self.timeout)).await?;
        // The record is about to say that it has run.
        self.host.run(sync_disks()).await?;
        let printed =
            self.record.redact(&String::from_utf8_lossy(&[output.stdout, output.stderr].concat()));
        let lines: Vec<&str> = printed.trim_end().lines().collect();
        for line in &lines[lines.len().saturating_sub(20)..] {
            self.reporter.note(format!("{} | {line}", self.host.address()));
        }
        Ok(())
    }
}
