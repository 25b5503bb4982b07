//! `sealift confine`, which `build` starts for each RUN.

use std::path::PathBuf;

use sealift_image::Result;

#[derive(clap::Args)]
pub(crate) struct Args {
    file: PathBuf,
}

pub(super) fn run(args: &Args) -> Result<()> {
    std::process::exit(sealift_builder::confine(&args.file)?)
}
