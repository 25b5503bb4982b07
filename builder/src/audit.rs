//! Comparing the container images that cluster images bundle with those that a cluster uses.

use std::collections::{BTreeMap, BTreeSet};
use std::path::PathBuf;
use std::process::Command;
use std::time::Duration;

use sealift_image::description::ContainerImage;
use sealift_image::{Context, Error, Image, Reference, Result, Store};
use serde::Serialize;

use crate::program;

/// Workloads count though they have no pod now, as a CronJob between its runs.
const KINDS: &str = "pods,deployments,statefulsets,daemonsets,jobs,cronjobs";
/// Only these fields, as the objects can take hundreds of megabytes.
const COLUMNS: &str = concat!(
    r#"-o=jsonpath={range .items[*]}{.kind} {.metadata.namespace} {.metadata.name} "#,
    r#"{.spec..initContainers[*].image} {.spec..containers[*].image} "#,
    r#"{.spec..volumes[*].image.reference}{"\n"}{end}"#
);

#[derive(Debug, Clone, Default)]
#[non_exhaustive]
pub struct AuditOptions {
    /// The cluster images that a site would install together.
    pub images: Vec<Reference>,
    pub kubeconfig: PathBuf,
    /// Empty for all.
    pub namespaces: Vec<String>,
    pub ignored_images: Vec<Reference>,
}

#[derive(Debug, Serialize)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct Audit {
    /// How many container images the cluster uses.
    pub used: usize,
    pub missing: Vec<MissingImage>,
}

#[derive(Debug, Serialize)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct MissingImage {
    /// As an `IMAGE` line takes it.
    pub name: String,
    /// Such as `Pod shop/web-1`.
    pub used_by: BTreeSet<String>,
}

/// Asks the cluster through `kubectl`, and changes nothing.
pub fn audit(store: &Store, options: &AuditOptions) -> Result<Audit> {
    let mut bundled: Vec<ContainerImage> = Vec::new();
    for name in &options.images {
        for image in Image::open_all(store, &store.resolve(name)?)? {
            bundled.extend(image.description.container_images.iter().cloned());
        }
    }
    let path = options.kubeconfig.display();
    // Given an empty file, kubectl would ask localhost.
    if sealift_image::text::read(&options.kubeconfig, 16 << 20)?.trim().is_empty() {
        return Err(Error::input(format!("{path} is empty")));
    }
    let mut kubectl = Command::new("kubectl");
    kubectl.arg("--kubeconfig").arg(&options.kubeconfig);
    kubectl.args(["get", KINDS, "--all-namespaces", "--request-timeout=60s", COLUMNS]);
    let table = program::output(&mut kubectl, Duration::from_secs(300));
    compare(
        &table.with_context(|| format!("cannot list the workloads of the cluster in {path}"))?,
        &bundled,
        options,
    )
}

fn compare(table: &str, bundled: &[ContainerImage], options: &AuditOptions) -> Result<Audit> {
    let (mut used, mut namespaces) = (BTreeMap::<String, BTreeSet<String>>::new(), BTreeSet::new());
    for row in table.lines() {
        let [kind, namespace, name, images @ ..] = &row.split_whitespace().collect::<Vec<_>>()[..]
        else {
            continue;
        };
        namespaces.insert(*namespace);
        if options.namespaces.is_empty() || options.namespaces.iter().any(|it| it == namespace) {
            // Istio puts the real name in when the pod is made.
            for image in images.iter().filter(|image| **image != "auto") {
                let image = image.parse::<Reference>().map_or((*image).into(), |it| it.qualified());
                used.entry(image).or_default().insert(format!("{kind} {namespace}/{name}"));
            }
        }
    }
    if let Some(empty) = options.namespaces.iter().find(|it| !namespaces.contains(it.as_str())) {
        return Err(Error::input(format!("the namespace {empty} has no workloads to compare")));
    } else if used.is_empty() {
        return Err(Error::failed("the cluster has no workloads to compare"));
    }
    // A mirror finds a digest under any name.
    let is_settled = |name: &Reference| {
        let serves =
            |it: &ContainerImage| it.name == *name || name.digest() == Some(it.manifest.digest);
        bundled.iter().any(serves) || options.ignored_images.contains(name)
    };
    let count = used.len();
    used.retain(|name, _| !name.parse().is_ok_and(|name| is_settled(&name)));
    let missing = used.into_iter().map(|(name, used_by)| MissingImage { name, used_by });
    Ok(Audit { used: count, missing: missing.collect() })
}

#[cfg(test)]
mod tests {
    use sealift_image::oci::{self, Descriptor};

    use super::*;

    #[test]
    fn a_name_is_bundled_under_any_spelling_or_by_its_digest_and_never_by_another_tag() {
        let manifest = Descriptor::of(oci::MANIFEST, b"web");
        let table = format!(
            "Pod a one docker.io/library/web:1 other@{}\nCronJob a two  web:2 \nPod b three db:1\n",
            manifest.digest
        );
        let bundled =
            [ContainerImage { name: "web:1".parse().unwrap(), manifest, reasons: vec![] }];
        let within = |name: &str| {
            compare(
                &table,
                &bundled,
                &AuditOptions { namespaces: vec![name.into()], ..AuditOptions::default() },
            )
        };
        let missing =
            serde_json::json!([{"name": "docker.io/library/web:2", "usedBy": ["CronJob a/two"]}]);
        assert_eq!(
            serde_json::json!(within("a").unwrap()),
            serde_json::json!({"used": 3, "missing": missing})
        );
        assert!(within("typo").is_err());
    }
}
