//! Finding the runs of new content that are nearly the same as runs of the corpus.
//!
//! Anchors are the places where the content's own hash says so, and so fall on the same
//! places in alike files. A table remembers where each was last seen. From an anchor that two
//! sides share, a match grows both ways for as long as what it saves outweighs the words that
//! it must correct.

use std::collections::HashSet;

use super::body::{PatchWriter, Reuse, common_prefix};
use super::corpus::{Layout, Mapped};

/// One place in two to the power of this is an anchor.
const SPARSENESS: u32 = 5;
/// What a corrected word and a new match cost, in bytes of content left to zstd. They are
/// the best that were found for Go programs.
const SHIFT_COST: isize = 13;
const STEP_COST: isize = 32;
/// A match stops growing when it has lost this much since its best.
const PATIENCE: isize = 48;
/// 80 MiB, which remembers the anchors of about 500 MB of distinct content.
const TABLE_BITS: u32 = 24;
/// The kernel maps 64 KiB around each byte that is read. So many such blocks may stay mapped.
const MAX_VISITED: usize = 128;
const MIX: [u64; 2] = [0x9E37_79B1_85EB_CA87, 0xC2B2_AE3D_27D4_EB4F];

#[derive(Debug, Clone, Copy, Default)]
pub(super) struct Anchor {
    at: u32,
    /// Its hash, until [`Table::exchange`] makes it the place where it was seen before.
    link: u32,
}

fn long(bytes: &[u8], at: usize) -> u64 {
    bytes[at..].first_chunk().map_or(0, |eight| u64::from_le_bytes(*eight))
}

pub(super) fn anchors(content: &[u8]) -> Vec<Anchor> {
    const BLOCK: usize = 256;

    let mut anchors: Vec<Anchor> = Vec::with_capacity(content.len() >> (SPARSENESS - 1));
    let mut start = 0;
    while let Some(block) = content[start..].first_chunk::<{ BLOCK + 32 }>() {
        // Without a branch, since it could never be predicted.
        let (mut found, mut count) = ([0u8; BLOCK], 0usize);
        for at in 0..BLOCK {
            found[count % BLOCK] = at as u8;
            count += usize::from(long(block, at).wrapping_mul(MIX[0]) >> (64 - SPARSENESS) == 1);
        }
        for &at in &found[..count] {
            let at = usize::from(at);
            let mix = |hash: u64, at| hash.wrapping_mul(MIX[1]).rotate_left(31) ^ long(block, at);
            let hash = mix(mix(long(block, at), at + 8), at + 16);
            let link = (hash.wrapping_mul(MIX[1]) >> 32) as u32;
            if anchors.last().is_none_or(|last| last.link != link) {
                anchors.push(Anchor { at: (start + at) as u32, link });
            }
        }
        start += BLOCK;
    }
    anchors
}

/// Where in the corpus each anchor was last seen, and the rest of its hash, which spares
/// a look at the corpus for nearly all that only share a slot.
pub(super) struct Table(Vec<[u8; 5]>);

impl Table {
    pub(super) fn new() -> Self {
        Self(vec![[0; 5]; 1 << TABLE_BITS])
    }

    /// Links the anchors of content that lies at `position` to earlier ones, and takes their place.
    pub(super) fn exchange(&mut self, anchors: &mut [Anchor], position: usize) {
        let slot = |anchor: &Anchor| (anchor.link >> (32 - TABLE_BITS)) as usize;
        let earlier: Vec<_> = anchors.iter().map(|anchor| self.0[slot(anchor)]).collect();
        for (anchor, [tag, earlier @ ..]) in anchors.iter_mut().zip(earlier) {
            let [a, b, c, d] = (position as u32 + anchor.at).to_le_bytes();
            self.0[slot(anchor)] = [anchor.link as u8, a, b, c, d];
            anchor.link =
                if tag == anchor.link as u8 { u32::from_le_bytes(earlier) } else { u32::MAX };
        }
    }
}

fn common_suffix(a: &[u8], b: &[u8]) -> usize {
    a.iter().rev().zip(b.iter().rev()).take_while(|(a, b)| a == b).count()
}

/// The length at which a match gains most, and that gain. `run` gives the number of equal
/// bytes from some distance on.
fn grow(limit: usize, run: impl Fn(usize) -> usize) -> (usize, isize) {
    let (mut length, mut gain, mut best) = (0, 0, (0, 0));

    while length < limit && gain > best.1 - PATIENCE {
        let same = run(length);
        gain += same as isize;
        if gain > best.1 {
            best = (length + same, gain);
        }
        length += same + 4;
        gain += 4 - SHIFT_COST;
    }
    best
}

pub(super) struct Matcher<'a> {
    pub(super) content: &'a [u8],
    pub(super) anchors: &'a [Anchor],
    pub(super) corpus: &'a Mapped,
    pub(super) layout: &'a Layout,
}

impl Matcher<'_> {
    /// Adds to `patch` the matches that lie between `done` and `end` of the content.
    pub(super) fn search(&self, mut done: usize, end: usize, patch: &mut PatchWriter) {
        let (content, corpus) = (self.content, self.corpus.as_ref());
        let mut visited = HashSet::new();
        let first = self.anchors.partition_point(|anchor| (anchor.at as usize) < done);
        // After an insertion or a change, the last match often carries on.
        let mut last = None;
        for anchor in self.anchors[first..].iter().take_while(|it| it.at as usize + 8 <= end) {
            let at = anchor.at as usize;
            if at < done {
                continue;
            }
            if anchor.link != u32::MAX
                && visited.insert(anchor.link >> 16)
                && visited.len() > MAX_VISITED
            {
                self.corpus.release();
                visited.clear();
            }
            let carried_on = last.and_then(|distance| at.checked_add_signed(distance));
            let tries = carried_on.into_iter().chain([anchor.link as usize]);
            let fitting = tries.filter(|&there| {
                there + 8 <= corpus.len() && long(corpus, there) == long(content, at)
            });
            let grown = fitting.filter_map(|there| {
                let segment = self.layout.find(there)?;
                let (new, old) = (&content[at..end], &corpus[there..segment.end]);
                let ahead =
                    grow(new.len().min(old.len()), |far| common_prefix(&new[far..], &old[far..]));
                let (new, old) = (&content[done..at], &corpus[segment.start..there]);
                let behind = grow(new.len().min(old.len()), |far| {
                    common_suffix(&new[..new.len() - far], &old[..old.len() - far])
                });
                Some((
                    ahead.1 + behind.1,
                    at - behind.0,
                    there - behind.0,
                    ahead.0 + behind.0,
                    segment,
                ))
            });
            let Some((gain, at, there, size, segment)) = grown.max_by_key(|it| it.0) else {
                continue;
            };
            if gain >= STEP_COST {
                let offset = segment.offset + (there - segment.start) as u64;
                patch.reuse(
                    content,
                    Reuse { at, size, source: segment.file, offset },
                    Some(&corpus[there..there + size]),
                );
                done = at + size;
                last = Some(there as isize - at as isize);
            }
        }
    }
}
