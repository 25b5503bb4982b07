//! `sealift pull`.

use std::path::PathBuf;

use sealift_image::signature::{self, PublicKey};
use sealift_image::{Image, Platform, Reference, Result};

use crate::app::App;
use crate::registry_flags::RegistryFlags;

#[derive(clap::Args)]
#[command(after_help = "Example:\n  sealift pull registry.example/team/shop:v1 --key cosign.pub")]
pub(crate) struct Args {
    /// The image, as HOST/REPOSITORY:TAG
    image: Reference,
    /// Pull only this platform; the image then has that platform's digest
    #[arg(long)]
    platform: Option<Platform>,
    /// When to pull from the registry
    #[arg(long, value_enum, default_value_t)]
    policy: Policy,
    /// Refuse the image unless this public key signed it
    #[arg(long, value_name = "FILE")]
    key: Option<PathBuf>,
    #[command(flatten)]
    flags: RegistryFlags,
}

#[derive(Clone, Copy, Default, clap::ValueEnum)]
enum Policy {
    #[default]
    #[value(alias = "ifnewer")]
    Always,
    /// Only if the image is not in the local store
    #[value(alias = "ifmissing")]
    Missing,
    Never,
}

pub(super) fn run(args: Args, app: &App) -> Result<()> {
    let (store, name, platform) = (app.store()?, &args.image, args.platform.as_ref());
    let key = args.key.as_deref().map(PublicKey::read).transpose()?;
    let serves = |root: &_| platform.is_none_or(|wanted| Image::open(&store, root, wanted).is_ok());
    let here = match args.policy {
        Policy::Always => None,
        Policy::Missing => store.find(name)?.filter(serves),
        Policy::Never => Some(store.resolve(name)?),
    };
    let (verb, root) = match here {
        Some(root) => {
            key.iter().try_for_each(|key| signature::verify(&store, &root, key))?;
            ("Kept", root)
        }
        None => {
            ("Pulled", args.flags.client(app)?.pull_signed(&store, name, platform, key.as_ref())?)
        }
    };
    app.show(&serde_json::json!({ "name": name.to_string(), "digest": root.digest }), || {
        format!("{verb} {name} ({})", root.digest)
    })
}
