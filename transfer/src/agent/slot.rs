//! A slot's folders and links on this host.

use std::fs::{self, DirBuilder, File};
use std::io;
use std::os::unix::fs::{DirBuilderExt, symlink};
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use sealift_image::{Context, Digest, Error, Result};

use super::Order;
use super::folder::Folder;
use super::release::{Release, sync_folder};
use crate::protocol::Outcome;

const LOCK_PATIENCE: Duration = Duration::from_secs(30);

/// Held by one delivery at a time.
pub(super) struct Slot<'a> {
    pub(super) order: &'a Order,
    /// Where the release is to be.
    pub(super) release: PathBuf,
    /// Where it is assembled.
    pub(super) incoming: PathBuf,
    /// Exists while another delivery waits for the lock.
    pub(super) knock: PathBuf,
    _lock: File,
}

impl<'a> Slot<'a> {
    pub(super) fn take(order: &'a Order) -> Result<Self> {
        let Order { root, slot, release, .. } = order;
        let [releases, incoming] = ["releases", "incoming"].map(|top| root.join(top).join(slot));
        for (folder, mode) in [(&releases, 0o755), (&incoming, 0o700)] {
            DirBuilder::new()
                .recursive(true)
                .mode(mode)
                .create(folder)
                .with_context(|| format!("cannot make {}", folder.display()))?;
        }
        let (lock, knock) = (File::create(incoming.join("lock"))?, incoming.join("knock"));
        let start = Instant::now();
        while let Err(error) = lock.try_lock() {
            if let fs::TryLockError::Error(error) = error {
                return Err(error).context("cannot lock the folder of incoming releases");
            } else if start.elapsed() > LOCK_PATIENCE {
                remove(&knock)?;
                return Err(Error::failed(format!("another command is delivering {slot}"))
                    .with_help("wait for it to end"));
            }
            File::create(&knock)?;
            std::thread::sleep(Duration::from_millis(50));
        }
        remove(&knock)?;
        let name = release.hex();
        let (release, incoming) = (releases.join(&name), incoming.join(&name));
        Ok(Self { order, release, incoming, knock, _lock: lock })
    }

    /// Removes what deliveries left, but for the files of this release if `keep_begun`.
    pub(super) fn tidy(&self, keep_begun: bool) -> Result<()> {
        for entry in fs::read_dir(self.incoming.with_file_name(""))? {
            let path = entry?.path();
            let is_begun = keep_begun && path.with_extension("") == self.incoming;
            if !is_begun && !path.ends_with("lock") && path != self.knock {
                remove(&path).with_context(|| format!("cannot remove {}", path.display()))?;
            }
        }
        Ok(())
    }

    /// How much of the pack may stay for other hosts: a small part of the free space.
    pub(super) fn room_to_keep(&self) -> Result<u64> {
        let (free, ..) = Folder::open(&self.incoming.with_file_name(""))?.room()?;
        Ok((free / 16).min(512 << 20))
    }

    /// The releases of all slots but the one being delivered; this slot's first.
    pub(super) fn other_releases(&self) -> Result<Vec<Release>> {
        let slots = self.order.root.join("slots");
        let mut names = vec![self.order.slot.clone().into()];
        names.extend(fs::read_dir(&slots).into_iter().flatten().flatten().map(|e| e.file_name()));
        let mut found: Vec<Release> = Vec::new();
        for name in names {
            for link in ["current", "staged", "previous"] {
                let Some(digest) = target(&slots.join(&name).join(link)) else { continue };
                let path = self.order.root.join("releases").join(&name).join(digest.hex());
                if path != self.release && found.iter().all(|other| other.digest != digest) {
                    found.extend(Release::open(&path, digest, self.order.verify)?);
                }
            }
        }
        Ok(found)
    }

    /// Makes the release the staged one, unless it is the current one.
    pub(super) fn stage(&self, changed: bool) -> Result<Outcome> {
        let Order { root, slot, release, .. } = self.order;
        let links = root.join("slots").join(slot);
        let [current, staged] = ["current", "staged"].map(|name| target(&links.join(name)));
        if [current, staged].contains(&Some(*release)) {
            return Ok(Outcome { changed, displaced: false });
        }
        fs::create_dir_all(&links)?;
        let new = links.join("staged.new");
        remove(&new)?;
        symlink(Path::new("../../releases").join(slot).join(release.hex()), &new)?;
        fs::rename(new, links.join("staged"))?;
        links.ancestors().take(3).try_for_each(sync_folder)?;
        Ok(Outcome { changed: true, displaced: staged.is_some() })
    }
}

fn target(link: &Path) -> Option<Digest> {
    Digest::from_hex(fs::read_link(link).ok()?.file_name()?.to_str()?).ok()
}

pub(super) fn remove(path: &Path) -> io::Result<()> {
    match fs::symlink_metadata(path) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(()),
        Ok(found) if found.is_dir() => fs::remove_dir_all(path),
        _ => fs::remove_file(path),
    }
}
