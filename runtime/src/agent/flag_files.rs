//! The user's files that flags of kubeadm's control plane name, such as the key that encrypts
//! Secrets. The cluster's data is of no use without them, so they go wherever it goes.

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use sealift_disk::{Disk, Kind};
use sealift_image::{Context, Result};

use crate::kube::static_pod::StaticPod;
use crate::spec::kubeadm::CONTROL_PLANE_KEYS;

pub(super) fn paths(disk: &Disk) -> Result<Vec<String>> {
    let mut paths = Vec::new();
    for (pod, _) in CONTROL_PLANE_KEYS {
        let manifest = disk.read(format!("/etc/kubernetes/manifests/{pod}.yaml"))?;
        paths.extend(
            manifest.and_then(|it| StaticPod::parse(&it)).iter().flat_map(StaticPod::input_files),
        );
    }
    paths.sort();
    paths.dedup();
    Ok(paths)
}

/// A line for each: its content in base64, and its path.
pub(super) fn read(disk: &Disk) -> Result<String> {
    let mut lines = String::new();
    for path in paths(disk)? {
        let file = disk.resolve(&path)?;
        if disk.kind(&file)? == Some(Kind::File) {
            lines += &format!("{} {path}\n", STANDARD.encode(disk.read(file)?.unwrap_or_default()));
        }
    }
    Ok(lines)
}

/// The content and the path of each file in `lines`. Lines with a relative path are not theirs.
pub(super) fn in_lines(lines: &str) -> impl Iterator<Item = (&str, &str)> {
    lines.lines().filter_map(|line| line.split_once(' ')).filter(|(_, path)| path.starts_with('/'))
}

/// A file that is there stays, as it may hold a newer key beside the old one.
pub(super) fn restore(disk: &Disk, lines: &str) -> Result<()> {
    for (content, path) in in_lines(lines) {
        if !disk.exists(path)? {
            let content = STANDARD
                .decode(content)
                .with_context(|| format!("the copy of {path} is damaged"))?;
            disk.write(path, &content, 0o600)?;
        }
    }
    Ok(())
}
