//! `sealift completion`.

use clap_complete::Shell;
use sealift_image::Result;

use crate::app::App;

#[derive(clap::Args)]
#[command(after_help = "Example:\n  sealift completion bash > /etc/bash_completion.d/sealift")]
pub(crate) struct Args {
    /// The shell to print the script for
    shell: Shell,
}

pub(super) fn run(args: Args, app: &App, mut program: clap::Command) -> Result<()> {
    let mut script = Vec::new();
    clap_complete::generate(args.shell, &mut program, "sealift", &mut script);
    let script = String::from_utf8_lossy(&script);
    app.show(&script, || script.to_string())
}
