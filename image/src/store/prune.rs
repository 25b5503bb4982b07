//! Freeing space.

use std::collections::{BTreeMap, HashSet};
use std::fs;
use std::io;
use std::path::Path;

use serde::Serialize;

use super::{BLOBS, CACHE, REBUILT, SCRATCH, SIGNATURES, Store, entries};
use crate::oci::Descriptor;
use crate::{Context, Digest, ErrorKind, Reference, Result, source};

/// What was removed.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Freed {
    pub bytes: u64,
    /// Blobs and caches that no name needs, but that a running command uses.
    pub in_use: usize,
}

impl Store {
    /// Removes `names`, and the blobs that only they needed.
    pub fn remove(&self, names: &[Reference]) -> Result<Freed> {
        let _lock = self.lock_names()?;
        let mut kept = self.names()?;
        let gone: Vec<Descriptor> = names.iter().filter_map(|name| kept.remove(name)).collect();
        let unneeded = &self.reach(&gone, |_| Ok(()))? - &self.needed_by(&kept)?;
        // On a full disk the blobs have to go first, to make room for the new list.
        let written = self.write_names(&kept);
        if written.as_ref().is_err_and(|error| error.help() != Some(super::FULL_DISK)) {
            return written.map(|()| Freed::default());
        }
        let mut freed = Freed::default();
        self.sweep_blobs(|digest| unneeded.contains(&digest), false, &mut freed)?;
        written.or_else(|_| self.write_names(&kept))?;
        Ok(freed)
    }

    /// Removes the blobs that no name needs, the caches, and what killed commands left.
    pub fn prune(&self, dry_run: bool) -> Result<Freed> {
        let (_lock, mut freed) = (self.lock_names()?, Freed::default());
        let needed = self.needed_by(&self.names()?)?;
        self.sweep_blobs(|digest| !needed.contains(&digest), dry_run, &mut freed)?;
        for (name, path) in entries(&self.root.join(REBUILT))? {
            if self.root.join(BLOBS).join(&name).exists() {
                self.sweep(&name, &path, dry_run, &mut freed)?;
            }
        }
        for (name, path) in entries(&self.root.join(CACHE))? {
            self.sweep(&format!("{CACHE}/{name}"), &path, dry_run, &mut freed)?;
        }
        freed.bytes += self.sweep_scratch(dry_run)?;
        Ok(freed)
    }

    /// Removes the scratch files of commands that have ended.
    pub(super) fn sweep_scratch(&self, dry_run: bool) -> Result<u64> {
        let mut freed = Freed::default();
        for (name, path) in entries(&self.root.join(SCRATCH))? {
            self.sweep(name.split('-').next().unwrap_or_default(), &path, dry_run, &mut freed)?;
        }
        Ok(freed.bytes)
    }

    fn sweep_blobs(
        &self,
        unneeded: impl Fn(Digest) -> bool,
        dry_run: bool,
        freed: &mut Freed,
    ) -> Result<()> {
        for folder in [BLOBS, REBUILT, SIGNATURES] {
            for (name, path) in entries(&self.root.join(folder))? {
                if Digest::from_hex(&name).is_ok_and(&unneeded) {
                    self.sweep(&name, &path, dry_run, freed)?;
                }
            }
        }
        Ok(())
    }

    fn sweep(&self, pin: &str, path: &Path, dry_run: bool, freed: &mut Freed) -> Result<()> {
        let removed = self.pins.unless_held(pin, || remove(path, dry_run));
        match removed.with_context(|| format!("cannot remove {}", path.display()))? {
            Some(bytes) => freed.bytes += bytes,
            None => freed.in_use += 1,
        }
        Ok(())
    }

    fn needed_by(&self, names: &BTreeMap<Reference, Descriptor>) -> Result<HashSet<Digest>> {
        self.reach(&names.values().cloned().collect::<Vec<_>>(), |_| Ok(()))
    }

    /// All that can still be found from `roots`: a damaged document leads nowhere.
    pub(super) fn reach(
        &self,
        roots: &[Descriptor],
        mut visit: impl FnMut(Digest) -> Result<()>,
    ) -> Result<HashSet<Digest>> {
        let (mut seen, mut waiting) = (HashSet::new(), roots.to_vec());
        while let Some(blob) = waiting.pop() {
            if seen.insert((blob.digest, blob.is_index() || blob.is_manifest())) {
                visit(blob.digest)?;
                match source::children(self, &blob) {
                    Err(error) if error.kind() == ErrorKind::Damaged => {}
                    children => waiting.extend(children?),
                }
            }
        }
        Ok(seen.into_iter().map(|(digest, _)| digest).collect())
    }
}

/// Gives the bytes that were in `path`. Links are not followed.
fn remove(path: &Path, dry_run: bool) -> io::Result<u64> {
    let attempt = || {
        let found = path.symlink_metadata()?;
        if !found.is_dir() {
            return if dry_run { Ok(()) } else { fs::remove_file(path) }.map(|()| found.len());
        }
        let inside = fs::read_dir(path)?.map(|entry| remove(&entry?.path(), dry_run));
        let bytes = inside.sum::<io::Result<u64>>()?;
        if dry_run { Ok(bytes) } else { fs::remove_dir(path).map(|()| bytes) }
    };
    match attempt() {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(0),
        done => done,
    }
}
