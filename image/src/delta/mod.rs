//! Going from the files that a receiver has to the ones it lacks, with no host in sight.
//!
//! There are three savings, in rising cost: files that the receiver has under any name, chunks
//! of files that it has, and a patch against all that is alike, be that an old version or a
//! sibling sent a moment ago.
//!
//! [`plan`] cuts what is missing into [`Piece`]s, from indexes alone. A piece can travel as
//! any of three bodies: [`Piece::stored`], [`Piece::quick`], or a patch from a [`Packer`].
//! The receiver takes them in order: it makes an [`Unpacked`] of each, hands it the files
//! that it names, and appends the result to the piece's files. Nothing here checks a digest:
//! the receiver must check each file's when it is whole.

mod anchors;
mod body;
mod compare;
mod corpus;
mod library;
mod matcher;
mod packer;
mod plan;
mod references;
mod relocated;
mod skeleton;
mod slice;
#[cfg(test)]
mod tests;

pub use body::{Body, MAX_PIECE, Span, Unpacked};
pub use corpus::Mapped;
pub use library::Library;
pub use packer::{Effort, Encoding, Packer};
pub use plan::{HeldFile, Piece, estimate, plan};
