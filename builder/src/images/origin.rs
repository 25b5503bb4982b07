//! Where a container image comes from.

use sealift_image::oci::{self, Descriptor, Index};
use sealift_image::{Context, Error, Reference, Result};

use crate::build::Session;
use crate::files::{File, Folder, Item, Reader, Source};
use crate::kubefile::ImageSource;

/// An image's manifest or index, and the way to its blobs.
pub(super) struct Origin {
    pub(super) root: Descriptor,
    context: Folder,
    layout: String,
}

pub(super) fn open(
    session: &Session,
    name: &Reference,
    from: Option<&ImageSource>,
) -> Result<Origin> {
    let from = from.ok_or_else(|| Error::failed("it cannot be pulled yet"))?;
    // A layout is often kept out of `COPY . .` by the ignore file.
    let context = session.context.unfiltered();
    let index = file(&context, &format!("{}/index.json", from.path))?;
    let index =
        Reader::default().whole(&index, oci::MAX_DOCUMENT).context("cannot read index.json")?;
    let index: Index = oci::parse(&index, format_args!("{}/index.json", from.path))?;
    let label = |entry: &Descriptor| entry.annotations.get(oci::REF_NAME).cloned();
    let named = index.manifests.into_iter().map(|entry| (label(&entry), entry));
    Ok(Origin { root: pick(named.collect(), name, from)?, context, layout: from.path.clone() })
}

/// The image of a layout or archive that is meant: by the source's tag, by `name`, or the only one.
fn pick(
    images: Vec<(Option<String>, Descriptor)>,
    name: &Reference,
    from: &ImageSource,
) -> Result<Descriptor> {
    let is = |label: &str, wanted: &str| {
        label == wanted
            || label.parse::<Reference>().is_ok_and(|l| wanted.parse().is_ok_and(|w| l == w))
    };
    let by = |wanted: &str| {
        images.iter().find(|(label, _)| label.as_ref().is_some_and(|l| is(l, wanted)))
    };
    let found = match &from.tag {
        Some(tag) => by(tag),
        None => by(&name.qualified())
            .or_else(|| images.iter().find(|(_, root)| Some(root.digest) == name.digest()))
            .or_else(|| {
                images
                    .first()
                    .filter(|(_, first)| images.iter().all(|(_, r)| r.digest == first.digest))
            })
            .or_else(|| by(name.tag()?)),
    };
    found.map(|(_, root)| root.clone()).ok_or_else(|| {
        let labels: Vec<&str> = images.iter().filter_map(|(label, _)| label.as_deref()).collect();
        let wanted = from.tag.clone().unwrap_or_else(|| name.to_string());
        Error::input(format!("{} has no image {wanted}", from.path))
            .with_help(format!("add one of its names after a colon: {}", labels.join(", ")))
    })
}

impl Origin {
    pub(super) fn blob(&self, blob: &Descriptor) -> Result<File> {
        let path = format!("{}/blobs/sha256/{}", self.layout, blob.digest.hex());
        Ok(file(&self.context, &path)?.checked(blob))
    }
}

fn file(context: &Folder, path: &str) -> Result<File> {
    match context.find(path.as_bytes())? {
        Some((_, Item::File(file))) => Ok(file),
        _ => Err(context.missing(path)),
    }
}
