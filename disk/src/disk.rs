//! Reading a host's files, with errors that name the path.

use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use sealift_image::{Context, Digest, Result};

use crate::file_system::{FileSystem, Kind, Lock, Stat};
use crate::native::Native;

/// A host's files. Clones share the file system.
#[derive(Clone)]
pub struct Disk {
    pub(crate) files: Arc<dyn FileSystem>,
    /// The name under which a file is written before it is renamed. It is fixed, so that the
    /// next change in that directory removes what a killed one left. The kubelet, systemd and
    /// containerd all ignore such a name.
    pub(crate) temporary: &'static str,
    /// Inside [`Disk::batch`], which syncs once at its end.
    pub(crate) is_batch: bool,
}

impl Disk {
    pub fn new(files: impl FileSystem + 'static) -> Self {
        Self { files: Arc::new(files), temporary: ".sealift.new", is_batch: false }
    }

    /// This machine's files below `root`.
    pub fn at(root: impl AsRef<Path>) -> Result<Self> {
        let root = root.as_ref();
        doing("open", root, Native::new(root)).map(Self::new)
    }

    /// For a process that may write to a directory at the same time as another one.
    #[must_use]
    pub fn with_temporary_name(self, temporary: &'static str) -> Self {
        Self { temporary, ..self }
    }

    /// Does not follow a symlink.
    pub fn stat(&self, path: impl AsRef<Path>) -> Result<Option<Stat>> {
        doing("look at", path.as_ref(), self.files.stat(path.as_ref()))
    }

    /// Does not follow a symlink.
    pub fn kind(&self, path: impl AsRef<Path>) -> Result<Option<Kind>> {
        Ok(self.stat(path)?.map(|stat| stat.kind))
    }

    /// In seconds since 1970.
    pub fn modified(&self, path: impl AsRef<Path>) -> Result<i64> {
        doing("look at", path.as_ref(), self.files.modified(path.as_ref()))
    }

    /// A symlink exists, wherever it leads.
    pub fn exists(&self, path: impl AsRef<Path>) -> Result<bool> {
        Ok(self.stat(path)?.is_some())
    }

    /// `path` with every symlink followed, as far as it exists.
    pub fn resolve(&self, path: impl AsRef<Path>) -> Result<PathBuf> {
        doing("resolve", path.as_ref(), self.files.resolve(path.as_ref()))
    }

    /// `path` with the symlinks on the way followed, and not one at its end.
    pub fn resolve_parent(&self, path: impl AsRef<Path>) -> Result<PathBuf> {
        let path = path.as_ref();
        match path.parent().zip(path.file_name()) {
            Some((parent, name)) => Ok(self.resolve(parent)?.join(name)),
            None => self.resolve(path),
        }
    }

    /// `None` if nothing is there.
    pub fn read(&self, path: impl AsRef<Path>) -> Result<Option<Vec<u8>>> {
        doing("read", path.as_ref(), self.files.read(path.as_ref()))
    }

    /// Empty if nothing is there.
    pub fn read_text(&self, path: impl AsRef<Path>) -> Result<String> {
        Ok(String::from_utf8_lossy(&self.read(path)?.unwrap_or_default()).into_owned())
    }

    pub fn digest(&self, path: impl AsRef<Path>) -> Result<Digest> {
        doing("read", path.as_ref(), self.files.digest(path.as_ref()))
    }

    /// `None` if it is no symlink.
    pub fn read_link(&self, path: impl AsRef<Path>) -> Result<Option<PathBuf>> {
        doing("read", path.as_ref(), self.files.read_link(path.as_ref()))
    }

    /// The paths in a directory, in order. Empty if no directory is there.
    pub fn list(&self, directory: impl AsRef<Path>) -> Result<Vec<(PathBuf, Kind)>> {
        let directory = directory.as_ref();
        let mut entries = doing("list", directory, self.files.list(directory))?;
        entries.sort_by(|a, b| a.0.cmp(&b.0));
        Ok(entries.into_iter().map(|(name, kind)| (directory.join(name), kind)).collect())
    }

    /// Everything below a directory, each directory before what it holds. Symlinks below it are
    /// listed, not followed.
    pub fn walk(&self, directory: impl AsRef<Path>) -> Result<Vec<(PathBuf, Kind)>> {
        let (mut found, mut next) = (self.list(directory)?, 0);
        while let Some((path, kind)) = found.get(next) {
            if *kind == Kind::Directory {
                found.extend(self.list(path)?);
            }
            next += 1;
        }
        Ok(found)
    }

    /// Locks a file, which it creates if need be. `None` if another holds the lock.
    pub fn try_lock(&self, path: impl AsRef<Path>) -> Result<Option<Lock>> {
        doing("lock", path.as_ref(), self.files.try_lock(path.as_ref()))
    }

    pub fn mount_points(&self) -> Result<Vec<PathBuf>> {
        self.files.mount_points().context("cannot list the mounts")
    }
}

pub(crate) fn doing<T>(verb: &str, path: &Path, result: io::Result<T>) -> Result<T> {
    let help = match result.as_ref().map_err(io::Error::kind) {
        Err(io::ErrorKind::StorageFull | io::ErrorKind::QuotaExceeded) => {
            Some("free some space on that disk, and run the same command again")
        }
        Err(io::ErrorKind::ReadOnlyFilesystem) => {
            Some("mount that disk read-write, and run the same command again")
        }
        _ => None,
    };
    let result = result.with_context(|| format!("cannot {verb} {}", path.display()));
    result.map_err(|error| help.into_iter().fold(error, sealift_image::Error::with_help))
}
