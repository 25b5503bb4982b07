//! The releases on this host, and whether they still are what they were.

use std::path::{Path, PathBuf};

use rustix::fs::FileType;
use sealift_disk::Disk;
use sealift_image::{Context, Digest, Result};

use super::directory::{Directory, kind};
use crate::listing::{Item, Listing};
use crate::releases::{Slot, read_listing};
use crate::stamp::{self, Stamp};

/// How one entry of a listing is on disk.
#[derive(Debug, Clone, Copy, PartialEq)]
pub(super) enum State {
    Intact,
    /// Has the right content, but another mode or owner.
    Altered,
    Spoiled,
}

pub(super) struct Release {
    pub(super) digest: Digest,
    pub(super) path: PathBuf,
    pub(super) directory: Directory,
    pub(super) listing: Listing,
    pub(super) states: Vec<State>,
    pub(super) stamps: Vec<Stamp>,
}

impl Release {
    /// Looks at every entry. `None` if the release or its listing is missing or damaged.
    pub(super) fn open(
        disk: &Disk,
        slot: &Slot,
        path: &Path,
        digest: Digest,
        verify: bool,
    ) -> Result<Option<Self>> {
        // A listing or stamps that cannot be read are as good as lost.
        let listing = read_listing(disk, path, digest).ok().flatten();
        let Some(listing) = listing.filter(|_| path.is_dir()) else { return Ok(None) };
        let packed = disk.read(path.with_extension("stamps")).ok().flatten().filter(|_| !verify);
        let recorded = stamp::unpack(&packed.unwrap_or_default(), listing.entries().len());
        let release = Self::survey(path, digest, listing, recorded.clone())?;
        // Another slot's files are for the holder of its lock to write.
        if release.stamps != recorded && path == slot.release(digest) {
            // Stamps only save time, and a full disk must not stop the look.
            write_stamps(disk, path, &release.stamps).ok();
        }
        Ok(Some(release))
    }

    /// A file with no stamp is hashed.
    pub(super) fn survey(
        path: &Path,
        digest: Digest,
        listing: Listing,
        mut stamps: Vec<Stamp>,
    ) -> Result<Self> {
        let count = listing.entries().len();
        stamps.resize(count, Stamp::default());
        let mut release = Self {
            digest,
            path: path.into(),
            directory: Directory::open(path)?,
            listing,
            states: Vec::with_capacity(count),
            stamps,
        };
        let mut lost_directory = false;
        let owner = rustix::process::geteuid().as_raw();
        for index in 0..count {
            let (entry, _) = &release.listing.entries()[index];
            // What stands in a directory's place may be a link that leads anywhere.
            let parent = entry.parent().filter(|_| lost_directory);
            let parent = parent.and_then(|parent| release.listing.position(parent.as_bytes()));
            let state = match parent.map(|at| release.states[at]) {
                Some(State::Spoiled) => State::Spoiled,
                _ => release.examine(index, owner)?,
            };
            lost_directory |= state == State::Spoiled;
            release.states.push(state);
        }
        Ok(release)
    }

    fn examine(&mut self, index: usize, owner: u32) -> Result<State> {
        let (path, item) = &self.listing.entries()[index];
        let stat = self.directory.stat(path).with_context(|| format!("cannot look at {path}"))?;
        let Some(stat) = stat else { return Ok(State::Spoiled) };
        let by_mode = |mode: u32, owned: bool| {
            if stat.st_mode & 0o7777 == mode && owned { State::Intact } else { State::Altered }
        };
        Ok(match (item, kind(&stat)) {
            (Item::Folder { mode }, FileType::Directory) => by_mode(*mode, true),
            (Item::Link(to), FileType::Symlink) if self.directory.links_to(path, to) => {
                State::Intact
            }
            (Item::File(file), FileType::RegularFile) if stat.st_size as u64 == file.size => {
                let stamp = Stamp::of(&stat);
                // A file that cannot be read is as good as lost.
                let hashes_right = || self.directory.hash(path).is_ok_and(|it| it == file.digest);
                if self.stamps[index] != stamp && !hashes_right() {
                    self.stamps[index] = Stamp::default();
                    return Ok(State::Spoiled);
                }
                self.stamps[index] = stamp;
                by_mode(file.mode, stat.st_uid == owner)
            }
            _ => State::Spoiled,
        })
    }

    pub(super) fn is_intact(&self) -> bool {
        self.states.iter().all(|&state| state == State::Intact)
    }
}

pub(super) fn write_stamps(disk: &Disk, release: &Path, stamps: &[Stamp]) -> Result<()> {
    disk.write(release.with_extension("stamps"), &stamp::pack(stamps)?, 0o600).map(drop)
}
