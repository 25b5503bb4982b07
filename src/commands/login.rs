//! `sealift login`.

use std::io::{self, Read};

use sealift_image::registry::{AuthFile, Credentials, Host};
use sealift_image::{Context, Error, Result, text};
use secrecy::SecretString;

use crate::app::App;
use crate::registry_flags::RegistryFlags;
use crate::ui::prompt;

#[derive(clap::Args)]
#[command(
    after_help = "Example:\n  sealift login registry.example -u ann --password-stdin < token.txt"
)]
pub(crate) struct Args {
    /// The registry's host, with its port if it has one
    registry: Host,
    /// The user name
    #[arg(short, long)]
    username: String,
    /// The password. Other users of this machine can see it; prefer --password-stdin
    #[arg(short, long, visible_alias = "password", allow_hyphen_values = true)]
    passwd: Option<String>,
    /// Read the password from standard input
    #[arg(long, conflicts_with = "passwd")]
    password_stdin: bool,
    #[command(flatten)]
    flags: RegistryFlags,
}

pub(super) fn run(args: Args, app: &App) -> Result<()> {
    let host = args.registry.as_str();
    if args.username.contains(':') {
        return Err(Error::input("a user's name cannot have a colon in it"));
    }
    crate::arguments::hide(args.passwd.as_deref(), &app.reporter);
    let password = match args.passwd {
        Some(password) => password.into(),
        None if args.password_stdin => read_password()?,
        None => prompt::secret("Password", "pass --password-stdin")?,
    };
    let credentials = Credentials::password(args.username, password);
    let path = args.flags.auth_files(app)?.remove(0);
    let mut file = AuthFile::read(&path)?;
    let checked = args.flags.client(app)?.check_login(&args.registry, credentials.clone());
    if !checked.with_context(|| format!("cannot log in to {host}"))? {
        app.reporter.warn(format!("{host} asked for no credentials, so these are unchecked"));
    }
    file.set(&args.registry, &credentials)?;
    app.show(&serde_json::json!({ "registry": host, "file": path }), || {
        format!("Logged in to {host}; the credentials are in {}", path.display())
    })
}

/// Some registries' passwords are whole JSON files, so only the last line's end is dropped.
fn read_password() -> Result<SecretString> {
    let mut bytes = Vec::new();
    io::stdin().take(1 << 20).read_to_end(&mut bytes).context("cannot read the password")?;
    match text::decode(&bytes)?.trim_end_matches('\n') {
        "" => Err(Error::input("standard input held no password")),
        password => Ok(password.into()),
    }
}
