//! `sealift agent`: what runs on hosts.

use std::path::PathBuf;

use sealift_image::{Digest, Result};
use sealift_runtime::{AgentJob, Service};
use sealift_transfer::agent;

use crate::app::{App, block_on};

#[derive(clap::Args)]
#[command(
    after_help = "Example:\n  sealift agent receive /var/lib/sealift/my-cluster base sha256:…"
)]
pub(crate) struct Args {
    #[command(subcommand)]
    job: Job,
}

#[derive(clap::Subcommand)]
enum Job {
    /// Assemble a release from what another sealift sends on standard input
    Receive {
        /// The cluster's directory
        root: PathBuf,
        slot: String,
        release: Digest,
        /// Hash every file again
        #[arg(long)]
        verify: bool,
        /// Refuse while another command holds this lock
        #[arg(long, value_name = "FILE")]
        unless_locked: Option<PathBuf>,
    },
    /// Send this binary to a host that connects, until standard input ends
    Lend { address: std::net::IpAddr },
    /// Change this host as another sealift asks on standard input
    Op,
    /// Renew this host's certificates
    Renew,
    /// Save etcd, the certificates and the record in a directory
    Snapshot {
        directory: String,
        /// How many snapshots of its series stay
        keep: Option<usize>,
    },
    /// Switch a slot to the release that another sealift names on standard input
    Activate,
    /// Run one of a cluster's services
    Serve {
        #[arg(value_parser = ["node", "mirror", "renew", "probe"])]
        service: String,
    },
}

pub(super) fn run(args: Args, app: &App) -> Result<()> {
    match args.job {
        Job::Lend { address } => agent::lend(address, std::io::stdin(), std::io::stdout()),
        Job::Op => AgentJob::Operation.run(&app.reporter),
        Job::Renew => AgentJob::Renew.run(&app.reporter),
        Job::Snapshot { directory, keep } => {
            AgentJob::Snapshot { directory, keep }.run(&app.reporter)
        }
        Job::Serve { service } => {
            let service = match service.as_str() {
                "node" => Service::Node,
                "mirror" => Service::Mirror,
                "probe" => Service::Probe,
                _ => Service::Renew,
            };
            block_on(service.run(&app.reporter))
        }
        Job::Activate => {
            agent::serve::<agent::Activate>("/".as_ref(), std::io::stdin(), std::io::stdout())
        }
        Job::Receive { root, slot, release, verify, unless_locked } => {
            let order = agent::Order { root, slot, release, verify };
            agent::receive_unless_locked(
                &order,
                unless_locked.as_deref(),
                std::io::stdin(),
                std::io::stdout(),
            )
        }
    }
}
