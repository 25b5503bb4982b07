//! Any tool's archive or folder of images, as a [`Source`].

use std::collections::HashMap;
use std::fs::File;
use std::io::{self, Cursor, Read};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use serde::Deserialize;

use super::contents::Contents;
use super::extent::Extent;
use super::installer_frame;
use super::members::{Member, Members};
use crate::oci::{self, Config, Descriptor, Index, Manifest};
use crate::report::{Reporter, Task};
use crate::source::Signature;
use crate::{
    BlobReader, Context, Digest, Error, ErrorKind, Hasher, Reference, Result, Source, Store,
    Transaction,
};

/// Where containerd and Docker put an image's whole name; they keep only its tag in OCI's place.
pub(super) const CONTAINERD_NAME: &str = "io.containerd.image.name";
/// Marks an attestation or a signature of another entry.
const CONTAINERD_SUBJECT: &str = "io.containerd.manifest.subject";

/// An OCI layout, Docker's `save`, skopeo's `dir:` or sealer's `save`: in a folder or a tar,
/// which may be compressed with gzip or zstd.
pub struct Archive {
    images: Vec<ArchivedImage>,
    /// Only sealift's own bundles have this.
    pub(super) contents: Option<Contents>,
    blobs: HashMap<Digest, Member>,
    /// Manifests that the archive's own format lacks.
    made: HashMap<Digest, Arc<[u8]>>,
    /// What `index.json` lists, also where platforms of it are missing.
    listed: HashMap<Digest, Descriptor>,
    /// The index that each image with missing platforms was cut from.
    cut_from: HashMap<Digest, Descriptor>,
    /// Holds the members of a stream, and is never committed.
    spool: Transaction,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct ArchivedImage {
    /// As the archive has it: a whole name, or only a tag.
    pub name: Option<String>,
    pub root: Descriptor,
}

impl Archive {
    /// A plain tar or a folder is read where it lies. Anything else is unpacked into `store`'s
    /// scratch space, for as long as the archive is open.
    pub fn open(path: &Path, store: &Store, reporter: &Reporter) -> Result<Self> {
        let task = reporter.task(path.display(), "read");
        let archive = Self::open_path(path, store, &task)
            .with_context(|| format!("cannot read {}", path.display()))?;
        task.finish("");
        Ok(archive)
    }

    pub(super) fn open_path(path: &Path, store: &Store, task: &Task) -> Result<Self> {
        let kind = path.metadata().map_err(|e| Error::from(e).with_kind(ErrorKind::Input))?;
        Self::new(store, task, |spool| {
            if kind.is_dir() {
                Members::of_folder(path)
            } else if kind.is_file() {
                let whole = Extent::of([path.to_owned()])?;
                Members::of_tar(&installer_frame::bundle_in(&whole, task)?, spool, task)
            } else {
                Members::of_stream(File::open(path)?, spool, task)
            }
        })
    }

    pub(super) fn new(
        store: &Store,
        task: &Task,
        list: impl FnOnce(&Transaction) -> Result<Members>,
    ) -> Result<Self> {
        let spool = store.begin()?;
        let members = list(&spool)?.without_top_folder();
        let (blobs, made, listed, cut_from) = Default::default();
        let contents = Contents::read(&members)?;
        let mut archive =
            Self { images: Vec::new(), contents, blobs, made, listed, cut_from, spool };
        archive.images = match members.get("Metadata") {
            Some(_) => vec![archive.sealer_list(&members, task)?],
            None => archive.images_in(&members)?,
        };
        if archive.images.is_empty() {
            return Err(Error::damaged("it lists no image"));
        }
        Ok(archive)
    }

    pub fn images(&self) -> &[ArchivedImage] {
        &self.images
    }

    /// Whether sealift wrote it, so that it holds cluster images.
    pub fn is_bundle(&self) -> bool {
        self.contents.is_some()
    }

    /// The image that has this digest in its registry. Some of its platforms may be missing.
    pub fn by_digest(&self, digest: Digest) -> Option<&Descriptor> {
        self.listed.get(&digest)
    }

    /// What the image `root` is in its registry, with the platforms that the archive lacks.
    pub fn original<'a>(&'a self, root: &'a Descriptor) -> &'a Descriptor {
        self.cut_from.get(&root.digest).unwrap_or(root)
    }

    /// The image with the name or the tag `wanted`, or else the only one.
    pub fn find(&self, wanted: Option<&str>) -> Result<&Descriptor> {
        let meant = |image: &&ArchivedImage| {
            let Some((wanted, name)) = wanted.zip(image.name.as_deref()) else {
                return wanted.is_none();
            };
            let whole = name.parse::<Reference>().ok().filter(|_| name.contains([':', '/']));
            name == wanted
                || whole.is_some_and(|n| n.tag() == Some(wanted) || Some(n) == wanted.parse().ok())
        };
        let found: Vec<_> = self.images.iter().filter(meant).map(|image| &image.root).collect();
        let names: Vec<_> = self.images.iter().filter_map(|image| image.name.as_deref()).collect();
        let problem = match (&found[..], wanted) {
            ([first, rest @ ..], _) if rest.iter().all(|r| r.digest == first.digest) => {
                return Ok(first);
            }
            ([], Some(wanted)) => format!("the archive has no image {wanted}"),
            _ => "the archive has several images, so one must be named".into(),
        };
        Err(Error::input(problem).with_help(match names.join(", ") {
            names if names.is_empty() => "its images have no names".into(),
            names => format!("it has {names}"),
        }))
    }

    fn images_in(&mut self, members: &Members) -> Result<Vec<ArchivedImage>> {
        for (name, member) in members.iter() {
            let digits = str::from_utf8(name.name()).unwrap_or_default();
            self.blobs.extend(Digest::from_hex(digits).ok().map(|digest| (digest, member.clone())));
        }
        if members.get("index.json").is_some() {
            return self.oci_layout(members);
        }
        if members.get("manifest.json").is_none() {
            return Err(Error::damaged(
                "it has neither OCI's index.json nor Docker's manifest.json",
            )
            .with_help("it may be cut off, or not be an archive of images"));
        }
        let bytes = members.read("manifest.json")?;
        if bytes.trim_ascii_start().starts_with(b"[") {
            return self.docker_save(members, &bytes);
        }
        Ok(vec![ArchivedImage { name: None, root: self.keep(bytes)? }])
    }

    fn oci_layout(&mut self, members: &Members) -> Result<Vec<ArchivedImage>> {
        let index: Index = oci::parse(&members.read("index.json")?, "index.json")?;
        self.contents.iter().try_for_each(|contents| contents.check(&index))?;
        let mut images = Vec::new();
        for mut root in index.manifests.into_iter().filter(|e| e.is_index() || e.is_manifest()) {
            let mut notes = std::mem::take(&mut root.annotations);
            // Hauler and cosign list these under the name of the image that they are about.
            let is_about_another = |kind: &String| {
                ["/sigs", "/atts", "/sboms", "/referrers"].iter().any(|word| kind.contains(word))
            };
            if notes.contains_key(CONTAINERD_SUBJECT)
                || notes.get("kind").is_some_and(is_about_another)
            {
                continue;
            }
            self.listed.insert(root.digest, root.clone());
            if notes.contains_key(CONTAINERD_NAME) && members.get("manifest.json").is_some() {
                let whole = root.clone();
                root = self.platforms_present(root)?;
                self.cut_from.insert(root.digest, whole);
            }
            let name = notes.remove(CONTAINERD_NAME).or(notes.remove(oci::REF_NAME));
            images.push(ArchivedImage { name, root });
        }
        Ok(images)
    }

    /// Docker and containerd save an index whole, but only the platforms that they pulled.
    fn platforms_present(&mut self, root: Descriptor) -> Result<Descriptor> {
        if !root.is_index() || self.is_whole(&root) {
            return Ok(root);
        }
        let mut entries = self.read_index(&root)?.manifests;
        entries.retain(|entry| {
            self.is_whole(entry) && entry.platform.as_ref().is_none_or(|p| p.os != "unknown")
        });
        match entries.len() {
            0 => Ok(root),
            1 => Ok(entries.remove(0)),
            _ => self.keep(oci::to_bytes(&Index::new(entries))?),
        }
    }

    fn is_whole(&self, root: &Descriptor) -> bool {
        Source::blobs(self, std::slice::from_ref(root))
            .is_ok_and(|all| all.iter().all(|blob| self.blobs.contains_key(&blob.digest)))
    }

    /// Docker's format keeps no manifest, so one is made. The image's ID stays as it was.
    fn docker_save(&mut self, members: &Members, list: &[u8]) -> Result<Vec<ArchivedImage>> {
        #[derive(Deserialize)]
        #[serde(rename_all = "PascalCase")]
        struct Saved {
            config: String,
            repo_tags: Option<Vec<String>>,
            layers: Option<Vec<String>>,
        }
        let mut images = Vec::new();
        for saved in oci::parse::<Vec<Saved>>(list, "manifest.json")? {
            let bytes = members.read(&saved.config)?;
            let config = Descriptor::of(oci::CONFIG, &bytes);
            let digits = saved.config.trim_end_matches(".json").rsplit(['/', ':']).next();
            if digits.is_some_and(|d| Digest::from_hex(d).is_ok_and(|d| d != config.digest)) {
                return Err(Error::damaged(format!("{} does not match its digest", saved.config)));
            }
            let Config { platform, rootfs, .. } = oci::parse(&bytes, &saved.config)?;
            self.made.insert(config.digest, bytes.into());
            let names = saved.layers.unwrap_or_default();
            if names.len() != rootfs.diff_ids.len() {
                return Err(Error::damaged("manifest.json and the config list different layers"));
            }
            let mut layers = Vec::new();
            for (name, diff_id) in names.iter().zip(rootfs.diff_ids) {
                let member = members.require(name)?;
                let layer = describe_layer(member, diff_id).with_context(|| name.clone())?;
                self.blobs.insert(layer.digest, member.clone());
                layers.push(layer);
            }
            let root = self.keep(oci::to_bytes(&Manifest::new(config, layers))?)?;
            let root = Descriptor { platform: Some(platform), ..root };
            let names: Vec<_> = saved.repo_tags.into_iter().flatten().map(Some).collect();
            let names = if names.is_empty() { vec![None] } else { names };
            images.extend(names.into_iter().map(|name| ArchivedImage { name, root: root.clone() }));
        }
        Ok(images)
    }

    /// sealer saves an image of several platforms as an archive for each, beside its name.
    fn sealer_list(&mut self, members: &Members, task: &Task) -> Result<ArchivedImage> {
        let name = crate::text::decode(&members.read("Metadata")?)?.trim().to_owned();
        if name.starts_with('{') {
            return Err(crate::foreign::old_format());
        }
        let mut entries = Vec::new();
        for (file, member) in members.iter().filter(|(file, _)| file.name().ends_with(b".tar")) {
            let inner = Members::of_tar(&member.extent, &self.spool, task)
                .and_then(|inner| self.images_in(&inner))
                .with_context(|| format!("cannot read {file}"))?;
            for ArchivedImage { root, .. } in inner.into_iter().take(1) {
                let config = self.read_bytes(&self.read_manifest(&root)?.config)?;
                entries.push(Descriptor { platform: Some(oci::parse(&config, file)?), ..root });
            }
        }
        if entries.is_empty() {
            return Err(Error::damaged("it has sealer's Metadata, but no image"));
        }
        entries.sort_by(|a, b| a.platform.cmp(&b.platform));
        Ok(ArchivedImage {
            name: Some(name),
            root: self.keep(oci::to_bytes(&Index::new(entries))?)?,
        })
    }

    fn keep(&mut self, manifest: Vec<u8>) -> Result<Descriptor> {
        let described = oci::describe(&manifest, "")?;
        self.made.insert(described.digest, manifest.into());
        Ok(described)
    }
}

/// A plain layer has its `diff_id` for a digest. A compressed one is checked against it here,
/// since nothing else in Docker's format vouches for its bytes.
fn describe_layer(member: &Member, diff_id: Digest) -> Result<Descriptor> {
    let (extent, mut start) = (&member.extent, Vec::new());
    extent.reader().take(4).read_to_end(&mut start)?;
    let media_type = match start[..] {
        [0x1f, 0x8b, ..] => oci::LAYER_GZIP,
        [0x28, 0xb5, 0x2f, 0xfd] => oci::LAYER_ZSTD,
        _ => return Ok(Descriptor::new(oci::LAYER, diff_id, extent.size)),
    };
    let (mut stored, mut content) = (Hasher::default(), Hasher::default());
    io::copy(&mut extent.reader(), &mut stored)?;
    io::copy(&mut crate::layer::decompress(extent.reader())?, &mut content)?;
    if content.finish() != diff_id {
        return Err(Error::damaged(format!("content does not match digest {diff_id}")));
    }
    Ok(Descriptor::new(media_type, stored.finish(), extent.size))
}

impl Source for Archive {
    fn open_unchecked(&self, blob: &Descriptor) -> Result<BlobReader> {
        match (self.made.get(&blob.digest), self.blobs.get(&blob.digest)) {
            (Some(bytes), _) => Ok(Box::new(Cursor::new(bytes.clone()))),
            (_, Some(member)) => Ok(Box::new(member.extent.reader())),
            _ => Err(Error::damaged(format!("the archive lacks blob {}", blob.digest))),
        }
    }

    fn signatures(&self, subject: Digest) -> Result<Vec<Signature>> {
        let listed = self.contents.iter().filter_map(|c| c.signatures.get(&subject)).flatten();
        listed.map(|blob| oci::parse(&self.read_bytes(blob)?, "a signature")).collect()
    }

    fn checked_file(&self, blob: &Descriptor) -> Option<PathBuf> {
        let Member { extent, spooled } = self.blobs.get(&blob.digest)?;
        let checked = *spooled == Some(blob.digest) && extent.size == blob.size;
        extent.path().filter(|_| checked).map(Path::to_owned)
    }
}
