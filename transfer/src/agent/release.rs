//! The releases on this host, and whether they still are what they were.

use std::fs::{self, File};
use std::io::{self, Write};
use std::path::{Path, PathBuf};

use rustix::fs::FileType;
use sealift_image::{Context, Digest, Result};

use super::folder::{Folder, kind};
use crate::listing::{Item, Listing};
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
    pub(super) folder: Folder,
    pub(super) listing: Listing,
    pub(super) states: Vec<State>,
    pub(super) stamps: Vec<Stamp>,
}

impl Release {
    /// Looks at every entry. `None` if the release or its listing is missing or damaged.
    pub(super) fn open(path: &Path, digest: Digest, verify: bool) -> Result<Option<Self>> {
        let listing = read_listing(path, digest);
        listing
            .filter(|_| path.is_dir())
            .map(|it| Self::survey(path, digest, it, verify))
            .transpose()
    }

    pub(super) fn survey(
        path: &Path,
        digest: Digest,
        listing: Listing,
        verify: bool,
    ) -> Result<Self> {
        let count = listing.entries().len();
        let recorded = fs::read(path.with_extension("stamps")).ok().filter(|_| !verify);
        let mut release = Self {
            digest,
            path: path.into(),
            folder: Folder::open(path)?,
            listing,
            states: Vec::with_capacity(count),
            stamps: stamp::unpack(&recorded.unwrap_or_default(), count),
        };
        let (mut restamped, mut lost_folder) = (false, false);
        let owner = rustix::process::geteuid().as_raw();
        for index in 0..count {
            let (entry, _) = &release.listing.entries()[index];
            // What stands in a folder's place may be a link that leads anywhere.
            let parent = entry.parent().filter(|_| lost_folder);
            let parent = parent.and_then(|parent| release.listing.position(parent.as_bytes()));
            let (stamp, state) = (release.stamps[index], parent.map(|at| release.states[at]));
            let state = match state {
                Some(State::Spoiled) => State::Spoiled,
                _ => release.examine(index, owner)?,
            };
            lost_folder |= state == State::Spoiled;
            restamped |= release.stamps[index] != stamp;
            release.states.push(state);
        }
        if restamped {
            // Stamps only save time, and a full disk must not stop the look.
            write_stamps(path, &release.stamps).ok();
        }
        Ok(release)
    }

    fn examine(&mut self, index: usize, owner: u32) -> Result<State> {
        let (path, item) = &self.listing.entries()[index];
        let stat = self.folder.stat(path).with_context(|| format!("cannot look at {path}"))?;
        let Some(stat) = stat else { return Ok(State::Spoiled) };
        let by_mode = |mode: u32, owned: bool| {
            if stat.st_mode & 0o7777 == mode && owned { State::Intact } else { State::Altered }
        };
        Ok(match (item, kind(&stat)) {
            (Item::Folder { mode }, FileType::Directory) => by_mode(*mode, true),
            (Item::Link(to), FileType::Symlink) if self.folder.links_to(path, to) => State::Intact,
            (Item::File(file), FileType::RegularFile) if stat.st_size as u64 == file.size => {
                let stamp = Stamp::of(&stat);
                // A file that cannot be read is as good as lost.
                let hashes_right = || self.folder.hash(path).is_ok_and(|it| it == file.digest);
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

pub(super) fn read_listing(release: &Path, digest: Digest) -> Option<Listing> {
    let packed = fs::read(release.with_extension("listing")).ok()?;
    Listing::unpack(&packed, &Listing::default(), digest).ok()
}

pub(super) fn write_stamps(release: &Path, stamps: &[Stamp]) -> Result<()> {
    Ok(replace(&release.with_extension("stamps"), &stamp::pack(stamps)?, false)?)
}

/// Puts a whole file in place.
pub(super) fn replace(path: &Path, bytes: &[u8], durably: bool) -> io::Result<()> {
    let mut file = tempfile::NamedTempFile::new_in(path.parent().unwrap_or(path))?;
    file.write_all(bytes)?;
    if durably {
        file.as_file().sync_all()?;
    }
    file.persist(path)?;
    Ok(())
}

pub(super) fn sync_folder(path: &Path) -> io::Result<()> {
    File::open(path)?.sync_all()
}
