//! `sealift push`.

use sealift_image::registry::Site;
use sealift_image::{Error, Reference, Result};
use serde_json::json;

use crate::app::App;
use crate::registry_flags::RegistryFlags;
use crate::ui::table;

#[derive(clap::Args)]
#[command(after_help = "Examples:\n  sealift push shop:v1 registry.example/team/shop:v1\n  \
    sealift push shop:v1 --container-images registry.site/k8s")]
pub(crate) struct Args {
    /// An image in the local store
    image: Reference,
    /// The name to push it as [default: its own name]
    destination: Option<Reference>,
    /// Push the bundled container images instead of the cluster image, each to
    /// SITE/REGISTRY/REPOSITORY
    #[arg(long, value_name = "SITE", conflicts_with = "destination")]
    container_images: Option<Site>,
    /// sealer's flag. All platforms are always pushed
    #[arg(long, hide = true, num_args = 0..=1, require_equals = true, value_parser = ["true"])]
    all: Option<Option<String>>,
    #[command(flatten)]
    flags: RegistryFlags,
}

pub(super) fn run(args: Args, app: &App) -> Result<()> {
    let (store, client) = (app.store()?, args.flags.client(app)?);
    let root = store.resolve(&args.image)?;
    let Some(site) = &args.container_images else {
        let name = args.destination.unwrap_or(args.image);
        let blobs = client.push(&store, &root, &name)?;
        let value = json!({ "name": name.to_string(), "digest": root.digest, "blobs": blobs });
        return app.show(&value, || format!("Pushed {name} ({})", root.digest));
    };
    let pushed = client.push_container_images(&store, &root, site)?;
    if pushed.is_empty() {
        return Err(Error::input(format!("{} bundles no container image", args.image)));
    }
    let value = pushed
        .iter()
        .map(|(name, there, digest)| json!({ "name": name, "pushedAs": there, "digest": digest }));
    app.show(&value.collect::<Vec<_>>(), || {
        let rows = pushed.iter().map(|(name, there, _)| [name.to_string(), there.to_string()]);
        table::render(["CONTAINER IMAGE", "PUSHED AS"], rows)
    })
}
