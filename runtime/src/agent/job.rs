//! The ways in which sealift is started on a host to do one thing and end.

use std::path::Path;

use sealift_image::Result;
use sealift_image::report::Reporter;
use sealift_transfer::agent::{Machine, Operation};

use super::node::NodeSettings;
use super::request::Request;
use super::services::ServiceConfig;
use super::snapshot::TakeSnapshot;
use crate::host::profile::Profile;
use crate::state::format;
use crate::state::paths::RECEIPT;
use crate::state::receipt::Receipt;

/// What `sealift agent` does, beside deliveries and the [`Service`](crate::Service)s.
#[derive(Debug, Clone)]
#[non_exhaustive]
pub enum AgentJob {
    /// Carry out the request that another sealift sends on standard input.
    Operation,
    /// Renew this host's certificates, whatever their dates.
    Renew,
    /// Save etcd in `directory`, and keep only so many snapshots of its series.
    Snapshot { directory: String, keep: Option<usize> },
}

impl AgentJob {
    pub fn run(self, reporter: &Reporter) -> Result<()> {
        if let Self::Operation = self {
            return sealift_transfer::agent::serve::<Request>(
                Path::new("/"),
                std::io::stdin(),
                std::io::stdout(),
            );
        }
        // A timer has no operator to tell it about the host.
        let (machine, config) = (Machine::local(reporter)?, ServiceConfig::read()?);
        let receipt: Receipt =
            format::parse(&machine.disk.read(RECEIPT)?.unwrap_or_default(), RECEIPT)?;
        let installer = receipt.distribution.as_deref().unwrap_or_default().parse()?;
        let profile = Profile { installer, paths: receipt.paths() };
        let request = match self {
            Self::Snapshot { directory, keep } => {
                let services = config.service_networks.first().copied();
                Request::Snapshot(TakeSnapshot { profile, services, directory, keep })
            }
            _ => Request::renew(NodeSettings {
                profile,
                role: receipt.role,
                name: config.node.name.to_string(),
            }),
        };
        request.run(&machine).map(drop)
    }
}
