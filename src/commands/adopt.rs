//! `sealift adopt`.

use sealift_image::Result;
use sealift_runtime::{Change, Cluster, HostPath, Install, Settings};

use super::change::How;
use super::inputs::InputFlags;
use super::reach::{self, Hosts, Reach, Unnamed};
use crate::app::App;

#[derive(clap::Args)]
#[command(after_help = "Example:\n  sealift adopt kubernetes:v1.34.3 --masters 10.0.0.11")]
pub(crate) struct Args {
    /// A base image with the Kubernetes version that the cluster runs: a name or a bundle file
    image: String,
    #[command(flatten)]
    hosts: Hosts,
    /// The directory on each host for the images' files [default: /var/lib/sealift]
    #[arg(long, value_name = "DIR")]
    data_root: Option<HostPath>,
    #[command(flatten)]
    inputs: InputFlags,
    #[command(flatten)]
    reach: Reach,
    #[command(flatten)]
    how: How,
}

pub(super) fn run(args: Args, app: &App) -> Result<()> {
    let (operator, file) = args.reach.open_or(Unnamed::Default, app)?;
    if file.cluster.settings != Settings::default() {
        app.reporter.warn("adopt takes only hosts, logins and inputs from the file, and the other settings from the running cluster");
    }
    let mut cluster =
        Cluster { data_root: args.data_root.or(file.cluster.data_root), ..Cluster::default() };
    (cluster.hosts, cluster.inputs) = (file.cluster.hosts, file.cluster.inputs);
    args.inputs.add_to(&mut cluster.inputs, app)?;
    args.hosts.add_to(&mut cluster.hosts)?;
    let images = reach::images(&operator, &[args.image])?;
    let install = Install { images, cluster, ..Install::default() };
    args.how.carry_out(app, &operator, Change::Adopt(Box::new(install)))
}
