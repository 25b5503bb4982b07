//! Patches that predict a binary's addresses.
//!
//! A rebuilt binary is mostly runs of the old one, in which every address has moved. So a copy
//! takes three turns: its bytes are copied, each address in it is moved as [`relocation`]
//! predicts, and [`corrections`] mend the rest. The writer takes the same turns, and codes
//! where they go wrong.
//!
//! A patch is the byte 2, then in postcard the digests of its sources, then five parts, each
//! after its length: a zstd frame with the literals of each [`Kind`], and the range coder's bytes.
//! The models in this module are that format: a change to any needs a new first byte.

mod coder;
mod corrections;
mod relocation;
mod steps;

use self::coder::{Coder, Decoder, Encoder};
use self::corrections::Corrections;
use self::relocation::Relocation;
use self::steps::{Run, Step, Steps};
use super::references::{self, Kind};
use super::skeleton::Skeleton;
use crate::Digest;

/// A run of the content that is made from other bytes.
#[derive(Clone, Copy)]
pub(super) struct Match<'a> {
    pub(super) at: usize,
    /// `None` for the content itself.
    pub(super) source: Option<Digest>,
    pub(super) offset: u64,
    pub(super) old: &'a [u8],
}

/// A patch before its literals are compressed.
pub(super) struct Patch {
    pub(super) literals: [Vec<u8>; 4],
    pub(super) coded: Vec<u8>,
}

struct Model {
    steps: Steps,
    relocation: Relocation,
    corrections: Corrections,
}

impl Model {
    fn new() -> Self {
        Self {
            steps: Steps::default(),
            relocation: Relocation::new(),
            corrections: Corrections::new(),
        }
    }

    /// Turns `made`, which is a copy of `old` and lies `at` the content, into `new`.
    fn mend(
        &mut self,
        coder: &mut impl Coder,
        (kind, run, at): (Kind, Run, usize),
        old: &[u8],
        made: &mut [u8],
        new: Option<&[u8]>,
    ) -> Option<()> {
        let (here, there) = (at as u32, run.offset as u32);
        let salt = run.source.wrapping_mul(0x9E37_79B1) & !0xffff;
        references::each(kind, old, there, |form, at| {
            let was = form.read(old, at, there);
            let unchanged = form.read(old, at, here).wrapping_sub(was);
            let by = new.map_or(0, |new| form.read(new, at, here).wrapping_sub(was));
            let by = self.relocation.code(coder, form, was.wrapping_add(salt), unchanged, by);
            form.write(made, at, here, was.wrapping_add(by));
        });
        self.corrections.code(coder, kind, made, new)
    }
}

impl Patch {
    /// Gives the sources too. With `check`, `None` unless the patch gives `content` when it is applied.
    pub(super) fn new(
        content: &[u8],
        skeleton: &Skeleton,
        matches: &[Match],
        check: bool,
    ) -> Option<(Self, Vec<Digest>)> {
        let (mut model, mut coder) = (Model::new(), Encoder::new());
        let (mut sources, mut literals) = (Vec::new(), <[Vec<u8>; 4]>::default());
        let (mut matches, mut copies, mut made) =
            (matches.iter().peekable(), Vec::new(), Vec::new());
        for (kind, range) in skeleton.runs() {
            let mut at = range.start;
            while at < range.end {
                let next = matches.peek().copied().filter(|it| it.at < range.end);
                let start = next.map_or(range.end, |it| it.at.max(at));
                let copy = next.map(|it| {
                    let old = &it.old[start - it.at..it.old.len().min(range.end - it.at)];
                    matches.next_if(|_| it.at + it.old.len() <= range.end);
                    let run = Run {
                        source: it.source.map_or(0, |source| number(&mut sources, source)),
                        offset: it.offset + (start - it.at) as u64,
                        size: old.len() as u32,
                        is_exact: content[start..].starts_with(old),
                    };
                    (run, old)
                });
                let step = Step { kind, literal: (start - at) as u32, copy: copy.map(|it| it.0) };
                model.steps.code(&mut coder, at, step);
                let literals = &mut literals[kind as usize];
                let before = literals.len();
                literals.extend_from_slice(&content[at..start]);
                references::convert(kind, &mut literals[before..], at as u32, false);
                at = start;

                let Some((run, old)) = copy else { continue };
                if !run.is_exact {
                    old.clone_into(&mut made);
                    let new = &content[at..at + old.len()];
                    model.mend(&mut coder, (kind, run, at), old, &mut made, Some(new))?;
                }
                copies.extend((run.source != 0).then_some((run, old)));
                at += old.len();
            }
        }
        let (patch, mut copies) = (Self { literals, coded: coder.finish() }, copies.into_iter());
        let source = |asked| copies.next().filter(|(run, _)| *run == asked).map(|(_, old)| old);
        (!check || patch.follow(content.len(), source)? == content).then_some((patch, sources))
    }

    /// `None` if the patch is damaged.
    pub(super) fn apply(&self, size: usize, sources: &[impl AsRef<[u8]>]) -> Option<Vec<u8>> {
        self.follow(size, |run| part(sources.get(run.source as usize - 1)?.as_ref(), run))
    }

    fn follow<'a>(
        &self,
        size: usize,
        mut source: impl FnMut(Run) -> Option<&'a [u8]>,
    ) -> Option<Vec<u8>> {
        let (mut model, mut coder) = (Model::new(), Decoder::new(&self.coded));
        let mut literals = self.literals.each_ref().map(Vec::as_slice);
        let (mut content, mut at) = (vec![0; size], 0);
        while at < size {
            let unknown = Step { kind: Kind::Plain, literal: 0, copy: None };
            let Step { kind, literal, copy } = model.steps.code(&mut coder, at, unknown);
            let literal = literals[kind as usize].split_off(..literal as usize)?;
            let made = content[at..].get_mut(..literal.len())?;
            made.copy_from_slice(literal);
            references::convert(kind, made, at as u32, true);
            at += literal.len();

            // Each step must make something, so that a patch ends.
            let Some(run) = copy.filter(|run| run.size > 0) else {
                literal.first()?;
                continue;
            };
            let (done, rest) = content.split_at_mut(at);
            let old = if run.source == 0 { part(done, run)? } else { source(run)? };
            let made = rest.get_mut(..old.len())?;
            made.copy_from_slice(old);
            if !run.is_exact {
                model.mend(&mut coder, (kind, run, at), old, made, None)?;
            }
            at += old.len();
        }
        coder.is_at_end().then_some(content)
    }
}

fn part(source: &[u8], run: Run) -> Option<&[u8]> {
    source.get(usize::try_from(run.offset).ok()?..)?.get(..run.size as usize)
}

fn number(sources: &mut Vec<Digest>, source: Digest) -> u32 {
    let known = sources.iter().rposition(|known| *known == source);
    1 + known.unwrap_or_else(|| {
        sources.push(source);
        sources.len() - 1
    }) as u32
}
