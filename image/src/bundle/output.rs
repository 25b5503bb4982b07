//! Where a bundle goes. A file gets its name only when all of the bundle is on the disk.

use std::fs::{self, File};
use std::io::{self, Write};
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};

use tempfile::TempPath;

use super::parts::{self, MAX_PARTS};
use crate::{Context, Error, Hasher, Result};

pub enum Output<'a> {
    File(&'a Path),
    /// Parts of at most so many bytes, and a checksum file.
    Split(&'a Path, u64),
    Stream(Box<dyn Write + 'a>),
}

pub(super) enum Sink<'a> {
    Stream(Box<dyn Write + 'a>),
    Files(Box<Files<'a>>),
}

pub(super) struct Files<'a> {
    whole: &'a Path,
    part_size: Option<u64>,
    open: Draft,
    written: u64,
    hasher: Hasher,
    checksums: String,
    closed: Vec<(TempPath, PathBuf)>,
}

impl<'a> Sink<'a> {
    pub(super) fn open(output: Output<'a>) -> Result<Self> {
        let (whole, part_size) = match output {
            Output::Stream(stream) => return Ok(Self::Stream(stream)),
            Output::File(path) if path.is_dir() => {
                return Err(Error::input(format!("{} is a directory", path.display())));
            }
            // A pipe, a tape or `/dev/stdout` must be written to, and never replaced.
            Output::File(path)
                if path.exists()
                    && (!path.is_file()
                        || path.starts_with("/dev/fd")
                        || path == Path::new("/dev/stdout")) =>
            {
                let file = File::create(path).with_context(|| unwritable(path))?;
                return Ok(Self::Stream(Box::new(file)));
            }
            Output::File(path) => (path, None),
            Output::Split(path, size) => (path, Some(size.max(1))),
        };
        let first = if part_size.is_some() { parts::part_path(whole, 1) } else { whole.into() };
        let (open, hasher) = (Draft::new(first)?, Hasher::default());
        let (checksums, closed) = (String::new(), Vec::new());
        Ok(Self::Files(
            Files { whole, part_size, open, written: 0, hasher, checksums, closed }.into(),
        ))
    }

    /// Gives the files that were written.
    pub(super) fn finish(self) -> Result<Vec<PathBuf>> {
        let mut files = match self {
            Self::Stream(mut stream) => {
                return stream.flush().map(|()| Vec::new()).context("cannot write");
            }
            Self::Files(files) => files,
        };
        if files.part_size.is_some() {
            files.next(parts::checksums_path(files.whole))?;
            files.open.write_all(files.checksums.as_bytes())?;
        }
        files.closed.push(files.open.close()?);
        let mut written = Vec::new();
        for (draft, path) in files.closed {
            draft.persist(&path).map_err(|e| e.error).with_context(|| unwritable(&path))?;
            written.push(path);
        }
        // Not every file system can sync a folder, and the files themselves are synced.
        let _ = std::path::absolute(files.whole)
            .and_then(|path| File::open(path.parent().unwrap_or(&path))?.sync_all());
        Ok(written)
    }
}

impl Files<'_> {
    fn next(&mut self, path: PathBuf) -> Result<()> {
        let (draft, part) = std::mem::replace(&mut self.open, Draft::new(path)?).close()?;
        self.checksums += &parts::checksum_line(std::mem::take(&mut self.hasher).finish(), &part);
        self.closed.push((draft, part));
        self.written = 0;
        Ok(())
    }
}

impl Write for Sink<'_> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let files = match self {
            Self::Stream(stream) => return Ok(stream.write(bytes).context("cannot write")?),
            Self::Files(files) => files,
        };
        let Some(part_size) = files.part_size else { return files.open.write(bytes) };
        if files.written == part_size {
            let number = files.closed.len() + 2;
            if number > MAX_PARTS {
                return Err(Error::input(format!("a bundle has at most {MAX_PARTS} parts")).into());
            }
            files.next(parts::part_path(files.whole, number))?;
        }
        let room = (part_size - files.written).min(bytes.len() as u64) as usize;
        let count = files.open.write(&bytes[..room])?;
        files.hasher.update(&bytes[..count]);
        files.written += count as u64;
        Ok(count)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

/// `PATH.partial`. Its name is fixed, so that a second try replaces what a killed one left.
struct Draft {
    file: File,
    draft: TempPath,
    path: PathBuf,
}

impl Draft {
    fn new(path: PathBuf) -> Result<Self> {
        let path = if path.is_symlink() { fs::canonicalize(&path).unwrap_or(path) } else { path };
        let open = || {
            let draft = path.with_added_extension("partial");
            let mut options = File::options();
            let file =
                options.write(true).create(true).custom_flags(libc::O_NOFOLLOW).open(&draft)?;
            if matches!(file.try_lock(), Err(fs::TryLockError::WouldBlock)) {
                return Err(io::Error::other("another command is writing it"));
            }
            file.set_len(0)?;
            Ok((file, TempPath::try_from_path(draft)?))
        };
        let (file, draft) = open().with_context(|| unwritable(&path))?;
        Ok(Self { file, draft, path })
    }

    fn close(self) -> Result<(TempPath, PathBuf)> {
        self.file.sync_all().with_context(|| unwritable(&self.path))?;
        Ok((self.draft, self.path))
    }
}

impl Write for Draft {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.file.write(bytes).map_err(|error| {
            let too_large = error.kind() == io::ErrorKind::FileTooLarge;
            let error = Error::from(error).context(unwritable(&self.path));
            if too_large { error.with_help("pass --split 4G for FAT32") } else { error }.into()
        })
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

fn unwritable(path: &Path) -> String {
    format!("cannot write {}", path.display())
}
