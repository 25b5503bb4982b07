//! `sealift build`.

use std::path::PathBuf;

use sealift_builder::{Dialect, LockMode, Options};
use sealift_image::layer::Compression;
use sealift_image::{Error, Platform, Reference, Result};

use crate::app::App;
use crate::registry_flags::RegistryFlags;

#[derive(clap::Args)]
#[command(after_help = "Example:\n  sealift build -f Kubefile -t shop:v1 .")]
pub(crate) struct Args {
    /// The folder that sources are read from
    #[arg(default_value = ".")]
    context: PathBuf,
    /// The Kubefile [default: Kubefile, Sealfile, Dockerfile or Containerfile in the context]
    #[arg(short, long, alias = "kubefile")]
    file: Option<PathBuf>,
    /// A name for the image; may be repeated
    #[arg(short, long = "tag", alias = "imageName", value_name = "NAME", required = true)]
    tags: Vec<Reference>,
    /// A value for an ARG
    #[arg(long = "build-arg", value_name = "NAME=VALUE")]
    args: Vec<String>,
    /// Read the file as old (sealer 0.8), new (sealer 0.9) or sealos [default: detect]
    #[arg(long)]
    dialect: Option<Dialect>,
    /// Build this stage instead of the last
    #[arg(long, value_name = "STAGE")]
    target: Option<String>,
    /// The platforms to build for, as linux/amd64,linux/arm64 [default: this machine's]
    #[arg(long, value_delimiter = ',')]
    platform: Vec<Platform>,
    /// How layers are compressed; gzip is for old tools
    #[arg(long, value_parser = ["zstd", "gzip"], default_value = "zstd")]
    compression: String,
    /// Keep every container image byte for byte, so that its vendor's signature holds
    #[arg(long)]
    keep_digests: bool,
    /// Reuse no layer, download or result of RUN
    #[arg(long)]
    no_cache: bool,
    /// Use no network: only the context, the store and the cache
    #[arg(long)]
    offline: bool,
    /// Pull the base even if the store has it
    #[arg(long, conflicts_with = "offline")]
    pull: bool,
    /// Fail if anything is not as the lock file pins it
    #[arg(long, group = "lock")]
    locked: bool,
    /// Look up every tag and URL again, and pin them anew
    #[arg(long, group = "lock")]
    update_lock: bool,
    /// Neither read nor write a lock file
    #[arg(long, group = "lock")]
    no_lock: bool,
    /// The lock file [default: the Kubefile's name and .lock]
    #[arg(long, value_name = "FILE")]
    lock_file: Option<PathBuf>,
    #[command(flatten)]
    registry: RegistryFlags,
}

pub(super) fn run(args: Args, app: &App) -> Result<()> {
    let pair = |text: &String| match text.split_once('=') {
        Some((name, value)) => Ok((name.to_owned(), value.to_owned())),
        None => Err(Error::input(format!("write --build-arg {text}=VALUE"))),
    };
    let options = Options {
        file: args.file.unwrap_or_else(|| args.context.join("Kubefile")),
        context: args.context,
        names: args.tags,
        dialect: args.dialect,
        target: args.target,
        platforms: args.platform,
        args: args.args.iter().map(pair).collect::<Result<_>>()?,
        compression: if args.compression == "gzip" { Compression::Gzip } else { Compression::Zstd },
        keep_digests: args.keep_digests,
        no_cache: args.no_cache,
        offline: args.offline,
        pull: args.pull,
        lock: match (args.locked, args.update_lock, args.no_lock) {
            (true, ..) => LockMode::Locked,
            (_, true, _) => LockMode::Update,
            (.., true) => LockMode::None,
            _ => LockMode::Keep,
        },
        lock_file: args.lock_file,
        ..Options::default()
    };
    let client = args.registry.client(app)?;
    let built = sealift_builder::build(&app.store()?, &client, &options, &app.reporter)?;
    app.show(&built, || built.digest.to_string())
}
