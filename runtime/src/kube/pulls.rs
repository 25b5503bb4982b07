//! Pods that wait for a container image.

use sealift_image::{Context, Reference, Result};

use super::kubectl::Api;

/// A container that has not started.
#[derive(Debug, Clone, PartialEq, Eq)]
pub(crate) struct Pull {
    /// `NAMESPACE/NAME`.
    pub(crate) pod: String,
    pub(crate) image: String,
    /// Whether its Node has tried, and failed.
    pub(crate) has_failed: bool,
}

impl Pull {
    pub(crate) fn name(&self) -> Option<Reference> {
        self.image.parse().ok()
    }
}

/// Only these fields, as the whole list can take hundreds of megabytes.
const COLUMNS: &str = concat!(
    r#"-o=jsonpath={range .items[*]}{.metadata.namespace}/{.metadata.name}"#,
    r#"{range .status['initContainerStatuses','containerStatuses'][*]} {.image}={.state.waiting.reason}{end}{"\n"}{end}"#
);

pub(crate) async fn pending(api: &Api) -> Result<Vec<Pull>> {
    let table =
        api.run(["get", "pods", "-A", "--field-selector=status.phase=Pending", COLUMNS]).await;
    Ok(parse(&table.context("cannot list the pods that have not started")?))
}

fn parse(table: &str) -> Vec<Pull> {
    let mut pulls = Vec::new();
    for (pod, containers) in table.lines().filter_map(|row| row.split_once(' ')) {
        for (image, reason) in containers.split(' ').filter_map(|it| it.rsplit_once('=')) {
            let has_failed = match reason {
                "ErrImagePull" | "ImagePullBackOff" | "InvalidImageName" | "ErrImageNeverPull" => {
                    true
                }
                "ContainerCreating" | "PodInitializing" => false,
                _ => continue,
            };
            let image = image.parse::<Reference>().map_or(image.into(), |name| name.qualified());
            pulls.push(Pull { pod: pod.into(), image, has_failed });
        }
    }
    pulls
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_container_that_runs_or_waits_for_something_else_is_no_pull() {
        let pulls = parse(
            "a/unscheduled\na/web init:1= db:1=ImagePullBackOff x:1=CreateContainerConfigError y:1=PodInitializing\n",
        );
        let found: Vec<_> = pulls.iter().map(|it| (it.image.as_str(), it.has_failed)).collect();
        assert_eq!(found, [("docker.io/library/db:1", true), ("docker.io/library/y:1", false)]);
    }
}
