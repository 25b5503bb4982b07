//! Reaching a host, and both ends of the delta copy. Knows no Kubernetes.
//!
//! A [`Connector`] turns a [`HostAddress`] and a [`Login`] into a [`Host`], which runs
//! [`Command`]s as root. [`deliver`] makes a tree of files the staged release on many hosts
//! at once, sending each only what it lacks, and [`activate`] makes that the current one.
//! The host's end of a delivery is the [`agent`].
//!
//! Other work on a host is an [`agent::Operation`]: blocking Rust on an [`agent::Machine`]. An
//! [`Agent`] runs it in sealift's binary on the host. Where that cannot run, the same code runs
//! on this machine, and the host's shell makes its system calls.
//!
//! Below a cluster's directory on a host, this crate owns these names, and leaves all others alone:
//!
//! | Path | What it is |
//! |---|---|
//! | `slots/<slot>/{current,previous,staged}` | Links to releases |
//! | `releases/<slot>/<digest>/` | A release's files. It exists only when it is whole. One that no link names is a spare. |
//! | `releases/<slot>/<digest>.{listing,stamps}` | What they must be, and how they looked when last verified |
//! | `releases/<slot>/<digest>.carried` | The files of scripts that were last copied into or out of it |
//! | `incoming/<slot>/` | The slot's lock, and releases under way, from which a copy resumes |
//! | `programs/<digest>/sealift` | Verified copies of sealift's binary |

pub mod agent;

mod address;
mod agent_binary;
mod cache;
mod delivery;
mod host;
mod inspect;
mod lenders;
mod listing;
mod operation;
mod protocol;
mod releases;
mod remote;
mod single_flight;
mod ssh;
mod stamp;
mod target;
mod tasks;
#[cfg(test)]
mod tests;
mod watchdog;
mod window;

pub use address::HostAddress;
pub use delivery::{Delivered, DeliveryOptions, deliver, deliver_unless_locked};
pub use host::{Command, Host, HostLock, Output, Stream};
pub use inspect::changed_files;
#[cfg(any(test, feature = "faults"))]
pub use remote::local_shell;
pub use remote::{Agent, Dialogue, activate};
pub use ssh::{Connector, HostKeys, Login};
pub use target::Target;
