//! Taking files from a slot's spare release, where copying them all would take long.
//!
//! Files are moved, not linked, and into new directories. So no two releases ever share one.

use std::collections::HashSet;
use std::fs;
use std::path::PathBuf;

use rustix::fs::FileType;
use rustix::process::{getegid, geteuid};
use sealift_disk::Disk;
use sealift_image::{Digest, Result, TreePath};

use super::directory::{Directory, kind};
use crate::listing::{FileItem, Item, Listing};
use crate::releases::{Slot, read_listing};
use crate::stamp::{self, Stamp};

pub(super) struct Spare {
    path: PathBuf,
    directory: Directory,
    listing: Listing,
    stamps: Vec<Stamp>,
}

impl Spare {
    /// Sets the slot's spare aside, unless it is `wanted`. With `verify`, it will give no file.
    pub(super) fn take(
        disk: &Disk,
        slot: &Slot,
        wanted: Digest,
        verify: bool,
    ) -> Result<Option<Self>> {
        slot.remove_gone(disk)?;
        let Some(release) = slot.unlinked(disk)?.into_iter().find(|it| *it != wanted) else {
            return Ok(None);
        };
        let (whole, path) = (slot.release(release), slot.release(release).with_extension("gone"));
        let Some(listing) = read_listing(disk, &whole, release)? else { return Ok(None) };
        let packed =
            disk.read(whole.with_extension("stamps"))?.filter(|_| !verify && !is_in_use(release));
        let stamps = stamp::unpack(&packed.unwrap_or_default(), listing.entries().len());
        // A release that has its name is whole.
        disk.remove(&path)?;
        disk.rename(&whole, &path)?;
        Ok(Some(Self { directory: Directory::open(&path)?, path, listing, stamps }))
    }

    pub(super) fn files(&self) -> impl Iterator<Item = &FileItem> {
        self.listing.files().map(|(.., file)| file)
    }

    /// Moves to `to` the files that `listing` has too, that `is_wanted`, and that are still as they
    /// were delivered. Removes the rest. Gives their positions in `listing`, and their new stamps.
    pub(super) fn give(
        self,
        disk: &Disk,
        (to, listing): (&Directory, &Listing),
        is_wanted: impl Fn(usize) -> bool,
    ) -> Result<Vec<(usize, Stamp)>> {
        let owner = (geteuid().as_raw(), getegid().as_raw());
        let (mut directories, mut given) = (HashSet::new(), Vec::new());
        for ((path, item), stamp) in self.listing.entries().iter().zip(&self.stamps) {
            // What stands in a directory's place may be a symlink that leads anywhere.
            if path.parent().is_some_and(|parent: TreePath| !directories.contains(&parent)) {
                continue;
            }
            let Some(stat) = self.directory.stat(path)? else { continue };
            if kind(&stat) == FileType::Directory {
                directories.insert(path.clone());
            }
            // A stamp does not show that a script gave a binary capabilities.
            let is_untouched = matches!(item, Item::File(file) if stat.st_mode & 0o7777 == file.mode && file.mode & 0o111 == 0)
                && Stamp::of(&stat) == *stamp
                && (stat.st_uid, stat.st_gid) == owner
                && stat.st_nlink == 1;
            let index =
                listing.position(path.as_bytes()).filter(|&at| listing.entries()[at].1 == *item);
            if let Some(index) = index.filter(|&index| is_untouched && is_wanted(index)) {
                self.directory.move_to(path, to)?;
                given.extend(to.stat(path)?.map(|stat| (index, Stamp::of(&stat))));
            }
        }
        disk.remove(&self.path)?;
        Ok(given)
    }
}

/// Whether some process has a file of `release` open, mapped or mounted, and so may yet write to it.
fn is_in_use(release: Digest) -> bool {
    // Processes come and go.
    let entries =
        |path: PathBuf| fs::read_dir(path).into_iter().flatten().flatten().map(|it| it.path());
    let (name, mut namespaces) = (release.hex(), HashSet::new());
    let names_it = |file: PathBuf| {
        fs::read(file).is_ok_and(|text| String::from_utf8_lossy(&text).contains(&name))
    };
    let leads_to_it =
        |link| fs::read_link(link).is_ok_and(|path| path.iter().any(|it| *it == *name));
    entries("/proc".into()).any(|process| {
        entries(process.join("fd")).any(leads_to_it)
            || names_it(process.join("maps"))
            || (fs::read_link(process.join("ns/mnt")).is_ok_and(|it| namespaces.insert(it))
                && names_it(process.join("mountinfo")))
    })
}
