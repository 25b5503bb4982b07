//! Carrying the files that scripts made from one release over to the next.
//!
//! What was carried is noted beside both releases, in `<digest>.carried`. When one of them
//! becomes current again, the note tells a file that was deleted meanwhile from one that
//! somebody put there.

use std::collections::{BTreeMap, BTreeSet};
use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use sealift_disk::{Disk, Kind};
use sealift_image::{Context, Result};

use super::names::TEMPORARY;
use crate::listing::{Item, Listing};
use crate::operation::Machine;

const VERSION: u8 = 1;

/// For each directory, as a path from the top of a release, the names in it, and whether each is
/// a directory. A directory sorts before those in it.
type Carried = BTreeMap<OsString, BTreeMap<OsString, bool>>;

struct Release<'a> {
    /// With no symlink in it, like the mount points.
    top: PathBuf,
    listing: &'a Listing,
    /// As paths from `top`.
    mounts: BTreeSet<PathBuf>,
}

impl<'a> Release<'a> {
    fn open(disk: &Disk, (path, listing): (&Path, &'a Listing)) -> Result<Self> {
        let top = disk.resolve(path)?;
        let inside = |mount: &PathBuf| {
            Some(mount.strip_prefix(&top).ok()?.to_owned()).filter(|_| *mount != top)
        };
        let mounts = disk.mount_points()?.iter().filter_map(inside).collect();
        Ok(Self { top, listing, mounts })
    }

    fn item(&self, path: &Path) -> Option<&Item> {
        let at = self.listing.position(path.as_os_str().as_bytes())?;
        Some(&self.listing.entries()[at].1)
    }

    fn is_in_mount(&self, path: &Path) -> bool {
        self.mounts.iter().any(|mount| path.starts_with(mount))
    }

    fn note(&self) -> PathBuf {
        self.top.with_extension("carried")
    }
}

/// Gives `new` what `old` holds beyond its listing, unless `new` lists those paths. Mounts in
/// either are neither read nor written.
pub(super) fn carry(
    machine: &Machine,
    old: (&Path, &Listing),
    new: (&Path, &Listing),
) -> Result<()> {
    let disk = &machine.disk;
    let (old, new) = (Release::open(disk, old)?, Release::open(disk, new)?);
    let (carried, before) = (survey(disk, &old, &new)?, read_note(machine, &new.note())?);
    if !before.is_empty() {
        disk.batch(&new.top, |disk| remove_deleted(disk, &old, &new, &before, &carried))?;
    }
    for note in [new.note(), old.note()] {
        write_note(disk, &note, &carried)?;
    }
    if !carried.is_empty() {
        disk.batch(&new.top, |disk| copy(machine, disk, &old, &new, &carried))?;
    }
    for mount in old.mounts.difference(&new.mounts) {
        machine.warn(format!(
            "{} is a mount point, so what it holds is not copied to the new release; it stays mounted there",
            old.top.join(mount).display()
        ));
    }
    Ok(())
}

/// What is to be carried, with the directories above it.
fn survey(disk: &Disk, old: &Release, new: &Release) -> Result<Carried> {
    let (mut carried, mut waiting) = (Carried::new(), vec![PathBuf::new()]);
    while let Some(directory) = waiting.pop() {
        for (found, kind) in disk.list(old.top.join(&directory))? {
            let path = directory.join(found.file_name().unwrap_or_default());
            let (is_directory, is_mount) = (kind == Kind::Directory, old.mounts.contains(&path));
            let has_room = new.item(&path).is_none_or(|it| matches!(it, Item::Folder { .. }));
            let is_extra = old.item(&path).is_none() && new.item(&path).is_none();
            if is_extra && (is_directory || !(is_mount || path.ends_with(TEMPORARY))) {
                add(&mut carried, &path, is_directory);
            }
            if is_directory && has_room && !is_mount {
                waiting.push(path);
            }
        }
    }
    Ok(carried)
}

fn add(carried: &mut Carried, path: &Path, mut is_directory: bool) {
    for (directory, name) in path.ancestors().filter_map(|it| it.parent().zip(it.file_name())) {
        if carried.entry(directory.into()).or_default().insert(name.into(), is_directory).is_some()
        {
            break;
        }
        is_directory = true;
    }
}

/// Removes from `new` what was carried `before`, and has since been deleted in `old`.
fn remove_deleted(
    disk: &Disk,
    old: &Release,
    new: &Release,
    before: &Carried,
    now: &Carried,
) -> Result<()> {
    for (directory, names) in before.iter().rev() {
        let (still_there, place) = (now.get(directory), new.top.join(directory));
        let is_deleted = |(name, _): &(&OsString, &bool)| {
            let path = Path::new(directory).join(name);
            still_there.is_none_or(|names| !names.contains_key(*name))
                && [old, new].iter().all(|it| it.item(&path).is_none() && !it.is_in_mount(&path))
        };
        let deleted: Vec<_> = names.iter().filter(is_deleted).collect();
        // A directory on the way may have become a symlink.
        if deleted.is_empty() || disk.resolve(&place)? != place {
            continue;
        }
        for (name, was_directory) in deleted {
            let path = place.join(name);
            if *was_directory {
                disk.remove_if_empty(path)?;
            } else if disk.kind(&path)? != Some(Kind::Directory) {
                disk.remove(path)?;
            }
        }
    }
    Ok(())
}

fn copy(
    machine: &Machine,
    disk: &Disk,
    old: &Release,
    new: &Release,
    carried: &Carried,
) -> Result<()> {
    let mut entered = BTreeSet::from([OsString::new()]);
    for (directory, names) in carried {
        if !entered.remove(directory) {
            continue;
        }
        let name_of = |(path, kind): (PathBuf, Kind)| Some((path.file_name()?.to_owned(), kind));
        let present: BTreeMap<_, _> =
            disk.list(new.top.join(directory))?.into_iter().filter_map(name_of).collect();
        for (name, &is_directory) in names {
            let path = Path::new(directory).join(name);
            let (from, to) = (old.top.join(&path), new.top.join(&path));
            let is_in_the_way =
                present.get(name).is_some_and(|it| (*it == Kind::Directory) != is_directory);
            if is_in_the_way && old.mounts.contains(&path) {
                // An empty directory is not worth a file.
                continue;
            } else if new.mounts.contains(&path) || (is_in_the_way && !disk.remove(&to)?.is_empty())
            {
                if !old.mounts.contains(&path) {
                    machine.warn(format!(
                        "{} is not copied to {}, where a mount is in the way",
                        from.display(),
                        to.display()
                    ));
                }
            } else if is_directory {
                copy_directory(disk, &from, &to, new.item(&path))?;
                entered.insert(path.into());
            } else if let Err(error) = disk.copy(&from, &to)
                // A running program may have removed it meanwhile.
                && disk.exists(&from)?
            {
                return Err(error);
            }
        }
    }
    Ok(())
}

/// The directory alone. One that the new image has keeps the image's mode.
fn copy_directory(disk: &Disk, from: &Path, to: &Path, listed: Option<&Item>) -> Result<()> {
    if let Some(Item::Folder { mode }) = listed {
        return disk.create_directories(to, *mode);
    }
    disk.create_directories(to, 0o700)?;
    let Some(stat) = disk.stat(from)? else { return Ok(()) };
    disk.set_permissions(to, stat.mode, Some((stat.uid, stat.gid)))
}

fn write_note(disk: &Disk, path: &Path, carried: &Carried) -> Result<()> {
    if carried.is_empty() {
        return disk.remove(path).map(drop);
    }
    let plain = postcard::to_stdvec(carried).context("cannot list the files that scripts made")?;
    let mut packed = zstd::Encoder::new(vec![VERSION], 1)?;
    packed.include_checksum(true)?;
    std::io::Write::write_all(&mut packed, &plain)?;
    disk.write(path, &packed.finish()?, 0o600).map(drop)
}

fn read_note(machine: &Machine, path: &Path) -> Result<Carried> {
    let Some(packed) = machine.disk.read(path)? else { return Ok(Carried::new()) };
    let is_name = |name: &OsStr| Path::new(name).file_name() == Some(name);
    let stays_inside = |carried: &Carried| {
        carried.iter().all(|(at, names)| {
            Path::new(at).iter().all(is_name) && names.keys().all(|it| is_name(it))
        })
    };
    let plain = packed.strip_prefix(&[VERSION]).and_then(|rest| zstd::decode_all(rest).ok());
    let carried = plain.and_then(|plain| postcard::from_bytes(&plain).ok()).filter(stays_inside);
    Ok(carried.unwrap_or_else(|| {
        machine
            .warn(format!("{} is damaged, so files that were deleted may return", path.display()));
        Carried::new()
    }))
}
