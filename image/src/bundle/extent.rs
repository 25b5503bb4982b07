//! A run of bytes that may span the parts of a split file.

use std::fs::File;
use std::io::{self, Read, Seek, SeekFrom};
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use crate::{Context, Error, Result};

/// Holds no file open, so that an archive may have any number of them.
#[derive(Debug, Clone)]
pub(super) struct Extent {
    /// Each file, and where it ends in the whole.
    parts: Arc<[(PathBuf, u64)]>,
    start: u64,
    pub(super) size: u64,
}

impl Extent {
    /// All of `files`, end to end.
    pub(super) fn of(files: impl IntoIterator<Item = PathBuf>) -> Result<Self> {
        let (mut parts, mut size) = (Vec::new(), 0);
        for path in files {
            size +=
                path.metadata().with_context(|| format!("cannot read {}", path.display()))?.len();
            parts.push((path, size));
        }
        Ok(Self { parts: parts.into(), start: 0, size })
    }

    /// `None` if the slice does not lie within this.
    pub(super) fn slice(&self, offset: u64, size: u64) -> Option<Self> {
        let fits = offset.checked_add(size)? <= self.size;
        fits.then(|| Self { parts: self.parts.clone(), start: self.start + offset, size })
    }

    /// The first file of all.
    pub(super) fn path(&self) -> Option<&Path> {
        self.parts.first().map(|(path, _)| path.as_path())
    }

    pub(super) fn reader(&self) -> ExtentReader {
        ExtentReader { extent: self.clone(), position: 0, open: None }
    }
}

pub(super) struct ExtentReader {
    extent: Extent,
    position: u64,
    open: Option<(usize, File)>,
}

impl Read for ExtentReader {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let Extent { parts, start, size } = &self.extent;
        if self.position >= *size || buffer.is_empty() {
            return Ok(0);
        }
        let at = start + self.position;
        let part = parts.partition_point(|(_, end)| *end <= at);
        let (path, end) = &parts[part];
        let unreadable = || format!("cannot read {}", path.display());
        let file = match &mut self.open {
            Some((open, file)) if *open == part => file,
            slot => &mut slot.insert((part, File::open(path).with_context(unreadable)?)).1,
        };
        let room = (end - at).min(size - self.position).min(buffer.len() as u64) as usize;
        let begin = part.checked_sub(1).map_or(0, |before| parts[before].1);
        let count = file.read_at(&mut buffer[..room], at - begin).with_context(unreadable)?;
        if count == 0 {
            return Err(
                Error::damaged(format!("{} shrank while it was read", path.display())).into()
            );
        }
        self.position += count as u64;
        Ok(count)
    }
}

impl Seek for ExtentReader {
    fn seek(&mut self, to: SeekFrom) -> io::Result<u64> {
        let position = match to {
            SeekFrom::Start(position) => Some(position),
            SeekFrom::Current(by) => self.position.checked_add_signed(by),
            SeekFrom::End(by) => self.extent.size.checked_add_signed(by),
        };
        self.position = position.ok_or(io::ErrorKind::InvalidInput)?;
        Ok(self.position)
    }
}
