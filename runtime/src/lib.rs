//! Installs and changes clusters.
//!
//! An [`Operator`] is asked for a [`Change`]. It finds the cluster's record on the
//! control-plane hosts (`session`), works out the wanted cluster (`wish`), looks at the
//! hosts and the API (`observe`), checks them (`preflight`), and has a pure function make
//! a [`Plan`] (`plan`). The result is [`Prepared`]: show it, or apply it (`steps`).
//!
//! What is particular to kubeadm lies behind one trait (`distribution`). The [`Service`]s
//! are the part that stays on the hosts.

mod backup;
mod cluster;
mod clusterfile;
mod contents;
mod distribution;
mod engine;
mod etcd;
mod home;
mod kube;
mod launch;
mod layout;
mod names;
mod observe;
mod operate;
mod operator;
mod packages;
mod parts;
mod plan;
mod preflight;
mod record;
mod services;
mod session;
mod setup;
mod stage;
mod steps;
mod wish;

pub use backup::{Backup, Protection};
pub use cluster::{
    AppConfig, AppFile, Cluster, Env, Folders, HostAlias, HostSpec, Role, Settings, SiteRegistry,
    Ssh, Taint,
};
pub use clusterfile::ClusterFile;
pub use engine::{Options, Outcome, Prepared};
pub use names::{HostPath, Name, parse_addresses};
pub use observe::Certificate;
pub use operate::{ApplicationStatus, Executed, HostStatus, Status};
pub use operator::Operator;
pub use plan::Plan;
pub use preflight::{Finding, Severity};
pub use services::Service;
pub use stage::Staged;
pub use wish::{Change, Install, Snapshot};
