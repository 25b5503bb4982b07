//! The files of an image, with all its layers applied.

use std::collections::BTreeMap;
use std::io::Read;
use std::ops::{Bound, Deref};
use std::sync::Arc;

use crate::description::CONTAINER_IMAGES;
use crate::layer::{Entry, FileEntry, HeldFrame, Layer, LayerReader};
use crate::oci::Descriptor;
use crate::report::Size;
use crate::{
    BlobReader, Context, Digest, Error, Hasher, LinkTarget, Result, Source, Store, TreePath,
    Verified,
};

/// Paths and what stands at each. Every path's parent is a folder of the tree, so nothing
/// lies behind a link.
#[derive(Debug, Clone, Default)]
pub struct Tree {
    nodes: BTreeMap<TreePath, Node>,
    layers: Vec<Arc<LayerReader>>,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Node {
    Folder { mode: u32 },
    File(TreeFile),
    Link(LinkTarget),
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct TreeFile {
    /// Which of [`Tree::layers`] holds the content.
    pub layer: usize,
    entry: Arc<FileEntry>,
}

impl Deref for TreeFile {
    type Target = FileEntry;

    fn deref(&self) -> &FileEntry {
        &self.entry
    }
}

impl Tree {
    /// Lays `layer` over the tree. `store` may be a transaction's view.
    pub fn apply(&mut self, store: &Store, layer: &Layer) -> Result<()> {
        let (reader, entries) = LayerReader::open(store, layer)?;
        // Removals reach lower layers only, wherever they stand in this one.
        for entry in &entries {
            match entry {
                Entry::Remove { path } => self.remove(path),
                Entry::Clear { path: Some(path) } => self.clear(path),
                Entry::Clear { path: None } => self.nodes.clear(),
                _ => {}
            }
        }
        let layer = self.layers.len();
        self.layers.push(Arc::new(reader));
        for entry in entries {
            match entry {
                Entry::Folder { path, mode } => self.put(path, Node::Folder { mode }),
                Entry::Link { path, target } => self.put(path, Node::Link(target)),
                Entry::File { path, content } => {
                    self.put(path, Node::File(TreeFile { layer, entry: Arc::new(content) }));
                }
                Entry::Remove { .. } | Entry::Clear { .. } => {}
            }
        }
        Ok(())
    }

    /// Every file of every layer, hidden or not, and nothing else. Where a path is taken, a
    /// count goes before it. This is for finding content, and is no tree to unpack.
    pub(crate) fn pile(store: &Store, layers: &[Layer]) -> Result<Self> {
        let mut pile = Self::default();
        for (layer, source) in layers.iter().enumerate() {
            let (reader, entries) = LayerReader::open(store, source)?;
            pile.layers.push(Arc::new(reader));
            for entry in entries {
                let Entry::File { path, content } = entry else { continue };
                let counted =
                    (1..=layer).filter_map(|n| TreePath::new(n.to_string()).ok()?.join(&path).ok());
                let free =
                    [path.clone()].into_iter().chain(counted).find(|p| !pile.nodes.contains_key(p));
                let path = free.map_or_else(|| TreePath::new(content.digest.to_string()), Ok)?;
                pile.nodes.insert(path, Node::File(TreeFile { layer, entry: Arc::new(content) }));
            }
        }
        Ok(pile)
    }

    /// Adds what `other` has below `folder` and this tree lacks.
    pub(crate) fn graft(&mut self, other: &Self, folder: &str) {
        let first = self.layers.len();
        self.layers.extend(other.layers.iter().cloned());
        for (path, node) in other.below(folder) {
            if self.get(path).is_none() {
                let node = match node {
                    Node::File(file) => Node::File(TreeFile {
                        layer: first + file.layer,
                        entry: file.entry.clone(),
                    }),
                    other => other.clone(),
                };
                self.put(path.clone(), node);
            }
        }
    }

    fn put(&mut self, path: TreePath, node: Node) {
        let mut above = path.parent();
        while let Some(folder) = above.filter(|folder| !self.is_folder(folder)) {
            above = folder.parent();
            self.nodes.insert(folder, Node::Folder { mode: 0o755 });
        }
        if !matches!(node, Node::Folder { .. }) && self.is_folder(&path) {
            self.clear(&path);
        }
        self.nodes.insert(path, node);
    }

    fn clear(&mut self, folder: impl AsRef<[u8]>) {
        let paths: Vec<TreePath> = self.below(folder).map(|(path, _)| path.clone()).collect();
        for path in paths {
            self.nodes.remove(&path);
        }
    }

    pub fn get(&self, path: impl AsRef<[u8]>) -> Option<&Node> {
        self.nodes.get(path.as_ref())
    }

    pub fn is_folder(&self, path: impl AsRef<[u8]>) -> bool {
        matches!(self.get(path), Some(Node::Folder { .. }))
    }

    pub fn file(&self, path: impl AsRef<[u8]>) -> Option<&TreeFile> {
        match self.get(path) {
            Some(Node::File(file)) => Some(file),
            _ => None,
        }
    }

    /// Everything, each folder before what it holds.
    pub fn iter(&self) -> impl ExactSizeIterator<Item = (&TreePath, &Node)> {
        self.nodes.iter()
    }

    pub fn files(&self) -> impl Iterator<Item = (&TreePath, &TreeFile)> {
        self.iter().filter_map(|(path, node)| match node {
            Node::File(file) => Some((path, file)),
            _ => None,
        })
    }

    /// All that `folder` holds, at any depth.
    pub fn below(&self, folder: impl AsRef<[u8]>) -> impl Iterator<Item = (&TreePath, &Node)> {
        // '0' is the byte after '/'.
        let [from, to] = [b"/", b"0"].map(|end| [folder.as_ref(), end].concat());
        self.nodes.range::<[u8], _>((Bound::Included(&from[..]), Bound::Excluded(&to[..])))
    }

    /// Takes away `path`, and what it holds.
    pub fn remove(&mut self, path: impl AsRef<[u8]>) {
        self.clear(&path);
        self.nodes.remove(path.as_ref());
    }

    /// Gives every file below `folder` the mode 755.
    pub fn make_executable(&mut self, folder: &str) {
        for (_, node) in self.nodes.iter_mut().filter(|(path, _)| path.starts_with(folder)) {
            if let Node::File(file) = node {
                Arc::make_mut(&mut file.entry).mode = 0o755;
            }
        }
    }

    /// Names the content: equal trees have one digest, however their layers were cut.
    pub fn digest(&self) -> Digest {
        let mut hasher = Hasher::default();
        for (path, node) in self.iter() {
            let (kind, mode, content): (u8, u32, &[u8]) = match node {
                Node::Folder { mode } => (b'd', *mode, b""),
                Node::File(file) => (b'f', file.mode, file.digest.as_bytes()),
                Node::Link(target) => (b'l', 0, target.as_bytes()),
            };
            for part in [&[kind], &mode.to_be_bytes()[..], path.as_bytes(), b"\0", content, b"\0"] {
                hasher.update(part);
            }
        }
        hasher.finish()
    }

    /// The bytes in all files.
    pub fn size(&self) -> u64 {
        self.files().fold(0, |sum, (_, file)| sum.saturating_add(file.size))
    }

    pub(crate) fn layers(&self) -> &[Arc<LayerReader>] {
        &self.layers
    }

    pub fn reader(&self) -> TreeReader<'_> {
        TreeReader { tree: self, layer: 0, held: HeldFrame::default() }
    }
}

/// The container images that the tree bundles.
impl Source for Tree {
    fn open_unchecked(&self, blob: &Descriptor) -> Result<BlobReader> {
        let path = format!("{CONTAINER_IMAGES}/blobs/sha256/{}", blob.digest.hex());
        let file =
            self.file(&path).ok_or_else(|| Error::damaged(format!("the image lacks {path}")))?;
        Ok(Box::new(self.layers[file.layer].clone().into_read(file.offset).take(file.size)))
    }
}

/// Reads files of a [`Tree`]. Small files share frames, so read many with one reader, in
/// the order of their layers and offsets.
pub struct TreeReader<'a> {
    tree: &'a Tree,
    layer: usize,
    held: HeldFrame,
}

impl TreeReader<'_> {
    /// The content of `file`, checked against its digest as the last byte is read.
    pub fn open(&mut self, file: &TreeFile) -> impl Read + '_ {
        if std::mem::replace(&mut self.layer, file.layer) != file.layer {
            self.held.forget();
        }
        let content = self.tree.layers[file.layer].read_from(file.offset, &mut self.held);
        Verified::new(content, file.digest, file.size)
    }

    /// The whole file at `path`, or `None` if no file is there.
    pub fn read(&mut self, path: impl AsRef<[u8]>, limit: u64) -> Result<Option<Vec<u8>>> {
        let Some(file) = self.tree.file(&path) else { return Ok(None) };
        let name = String::from_utf8_lossy(path.as_ref());
        if file.size > limit {
            return Err(Error::input(format!(
                "{name} is larger than the limit of {}",
                Size(limit)
            )));
        }
        let mut bytes = Vec::new();
        self.open(file).read_to_end(&mut bytes).with_context(|| format!("cannot read {name}"))?;
        Ok(Some(bytes))
    }
}
