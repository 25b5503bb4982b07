//! Removing the releases that no link names, and the copies of sealift that nothing uses.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use sealift_disk::{Disk, Kind};
use sealift_image::Result;

use super::names::{self, LINKS, NEXT_PREVIOUS, digest_of, linked_release};
use crate::operation::Machine;

/// Two versions of sealift may be in use by turns.
const BINARIES_TO_KEEP: usize = 2;
const UNITS: &str = "/etc/systemd/system";

/// `releases` and `links` are the directories of a slot whose lock is held.
pub(super) fn collect(machine: &Machine, root: &Path, releases: &Path, links: &Path) -> Result<()> {
    collect_releases(machine, releases, links)
        .map_err(|error| error.context("cannot remove old releases"))?;
    // Another slot's delivery may be doing the same, and the next one tries again.
    if let Err(error) = collect_binaries(&machine.disk, root) {
        machine.warn(format!("cannot remove old copies of sealift: {error}"));
    }
    Ok(())
}

fn collect_releases(machine: &Machine, releases: &Path, links: &Path) -> Result<()> {
    let (disk, mut kept) = (&machine.disk, BTreeSet::new());
    for link in LINKS.into_iter().chain([NEXT_PREVIOUS]) {
        kept.extend(linked_release(disk, &links.join(link))?);
    }
    let mounts = disk.mount_points()?;
    // Sorted, so a release comes before the files beside it.
    for path in names::in_releases(disk, &disk.resolve(releases)?)? {
        match digest_of(&path) {
            Some((release, extension)) if kept.contains(&release) && extension != ".gone" => {}
            Some((release, "")) => match mounts.iter().find(|mount| mount.starts_with(&path)) {
                Some(mount) => {
                    machine.warn(format!(
                        "the old release {} stays, since {} is a mount point; unmount it to free the space",
                        release.short(),
                        mount.display()
                    ));
                    kept.insert(release);
                }
                None => {
                    // A release that has its name is whole.
                    let gone = path.with_extension("gone");
                    disk.remove(&gone)?;
                    disk.rename(&path, &gone)?;
                    disk.remove(&gone)?;
                }
            },
            _ => _ = disk.remove(&path)?,
        }
    }
    Ok(())
}

fn collect_binaries(disk: &Disk, root: &Path) -> Result<()> {
    let found = names::in_programs(disk, &root.join("programs"))?;
    if found.len() <= BINARIES_TO_KEEP {
        return Ok(());
    }
    let dated = found.into_iter().map(|path| Ok((disk.modified(&path)?, path)));
    let mut dated: Vec<(i64, PathBuf)> = dated.collect::<Result<_>>()?;
    dated.sort();
    let uses = uses(disk, root)?;
    for (_, path) in dated.iter().rev().skip(BINARIES_TO_KEEP) {
        if !uses.contains(names::name(path)) {
            disk.remove(path)?;
        }
    }
    Ok(())
}

/// Text that names each binary that a process, a symlink in `bin` or a unit uses.
fn uses(disk: &Disk, root: &Path) -> Result<String> {
    let (mut text, mut targets) = (String::new(), Vec::new());
    for (process, _) in disk.list("/proc")? {
        if names::name(&process).parse::<u32>().is_ok() {
            // It may have ended meanwhile.
            targets.extend(disk.read_link(process.join("exe")).ok().flatten());
        }
    }
    for (path, _) in disk.list(root.join("bin"))? {
        targets.extend(disk.read_link(path)?);
    }
    text.extend(targets.iter().map(|target| target.to_string_lossy()));
    for (path, _) in disk.walk(UNITS)?.iter().filter(|(_, kind)| *kind == Kind::File) {
        text += &disk.read_text(path)?;
    }
    Ok(text)
}
