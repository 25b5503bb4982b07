//! `sealift build`.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use sealift_builder::{Dialect, LockMode, Options};
use sealift_image::layer::Compression;
use sealift_image::{Error, Platform, Reference, Result, report};

use crate::app::App;
use crate::registry_flags::RegistryFlags;

const FILE_NAMES: [&str; 4] = ["Kubefile", "Sealfile", "Dockerfile", "Containerfile"];

#[derive(clap::Args)]
#[command(after_help = "Example:\n  sealift build -f Kubefile -t shop:v1 .")]
pub(crate) struct Args {
    /// The build context: the directory that sources are read from
    #[arg(default_value = ".")]
    context: PathBuf,
    /// The Kubefile [default: Kubefile, Sealfile, Dockerfile or Containerfile in the context]
    #[arg(short, long, alias = "kubefile")]
    file: Option<PathBuf>,
    /// A name for the image; may be repeated
    #[arg(short, long = "tag", alias = "imageName", value_name = "NAME", required = true)]
    tags: Vec<Reference>,
    #[command(flatten)]
    reading: ReadingFlags,
    /// A label for the image
    #[arg(long = "label", value_name = "NAME=VALUE")]
    labels: Vec<String>,
    /// An annotation for the image's manifest
    #[arg(long = "annotation", value_name = "NAME=VALUE")]
    annotations: Vec<String>,
    /// How layers are compressed; gzip is for old tools
    #[arg(long, value_parser = ["zstd", "gzip"], default_value = "zstd")]
    compression: String,
    /// sealer's two ways to say an image's kind. sealift goes by what the image holds
    #[arg(long = "base", hide = true, num_args = 0..=1, require_equals = true)]
    _base: Option<Option<bool>>,
    #[arg(long = "type", hide = true, value_parser = ["kube-installer", "app-installer"])]
    _kind: Option<String>,

    /// Also bundle the container images listed in this file, one per line
    #[arg(long, value_name = "FILE", help_heading = "Container images")]
    image_list: Vec<PathBuf>,
    /// Also bundle the private images listed, with credentials, in this file [default:
    /// imageListWithAuth.yaml in the context]
    #[arg(long, value_name = "FILE", help_heading = "Container images")]
    image_list_with_auth: Option<PathBuf>,
    /// Do not bundle this container image, and do not warn about it
    #[arg(long, value_name = "NAME", value_delimiter = ',', help_heading = "Container images")]
    ignore_image: Vec<Reference>,
    /// Like --ignore-image, for each image listed in this file
    #[arg(long, value_name = "FILE", help_heading = "Container images")]
    ignored_image_list: Vec<PathBuf>,
    /// With lite, bundle no images from registries: the cluster must pull them itself
    #[arg(long, value_parser = ["all", "lite"], default_value = "all")]
    #[arg(value_name = "MODE", help_heading = "Container images")]
    build_mode: String,
    /// Keep every container image byte for byte, so that vendors' signatures stay valid
    #[arg(long, help_heading = "Container images")]
    keep_digests: bool,

    #[command(flatten)]
    pins: PinFlags,
    #[command(flatten)]
    registry: RegistryFlags,
}

/// What decides the meaning of a Kubefile.
#[derive(clap::Args)]
pub(super) struct ReadingFlags {
    /// Set an ARG; with NAME alone, read the environment variable NAME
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
    /// Treat each warning that the image may be incomplete as an error
    #[arg(long)]
    strict: bool,
    /// A file of rules for the images that operators start, in addition to imageRules.yaml in the
    /// context
    #[arg(long, value_name = "FILE")]
    image_rules: Vec<PathBuf>,
}

#[derive(clap::Args)]
#[command(next_help_heading = "Lock file and cache")]
struct PinFlags {
    /// Fail if the lock file would have to change
    #[arg(long, group = "lock")]
    locked: bool,
    /// Resolve every tag and URL again, and update the lock file
    #[arg(long, group = "lock")]
    update_lock: bool,
    /// Neither read nor write a lock file
    #[arg(long, group = "lock")]
    no_lock: bool,
    /// The lock file [default: the Kubefile's path with .lock appended]
    #[arg(long, value_name = "FILE")]
    lock_file: Option<PathBuf>,
    /// Use no network: only the context, the store and the cache
    #[arg(long)]
    offline: bool,
    /// Do not reuse cached layers, downloads or RUN results
    #[arg(long)]
    no_cache: bool,
    /// When to pull the base image; by default, only if it is not in the local store
    #[arg(long, value_name = "WHEN", value_parser = ["always", "missing", "ifnewer"])]
    #[arg(num_args = 0..=1, require_equals = true, default_missing_value = "always")]
    pull: Option<String>,
}

pub(super) fn run(args: Args, app: &App) -> Result<()> {
    if let Some(name) = args.tags.iter().find(|name| name.digest().is_some()) {
        return Err(Error::input(format!("{name} has a digest, which only the build can tell")));
    }
    let file = args.file.map_or_else(|| default_file(&args.context), Ok)?;
    let pins = args.pins;
    let options = Options {
        names: args.tags,
        labels: pairs("--label", &args.labels, |_| Some(String::new()))?,
        annotations: pairs("--annotation", &args.annotations, |_| Some(String::new()))?,
        compression: if args.compression == "gzip" { Compression::Gzip } else { Compression::Zstd },
        image_lists: args.image_list,
        auth_list: args.image_list_with_auth,
        ignored_images: args.ignore_image,
        ignored_image_lists: args.ignored_image_list,
        lite: args.build_mode == "lite",
        keep_digests: args.keep_digests,
        no_cache: pins.no_cache,
        offline: pins.offline,
        pull: pins.pull.is_some_and(|when| when != "missing"),
        lock: match (pins.locked, pins.update_lock, pins.no_lock) {
            (true, ..) => LockMode::Locked,
            (_, true, _) => LockMode::Update,
            (.., true) => LockMode::None,
            _ => LockMode::Keep,
        },
        lock_file: pins.lock_file,
        ..args.reading.options(file, args.context)?
    };
    let client = args.registry.client(app)?;
    let built = sealift_builder::build(&app.store()?, &client, &options, &app.reporter)?;
    app.show(&built, || built.digest.to_string())
}

impl ReadingFlags {
    pub(super) fn options(self, file: PathBuf, context: PathBuf) -> Result<Options> {
        let args = pairs("--build-arg", &self.args, |name| std::env::var(name).ok())?;
        args.values().for_each(|value| report::conceal(value));
        Ok(Options {
            file,
            context,
            args,
            dialect: self.dialect,
            target: self.target,
            platforms: self.platform,
            strict: self.strict,
            image_rules: self.image_rules,
            ..Options::default()
        })
    }
}

/// sealer looks in the working folder, and sealos in the context.
fn default_file(context: &Path) -> Result<PathBuf> {
    let folder = if context == Path::new(".") { Path::new("") } else { context };
    let mut places = FILE_NAMES.iter().map(|name| folder.join(name)).chain([FILE_NAMES[0].into()]);
    places.find(|path| path.is_file()).ok_or_else(|| {
        Error::input(format!("there is no Kubefile in {}", context.display()))
            .with_help("name the file with -f")
    })
}

/// Reads `NAME=VALUE`. As in sealer, `A=1,B=2` is two, while `A=1,2` is one.
fn pairs(
    flag: &str,
    given: &[String],
    alone: impl Fn(&str) -> Option<String>,
) -> Result<BTreeMap<String, String>> {
    let is_pair = |text: &str| {
        let is_name = |name: &str| name.chars().all(|c| c.is_ascii_alphanumeric() || c == '_');
        text.split_once('=').is_some_and(|(name, _)| is_name(name))
    };
    let split = given.iter().flat_map(|text| {
        if text.split(',').all(is_pair) { text.split(',').collect() } else { vec![text.as_str()] }
    });
    let pair = |text: &str| match text.split_once('=') {
        Some(("", _)) => Err(Error::input(format!("{flag} needs a name before ="))),
        Some((name, value)) => Ok((name.into(), value.into())),
        None => alone(text).map(|value| (text.into(), value)).ok_or_else(|| {
            Error::input(format!("{flag} {text} has no value, and the environment has none"))
        }),
    };
    split.map(pair).collect()
}
