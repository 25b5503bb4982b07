//! One platform of a container image, as the blobs that a cluster image keeps.

use std::collections::BTreeMap;
use std::io;

use sealift_image::oci::{self, Config, Descriptor, Index, Manifest};
use sealift_image::report::Size;
use sealift_image::{
    Context, Digest, Error, ErrorKind, Hasher, Platform, Reference, Result, layer, parallel,
};
use serde::de::DeserializeOwned;

use super::origin::Origin;
use crate::cache;
use crate::files::{File, Reader};
use crate::session::Session;

const MAX_INDEX_DEPTH: usize = 4;
const LAYERS_AT_ONCE: usize = 3;
const DOCKER_SUBJECT: &str = "vnd.docker.reference.digest";
const DOCKER_CONFIG: &str = "application/vnd.docker.container.image.v1+json";

pub(super) struct Converted {
    pub(super) root: Descriptor,
    pub(super) blobs: BTreeMap<Digest, File>,
}

/// An image named by digest stays byte for byte. Any other gets plain tar layers, since
/// gzip would hide all likeness between its versions.
pub(super) fn convert(
    session: &Session,
    name: &Reference,
    origin: &Origin,
    platform: &Platform,
) -> Result<Converted> {
    let root = Descriptor::new(&origin.root.media_type, origin.root.digest, origin.root.size);
    if name.digest().is_some_and(|digest| digest != root.digest) {
        return Err(Error::input(format!("its source has the digest {}", root.digest)));
    }
    let mut documents = BTreeMap::new();
    let mut chosen = root.clone();
    for _ in 0..MAX_INDEX_DEPTH {
        if chosen.is_index() {
            chosen = choose(read(origin, &chosen, &mut documents)?, platform)?;
        }
    }
    if !chosen.is_manifest() {
        return Err(Error::failed(format!("it is of type {}, not an image", chosen.media_type)));
    }
    let mut manifest: Manifest = read(origin, &chosen, &mut documents)?;
    // Anything else is an artifact, such as a chart, which has no platform and no tar layers.
    let is_image = [oci::CONFIG, DOCKER_CONFIG].contains(&manifest.config.media_type.as_str());
    let mut diff_ids = Vec::new();
    if is_image {
        let config: Config = read(origin, &manifest.config, &mut documents)?;
        if !platform.accepts(&config.platform) {
            if chosen.platform.is_none() {
                return Err(lacks(platform, [&config.platform]));
            }
            // Some projects cross-compile and leave the builder's platform there; runtimes go by the index.
            let other = &config.platform;
            session
                .reporter
                .warn(format!("{name} is listed for {platform}, but says it is for {other}"));
        }
        diff_ids = config.rootfs.diff_ids;
    }
    let is_tar = |layer: &Descriptor| {
        [".tar", ".tar+gzip", ".tar+zstd", ".tar.gzip"]
            .iter()
            .any(|end| layer.media_type.ends_with(end))
    };
    let keep = name.digest().is_some()
        || session.options.keep_digests
        || diff_ids.len() != manifest.layers.len()
        || !(is_image && manifest.layers.iter().all(is_tar));

    let task = session.reporter.task(name, "bundle");
    let _span = task.span().entered();
    task.set_total(manifest.layers.iter().map(|layer| layer.size).sum());
    let numbered = Vec::from_iter(manifest.layers.iter().enumerate());
    let layers = parallel::map(&numbered, LAYERS_AT_ONCE, |&(number, layer)| {
        let file = origin.blob(layer, |count| task.advance(count))?;
        if keep { Ok((layer.digest, file)) } else { plain(session, layer, file, diff_ids[number]) }
    });
    let layers: Vec<(Digest, File)> = layers.into_iter().collect::<Result<_>>()?;
    task.finish(Size(layers.iter().map(|(_, file)| file.size).sum()).to_string());

    let mut blobs = BTreeMap::from_iter(layers.iter().cloned());
    blobs.insert(manifest.config.digest, origin.blob(&manifest.config, drop)?);
    if keep {
        if root.is_index() {
            blobs.extend(attestations(session, origin, &root, &chosen)?);
        }
        blobs.extend(documents);
        return Ok(Converted { root, blobs });
    }
    manifest.media_type = Some(oci::MANIFEST.into());
    manifest.config = Descriptor::new(oci::CONFIG, manifest.config.digest, manifest.config.size);
    manifest.layers =
        layers.iter().map(|(id, file)| Descriptor::new(oci::LAYER, *id, file.size)).collect();
    let bytes = oci::to_bytes(&manifest)?;
    let root = Descriptor::new(oci::MANIFEST, Digest::of(&bytes), bytes.len() as u64);
    blobs.insert(root.digest, File::bytes(bytes));
    Ok(Converted { root, blobs })
}

/// The blobs of what buildx lists beside `image`. A registry takes an index only with these.
fn attestations(
    session: &Session,
    origin: &Origin,
    index: &Descriptor,
    image: &Descriptor,
) -> Result<BTreeMap<Digest, File>> {
    let (mut blobs, digest) = (BTreeMap::new(), image.digest.to_string());
    let entries = read::<Index>(origin, index, &mut blobs)?.manifests;
    let is_about_it = |entry: &&Descriptor| {
        entry.platform.as_ref().is_some_and(|platform| platform.os == "unknown")
            && entry.annotations.get(DOCKER_SUBJECT).is_none_or(|subject| *subject == digest)
    };
    for entry in entries.iter().filter(is_about_it) {
        let whole = || {
            let mut own = BTreeMap::new();
            let manifest: Manifest = read(origin, entry, &mut own)?;
            for blob in manifest.layers.iter().chain([&manifest.config]) {
                let file = origin.blob(blob, drop)?;
                Reader::default().open(&file)?;
                own.insert(blob.digest, file);
            }
            Ok::<_, Error>(own)
        };
        match whole() {
            Ok(own) => blobs.extend(own),
            Err(error) if error.kind() == ErrorKind::Transient => return Err(error),
            // `docker save` and many mirrors leave them out, and hosts need none.
            Err(error) => {
                session.note(index.digest.short(), format!("an attestation is left out: {error}"))
            }
        }
    }
    Ok(blobs)
}

fn read<T: DeserializeOwned>(
    origin: &Origin,
    document: &Descriptor,
    seen: &mut BTreeMap<Digest, File>,
) -> Result<T> {
    let file = origin.blob(document, drop)?;
    let bytes = Reader::default().whole(&file, oci::MAX_DOCUMENT)?;
    seen.insert(document.digest, file);
    oci::parse(&bytes, document.digest)
}

fn choose(index: Index, platform: &Platform) -> Result<Descriptor> {
    let serving = |entry: &&Descriptor| entry.platform.as_ref().is_none_or(|p| platform.accepts(p));
    // amd64/v3 would not run everywhere, so the entry that asks for least is best.
    let best = index.manifests.iter().filter(serving).min_by_key(|entry| {
        (entry.platform.is_none(), entry.platform.as_ref().map(|p| p.variant != platform.variant))
    });
    let offered = index.manifests.iter().filter_map(|entry| entry.platform.as_ref());
    best.cloned().ok_or_else(|| lacks(platform, offered.filter(|p| p.os != "unknown")))
}

fn lacks<'a>(platform: &Platform, offered: impl IntoIterator<Item = &'a Platform>) -> Error {
    let offered: Vec<String> = offered.into_iter().map(Platform::to_string).collect();
    Error::failed(format!("it is not made for {platform}, only for {}", offered.join(", ")))
}

/// A tar header needs the size first, so a layer is decompressed once just to learn it.
fn plain(session: &Session, layer: &Descriptor, file: File, id: Digest) -> Result<(Digest, File)> {
    if layer.digest == id {
        return Ok((id, file));
    }
    let key = cache::key("plain size", &(layer.digest, id))?;
    let size = match session.cache.recall(key) {
        Some(size) => size,
        None => {
            let (mut reader, mut hasher) = (Reader::default(), Hasher::default());
            let mut content =
                io::BufReader::with_capacity(1 << 18, layer::decompress(reader.open(&file)?)?);
            let size = io::copy(&mut content, &mut hasher)
                .with_context(|| format!("cannot read its layer {}", layer.digest.short()))?;
            if hasher.finish() != id {
                return Err(Error::damaged(format!(
                    "its layer {} is not the one that its config names",
                    layer.digest.short()
                )));
            }
            session.cache.remember(key, &size)?;
            size
        }
    };
    Ok((id, file.decompressed(id, size)))
}
