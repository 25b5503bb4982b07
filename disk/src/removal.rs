//! Deleting: never through a symlink, and never in a mount.

use std::collections::BTreeSet;
use std::ops::Bound;
use std::path::{Path, PathBuf};

use sealift_image::Result;

use crate::disk::{Disk, doing};
use crate::file_system::Kind;

impl Disk {
    /// Removes `path` with all that it holds, if it is there. A symlink is removed itself.
    /// Gives the mount points at or below it, which stay with the directories that lead to them.
    pub fn remove(&self, path: impl AsRef<Path>) -> Result<Vec<PathBuf>> {
        let path = self.resolve_parent(path)?;
        let discarded = self.discard_temporary(&path)?;
        let (left, removed) = match self.kind(&path)? {
            Some(kind) => (self.remove_all(vec![(path.clone(), kind)], &[])?, true),
            None => (Vec::new(), false),
        };
        if removed || discarded {
            self.sync_parent(&path)?;
        }
        Ok(left)
    }

    /// Removes what a directory holds, but for the paths in `keep`. The directory itself may be
    /// a symlink or a mount point. Gives the mount points below it, which stay.
    pub fn empty(&self, directory: impl AsRef<Path>, keep: &[PathBuf]) -> Result<Vec<PathBuf>> {
        let directory = self.resolve(directory)?;
        let entries = self.list(&directory)?;
        if entries.is_empty() {
            return Ok(Vec::new());
        }
        let left = self.remove_all(entries, keep)?;
        self.sync(&directory).map(|()| left)
    }

    /// Removes a directory that holds nothing and is no mount point. Says whether it is gone.
    pub fn remove_if_empty(&self, directory: impl AsRef<Path>) -> Result<bool> {
        let directory = directory.as_ref();
        let is_temporary = |(path, _): &(PathBuf, Kind)| path.ends_with(self.temporary);
        match self.kind(directory)? {
            None => Ok(true),
            Some(Kind::Directory) if self.list(directory)?.iter().all(is_temporary) => {
                Ok(self.remove(directory)?.is_empty())
            }
            Some(_) => Ok(false),
        }
    }

    /// `waiting` are resolved paths.
    fn remove_all(
        &self,
        mut waiting: Vec<(PathBuf, Kind)>,
        keep: &[PathBuf],
    ) -> Result<Vec<PathBuf>> {
        let mounts = self.mount_points()?;
        let kept: BTreeSet<&Path> = mounts.iter().chain(keep).map(PathBuf::as_path).collect();
        let (mut left, mut entered) = (Vec::new(), Vec::new());
        while let Some((path, kind)) = waiting.pop() {
            let from_here = (Bound::Included(path.as_path()), Bound::Unbounded);
            match kept.range::<Path, _>(from_here).next().filter(|it| it.starts_with(&path)) {
                Some(kept) if *kept == path => left.extend(mounts.contains(&path).then_some(path)),
                Some(_) if kind == Kind::Directory => {
                    waiting.extend(self.list(&path)?);
                    entered.push(path);
                }
                // What is kept lies behind this symlink.
                Some(_) => {}
                None if kind == Kind::Directory => {
                    doing("remove", &path, self.files.remove_tree(&path))?;
                }
                None => doing("remove", &path, self.files.remove(&path))?,
            }
        }
        entered.iter().try_for_each(|directory| self.sync(directory))?;
        left.sort();
        Ok(left)
    }
}
