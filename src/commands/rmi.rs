//! `sealift rmi`.

use sealift_image::report::Size;
use sealift_image::{Error, Reference, Result};

use crate::app::App;

#[derive(clap::Args)]
#[command(after_help = "Example:\n  sealift rmi shop:v1 shop:v2")]
pub(crate) struct Args {
    /// The names to remove
    #[arg(required_unless_present = "prune", value_name = "IMAGE")]
    images: Vec<Reference>,
    /// Ignore images that do not exist; for a digest, remove all names of that image
    #[arg(short, long)]
    force: bool,
    /// Run `sealift prune` afterwards
    #[arg(short, long)]
    prune: bool,
}

pub(super) fn run(args: Args, app: &App) -> Result<()> {
    let (store, mut names) = (app.store()?, Vec::new());
    for image in &args.images {
        let meant: Vec<Reference> = store.matching(image)?.into_keys().collect();
        if meant.is_empty() && !args.force {
            store.resolve(image)?;
        }
        if meant.len() > 1 && !args.force {
            let meant: Vec<String> = meant.iter().map(Reference::to_string).collect();
            return Err(Error::input(format!(
                "that image has several names: {}",
                meant.join(", ")
            ))
            .with_help("give one of them, or pass --force to remove them all"));
        }
        names.extend(meant);
    }
    let mut freed = store.remove(&names)?.bytes;
    if args.prune {
        freed += store.prune(false)?.bytes;
    }
    let names: Vec<String> = names.iter().map(Reference::to_string).collect();
    app.show(&serde_json::json!({ "removed": names, "freedBytes": freed }), || {
        let removed: String = names.iter().map(|name| format!("Removed {name}\n")).collect();
        format!("{removed}Freed {}", Size(freed))
    })
}
