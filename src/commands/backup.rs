//! `sealift backup`.

use std::io::BufWriter;
use std::path::{Path, PathBuf};

use sealift_image::{Context, Error, Result, report};
use sealift_runtime::Protection;
use secrecy::{ExposeSecret, SecretString};

use super::reach::Reach;
use crate::app::{App, block_on};
use crate::ui::prompt;

const PASSPHRASE: &str = "SEALIFT_BACKUP_PASSPHRASE";

#[derive(clap::Args)]
#[command(
    after_help = "The backup is encrypted, and does not include volumes. Enter a passphrase at the prompt, or set the environment variable SEALIFT_BACKUP_PASSPHRASE.

Example:
  sealift backup -o shop.backup"
)]
pub(crate) struct Args {
    /// The file to write
    #[arg(short, long, value_name = "FILE")]
    output: PathBuf,
    /// Encrypt with this age public key instead of a passphrase; may be repeated
    #[arg(long, value_name = "age1…")]
    recipient: Vec<String>,
    /// Do not encrypt: anyone with the file can read the cluster's keys and Secrets
    #[arg(long, conflicts_with = "recipient")]
    no_encrypt: bool,
    #[command(flatten)]
    reach: Reach,
}

/// `confirm` asks twice, since a slip would make the backup useless.
pub(super) fn passphrase(confirm: bool) -> Result<SecretString> {
    if let Some(given) = std::env::var(PASSPHRASE).ok().filter(|given| !given.is_empty()) {
        report::conceal(&given);
        return Ok(given.into());
    }
    let ask = |question| prompt::secret(question, &format!("set {PASSPHRASE}"));
    let typed = ask("The backup's passphrase")?;
    if typed.expose_secret().is_empty() {
        return Err(Error::input("the passphrase is empty"));
    }
    if confirm && ask("Once more")?.expose_secret() != typed.expose_secret() {
        return Err(Error::input("the two passphrases differ"));
    }
    Ok(typed)
}

pub(super) fn run(args: Args, app: &App) -> Result<()> {
    let (operator, _) = args.reach.open(app)?;
    let protection = match (args.no_encrypt, args.recipient.is_empty()) {
        (true, _) => Protection::None,
        (false, true) => Protection::Passphrase(passphrase(true)?),
        (false, false) => Protection::Recipients(args.recipient),
    };
    // An older backup of that name stays until the new one is whole.
    let (path, cannot) = (&args.output, || format!("cannot write {}", args.output.display()));
    let folder = path.parent().filter(|folder| *folder != Path::new("")).unwrap_or(Path::new("."));
    // Named so that a user knows it for what it is, should the command be killed.
    let file = tempfile::Builder::new()
        .prefix(path.file_name().unwrap_or_default())
        .suffix(".partial")
        .tempfile_in(folder)
        .with_context(cannot)?;
    block_on(operator.backup(BufWriter::new(file.as_file()), protection))?;
    file.as_file().sync_all().with_context(cannot)?;
    file.persist(path).with_context(cannot)?;
    app.show(&serde_json::json!({ "file": path.to_string_lossy() }), || path.display().to_string())
}
