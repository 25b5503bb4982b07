//! The bytes that stand for a piece: a layer's zstd frame as it is, or a patch.
//!
//! [`super::relocated`] describes the patches that know binaries. A plain patch is the byte 1,
//! then in postcard the digests of its sources, then four zstd frames, each after its length:
//!
//! - steps: so many literal bytes, then so many from this place in that source;
//! - gaps and shifts: after so many copied bytes, add this to the next four. A rebuilt program
//!   is mostly the old one with its addresses moved, and they move by few distinct amounts;
//! - literals.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::compare::common_prefix;
use super::relocated;
use crate::layer::{Frame, LayerReader};
use crate::{Context, Digest, Error, Result};

/// The most content in one piece.
pub const MAX_PIECE: usize = 8 << 20;
const PATCH: u8 = 1;
const RELOCATED: u8 = 2;
/// How a zstd frame starts.
const STORED: u8 = 0x28;

/// A part of a file that a piece carries.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct Span {
    /// Where it starts in its file.
    pub offset: u64,
    pub size: u32,
    /// How much of the layer's frame lies between the span before it and this one.
    pub skip: u32,
}

/// The bytes that stand for a piece.
pub enum Body {
    /// A frame that can go out as it is stored.
    Frame(Arc<LayerReader>, Frame),
    Made(Vec<u8>),
}

impl Body {
    pub fn into_bytes(self) -> Result<Vec<u8>> {
        match self {
            Self::Frame(layer, frame) => layer.compressed(&frame),
            Self::Made(bytes) => Ok(bytes),
        }
    }
}

/// A run of a piece's content that is taken from a file.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) struct Reuse {
    /// Where it starts in the piece's content.
    pub(super) at: usize,
    pub(super) size: usize,
    pub(super) source: Digest,
    pub(super) offset: u64,
}

#[derive(Default)]
pub(super) struct PatchWriter {
    sources: Vec<Digest>,
    /// For each source, how far its last copy lay from its place in the content.
    alignments: Vec<i64>,
    steps: Vec<u8>,
    gaps: Vec<u8>,
    shifts: Vec<u8>,
    literals: Vec<u8>,
    /// How much content is accounted for.
    done: usize,
    /// Copied bytes since the last shift.
    gap: usize,
}

impl PatchWriter {
    /// Takes all of `content` up to `reuse` as it is, and then the source's bytes. If those
    /// are only similar, they are given as `basis`.
    pub(super) fn reuse(&mut self, content: &[u8], reuse: Reuse, basis: Option<&[u8]>) {
        let Reuse { at, size, source, offset } = reuse;
        if at > self.done {
            self.literals.extend_from_slice(&content[self.done..at]);
        }
        let which = self.sources.iter().position(|known| *known == source).unwrap_or_else(|| {
            self.sources.push(source);
            self.alignments.push(0);
            self.sources.len() - 1
        });
        let alignment = offset as i64 - at as i64;
        let moved = alignment - std::mem::replace(&mut self.alignments[which], alignment);
        let moved = ((moved << 1) ^ (moved >> 63)) as u64;
        for number in [(at - self.done) as u64, size as u64, which as u64, moved] {
            put(&mut self.steps, number);
        }
        self.done = at + size;
        let Some(mut old) = basis else {
            self.gap += size;
            return;
        };
        let mut new = &content[at..self.done];
        loop {
            let same = common_prefix(new, old);
            self.gap += same;
            if same == new.len() {
                return;
            }
            let end = new.len().min(same + 4);
            put(&mut self.gaps, std::mem::take(&mut self.gap) as u64);
            let shift = word(&new[same..end]).wrapping_sub(word(&old[same..end]));
            self.shifts.extend(shift.to_le_bytes());
            (new, old) = (&new[end..], &old[end..]);
        }
    }

    /// Takes the rest of `content` as it is.
    pub(super) fn finish(mut self, content: &[u8], level: i32) -> Result<Vec<u8>> {
        self.literals.extend_from_slice(content.get(self.done..).unwrap_or_default());
        join(PATCH, &self.sources, &[self.steps, self.gaps, self.shifts, self.literals], level)
    }
}

pub(super) fn relocated(
    patch: &relocated::Patch,
    sources: &[Digest],
    level: i32,
) -> Result<Vec<u8>> {
    let mut body = join(RELOCATED, sources, &patch.literals, level)?;
    put(&mut body, patch.coded.len() as u64);
    body.extend(&patch.coded);
    Ok(body)
}

fn join(format: u8, sources: &[Digest], parts: &[Vec<u8>; 4], level: i32) -> Result<Vec<u8>> {
    let mut body = postcard::to_extend(sources, vec![format]).context("cannot write a patch")?;
    let mut compressor = zstd::bulk::Compressor::new(level)?;
    compressor.set_parameter(zstd::zstd_safe::CParameter::WindowLog(MAX_PIECE.ilog2()))?;
    for part in parts {
        let frame = if part.is_empty() { Vec::new() } else { compressor.compress(part)? };
        put(&mut body, frame.len() as u64);
        body.extend(frame);
    }
    Ok(body)
}

/// A piece's body, decompressed.
pub struct Unpacked(Kind);

enum Kind {
    Stored(Vec<u8>),
    Patch { sources: Vec<Digest>, parts: [Vec<u8>; 4] },
    Relocated { sources: Vec<Digest>, patch: relocated::Patch },
}

fn damaged() -> Error {
    Error::damaged("a piece of the copy is damaged")
}

impl Unpacked {
    pub fn new(body: &[u8]) -> Result<Self> {
        match body {
            [STORED, ..] => decompress(body).map(Kind::Stored).map(Self),
            [format @ (PATCH | RELOCATED), rest @ ..] => {
                let (sources, mut rest) = postcard::take_from_bytes(rest).map_err(|_| damaged())?;
                let mut part = || {
                    let length = take(&mut rest).and_then(|length| usize::try_from(length).ok());
                    length.and_then(|length| rest.split_off(..length)).ok_or_else(damaged)
                };
                let mut frame = || decompress(part()?);
                let parts = [frame()?, frame()?, frame()?, frame()?];
                if *format == PATCH {
                    return Ok(Self(Kind::Patch { sources, parts }));
                }
                let patch = relocated::Patch { literals: parts, coded: part()?.into() };
                Ok(Self(Kind::Relocated { sources, patch }))
            }
            _ => Err(damaged()),
        }
    }

    /// The files that the piece copies from. One may be a file that earlier pieces have begun.
    pub fn sources(&self) -> &[Digest] {
        match &self.0 {
            Kind::Stored(_) => &[],
            Kind::Patch { sources, .. } | Kind::Relocated { sources, .. } => sources,
        }
    }

    /// The content of `spans`, one after the other. `sources` holds the content of each of
    /// [`Unpacked::sources`], as far as it is there.
    pub fn content(self, spans: &[Span], sources: &[impl AsRef<[u8]>]) -> Result<Vec<u8>> {
        let size = spans.iter().fold(0, |sum: usize, span| sum.saturating_add(span.size as usize));
        let content = match self.0 {
            _ if size > MAX_PIECE => None,
            Kind::Stored(mut frame) => gather(&mut frame, spans.iter().copied()).map(|()| frame),
            Kind::Patch { parts, .. } => apply(parts, size, sources),
            Kind::Relocated { patch, .. } => patch.apply(size, sources),
        };
        content.filter(|content| content.len() == size).ok_or_else(damaged)
    }
}

/// Leaves of a frame only the spans.
pub(super) fn gather(frame: &mut Vec<u8>, spans: impl Iterator<Item = Span>) -> Option<()> {
    let (mut from, mut to) = (0usize, 0);
    for Span { size, skip, .. } in spans {
        let start = from.checked_add(skip as usize)?;
        from = start.checked_add(size as usize).filter(|&end| end <= frame.len())?;
        if start != to {
            frame.copy_within(start..from, to);
        }
        to += size as usize;
    }
    frame.truncate(to);
    Some(())
}

fn apply(parts: [Vec<u8>; 4], size: usize, sources: &[impl AsRef<[u8]>]) -> Option<Vec<u8>> {
    let [steps, gaps, shifts, literals] = parts;
    if steps.is_empty() {
        return Some(literals);
    }
    let (mut steps, mut gaps, mut literals) = (&steps[..], &gaps[..], &literals[..]);
    let mut shifts = shifts.as_chunks::<4>().0.iter();
    let mut alignments = vec![0i64; sources.len()];
    let mut content = Vec::with_capacity(size);
    let mut gap = take(&mut gaps).unwrap_or(u64::MAX);
    while !steps.is_empty() {
        let mut count = || usize::try_from(take(&mut steps)?).ok();
        let (plain, copied, which, moved) = (count()?, count()?, count()?, take(&mut steps)?);
        content.len().checked_add(plain)?.checked_add(copied).filter(|&end| end <= size)?;
        content.extend_from_slice(literals.split_off(..plain)?);
        let (mut at, alignment) = (content.len(), alignments.get_mut(which)?);
        *alignment = alignment.checked_add((moved >> 1) as i64 ^ -((moved & 1) as i64))?;
        let offset = usize::try_from(alignment.checked_add(at as i64)?).ok()?;
        content.extend_from_slice(sources[which].as_ref().get(offset..)?.get(..copied)?);
        while gap < (content.len() - at) as u64 {
            at += gap as usize;
            let end = content.len().min(at + 4);
            let shifted = word(&content[at..end]).wrapping_add(u32::from_le_bytes(*shifts.next()?));
            match content[at..].first_chunk_mut() {
                Some(four) => *four = shifted.to_le_bytes(),
                None => content[at..].copy_from_slice(&shifted.to_le_bytes()[..end - at]),
            }
            (at, gap) = (end, take(&mut gaps).unwrap_or(u64::MAX));
        }
        gap -= (content.len() - at) as u64;
    }
    content.extend_from_slice(literals);
    Some(content)
}

fn decompress(frame: &[u8]) -> Result<Vec<u8>> {
    if frame.is_empty() {
        return Ok(Vec::new());
    }
    let stated = zstd::zstd_safe::get_frame_content_size(frame).map_err(|_| damaged())?;
    let room = stated.unwrap_or(u64::MAX).min(2 * MAX_PIECE as u64);
    zstd::bulk::decompress(frame, room as usize).map_err(|_| damaged())
}

/// Up to four bytes, as a little-endian number.
fn word(bytes: &[u8]) -> u32 {
    match bytes.first_chunk() {
        Some(four) => u32::from_le_bytes(*four),
        None => bytes.iter().rev().fold(0, |word, &byte| word << 8 | u32::from(byte)),
    }
}

/// Seven bits to a byte, the lowest first.
fn put(bytes: &mut Vec<u8>, mut number: u64) {
    while number >= 0x80 {
        bytes.push(number as u8 | 0x80);
        number >>= 7;
    }
    bytes.push(number as u8);
}

fn take(bytes: &mut &[u8]) -> Option<u64> {
    let (mut number, mut shift) = (0, 0);
    loop {
        let byte = *bytes.split_off_first()?;
        number |= u64::from(byte & 0x7f).checked_shl(shift)?;
        if byte < 0x80 {
            return Some(number);
        }
        shift += 7;
    }
}
