//! What running commands use, so that nothing is taken from under them.
//!
//! A pin is a shared lock on one byte of an empty file. It needs no disk space, and it ends
//! with its process, however that ends.

use std::fs::File;
use std::io;
use std::os::fd::AsRawFd;
use std::path::Path;
use std::time::{Duration, Instant};

use crate::{Context, Digest, Error, Result};

const DEADLINE: Duration = Duration::from_secs(60);

#[derive(Debug)]
pub(super) struct Pins {
    file: File,
    /// Starts the names of this command's scratch files.
    pub(super) owner: String,
}

impl Pins {
    pub(super) fn open(path: &Path) -> Result<Self> {
        let file = File::options().read(true).append(true).create(true).open(path)?;
        let owner = format!("{:016x}", getrandom::u64().map_err(|e| Error::failed(e.to_string()))?);
        let pins = Self { file, owner };
        pins.hold(&pins.owner)?;
        Ok(pins)
    }

    /// Marks `name` as used until the store is dropped.
    pub(super) fn hold(&self, name: &str) -> Result<()> {
        wait_for(|| self.lock(name, libc::F_RDLCK))
    }

    /// Does `work` unless another command holds `name`. None can start to meanwhile.
    pub(super) fn unless_held<T>(
        &self,
        name: &str,
        work: impl FnOnce() -> io::Result<T>,
    ) -> io::Result<Option<T>> {
        if name == self.owner || !self.lock(name, libc::F_WRLCK)? {
            return Ok(None);
        }
        let done = work();
        self.lock(name, libc::F_UNLCK)?;
        done.map(Some)
    }

    #[expect(unsafe_code, reason = "neither std nor rustix has locks on a range of an open file")]
    fn lock(&self, name: &str, kind: libc::c_int) -> io::Result<bool> {
        let hash = Digest::of(name.as_bytes());
        let byte = hash.as_bytes()[..7].iter().fold(0, |at, &b| at << 8 | libc::off_t::from(b));
        let range = libc::flock {
            l_type: kind as libc::c_short,
            l_whence: libc::SEEK_SET as libc::c_short,
            l_start: byte,
            l_len: 1,
            l_pid: 0,
        };
        // SAFETY: the file is open, and this command only reads the `flock` that it is given.
        if unsafe { libc::fcntl(self.file.as_raw_fd(), libc::F_OFD_SETLK, &range) } == 0 {
            return Ok(true);
        }
        match io::Error::last_os_error() {
            error if matches!(error.raw_os_error(), Some(libc::EAGAIN | libc::EACCES)) => Ok(false),
            error => Err(error),
        }
    }
}

/// Tries to take a lock until it is had.
pub(super) fn wait_for(mut take: impl FnMut() -> io::Result<bool>) -> Result<()> {
    let start = Instant::now();
    while !take().context("cannot lock the store")? {
        if start.elapsed() > DEADLINE {
            return Err(Error::failed("another sealift command has locked the store for a minute")
                .with_help("let it finish; if it was suspended, resume or end it"));
        }
        std::thread::sleep(Duration::from_millis(5));
    }
    Ok(())
}
