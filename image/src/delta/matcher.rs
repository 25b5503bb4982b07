//! Finding the runs of new content that are nearly the same as runs of the corpus.
//!
//! It compares skeletons. A match starts from an anchor that two sides share, or from a few bytes
//! that agree soon after the last match. It grows both ways for as long as what it saves
//! outweighs the bytes that it must correct.

use std::collections::HashSet;
use std::ops::Range;

use super::anchors::{Anchor, MIX, long};
use super::compare::{common_prefix, common_suffix};
use super::corpus::{Layout, Mapped};
use super::references::Kind;
use super::skeleton::Skeleton;

/// The kernel maps 64 KiB around each byte that is read. So many such blocks may stay mapped.
const MAX_VISITED: usize = 256;
/// A copy that lies within this many bytes of where the last one would go on is cheap to name.
const NEAR: usize = 256;
/// After so many a match ends, and goes on only if there is no better one.
const MAX_CORRECTIONS: usize = 32;

/// How hard to look for matches.
#[derive(Debug, Clone, Copy)]
pub(super) struct Search {
    pub(super) sparseness: u32,
    /// The earlier places that are remembered for each anchor.
    pub(super) ways: usize,
    /// After the first match, so many more anchors are tried, unless it gains `enough`.
    tries: usize,
    enough: isize,
    /// How far after a match its sequel is looked for.
    reach: usize,
    /// What a match must gain that is not near the last.
    least_gain: isize,
}

impl Search {
    /// Takes half the time of [`Self::QUICK`], for a sixth more bytes. Both can share one table.
    pub(super) const HURRIED: Self =
        Self { sparseness: 7, ways: 2, tries: 1, enough: 512, reach: 64, least_gain: 128 };
    pub(super) const QUICK: Self =
        Self { sparseness: 5, ways: 2, tries: 8, enough: 4096, reach: 64, least_gain: 0 };
    pub(super) const THOROUGH: Self =
        Self { sparseness: 4, ways: 8, tries: 32, enough: 32768, reach: 128, least_gain: 0 };
}

/// What a corrected byte, a near copy and a far one cost, in bytes of content left to zstd.
/// They are the best that were found for Kubernetes's binaries.
fn costs(kind: Kind) -> [isize; 3] {
    match kind {
        Kind::Plain => [3, 8, 16],
        Kind::Table => [32, 32, 64],
        Kind::Amd64 | Kind::Arm64 => [4, 10, 24],
    }
}

#[derive(Debug, Clone, Copy)]
pub(super) struct Found {
    pub(super) at: usize,
    /// In the corpus.
    pub(super) there: usize,
    pub(super) size: usize,
    gain: isize,
}

impl Found {
    fn alignment(&self) -> isize {
        self.there as isize - self.at as isize
    }
}

/// Keeps the better. One that starts much later would leave the other's start unmatched.
fn consider(best: &mut Option<Found>, new: Option<Found>) {
    let worth = |it: Found| 2 * it.gain - it.at as isize;
    if let Some(new) = new
        && best
            .is_none_or(|best| worth(new) > worth(best) && (new.at < best.at + 24 || best.gain < 8))
    {
        *best = Some(new);
    }
}

/// The length at which a match gains most, and that gain. `run` gives the number of equal bytes
/// from some distance on, and `cost` that of a correction there.
fn grow(
    limit: usize,
    cost: impl Fn(usize) -> isize,
    run: impl Fn(usize) -> usize,
) -> (usize, isize) {
    let (mut length, mut gain, mut best) = (0, 0, (0, 0));
    for _ in 0..MAX_CORRECTIONS {
        if length >= limit {
            break;
        }
        let same = run(length);
        (length, gain) = (length + same, gain + same as isize);
        if gain > best.1 {
            best = (length, gain);
        }
        let cost = cost(length.min(limit - 1));
        gain -= if same == 0 { cost / 2 } else { cost };
        if gain <= best.1 - 4 * cost {
            break;
        }
        length += 1;
    }
    best
}

pub(super) struct Matcher<'a> {
    pub(super) search: Search,
    pub(super) skeleton: &'a Skeleton,
    pub(super) anchors: &'a [Anchor],
    pub(super) links: &'a [u32],
    /// The skeletons of `layout`; then the content's own, if it may copy from itself.
    pub(super) corpus: &'a Mapped,
    pub(super) layout: &'a Layout,
}

impl Matcher<'_> {
    /// The matches that lie in `left` of the content, in order.
    pub(super) fn search(&self, mut left: Range<usize>) -> Vec<Found> {
        let (content, corpus) = (&self.skeleton.bytes, self.corpus.as_ref());
        let Search { ways, tries, enough, .. } = self.search;
        let (mut matches, mut visited) = (Vec::new(), HashSet::new());
        let mut next = self.anchors.partition_point(|anchor| (anchor.at as usize) < left.start);
        // The alignments of the last match and of the last good one. Either often carries on.
        let (mut last, mut sure) = (None, None);
        loop {
            let carried = [last, sure.filter(|_| sure != last)].into_iter().flatten();
            let (mut best, mut tried) = (None, 0);
            carried
                .clone()
                .for_each(|alignment| consider(&mut best, self.sequel(&left, alignment)));
            next +=
                self.anchors[next..].iter().take_while(|it| (it.at as usize) < left.start).count();
            for (anchor, links) in
                self.anchors[next..].iter().zip(self.links[next * ways..].chunks(ways))
            {
                let at = anchor.at as usize;
                let is_settled =
                    |best: Found| at >= best.at + best.size || best.gain > enough || tried == tries;
                if at + 8 > left.end || best.is_some_and(is_settled) {
                    break;
                }
                tried += usize::from(best.is_some());
                let places =
                    carried.clone().filter_map(|alignment| at.checked_add_signed(alignment));
                for there in places.chain(links.iter().map(|&link| link as usize)) {
                    if there + 8 > corpus.len()
                        || best.is_some_and(|it| it.there + at == there + it.at)
                    {
                        continue;
                    }
                    if visited.insert(there >> 16) && visited.len() > MAX_VISITED {
                        self.corpus.release();
                        visited.clear();
                    }
                    if long(corpus, there) == long(content, at) {
                        consider(&mut best, self.grown(&left, at, there, last));
                    }
                }
            }
            let Some(found) = best else { return matches };
            last = Some(found.alignment());
            if found.gain > 256 || sure.is_none_or(|sure| found.alignment().abs_diff(sure) < NEAR) {
                sure = last;
            }
            left.start = found.at + found.size;
            match matches.last_mut() {
                Some(before) if self.continues(before, &found) => before.size += found.size,
                _ => matches.push(found),
            }
        }
    }

    /// Whether the two are one run of one other file.
    fn continues(&self, before: &Found, next: &Found) -> bool {
        (before.at + before.size, before.there + before.size) == (next.at, next.there)
            && self.layout.find(before.there).is_some_and(|segment| next.there < segment.end)
    }

    /// A match that goes on at about `alignment`, after a few bytes were added or dropped.
    fn sequel(&self, left: &Range<usize>, alignment: isize) -> Option<Found> {
        let Search { reach, tries, .. } = self.search;
        let there = left.start.checked_add_signed(alignment)?;
        let new = self.skeleton.bytes[left.clone()].get(..reach + 8)?;
        let old = self.corpus.as_ref().get(there..)?.get(..reach + 8)?;
        let six = |bytes, at| long(bytes, at) << 16;
        let (mut places, slot) =
            ([0u8; 1024], |six: u64| (six.wrapping_mul(MIX[0]) >> 54) as usize);
        (0..reach).rev().for_each(|at| places[slot(six(old, at))] = at as u8);

        let (mut best, mut shifts, mut tried) = (None, [isize::MAX; 2], 0);
        for at in 0..reach {
            let place = usize::from(places[slot(six(new, at))]);
            let shift = place as isize - at as isize;
            if six(old, place) != six(new, at) || shifts.contains(&shift) {
                continue;
            }
            (shifts, tried) = ([shift, shifts[0]], tried + 1);
            consider(&mut best, self.grown(left, left.start + at, there + place, Some(alignment)));
            if tried == 2 * tries || best.is_some_and(|it| it.gain > 2 * reach as isize) {
                break;
            }
        }
        best
    }

    /// The match through `at` and `there`, if it is worth its cost.
    fn grown(
        &self,
        left: &Range<usize>,
        at: usize,
        there: usize,
        last: Option<isize>,
    ) -> Option<Found> {
        let (content, corpus, own) = (&self.skeleton.bytes, self.corpus.as_ref(), self.layout.size);
        let is_own = there >= own;
        let source = if is_own {
            own..own + at
        } else {
            self.layout.find(there).map(|it| it.start..it.end)?
        };
        let cost = |at| costs(self.skeleton.kind_at(at))[0];
        let (new, old) = (&content[at..left.end], corpus.get(there..source.end)?);
        let ahead = grow(
            new.len().min(old.len()),
            |far| cost(at + far),
            |far| common_prefix(&new[far..], &old[far..]),
        );
        let (new, old) = (&content[left.start..at], &corpus[source.start..there]);
        // A copy from the content itself must end before it starts.
        let longest = if is_own { source.end - there } else { usize::MAX };
        let behind = grow(
            new.len().min(old.len()).min(longest),
            |far| cost(at - far),
            |far| common_suffix(&new[..new.len() - far], &old[..old.len() - far]),
        );

        let (length, [_, near, far]) = (ahead.0 + behind.0, costs(self.skeleton.kind_at(at)));
        let size = length.min(longest);
        let step = match last.map_or(usize::MAX, |last| last.abs_diff(there as isize - at as isize))
        {
            ..NEAR => near,
            // zstd finds some of these by itself.
            _ if is_own => 2 * far,
            NEAR..0x4000 => near.midpoint(far),
            _ => far,
        };
        let gain = ahead.1 + behind.1 - step - (length - size) as isize;
        let least = if step == near { 0 } else { self.search.least_gain };
        (gain > least).then_some(Found { at: at - behind.0, there: there - behind.0, size, gain })
    }
}
