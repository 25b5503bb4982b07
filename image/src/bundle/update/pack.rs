//! The files that a site lacks, as pieces of the delta copy.
//!
//! A pack is a run of pieces: the lengths of its spans and of its body, in 4 bytes each with
//! the lowest first, then the spans in postcard, then the body.

use std::collections::HashMap;
use std::fs::File;
use std::io::{self, BufRead, Write};
use std::path::PathBuf;

use tempfile::TempDir;

use super::recipe::{array, copy_exactly};
use crate::delta::{MAX_PIECE, Mapped, Span, Unpacked};
use crate::report::Task;
use crate::{Context, Digest, Error, Result, Store, Tree, TreeFile, TreeReader};

const UNWRITABLE: &str = "cannot write to the store's scratch space";

pub(super) fn write_piece(
    spans: &[(Digest, Span)],
    body: &[u8],
    out: &mut impl Write,
) -> Result<()> {
    let spans = postcard::to_stdvec(spans).context("cannot write a piece")?;
    let lengths = [spans.len(), body.len()].map(|length| (length as u32).to_le_bytes());
    Ok([lengths.as_flattened(), &spans, body].iter().try_for_each(|part| out.write_all(part))?)
}

/// File contents by digest: those of the old images, and those that a pack has brought.
/// The latter are unchecked; the digest of the layer that they go into vouches for them.
pub(super) struct Contents<'a> {
    old: HashMap<Digest, &'a TreeFile>,
    reader: TreeReader<'a>,
    folder: TempDir,
}

impl<'a> Contents<'a> {
    pub(super) fn new(store: &Store, old: &'a Tree) -> Result<Self> {
        let (reader, folder) = (old.reader(), store.scratch_folder()?);
        Ok(Self { old: old.files().map(|(_, file)| (file.digest, file)).collect(), reader, folder })
    }

    fn path(&self, file: Digest) -> PathBuf {
        self.folder.path().join(file.hex())
    }

    /// Takes in a pack that gives at most `room` bytes.
    pub(super) fn unpack(
        &mut self,
        mut pack: impl BufRead,
        mut room: u64,
        task: &Task,
    ) -> Result<()> {
        let damaged = || Error::damaged("a piece of the update is malformed");
        while !pack.fill_buf()?.is_empty() {
            let lengths = [array(&mut pack)?, array(&mut pack)?].map(u32::from_le_bytes);
            let [spans, body] = lengths.map(|length| {
                let (mut bytes, fits) = (Vec::new(), length as usize <= 4 * MAX_PIECE);
                fits.then_some(()).ok_or_else(damaged)?;
                copy_exactly(&mut pack, length.into(), &mut bytes).map(|()| bytes)
            });
            let spans: Vec<(Digest, Span)> =
                postcard::from_bytes(&spans?).map_err(|_| damaged())?;
            let piece = Unpacked::new(&body?)?;
            let sources = piece.sources().iter().map(|source| self.map(*source));
            let sources = sources.collect::<Result<Vec<Mapped>>>()?;
            let content = piece
                .content(&spans.iter().map(|(_, span)| *span).collect::<Vec<_>>(), &sources)?;
            room = room.checked_sub(content.len() as u64).ok_or_else(damaged)?;

            let mut rest = content.as_slice();
            for (file, span) in spans {
                let part = rest.split_off(..span.size as usize).ok_or_else(damaged)?;
                // The site may have it after all, in an image that the update builds on for more.
                if self.old.contains_key(&file) {
                    continue;
                }
                let file = File::options().append(true).create(true).open(self.path(file));
                file.and_then(|mut file| file.write_all(part)).context(UNWRITABLE)?;
            }
            task.advance(content.len() as u64);
        }
        Ok(())
    }

    fn map(&mut self, file: Digest) -> Result<Mapped> {
        let path = self.path(file);
        if !path.exists() {
            let mut copy =
                io::BufWriter::with_capacity(1 << 18, File::create(&path).context(UNWRITABLE)?);
            if let Some(old) = self.old.get(&file) {
                io::copy(&mut self.reader.open(old), &mut copy)?;
            }
            copy.flush().context(UNWRITABLE)?;
        }
        Ok(Mapped::new(&File::open(path)?)?)
    }

    pub(super) fn write(&mut self, file: Digest, size: u64, out: &mut impl Write) -> Result<()> {
        match (self.old.get(&file), File::open(self.path(file))) {
            (Some(old), _) => copy_exactly(self.reader.open(old), size, out),
            (None, Ok(brought)) => copy_exactly(brought, size, out),
            (None, Err(error)) if error.kind() == io::ErrorKind::NotFound => {
                Err(Error::damaged(format!("the update lacks the file {file}")))
            }
            (None, Err(error)) => Err(error.into()),
        }
    }
}
