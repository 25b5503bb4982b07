//! `sealift import`.

use std::collections::BTreeMap;
use std::path::Path;

use sealift_image::bundle::Archive;
use sealift_image::import::{is_container_image, wrap};
use sealift_image::oci::Descriptor;
use sealift_image::{Context, Error, Platform, Reference, Result, Source, Store};
use sealift_runtime::Change;

use super::change::How;
use super::reach::Reach;
use crate::app::{App, block_on};
use crate::registry_flags::RegistryFlags;
use crate::ui::table;

const ARCHIVE_ENDINGS: [&str; 5] = [".tar", ".tgz", ".gz", ".zst", ".zstd"];

#[derive(clap::Args)]
#[command(after_help = "Examples:
  sealift import debug.tar         # from docker save, an OCI layout or Hauler
  sealift import registry.site/tools/debug:1
  sealift import --list
  sealift import --remove debug:1")]
pub(crate) struct Args {
    /// Archives of container images, or images in a registry
    #[arg(value_name = "SOURCE", required_unless_present_any = ["list", "remove"])]
    sources: Vec<String>,
    /// Import a single image under this name, which pods then use
    #[arg(short, long, value_name = "NAME", requires = "sources")]
    tag: Option<Reference>,
    /// List the imported images
    #[arg(long, conflicts_with_all = ["sources", "remove"])]
    list: bool,
    /// Remove imported images from the cluster's registry mirror
    #[arg(long, value_name = "NAME", num_args = 1.., conflicts_with = "sources")]
    remove: Vec<Reference>,
    #[command(flatten)]
    reach: Reach,
    #[command(flatten)]
    how: How,
    #[command(flatten)]
    flags: RegistryFlags,
}

pub(super) fn run(args: Args, app: &App) -> Result<()> {
    let (operator, _) = args.reach.open(app)?;
    if args.list {
        let images = block_on(operator.imports())?;
        return app.show(&images, || {
            let rows = images.iter().map(|it| [it.name.to_string(), it.digest.to_string()]);
            table::render(["CONTAINER IMAGE", "DIGEST"], rows)
        });
    }
    if !args.remove.is_empty() {
        return args.how.carry_out(app, &operator, Change::RemoveImports(args.remove));
    }
    if args.tag.is_some() && args.sources.len() > 1 {
        return Err(Error::input("--tag can name only one image"));
    }
    let platforms = block_on(operator.platforms_to_import())?;
    let mut importer = Importer {
        app,
        store: &operator.store,
        platforms,
        tag: args.tag,
        wrapped: BTreeMap::new(),
    };
    for text in &args.sources {
        let is_path = Path::new(text).exists()
            || text.starts_with(['/', '.'])
            || ARCHIVE_ENDINGS.iter().any(|ending| text.ends_with(ending));
        if is_path {
            let archive = Archive::open(Path::new(text), importer.store, &app.reporter)?;
            importer.add_archive(&archive).with_context(|| format!("cannot import {text}"))?;
        } else {
            let name: Reference = text.parse()?;
            let found = args.flags.client(app)?.resolve(&name);
            let (repository, root) =
                found.with_context(|| format!("{text} is no file, and cannot be pulled"))?;
            if !is_container_image(&repository, &root)? {
                return Err(Error::input(format!("{name} is not a container image")));
            }
            importer.add(&repository, importer.tag.clone().unwrap_or(name), &root, &root)?;
        }
    }
    args.how.carry_out(app, &operator, Change::Import(importer.wrapped.into_iter().collect()))
}

struct Importer<'a> {
    app: &'a App,
    store: &'a Store,
    platforms: Vec<Platform>,
    tag: Option<Reference>,
    wrapped: BTreeMap<Reference, Descriptor>,
}

impl Importer<'_> {
    fn add_archive(&mut self, archive: &Archive) -> Result<()> {
        if archive.is_bundle() {
            return Err(Error::input("it is a bundle of cluster images")
                .with_help("install it with `sealift run`"));
        }
        let mut images = Vec::new();
        for image in archive.images() {
            match (is_container_image(archive, &image.root)?, &image.name) {
                (true, _) => images.push(image),
                (false, name) => {
                    let name = name.clone().unwrap_or(image.root.digest.short());
                    self.app
                        .reporter
                        .warn(format!("{name} is not a container image, and is left out"));
                }
            }
        }
        let first = images.first().ok_or_else(|| Error::input("it holds no container image"))?;
        if let Some(tag) = self.tag.clone() {
            if images.iter().any(|image| image.root.digest != first.root.digest) {
                return Err(Error::input("it holds several images, and --tag can name only one"));
            }
            return self.add(archive, tag, archive.original(&first.root), &first.root);
        }
        for image in images {
            // An OCI layout may keep only the tag.
            let name = image.name.as_ref().filter(|name| name.contains([':', '/']));
            let name = name.ok_or_else(|| {
                Error::input(format!("the image {} has no name in it", image.root.digest.short()))
                    .with_help("give the one that pods will use with --tag")
            })?;
            self.add(archive, name.parse()?, archive.original(&image.root), &image.root)?;
        }
        Ok(())
    }

    fn add(
        &mut self,
        source: &dyn Source,
        name: Reference,
        root: &Descriptor,
        present: &Descriptor,
    ) -> Result<()> {
        let wrapper =
            wrap(self.store, source, &name, root, present, &self.platforms, &self.app.reporter)?;
        match self.wrapped.insert(name.clone(), wrapper.clone()) {
            Some(other) if other != wrapper => {
                Err(Error::input(format!("two different images are named {name}")))
            }
            _ => Ok(()),
        }
    }
}
