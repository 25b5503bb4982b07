//! The one way to write a file on a host, and the one way to delete.
//!
//! A [`Disk`] replaces a file whole, checks its mode and owner, and syncs it with its directory.
//! It deletes without following a symlink or entering a mount. Each change is durable when its
//! method returns, and a change that is killed halfway leaves the old state or the new one.
//!
//! It does so through a [`FileSystem`], whose methods are single system calls. [`Native`] is
//! this machine's, below a root directory: `/` in the agent, and a temporary directory in tests.
//! `sealift-transfer` has another, over a remote shell, for hosts that cannot run the agent.

#[cfg(any(test, feature = "faults"))]
pub mod faults;

mod disk;
mod file_system;
mod native;
mod removal;
#[cfg(test)]
mod tests;
mod writing;

pub use disk::Disk;
pub use file_system::{FileSystem, Kind, Lock, Stat, parse_mountinfo};
pub use native::Native;
