//! The `sealift` program: flags in, progress and tables out.
//!
//! `cli` reads the command line into one of the `commands`. Each is handed an `app`, calls a
//! library crate, and gives its result back to the `app`, which has `ui` show it.
//! What happens on the way goes to the `log`.

mod app;
mod arguments;
mod cli;
mod commands;
mod installer;
mod interrupt;
mod log;
#[cfg(all(target_env = "gnu", target_feature = "crt-static"))]
mod name_service;
mod registry_flags;
mod ui;

use std::process::ExitCode;
use std::sync::Arc;

use sealift_image::ErrorKind;

fn main() -> ExitCode {
    #[cfg(all(target_env = "gnu", target_feature = "crt-static"))]
    name_service::use_built_in();
    let (name, cli::Cli { command, options }) = cli::read();
    let app = Arc::new(app::App::new(options, &name, command.is_internal()));
    if !command.is_internal() {
        interrupt::watch(&app);
    }
    match command.run(&app, cli::definition) {
        Ok(()) => {
            app.log.finish(None);
            ExitCode::SUCCESS
        }
        Err(error) => {
            app.show_error(&error);
            ExitCode::from(if error.kind() == ErrorKind::Input { 2 } else { 1 })
        }
    }
}
