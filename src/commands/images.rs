//! `sealift images`.

use std::path::{Path, PathBuf};

use sealift_image::bundle::Inventory;
use sealift_image::oci::Descriptor;
use sealift_image::report::Size;
use sealift_image::{Context, Digest, Image, Result, Source, Store, description};
use serde::Serialize;

use crate::app::App;
use crate::ui::table;

#[derive(clap::Args)]
#[command(
    after_help = "With --quiet, only the names are listed.\n\nExamples:\n  sealift images\n  sealift images --inventory site.inventory"
)]
pub(crate) struct Args {
    /// Show full digests
    #[arg(long, visible_alias = "no-trunc")]
    digests: bool,
    /// Do not print the column headings
    #[arg(short, long)]
    noheading: bool,
    /// Write an inventory of the images' files, for `save --since` outside the air gap
    #[arg(long, value_name = "FILE")]
    inventory: Option<PathBuf>,
    /// sealer's flag. Every image has a name, so all are always listed
    #[arg(short, long, hide = true)]
    all: bool,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct Summary {
    pub(super) name: String,
    pub(super) digest: Digest,
    pub(super) platforms: Vec<String>,
    pub(super) kubernetes_version: Option<String>,
    /// Of all its blobs, as they are stored.
    pub(super) size: u64,
    /// Whether it has any signature. `verify` tells whose.
    pub(super) signed: bool,
}

impl Summary {
    pub(super) fn of(store: &Store, name: String, root: &Descriptor) -> Result<Self> {
        let images = Image::open_all(store, root)?;
        let version =
            |image: &Image| image.labels.get(description::KUBERNETES_VERSION_LABEL).cloned();
        Ok(Self {
            name,
            digest: root.digest,
            platforms: images.iter().map(|image| image.platform.to_string()).collect(),
            kubernetes_version: images.iter().find_map(version),
            size: store.blobs(std::slice::from_ref(root))?.iter().map(|blob| blob.size).sum(),
            signed: !store.signatures(root.digest)?.is_empty(),
        })
    }
}

pub(super) fn run(args: Args, app: &App) -> Result<()> {
    let store = app.store()?;
    if let Some(path) = &args.inventory {
        return write_inventory(&store, path, app);
    }
    let mut images = Vec::new();
    for (name, root) in store.names()? {
        // One image that cannot be read must not hide the others, nor itself.
        images.push(Summary::of(&store, name.to_string(), &root).unwrap_or_else(|error| {
            app.reporter.warn(format!("cannot read {name}: {error}"));
            let (name, digest, platforms) = (name.to_string(), root.digest, Vec::new());
            Summary { name, digest, platforms, kubernetes_version: None, size: 0, signed: false }
        }));
    }
    app.show(&images, || {
        if app.is_quiet() {
            return images.iter().map(|image| format!("{}\n", image.name)).collect();
        }
        let rows = images.iter().map(|image| {
            [
                image.name.clone(),
                if args.digests { image.digest.to_string() } else { image.digest.short() },
                image.platforms.join(","),
                image.kubernetes_version.clone().unwrap_or("-".into()),
                Size(image.size).to_string(),
                if image.signed { "yes" } else { "no" }.into(),
            ]
        });
        let text =
            table::render(["NAME", "DIGEST", "PLATFORMS", "KUBERNETES", "SIZE", "SIGNED"], rows);
        text.lines().skip(args.noheading.into()).collect::<Vec<_>>().join("\n")
    })
}

fn write_inventory(store: &Store, path: &Path, app: &App) -> Result<()> {
    let (mut inventory, names) = (Inventory::default(), store.names()?);
    for name in names.keys() {
        inventory
            .add(store, name, &store.resolve(name)?)
            .with_context(|| format!("cannot list {name}"))?;
    }
    let bytes = inventory.to_bytes()?;
    std::fs::write(path, &bytes).with_context(|| format!("cannot write {}", path.display()))?;
    app.show(&serde_json::json!({ "file": path, "size": bytes.len() }), || {
        format!("Wrote {} ({})", path.display(), Size(bytes.len() as u64))
    })
}
