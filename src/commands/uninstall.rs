//! `sealift uninstall`.

use sealift_image::Result;
use sealift_runtime::Change;

use super::change::How;
use super::reach::Reach;
use crate::app::App;

#[derive(clap::Args)]
#[command(after_help = "Example:\n  sealift uninstall shop --delete-data")]
pub(crate) struct Args {
    /// The applications or application images to remove
    #[arg(required = true, value_name = "NAME")]
    names: Vec<String>,
    #[command(flatten)]
    reach: Reach,
    #[command(flatten)]
    how: How,
}

pub(super) fn run(args: Args, app: &App) -> Result<()> {
    let (operator, _) = args.reach.open(app)?;
    args.how.carry_out(app, &operator, Change::Uninstall(args.names))
}
