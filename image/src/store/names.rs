//! The store's names, kept in the layout's `index.json`.

use std::collections::BTreeMap;
use std::fs::{self, File, TryLockError};
use std::io;
use std::time::{Duration, Instant};

use super::Store;
use crate::oci::{self, Descriptor, Index};
use crate::{Context, Error, Reference, Result, text};

const INDEX: &str = "index.json";
const LOCK_DEADLINE: Duration = Duration::from_secs(60);

impl Store {
    /// Every name, with the manifest or index that it stands for.
    pub fn names(&self) -> Result<BTreeMap<Reference, Descriptor>> {
        let path = self.root.join(INDEX);
        let index: Index = match fs::read(&path) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(BTreeMap::new()),
            bytes => oci::parse(&bytes.context("cannot read the store's names")?, path.display())?,
        };
        let named = index.manifests.into_iter().filter_map(|mut root| {
            let name = root.annotations.remove(oci::REF_NAME)?;
            Some(name.parse().map(|name| (name, root)))
        });
        named.collect()
    }

    /// What `name` stands for. A name with a digest finds that image under any name.
    pub fn find(&self, name: &Reference) -> Result<Option<Descriptor>> {
        let mut names = self.names()?;
        Ok(match name.digest() {
            Some(digest) => names.into_values().find(|root| root.digest == digest),
            None => names.remove(name),
        })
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

    /// Changes the names, with other processes kept out meanwhile.
    pub(super) fn edit_names<T>(
        &self,
        edit: impl FnOnce(&mut BTreeMap<Reference, Descriptor>) -> Result<T>,
    ) -> Result<T> {
        let lock = File::create(self.root.join("names.lock")).context("cannot lock the store")?;
        let start = Instant::now();
        while let Err(error) = lock.try_lock() {
            if !matches!(error, TryLockError::WouldBlock) || start.elapsed() > LOCK_DEADLINE {
                return Err(error).context("cannot lock the store");
            }
            std::thread::sleep(Duration::from_millis(10));
        }
        let mut names = self.names()?;
        let result = edit(&mut names)?;
        let manifests = names.into_iter().map(|(name, mut root)| {
            root.annotations.insert(oci::REF_NAME.into(), name.to_string());
            root
        });
        self.replace(INDEX, &oci::to_bytes(&Index::new(manifests.collect()))?)
            .context("cannot write the store's names")?;
        Ok(result)
    }
}
