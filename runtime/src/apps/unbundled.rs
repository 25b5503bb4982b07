//! Container images that a launch comes to need, and that no image has bundled.

use std::collections::BTreeSet;
use std::time::Duration;

use sealift_image::report::waiting_for;
use sealift_image::{Error, Result};
use tokio::time::Instant;

use crate::kube::kubectl::Api;
use crate::kube::pulls::{self, Pull};
use crate::state::record::Record;

/// How long an operator that is ready gets to make its first pods.
const OPERATORS_DELAY: Duration = Duration::from_secs(6);
/// The kubelet tries again within this time, which outlasts a short fault of a registry.
const SECOND_TRY: Duration = Duration::from_secs(15);
/// A pod that is still starting after this has its image, or a registry that answers.
const FIRST_TRY: Duration = Duration::from_secs(90);

/// Tells the pods of one launch from those that were waiting before it.
pub(super) struct Watch<'a> {
    api: &'a Api,
    record: &'a Record,
    others: BTreeSet<String>,
}

impl<'a> Watch<'a> {
    /// `own` has the images that the application lacked last time.
    pub(super) async fn start(
        api: &'a Api,
        record: &'a Record,
        own: &BTreeSet<String>,
    ) -> Result<Self> {
        let waiting = pulls::pending(api).await?.into_iter().map(|pull| pull.image);
        Ok(Self { api, record, others: waiting.filter(|image| !own.contains(image)).collect() })
    }

    async fn pending(&self) -> Result<Vec<Pull>> {
        let mut pulls = pulls::pending(self.api).await?;
        pulls.retain(|pull| {
            !self.others.contains(&pull.image)
                && !pull.name().is_some_and(|name| self.record.bundles(&name))
        });
        Ok(pulls)
    }

    pub(super) async fn failed(&self) -> Result<Vec<Pull>> {
        Ok(self.pending().await?.into_iter().filter(|pull| pull.has_failed).collect())
    }

    /// Waits until each new pod has its images, and gives the pulls that keep failing.
    pub(super) async fn outcome(
        &self,
        may_make_pods: bool,
        timeout: Duration,
    ) -> Result<Vec<Pull>> {
        let (start, mut failing_since) = (Instant::now(), None);
        loop {
            let (failed, starting): (Vec<Pull>, Vec<Pull>) =
                self.pending().await?.into_iter().partition(|pull| pull.has_failed);
            let waited = start.elapsed();
            if let Some(pull) = failed.first() {
                if failing_since.get_or_insert(Instant::now()).elapsed() >= SECOND_TRY
                    || waited >= timeout
                {
                    return Ok(failed);
                }
                waiting_for(format_args!("Pod {} to pull {}", pull.pod, pull.image));
            } else if let Some(pull) = starting.first().filter(|_| waited < FIRST_TRY.min(timeout))
            {
                waiting_for(format_args!("Pod {} to pull {}", pull.pod, pull.image));
            } else if !may_make_pods || waited >= OPERATORS_DELAY.min(timeout) {
                return Ok(Vec::new());
            }
            tokio::time::sleep(Duration::from_secs(1)).await;
        }
    }
}

/// `cause` is the failure that these pulls explain, if the launch had one.
pub(super) fn explain(failed: &[Pull], cause: Option<Error>) -> Error {
    let images: BTreeSet<&str> = failed.iter().map(|pull| pull.image.as_str()).collect();
    let lines: Vec<String> = images.iter().map(|image| format!("`IMAGE {image}`")).collect();
    let problem = format!(
        "the cluster needs {}, which no image has bundled",
        Vec::from_iter(images).join(", ")
    );
    let pods =
        failed.iter().take(6).map(|pull| format!("Pod {} cannot pull {}\n", pull.pod, pull.image));
    let output =
        pods.collect::<String>() + cause.as_ref().and_then(Error::output).unwrap_or_default();
    cause
        .map_or(Error::failed(&problem), |cause| Error::failed(cause.to_string()).context(&problem))
        .with_output(output)
        .with_help(format!("build the image again with {}; `sealift audit` on a test cluster lists all that it lacks", lines.join(" and ")))
}
