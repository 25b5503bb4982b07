//! `sealift tag`.

use sealift_image::{Reference, Result};

use crate::app::App;

#[derive(clap::Args)]
#[command(after_help = "Example:\n  sealift tag shop:v1 registry.example/team/shop:v1")]
pub(crate) struct Args {
    /// An image in the local store
    image: Reference,
    /// The names to add
    #[arg(required = true, value_name = "NAME")]
    names: Vec<Reference>,
}

pub(super) fn run(args: Args, app: &App) -> Result<()> {
    let store = app.store()?;
    let root = store.resolve(&args.image)?;
    let names: Vec<String> = args.names.iter().map(Reference::to_string).collect();
    store.begin()?.commit(args.names.into_iter().map(|name| (name, root.clone())))?;
    app.show(&serde_json::json!({ "digest": root.digest, "names": names }), String::new)
}
