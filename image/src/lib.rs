//! What a cluster image is, and where it rests.
//!
//! A cluster image is a standard OCI image. Its config carries a [`Description`] of what
//! to launch, and each layer ends in an index of its files, so that an [`Image`] gives its
//! [`Tree`] without unpacking anything. Images rest in a [`Store`] and enter it through a
//! [`Transaction`], whole or not at all. `docs/formats.md` has the format.
//!
//! They travel by [`registry`] and [`bundle`], each a [`Source`] of blobs, and [`delta`] turns
//! one tree into another. [`foreign`] reads the images of sealer and sealos.
//!
//! Every other crate depends on this one, so it also holds what they all speak:
//! [`Error`], the [`report`] of progress, [`parallel`] jobs, and the reading of users' [`text`].

pub mod add_ons;
pub mod bundle;
pub mod containers;
pub mod delta;
pub mod description;
pub mod foreign;
pub mod import;
pub mod layer;
pub mod oci;
pub mod parallel;
pub mod registry;
pub mod report;
pub mod rpm;
pub mod sbom;
pub mod signature;
pub mod text;
pub mod versions;

mod content;
mod digest;
mod error;
mod fsck;
mod image;
mod input;
mod label;
mod path;
mod platform;
mod reference;
mod source;
mod store;
#[cfg(test)]
mod testing;
mod tree;

pub use content::ImageContent;
pub use description::Description;
pub use digest::{Digest, Hasher, Verified};
pub use error::{Context, Error, ErrorKind, Location, Result};
pub use fsck::Findings;
pub use image::Image;
pub use input::{ChartValue, Input};
pub use path::{LinkTarget, TreePath};
pub use platform::Platform;
pub use reference::Reference;
pub use source::{BlobReader, Source};
pub use store::{BlobWriter, Freed, Store, Transaction};
pub use tree::{Node, Tree, TreeFile, TreeReader};
