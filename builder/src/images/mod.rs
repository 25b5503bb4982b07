//! Container images: which the tree needs, and putting them into it.

mod convert;
mod origin;

use std::collections::{BTreeMap, BTreeSet};

use sealift_image::description::{CONTAINER_IMAGES, ContainerImage};
use sealift_image::oci::{self, Index};
use sealift_image::{Context, Error, Reference, Result, TreePath, text};

use self::origin::{Archives, Origin};
use crate::build::Session;
use crate::files::{File, Files, Item, Reader};
use crate::kubefile::{ImageSource, Place};
use crate::parallel;
use crate::stage::Stage;

const AT_ONCE: usize = 6;

/// Why an image is needed, and where it may be had.
#[derive(Debug, Default)]
struct Need {
    reasons: BTreeSet<String>,
    /// Its IMAGE line.
    place: Option<Place>,
    source: Option<ImageSource>,
}

pub(crate) fn is_chart(files: &Files, path: &TreePath) -> bool {
    files.get([path.as_bytes(), b"/Chart.yaml"].concat()).is_some()
}

pub(crate) fn is_manifest(_: &Files, path: &TreePath) -> Result<bool> {
    let name = path.name().strip_suffix(b".tmpl").unwrap_or(path.name());
    Ok(name.ends_with(b".yaml") || name.ends_with(b".yml"))
}

/// Adds the container images that the stage needs to its tree and its description. Gives,
/// for the path of each blob, the images that it belongs to.
pub(crate) fn bundle(session: &Session, stage: &mut Stage) -> Result<BTreeMap<TreePath, String>> {
    let mut needs = BTreeMap::<Reference, Need>::new();
    for (place, name, source) in &stage.wanted {
        let need = needs.entry(name.clone()).or_default();
        need.reasons.insert("IMAGE".into());
        if need.source.is_none() || source.is_some() {
            (need.place, need.source) = (Some(place.clone()), source.clone());
        }
    }
    if let Some(Item::File(list)) = stage.files.get("manifests/imageList") {
        let list = text::decode(&Reader::default().whole(list, 1 << 20)?)?;
        for line in list.lines().map(str::trim).filter(|l| !l.is_empty() && !l.starts_with('#')) {
            needs.entry(line.parse()?).or_default().reasons.insert("manifests/imageList".into());
        }
    }

    let known = &mut stage.image.description.container_images;
    needs.retain(|name, need| match known.iter_mut().find(|image| image.name == *name) {
        Some(inherited) if need.source.is_none() => {
            need.reasons.extend(inherited.reasons.drain(..));
            inherited.reasons.extend(need.reasons.iter().cloned());
            false
        }
        _ => true,
    });
    let needs = Vec::from_iter(needs);
    let mut archives = Archives::default();
    for (_, need) in &needs {
        if let (Some(ImageSource::Archive { path, .. }), Some(place)) = (&need.source, &need.place)
        {
            place.blame(archives.open(session, path))?;
        }
    }
    let fetched = parallel::map(&needs, AT_ONCE, |(name, need)| {
        let origin = match &need.source {
            Some(ImageSource::Archive { path, tag }) => {
                archives.origin(session, path, tag.as_deref(), name)
            }
            Some(ImageSource::Registry(other)) => Origin::registry(session, other, None),
            None => Origin::registry(session, name, None),
        };
        let image = origin
            .and_then(|origin| convert::convert(session, name, &origin, &stage.image.platform))
            .with_context(|| {
                let reasons: Vec<&str> = need.reasons.iter().map(String::as_str).collect();
                format!("cannot bundle {name}, named by {}", reasons.join(" and "))
            });
        match &need.place {
            Some(place) => place.blame(image),
            None => image,
        }
    });

    let (mut users, mut errors) = (BTreeMap::<TreePath, String>::new(), Vec::new());
    for ((name, need), image) in needs.iter().zip(fetched) {
        let image = match image {
            Ok(image) => image,
            Err(error) => {
                errors.push(error);
                continue;
            }
        };
        for (digest, file) in image.blobs {
            let path = TreePath::new(format!("{CONTAINER_IMAGES}/blobs/sha256/{}", digest.hex()))?;
            users.entry(path.clone()).or_default().push_str(&format!("/{name}"));
            stage.files.put(path, Item::File(file))?;
        }
        let reasons = need.reasons.iter().cloned().collect();
        known.retain(|inherited| inherited.name != *name);
        known.push(ContainerImage { name: name.clone(), manifest: image.root, reasons });
    }
    if errors.len() > 1 {
        let summary = format!("{} of {} container images are missing", errors.len(), needs.len());
        return Err(Error::several(summary, errors));
    }
    errors.pop().map_or(Ok(()), Err)?;
    known.sort_by(|a, b| a.name.cmp(&b.name));
    if !needs.is_empty() {
        write_layout(&mut stage.files, known)?;
    }
    Ok(users)
}

fn write_layout(files: &mut Files, images: &[ContainerImage]) -> Result<()> {
    let entries = images.iter().map(|image| {
        let mut entry = image.manifest.clone();
        for key in ["io.containerd.image.name", oci::REF_NAME] {
            entry.annotations.insert(key.into(), image.name.qualified());
        }
        entry
    });
    let index = oci::to_bytes(&Index::new(entries.collect()))?;
    for (name, content) in
        [("index.json", &index[..]), ("oci-layout", oci::LAYOUT_MARKER.as_bytes())]
    {
        let path = TreePath::new(format!("{CONTAINER_IMAGES}/{name}"))?;
        files.put(path, Item::File(File::bytes(content)))?;
    }
    Ok(())
}
