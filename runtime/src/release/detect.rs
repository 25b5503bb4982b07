//! Recognising a base image of sealer's or sealos's.

use sealift_image::foreign::{Maker, SEALOS_TYPE};
use sealift_image::{Error, Image, Result, Tree, text};

const SEALER_DISTRIBUTION: &str = "cluster.alpha.sealer.io/cluster-runtime-type";

const SEALER_VERSION: &str = "cluster.alpha.sealer.io/cluster-runtime-version";

pub(super) const KUBEADM_FILE: &str = "etc/kubeadm.yml";

/// Whose scripts install `image`, if it is such a base.
pub(crate) fn maker_of(image: &Image, tree: &Tree) -> Result<Option<Maker>> {
    let label = |name: &str| image.labels.get(name).map(String::as_str);
    let refuse = |what: &str| Err(Error::input(format!("it is {what}")));
    match (label(SEALOS_TYPE).or(label("apps.sealos.io/type")), label(SEALER_DISTRIBUTION)) {
        _ if label(sealift_image::description::DISTRIBUTION_LABEL).is_some() => Ok(None),
        (Some("patch"), _) => refuse("a patch image of sealos's, which changes the base's files")
            .map_err(|e| e.with_help("build one image FROM the base, with those files in it")),
        (Some("rootfs"), _) => match label("apps.sealos.io/distribution") {
            Some(other @ ("k3s" | "k0s")) => {
                refuse(&format!("a base with {other}, which sealift does not install"))
            }
            _ => Ok(Some(Maker::Sealos)),
        },
        (_, Some(other @ ("k3s" | "k0s"))) => {
            refuse(&format!("a base with {other}, which sealift does not install"))
        }
        _ => Ok(tree
            .file("scripts/init-kube.sh")
            .map(|_| Maker::Sealer)
            .filter(|_| tree.file("scripts/init-registry.sh").is_some())),
    }
}

/// The Kubernetes version that such a base names, wherever it does.
pub(crate) fn version_of(image: &Image, tree: &Tree) -> Result<Option<String>> {
    if let Some(version) = image.labels.get(SEALER_VERSION).or(image.labels.get("version")) {
        return Ok(Some(version.clone()));
    }
    for (path, key) in [
        (KUBEADM_FILE, "kubernetesVersion:"),
        ("etc/kubeadm.yml.tmpl", "kubernetesVersion:"),
        ("Metadata", "\"version\":"),
    ] {
        let Some(bytes) = tree.reader().read(path, 1 << 20)? else { continue };
        if let Some((_, rest)) = text::decode(&bytes)?.split_once(key) {
            return Ok(rest
                .split(['\n', ',', '}'])
                .next()
                .map(|it| it.trim().trim_matches(['"', '\'']).into()));
        }
    }
    Ok(None)
}
