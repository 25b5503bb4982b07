//! `sealift restore`.

use std::path::PathBuf;

use sealift_image::{Error, Result};
use sealift_runtime::{Backup, Change, Snapshot};

use super::backup::passphrase;
use super::change::How;
use super::reach::{Hosts, Reach, Unnamed};
use crate::app::App;

#[derive(clap::Args)]
#[command(
    after_help = "Without --masters or --nodes, the cluster's existing hosts are used, and all must be reachable.

Examples:
  sealift restore shop.backup
  sealift restore shop.backup --masters 10.0.0.21 --nodes 10.0.0.22
  sealift restore --snapshot daily-20260101T0030Z"
)]
pub(crate) struct Args {
    /// A file that `sealift backup` wrote
    #[arg(required_unless_present = "snapshot")]
    backup: Option<PathBuf>,
    /// Restore an etcd snapshot kept on a control-plane host; `status --json` lists the snapshots
    #[arg(long, value_name = "NAME", conflicts_with = "backup")]
    snapshot: Option<String>,
    /// An age identity file, for a backup that was made with --recipient
    #[arg(long, value_name = "FILE")]
    identity: Option<PathBuf>,
    #[command(flatten)]
    hosts: Hosts,
    #[command(flatten)]
    reach: Reach,
    #[command(flatten)]
    how: How,
}

pub(super) fn run(args: Args, app: &App) -> Result<()> {
    let asked = args.reach.cluster.clone();
    let (mut operator, mut file) = args.reach.open_or(Unnamed::Default, app)?;
    args.hosts.add_to(&mut file.cluster.hosts)?;
    let snapshot = match &args.backup {
        None => Snapshot::OnHost(args.snapshot.unwrap_or_default()),
        Some(path) => {
            let backup =
                Backup::open(&operator.store, path, args.identity.as_ref(), || passphrase(false))?;
            if let Some(asked) = asked.or(file.name).filter(|asked| asked != backup.cluster()) {
                return Err(Error::input(format!(
                    "the backup is of cluster {}, not {asked}",
                    backup.cluster()
                )));
            }
            operator.cluster = backup.cluster().clone();
            Snapshot::Here(backup)
        }
    };
    args.how.carry_out(app, &operator, Change::Restore(snapshot, file.cluster.hosts))
}
