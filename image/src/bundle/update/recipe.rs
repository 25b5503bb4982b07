//! A layer's uncompressed content, with each file's content replaced by its digest.
//!
//! A recipe is a run of steps: a length and so many literal bytes, then a file's size and, unless
//! that is 0, which ends the recipe, its digest. Numbers have 8 bytes, the lowest first. Headers
//! and the index are literal, so the layer comes out the same whichever sealift wrote it.

use std::io::{self, Read, Write};

use crate::layer::{Entry, HeldFrame, Layer, LayerReader};
use crate::source::MAX_BLOB;
use crate::{Digest, Error, Result, Store};

/// How much of the old layers' recipes the new ones are compressed against.
const MAX_CONTEXT: usize = 16 << 20;
pub(super) const WINDOW_LOG: u32 = 25;

pub(super) fn write(store: &Store, layer: &Layer, out: &mut impl Write) -> Result<()> {
    let (reader, entries) = LayerReader::open(store, layer)?;
    let files = entries.into_iter().filter_map(|entry| match entry {
        Entry::File { content, .. } if content.size > 0 => Some(content),
        _ => None,
    });
    let mut files: Vec<_> = files.map(|file| (file.offset, file.size, Some(file.digest))).collect();
    files.sort();
    // A hard link is the same content again.
    files.dedup();
    files.push((reader.size(), 0, None));
    let (mut at, mut held) = (0, HeldFrame::default());
    for (offset, size, digest) in files {
        let literal =
            offset.checked_sub(at).ok_or_else(|| Error::damaged("a layer's files overlap"))?;
        out.write_all(&literal.to_le_bytes())?;
        copy_exactly(reader.read_from(at, &mut held), literal, out)?;
        out.write_all(&size.to_le_bytes())?;
        digest.iter().try_for_each(|digest| out.write_all(digest.as_bytes()))?;
        at = offset + size;
    }
    Ok(())
}

/// The first 16 MiB of the recipes of `layers`.
pub(super) fn context<'a>(
    store: &Store,
    layers: impl IntoIterator<Item = &'a Layer>,
) -> Result<Vec<u8>> {
    struct Capped(Vec<u8>);
    impl Write for Capped {
        fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
            self.0.extend_from_slice(&bytes[..bytes.len().min(MAX_CONTEXT - self.0.len())]);
            Ok(bytes.len())
        }

        fn flush(&mut self) -> io::Result<()> {
            Ok(())
        }
    }
    let mut context = Capped(Vec::new());
    layers.into_iter().try_for_each(|layer| write(store, layer, &mut context))?;
    Ok(context.0)
}

/// Reads one recipe and writes its layer. `file` writes the content with a digest and a size.
pub(super) fn follow<W: Write>(
    recipe: &mut impl Read,
    out: &mut W,
    mut file: impl FnMut(Digest, u64, &mut W) -> Result<()>,
) -> Result<()> {
    let mut room = MAX_BLOB;
    let mut length = |recipe: &mut _| {
        let length = u64::from_le_bytes(array(recipe)?);
        room = room
            .checked_sub(length)
            .ok_or_else(|| Error::damaged("a layer is larger than the limit"))?;
        Ok::<_, Error>(length)
    };
    loop {
        let literal = length(recipe)?;
        copy_exactly(&mut *recipe, literal, out)?;
        match length(recipe)? {
            0 => return Ok(()),
            size => file(array(recipe)?.into(), size, out)?,
        }
    }
}

pub(super) fn array<const N: usize>(from: &mut impl Read) -> Result<[u8; N]> {
    let mut bytes = [0; N];
    copy_exactly(from, N as u64, &mut &mut bytes[..]).map(|()| bytes)
}

pub(super) fn copy_exactly(from: impl Read, size: u64, to: &mut impl Write) -> Result<()> {
    if io::copy(&mut from.take(size), to)? < size {
        return Err(Error::damaged("a part of the update ends early"));
    }
    Ok(())
}
