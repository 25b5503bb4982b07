//! `sealift delete`.

use sealift_image::{Error, Result};
use sealift_runtime::Change;

use super::change::How;
use super::reach::{Hosts, Reach, Unnamed};
use crate::app::App;

#[derive(clap::Args)]
#[command(
    after_help = "Examples:\n  sealift delete --nodes 10.0.0.15\n  sealift delete --all --yes"
)]
pub(crate) struct Args {
    #[command(flatten)]
    hosts: Hosts,
    /// Delete the whole cluster and wipe every host; -f without --masters or --nodes does the same
    #[arg(short, long)]
    all: bool,
    /// sealer's flag for removing the files too, which sealift always does
    #[arg(long, hide = true)]
    prune: bool,
    #[command(flatten)]
    reach: Reach,
    #[command(flatten)]
    how: How,
}

pub(super) fn reset(args: Args, app: &App) -> Result<()> {
    run(Args { all: true, ..args }, app)
}

pub(super) fn run(args: Args, app: &App) -> Result<()> {
    let has_file = args.reach.file.is_some();
    let is_partial = !args.all && !args.hosts.specs(&[])?.is_empty();
    let unnamed = if is_partial { Unnamed::OnlyKnown } else { Unnamed::Default };
    let (operator, file) = args.reach.open_or(unnamed, app)?;
    let named = args.hosts.specs(&[])?.into_iter().map(|host| host.address);
    let change = match (args.all || (has_file && named.len() == 0), named.len()) {
        (true, _) => Change::Destroy(
            named.chain(file.cluster.hosts.into_iter().map(|host| host.address)).collect(),
        ),
        (false, 1..) => Change::Remove(named.collect()),
        (false, 0) => {
            return Err(
                Error::input("no host is named").with_help("give --masters or --nodes, or --all")
            );
        }
    };
    args.how.carry_out(app, &operator, change)
}
