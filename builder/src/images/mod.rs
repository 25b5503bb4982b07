//! Putting container images into the tree, as an OCI layout.

mod convert;
mod origin;

use std::collections::{BTreeMap, BTreeSet};

use sealift_image::description::{CONTAINER_IMAGES, ContainerImage};
use sealift_image::oci::{self, Index};
use sealift_image::registry::Client;
use sealift_image::{
    Context, Digest, Error, ErrorKind, Platform, Reference, Result, TreePath, parallel,
};

use self::convert::Converted;
use self::origin::{Archives, Origin};
use crate::discover::{Need, Needs, Private};
use crate::files::{File, Files, Item};
use crate::gaps::Gap;
use crate::kubefile::ImageSource;
use crate::lock::Kind;
use crate::session::Session;
use crate::stage::Stage;

const AT_ONCE: usize = 6;

/// Adds the images to the stage's tree and description, but for those that its base has.
/// Gives, for the path of each new blob, the images that it belongs to.
pub(crate) fn bundle(
    session: &Session,
    stage: &mut Stage,
    needs: Needs,
) -> Result<BTreeMap<TreePath, String>> {
    let Needs { mut images, private } = needs;
    let known = &mut stage.image.description.container_images;
    let path_of = |digest: Digest| format!("{CONTAINER_IMAGES}/blobs/sha256/{}", digest.hex());
    // A RUN may have removed the base's.
    known.retain(|image| stage.files.get(path_of(image.manifest.digest)).is_some());
    images.retain(|name, need| {
        let from_archive = matches!(need.source, Some(ImageSource::Archive { .. }));
        let inherited = known.iter_mut().find(|image| image.name == *name && need.source.is_none());
        if let Some(inherited) = inherited {
            let all: BTreeSet<_> = inherited.reasons.iter().chain(&need.reasons).cloned().collect();
            inherited.reasons = all.into_iter().collect();
            return false;
        }
        if !from_archive {
            session.warn_if_floating(need.reasons.first().map_or("", String::as_str), name);
        }
        from_archive || !session.options.lite
    });
    let images = Vec::from_iter(images);
    let fetched = fetch(session, &images, &private, &stage.image.platform)?;

    let mut users = BTreeMap::<TreePath, String>::new();
    for ((name, need), image) in images.iter().zip(fetched) {
        let Some(image) = image else { continue };
        for (digest, file) in image.blobs {
            let path = TreePath::new(path_of(digest))?;
            users.entry(path.clone()).or_default().push_str(&format!("/{name}"));
            stage.files.put(path, Item::File(file))?;
        }
        let reasons = need.reasons.iter().cloned().collect();
        known.retain(|inherited| inherited.name != *name);
        known.push(ContainerImage { name: name.clone(), manifest: image.root, reasons });
    }
    known.sort_by(|a, b| a.name.cmp(&b.name));
    if !known.is_empty() {
        write_layout(&mut stage.files, known)?;
    }
    Ok(users)
}

/// Opens the archives that `needs` name, and finds their images in them.
pub(crate) fn check_archives(session: &Session, needs: &Needs, platform: &Platform) -> Result<()> {
    let local = needs
        .images
        .iter()
        .filter(|(_, need)| matches!(need.source, Some(ImageSource::Archive { .. })));
    let local: Vec<_> = local.map(|(name, need)| (name.clone(), need.clone())).collect();
    fetch(session, &local, &[], platform).map(drop)
}

/// Tries all, so that one build names every image that is missing. An inferred one that cannot
/// be had is a gap.
fn fetch(
    session: &Session,
    images: &[(Reference, Need)],
    private: &[Private],
    platform: &Platform,
) -> Result<Vec<Option<Converted>>> {
    let blame = |need: &Need, error: Error| match &need.place {
        Some(place) => error.at(place.location()),
        None => error,
    };
    let mut archives = Archives::default();
    for (_, need) in images {
        if let Some(ImageSource::Archive { path, .. }) = &need.source {
            archives.open(session, path).map_err(|error| blame(need, error))?;
        }
    }
    let own_client = |section: &Private| {
        Some(session.client?.with_credentials(&section.registry, section.credentials.clone()?))
    };
    let clients: Vec<(&Private, Client)> =
        private.iter().filter_map(|s| Some((s, own_client(s)?))).collect();
    let from_registry = |name: &Reference| {
        let listed = clients.iter().find(|(section, _)| section.images.contains(name));
        let same_host =
            || clients.iter().find(|(section, _)| section.registry.as_str() == name.registry());
        Origin::registry(session, name, listed.or_else(same_host).map(|(_, client)| client))
    };
    let results = parallel::map(images, AT_ONCE, |(name, need)| {
        let origin = match &need.source {
            Some(ImageSource::Archive { path, tag }) => {
                archives.origin(session, path, tag.as_deref(), name)
            }
            Some(ImageSource::Registry(other)) => from_registry(other),
            None => from_registry(name),
        };
        let reasons: Vec<&str> = need.reasons.iter().map(String::as_str).collect();
        let converted =
            origin.and_then(|origin| convert::convert(session, name, &origin, platform));
        // One that has a pin was bundled before, and the same files must give the same image.
        if let Err(error) = &converted
            && !need.is_certain
            && !session.lock.has(Kind::Images, &name.qualified())
        {
            let problem = format!("looks like an image, and is not bundled: {name}: {error}");
            let remedy = format!(
                "add `IMAGE --from=SOURCE {name}` if it is needed, or else `IMAGE --ignore {name}`"
            );
            session.gaps.add(Gap::new(reasons.join(" and "), problem, remedy));
            session.lock.unpin(Kind::Images, &name.qualified());
            return Ok(None);
        }
        converted.map(Some)
            .with_context(|| format!("cannot bundle {name}, named by {}", reasons.join(" and ")))
            .map_err(|error| match need.place {
                Some(_) => blame(need, error),
                None if error.kind() == ErrorKind::Transient => error.with_help(
                    "build where its registry can be reached, or name one with --registry-mirror",
                ),
                None => error.with_help(format!(
                    "if the cluster does not need it, add `IMAGE --ignore {name}` or pass --ignore-image"
                )),
            })
    });
    let errors: Vec<Error> =
        results.iter().filter_map(|result| result.as_ref().err().cloned()).collect();
    if errors.len() > 1 {
        let summary = format!("{} of {} container images are missing", errors.len(), images.len());
        return Err(Error::several(summary, errors));
    }
    results.into_iter().collect()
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
