//! A file system that fails on cue, and knows what a power cut would lose.

use std::collections::BTreeSet;
use std::ffi::OsString;
use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use sealift_image::Digest;

use crate::file_system::{FileSystem, Kind, Lock, Stat};

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Fault {
    /// Whatever needs space fails, and a new file gets half of its content.
    NoSpace,
    /// Every change fails.
    ReadOnly,
    /// A new file gets half of its content, and nothing happens after that.
    Killed,
}

/// Clones share their counts.
#[derive(Clone)]
pub struct Faulty {
    inner: Arc<dyn FileSystem>,
    /// With the number of the first change that it strikes, from 0.
    fault: Option<(Fault, usize)>,
    state: Arc<Mutex<State>>,
}

#[derive(Default)]
struct State {
    changes: usize,
    /// Files whose content, and directories whose entries, are not yet synced.
    unsynced: BTreeSet<PathBuf>,
}

impl Faulty {
    pub fn new(inner: impl FileSystem + 'static, fault: Option<(Fault, usize)>) -> Self {
        Self { inner: Arc::new(inner), fault, state: Arc::default() }
    }

    /// How many changes were tried.
    pub fn changes(&self) -> usize {
        self.state().changes
    }

    /// Whether the process is dead, so that it can start no program either.
    pub fn is_killed(&self) -> bool {
        matches!(self.fault, Some((Fault::Killed, at)) if self.changes() > at)
    }

    /// What a power cut would lose now.
    pub fn unsynced(&self) -> Vec<PathBuf> {
        self.state().unsynced.iter().cloned().collect()
    }

    fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn change(&self, needs_space: bool) -> io::Result<()> {
        let mut state = self.state();
        state.changes += 1;
        match self.fault.filter(|(_, at)| state.changes > *at) {
            Some((Fault::NoSpace, _)) if needs_space => Err(ErrorKind::StorageFull.into()),
            Some((Fault::ReadOnly, _)) => Err(ErrorKind::ReadOnlyFilesystem.into()),
            Some((Fault::Killed, _)) => Err(io::Error::other("killed")),
            _ => Ok(()),
        }
    }

    /// Whether a write that has just failed got halfway.
    fn is_torn(&self) -> bool {
        match self.fault {
            Some((Fault::Killed, at)) => self.changes() == at + 1,
            fault => matches!(fault, Some((Fault::NoSpace, _))),
        }
    }

    /// Notes that the entry at `path` has changed, and gives its resolved path.
    fn entry_changed(&self, path: &Path) -> io::Result<PathBuf> {
        let parent = self.inner.resolve(path.parent().unwrap_or(path))?;
        self.state().unsynced.insert(parent.clone());
        Ok(parent.join(path.file_name().unwrap_or_default()))
    }

    fn content_changed(&self, path: &Path) -> io::Result<()> {
        if self.inner.stat(path)?.is_some_and(|it| matches!(it.kind, Kind::File | Kind::Directory))
        {
            let path = self.inner.resolve(path)?;
            self.state().unsynced.insert(path);
        }
        Ok(())
    }

    fn copying(&self, to: &Path, copy: impl FnOnce() -> io::Result<()>) -> io::Result<()> {
        let allowed = self.change(true);
        if allowed.is_ok() || self.is_torn() {
            copy()?;
            self.entry_changed(to).and_then(|_| self.content_changed(to))?;
            let torn = self.inner.stat(to)?.filter(|it| allowed.is_err() && it.kind == Kind::File);
            torn.map_or(Ok(()), |torn| self.inner.truncate(to, torn.size / 2))?;
        }
        allowed
    }

    fn removed(&self, path: &Path) -> io::Result<()> {
        let path = self.entry_changed(path)?;
        self.state().unsynced.retain(|unsynced| !unsynced.starts_with(&path));
        Ok(())
    }
}

impl FileSystem for Faulty {
    fn uid(&self) -> u32 {
        self.inner.uid()
    }

    fn stat(&self, path: &Path) -> io::Result<Option<Stat>> {
        self.inner.stat(path)
    }

    fn modified(&self, path: &Path) -> io::Result<i64> {
        self.inner.modified(path)
    }

    fn resolve(&self, path: &Path) -> io::Result<PathBuf> {
        self.inner.resolve(path)
    }

    fn read(&self, path: &Path) -> io::Result<Option<Vec<u8>>> {
        self.inner.read(path)
    }

    fn digest(&self, path: &Path) -> io::Result<Digest> {
        self.inner.digest(path)
    }

    fn read_link(&self, path: &Path) -> io::Result<Option<PathBuf>> {
        self.inner.read_link(path)
    }

    fn list(&self, directory: &Path) -> io::Result<Vec<(OsString, Kind)>> {
        self.inner.list(directory)
    }

    fn mount_points(&self) -> io::Result<Vec<PathBuf>> {
        self.inner.mount_points()
    }

    fn create_file(&self, path: &Path, content: &[u8], mode: u32) -> io::Result<()> {
        let allowed = self.change(!content.is_empty());
        if allowed.is_ok() || self.is_torn() {
            let length = if allowed.is_ok() { content.len() } else { content.len() / 2 };
            self.inner.create_file(path, &content[..length], mode)?;
            self.entry_changed(path).and_then(|_| self.content_changed(path))?;
        }
        allowed
    }

    fn create_directory(&self, path: &Path, mode: u32) -> io::Result<()> {
        self.change(true)?;
        self.inner.create_directory(path, mode)?;
        self.entry_changed(path).map(drop)
    }

    fn create_symlink(&self, path: &Path, target: &Path) -> io::Result<()> {
        self.change(true)?;
        self.inner.create_symlink(path, target)?;
        self.entry_changed(path).map(drop)
    }

    fn copy(&self, from: &Path, to: &Path) -> io::Result<()> {
        self.copying(to, || self.inner.copy(from, to))
    }

    fn copy_content(&self, from: &Path, to: &Path, mode: u32) -> io::Result<()> {
        self.copying(to, || self.inner.copy_content(from, to, mode))
    }

    fn overwrite(&self, path: &Path, content: &[u8]) -> io::Result<()> {
        let size = self.inner.stat(path)?.map_or(0, |stat| stat.size);
        self.change(content.len() as u64 > size)?;
        self.inner.overwrite(path, content)?;
        self.content_changed(path)
    }

    fn truncate(&self, path: &Path, size: u64) -> io::Result<()> {
        self.change(false)?;
        self.inner.truncate(path, size)?;
        self.content_changed(path)
    }

    fn set_permissions(&self, path: &Path, mode: u32, owner: Option<(u32, u32)>) -> io::Result<()> {
        self.change(false)?;
        self.inner.set_permissions(path, mode, owner)?;
        self.content_changed(path)
    }

    fn rename(&self, from: &Path, to: &Path) -> io::Result<()> {
        self.change(false)?;
        self.inner.rename(from, to)?;
        self.removed(to)?;
        let (from, to) = (self.entry_changed(from)?, self.entry_changed(to)?);
        let unsynced = &mut self.state().unsynced;
        let moved = |path: PathBuf| path.strip_prefix(&from).map_or(path.clone(), |it| to.join(it));
        *unsynced = std::mem::take(unsynced).into_iter().map(moved).collect();
        Ok(())
    }

    fn remove(&self, path: &Path) -> io::Result<()> {
        self.change(false)?;
        self.inner.remove(path)?;
        self.removed(path)
    }

    fn remove_tree(&self, directory: &Path) -> io::Result<()> {
        if let Err(error) = self.change(false) {
            // Killed halfway, with one file gone.
            let mut files = self.inner.list(directory)?;
            files.retain(|(_, kind)| *kind != Kind::Directory && self.is_torn());
            files.first().map_or(Ok(()), |(name, _)| self.inner.remove(&directory.join(name)))?;
            return Err(error);
        }
        self.inner.remove_tree(directory)?;
        self.removed(directory)
    }

    /// Only noted: tests need no real disk to wait for.
    fn sync(&self, path: &Path) -> io::Result<()> {
        self.change(false)?;
        let path = self.inner.resolve(path)?;
        self.inner.stat(&path)?.ok_or(ErrorKind::NotFound)?;
        self.state().unsynced.remove(&path);
        Ok(())
    }

    fn sync_all(&self, directory: &Path) -> io::Result<()> {
        self.sync(directory)?;
        self.state().unsynced.clear();
        Ok(())
    }

    fn try_lock(&self, path: &Path) -> io::Result<Option<Lock>> {
        self.inner.try_lock(path)
    }
}
