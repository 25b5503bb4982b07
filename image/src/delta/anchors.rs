//! Places from which to look for a match.
//!
//! Anchors are the places where the content's own hash says so, and so fall on the same places
//! in alike files. A table remembers where each was last seen.

use super::references::Kind;
use super::skeleton::Skeleton;

pub(super) const MIX: [u64; 2] = [0x9E37_79B1_85EB_CA87, 0xC2B2_AE3D_27D4_EB4F];
/// With two ways, 80 MiB, which remembers the anchors of about 500 MB of distinct content.
const TABLE_BITS: u32 = 23;

#[derive(Debug, Clone, Copy)]
pub(super) struct Anchor {
    pub(super) at: u32,
    hash: u32,
}

pub(super) fn long(bytes: &[u8], at: usize) -> u64 {
    bytes[at..].first_chunk().map_or(0, |eight| u64::from_le_bytes(*eight))
}

/// From a sparseness of 5 on, the sparser anchors are among the denser ones.
#[inline(always)]
fn is_anchor(hash: u64, sparseness: u32) -> bool {
    hash >> (64 - sparseness) == 1 << sparseness.saturating_sub(5)
}

/// In order. One place in two to the power of `sparseness` is an anchor.
pub(super) fn find(skeleton: &Skeleton, sparseness: u32) -> Vec<Anchor> {
    let mut anchors: Vec<Anchor> = Vec::with_capacity(skeleton.bytes.len() >> (sparseness - 1));
    for (kind, range) in skeleton.runs() {
        let add = |at: usize, hash: u64| {
            let hash = (hash.wrapping_mul(MIX[1]) >> 32) as u32;
            if anchors.last().is_none_or(|last| last.hash != hash) {
                anchors.push(Anchor { at: (range.start + at) as u32, hash });
            }
        };
        match kind {
            Kind::Table => in_table(&skeleton.bytes[range.clone()], sparseness, add),
            _ => in_bytes(&skeleton.bytes[range.start..], range.len(), sparseness, add),
        }
    }
    anchors
}

/// Among the first `size` bytes. An anchor stands for the 32 bytes that follow it.
fn in_bytes(bytes: &[u8], size: usize, sparseness: u32, mut add: impl FnMut(usize, u64)) {
    const BLOCK: usize = 256;

    for start in (0..size).step_by(BLOCK) {
        let Some(block) = bytes[start..].first_chunk::<{ BLOCK + 32 }>() else { return };
        // Without a branch, since it could never be predicted.
        let (mut found, mut count) = ([0u8; BLOCK], 0usize);
        for at in 0..BLOCK {
            found[count % BLOCK] = at as u8;
            count += usize::from(is_anchor(long(block, at).wrapping_mul(MIX[0]), sparseness));
        }
        for &at in &found[..count] {
            let at = usize::from(at);
            let mix = |hash: u64, at| hash.wrapping_mul(MIX[1]).rotate_left(31) ^ long(block, at);
            add(start + at, mix(mix(mix(long(block, at), at + 8), at + 16), at + 24));
        }
    }
}

/// A table's rows are much alike, so an anchor stands for the last 16 words, or the last 256.
fn in_table(bytes: &[u8], sparseness: u32, mut add: impl FnMut(usize, u64)) {
    const WIDE: usize = 256;

    let words = bytes.as_chunks::<4>().0;
    let mixed = |at: usize| {
        let product = (u64::from(u32::from_le_bytes(words[at])) + 1).wrapping_mul(MIX[0]);
        product ^ product >> 29
    };
    let (mut narrow, mut wide, leaving) = (0u64, 0u64, MIX[1].wrapping_pow(WIDE as u32));
    for at in 1..words.len() {
        let oldest = if at > WIDE { mixed(at - WIDE).wrapping_mul(leaving) } else { 0 };
        narrow = (narrow << 4).wrapping_add(mixed(at));
        wide = wide.wrapping_mul(MIX[1]).wrapping_add(mixed(at).wrapping_sub(oldest));
        if is_anchor(narrow.wrapping_mul(MIX[0]), sparseness) {
            add(4 * (at - 1), narrow);
        } else if is_anchor(wide, sparseness) {
            add(4 * (at - 1), wide);
        }
    }
}

/// Where in the corpus each anchor was seen the last few times, and the rest of its hash, which
/// spares a look at the corpus for nearly all that only share a slot.
pub(super) struct Table {
    entries: Vec<[u8; 5]>,
    ways: usize,
}

impl Table {
    pub(super) fn new(ways: usize) -> Self {
        Self { entries: vec![[0; 5]; ways << TABLE_BITS], ways }
    }

    /// Adds the anchors of content that lies at `position`. Gives for each as many earlier
    /// places as the table has ways, of which `u32::MAX` stands for none.
    pub(super) fn exchange(&mut self, anchors: &[Anchor], position: usize) -> Vec<u32> {
        let ways = self.ways;
        let slot = |anchor: &Anchor| (anchor.hash >> (32 - TABLE_BITS)) as usize * ways;
        let mut links = Vec::with_capacity(anchors.len() * ways);
        for batch in anchors.chunks(64) {
            // So that the waits for memory overlap.
            std::hint::black_box(batch.iter().fold(0, |all, it| all ^ self.entries[slot(it)][0]));
            for anchor in batch {
                let [a, b, c, d] = (position as u32 + anchor.at).to_le_bytes();
                let mut moving = [anchor.hash as u8, a, b, c, d];
                for entry in &mut self.entries[slot(anchor)..][..ways] {
                    std::mem::swap(entry, &mut moving);
                    let [tag, place @ ..] = moving;
                    links.push(if tag == anchor.hash as u8 {
                        u32::from_le_bytes(place)
                    } else {
                        u32::MAX
                    });
                }
            }
        }
        links
    }
}
