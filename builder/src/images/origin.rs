//! Where a container image comes from: an archive in the context, or a registry by way of
//! the cache.

use std::collections::BTreeMap;
use std::collections::btree_map::Entry;
use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::sync::{Arc, OnceLock};

use sealift_image::bundle::Archive;
use sealift_image::oci::Descriptor;
use sealift_image::registry::{Client, Repository};
use sealift_image::{Reference, Result, Source as _};

use crate::counted::Counted;
use crate::files::{File, Source};
use crate::lock::Kind;
use crate::session::Session;
use crate::{cache, fetch};

/// An image's manifest or index, and the way to its blobs.
pub(super) struct Origin<'a> {
    pub(super) root: Descriptor,
    session: &'a Session<'a>,
    blobs: Blobs<'a>,
}

enum Blobs<'a> {
    Archive(Arc<Archive>),
    /// The registry is asked only once the cache lacks something.
    Registry {
        name: Box<Reference>,
        client: Option<&'a Client>,
        opened: OnceLock<Result<Box<Repository>>>,
    },
}

/// Archives and layouts by their path, each opened once however many images it gives.
#[derive(Default)]
pub(super) struct Archives(BTreeMap<String, Arc<Archive>>);

impl Archives {
    pub(super) fn open(&mut self, session: &Session, path: &str) -> Result<()> {
        if let Entry::Vacant(entry) = self.0.entry(path.into()) {
            // An archive is often kept out of `COPY . .` by the ignore file.
            let context = session.context.unfiltered();
            let (real, _) = context.find(path.as_bytes())?.ok_or_else(|| context.missing(path))?;
            let real = session.options.context.join(OsStr::from_bytes(&real));
            entry.insert(Arc::new(Archive::open(&real, session.store, session.reporter)?));
        }
        Ok(())
    }

    /// The image with the tag, or else with the name that it is to have, or else the only one.
    pub(super) fn origin<'a>(
        &self,
        session: &'a Session,
        path: &str,
        tag: Option<&str>,
        name: &Reference,
    ) -> Result<Origin<'a>> {
        let archive = &self.0[path];
        let root = match (name.digest().and_then(|digest| archive.by_digest(digest)), tag) {
            (Some(pinned), _) => Ok(pinned),
            (None, Some(tag)) => archive.find(Some(tag)),
            (None, None) => archive.find(Some(&name.qualified())).or_else(|_| archive.find(None)),
        };
        Ok(Origin { root: root?.clone(), session, blobs: Blobs::Archive(archive.clone()) })
    }
}

impl<'a> Origin<'a> {
    /// `own` is a client with credentials for this image alone.
    pub(super) fn registry(
        session: &'a Session,
        name: &Reference,
        own: Option<&'a Client>,
    ) -> Result<Self> {
        let (cache, key) = (&session.cache, name.qualified());
        let client = session.client().ok().map(|shared| own.unwrap_or(shared));
        let pin =
            if name.digest().is_some() { None } else { session.lock.digest(Kind::Images, &key)? };
        let exact = pin.map_or_else(|| Ok(name.clone()), |pin| fetch::at_digest(name, pin))?;
        let note = |name: &Reference| cache::key("image", &name.qualified());
        let known = cache.recall::<Descriptor>(note(&exact)?);
        let opened = OnceLock::new();
        let root = match known.filter(|_| exact.digest().is_some() || client.is_none()) {
            Some(root) => root,
            None => {
                let (repository, root) =
                    client.map_or_else(|| session.client(), Ok)?.resolve(&exact)?;
                opened.get_or_init(|| Ok(Box::new(repository)));
                root
            }
        };
        let mut exact = exact;
        if name.digest().is_none() {
            exact = fetch::at_digest(name, root.digest)?;
            session.lock.pin(Kind::Images, &key, root.digest)?;
            cache.remember(note(name)?, &root)?;
        }
        cache.remember(note(&exact)?, &root)?;
        Ok(Self { root, session, blobs: Blobs::Registry { name: exact.into(), client, opened } })
    }

    /// `advance` hears of all the blob's bytes, fetched or not.
    pub(super) fn blob(&self, blob: &Descriptor, advance: impl Fn(u64)) -> Result<File> {
        let cache = &self.session.cache;
        match &self.blobs {
            Blobs::Archive(archive) => {
                advance(blob.size);
                Ok(File::blob(archive.clone(), blob))
            }
            Blobs::Registry { name, client, opened } => {
                let _turn = cache.turn(blob.digest);
                if cache.blob(blob.digest).is_some() {
                    advance(blob.size);
                } else {
                    let client = client.map_or_else(|| self.session.client(), Ok)?;
                    let repository = opened.get_or_init(|| Ok(Box::new(client.resolve(name)?.0)));
                    let content = repository.as_ref().map_err(Clone::clone)?.read_blob(blob)?;
                    cache.add(Counted(content, advance))?;
                }
                Ok(cache.file(blob))
            }
        }
    }
}
