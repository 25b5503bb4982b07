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
    r#"-o=jsonpath={range .items[*]}{.metadata.namespace}/{.metadata.name}|{.spec.nodeName}|{.spec.containers[*].image}|"#,
    r#"{range .status['initContainerStatuses','containerStatuses'][*]} {.image}={.state.waiting.reason}{end}{"\n"}{end}"#
);

pub(crate) async fn pending(api: &Api) -> Result<Vec<Pull>> {
    let table =
        api.run(["get", "pods", "-A", "--field-selector=status.phase=Pending", COLUMNS]).await;
    Ok(parse(&table.context("cannot list the pods that have not started")?))
}

fn parse(table: &str) -> Vec<Pull> {
    let mut pulls = Vec::new();
    for row in table.lines() {
        let [pod, node, images, states] = row.split('|').collect::<Vec<_>>()[..] else { continue };
        // Its kubelet has yet to report on it.
        let unreported = images.split(' ').filter(|_| !node.is_empty() && states.is_empty());
        let states = states.split(' ').filter_map(|it| it.rsplit_once('='));
        for (image, reason) in states.chain(unreported.map(|image| (image, "ContainerCreating"))) {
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
            "a/unscheduled||u:1|\na/new|one|n:1|\na/web|one|db:1| init:1= db:1=ImagePullBackOff x:1=CreateContainerConfigError y:1=PodInitializing\n",
        );
        let found: Vec<_> = pulls.iter().map(|it| (it.image.as_str(), it.has_failed)).collect();
        assert_eq!(
            found,
            [
                ("docker.io/library/n:1", false),
                ("docker.io/library/db:1", true),
                ("docker.io/library/y:1", false)
            ]
        );
    }
}
