//! Writing a bundle.

use std::io::{BufWriter, Read, Write};
use std::path::PathBuf;

use serde::Serialize;
use tar::{EntryType, Header};

use super::archive::CONTAINERD_NAME;
use super::contents::{self, Contents};
use super::output::{Output, Sink};
use super::update::{self, Effort, Inventory};
use crate::oci::{self, Descriptor, Index};
use crate::report::{Reporter, Size, Task};
use crate::{Reference, Result, Source, Store, Transaction, layer, signature};

const BLOCK: u64 = 512;

#[derive(Debug, Clone, PartialEq, Eq, Serialize)]
pub struct Saved {
    pub size: u64,
    /// None for a stream.
    pub files: Vec<PathBuf>,
}

/// Writes `images` and their signatures as one OCI archive. Equal images give equal bytes.
/// With `since`, it is an update for a site that has those images.
pub fn save(
    store: &Store,
    images: &[(Reference, Descriptor)],
    since: Option<&Inventory>,
    output: Output<'_>,
    reporter: &Reporter,
) -> Result<Saved> {
    save_with_effort(store, images, since, None, output, reporter)
}

/// As [`save`]. With an `effort`, also a first bundle is made of patches, which only sealift reads.
pub fn save_with_effort(
    store: &Store,
    images: &[(Reference, Descriptor)],
    since: Option<&Inventory>,
    effort: Option<Effort>,
    output: Output<'_>,
    reporter: &Reporter,
) -> Result<Saved> {
    let names: Vec<String> = images.iter().map(|(name, _)| name.to_string()).collect();
    let (names, sink) = (names.join(", "), Sink::open(output)?);
    let index = Index::new(images.iter().map(|(name, root)| named(name, root)).collect());
    let (mut blobs, mut contents) = (store.blobs(&index.manifests)?, Contents::new(&index));
    let (empty, effort) = (Inventory::default(), effort.or_else(|| since?.default_effort()));
    let site = since.or(effort.map(|_| &empty));
    let scratch = site.map(|_| store.begin()).transpose()?;
    if let Some((site, scratch)) = site.zip(scratch.as_ref()) {
        let task =
            reporter.task(&names, if since.is_some() { "find what changed" } else { "compress" });
        let mut layers = update::layers_of(store, &index.manifests)?;
        // The site could not compress another tool's layer into the same bytes again.
        layers.retain(|layer| since.is_some() || layer.index.is_some());
        let update = update::make(store, &layers, site, effort, scratch, &task)?;
        if effort.is_some() {
            contents.version = update::RELOCATED_SINCE;
        }
        blobs.retain(|blob| layers.iter().all(|layer| layer.blob.digest != blob.digest));
        blobs.extend([update.recipes.clone(), update.pack.clone()]);
        contents.update = Some(update);
        task.finish("");
    }
    let (store, task) =
        (scratch.as_ref().map_or(store, Transaction::view), reporter.task(names, "save"));
    // A blob that is missing is found before anything is written.
    blobs.iter().try_for_each(|blob| store.open_unchecked(blob).map(drop))?;
    task.set_total(blobs.iter().map(|blob| blob.size).sum());

    let mut signatures = Vec::new();
    for subject in blobs.iter().filter(|blob| blob.is_index() || blob.is_manifest()) {
        for signature in store.signatures(subject.digest)? {
            let bytes = oci::to_bytes(&signature)?;
            let blob = Descriptor::of(signature::RECORD, &bytes);
            contents.signatures.entry(subject.digest).or_default().push(blob.clone());
            signatures.push((blob, bytes));
        }
    }

    let out = BufWriter::with_capacity(1 << 16, sink);
    let mut tar = Tar { out, size: 0, task: &task };
    tar.add_bytes("oci-layout", oci::LAYOUT_MARKER.as_bytes())?;
    tar.add_bytes("index.json", &oci::to_bytes(&index)?)?;
    tar.add_bytes(contents::FILE, &oci::to_bytes(&contents)?)?;
    for folder in ["blobs/", "blobs/sha256/"] {
        tar.header(folder, EntryType::Directory, 0o755, 0)?;
    }
    for (blob, bytes) in &signatures {
        tar.add_bytes(&path_of(blob), bytes)?;
    }
    for blob in &blobs {
        tar.add(&path_of(blob), blob.size, store.read_blob(blob)?)?;
    }
    let saved = tar.finish()?;
    task.finish(format!("wrote {}", Size(saved.size)));
    Ok(saved)
}

fn named(name: &Reference, root: &Descriptor) -> Descriptor {
    let names =
        [(oci::REF_NAME.into(), name.to_string()), (CONTAINERD_NAME.into(), name.qualified())];
    Descriptor { annotations: names.into(), platform: None, ..root.clone() }
}

fn path_of(blob: &Descriptor) -> String {
    format!("blobs/sha256/{}", blob.digest.hex())
}

/// Unlike the tar crate's builder, this never ends an archive that has failed as if it were whole.
struct Tar<'a, 'b> {
    out: BufWriter<Sink<'a>>,
    size: u64,
    task: &'b Task,
}

impl Tar<'_, '_> {
    fn header(&mut self, name: &str, kind: EntryType, mode: u32, size: u64) -> Result<()> {
        let mut header = Header::new_gnu();
        header.set_path(name)?;
        self.size += BLOCK + size.next_multiple_of(BLOCK);
        Ok(self.out.write_all(layer::sealed(header, kind, mode, size).as_bytes())?)
    }

    fn add_bytes(&mut self, name: &str, bytes: &[u8]) -> Result<()> {
        self.header(name, EntryType::Regular, 0o644, bytes.len() as u64)?;
        self.out.write_all(bytes)?;
        self.pad(bytes.len() as u64)
    }

    fn add(&mut self, name: &str, size: u64, content: impl Read) -> Result<()> {
        self.header(name, EntryType::Regular, 0o644, size)?;
        self.task.copy(content, &mut self.out)?;
        self.pad(size)
    }

    fn pad(&mut self, size: u64) -> Result<()> {
        Ok(self
            .out
            .write_all(&[0; BLOCK as usize][..(size.next_multiple_of(BLOCK) - size) as usize])?)
    }

    fn finish(mut self) -> Result<Saved> {
        self.out.write_all(&[0; 2 * BLOCK as usize])?;
        let sink = self.out.into_inner().map_err(std::io::IntoInnerError::into_error)?;
        Ok(Saved { size: self.size + 2 * BLOCK, files: sink.finish()? })
    }
}
