//! Installs and changes clusters.
//!
//! A [`ClusterClient`] is asked for a [`Change`]. It finds the cluster's record on the
//! control-plane hosts, works out the desired state, observes the hosts and the API, checks them,
//! and has a pure function make a [`Plan`]. The result is a [`PlannedChange`]: show it, or apply it.
//!
//! A module imports only those above it in this table.
//!
//! | Module | Its job |
//! |---|---|
//! | `yaml` | YAML as a tree with positions |
//! | `spec` | What the user asks for: a [`Cluster`] |
//! | `template` | Users' Go templates, and sealift's own |
//! | `clusterfile` | Reading a [`ClusterFile`] of any kind |
//! | `shell` | Running a command on a host |
//! | `kube` | The Kubernetes API and etcd |
//! | `state` | What is saved: the record, receipts, paths on hosts |
//! | `release` | An image, as one host gets it |
//! | `host` | One machine's facts, and the files that it should have |
//! | `agent` | What runs on a host: operations that change it, and the [`Service`]s |
//! | `distribution` | What is particular to kubeadm or RKE2 |
//! | `apps` | Applications, commands, hooks, static pods and services |
//! | `session` | Connections, locks, and finding the record |
//! | `reconcile` | Desired state, observe, preflight, plan, apply |
//! | `commands` | `status`, `exec`, `stage`, `backup` and others that reconcile nothing |
//! | `simulation` | Tests of all the above, against simulated hosts |

mod agent;
mod apps;
mod clusterfile;
mod commands;
mod distribution;
mod host;
mod kube;
mod reconcile;
mod release;
mod session;
mod shell;
#[cfg(test)]
mod simulation;
mod spec;
mod state;
mod template;
mod yaml;

pub use agent::job::AgentJob;
pub use agent::services::Service;
pub use clusterfile::{ClusterFile, KubekeyManifest, ReadOptions};
pub use commands::exec::{ExecOutput, Executed};
pub use commands::site::ImportedImage;
pub use commands::stage::Staged;
pub use commands::status::{ApplicationStatus, HostStatus, Status};
pub use host::certificates::Certificate;
pub use host::finding::{Finding, Severity};
pub use reconcile::change::{Change, Install, KeyChange, Snapshot};
pub use reconcile::plan::Plan;
pub use reconcile::planned::{Outcome, PlannedChange, PlannedChange as Prepared, Upgraded};
pub use session::backup_file::{Backup, Protection};
pub use session::client::{ClusterClient, ClusterClient as Operator};
pub use spec::cluster::{
    AppConfig, Cluster, Folders, HostAlias, LocalRegistry, Management, Settings, SiteRegistry,
};
pub use spec::env::Env;
pub use spec::hook::Hook;
pub use spec::host::{HostSpec, Role, Ssh};
pub use spec::inputs::Inputs;
pub use spec::names::{HostPath, Name, parse_addresses, parse_duration};
pub use spec::network::{NetworkMode, NetworkSettings};
pub use spec::options::Options;
pub use spec::patch::FileEdit;
pub use spec::security::{Security, SecurityProfile};
pub use spec::taint::Taint;
pub use state::trust::{KeyScope, Trust, TrustChange, TrustedKey};
pub use state::versions::{ImageVersion, Versions};
