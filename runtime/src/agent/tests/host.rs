//! A directory that stands for a host.

use std::collections::BTreeMap;
use std::fs;
use std::os::unix::fs::{PermissionsExt, symlink};
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};

use sealift_disk::faults::{Fault, Faulty};
use sealift_disk::{Disk, Native};
use sealift_image::{Error, Result};
use sealift_transfer::agent::Machine;
use sealift_transfer::{Command, Output};

use crate::agent::path_list::{inside, outside};

#[derive(Debug, Clone, PartialEq)]
pub(super) enum Entry {
    Directory(u32),
    File(u32, String),
    Symlink(PathBuf),
}

/// Everything on a host, read without the code under test.
pub(super) type Entries = BTreeMap<PathBuf, Entry>;

pub(super) struct TestHost {
    directory: tempfile::TempDir,
    pub(super) warnings: Arc<Mutex<Vec<String>>>,
    /// Each program that was run, with its arguments.
    pub(super) commands: Arc<Mutex<Vec<String>>>,
}

impl TestHost {
    pub(super) fn new() -> Self {
        // In memory if possible, as thousands of trees are written.
        let directory = tempfile::tempdir_in("/dev/shm").or_else(|_| tempfile::tempdir()).unwrap();
        let host = Self { directory, warnings: Arc::default(), commands: Arc::default() };
        for directory in
            ["/etc/systemd/system", "/run/systemd/system", "/usr/local/bin", "/var/lib"]
        {
            host.put(directory, &Entry::Directory(0o755));
        }
        host
    }

    pub(super) fn root(&self) -> &Path {
        self.directory.path()
    }

    pub(super) fn path(&self, path: impl AsRef<Path>) -> PathBuf {
        inside(self.root(), path.as_ref())
    }

    pub(super) fn put(&self, path: impl AsRef<Path>, entry: &Entry) {
        let path = self.path(path);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        let mode = match entry {
            Entry::Directory(mode) => fs::create_dir_all(&path).map(|()| mode),
            Entry::File(mode, content) => fs::write(&path, content).map(|()| mode),
            Entry::Symlink(target) => return symlink(target, &path).unwrap(),
        };
        fs::set_permissions(path, fs::Permissions::from_mode(*mode.unwrap())).unwrap();
    }

    pub(super) fn write(&self, path: impl AsRef<Path>, content: &str) {
        self.put(path, &Entry::File(0o644, content.into()));
    }

    pub(super) fn entries(&self) -> Entries {
        let (mut entries, mut waiting) = (Entries::new(), vec![self.root().to_owned()]);
        while let Some(directory) = waiting.pop() {
            for found in fs::read_dir(directory).unwrap().map(Result::unwrap) {
                let (path, about) = (found.path(), found.metadata().unwrap());
                let mode = about.permissions().mode() & 0o7777;
                let entry = if about.is_symlink() {
                    Entry::Symlink(fs::read_link(&path).unwrap())
                } else if about.is_dir() {
                    waiting.push(path.clone());
                    Entry::Directory(mode)
                } else {
                    Entry::File(mode, fs::read_to_string(&path).unwrap())
                };
                entries.insert(outside(self.root(), &path), entry);
            }
        }
        entries
    }

    /// Takes the host from `now` to `wanted`, with its mounts left in place.
    pub(super) fn return_to(&self, now: &Entries, wanted: &Entries) {
        for (path, entry) in now.iter().rev() {
            match (entry, wanted.get(path)) {
                (Entry::Directory(_), Some(Entry::Directory(_))) => {}
                (Entry::File(..), Some(Entry::File(..))) => {}
                (entry, Some(same)) if entry == same => {}
                (Entry::Directory(_), _) => fs::remove_dir(self.path(path)).unwrap(),
                _ => fs::remove_file(self.path(path)).unwrap(),
            }
        }
        let differing = wanted.iter().filter(|(path, entry)| now.get(*path) != Some(entry));
        differing.for_each(|(path, entry)| self.put(path, entry));
    }

    pub(super) fn native(&self, fault: Option<(Fault, usize)>) -> Faulty {
        Faulty::new(Native::new(self.root()).unwrap(), fault)
    }

    /// Every program succeeds and prints nothing. etcdctl writes its snapshot.
    pub(super) fn machine(&self, files: &Faulty) -> Machine {
        let (process, warnings, commands) =
            (files.clone(), self.warnings.clone(), self.commands.clone());
        let run = move |command: Command| -> Result<Output> {
            if process.is_killed() {
                return Err(Error::failed("killed"));
            }
            let words = command.arguments();
            commands.lock().unwrap().push(command.name().into());
            if let [.., verb, file] = words
                && verb == "save"
            {
                Disk::new(process.clone()).write(file, b"etcd's data", 0o600)?;
            }
            Ok(Output::default())
        };
        Machine::new(Disk::new(files.clone()), run, move |text| warnings.lock().unwrap().push(text))
    }

    pub(super) fn warned_of(&self, words: &str) -> bool {
        self.warnings.lock().unwrap().iter().any(|warning| warning.contains(words))
    }
}

/// Each path at which two hosts differ.
pub(super) fn differences(one: &Entries, other: &Entries) -> Vec<String> {
    let paths = one.keys().chain(other.keys().filter(|path| !one.contains_key(*path)));
    let differing = paths.filter(|path| one.get(*path) != other.get(*path));
    differing.map(|it| format!("{it:?}: {:?} against {:?}", one.get(it), other.get(it))).collect()
}
