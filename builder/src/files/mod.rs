//! The tree of a stage while it is built. It holds names and where each content can be
//! read, and no content: bytes move once, when the last stage is cut into layers.

mod content;
mod context;
mod disk;
mod ignore;
mod lookup;
mod pack;

use std::collections::BTreeMap;
use std::ops::Bound;
use std::sync::Arc;

use sealift_image::{Digest, Error, Hasher, LinkTarget, Node, Result, Tree, TreePath};

use content::Stamp;
pub(crate) use content::{File, MAX_TEXT, Reader, decode};
pub(crate) use context::{AUTH_LIST, Folder};
pub(crate) use disk::unlock;
pub(crate) use lookup::{Found, Source, join, name_of};
pub(crate) use pack::{Entry, entries, pack};

#[derive(Clone)]
pub(crate) enum Item {
    Folder { mode: u32 },
    File(File),
    Link(LinkTarget),
}

impl Item {
    pub(crate) const FOLDER: Self = Self::Folder { mode: 0o755 };

    pub(crate) fn is_folder(&self) -> bool {
        matches!(self, Self::Folder { .. })
    }

    pub(crate) fn file(&self) -> Option<&File> {
        match self {
            Self::File(file) => Some(file),
            _ => None,
        }
    }

    /// Whether `node` is the same, as far as is known without reading anything.
    pub(crate) fn is(&self, node: Option<&Node>) -> bool {
        match (self, node) {
            (Self::Folder { mode }, Some(Node::Folder { mode: other })) => mode == other,
            (Self::Link(target), Some(Node::Link(other))) => target == other,
            (Self::File(file), Some(Node::File(other))) => {
                file.mode == other.mode && file.digest() == Some(other.digest)
            }
            _ => false,
        }
    }
}

/// Every path's parent is a folder of the tree.
#[derive(Clone, Default)]
pub(crate) struct Files(BTreeMap<TreePath, Item>);

impl Files {
    pub(crate) fn of(tree: &Arc<Tree>) -> Self {
        let item = |node: &Node| match node {
            Node::Folder { mode } => Item::Folder { mode: *mode },
            Node::Link(target) => Item::Link(target.clone()),
            Node::File(file) => Item::File(File::packed(tree, file)),
        };
        Self(tree.iter().map(|(path, node)| (path.clone(), item(node))).collect())
    }

    pub(crate) fn read(source: &dyn Source) -> Result<Self> {
        let mut files = Self::default();
        source.walk(b"", &mut |path, item| files.put(TreePath::new(path)?, item))?;
        Ok(files)
    }

    /// The tree's own copy of `path`.
    pub(crate) fn key(&self, path: &[u8]) -> Option<&TreePath> {
        self.0.get_key_value(path).map(|(path, _)| path)
    }

    pub(crate) fn get(&self, path: impl AsRef<[u8]>) -> Option<&Item> {
        self.0.get(path.as_ref())
    }

    /// The text of the file that `path` leads to, if any.
    pub(crate) fn text(&self, path: impl AsRef<[u8]>) -> Result<Option<String>> {
        let found = self.find(path.as_ref())?;
        let file = found.as_ref().and_then(|(_, item)| item.file());
        file.map(|file| Reader::default().text(file)).transpose()
    }

    /// Everything, each folder before what it holds.
    pub(crate) fn iter(&self) -> impl Iterator<Item = (&TreePath, &Item)> {
        self.0.iter()
    }

    /// All that `folder` holds, at any depth. The top is the empty name.
    pub(crate) fn below(
        &self,
        folder: impl AsRef<[u8]>,
    ) -> impl Iterator<Item = (&TreePath, &Item)> {
        // '0' is the byte after '/'.
        let [from, to] = [b"/", b"0"].map(|end| [folder.as_ref(), end].concat());
        self.0.range::<[u8], _>(match folder.as_ref() {
            [] => (Bound::Unbounded, Bound::Unbounded),
            _ => (Bound::Included(&from[..]), Bound::Excluded(&to[..])),
        })
    }

    /// Of `paths`, the topmost that this tree does not have.
    pub(crate) fn lacks<'a>(
        &self,
        paths: impl Iterator<Item = &'a TreePath>,
    ) -> impl Iterator<Item = &'a TreePath> {
        let has_folder = |folder| self.get(folder).is_some_and(Item::is_folder);
        paths.filter(move |path| self.get(path).is_none() && path.parent().is_none_or(has_folder))
    }

    /// Names the whole content, for which files on disk are read.
    pub(crate) fn digest(&self) -> Result<Digest> {
        let (mut hasher, mut reader) = (Hasher::default(), Reader::default());
        for (path, item) in self.iter() {
            hash_entry(&mut hasher, path, Some(item));
            if let Item::File(file) = item {
                hasher.update(reader.digest(file)?.as_bytes());
            }
        }
        Ok(hasher.finish())
    }

    /// Puts `item` in place of what is there, and makes the folders above it.
    pub(crate) fn put(&mut self, path: TreePath, item: Item) -> Result<()> {
        if let Some(parent) = path.parent() {
            match self.get(&parent) {
                Some(Item::Folder { .. }) => {}
                Some(_) => {
                    return Err(Error::input(format!(
                        "cannot make {path}: {parent} is not a directory"
                    )));
                }
                None => self.put(parent, Item::FOLDER)?,
            }
        }
        if !item.is_folder() && self.get(&path).is_some_and(Item::is_folder) {
            self.remove(&path);
        }
        self.0.insert(path, item);
        Ok(())
    }

    pub(crate) fn remove(&mut self, path: impl AsRef<[u8]>) {
        let held: Vec<TreePath> = self.below(&path).map(|(path, _)| path.clone()).collect();
        for path in held {
            self.0.remove(&path);
        }
        self.0.remove(path.as_ref());
    }
}

impl Source for Files {
    fn is_context(&self) -> bool {
        false
    }

    fn item(&self, path: &[u8]) -> Result<Option<Item>> {
        Ok(self.get(path).cloned())
    }

    fn list(&self, folder: &[u8]) -> Result<Vec<Found>> {
        let depth = folder.len() + 1;
        let direct =
            self.below(folder).filter(|(path, _)| !path.as_bytes()[depth..].contains(&b'/'));
        Ok(direct.map(|(path, item)| (path.as_bytes().into(), item.clone())).collect())
    }
}

/// Hashes all of an entry but a file's content. `None` is an entry that removes.
pub(crate) fn hash_entry(hasher: &mut Hasher, path: &TreePath, item: Option<&Item>) {
    let (kind, mode, size, target): (u8, u32, u64, &[u8]) = match item {
        None => (b'-', 0, 0, b""),
        Some(Item::Folder { mode }) => (b'd', *mode, 0, b""),
        Some(Item::Link(target)) => (b'l', 0, 0, target.as_bytes()),
        Some(Item::File(file)) => (b'f', file.mode, file.size, b""),
    };
    let (mode, size) = (mode.to_le_bytes(), size.to_le_bytes());
    for part in [&[kind], &mode[..], &size, path.as_bytes(), b"\0", target, b"\0"] {
        hasher.update(part);
    }
}
