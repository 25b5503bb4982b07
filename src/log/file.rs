//! A command's log file, and the removal of old ones.

use std::collections::VecDeque;
use std::fs::{self, DirBuilder, File, OpenOptions, TryLockError};
use std::io::{self, Write};
use std::os::unix::fs::{DirBuilderExt, OpenOptionsExt};
use std::path::{Path, PathBuf};

use sealift_image::{Context, Error, Result};

use super::entry::{self, Entry};

const MAX_FILES: usize = 50;
/// Of the earlier commands' files together.
const MAX_TOTAL: u64 = 100_000_000;
// These four keep one file under 10 MB.
const MAX_HEAD: usize = 8_000_000;
const MAX_HELD: usize = 200;
const MAX_ENTRY: usize = 8_000;
const MAX_LAST_ENTRY: usize = 300_000;

pub(super) struct LogFile {
    state: State,
    /// The latest entries that are not written: before the file is open, and once it is full.
    held: VecDeque<Entry>,
    /// How many entries before those were dropped.
    dropped: u64,
}

enum State {
    /// `first` is the entry with the version and the command, which is never dropped.
    Unopened {
        directory: Result<PathBuf>,
        command: String,
        first: Option<Entry>,
    },
    Open {
        file: File,
        path: PathBuf,
        size: usize,
    },
    Finished(PathBuf),
    Failed,
}

impl LogFile {
    pub(super) fn new(directory: Result<PathBuf>, command: &str) -> Self {
        let state = State::Unopened { directory, command: command.into(), first: None };
        Self { state, held: VecDeque::new(), dropped: 0 }
    }

    pub(super) fn open(&mut self) -> Result<()> {
        let State::Unopened { directory, command, first } = &mut self.state else { return Ok(()) };
        let (directory, command, first) = (directory.clone(), command.clone(), first.take());
        self.state = State::Failed;
        let directory = directory.context("cannot write the log")?;
        let (file, path) = create(&directory, &command)
            .with_context(|| format!("cannot write the log in {}", directory.display()))?;
        self.state = State::Open { file, path, size: 0 };
        // First, since it may make room on a full disk.
        let removed = remove_old(&directory);
        first.iter().try_for_each(|entry| self.write(entry.to_text(), MAX_ENTRY))?;
        self.write_held()?;
        removed.with_context(|| format!("cannot remove old logs from {}", directory.display()))
    }

    pub(super) fn add(&mut self, entry: Entry) -> Result<()> {
        match &mut self.state {
            State::Open { size, .. } if *size < MAX_HEAD => {
                return self.write(entry.to_text(), MAX_ENTRY);
            }
            State::Unopened { first: first @ None, .. } => *first = Some(entry),
            State::Unopened { .. } | State::Open { .. } => {
                self.held.push_back(entry);
                if self.held.len() > MAX_HELD {
                    self.held.pop_front();
                    self.dropped += 1;
                }
            }
            State::Finished(_) | State::Failed => {}
        }
        Ok(())
    }

    pub(super) fn finish(&mut self, last: &Entry) -> Result<()> {
        self.write_held()?;
        self.write(last.to_text(), MAX_LAST_ENTRY)?;
        if let State::Open { path, .. } = &self.state {
            self.state = State::Finished(path.clone());
        }
        Ok(())
    }

    /// Of a finished file.
    pub(super) fn path(&self) -> Option<PathBuf> {
        if let State::Finished(path) = &self.state { Some(path.clone()) } else { None }
    }

    fn write_held(&mut self) -> Result<()> {
        if !matches!(self.state, State::Open { .. }) {
            return Ok(());
        }
        let dropped = std::mem::take(&mut self.dropped);
        if dropped > 0 {
            self.write(format!("[{dropped} entries are left out]"), MAX_ENTRY)?;
        }
        let held = std::mem::take(&mut self.held);
        held.iter().try_for_each(|entry| self.write(entry.to_text(), MAX_ENTRY))
    }

    /// Unbuffered, so that a command that is killed leaves its log. It fails at most once.
    fn write(&mut self, mut text: String, limit: usize) -> Result<()> {
        let State::Open { file, path, size } = &mut self.state else { return Ok(()) };
        if text.len() > limit {
            text.truncate(text.floor_char_boundary(limit));
            text += " [cut]";
        }
        text.push('\n');
        *size += text.len();
        let Err(error) = file.write_all(text.as_bytes()) else { return Ok(()) };
        let error = Error::from(error).context(format!("cannot write the log {}", path.display()));
        self.state = State::Failed;
        Err(error)
    }
}

/// Names sort by time: `20260131T120000.123456Z-run-4711.log`.
fn create(directory: &Path, command: &str) -> io::Result<(File, PathBuf)> {
    DirBuilder::new().recursive(true).mode(0o700).create(directory)?;
    let time = entry::now().replace(['-', ':'], "");
    let path = directory.join(format!("{time}-{command}-{}.log", std::process::id()));
    let file = OpenOptions::new().write(true).create_new(true).mode(0o600).open(&path)?;
    // Tells other commands that it is in use. A file system without locks still gets a log.
    file.try_lock().ok();
    Ok((file, path))
}

fn is_ours(name: &str) -> bool {
    let shape = name.chars().map(|c| if c.is_ascii_digit() { '0' } else { c }).collect::<String>();
    shape.starts_with("00000000T000000.000000Z-") && shape.ends_with("0.log")
}

/// Keeps the newest files within the limits, and those of commands that still run.
fn remove_old(directory: &Path) -> io::Result<()> {
    let mut logs = fs::read_dir(directory)?.collect::<io::Result<Vec<_>>>()?;
    logs.retain(|log| log.file_name().to_str().is_some_and(is_ours));
    logs.retain(|log| log.file_type().is_ok_and(|kind| kind.is_file()));
    logs.sort_by_key(|log| std::cmp::Reverse(log.file_name()));
    let (mut total, mut result) = (0, Ok(()));
    for (newer, log) in logs.iter().enumerate() {
        let removed = log.metadata().and_then(|metadata| {
            total += metadata.len();
            let keep = newer < MAX_FILES && total <= MAX_TOTAL || is_in_use(&log.path());
            if keep { Ok(()) } else { fs::remove_file(log.path()) }
        });
        // Another command may be doing the same.
        if removed.as_ref().is_err_and(|error| error.kind() != io::ErrorKind::NotFound) {
            result = removed;
        }
    }
    result
}

fn is_in_use(path: &Path) -> bool {
    File::open(path)
        .is_ok_and(|file| matches!(file.try_lock_shared(), Err(TryLockError::WouldBlock)))
}

#[cfg(test)]
mod tests {
    use tracing::Level;

    use super::*;

    #[test]
    fn a_long_log_keeps_its_start_and_its_end_within_10_mb() {
        let directory = tempfile::tempdir().unwrap();
        let mut log = LogFile::new(Ok(directory.path().into()), "run");
        let entry = |text: String| Entry::new(Level::DEBUG, "sealift", text);
        for number in 0..2000 {
            log.add(entry(format!("number {number} {}", "é".repeat(5000)))).unwrap();
            if number == 300 {
                log.open().unwrap();
            }
        }
        log.finish(&entry(format!("the end {}", "x".repeat(1 << 20)))).unwrap();
        let text = fs::read_to_string(log.path().unwrap()).unwrap();
        assert!(text.len() < 10_000_000, "{}", text.len());
        for words in ["number 0 ", "[100 entries are left out]", "number 1999 ", "the end"] {
            assert!(text.contains(words), "no {words:?}");
        }
    }
}
