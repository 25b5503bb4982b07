//! Predicting where each address of an old binary has gone in the new one.
//!
//! An address that was seen before has gone where it went then. A new one has most likely moved
//! as far as its nearest known neighbour.

use super::coder::{Coder, Differences, Probability};
use crate::delta::references::{FORMS, Form};

const SEEN_BITS: u32 = 18;
const NEIGHBOUR_BITS: u32 = 15;
/// Neighbours are looked for in the same so many bytes, then in ever more.
const REACH: [u32; 3] = [7, 11, 15];
/// A table's columns each count up on their own. So many are followed.
const COLUMNS: usize = 8;
const DISTANCES: usize = 12;

/// An old address, with its file mixed into the upper bits, and how far it has moved.
#[derive(Clone, Copy, Default)]
struct Move {
    key: u32,
    by: u32,
}

/// Which guess was right, or else how wrong the best was, and whether the address was known.
#[derive(Clone, Copy, PartialEq, PartialOrd)]
enum Outcome {
    AsBefore,
    AsColumn,
    AsNeighbour,
    Unchanged,
    Near,
    NearAgain,
    Far,
    FarAgain,
}

/// The last new address of each column, how it moved, and which of the last moved alike.
#[derive(Default)]
struct Columns {
    keys: [u32; COLUMNS],
    moves: [u32; COLUMNS],
    hits: [u8; COLUMNS],
    used: [u32; COLUMNS],
    clock: u32,
}

#[derive(Clone, Default)]
struct Model {
    /// By the last two outcomes, and whether the address would stay as it is.
    as_before: [[[Probability; 3]; 8]; 8],
    as_column: [[Probability; DISTANCES * 2]; 32],
    as_neighbour: [[Probability; DISTANCES]; 32],
    unchanged: [[Probability; DISTANCES]; 8],
    from_column: [Probability; 8],
    errors: [Differences; DISTANCES + 1],
}

pub(super) struct Relocation {
    seen: Vec<Move>,
    neighbours: Vec<Move>,
    columns: Columns,
    /// Of the last address, and of the one before it.
    outcomes: [usize; 2],
    /// For each form.
    model: Vec<Model>,
}

fn slot(key: u32, bits: u32) -> usize {
    (key.wrapping_mul(0x9E37_79B1) >> (32 - bits)) as usize
}

/// One of [`DISTANCES`].
fn class(distance: u32) -> usize {
    ((u32::BITS - distance.leading_zeros()) as usize * 2 / 3).saturating_sub(1).min(DISTANCES - 1)
}

impl Relocation {
    pub(super) fn new() -> Self {
        Self {
            seen: vec![Move::default(); 1 << SEEN_BITS],
            neighbours: vec![Move::default(); REACH.len() << NEIGHBOUR_BITS],
            columns: Columns::default(),
            outcomes: [0; 2],
            model: vec![Model::default(); FORMS],
        }
    }

    /// Codes how far the address `key` has moved. `unchanged` is the move that keeps its bytes.
    #[inline(always)]
    pub(super) fn code(
        &mut self,
        coder: &mut impl Coder,
        form: Form,
        key: u32,
        unchanged: u32,
        by: u32,
    ) -> u32 {
        let seen = self.seen[slot(key, SEEN_BITS)];
        let before = (seen.key == key).then_some(seen.by);
        if let Some(before) = before {
            let hint = if before == unchanged {
                0
            } else {
                1 + usize::from(self.columns.moves.contains(&before))
            };
            let [last, earlier] = self.outcomes;
            if coder
                .bit(&mut self.model[form as usize].as_before[last][earlier][hint], by == before)
            {
                self.outcomes = [Outcome::AsBefore as usize, last];
                return before;
            }
        }
        self.code_new(coder, form, Move { key, by }, before, unchanged)
    }

    fn code_new(
        &mut self,
        coder: &mut impl Coder,
        form: Form,
        Move { key, by }: Move,
        before: Option<u32>,
        unchanged: u32,
    ) -> u32 {
        let slots: [usize; 3] = std::array::from_fn(|level| {
            level << NEIGHBOUR_BITS | slot(key >> REACH[level], NEIGHBOUR_BITS)
        });
        let mut neighbours = slots.iter().map(|&slot| self.neighbours[slot]).zip(REACH);
        let neighbour =
            neighbours.find(|(it, reach)| it.key >> reach == key >> reach).map(|(it, _)| it);
        let (column, distance) = self.columns.nearest(key);
        let (as_column, as_neighbour) = (self.columns.moves[column], neighbour.map(|it| it.by));

        let (far, apart) =
            (class(distance), neighbour.map_or(DISTANCES - 1, |it| class(it.key.abs_diff(key))));
        let (last, missed) = (self.outcomes[0], usize::from(before.is_some()));
        let hits = usize::from(self.columns.hits[column] & 7);
        let rival = if as_neighbour == Some(as_column) {
            1
        } else if apart < far {
            2
        } else if apart < DISTANCES - 1 {
            3
        } else {
            0
        };
        let model = &mut self.model[form as usize];
        let (outcome, by) = if before != Some(as_column)
            && coder.bit(&mut model.as_column[hits * 4 + rival][far * 2 + missed], by == as_column)
        {
            (Outcome::AsColumn, as_column)
        } else if let Some(guess) = as_neighbour.filter(|&it| it != as_column && Some(it) != before)
            && coder.bit(
                &mut model.as_neighbour[last * 4 + missed * 2 + usize::from(apart < far)][apart],
                by == guess,
            )
        {
            (Outcome::AsNeighbour, guess)
        } else if ![before, as_neighbour, Some(as_column)].contains(&Some(unchanged))
            && coder.bit(&mut model.unchanged[last][far.min(apart)], by == unchanged)
        {
            (Outcome::Unchanged, unchanged)
        } else {
            let error = |guess: u32| by.wrapping_sub(guess) as i32;
            let is_column_nearer =
                |other| error(as_column).unsigned_abs() < error(other).unsigned_abs();
            let (guess, class) = match before.or(as_neighbour).filter(|&it| it != as_column) {
                Some(other)
                    if !coder.bit(
                        &mut model.from_column[rival * 2 + missed],
                        is_column_nearer(other),
                    ) =>
                {
                    (other, if before.is_some() { DISTANCES } else { apart })
                }
                _ => (as_column, far),
            };
            let error = model.errors[class].code(coder, error(guess));
            let outcome = match (error.unsigned_abs() > 1 << 14, before) {
                (false, None) => Outcome::Near,
                (false, Some(_)) => Outcome::NearAgain,
                (true, None) => Outcome::Far,
                (true, Some(_)) => Outcome::FarAgain,
            };
            (outcome, guess.wrapping_add(error as u32))
        };

        self.outcomes = [outcome as usize, last];
        self.seen[slot(key, SEEN_BITS)] = Move { key, by };
        if outcome != Outcome::FarAgain {
            slots.iter().for_each(|&slot| self.neighbours[slot] = Move { key, by });
        }
        let goes_on = distance < 1 << 13 && outcome < Outcome::Far;
        self.columns.learn(
            goes_on.then_some(column),
            Move { key, by },
            outcome == Outcome::AsColumn,
        );
        by
    }
}

impl Columns {
    /// With its distance.
    fn nearest(&self, key: u32) -> (usize, u32) {
        let ranked =
            (0..COLUMNS).map(|it| self.keys[it].abs_diff(key).min(1 << 28) << 3 | it as u32);
        let nearest = ranked.min().unwrap_or(0);
        (nearest as usize % COLUMNS, nearest >> 3)
    }

    /// With no `column`, it takes the place of the one that was used longest ago.
    fn learn(&mut self, column: Option<usize>, Move { key, by }: Move, is_hit: bool) {
        let column = column.unwrap_or_else(|| {
            let oldest = (0..COLUMNS).min_by_key(|&it| self.used[it]).unwrap_or(0);
            self.hits[oldest] = 0;
            oldest
        });
        self.clock += 1;
        self.hits[column] = self.hits[column] << 1 | u8::from(is_hit);
        (self.keys[column], self.moves[column], self.used[column]) = (key, by, self.clock);
    }
}
