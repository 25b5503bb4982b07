//! The Kubernetes API, through the image's own kubectl on a control-plane host. It always
//! matches the cluster's version, and the operator needs no route to the API.

use std::collections::BTreeMap;

use sealift_image::{Error, Result, oci};
use sealift_transfer::Command;
use semver::Version;
use serde_json::Value;

use super::node::{Node, NodeList};
use super::version;
use crate::shell::Host;

#[derive(Clone)]
pub(crate) struct Api {
    pub(crate) host: Host,
    /// Makes `kubectl` and `helm` the image's, and lets them in.
    pub(crate) env: Vec<(String, String)>,
}

impl Api {
    pub(crate) fn command(&self, program: &str) -> Command {
        Command::new(program).envs(self.env.clone())
    }

    pub(crate) fn kubectl<A: AsRef<str>>(&self, args: impl IntoIterator<Item = A>) -> Command {
        let args: Vec<A> = args.into_iter().collect();
        let name = format!("kubectl {}", args.first().map_or("", AsRef::as_ref));
        self.command("kubectl").named(name).arg("--request-timeout=15s").args(args)
    }

    pub(crate) async fn run<A: AsRef<str>>(
        &self,
        args: impl IntoIterator<Item = A>,
    ) -> Result<String> {
        let command = self.kubectl(args);
        Ok(self.host.run(command).await?.text())
    }

    /// The objects that a `kubectl get` with `-o json` prints.
    pub(crate) async fn objects(&self, get: Command) -> Result<Vec<Value>> {
        let output = self.host.try_run(get.args(["-o", "json"])).await?;
        if output.status != 0 {
            // What it printed before it failed may hold Secrets.
            let complaint = String::from_utf8_lossy(&output.stderr);
            return Err(Error::failed(format!("it exited with status {}", output.status))
                .with_output(complaint));
        }
        objects_in(&output.stdout)
    }

    pub(crate) async fn nodes(&self) -> Result<BTreeMap<String, Node>> {
        let output = self.host.run(self.kubectl(["get", "--raw", "/api/v1/nodes"])).await?;
        let list: NodeList = oci::parse(&output.stdout, "the list of Nodes")?;
        Ok(list.by_name())
    }

    /// The version of the one API server at `url`.
    pub(crate) async fn server_version(&self, url: &str) -> Result<Version> {
        let get =
            self.kubectl(["get", "--raw", "/version", "--server", url, "--request-timeout=5s"]);
        let answer: Value =
            oci::parse(&self.host.run(get).await?.stdout, "the API server's version")?;
        let version = answer["gitVersion"].as_str().and_then(version::parse);
        version.ok_or_else(|| Error::failed("the API server does not say its version"))
    }

    /// What a command prints, to explain a failure. If it fails too, that is what it shows.
    pub(crate) async fn explain<A: AsRef<str>>(&self, args: impl IntoIterator<Item = A>) -> String {
        let text = self.run(args).await.unwrap_or_else(|error| error.output().unwrap_or("").into());
        let lines: Vec<&str> = text.lines().collect();
        lines[lines.len().saturating_sub(12)..].join("\n")
    }
}

/// The objects in kubectl's JSON: none, one, or a list.
pub(crate) fn objects_in(json: &[u8]) -> Result<Vec<Value>> {
    let mut objects = Vec::new();
    for answer in serde_json::Deserializer::from_slice(json).into_iter::<Value>() {
        let mut answer = answer
            .map_err(|error| Error::damaged(format!("kubectl's answer is malformed: {error}")))?;
        let is_list = answer["kind"].as_str().is_some_and(|kind| kind.ends_with("List"))
            && answer["metadata"]["name"].is_null();
        match answer.get_mut("items").filter(|_| is_list).map(Value::take) {
            Some(Value::Array(items)) => objects.extend(items),
            _ => objects.push(answer),
        }
    }
    Ok(objects)
}
