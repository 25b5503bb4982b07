//! `sealift upgrade`.

use sealift_image::{Error, Result};
use sealift_runtime::{Change, Install};

use super::change::How;
use super::inputs::InputFlags;
use super::reach::{self, Reach};
use crate::app::{App, block_on};

#[derive(clap::Args)]
#[command(
    after_help = "Examples:\n  sealift upgrade shop:v2\n  sealift upgrade update.tar --batch 3\n  sealift upgrade kubernetes:v1.34.3 kubernetes:v1.35.0   # in order"
)]
pub(crate) struct Args {
    /// Image names or bundle files; several base images are installed one after another [default:
    /// the Clusterfile's]
    #[arg(value_name = "IMAGE")]
    images: Vec<String>,
    /// Set an environment variable for the image's scripts and commands
    #[arg(short, long, value_name = "NAME=VALUE")]
    env: Vec<String>,
    #[command(flatten)]
    inputs: InputFlags,
    #[command(flatten)]
    reach: Reach,
    #[command(flatten)]
    pub(super) how: How,
}

pub(super) fn run(args: Args, app: &App) -> Result<()> {
    crate::arguments::hide_values(&args.env, &app.reporter);
    let (operator, mut file) = args.reach.open(app)?;
    args.env.iter().try_for_each(|pair| file.cluster.settings.env.set_all(pair))?;
    args.inputs.add_to(&mut file.cluster.inputs, app)?;
    let images =
        reach::images(&operator, if args.images.is_empty() { &file.images } else { &args.images })?;
    if images.is_empty() {
        return Err(Error::input("no image is named")
            .with_help("give an image, a bundle, or -f Clusterfile"));
    }
    let complete = !file.cluster.hosts.is_empty();
    let install = Install { images, cluster: file.cluster, complete, ..Install::default() };
    let steps = block_on(operator.upgrade_path(install))?;
    if steps.len() > 1 {
        let names: Vec<String> = steps.iter().map(|step| step.images[0].0.to_string()).collect();
        app.reporter.note(format!("upgrading to {}", names.join(", then ")));
    }
    let changes = steps.into_iter().map(|step| Change::Upgrade(Box::new(step)));
    args.how.carry_out_in_order(app, &operator, changes.collect())
}
