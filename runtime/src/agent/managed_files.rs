//! The files that sealift puts outside its own directories. Each is noted before it is written,
//! and what stood in its place is set aside, so that `delete` takes back exactly those.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use sealift_disk::{Disk, Kind};
use sealift_image::{Error, Result};
use sealift_transfer::agent::Machine;

use super::path_list::{DIRECTORIES, OWNED, files_below, inside, outside};
use super::systemd::{Systemd, unit_of};
use crate::host::profile::{KUBEADM_KUBECONFIG, RKE2_DATA, RKE2_KUBECONFIG};
use crate::state::paths::{
    CNI_PLUGINS, Paths, SERVICES, STATE, SYMLINK_DIRECTORIES, UNITS, is_symlink_path,
};

/// Holds a copy of each file of the user's that one of ours replaced, under its whole path.
const REPLACED: &str = "/etc/sealift/replaced";
/// Where to look for our files if their list is lost.
const USUAL_PLACES: [&str; 11] = [
    UNITS,
    "/etc/systemd/network",
    "/etc/systemd/networkd.conf.d",
    "/etc/systemd/timesyncd.conf.d",
    "/etc/chrony/sources.d",
    "/etc/sysctl.d",
    "/etc/modules-load.d",
    "/etc/NetworkManager/conf.d",
    "/etc/containerd",
    "/etc/containers/registries.conf.d",
    "/etc/crio/crio.conf.d",
];
const OWN_NAMES: [&str; 4] =
    ["sealift.conf", "50-sealift.conf", "99-sealift.conf", "sealift.sources"];
const SIGNATURES: [&str; 3] = [", installed by sealift", "# Written by sealift", "=sealift: "];

pub(super) struct ManagedFiles<'a> {
    machine: &'a Machine,
    disk: &'a Disk,
    paths: &'a Paths,
    owned: Vec<PathBuf>,
}

impl<'a> ManagedFiles<'a> {
    pub(super) fn load(machine: &'a Machine, paths: &'a Paths) -> Result<Self> {
        let disk = &machine.disk;
        let mut files = Self { machine, disk, paths, owned: OWNED.read(disk)? };
        // The services' settings are on the list before they exist. Without them it may be empty.
        let is_damaged = match OWNED.read_whole(disk)? {
            Some(list) => list.is_empty() && disk.exists(SERVICES)?,
            None => disk.exists(OWNED.0)? || disk.exists(SERVICES)?,
        };
        if is_damaged {
            files.recognize()?;
        }
        Ok(files)
    }

    pub(super) fn all(&self) -> &[PathBuf] {
        &self.owned
    }

    pub(super) fn owns(&self, path: impl AsRef<Path>) -> bool {
        self.owned.iter().any(|owned| owned == path.as_ref())
    }

    /// Call it before any of `paths` is written.
    pub(super) fn own(&mut self, paths: impl IntoIterator<Item = impl AsRef<Path>>) -> Result<()> {
        let (disk, mut directories) = (self.disk, Vec::new());
        for path in paths {
            let path = path.as_ref();
            directories.extend(disk.missing_directories(path.parent().unwrap_or(path))?);
            if self.owns(path) {
                continue;
            }
            match disk.kind(path)?.filter(|_| !path.starts_with(STATE)) {
                Some(Kind::Directory) => {
                    let message = format!("cannot write {}: it is a directory", path.display());
                    return Err(Error::failed(message).with_help("move that directory away"));
                }
                Some(_) => drop(disk.copy(path, inside(REPLACED, path))?),
                None => drop(disk.remove(inside(REPLACED, path))?),
            }
            self.owned.push(path.into());
        }
        DIRECTORIES.add(disk, directories)?;
        self.save()
    }

    /// Removes one of our files, or puts back what stood there. A unit is disabled first.
    pub(super) fn release(&mut self, path: &Path) -> Result<()> {
        if let Some(unit) = unit_of(path) {
            Systemd(self.machine).disable(unit)?;
        }
        self.take_back(path)?;
        self.owned.retain(|owned| owned != path);
        self.save()?;
        self.disk.remove(inside(REPLACED, path)).map(drop)
    }

    /// Removes the copies that a killed [`Self::release`] left after it had put them back.
    pub(super) fn drop_spent_copies(&self) -> Result<()> {
        for copy in files_below(self.disk, &[REPLACED])? {
            let path = outside(REPLACED, &copy);
            if !self.owns(&path) && self.disk.are_alike(&copy, &path)? {
                self.disk.remove(copy)?;
            }
        }
        Ok(())
    }

    /// Takes back all files, and needs no free space but for those that it puts back.
    pub(super) fn release_all(self) -> Result<()> {
        self.owned.iter().try_for_each(|path| self.take_back(path))?;
        self.disk.remove(OWNED.0).map(drop)
    }

    fn take_back(&self, path: &Path) -> Result<()> {
        let (disk, original) = (self.disk, inside(REPLACED, path));
        let is_ours = match disk.kind(path)? {
            None => true,
            Some(Kind::File) => !is_symlink_path(path),
            Some(_) => self.is_our_symlink(path)?,
        };
        // The name under which 0.1.0 wrote it, and which a kill may have left.
        let unfinished = path.with_added_extension("sealift");
        if disk.kind(&unfinished)? == Some(Kind::File) {
            disk.remove(unfinished)?;
        }
        if disk.exists(&original)? {
            disk.copy(original, path)?;
        } else if is_ours {
            name_mounts(self.machine, disk.remove(path)?);
        }
        Ok(())
    }

    fn is_our_symlink(&self, path: &Path) -> Result<bool> {
        let ours = [&self.paths.root, RKE2_DATA, KUBEADM_KUBECONFIG, RKE2_KUBECONFIG];
        let target = self.disk.read_link(path)?.filter(|_| is_symlink_path(path));
        Ok(target.is_some_and(|target| ours.iter().any(|ours| target.starts_with(ours))))
    }

    fn save(&self) -> Result<()> {
        match self.owned.is_empty() {
            true => self.disk.remove(OWNED.0).map(drop),
            false => OWNED.write(self.disk, &self.owned),
        }
    }

    /// Makes up for a damaged list with the files that are plainly ours.
    fn recognize(&mut self) -> Result<()> {
        let disk = self.disk;
        let replaced = files_below(disk, &[REPLACED])?;
        let mut found: Vec<PathBuf> = replaced.iter().map(|it| outside(REPLACED, it)).collect();
        for path in files_below(disk, &USUAL_PLACES)? {
            if disk.kind(&path)? == Some(Kind::File) {
                let text = disk.read_text(&path)?;
                let is_ours = OWN_NAMES.iter().any(|name| path.ends_with(name))
                    || SIGNATURES.iter().any(|signature| text.contains(signature));
                found.extend(is_ours.then_some(path));
            }
        }
        // On a host where sealift runs no Node, symlinks to Kubernetes are the user's.
        let is_node = disk.exists(SERVICES)?;
        for directory in SYMLINK_DIRECTORIES {
            for (path, _) in disk.list(directory)? {
                let leads_here =
                    disk.read_link(&path)?.is_some_and(|it| it.starts_with(&self.paths.root));
                found.extend(
                    (self.is_our_symlink(&path)? && (is_node || leads_here)).then_some(path),
                );
            }
        }
        if DIRECTORIES.read(disk)?.contains(&CNI_PLUGINS.into()) {
            let plugins = disk.list(format!("{}/cni", self.paths.rootfs()))?;
            let names = plugins.iter().filter_map(|(plugin, _)| plugin.file_name());
            found.extend(names.map(|name| Path::new(CNI_PLUGINS).join(name)));
        }
        found.extend(is_node.then(|| SERVICES.into()));
        found.retain(|path| !self.owns(path));
        if !found.is_empty() {
            self.machine.warn(format!(
                "{} is damaged, so sealift's files were told by their names and content",
                OWNED.0
            ));
        }
        self.owned.extend(BTreeSet::from_iter(found));
        Ok(())
    }
}

/// Says what a removal has left.
pub(super) fn name_mounts(machine: &Machine, mounts: Vec<PathBuf>) {
    for mount in mounts {
        machine.warn(format!("{} is a mount point, and stays with what it holds", mount.display()));
    }
}
