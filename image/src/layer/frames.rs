//! zstd's seekable format: independent frames, then a table of their sizes.

use std::collections::VecDeque;
use std::fs::File;
use std::io::{self, Write};
use std::os::unix::fs::FileExt;
use std::thread::{self, JoinHandle};

use zstd::zstd_safe::CParameter;

use crate::TreePath;
use crate::description::CONTAINER_IMAGES;

const FRAME: usize = 8 << 20;
const LEVEL: i32 = 4;
/// Takes four times as long, for a few percent fewer bytes. Container images are worth it: unlike a
/// user's own files, they stay the same from one build to the next.
const CONTAINER_LEVEL: i32 = 8;
/// Each thread holds two frames' worth of memory.
const MAX_THREADS: usize = 4;
/// A file this large starts and ends its own frames, so that they can be sent as they are.
pub(super) const OWN_FRAMES_FROM: u64 = 1 << 20;

const TABLE_MAGIC: u32 = 0x184D_2A5E;
const FOOTER_MAGIC: u32 = 0x8F92_EAB1;
const FOOTER: u64 = 9;
const MAX_FRAMES: u64 = 4 << 20;

/// One zstd frame of a layer.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Frame {
    /// Where its content starts in the uncompressed layer.
    pub offset: u64,
    pub size: u32,
    pub compressed_offset: u64,
    pub compressed_size: u32,
}

/// Compresses frames side by side. The output depends on the input and the cuts alone.
pub(super) struct FrameWriter<W> {
    out: W,
    filling: Vec<u8>,
    running: VecDeque<(usize, JoinHandle<io::Result<Vec<u8>>>)>,
    threads: usize,
    level: i32,
    table: Vec<u8>,
}

impl<W: Write> FrameWriter<W> {
    pub(super) fn new(out: W) -> Self {
        let threads = thread::available_parallelism().map_or(1, usize::from);
        let threads = (threads + 1).min(MAX_THREADS);
        Self {
            out,
            filling: Vec::new(),
            running: VecDeque::new(),
            threads,
            level: LEVEL,
            table: Vec::new(),
        }
    }

    /// Ends the current frame. `next` is the file whose own frames follow, if any.
    pub(super) fn cut(&mut self, next: Option<&TreePath>) -> io::Result<()> {
        self.end_frame()?;
        let is_container = next.is_some_and(|path| path.starts_with(CONTAINER_IMAGES));
        self.level = if is_container { CONTAINER_LEVEL } else { LEVEL };
        Ok(())
    }

    fn end_frame(&mut self) -> io::Result<()> {
        if self.filling.is_empty() {
            return Ok(());
        }
        self.write_out(self.threads - 1)?;
        let content = std::mem::take(&mut self.filling);
        let (size, level) = (content.len(), self.level);
        self.running
            .push_back((size, thread::Builder::new().spawn(move || compress(&content, level))?));
        Ok(())
    }

    fn write_out(&mut self, leave_running: usize) -> io::Result<()> {
        while self.running.len() > leave_running
            && let Some((size, job)) = self.running.pop_front()
        {
            let frame = job.join().map_err(|_| io::Error::other("the compressor crashed"))??;
            self.out.write_all(&frame)?;
            self.table.extend((frame.len() as u32).to_le_bytes());
            self.table.extend((size as u32).to_le_bytes());
        }
        Ok(())
    }

    pub(super) fn finish(mut self) -> io::Result<W> {
        self.end_frame()?;
        self.write_out(0)?;
        let length = self.table.len() as u32;
        let header = [TABLE_MAGIC.to_le_bytes(), (length + FOOTER as u32).to_le_bytes()].concat();
        let footer = [&(length / 8).to_le_bytes()[..], &[0], &FOOTER_MAGIC.to_le_bytes()].concat();
        self.out.write_all(&[header, self.table, footer].concat())?;
        Ok(self.out)
    }
}

impl<W: Write> Write for FrameWriter<W> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let count = bytes.len().min(FRAME - self.filling.len());
        self.filling.reserve_exact(FRAME - self.filling.len());
        self.filling.extend_from_slice(&bytes[..count]);
        if self.filling.len() == FRAME {
            self.end_frame()?;
        }
        Ok(count)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

fn compress(content: &[u8], level: i32) -> io::Result<Vec<u8>> {
    let mut compressor = zstd::bulk::Compressor::new(level)?;
    compressor.set_parameter(CParameter::WindowLog(FRAME.ilog2()))?;
    if level == CONTAINER_LEVEL {
        // As small as level 9 on programs, with half its memory.
        compressor.set_parameter(CParameter::MinMatch(4))?;
    }
    compressor.compress(content)
}

/// The frames of `file`, or `None` if it was not written in frames that we can use.
pub(super) fn read_table(file: &File) -> io::Result<Option<Vec<Frame>>> {
    let word = |bytes: &[u8]| u32::from_le_bytes([bytes[0], bytes[1], bytes[2], bytes[3]]);
    let Some(table_end) = file.metadata()?.len().checked_sub(FOOTER) else { return Ok(None) };
    let mut footer = [0; FOOTER as usize];
    file.read_exact_at(&mut footer, table_end)?;
    let count = u64::from(word(&footer));
    if word(&footer[5..]) != FOOTER_MAGIC || footer[4] != 0 || count > MAX_FRAMES {
        return Ok(None);
    }
    let Some(frames_end) = table_end.checked_sub(8 + count * 8) else { return Ok(None) };
    let mut table = vec![0; count as usize * 8];
    file.read_exact_at(&mut table, frames_end + 8)?;

    let (mut frames, mut offset, mut compressed_offset) = (Vec::new(), 0, 0);
    for row in table.chunks_exact(8) {
        let (compressed_size, size) = (word(row), word(&row[4..]));
        if !(1..=FRAME).contains(&(size as usize)) || compressed_size as usize > 2 * FRAME {
            return Ok(None);
        }
        frames.push(Frame { offset, size, compressed_offset, compressed_size });
        offset += u64::from(size);
        compressed_offset += u64::from(compressed_size);
    }
    Ok((compressed_offset == frames_end).then_some(frames))
}
