//! `sealift support-bundle`.

use std::path::PathBuf;

use sealift_image::{Context, Result};

use super::reach::Reach;
use crate::app::{App, block_on};

#[derive(clap::Args)]
#[command(after_help = "Example:\n  sealift support-bundle -o support.tar.gz")]
pub(crate) struct Args {
    /// The file to write [default: CLUSTER-support.tar.gz]
    #[arg(short, long, value_name = "FILE")]
    output: Option<PathBuf>,
    #[command(flatten)]
    reach: Reach,
}

pub(super) fn run(args: Args, app: &App) -> Result<()> {
    let (operator, _) = args.reach.open(app)?;
    let path = args.output.unwrap_or_else(|| format!("{}-support.tar.gz", operator.cluster).into());
    let mut bundle = Vec::new();
    block_on(operator.support_bundle(&mut bundle))?;
    std::fs::write(&path, bundle).with_context(|| format!("cannot write {}", path.display()))?;
    app.show(&serde_json::json!({ "file": path.to_string_lossy() }), || path.display().to_string())
}
