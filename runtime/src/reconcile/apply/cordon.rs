//! Draining a Node, and giving it back to the scheduler. The cordon and the note that it is
//! sealift's are one change, so any later command can tell it from an administrator's.

use std::time::Duration;

use sealift_image::Result;
use sealift_image::report::waiting_for;
use serde_json::json;

use super::Run;
use super::waiting::retry;
use crate::kube::node::{CORDONED, Node};

const PATIENCE: Duration = Duration::from_secs(60);

impl Run<'_> {
    pub(super) async fn drain(&self, node: &str) -> Result<()> {
        let (api, timeout) = (self.api()?, self.planned.options.timeout);
        self.set_cordon(node, true, |found| !found.spec.unschedulable).await?;
        let drain = api.command("kubectl").args([
            "drain",
            node,
            "--ignore-daemonsets",
            "--delete-emptydir-data",
            "--force",
        ]);
        let drain = drain
            .arg(format!("--timeout={}s", timeout.as_secs()))
            .timeout(timeout + Duration::from_secs(30));
        waiting_for(format_args!("the pods of {node} to be evicted"));
        let Err(error) = api.host.run(drain).await else { return Ok(()) };
        let state = if self.uncordon(node).await.is_ok() { "as it was" } else { "cordoned" };
        Err(error.with_help(format!(
            "the host stays, {state}; make room for its pods, or pass --no-drain"
        )))
    }

    /// Unless the cordon is someone else's.
    pub(super) async fn uncordon(&self, node: &str) -> Result<()> {
        self.set_cordon(node, false, Node::is_cordoned_by_us).await
    }

    /// Changes nothing unless the Node, as it is now, passes `only_if`.
    pub(super) async fn set_cordon(
        &self,
        node: &str,
        is_on: bool,
        only_if: impl Fn(&Node) -> bool,
    ) -> Result<()> {
        let patch = json!({
            "metadata": {"annotations": {CORDONED: is_on.then_some("true")}},
            "spec": {"unschedulable": is_on.then_some(true)},
        });
        let api = self.api()?;
        retry(PATIENCE.min(self.planned.options.timeout), async || {
            if api.nodes().await?.get(node).is_some_and(&only_if) {
                api.run(["patch", "node", node, "--type=merge", "-p", &patch.to_string()]).await?;
            }
            Ok(())
        })
        .await
    }
}
