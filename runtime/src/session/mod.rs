//! Reaching a cluster's hosts, and finding its record.

pub(crate) mod backup_file;
pub(crate) mod client;
pub(crate) mod connections;
pub(crate) mod kubeconfig;

mod lineage;
pub(crate) mod moved;
pub(crate) mod transport;
