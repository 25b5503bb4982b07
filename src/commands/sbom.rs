//! `sealift sbom`.

use std::path::PathBuf;
use std::time::{Duration, SystemTime};

use sealift_image::sbom::Bill;
use sealift_image::{Context, Error, Image, Platform, Reference, Result};

use crate::app::App;

#[derive(clap::Args)]
#[command(after_help = "Example:\n  sealift sbom shop:v1 --format cyclonedx -o shop.cdx.json")]
pub(crate) struct Args {
    /// An image in the local store
    image: Reference,
    /// The SBOM format; both are JSON
    #[arg(long, value_enum, default_value_t)]
    format: Format,
    /// Write to this file instead of standard output
    #[arg(short, long, value_name = "FILE")]
    output: Option<PathBuf>,
    /// The platform to describe; required if the image has several
    #[arg(long)]
    platform: Option<Platform>,
    /// The SPDX document's creation time, in seconds since 1970
    #[arg(long, value_name = "SECONDS", env = "SOURCE_DATE_EPOCH")]
    created: Option<u32>,
}

#[derive(Clone, Copy, Default, clap::ValueEnum)]
enum Format {
    /// SPDX 2.3 in JSON
    #[default]
    #[value(alias = "spdx-json")]
    Spdx,
    /// CycloneDX 1.5 in JSON
    #[value(alias = "cyclonedx-json")]
    Cyclonedx,
}

pub(super) fn run(args: Args, app: &App) -> Result<()> {
    let (store, name) = (app.store()?, &args.image);
    let root = store.resolve(name)?;
    let images = match &args.platform {
        Some(platform) => vec![Image::open(&store, &root, platform)?],
        None => Image::open_all(&store, &root)?,
    };
    let [image] = &images[..] else {
        let has: Vec<String> = images.iter().map(|image| image.platform.to_string()).collect();
        return Err(Error::input(format!("{name} has the platforms {}", has.join(", ")))
            .with_help("choose one with --platform"));
    };
    let task = app.reporter.task(name, "read");
    let bill = Bill::of(name, image, &task)?;
    task.finish("");
    for omission in bill.omissions() {
        app.reporter.warn(format!("the bill lacks packages: {omission}"));
    }
    let created = args.created.map(|at| SystemTime::UNIX_EPOCH + Duration::from_secs(at.into()));
    let document = match args.format {
        Format::Spdx => bill.to_spdx(created.unwrap_or_else(SystemTime::now)),
        Format::Cyclonedx => bill.to_cyclonedx(),
    };
    match args.output.filter(|path| path.as_os_str() != "-") {
        Some(path) => std::fs::write(&path, format!("{document:#}\n"))
            .with_context(|| format!("cannot write {}", path.display())),
        None => app.show(&document, || format!("{document:#}")),
    }
}
