//! Placing and removing an image's static pods and services.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use sealift_disk::{Disk, Kind};
use sealift_image::{Digest, Error, Result};
use sealift_transfer::agent::Machine;
use serde::{Deserialize, Serialize};

use super::containers::{ContainerName, Containers};
use super::managed_files::name_mounts;
use super::node::{LocalNode, NodeSettings};
use super::systemd::{Systemd, unit_of};

/// For each, a file with a digest of all that it is made of, and its path.
pub(super) const MARKERS: &str = "/etc/sealift/parts";
/// For each, a symlink to its path, which outlasts a damaged marker.
const POINTERS: &str = "/etc/sealift/part-paths";
/// For each that is being replaced, the version before.
pub(super) const EARLIER: &str = "/etc/sealift/parts-before";
/// In a marker, until the first version has started.
const NEVER_STARTED: &str = "none";

#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct ChangeWorkload {
    pub(crate) name: String,
    pub(crate) action: WorkloadAction,
}

#[derive(Clone, Serialize, Deserialize)]
pub(crate) enum WorkloadAction {
    Place {
        path: String,
        content: String,
        inputs: Digest,
        /// For a static pod.
        containers: Option<(NodeSettings, Vec<ContainerName>)>,
    },
    /// Go back to the version before the one that failed to start.
    Restore,
    Remove,
}

/// One that a host has.
pub(super) struct PlacedWorkload {
    pub(super) marker: PathBuf,
    /// `None` if that is lost.
    pub(super) path: Option<PathBuf>,
    has_started: bool,
}

impl PlacedWorkload {
    fn find(disk: &Disk, name: impl AsRef<Path>) -> Result<Option<Self>> {
        let marker = Path::new(MARKERS).join(&name);
        let (text, pointer) =
            (disk.read_text(&marker)?, disk.read_link(Path::new(POINTERS).join(name))?);
        let is_there = pointer.is_some() || disk.exists(&marker)?;
        let has_started = !text.starts_with(NEVER_STARTED);
        Ok(is_there.then(|| Self { marker, path: pointer.or(path_in_marker(&text)), has_started }))
    }

    pub(super) fn all(disk: &Disk) -> Result<Vec<Self>> {
        let entries = [disk.list(MARKERS)?, disk.list(POINTERS)?].concat();
        let names = entries.iter().filter_map(|(path, _)| path.file_name()?.to_str());
        let names: BTreeSet<&str> = names.filter(|name| !name.starts_with('.')).collect();
        names.into_iter().filter_map(|name| Self::find(disk, name).transpose()).collect()
    }

    pub(super) fn remove(&self, machine: &Machine) -> Result<()> {
        let (disk, name) = (&machine.disk, self.marker.file_name().unwrap_or_default());
        match &self.path {
            Some(path) => {
                unit_of(path).map_or(Ok(()), |unit| Systemd(machine).disable(unit))?;
                if disk.kind(path)? != Some(Kind::Directory) {
                    name_mounts(machine, disk.remove(path)?);
                }
            }
            None => machine.warn(format!(
                "{} is damaged, so the static pod or service {} stays; remove it by hand",
                self.marker.display(),
                name.display()
            )),
        }
        for directory in [EARLIER, POINTERS, MARKERS] {
            disk.remove(Path::new(directory).join(name))?;
        }
        Systemd(machine).reload()
    }
}

pub(super) fn path_in_marker(text: &str) -> Option<PathBuf> {
    let (_, path) = text.strip_suffix('\n')?.split_once(' ')?;
    (path.starts_with('/') && (path.ends_with(".service") || path.ends_with(".yaml")))
        .then(|| path.into())
}

impl ChangeWorkload {
    pub(super) fn run(&self, machine: &Machine) -> Result<()> {
        let (disk, earlier) = (&machine.disk, Path::new(EARLIER).join(&self.name));
        match (&self.action, PlacedWorkload::find(disk, &self.name)?) {
            (WorkloadAction::Place { path, content, inputs, containers }, placed) => {
                let path = Path::new(path);
                self.prepare(machine, path, placed)?;
                match containers {
                    Some((node, names)) => start_pod(&node.on(machine), path, content, names)?,
                    None => start_file(machine, path, content.as_bytes())?,
                }
                self.mark(disk, &inputs.hex(), path)?;
                disk.remove(earlier).map(drop)
            }
            (WorkloadAction::Restore, Some(placed)) => match (disk.read(&earlier)?, &placed.path) {
                (Some(content), Some(path)) => {
                    start_file(machine, path, &content)?;
                    disk.remove(earlier).map(drop)
                }
                _ if !placed.has_started => placed.remove(machine),
                _ => Ok(()),
            },
            (WorkloadAction::Remove, Some(placed)) => placed.remove(machine),
            (_, None) => Ok(()),
        }
    }

    /// Notes the path as ours, and keeps the version that runs.
    fn prepare(
        &self,
        machine: &Machine,
        path: &Path,
        mut placed: Option<PlacedWorkload>,
    ) -> Result<()> {
        let (disk, earlier) = (&machine.disk, Path::new(EARLIER).join(&self.name));
        // A service has become a static pod, or the reverse.
        if let Some(other) = placed.take_if(|it| it.path.as_ref().is_some_and(|had| had != path)) {
            other.remove(machine)?;
        }
        match placed {
            None if disk.exists(path)? => {
                return Err(Error::failed(format!(
                    "{} is there already, and sealift did not write it",
                    path.display()
                )));
            }
            None => self.mark(disk, NEVER_STARTED, path)?,
            Some(placed)
                if placed.has_started && disk.exists(path)? && !disk.exists(&earlier)? =>
            {
                disk.copy(disk.resolve(path)?, earlier)?;
            }
            Some(_) => {}
        }
        disk.link(Path::new(POINTERS).join(&self.name), path)
    }

    fn mark(&self, disk: &Disk, inputs: &str, path: &Path) -> Result<()> {
        let text = format!("{inputs} {}\n", path.display());
        disk.write(Path::new(MARKERS).join(&self.name), text.as_bytes(), 0o644).map(drop)
    }
}

/// Writes it, and waits for it if it is a service.
fn start_file(machine: &Machine, path: &Path, content: &[u8]) -> Result<()> {
    machine.disk.write(path, content, 0o644)?;
    let (systemd, Some(unit)) = (Systemd(machine), unit_of(path)) else { return Ok(()) };
    systemd.run(&["daemon-reload"])?;
    systemd.enable(&[unit])?;
    systemd.restart(unit)
}

fn start_pod(node: &LocalNode, path: &Path, content: &str, names: &[ContainerName]) -> Result<()> {
    let containers = Containers::of(node)?;
    let (old, is_same) = (containers.list(names)?, node.disk.read_text(path)? == content);
    node.disk.write(path, content.as_bytes(), 0o644)?;
    // The same pod, on other files of the release.
    if is_same && !old.is_empty() {
        containers.stop(&old)?;
    }
    names.iter().try_for_each(|name| containers.await_new(name, &old))
}
