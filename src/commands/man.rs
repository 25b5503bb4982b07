//! `sealift man`.

use std::path::PathBuf;

use sealift_image::{Context, Result};

use crate::app::App;

#[derive(clap::Args)]
#[command(after_help = "Example:\n  sealift man /usr/local/share/man/man1")]
pub(crate) struct Args {
    /// The directory to write to, one page for each command
    folder: PathBuf,
}

pub(super) fn run(Args { folder }: Args, app: &App, program: clap::Command) -> Result<()> {
    std::fs::create_dir_all(&folder)
        .and_then(|()| clap_mangen::generate_to(program, &folder))
        .with_context(|| format!("cannot write to {}", folder.display()))?;
    app.show(&serde_json::json!({ "folder": folder.to_string_lossy() }), String::new)
}
