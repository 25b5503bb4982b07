//! Installs and changes clusters.
//!
//! An [`Operator`] is asked for a [`Change`]. It finds the cluster's record on the
//! control-plane hosts (`session`), works out the wanted cluster (`wish`), looks at the
//! hosts and the API (`observe`), checks them (`preflight`), and has a pure function make
//! a [`Plan`] (`plan`). The result is [`Prepared`]: show it, or apply it (`steps`).
//! `engine` is that path from end to end.
//!
//! A [`ClusterFile`] of any kind is read into one [`Cluster`]. What is particular to kubeadm or
//! RKE2 lies behind one trait (`distribution`). The [`Service`]s are the part that stays on
//! the hosts.

mod backup;
mod clock;
mod cluster;
mod clusterfile;
mod contents;
mod contract;
mod distribution;
mod engine;
mod etcd;
mod finding;
mod home;
mod hooks;
mod kube;
mod launch;
mod layout;
mod names;
mod observe;
mod operate;
mod operator;
mod options;
mod packages;
mod parts;
mod plan;
mod preflight;
mod prepared;
mod record;
mod render;
mod services;
mod session;
mod setup;
mod stage;
mod steps;
mod wish;
mod yaml;

pub use backup::{Backup, Protection};
pub use cluster::{
    AppConfig, Cluster, Env, Folders, HostAlias, HostSpec, LocalRegistry, Role, Settings,
    SiteRegistry, Ssh, Taint,
};
pub use clusterfile::{ClusterFile, ReadOptions};
pub use finding::{Finding, Severity};
pub use hooks::Hook;
pub use names::{HostPath, Name, parse_addresses, parse_duration};
pub use observe::Certificate;
pub use operate::{ApplicationStatus, Executed, HostStatus, Status};
pub use operator::Operator;
pub use options::Options;
pub use plan::Plan;
pub use prepared::{Outcome, Prepared};
pub use render::FileEdit;
pub use services::Service;
pub use stage::Staged;
pub use wish::{Change, Install, Snapshot};
