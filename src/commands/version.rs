//! `sealift version`.

use sealift_image::{Platform, Result};

use crate::app::App;

#[derive(clap::Args)]
#[command(after_help = "Example:\n  sealift version --short")]
pub(crate) struct Args {
    /// Print only the version number
    #[arg(long)]
    short: bool,
}

pub(super) fn run(args: Args, app: &App) -> Result<()> {
    let (version, platform) = (env!("CARGO_PKG_VERSION"), Platform::local().to_string());
    app.show(&serde_json::json!({ "version": version, "platform": platform }), || {
        if args.short { version.into() } else { format!("sealift {version} ({platform})") }
    })
}
