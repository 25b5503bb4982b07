//! What differs between two images.

use std::collections::BTreeMap;

use sealift_image::description::CONTAINER_IMAGES;
use sealift_image::{Digest, Image, Node, Result, Tree, delta};
use serde::Serialize;

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "camelCase")]
pub enum Change {
    Added,
    Removed,
    Changed,
}

/// A file, a container image or a setting that is not the same in both.
#[derive(Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Difference<T> {
    pub name: String,
    pub change: Change,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub old: Option<T>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub new: Option<T>,
}

/// What stands at a path.
#[derive(Debug, Clone, PartialEq, Eq, Serialize)]
#[serde(tag = "kind", rename_all = "camelCase")]
pub enum Entry {
    Folder { mode: u32 },
    File { mode: u32, size: u64, digest: Digest },
    Link { target: String },
}

#[derive(Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Diff {
    pub platform: String,
    /// Without the blobs of container images.
    pub files: Vec<Difference<Entry>>,
    /// By name, with the digests of their manifests.
    pub container_images: Vec<Difference<Digest>>,
    /// Applications, the launch list, packages, env and labels. Values are left out, since
    /// those of env may be secrets.
    pub settings: Vec<Difference<()>>,
    /// What an upgrade from the old image sends to a control-plane host, before patches.
    pub upgrade_bytes: u64,
    /// The same for a worker, which gets no container images.
    pub worker_upgrade_bytes: u64,
}

pub fn diff(old: &Image, new: &Image) -> Result<Diff> {
    let trees = [old.tree()?, new.tree()?];
    let bare = trees.clone().map(|mut tree| {
        tree.remove(CONTAINER_IMAGES);
        tree
    });
    let images = [old, new].map(|image| {
        let all = image.description.container_images.iter();
        all.map(|image| (image.name.to_string(), image.manifest.digest)).collect()
    });
    let without_values =
        |Difference { name, change, .. }| Difference { name, change, old: None, new: None };
    Ok(Diff {
        platform: new.platform.to_string(),
        files: compare(bare.each_ref().map(entries)),
        container_images: compare(images),
        settings: compare([old, new].map(settings)).into_iter().map(without_values).collect(),
        upgrade_bytes: delta::estimate(&trees[0], &trees[1]),
        worker_upgrade_bytes: delta::estimate(&bare[0], &bare[1]),
    })
}

fn compare<K: Ord + ToString, T: PartialEq>(
    [mut old, new]: [BTreeMap<K, T>; 2],
) -> Vec<Difference<T>> {
    let mut found = Vec::new();
    for (name, new) in new {
        let old = old.remove(&name);
        if old.as_ref() != Some(&new) {
            let change = if old.is_some() { Change::Changed } else { Change::Added };
            found.push(Difference { name: name.to_string(), change, old, new: Some(new) });
        }
    }
    let removed = |(name, old): (K, T)| Difference {
        name: name.to_string(),
        change: Change::Removed,
        old: Some(old),
        new: None,
    };
    found.extend(old.into_iter().map(removed));
    found.sort_by(|a, b| a.name.cmp(&b.name));
    found
}

fn entries(tree: &Tree) -> BTreeMap<&sealift_image::TreePath, Entry> {
    let entry = |node: &Node| match node {
        Node::Folder { mode } => Entry::Folder { mode: *mode },
        Node::File(file) => Entry::File { mode: file.mode, size: file.size, digest: file.digest },
        Node::Link(target) => Entry::Link { target: target.to_string() },
    };
    tree.iter().map(|(path, node)| (path, entry(node))).collect()
}

fn settings(image: &Image) -> BTreeMap<String, String> {
    let description = &image.description;
    let mut all = BTreeMap::from([
        ("launch order".into(), format!("{:?}", description.launch)),
        ("OS packages".into(), format!("{:?}", description.packages)),
    ]);
    all.extend(
        description
            .applications
            .iter()
            .map(|a| (format!("application {}", a.name), format!("{a:?}"))),
    );
    let parts = description.host_parts.iter();
    all.extend(parts.map(|part| (format!("host part {}", part.name), format!("{part:?}"))));
    for (kind, list) in
        [("preflight check", &description.preflight_checks), ("collector", &description.collectors)]
    {
        all.extend(list.iter().map(|it| (format!("{kind} {}", it.name), format!("{it:?}"))));
    }
    for (kind, values) in [("env", &image.env), ("label", &image.labels)] {
        all.extend(values.iter().map(|(name, value)| (format!("{kind} {name}"), value.clone())));
    }
    all
}
