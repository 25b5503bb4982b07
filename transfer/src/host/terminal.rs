//! Two outputs over a terminal, which has one.

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use sealift_image::{Context, Error, Result};

use super::command::{Command, Stream};

/// More than `terminal.sh` puts in one piece.
const MAX_PIECE: usize = 1 << 16;

/// Without a mark standard error is dropped, since it would garble a protocol.
pub(super) fn wrap(script: &str, mark: Option<&str>) -> Command {
    Command::script(include_str!("terminal.sh")).args([script, mark.unwrap_or_default()])
}

/// Separates what `terminal.sh` has merged.
pub(super) struct Splitter<'a> {
    mark: &'a [u8],
    /// What may be the start of a piece of standard error.
    held: Vec<u8>,
}

impl<'a> Splitter<'a> {
    pub(super) fn new(mark: &'a str) -> Self {
        Self { mark: mark.as_bytes(), held: Vec::new() }
    }

    pub(super) fn feed(
        &mut self,
        bytes: &[u8],
        sink: &mut impl FnMut(Stream, &[u8]) -> Result<()>,
    ) -> Result<()> {
        self.held.extend_from_slice(bytes);
        loop {
            let may_be_mark =
                |at: &usize| self.held[*at..].iter().zip(self.mark).all(|(a, b)| a == b);
            let plain = (0..self.held.len()).find(may_be_mark).unwrap_or(self.held.len());
            sink(Stream::Stdout, &self.held[..plain])?;
            self.held.drain(..plain);
            let piece = self.held.get(self.mark.len()..).unwrap_or_default();
            let Some(end) = piece.iter().position(|&byte| byte == b'.') else {
                return match piece.len() {
                    ..=MAX_PIECE => Ok(()),
                    _ => Err(Error::failed("the terminal garbles the output")),
                };
            };
            let text: Vec<u8> =
                piece[..end].iter().copied().filter(|&byte| byte != b'\n').collect();
            sink(
                Stream::Stderr,
                &STANDARD.decode(text).context("the terminal garbles the output")?,
            )?;
            self.held.drain(..=self.mark.len() + end);
        }
    }

    /// The end of standard output, if it looked like the start of a mark.
    pub(super) fn rest(&self) -> &[u8] {
        &self.held
    }
}
