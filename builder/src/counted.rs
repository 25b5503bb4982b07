//! A reader that reports its progress.

use std::io::{self, Read};

/// Tells a function how much is read.
pub(crate) struct Counted<R, F>(pub(crate) R, pub(crate) F);

impl<R: Read, F: Fn(u64)> Read for Counted<R, F> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.0.read(buffer).inspect(|&count| (self.1)(count as u64))
    }
}
