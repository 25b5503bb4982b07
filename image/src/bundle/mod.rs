//! Images as files. A bundle is an OCI archive; other tools' archives are read too.

mod archive;
mod extent;
mod members;

pub use archive::{Archive, ArchivedImage};
