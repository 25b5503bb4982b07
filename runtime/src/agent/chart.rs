//! Installing or upgrading a Helm chart, with the image's own helm.

use std::path::Path;
use std::time::Duration;

use sealift_disk::Kind;
use sealift_image::report::waiting_for;
use sealift_image::{Context, Result, oci};
use sealift_transfer::Command;
use sealift_transfer::agent::Machine;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::node::{run_quietly, with_secret_file};
use crate::kube::kubectl::objects_in;
use crate::kube::object::ObjectName;
use crate::yaml::yaml_documents;

const CONTEXT_FILE: &str = "/etc/sealift/chart-context.json";

#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct InstallChart {
    /// In which kubectl and helm work.
    pub(crate) env: Vec<(String, String)>,
    pub(crate) release: String,
    /// An archive or a directory.
    pub(crate) chart: String,
    pub(crate) namespace: String,
    /// The site's.
    pub(crate) values: Value,
    pub(crate) timeout: Duration,
}

impl InstallChart {
    /// Gives the names of its objects, as JSON.
    pub(super) fn run(&self, machine: &Machine) -> Result<String> {
        let Self { release, chart, namespace, .. } = self;
        // A release that was cut short stays "pending", and helm then refuses to touch it. Its
        // last revision is only a Secret; without that, helm goes on from the one before.
        let pending = format!(
            "owner=helm,name={release},status in (pending-install,pending-upgrade,pending-rollback)"
        );
        machine.run(self.command("kubectl").args([
            "delete",
            "secret",
            "-n",
            namespace,
            "--ignore-not-found",
            "-l",
            &pending,
        ]))?;

        // Helm 4 applies on the server, and would stop at a field that anyone else has changed.
        let is_helm_3 = machine
            .run(self.command("helm").args(["version", "--short"]))?
            .text()
            .starts_with("v3.");
        let upgrade = self
            .command("helm")
            .args(["upgrade", "--install", release, chart, "-n", namespace, "--create-namespace"])
            .arg(format!("--timeout={}s", self.timeout.as_secs()))
            .args(self.own_values(machine)?.iter().flat_map(|file| ["-f", file]))
            .args(["-f", "-"])
            .args(["--server-side=true", "--force-conflicts"].into_iter().filter(|_| !is_helm_3));
        waiting_for(format_args!("helm to install {release}"));
        run_quietly(machine, upgrade.stdin(self.values.to_string()))?;
        serde_json::to_string(&self.objects(machine)?).context("cannot write JSON")
    }

    fn command(&self, program: &str) -> Command {
        Command::new(program).envs(self.env.clone()).timeout(self.timeout + Duration::from_secs(60))
    }

    /// The image's own lie beside the chart, under its path or a directory's chart name. The
    /// build rendered it with them.
    fn own_values(&self, machine: &Machine) -> Result<Option<String>> {
        let (disk, chart) = (&machine.disk, &self.chart);
        let mut file = format!("{chart}.values.yaml");
        if !disk.exists(&file)? && disk.kind(disk.resolve(chart)?)? == Some(Kind::Directory) {
            let shown = machine.run(self.command("helm").args(["show", "chart", chart]))?.text();
            let about = yaml_documents(&shown, "Chart.yaml")?.pop().unwrap_or_default();
            let name = format!("{}.values.yaml", about["name"].as_str().unwrap_or_default());
            file = Path::new(chart).with_file_name(name).to_string_lossy().into();
        }
        Ok(disk.exists(&file)?.then_some(file))
    }

    fn objects(&self, machine: &Machine) -> Result<Vec<ObjectName>> {
        let get =
            self.command("helm").args(["get", "manifest", &self.release, "-n", &self.namespace]);
        let manifest = run_quietly(machine, get)?;
        if !String::from_utf8_lossy(&manifest).lines().any(|line| line.starts_with("kind:")) {
            return Ok(Vec::new());
        }
        // kubectl refuses -n beside objects of other namespaces, but not a context's default.
        let view = run_quietly(
            machine,
            self.command("kubectl").args(["config", "view", "--minify", "-o", "json"]),
        )?;
        let view: Value = oci::parse(&view, "the kubeconfig")?;
        let admin = &view["contexts"][0]["context"];
        let own = json!({"namespace": self.namespace, "cluster": admin["cluster"], "user": admin["user"]});
        let context = json!({"contexts": [{"name": "own", "context": own}]}).to_string();
        let files =
            self.env.iter().filter(|(name, _)| name == "KUBECONFIG").map(|(_, it)| it.as_str());
        let get = self
            .command("kubectl")
            .env("KUBECONFIG", files.chain([CONTEXT_FILE]).collect::<Vec<_>>().join(":"))
            .args(["--context", "own", "get", "--ignore-not-found", "-f", "-", "-o", "json"]);
        let found = with_secret_file(&machine.disk, CONTEXT_FILE, &context, || {
            run_quietly(machine, get.stdin(manifest))
        })?;
        Ok(objects_in(&found)?.iter().filter_map(ObjectName::of).collect())
    }
}
