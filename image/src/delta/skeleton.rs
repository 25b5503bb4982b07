//! Content without what changes when a binary is linked again. Matches are looked for in this.

use std::ops::Range;

use super::references::{self, ADDRESSES, Form, Kind};

/// Content is classified in blocks of this size.
const BLOCK: usize = 4 << 10;

pub(super) struct Skeleton {
    pub(super) bytes: Vec<u8>,
    kinds: Vec<Kind>,
}

impl Skeleton {
    pub(super) fn of(content: &[u8]) -> Self {
        let kinds = content.chunks(BLOCK).map(classify).collect();
        let mut skeleton = Self { bytes: content.to_vec(), kinds };
        for (kind, range) in skeleton.runs().collect::<Vec<_>>() {
            let (from, to) = (&content[range.clone()], &mut skeleton.bytes[range]);
            match kind {
                Kind::Table => keep_distances(from, to),
                kind => references::each(kind, from, 0, |form, at| {
                    let here = if form == Form::Page { at & !0xfff } else { at };
                    form.write(to, at, 0, here as u32);
                }),
            }
        }
        skeleton
    }

    pub(super) fn kind_at(&self, at: usize) -> Kind {
        self.kinds[at / BLOCK]
    }

    /// The longest runs of one kind.
    pub(super) fn runs(&self) -> impl Iterator<Item = (Kind, Range<usize>)> {
        self.kinds.chunk_by(PartialEq::eq).scan(0, |end, run| {
            let start = std::mem::replace(end, self.bytes.len().min(*end + run.len() * BLOCK));
            Some((run[0], start..*end))
        })
    }
}

/// By how common the commonest instructions are, in sums that compile to vector instructions.
fn classify(block: &[u8]) -> Kind {
    let count = |mask: u8, value: u8| {
        usize::from(block.iter().map(|&byte| u16::from(byte & mask == value)).sum::<u16>())
    };
    let (prefixes, moves) = (count(0xfa, 0x48), count(0xfd, 0x89));
    if prefixes.min(moves) > block.len() / 64 && prefixes + moves > block.len() / 16 {
        return Kind::Amd64;
    }
    let words = block.as_chunks::<4>().0;
    let [mut small, mut smaller, mut accesses, mut branches_and_sums] = [0u32; 4];
    for word in words {
        let top = u32::from_le_bytes(*word) >> 24;
        small += u32::from(top < ADDRESSES.end >> 24);
        smaller += u32::from(top == 0);
        accesses += u32::from((top & 0xbf == 0xb9) | (top & 0xfc == 0xa8));
        branches_and_sums += u32::from((top & 0x7c == 0x14) | (top == 0x91));
    }
    let is_over = |count: u32, percent: usize| count as usize * 100 > words.len() * percent;
    if is_over(small, 62) && is_over(smaller, 40) {
        Kind::Table
    } else if is_over(accesses, 15) && is_over(branches_and_sums, 8) {
        Kind::Arm64
    } else {
        Kind::Plain
    }
}

/// Replaces each address by its distance from a near one shortly before, or else by 0.
/// It looks one row back in tables of 1, 2, 4 and 6 words.
fn keep_distances(from: &[u8], to: &mut [u8]) {
    let (from, to) = (from.as_chunks::<4>().0, to.as_chunks_mut::<4>().0);
    for (to, row) in to.iter_mut().skip(6).zip(from.windows(7)) {
        let word = u32::from_le_bytes(row[6]);
        let near = |back: usize, otherwise: u32| {
            let distance = word.wrapping_sub(u32::from_le_bytes(row[6 - back]));
            if distance < ADDRESSES.start { distance } else { otherwise }
        };
        let distance = near(1, near(2, near(4, near(6, 0))));
        *to = if ADDRESSES.contains(&word) { distance } else { word }.to_le_bytes();
    }
}
