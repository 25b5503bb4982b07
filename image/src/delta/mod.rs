//! Going from the files that a receiver has to the ones it lacks, with no host in sight.

mod piece;
mod plan;

pub use piece::{MAX_PIECE, Span, Unpacked};
pub use plan::{Piece, plan};
