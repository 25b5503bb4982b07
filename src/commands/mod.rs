//! The commands, each in a module with its flags.

mod agent;
mod build;
mod completion;
mod version;

use sealift_image::Result;

use crate::app::App;

#[derive(clap::Subcommand)]
pub(crate) enum Command {
    // Build
    /// Build an image from a Kubefile
    Build(build::Args),

    // Keep

    // Move

    // Install

    // Other
    /// Print sealift's version
    Version(version::Args),
    /// Print a completion script for a shell
    Completion(completion::Args),
    /// What runs on hosts
    #[command(hide = true)]
    Agent(agent::Args),
}

impl Command {
    pub(crate) fn run(self, app: &App) -> Result<()> {
        match self {
            Self::Build(args) => build::run(args, app),
            Self::Version(args) => version::run(args, app),
            Self::Completion(args) => completion::run(args, app),
            Self::Agent(args) => agent::run(args, app),
        }
    }
}
