//! All that a receiver has been given so far or had before, unpacked into scratch files.

use std::fs::File;
use std::io;
use std::os::unix::fs::FileExt;

use memmap2::{Mmap, MmapOptions};

use super::slice::{MIN_BASE, Slice};
use crate::{Context, Digest, Result, Store};

/// A file's content, mapped into memory.
pub struct Mapped(Mmap);

impl Mapped {
    /// All that `file` holds now.
    pub fn new(file: &File) -> io::Result<Self> {
        Self::first(file, file.metadata()?.len() as usize)
    }

    #[expect(unsafe_code, reason = "there is no safe way to map a file")]
    fn first(file: &File, length: usize) -> io::Result<Self> {
        // SAFETY: the bytes are only compared and copied, with lengths that do not depend on
        // reading one twice. If another process changes them, a digest fails to match.
        let map = unsafe { MmapOptions::new().len(length).map(file) }?;
        // Else one byte that is read maps 2 MiB. A kernel without huge pages refuses.
        #[cfg(target_os = "linux")]
        map.advise(memmap2::Advice::NoHugePage).ok();
        Ok(Self(map))
    }

    /// Lets go of the pages that were read, so that they no longer count as this process's.
    #[expect(unsafe_code, reason = "the same advice would zero a private map")]
    pub(super) fn release(&self) {
        // SAFETY: a shared map of a file shows the same bytes afterwards.
        unsafe { self.0.unchecked_advise(memmap2::UncheckedAdvice::DontNeed) }.ok();
    }
}

impl AsRef<[u8]> for Mapped {
    fn as_ref(&self) -> &[u8] {
        &self.0
    }
}

/// A run of the corpus that is a run of one file.
#[derive(Debug, Clone, Copy)]
pub(super) struct Segment {
    pub(super) start: usize,
    pub(super) end: usize,
    pub(super) file: Digest,
    /// Where it starts in that file.
    pub(super) offset: u64,
}

/// Which part of the corpus is which file, in order.
#[derive(Debug, Clone, Default)]
pub(super) struct Layout {
    segments: Vec<Segment>,
    pub(super) size: usize,
}

impl Layout {
    pub(super) fn add(&mut self, slice: &Slice) {
        for &(file, span) in &slice.spans {
            let (start, end) = (self.size, self.size + span.size as usize);
            match self.segments.last_mut() {
                Some(last)
                    if (last.file, last.end) == (file, start)
                        && last.offset + (last.end - last.start) as u64 == span.offset =>
                {
                    last.end = end
                }
                _ if u64::from(span.size) < MIN_BASE => {}
                _ => self.segments.push(Segment { start, end, file, offset: span.offset }),
            }
            self.size = end;
        }
    }

    pub(super) fn find(&self, position: usize) -> Option<&Segment> {
        let after = self.segments.partition_point(|segment| segment.end <= position);
        self.segments.get(after).filter(|segment| segment.start <= position)
    }
}

pub(super) struct Corpus(File);

impl Corpus {
    pub(super) fn new(store: &Store) -> Result<Self> {
        Ok(Self(store.scratch_file()?.into_file()))
    }

    pub(super) fn write(&self, position: usize, content: &[u8]) -> Result<()> {
        self.0.write_all_at(content, position as u64).context("cannot write to the store")
    }

    /// The first `length` bytes, which must all have been written.
    pub(super) fn view(&self, length: usize) -> Result<Mapped> {
        Mapped::first(&self.0, length).context("cannot map a scratch file")
    }
}
