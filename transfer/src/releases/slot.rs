//! A slot's directories, its lock and its links.

use std::path::{Path, PathBuf};
use std::thread::sleep;
use std::time::{Duration, Instant};

use sealift_disk::{Disk, Lock};
use sealift_image::report::waiting_for;
use sealift_image::{Digest, Error, Result};

use super::collection::{collect, unlinked};
use super::names::{self, KNOCK, LOCK, linked_release};

use crate::operation::Machine;
use crate::target::check_place;

const LOCK_PATIENCE: Duration = Duration::from_secs(30);
/// Others hold the host's lock for a moment to look at it, as we do.
const HOST_LOCK_PATIENCE: Duration = Duration::from_secs(1);
const LOOK_AGAIN: Duration = Duration::from_millis(50);

/// A slot whose lock is held, so that nothing else delivers to it or activates in it.
pub(crate) struct Slot {
    /// The cluster's directory.
    pub(crate) root: PathBuf,
    pub(crate) name: String,
    /// While another command holds this lock, the slot's releases must stay.
    host_lock: Option<PathBuf>,
    _lock: std::sync::Mutex<Lock>,
}

impl Slot {
    pub(crate) fn take(
        disk: &Disk,
        root: &Path,
        name: &str,
        host_lock: Option<&Path>,
    ) -> Result<Self> {
        check_place(&root.to_string_lossy(), name)?;
        host_lock.map_or(Ok(()), |lock| check_is_free(disk, lock))?;
        let incoming = root.join("incoming").join(name);
        disk.create_directories(root.join("releases").join(name), 0o755)?;
        disk.create_directories(root.join("incoming"), 0o700)?;
        disk.create_directories(&incoming, 0o700)?;
        let (knock, start) = (incoming.join(KNOCK), Instant::now());
        let lock = loop {
            let lock = disk.try_lock(incoming.join(LOCK))?;
            if lock.is_some() || start.elapsed() > LOCK_PATIENCE {
                break lock;
            }
            waiting_for(format_args!("another command to finish delivering {name}"));
            // Creates it in one step, as the lock's holder may be writing in this directory.
            disk.try_lock(&knock)?;
            sleep(LOOK_AGAIN);
        };
        if disk.exists(&knock)? {
            disk.remove(&knock)?;
        }
        let lock = lock.ok_or_else(|| {
            Error::failed(format!("another command is delivering {name}"))
                .with_help("wait for it to end")
        })?;
        Ok(Self {
            root: root.into(),
            name: name.into(),
            host_lock: host_lock.map(Into::into),
            _lock: lock.into(),
        })
    }

    fn releases(&self) -> PathBuf {
        self.root.join("releases").join(&self.name)
    }

    pub(crate) fn release(&self, release: Digest) -> PathBuf {
        self.releases().join(release.hex())
    }

    /// Where releases are assembled.
    pub(crate) fn incoming(&self) -> PathBuf {
        self.root.join("incoming").join(&self.name)
    }

    /// Exists while another command waits for the lock.
    pub(crate) fn knock(&self) -> PathBuf {
        self.incoming().join(KNOCK)
    }

    pub(crate) fn link(&self, link: &str) -> PathBuf {
        self.root.join("slots").join(&self.name).join(link)
    }

    pub(super) fn point(&self, disk: &Disk, link: &str, release: Digest) -> Result<()> {
        disk.link(self.link(link), Path::new("../../releases").join(&self.name).join(release.hex()))
    }

    /// Removes what deliveries have left, but for the files of the release `keep`.
    pub(crate) fn tidy(&self, disk: &Disk, keep: Option<Digest>) -> Result<()> {
        for path in names::in_incoming(disk, &self.incoming())? {
            let is_upload = path.parent().is_some_and(|it| it.ends_with("files"));
            if keep.is_none() || is_upload || names::digest_of(&path).map(|it| it.0) != keep {
                disk.remove(path)?;
            }
        }
        disk.remove_if_empty(self.incoming().join("files")).map(drop)
    }

    /// Makes `release` the staged one, unless it is the current one, and removes the one that it
    /// displaces. Says whether anything had to change.
    pub(crate) fn stage(&self, machine: &Machine, release: Digest) -> Result<bool> {
        let disk = &machine.disk;
        let (current, staged) = (
            linked_release(disk, &self.link("current"))?,
            linked_release(disk, &self.link("staged"))?,
        );
        if [current, staged].contains(&Some(release)) {
            // The run that set the link may have been killed before it synced.
            return disk.sync(self.link("")).map(|()| false);
        }
        self.host_lock.as_deref().map_or(Ok(()), |lock| check_is_free(disk, lock))?;
        self.point(disk, "staged", release)?;
        self.collect(machine).map(|()| true)
    }

    /// The releases that no link names, and that hold no mount.
    pub(crate) fn unlinked(&self, disk: &Disk) -> Result<Vec<Digest>> {
        unlinked(disk, &self.releases(), &self.link(""))
    }

    /// Removes the releases whose removal was begun.
    pub(crate) fn remove_gone(&self, disk: &Disk) -> Result<()> {
        let mut paths = names::in_releases(disk, &self.releases())?;
        paths.retain(|path| matches!(names::digest_of(path), Some((_, ".gone"))));
        paths.into_iter().try_for_each(|path| disk.remove(path).map(drop))
    }

    pub(super) fn collect(&self, machine: &Machine) -> Result<()> {
        collect(machine, &self.root, &self.releases(), &self.link(""))
    }
}

fn check_is_free(disk: &Disk, lock: &Path) -> Result<()> {
    let start = Instant::now();
    while disk.exists(lock)? && disk.try_lock(lock)?.is_none() {
        if start.elapsed() > HOST_LOCK_PATIENCE {
            return Err(Error::failed(format!("another command holds the lock {}", lock.display()))
                .with_help("it may need the release that is staged now; wait for it to end, and run this command again"));
        }
        sleep(LOOK_AGAIN);
    }
    Ok(())
}
