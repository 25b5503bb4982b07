//! What the runtime keeps in `<dataRoot>/<cluster>`, which may also hold files of the user's.

use std::path::{Path, PathBuf};

use sealift_disk::Disk;
use sealift_image::{Error, Result};
use sealift_transfer::agent::Machine;

use super::managed_files::{ManagedFiles, name_mounts};
use super::path_list::FOUND;
use crate::state::paths::{BASE_RELEASE, Paths, RESERVED};

/// Emptied but for what they held before, and then removed.
const FILLED: [&str; 4] = ["state/cache", "state/hooks", "state/rendered", "state/snapshots"];
const PARENTS: [&str; 2] = ["state", "bin"];

fn has_rootfs(disk: &Disk, paths: &Paths) -> Result<bool> {
    Ok(disk.read_link(paths.rootfs())?.is_some_and(|target| target == Path::new(BASE_RELEASE)))
}

/// What is the user's, where [`clear`] would otherwise remove it. Fails if it is in the way.
pub(super) fn inventory(disk: &Disk, paths: &Paths) -> Result<Vec<PathBuf>> {
    let root = disk.resolve(&paths.root)?;
    // A data disk that has outlived its operating system holds an earlier install's.
    if !disk.exists(&root)? || has_rootfs(disk, paths)? {
        return Ok(Vec::new());
    }
    for name in RESERVED.into_iter().chain(["rootfs"]) {
        if disk.exists(root.join(name))? {
            let path = Path::new(&paths.root).join(name);
            return Err(Error::failed(format!(
                "the cluster needs the path {}, and something else is there",
                path.display()
            ))
            .with_help("move that away, or set dataRoot in the Clusterfile to another directory"));
        }
    }
    // `stage` may have made it.
    let mut found = Vec::from_iter((!disk.exists(root.join("slots"))?).then(|| root.clone()));
    for name in PARENTS.into_iter().chain(FILLED) {
        found.extend(disk.exists(root.join(name))?.then(|| root.join(name)));
    }
    for name in FILLED {
        found.extend(disk.list(disk.resolve(root.join(name))?)?.into_iter().map(|(path, _)| path));
    }
    Ok(found)
}

/// Gives the directory its `rootfs`, and makes each of `aliases` lead to the directory.
pub(super) fn link_rootfs(machine: &Machine, paths: &Paths, aliases: &[String]) -> Result<()> {
    let (disk, mut files) = (&machine.disk, ManagedFiles::load(machine, paths)?);
    disk.link(paths.rootfs(), BASE_RELEASE)?;
    for alias in aliases {
        if disk.resolve(alias)? == disk.resolve(&paths.root)? {
            continue;
        } else if disk.exists(alias)? {
            return Err(Error::failed(format!(
                "the image's scripts expect the cluster at {alias}, and something else is there"
            ))
            .with_help("move that away"));
        }
        files.own([alias])?;
        disk.link(alias, &paths.root)?;
    }
    Ok(())
}

/// Removes what sealift put there, and names what stays.
pub(super) fn clear(machine: &Machine, paths: &Paths) -> Result<()> {
    let (disk, found) = (&machine.disk, FOUND.read(&machine.disk)?);
    let root = disk.resolve(&paths.root)?;
    let mut mounts = Vec::new();
    for name in RESERVED {
        mounts.extend(disk.remove(root.join(name))?);
    }
    for name in FILLED {
        mounts.extend(disk.empty(root.join(name), &found)?);
    }
    mounts.extend(sealift_transfer::agent::remove_releases(machine, &root)?);
    if has_rootfs(disk, paths)? {
        disk.remove(paths.rootfs())?;
    }
    let directories = FILLED.into_iter().chain(PARENTS).map(|name| root.join(name));
    for directory in directories.chain([root.clone()]).filter(|it| !found.contains(it)) {
        disk.remove_if_empty(directory)?;
    }
    let left = disk.list(&root)?;
    let left = left.iter().filter(|(path, _)| !mounts.iter().any(|it| it.starts_with(path)));
    let left: Vec<_> = left.filter_map(|(path, _)| path.file_name()?.to_str()).take(10).collect();
    if !left.is_empty() {
        machine.warn(format!(
            "{} stays, as sealift did not make what it holds: {}",
            paths.root,
            left.join(", ")
        ));
    }
    name_mounts(machine, mounts);
    Ok(())
}
