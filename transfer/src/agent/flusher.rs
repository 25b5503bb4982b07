//! Getting files onto the disk while the next ones arrive.

use std::fs::File;
use std::io;
use std::sync::mpsc::{self, SyncSender};
use std::thread::{self, JoinHandle};

use super::directory::Directory;
use crate::listing::{Item, Listing};

/// Past this many, one flush of the whole file system is cheaper than one for each.
const MAX_SINGLE: usize = 128;
const LARGE: u64 = 1 << 20;

pub(super) struct Flusher {
    queue: SyncSender<File>,
    thread: JoinHandle<io::Result<()>>,
    small: Vec<File>,
    skipped: bool,
}

impl Flusher {
    pub(super) fn start() -> Self {
        let (queue, files) = mpsc::sync_channel::<File>(MAX_SINGLE);
        let thread = thread::spawn(move || files.iter().try_for_each(|file| file.sync_all()));
        Self { queue, thread, small: Vec::new(), skipped: false }
    }

    pub(super) fn add(&mut self, file: File, size: u64) {
        if size >= LARGE {
            // If the thread has failed, `finish` says why.
            self.queue.send(file).ok();
        } else if self.small.len() < MAX_SINGLE {
            self.small.push(file);
        } else {
            self.skipped = true;
        }
    }

    /// For files that were moved in: only their directories have changed, but those may be many.
    pub(super) fn add_many(&mut self) {
        self.skipped = true;
    }

    /// Returns when all files that were added, and the directories of `listing`, are on the disk.
    pub(super) fn finish(self, directory: &Directory, listing: &Listing) -> io::Result<()> {
        let is_directory = |(_, item): &&(_, Item)| matches!(item, Item::Folder { .. });
        let directories =
            || listing.entries().iter().filter(is_directory).map(|(path, _)| Some(path));
        drop(self.queue);
        if self.skipped || directories().count() > MAX_SINGLE {
            directory.sync_file_system()?;
        } else {
            self.small.iter().try_for_each(File::sync_all)?;
            directories().chain([None]).try_for_each(|path| directory.sync(path))?;
        }
        self.thread.join().map_err(|_| io::Error::other("a thread crashed"))?
    }
}
