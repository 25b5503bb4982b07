//! Writing a host's own files into a release.

use sealift_disk::{Disk, Kind};
use sealift_image::{Digest, Error, Result, TreePath};
use serde::{Deserialize, Serialize};

use crate::release::render::RenderedFiles;
use crate::state::paths::Paths;

#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Render {
    pub(crate) release: String,
    /// Gets `inputs`, and then each file's digest as `sha256sum` prints it.
    pub(crate) list: String,
    pub(crate) inputs: Digest,
    /// Each with its mode and content.
    pub(crate) files: Vec<(TreePath, u32, String)>,
    pub(crate) stale: Vec<TreePath>,
}

impl Render {
    pub(crate) fn new(paths: &Paths, slot: &str, rendered: &RenderedFiles) -> Self {
        let files =
            rendered.files.iter().map(|(path, (mode, text))| (path.clone(), *mode, text.clone()));
        Self {
            release: paths.release(slot),
            list: paths.rendered(slot),
            inputs: rendered.inputs,
            files: files.collect(),
            stale: rendered.stale.clone(),
        }
    }

    pub(super) fn run(&self, disk: &Disk) -> Result<()> {
        let release = disk.resolve(&self.release)?;
        if disk.kind(&release)? != Some(Kind::Directory) {
            return Err(Error::failed(format!("there is no release at {}", self.release)));
        }
        let place = |path: &TreePath| {
            let place = disk.resolve_parent(release.join(path.as_path()))?;
            let outside = || {
                Error::failed(format!("{path} lies behind a symlink that leads out of the release"))
            };
            place.starts_with(&release).then_some(place).ok_or_else(outside)
        };
        for path in &self.stale {
            if disk.kind(place(path)?)? != Some(Kind::Directory) {
                disk.remove(place(path)?)?;
            }
        }
        let mut list = format!("{}\n", self.inputs.hex());
        for (path, mode, content) in &self.files {
            disk.write(place(path)?, content.as_bytes(), *mode)?;
            list += &format!("{}  ./{path}\n", Digest::of(content.as_bytes()).hex());
        }
        disk.write(&self.list, list.as_bytes(), 0o644).map(drop)
    }
}
