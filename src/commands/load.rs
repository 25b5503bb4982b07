//! `sealift load`.

use std::io::{self, IsTerminal};
use std::path::{Path, PathBuf};

use sealift_image::bundle::{self, Input};
use sealift_image::signature::PublicKey;
use sealift_image::{Error, Reference, Result};
use serde_json::json;

use crate::app::App;

#[derive(clap::Args)]
#[command(after_help = "Example:\n  sealift load -i shop.tar --key cosign.pub")]
pub(crate) struct Args {
    /// A bundle, any part of a split bundle, an OCI or Docker archive or directory, or - for
    /// standard input
    #[arg(short, long, value_name = "FILE", default_value = "-")]
    input: PathBuf,
    /// The same as --input
    #[arg(value_name = "FILE", conflicts_with = "input")]
    file: Option<PathBuf>,
    /// Give the image this name instead of its own
    #[arg(short, long, value_name = "NAME")]
    tag: Option<Reference>,
    /// Load nothing unless this public key signed every image
    #[arg(long, value_name = "FILE")]
    key: Option<PathBuf>,
    /// sealer's flag. No scratch space is needed
    #[arg(long, hide = true)]
    tmp_dir: Option<PathBuf>,
}

pub(super) fn run(args: Args, app: &App) -> Result<()> {
    let key = args.key.as_deref().map(PublicKey::read).transpose()?;
    let path = args.file.unwrap_or(args.input);
    let input = if path != Path::new("-") {
        Input::Path(&path)
    } else if io::stdin().is_terminal() {
        return Err(Error::input("there is no bundle to load").with_help("pass -i FILE"));
    } else {
        Input::Stream(Box::new(io::stdin().lock()))
    };
    let loaded =
        bundle::load_from(&app.store()?, input, args.tag.as_ref(), key.as_ref(), &app.reporter)?;
    let value = loaded
        .iter()
        .map(|(name, root)| json!({ "name": name.to_string(), "digest": root.digest }));
    app.show(&value.collect::<Vec<_>>(), || {
        loaded.iter().map(|(name, root)| format!("Loaded {name} ({})\n", root.digest)).collect()
    })
}
