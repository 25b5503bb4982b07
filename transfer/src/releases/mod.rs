//! The releases in a cluster's directory on a host: staging, activating and removing them.
//!
//! All of it works on a [`Machine`](crate::agent::Machine), and so runs the same in the agent
//! and through a host's shell.

mod activation;
mod carry;
mod collection;
mod names;
mod removal;
mod repair;
mod slot;
#[cfg(test)]
mod tests;

pub use activation::Activate;
pub(crate) use activation::LOST;
pub(crate) use names::{LINKS, linked_release, read_listing};
pub use removal::{remove_releases, remove_slot};
pub(crate) use repair::repair;
pub(crate) use slot::Slot;
