//! `sealift logout`.

use std::path::PathBuf;

use sealift_image::Result;
use sealift_image::registry::{AuthFile, Host};

use crate::app::App;
use crate::registry_flags::auth_files;

#[derive(clap::Args)]
#[command(after_help = "Example:\n  sealift logout registry.example")]
pub(crate) struct Args {
    /// The registry's host
    #[arg(required_unless_present = "all")]
    registry: Option<Host>,
    /// Log out of every registry
    #[arg(short, long, conflicts_with = "registry")]
    all: bool,
    /// The file that holds the credentials
    #[arg(long, value_name = "FILE", env = "REGISTRY_AUTH_FILE")]
    authfile: Option<PathBuf>,
}

pub(super) fn run(args: Args, app: &App) -> Result<()> {
    let mut others = auth_files(args.authfile, app)?;
    let removed = AuthFile::read(&others.remove(0))?.remove(args.registry.as_ref())?;
    if let Some(host) = &args.registry {
        for path in
            others.iter().filter(|path| AuthFile::read(path).is_ok_and(|file| file.lists(host)))
        {
            let (host, path) = (host.as_str(), path.display());
            app.reporter
                .warn(format!("{path} is another tool's, and still has credentials for {host}"));
        }
    }
    app.show(&serde_json::json!({ "removed": removed }), || match removed.join(", ") {
        none if none.is_empty() => "There was no such login".into(),
        hosts => format!("Logged out of {hosts}"),
    })
}
