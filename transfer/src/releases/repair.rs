//! Repairing a release in its place, while its programs may be running.

use std::path::{Path, PathBuf};

use sealift_disk::Kind;
use sealift_image::{Result, TreePath};

use crate::listing::Item;
use crate::operation::Machine;

/// Moves each of the `damaged` entries from `fresh` into `release` by one rename. A directory
/// must come before what it holds.
pub(crate) fn repair<'a>(
    machine: &Machine,
    fresh: &Path,
    release: &Path,
    damaged: impl Iterator<Item = &'a (TreePath, Item)>,
) -> Result<()> {
    let (disk, release) = (&machine.disk, machine.disk.resolve(release)?);
    let mut mounts = disk.mount_points()?;
    mounts.retain(|mount| mount.starts_with(&release) && *mount != release);
    let mut hiding: Vec<&PathBuf> = Vec::new();
    disk.batch(&release, |disk| {
        for (path, item) in damaged {
            let to = release.join(path.as_path());
            let is_directory = matches!(item, Item::Folder { .. });
            let is_in_the_way =
                disk.kind(&to)?.is_some_and(|it| (it == Kind::Directory) != is_directory);
            let blocks = |mount: &&PathBuf| {
                to.starts_with(mount) || (is_in_the_way && mount.starts_with(&to))
            };
            if let Some(mount) = mounts.iter().find(blocks) {
                hiding.extend((!hiding.contains(&mount)).then_some(mount));
                continue;
            } else if is_in_the_way {
                // Not ours, so not ours to delete.
                let mut aside = to.clone().into_os_string();
                aside.push(format!(".displaced-{}", std::process::id()));
                disk.rename(&to, aside)?;
            }
            match item {
                Item::Folder { mode } => {
                    disk.create_directories(&to, *mode)?;
                    disk.set_permissions(&to, *mode, None)?;
                }
                _ => disk.rename(fresh.join(path.as_path()), &to)?,
            }
        }
        Ok(())
    })?;
    for mount in hiding {
        machine.warn(format!(
            "{} is a mount point, so the image's files there are not repaired",
            mount.display()
        ));
    }
    Ok(())
}
