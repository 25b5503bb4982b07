//! The store's names, kept in the layout's `index.json`.

use std::collections::BTreeMap;
use std::fs::{self, File, TryLockError};
use std::io;

use super::{Store, pins};
use crate::oci::{self, Descriptor, Index};
use crate::{Context, Error, ErrorKind, Reference, Result, text};

pub(crate) const INDEX: &str = "index.json";
/// The fewest digits of a digest that stand for an image.
const SHORT_DIGEST: usize = 12;

impl Store {
    /// Every name, with the manifest or index that it stands for.
    pub fn names(&self) -> Result<BTreeMap<Reference, Descriptor>> {
        let path = self.root.join(INDEX);
        let bytes = match fs::read(&path) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(BTreeMap::new()),
            bytes => bytes.context("cannot read the store's names")?,
        };
        let parse = || {
            let index: Index = oci::parse(&bytes, path.display())?;
            let named = index.manifests.into_iter().filter_map(|mut root| {
                let name = root.annotations.remove(oci::REF_NAME)?;
                Some(name.parse().map(|name| (name, root)))
            });
            named.collect::<Result<_>>()
        };
        parse().map_err(|error| error.with_kind(ErrorKind::Damaged).with_help("run `sealift fsck`"))
    }

    /// The names that `name` means: itself, or else all those of the image with its digest.
    /// A digest alone, or its first 12 digits or more, will also do.
    pub fn matching(&self, name: &Reference) -> Result<BTreeMap<Reference, Descriptor>> {
        let mut names = self.names()?;
        if let Some(exact) = names.remove_entry(name) {
            return Ok([exact].into());
        }
        let typed = name.to_string();
        let alone = typed.strip_prefix("sha256:").or(typed.strip_suffix(":latest"));
        let alone = alone.filter(|digits| digits.len() >= SHORT_DIGEST).map(String::from);
        let digits = name.digest().map(|digest| digest.hex()).or(alone);
        names.retain(|_, root| digits.as_ref().is_some_and(|d| root.digest.hex().starts_with(d)));
        Ok(names)
    }

    /// What `name` stands for. A name with a digest finds that image under any name.
    pub fn find(&self, name: &Reference) -> Result<Option<Descriptor>> {
        let _lock = self.lock_names()?;
        let found = self.matching(name)?.into_values().next();
        self.reach(found.as_slice(), |digest| self.pins.hold(&digest.hex()))?;
        Ok(found)
    }

    /// Whether all of the image `root` is here, named or not. If so, it stays.
    pub(crate) fn keeps(&self, root: &Descriptor) -> bool {
        let mut whole = true;
        let reached = self.reach(std::slice::from_ref(root), |digest| {
            whole &= self.has_blob(digest) || self.is_rebuilt(digest);
            Ok(())
        });
        reached.is_ok() && whole
    }

    /// As [`Store::find`], but a missing image is an error.
    pub fn resolve(&self, name: &Reference) -> Result<Descriptor> {
        if let Some(root) = self.find(name)? {
            return Ok(root);
        }
        let near = text::nearest(&name.to_string(), self.names()?.keys().map(Reference::to_string));
        Err(Error::input(format!("there is no image {name} in the store")).with_help(match near {
            Some(near) => format!("did you mean {near}?"),
            None => "build, pull or load it first; `sealift images` lists what is here".into(),
        }))
    }

    /// Keeps other commands from changing the names, or pruning by them, until it is dropped.
    pub(crate) fn lock_names(&self) -> Result<File> {
        let lock = File::create(self.root.join("names.lock")).context("cannot lock the store")?;
        pins::wait_for(|| match lock.try_lock() {
            Err(TryLockError::WouldBlock) => Ok(false),
            taken => Ok(taken.map(|()| true)?),
        })?;
        Ok(lock)
    }

    pub(crate) fn write_names(&self, names: &BTreeMap<Reference, Descriptor>) -> Result<()> {
        let manifests = names.iter().map(|(name, root)| {
            let mut root = root.clone();
            root.annotations.insert(oci::REF_NAME.into(), name.to_string());
            root
        });
        self.replace(INDEX, &oci::to_bytes(&Index::new(manifests.collect()))?)
    }
}
