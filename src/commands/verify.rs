//! `sealift verify`.

use std::path::PathBuf;

use sealift_image::signature::{self, PublicKey};
use sealift_image::{Context, Reference, Result};

use crate::app::App;

#[derive(clap::Args)]
#[command(after_help = "Example:\n  sealift verify shop:v1 --key cosign.pub")]
pub(crate) struct Args {
    /// An image in the local store
    image: Reference,
    /// The signer's public key
    #[arg(long, value_name = "FILE")]
    key: PathBuf,
}

pub(super) fn run(Args { image, key: path }: Args, app: &App) -> Result<()> {
    let (store, key) = (app.store()?, PublicKey::read(&path)?);
    let root = store.resolve(&image)?;
    signature::verify(&store, &root, &key).with_context(|| format!("cannot trust {image}"))?;
    let value = serde_json::json!({ "name": image.to_string(), "digest": root.digest, "key": key.fingerprint() });
    app.show(&value, || format!("Verified {image} ({}) with {}", root.digest, path.display()))
}
