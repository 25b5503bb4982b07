//! `sealift trust`.

use std::path::PathBuf;

use sealift_image::signature::PublicKey;
use sealift_image::{Error, Reference, Result};
use sealift_runtime::{Change, KeyChange, KeyScope, Name, Options, Trust};
use time::UtcDateTime;

use super::reach::Reach;
use crate::app::{App, block_on};
use crate::ui::{printable, table};

#[derive(clap::Args)]
#[command(
    mut_args = |flag| flag.global(true),
    after_help = "Examples:
  sealift trust list                         # the keys, and their changes
  sealift trust add vendor-2027.pub --all
  sealift trust add site.pub --image tools
  sealift trust remove first"
)]
pub(crate) struct Args {
    #[command(subcommand)]
    action: Option<Action>,
    #[command(flatten)]
    reach: Reach,
}

#[derive(clap::Subcommand)]
enum Action {
    /// Show the keys, and when and by whom they were changed
    #[command(after_help = "Example:\n  sealift trust list --json")]
    List,
    /// Trust a key: accept the images that it has signed
    Add(Add),
    /// Stop trusting a key
    Remove(Remove),
}

#[derive(clap::Args)]
#[command(after_help = "Example:\n  sealift trust add vendor-2027.pub --base --image shop")]
#[command(group = clap::ArgGroup::new("scope").required(true).multiple(true))]
struct Add {
    /// A cosign public key file
    #[arg(value_name = "KEY")]
    public_key: PathBuf,
    /// A name for the key [default: the file's name]
    #[arg(long)]
    name: Option<Name>,
    /// Trust the key for every image
    #[arg(long, group = "scope", conflicts_with_all = ["base", "image"])]
    all: bool,
    /// Trust the key for the base image, which contains Kubernetes
    #[arg(long, group = "scope")]
    base: bool,
    /// Trust the key for the application image with this name, with any tag and from any registry
    #[arg(long, group = "scope", value_name = "NAME")]
    image: Vec<String>,
}

#[derive(clap::Args)]
#[command(after_help = "Example:\n  sealift trust remove first")]
struct Remove {
    /// The key's name or fingerprint
    #[arg(value_name = "KEY")]
    name: String,
    /// Do not ask before the last key is removed
    #[arg(short, long)]
    yes: bool,
}

pub(super) fn run(args: Args, app: &App) -> Result<()> {
    let (change, yes) = match args.action {
        None | Some(Action::List) => (None, false),
        Some(Action::Add(add)) => (Some(add.change()?), false),
        Some(Action::Remove(Remove { name, yes })) => (Some(KeyChange::Remove(name)), yes),
    };
    let (operator, _) = args.reach.open(app)?;
    let trust = block_on(async {
        if let Some(change) = change {
            let prepared = operator.prepare(Change::Trust(change), Options::default()).await?;
            prepared.check()?;
            if let Some(loss) = prepared.loss().filter(|_| !yes) {
                app.confirm(&format!("{loss} Go on?"))?;
            }
            prepared.apply().await?;
        }
        operator.trust().await
    })?;
    app.show(&trust, || describe(&trust))
}

impl Add {
    fn change(&self) -> Result<KeyChange> {
        let key = PublicKey::read(&self.public_key)?;
        let stem = self.public_key.file_stem().unwrap_or_default().to_string_lossy().to_lowercase();
        let from_file = || {
            stem.replace(['_', '.', ' '], "-")
                .parse()
                .map_err(|error: Error| error.with_help("name the key with --name"))
        };
        let name = self.name.clone().map_or_else(from_file, Ok)?;
        let images = self.image.iter().map(|text| image_name(text)).collect::<Result<_>>()?;
        Ok(KeyChange::Add {
            name,
            key: key.into(),
            scope: KeyScope { all: self.all, base: self.base, images },
        })
    }
}

/// A cluster tells its application images apart by this alone, so more would promise too much.
fn image_name(text: &str) -> Result<String> {
    let name: Reference = text.parse()?;
    match name.repository().rsplit('/').next() {
        Some(last) if last == text => Ok(last.into()),
        last => Err(Error::input(format!(
            "--image takes a name with no registry, path or tag, not {text}"
        ))
        .with_help(format!("write --image {}", last.unwrap_or_default()))),
    }
}

fn describe(trust: &Trust) -> String {
    let keys =
        trust.keys.iter().map(|it| [it.name.clone(), it.fingerprint.short(), it.scope.to_string()]);
    let keys = match trust.keys.is_empty() {
        true => "The cluster has no key, and takes any image.".into(),
        false => table::render(["KEY", "FINGERPRINT", "FOR"], keys),
    };
    if trust.changes.is_empty() {
        return keys;
    }
    let changes = trust.changes.iter().map(|it| {
        let time = UtcDateTime::from_unix_timestamp(it.time).unwrap_or(UtcDateTime::UNIX_EPOCH);
        let time = format!("{} {:02}:{:02}", time.date(), time.hour(), time.minute());
        [time, printable(&it.user), printable(&it.change)]
    });
    format!("{}\n\n{}", keys.trim_end(), table::render(["TIME (UTC)", "USER", "CHANGE"], changes))
}
