//! A release's directory, reached through its handle: paths may be as long as Linux allows.

use std::fs::File;
use std::io;
use std::os::fd::OwnedFd;
use std::path::Path;

use rustix::fs::{self, AtFlags, FileType, Mode, OFlags, Stat};
use rustix::io::Errno;
use sealift_image::{Digest, Hasher, LinkTarget, TreePath};

pub(super) struct Directory(OwnedFd);

pub(super) fn kind(stat: &Stat) -> FileType {
    FileType::from_raw_mode(stat.st_mode)
}

impl Directory {
    pub(super) fn open(path: &Path) -> io::Result<Self> {
        Ok(Self(fs::open(path, OFlags::DIRECTORY | OFlags::CLOEXEC, Mode::empty())?))
    }

    pub(super) fn stat(&self, path: &TreePath) -> io::Result<Option<Stat>> {
        match fs::statat(&self.0, path.as_path(), AtFlags::SYMLINK_NOFOLLOW) {
            Err(Errno::NOENT | Errno::NOTDIR) => Ok(None),
            stat => Ok(Some(stat?)),
        }
    }

    fn open_file(&self, path: &TreePath, flags: OFlags, mode: u32) -> io::Result<File> {
        let flags = flags | OFlags::NOFOLLOW | OFlags::CLOEXEC;
        Ok(fs::openat(&self.0, path.as_path(), flags, Mode::from_raw_mode(mode))?.into())
    }

    pub(super) fn read(&self, path: &TreePath) -> io::Result<File> {
        self.open_file(path, OFlags::RDONLY, 0)
    }

    /// Opens a file to write it from the start.
    pub(super) fn create(&self, path: &TreePath, mode: u32) -> io::Result<File> {
        self.open_file(path, OFlags::RDWR | OFlags::CREATE | OFlags::TRUNC, mode & 0o777 | 0o600)
    }

    pub(super) fn reopen(&self, path: &TreePath) -> io::Result<File> {
        self.open_file(path, OFlags::RDWR, 0)
    }

    pub(super) fn hash(&self, path: &TreePath) -> io::Result<Digest> {
        let mut hasher = Hasher::default();
        io::copy(&mut io::BufReader::with_capacity(1 << 18, self.read(path)?), &mut hasher)?;
        Ok(hasher.finish())
    }

    /// Leaves a directory that is there already, but gives it `mode`.
    pub(super) fn make_directory(&self, path: &TreePath, mode: u32) -> io::Result<()> {
        let mode = Mode::from_raw_mode(mode);
        match fs::mkdirat(&self.0, path.as_path(), mode) {
            Ok(()) | Err(Errno::EXIST) => {}
            Err(error) => return Err(error.into()),
        }
        Ok(fs::chmodat(&self.0, path.as_path(), mode, AtFlags::empty())?)
    }

    pub(super) fn make_link(&self, path: &TreePath, target: &LinkTarget) -> io::Result<()> {
        self.remove(path)?;
        Ok(fs::symlinkat(target.as_path(), &self.0, path.as_path())?)
    }

    pub(super) fn links_to(&self, path: &TreePath, target: &LinkTarget) -> bool {
        let found = fs::readlinkat(&self.0, path.as_path(), Vec::new());
        found.is_ok_and(|found| found.as_bytes() == target.as_bytes())
    }

    /// To the same path in `other`.
    pub(super) fn move_to(&self, path: &TreePath, other: &Self) -> io::Result<()> {
        Ok(fs::renameat(&self.0, path.as_path(), &other.0, path.as_path())?)
    }

    /// Removes anything but a directory, if it is there.
    pub(super) fn remove(&self, path: &TreePath) -> io::Result<()> {
        match fs::unlinkat(&self.0, path.as_path(), AtFlags::empty()) {
            Err(Errno::NOENT) => Ok(()),
            removed => Ok(removed?),
        }
    }

    /// Makes the entries of `directory`, or of this directory itself, outlast a power cut.
    pub(super) fn sync(&self, directory: Option<&TreePath>) -> io::Result<()> {
        match directory {
            Some(path) => self.open_file(path, OFlags::DIRECTORY, 0)?.sync_all(),
            None => Ok(fs::fsync(&self.0)?),
        }
    }

    pub(super) fn sync_file_system(&self) -> io::Result<()> {
        Ok(fs::syncfs(&self.0)?)
    }

    /// The bytes that may yet be written, the files that may be made, and the size of a block.
    pub(super) fn room(&self) -> io::Result<(u64, u64, u64)> {
        let room = fs::fstatvfs(&self.0)?;
        // Some file systems have no limit on files, and say so with a zero.
        let files = if room.f_files == 0 { u64::MAX } else { room.f_favail };
        Ok((room.f_bavail.saturating_mul(room.f_frsize), files, room.f_frsize.max(1)))
    }
}
