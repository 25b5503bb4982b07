//! Removing the releases that no link names, but for one spare, and the copies of sealift that nothing uses.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use sealift_disk::{Disk, Kind};
use sealift_image::{Digest, Result};

use super::names::{self, LINKS, NEXT_PREVIOUS, digest_of, linked_release, read_listing};
use crate::operation::Machine;

/// Two versions of sealift may be in use by turns.
const BINARIES_TO_KEEP: usize = 2;
/// A release with so many files, of at most this size on average, stays as a spare. Making its files
/// again takes long, and keeping them takes little space.
const SPARE_FILES: u64 = 5000;
const SPARE_FILE_SIZE: u64 = 64 << 10;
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

fn linked(disk: &Disk, links: &Path) -> Result<BTreeSet<Digest>> {
    let names = LINKS.into_iter().chain([NEXT_PREVIOUS]);
    names.filter_map(|link| linked_release(disk, &links.join(link)).transpose()).collect()
}

pub(super) fn unlinked(disk: &Disk, releases: &Path, links: &Path) -> Result<Vec<Digest>> {
    let (linked, mounts) = (linked(disk, links)?, disk.mount_points()?);
    let mut paths = names::in_releases(disk, &disk.resolve(releases)?)?;
    paths.retain(|path| !mounts.iter().any(|mount| mount.starts_with(path)));
    let found = paths.iter().filter_map(|path| digest_of(path));
    Ok(found
        .filter(|(release, rest)| rest.is_empty() && !linked.contains(release))
        .map(|it| it.0)
        .collect())
}

fn choose_spare(disk: &Disk, releases: &Path, links: &Path) -> Result<Option<Digest>> {
    for release in unlinked(disk, releases, links)? {
        let path = releases.join(release.hex());
        // Only the agent leaves stamps, and only it can use a spare.
        if !disk.exists(path.with_extension("stamps"))? {
            continue;
        }
        let listing = read_listing(disk, &path, release)?.unwrap_or_default();
        let (count, size) = listing.files().fold((0, 0u64), |(count, size), (.., file)| {
            (count + 1, size.saturating_add(file.size))
        });
        if count >= SPARE_FILES && size <= count * SPARE_FILE_SIZE {
            return Ok(Some(release));
        }
    }
    Ok(None)
}

fn collect_releases(machine: &Machine, releases: &Path, links: &Path) -> Result<()> {
    let disk = &machine.disk;
    let mut kept = linked(disk, links)?;
    kept.extend(choose_spare(disk, releases, links)?);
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
