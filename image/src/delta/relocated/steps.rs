//! A patch's steps in the range coder.

use super::coder::{Coder, Differences, Numbers, Probability};
use crate::delta::references::Kind;

/// So many literal bytes, then a copy, all of one kind.
#[derive(Debug, Clone, Copy)]
pub(super) struct Step {
    pub(super) kind: Kind,
    pub(super) literal: u32,
    pub(super) copy: Option<Run>,
}

#[derive(Debug, Clone, Copy, Default, PartialEq)]
pub(super) struct Run {
    /// Counted from 1. The source 0 is the content so far.
    pub(super) source: u32,
    pub(super) offset: u64,
    pub(super) size: u32,
    /// Whether it needs no relocation and no correction.
    pub(super) is_exact: bool,
}

/// A copy often carries on near where one of the last few would.
const RECENT: usize = 8;

#[derive(Clone, Default)]
struct Model {
    next_kind: [Probability; 4],
    has_copy: Probability,
    literal: [Numbers; 2],
    size: [Numbers; 3],
    recent: [[Probability; RECENT]; 3],
    moved: [Differences; 3],
    is_exact: [Probability; 32],
}

#[derive(Default)]
pub(super) struct Steps {
    /// For each kind.
    model: Box<[Model; 4]>,
    sources: Numbers,
    megabytes: Numbers,
    within: Numbers,
    kind: usize,
    /// Of the last copies, the latest first: the source, and the offset less the place.
    recent: [(u32, u64); RECENT],
    /// Whether the last copy was next to a recent one, near one, or neither.
    distance: usize,
}

impl Steps {
    /// Codes a step that starts `at` the content.
    pub(super) fn code(&mut self, coder: &mut impl Coder, at: usize, step: Step) -> Step {
        self.kind = coder.symbol(&mut self.model[self.kind].next_kind, step.kind as u32) as usize;
        let (kind, model) = (Kind::ALL[self.kind], &mut self.model[self.kind]);
        let has_copy = coder.bit(&mut model.has_copy, step.copy.is_some());
        let literal = model.literal[usize::from(has_copy)].code(coder, step.literal);
        let at = at as u64 + u64::from(literal);
        let copy = has_copy.then(|| self.code_copy(coder, at, step.copy.unwrap_or_default()));
        Step { kind, literal, copy }
    }

    fn code_copy(&mut self, coder: &mut impl Coder, at: u64, mut run: Run) -> Run {
        let model = &mut self.model[self.kind];
        let moved = |alignment: u64| run.offset.wrapping_sub(at.wrapping_add(alignment)) as i64;
        // An older one must be clearly nearer to be worth naming.
        let costs = self.recent.iter().enumerate().filter_map(|(age, &(source, alignment))| {
            let distance = moved(alignment).unsigned_abs();
            (source == run.source && distance < 1 << 18)
                .then(|| ((distance + 1) << age.min(4), age))
        });
        let best = costs.min().map(|(_, age)| age);
        let recent = &mut model.recent[self.distance];
        let found = (0..RECENT).find(|&age| coder.bit(&mut recent[age], best == Some(age)));

        let mut replaced = RECENT - 1;
        if let Some(age) = found {
            let (source, alignment) = self.recent[age];
            let moved = model.moved[age.min(2)].code(coder, moved(alignment) as i32);
            run.source = source;
            run.offset = at.wrapping_add(alignment).wrapping_add_signed(moved.into());
            self.distance = usize::from(moved.unsigned_abs() >= 64);
            if moved.unsigned_abs() <= 1 << 10 {
                replaced = age;
            }
        } else {
            run.source = self.sources.code(coder, run.source);
            let megabytes = self.megabytes.code(coder, (run.offset >> 20) as u32);
            let within = self.within.code(coder, run.offset as u32 & 0xf_ffff | 1 << 20);
            run.offset = u64::from(megabytes) << 20 | u64::from(within & 0xf_ffff);
            self.distance = 2;
        }
        self.recent[..=replaced].rotate_right(1);
        self.recent[0] = (run.source, run.offset.wrapping_sub(at));
        run.size = model.size[self.distance].code(coder, run.size);
        run.is_exact =
            coder.bit(&mut model.is_exact[run.size.max(1).ilog2() as usize], run.is_exact);
        run
    }
}
