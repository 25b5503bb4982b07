//! `sealift kubeconfig`.

use sealift_image::Result;

use super::reach::Reach;
use crate::app::{App, block_on};

#[derive(clap::Args)]
#[command(after_help = "Example:\n  sealift kubeconfig > shop.kubeconfig")]
pub(crate) struct Args {
    #[command(flatten)]
    reach: Reach,
}

pub(super) fn run(args: Args, app: &App) -> Result<()> {
    let (operator, _) = args.reach.open(app)?;
    let kubeconfig = block_on(operator.kubeconfig())?;
    app.show(&serde_json::json!({ "kubeconfig": kubeconfig }), || kubeconfig.clone())
}
