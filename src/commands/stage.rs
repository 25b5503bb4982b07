//! `sealift stage`.

use std::time::Duration;

use sealift_image::report::Size;
use sealift_image::{Error, Result};
use sealift_runtime::{HostPath, Staged, parse_duration};

use super::reach::{self, Hosts, Reach};
use crate::app::{App, block_on};
use crate::ui::table;

#[derive(clap::Args)]
#[command(after_help = "Examples:
  sealift stage shop:v2         # to the cluster's hosts
  sealift stage shop:v1 --masters 10.0.0.11 --nodes 10.0.0.12")]
pub(crate) struct Args {
    /// An image name or a bundle file
    image: String,
    #[command(flatten)]
    hosts: Hosts,
    /// The directory on each host for the images' files [default: /var/lib/sealift]
    #[arg(long, value_name = "DIR")]
    data_root: Option<HostPath>,
    /// Hash every file on the hosts, even those that look unchanged
    #[arg(long)]
    verify: bool,
    /// Fail a host that makes no progress for this long, such as 90s, 10m or 1h
    #[arg(long, default_value = "10m", value_parser = parse_duration, value_name = "TIME")]
    timeout: Duration,
    #[command(flatten)]
    reach: Reach,
}

pub(super) fn run(args: Args, app: &App) -> Result<()> {
    let (operator, file) = args.reach.open_or(args.hosts.unnamed(), app)?;
    let mut cluster = file.cluster;
    args.hosts.add_to(&mut cluster.hosts)?;
    cluster.data_root = args.data_root.or(cluster.data_root);
    let [(name, root)] = &reach::images(&operator, std::slice::from_ref(&args.image))?[..] else {
        return Err(Error::input(format!("{} does not hold exactly one image", args.image))
            .with_help("its images are in the store now; stage each by name"));
    };
    let staged =
        block_on(operator.stage_with_timeout(name, root, &cluster, args.verify, args.timeout))?;
    app.show(&serde_json::json!({"digest": root.digest, "hosts": staged}), || {
        let row = |Staged { host, delivered, .. }: &Staged| {
            [
                host.to_string(),
                delivered.release.short(),
                delivered.sent_files.to_string(),
                Size(delivered.sent_bytes).to_string(),
            ]
        };
        table::render(["HOST", "RELEASE", "FILES SENT", "BYTES SENT"], staged.iter().map(row))
    })
}
