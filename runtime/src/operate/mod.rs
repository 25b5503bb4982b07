//! Commands that work with a cluster as it is, and change nothing about it.

mod exec;
mod kubeconfig;
mod status;
mod support;

pub use exec::Executed;
pub(crate) use kubeconfig::{KUBECONFIG, kubeconfig};
pub use status::{ApplicationStatus, HostStatus, Status};
