//! The `sealift` program: flags in, progress and tables out.

mod app;
mod arguments;
mod commands;
mod registry_flags;
mod ui;

use std::process::ExitCode;

use clap::Parser;
use sealift_image::ErrorKind;

/// Pack a Kubernetes cluster into one image, and install it where there is no internet.
#[derive(Parser)]
#[command(name = "sealift", version, max_term_width = 100)]
struct Cli {
    #[command(subcommand)]
    command: commands::Command,
    #[command(flatten)]
    options: app::Options,
}

fn main() -> ExitCode {
    let Cli { command, options } = Cli::parse();
    let app = app::App::new(options);
    match command.run(&app) {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            app.show_error(&error);
            ExitCode::from(if error.kind() == ErrorKind::Input { 2 } else { 1 })
        }
    }
}
