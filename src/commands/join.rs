//! `sealift join`.

use sealift_image::{Error, Result};
use sealift_runtime::Change;

use super::change::How;
use super::reach::{Hosts, Reach};
use crate::app::App;

#[derive(clap::Args)]
#[command(after_help = "Example:\n  sealift join --nodes 10.0.0.15,10.0.0.16")]
pub(crate) struct Args {
    #[command(flatten)]
    hosts: Hosts,
    /// Set an environment variable for scripts that run on these hosts
    #[arg(short, long, value_name = "NAME=VALUE")]
    env: Vec<String>,
    #[command(flatten)]
    reach: Reach,
    #[command(flatten)]
    how: How,
}

pub(super) fn run(args: Args, app: &App) -> Result<()> {
    crate::arguments::hide_values(&args.env, &app.reporter);
    let (operator, file) = args.reach.open(app)?;
    let mut hosts = args.hosts.specs(&file.cluster.hosts)?;
    if hosts.is_empty() {
        return Err(Error::input("no host is named").with_help("give --masters or --nodes"));
    }
    for host in &mut hosts {
        args.env.iter().try_for_each(|pair| host.env.set_all(pair))?;
    }
    args.how.carry_out(app, &operator, Change::Join(hosts))
}
