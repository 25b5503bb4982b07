//! Giving the bundled container images to a runtime or a registry that is not sealift's.

use std::path::{Path, PathBuf};
use std::time::Duration;

use sealift_disk::Disk;
use sealift_image::description::CONTAINER_IMAGES;
use sealift_image::foreign::REGISTRY;
use sealift_image::{Digest, Reference, Result, oci};
use serde::Deserialize;

use super::command::PULL_TIMEOUT;
use crate::agent::containers::Containers;
use crate::agent::node::LocalNode;
use crate::state::paths::BASE_SLOT;

/// Names the images that the host was last given.
const PRELOADED: &str = "/etc/sealift/stocked";
/// Short, as other hosts wait for it.
const PREFETCH_TIMEOUT: Duration = Duration::from_secs(30);

pub(super) fn prefetch(node: &LocalNode, images: &[String]) -> Result<()> {
    let containers = Containers::of(node)?;
    images.iter().try_for_each(|image| containers.pull(image, PREFETCH_TIMEOUT))
}

pub(super) fn pull_images(
    node: &LocalNode,
    images: &[(Reference, Digest)],
    all: Digest,
) -> Result<()> {
    let containers = Containers::of(node)?;
    for (name, digest) in images {
        let repository = format!("{}/{}", name.registry(), name.repository());
        let pinned = format!("{repository}@{digest}");
        containers.pull(&pinned, PULL_TIMEOUT)?;
        if let Some(tag) = name.tag() {
            containers.ctr(&[
                "images",
                "tag",
                "--force",
                &pinned,
                &format!("{repository}:{tag}"),
            ])?;
        }
        // Nothing would fetch it again.
        containers.ctr(&["images", "label", &pinned, "io.cri-containerd.pinned=pinned"])?;
    }
    note_preloaded(node.disk, all)
}

pub(super) fn fill_registry(
    node: &LocalNode,
    images: &[(Reference, Digest)],
    all: Digest,
) -> Result<()> {
    let disk = node.disk;
    let slots = disk.list(format!("{}/slots", node.paths.root))?;
    let storage = Storage {
        disk,
        directory: Path::new(&node.paths.rootfs()).join(REGISTRY),
        releases: slots.iter().map(|(slot, _)| slot.join("current")).collect(),
    };
    for (slot, _) in slots.iter().filter(|(slot, _)| !slot.ends_with(BASE_SLOT)) {
        let theirs = slot.join("current").join(REGISTRY);
        if disk.exists(&theirs)? {
            disk.copy_tree(theirs, &storage.directory)?;
        }
    }
    for (name, digest) in images {
        storage.add(name.repository(), *digest)?;
        if let Some(tag) = name.tag() {
            storage.link(name.repository(), &format!("_manifests/tags/{tag}/current"), *digest)?;
        }
    }
    note_preloaded(disk, all)
}

fn note_preloaded(disk: &Disk, all: Digest) -> Result<()> {
    disk.write(PRELOADED, format!("{}\n", all.hex()).as_bytes(), 0o644).map(drop)
}

/// The directory in which the distribution registry keeps its images.
struct Storage<'a> {
    disk: &'a Disk,
    directory: PathBuf,
    releases: Vec<PathBuf>,
}

impl Storage<'_> {
    /// Adds a manifest or an index with all that it names. An index may name platforms that
    /// are not bundled.
    fn add(&self, repository: &str, top: Digest) -> Result<()> {
        #[derive(Deserialize)]
        struct Document {
            #[serde(default)]
            manifests: Vec<oci::Descriptor>,
            #[serde(default)]
            layers: Vec<oci::Descriptor>,
            config: Option<oci::Descriptor>,
        }
        let mut waiting = vec![top];
        while let Some(digest) = waiting.pop() {
            let Some(blob) = self.add_blob(digest)? else { continue };
            let Document { manifests, layers, config } =
                oci::parse(&self.disk.read(blob)?.unwrap_or_default(), "a bundled manifest")?;
            waiting.extend(manifests.iter().map(|manifest| manifest.digest));
            for digest in config.iter().chain(&layers).map(|blob| blob.digest) {
                if self.add_blob(digest)?.is_some() {
                    self.link(repository, &format!("_layers/sha256/{}", digest.hex()), digest)?;
                }
            }
            self.link(
                repository,
                &format!("_manifests/revisions/sha256/{}", digest.hex()),
                digest,
            )?;
        }
        Ok(())
    }

    /// Gives its path, if a release has it.
    fn add_blob(&self, digest: Digest) -> Result<Option<PathBuf>> {
        let hex = digest.hex();
        let path = self.directory.join(format!("blobs/sha256/{}/{hex}/data", &hex[..2]));
        for release in &self.releases {
            let blob = release.join(format!("{CONTAINER_IMAGES}/blobs/sha256/{hex}"));
            if self.disk.exists(&blob)? {
                if !self.disk.exists(&path)? {
                    self.disk.write_copy(&path, &blob, 0o644)?;
                }
                return Ok(Some(path));
            }
        }
        Ok(None)
    }

    fn link(&self, repository: &str, place: &str, digest: Digest) -> Result<()> {
        let path = self.directory.join(format!("repositories/{repository}/{place}/link"));
        self.disk.write(path, digest.to_string().as_bytes(), 0o644).map(drop)
    }
}
