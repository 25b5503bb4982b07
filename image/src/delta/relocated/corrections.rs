//! The bytes of a copy that are still wrong when its addresses have been moved.

use super::coder::{Coder, Numbers, Probability};
use crate::delta::compare::common_prefix;
use crate::delta::references::Kind;

/// Most arrays are by how far the last correction lay from the one before it.
#[derive(Clone)]
struct Model {
    has_more: [[Probability; 16]; 4],
    gaps: [Numbers; 4],
    as_remembered: [Probability; 4],
    as_last: [Probability; 4],
    /// By the byte before: what is added to a lone byte, and what replaces one in a run.
    added: Vec<[Probability; 256]>,
    replaced: Vec<[Probability; 256]>,
}

pub(super) struct Corrections {
    /// For each kind.
    model: Vec<Model>,
    /// What a byte last became, by its value and that of the byte before it.
    remembered: Vec<u8>,
}

const FIRST: usize = 3;

impl Corrections {
    pub(super) fn new() -> Self {
        let bytes = vec![[Probability::default(); 256]; 256];
        let (has_more, gaps, as_remembered, as_last) = Default::default();
        let model =
            Model { has_more, gaps, as_remembered, as_last, added: bytes.clone(), replaced: bytes };
        Self { model: vec![model; 4], remembered: vec![0; 1 << 16] }
    }

    /// Turns `made` into `new`, which a decoder does not have. `None` if the patch is damaged.
    pub(super) fn code(
        &mut self,
        coder: &mut impl Coder,
        kind: Kind,
        made: &mut [u8],
        new: Option<&[u8]>,
    ) -> Option<()> {
        let model = &mut self.model[kind as usize];
        let (mut at, mut spacing, mut last_added) = (0, FIRST, 0u8);
        while at < made.len() {
            let left = made.len() - at;
            let gap = new.map_or(0, |new| common_prefix(&new[at..], &made[at..]));
            if !coder.bit(&mut model.has_more[spacing][(left.ilog2() as usize).min(15)], gap < left)
            {
                break;
            }
            let gap = model.gaps[spacing].code(coder, gap as u32) as usize;
            at = at.checked_add(gap).filter(|&at| at < made.len())?;

            let (old, byte) = (made[at], new.map_or(0, |new| new[at]));
            let before = at.checked_sub(1).map_or(0, |at| usize::from(made[at]));
            let remembered = &mut self.remembered[before << 8 | usize::from(old)];
            let as_last = old.wrapping_add(last_added);
            let hint = usize::from(gap == 0) * 2 + usize::from(*remembered == as_last);
            let byte = if *remembered != old
                && coder.bit(&mut model.as_remembered[hint], byte == *remembered)
            {
                *remembered
            } else if ![old, *remembered].contains(&as_last)
                && coder.bit(&mut model.as_last[hint], byte == as_last)
            {
                as_last
            } else if gap == 0 && spacing != FIRST {
                coder.symbol(&mut model.replaced[before], byte.into()) as u8
            } else {
                let added = coder.symbol(&mut model.added[before], byte.wrapping_sub(old).into());
                old.wrapping_add(added as u8)
            };
            if gap > 0 {
                last_added = byte.wrapping_sub(old);
            }
            (made[at], *remembered) = (byte, byte);
            at += 1;
            spacing = usize::from(gap > 0) + usize::from(gap >= 24);
        }
        Some(())
    }
}
