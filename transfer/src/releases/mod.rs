//! The releases in a cluster's directory on a host.

mod names;
mod removal;

pub use removal::remove_releases;
