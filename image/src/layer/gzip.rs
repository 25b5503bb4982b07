//! gzip whose bytes depend on the content alone, and not on how it was cut into writes.

use std::io::{self, Write};

use flate2::write::GzEncoder;

const BLOCK: usize = 1 << 17;

pub(super) struct GzipWriter<W: Write> {
    encoder: GzEncoder<W>,
    block: Vec<u8>,
}

impl<W: Write> GzipWriter<W> {
    pub(super) fn new(out: W) -> Self {
        Self { encoder: GzEncoder::new(out, flate2::Compression::default()), block: Vec::new() }
    }

    pub(super) fn finish(mut self) -> io::Result<W> {
        self.encoder.write_all(&self.block)?;
        self.encoder.finish()
    }
}

impl<W: Write> Write for GzipWriter<W> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let count = bytes.len().min(BLOCK - self.block.len());
        self.block.extend_from_slice(&bytes[..count]);
        if self.block.len() == BLOCK {
            self.encoder.write_all(&self.block)?;
            self.block.clear();
        }
        Ok(count)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
