//! Creating and replacing files: whole or not at all, and synced with their directory.

use std::io;
use std::path::{Path, PathBuf};

use sealift_image::{Error, Result};

use crate::disk::{Disk, doing};
use crate::file_system::{Kind, Stat};

impl Disk {
    /// Whether `path` is a file of ours with exactly this content and mode.
    pub fn holds(&self, path: impl AsRef<Path>, content: &[u8], mode: u32) -> Result<bool> {
        let wanted = (Kind::File, mode, self.files.uid(), content.len() as u64);
        let looks_right =
            self.stat(&path)?.is_some_and(|it| (it.kind, it.mode, it.uid, it.size) == wanted);
        Ok(looks_right && self.read(&path)?.is_some_and(|found| found == content))
    }

    /// Makes `path` a file with this content and mode, and its directories if need be. A symlink
    /// in its place is replaced, not followed. Says whether anything had to change.
    pub fn write(&self, path: impl AsRef<Path>, content: &[u8], mode: u32) -> Result<bool> {
        let path = path.as_ref();
        if self.holds(path, content, mode)? {
            return self.confirm(path).map(|()| false);
        }
        self.replace(path, |new| {
            self.files.create_file(new, content, mode)?;
            self.files.sync(new)
        })
        .map(|()| true)
    }

    /// Makes `path` a symlink to `target`.
    pub fn link(&self, path: impl AsRef<Path>, target: impl AsRef<Path>) -> Result<()> {
        let (path, target) = (path.as_ref(), target.as_ref());
        if self.read_link(path)?.is_some_and(|found| found == target) {
            return self.confirm(path);
        }
        self.replace(path, |new| self.files.create_symlink(new, target))
    }

    /// Whether two paths are alike in kind, content, mode and owner.
    pub fn are_alike(&self, one: impl AsRef<Path>, other: impl AsRef<Path>) -> Result<bool> {
        let (one, other) = (one.as_ref(), other.as_ref());
        Ok(match (self.stat(one)?, self.stat(other)?) {
            (Some(stat), found) if Some(stat) != found => false,
            (Some(Stat { kind: Kind::File, .. }), _) => self.digest(one)? == self.digest(other)?,
            (Some(_), _) => self.read_link(one)? == self.read_link(other)?,
            (None, _) => false,
        })
    }

    /// Makes `to` a copy of `from`, which is no directory, with its mode, owner and labels.
    /// Says whether anything had to change.
    pub fn copy(&self, from: impl AsRef<Path>, to: impl AsRef<Path>) -> Result<bool> {
        let (from, to) = (from.as_ref(), to.as_ref());
        if self.are_alike(from, to)? {
            return self.confirm(to).map(|()| false);
        }
        let is_file = self.kind(from)? == Some(Kind::File);
        self.replace(to, |new| {
            self.files.copy(from, new)?;
            if is_file && !self.is_batch { self.files.sync(new) } else { Ok(()) }
        })
        .map(|()| true)
    }

    /// As [`Disk::holds`], for the content of the file `from`.
    pub fn holds_copy(&self, path: &Path, from: &Path, mode: u32) -> Result<bool> {
        let wanted = (Kind::File, mode, self.files.uid());
        let looks_right = self.stat(path)?.is_some_and(|it| (it.kind, it.mode, it.uid) == wanted);
        Ok(looks_right && self.digest(path)? == self.digest(from)?)
    }

    /// As [`Disk::write`], for the content of the file `from`, however large. It gets the SELinux
    /// label of its new place. A program that runs from `path` keeps its old file.
    pub fn write_copy(&self, path: &Path, from: &Path, mode: u32) -> Result<()> {
        if self.holds_copy(path, from, mode)? {
            return self.confirm(path);
        }
        self.replace(path, |new| {
            self.files.copy_content(from, new, mode)?;
            self.files.sync(new)
        })
    }

    /// Copies what the directory `from` holds into `to`, over files of the same names. A mount
    /// point becomes an empty directory.
    pub fn copy_tree(&self, from: impl AsRef<Path>, to: impl AsRef<Path>) -> Result<()> {
        let (top, mounts) = (to.as_ref(), self.mount_points()?);
        self.create_directories(top, 0o755)?;
        let mut waiting = vec![(self.resolve(from)?, top.to_owned())];
        while let Some((from, to)) = waiting.pop() {
            for (source, kind) in self.list(from)? {
                let copy = to.join(source.file_name().unwrap_or_default());
                let is_mounted = mounts.contains(&source);
                if let Some(stat) = self.stat(&source)?.filter(|_| kind == Kind::Directory) {
                    if self.kind(&copy)? != Some(Kind::Directory) {
                        doing("create", &copy, self.files.create_directory(&copy, 0o700))?;
                    }
                    let owner = Some((stat.uid, stat.gid));
                    doing("create", &copy, self.files.set_permissions(&copy, stat.mode, owner))?;
                    waiting.extend((!is_mounted).then_some((source, copy)));
                } else if !is_mounted && !self.are_alike(&source, &copy)? {
                    self.swap_in(&copy, |new| self.files.copy(&source, new))?;
                }
            }
        }
        self.sync_all(top)
    }

    /// Changes the lines of a file that is the user's, such as `/etc/hosts`. It keeps its mode,
    /// owner and labels, and may be a symlink or a bind mount.
    pub fn edit(&self, path: impl AsRef<Path>, content: &[u8]) -> Result<()> {
        let path = &self.resolve(path)?;
        let Some(old) = self.read(path)? else { return self.write(path, content, 0o644).map(drop) };
        if old == content {
            return self.confirm(path);
        } else if self.mount_points()?.contains(path) {
            return self.edit_in_place(path, &old, content);
        }
        let mut is_full = false;
        let replaced = self.replace(path, |new| {
            let write = || {
                self.files.copy(path, new)?;
                self.files.overwrite(new, content)?;
                self.files.truncate(new, content.len() as u64)?;
                self.files.sync(new)
            };
            write().inspect_err(|error| is_full = error.kind() == io::ErrorKind::StorageFull)
        });
        match replaced {
            // Taking lines out needs no space, and is part of freeing some.
            Err(_) if is_full && content.len() <= old.len() => {
                self.edit_in_place(path, &old, content)?;
                // The first try's file must not come back.
                self.sync_parent(path)
            }
            replaced => replaced,
        }
    }

    /// For a file that cannot be renamed over. It is never shorter than its lines, and the space
    /// is taken before a line changes: at worst, an interruption leaves blank lines at its end.
    fn edit_in_place(&self, path: &Path, old: &[u8], content: &[u8]) -> Result<()> {
        let size = old.len().max(content.len());
        let padded = |text: &[u8]| [text, &vec![b'\n'; size - text.len()]].concat();
        let write = || {
            if size > old.len()
                && let Err(error) = self.files.overwrite(path, &padded(old))
            {
                return self.files.truncate(path, old.len() as u64).and(Err(error));
            }
            self.files.overwrite(path, &padded(content))?;
            self.files.sync(path)?;
            self.files.truncate(path, content.len() as u64)?;
            self.files.sync(path)
        };
        doing("write", path, write())
    }

    /// Creates a directory with `mode`, and its parents with 755. One that exists stays as it is.
    pub fn create_directories(&self, path: impl AsRef<Path>, mode: u32) -> Result<()> {
        let path = path.as_ref();
        for missing in self.missing_directories(path)? {
            let mode = if missing == path { mode } else { 0o755 };
            match self.files.create_directory(&missing, mode) {
                // Another process was first.
                Err(error) if error.kind() == io::ErrorKind::AlreadyExists => {}
                created => doing("create", &missing, created)?,
            }
            self.sync_parent(&missing)?;
        }
        Ok(())
    }

    /// Those that [`Disk::create_directories`] would create, from the top.
    pub fn missing_directories(&self, path: impl AsRef<Path>) -> Result<Vec<PathBuf>> {
        let mut missing = Vec::new();
        for directory in path.as_ref().ancestors() {
            if self.exists(directory)? {
                break;
            }
            missing.push(directory.to_owned());
        }
        missing.reverse();
        Ok(missing)
    }

    /// For a file or a directory. `owner` is a user and a group; `None` leaves them.
    pub fn set_permissions(
        &self,
        path: impl AsRef<Path>,
        mode: u32,
        owner: Option<(u32, u32)>,
    ) -> Result<()> {
        let path = path.as_ref();
        doing("set the mode of", path, self.files.set_permissions(path, mode, owner))?;
        self.sync(path)
    }

    pub fn rename(&self, from: impl AsRef<Path>, to: impl AsRef<Path>) -> Result<()> {
        let (from, to) = (from.as_ref(), to.as_ref());
        doing(&format!("move {} to", from.display()), to, self.files.rename(from, to))?;
        self.sync_parent(to)?;
        if from.parent() == to.parent() { Ok(()) } else { self.sync_parent(from) }
    }

    /// Makes a file that another program wrote, or a directory's entries, durable.
    pub fn sync(&self, path: impl AsRef<Path>) -> Result<()> {
        if self.is_batch {
            return Ok(());
        }
        doing("sync", path.as_ref(), self.files.sync(path.as_ref()))
    }

    /// For many changes below a directory that nothing uses yet: they are synced once, at the
    /// end. A power cut before that may leave a copied file incomplete.
    pub fn batch(&self, directory: &Path, changes: impl FnOnce(&Self) -> Result<()>) -> Result<()> {
        changes(&Self { is_batch: true, ..self.clone() })?;
        self.sync_all(directory)
    }

    /// Makes everything durable on the file system that holds `directory`.
    pub fn sync_all(&self, directory: impl AsRef<Path>) -> Result<()> {
        doing("sync", directory.as_ref(), self.files.sync_all(directory.as_ref()))
    }

    pub(crate) fn sync_parent(&self, path: &Path) -> Result<()> {
        self.sync(path.parent().unwrap_or(path))
    }

    /// For a path that is right already, perhaps by a run that was killed before it synced.
    fn confirm(&self, path: &Path) -> Result<()> {
        self.discard_temporary(path)?;
        self.sync_parent(path)
    }

    fn replace(&self, path: &Path, create: impl FnOnce(&Path) -> io::Result<()>) -> Result<()> {
        self.create_directories(path.parent().unwrap_or(path), 0o755)?;
        self.swap_in(path, create)?;
        self.sync_parent(path)
    }

    /// Has `create` make the new file beside `path`, and renames it.
    fn swap_in(&self, path: &Path, create: impl FnOnce(&Path) -> io::Result<()>) -> Result<()> {
        if self.kind(path)? == Some(Kind::Directory) {
            return Err(Error::failed(format!(
                "cannot write {}: it is a directory",
                path.display()
            ))
            .with_help("move that directory away"));
        }
        self.discard_temporary(path)?;
        let new = path.with_file_name(self.temporary);
        let swapped = create(&new).and_then(|()| self.files.rename(&new, path));
        if swapped.is_err() {
            // The first failure is the one to tell, and the next run removes what stays.
            self.files.remove(&new).ok();
        }
        doing("write", path, swapped)
    }

    /// Removes what a killed write left beside `path`. Says whether there was anything.
    pub(crate) fn discard_temporary(&self, path: &Path) -> Result<bool> {
        let left = path.with_file_name(self.temporary);
        let exists = self.exists(&left)?;
        if exists {
            doing("remove", &left, self.files.remove(&left))?;
        }
        Ok(exists)
    }
}
