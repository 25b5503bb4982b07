//! Container images that a launch comes to need, and that no image has bundled.

use std::collections::BTreeSet;
use std::time::Duration;

use sealift_image::report::waiting_for;
use sealift_image::{Error, Result};
use tokio::time::Instant;

use super::launcher::Launcher;
use crate::kube::kubectl::Api;
use crate::kube::pulls::{self, Pull};

/// How long an operator that is ready gets to make its first pods.
const OPERATORS_DELAY: Duration = Duration::from_secs(6);
/// The kubelet tries again within this time, which outlasts a short fault of a registry.
const SECOND_TRY: Duration = Duration::from_secs(15);
/// A pod that is still starting after this has its image, or a registry that answers.
const FIRST_TRY: Duration = Duration::from_secs(90);

/// Runs a launch `command`, and fails if its pods cannot pull their images.
pub(crate) async fn watch(
    launcher: &Launcher<'_>,
    command: impl Future<Output = Result<()>>,
) -> Result<()> {
    let Some(api) = &launcher.api else { return command.await };
    let watch = Watch::start(launcher, api, &BTreeSet::new()).await?;
    watch.finish(command.await, false).await.1
}

/// Tells the pods of one launch from those that were waiting before it.
pub(super) struct Watch<'a> {
    launcher: &'a Launcher<'a>,
    api: &'a Api,
    others: BTreeSet<String>,
}

impl<'a> Watch<'a> {
    /// `own` has the images that the application lacked last time.
    pub(super) async fn start(
        launcher: &'a Launcher<'a>,
        api: &'a Api,
        own: &BTreeSet<String>,
    ) -> Result<Self> {
        let waiting = pulls::pending(api).await?.into_iter().map(|pull| pull.image);
        Ok(Self { launcher, api, others: waiting.filter(|image| !own.contains(image)).collect() })
    }

    /// Gives the images that the launch lacks, and its outcome once that is taken into account.
    pub(super) async fn finish(
        &self,
        launched: Result<()>,
        may_make_pods: bool,
    ) -> (BTreeSet<String>, Result<()>) {
        let pulls =
            if launched.is_ok() { self.settled(may_make_pods).await } else { self.pending().await };
        let failed = match pulls {
            Ok(pulls) => pulls.into_iter().filter(|pull| pull.has_failed),
            Err(error) => return (BTreeSet::new(), launched.and(Err(error))),
        };
        // Nothing must stand in the way back.
        let (own, others): (Vec<Pull>, Vec<Pull>) = failed
            .partition(|pull| self.is_own(pull) && (launched.is_err() || !self.launcher.goes_back));
        for Pull { pod, image, .. } in others.iter().take(3) {
            self.launcher
                .reporter
                .warn(format!("Pod {pod} cannot pull {image}, which no image has bundled"));
        }
        let names = own.iter().map(|pull| pull.image.clone()).collect();
        (names, if own.is_empty() { launched } else { Err(explain(&own, launched.err())) })
    }

    fn is_own(&self, pull: &Pull) -> bool {
        !self.others.contains(&pull.image)
    }

    async fn pending(&self) -> Result<Vec<Pull>> {
        let mut pulls = pulls::pending(self.api).await?;
        pulls.retain(|pull| !pull.name().is_some_and(|name| self.launcher.record.bundles(&name)));
        Ok(pulls)
    }

    /// Waits until each new pod has its images or keeps failing, and gives all pulls that are left.
    async fn settled(&self, may_make_pods: bool) -> Result<Vec<Pull>> {
        let (start, timeout, mut failing_since) = (Instant::now(), self.launcher.timeout, None);
        // Other tools' images do not list what they bundle, so a pod that starts slowly is no sign.
        let first_try =
            if self.launcher.image.maker.is_some() { Duration::ZERO } else { FIRST_TRY };
        loop {
            let (pulls, waited) = (self.pending().await?, start.elapsed());
            let own =
                pulls.iter().filter(|pull| self.is_own(pull)).max_by_key(|pull| pull.has_failed);
            let goes_on = match own {
                Some(pull) if pull.has_failed => {
                    failing_since.get_or_insert(Instant::now()).elapsed() < SECOND_TRY
                }
                Some(_) if waited < first_try => true,
                _ => may_make_pods && waited < OPERATORS_DELAY,
            };
            if !goes_on || waited >= timeout {
                return Ok(pulls);
            }
            own.inspect(|pull| {
                waiting_for(format_args!("Pod {} to pull {}", pull.pod, pull.image))
            });
            tokio::time::sleep(Duration::from_secs(1)).await;
        }
    }
}

/// `cause` is the failure that these pulls explain, if the launch had one.
fn explain(failed: &[Pull], cause: Option<Error>) -> Error {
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
