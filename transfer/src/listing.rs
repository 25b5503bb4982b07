//! What a release consists of: its tree without the content.

use std::borrow::Cow;

use sealift_image::layer::Chunk;
use sealift_image::{Context, Digest, Error, Hasher, LinkTarget, Node, Result, Tree, TreePath};
use serde::{Deserialize, Serialize};

const VERSION: u8 = 1;
/// Room for several million files.
const MAX_UNPACKED: u64 = 1 << 30;

/// Sorted by path, and every path's parent is a folder in it: so nothing lies behind a link.
#[derive(Debug, Clone, Default, PartialEq)]
pub(crate) struct Listing(Vec<(TreePath, Item)>);

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub(crate) enum Item {
    Folder { mode: u32 },
    File(FileItem),
    Link(LinkTarget),
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub(crate) struct FileItem {
    pub(crate) mode: u32,
    pub(crate) size: u64,
    pub(crate) digest: Digest,
    pub(crate) chunks: Box<[Chunk]>,
}

/// One step from a listing that both sides have to a new one.
#[derive(Serialize, Deserialize)]
enum Edit<'a> {
    Keep { from: usize, count: usize },
    Add(Cow<'a, (TreePath, Item)>),
}

impl Listing {
    pub(crate) fn of(tree: &Tree) -> Self {
        let item = |node: &Node| match node {
            Node::Folder { mode } => Item::Folder { mode: *mode },
            Node::Link(target) => Item::Link(target.clone()),
            Node::File(file) => Item::File(FileItem {
                mode: file.mode,
                size: file.size,
                digest: file.digest,
                chunks: file.chunks[..].into(),
            }),
        };
        Self(tree.iter().map(|(path, node)| (path.clone(), item(node))).collect())
    }

    #[cfg(test)]
    pub(crate) fn unchecked(entries: Vec<(TreePath, Item)>) -> (Self, Digest) {
        let listing = Self(entries);
        let digest = listing.digest();
        (listing, digest)
    }

    pub(crate) fn entries(&self) -> &[(TreePath, Item)] {
        &self.0
    }

    /// With each file's position among the entries.
    pub(crate) fn files(&self) -> impl Iterator<Item = (usize, &TreePath, &FileItem)> {
        (0..self.0.len()).filter_map(|index| self.file(index).map(|(path, f)| (index, path, f)))
    }

    pub(crate) fn file(&self, index: usize) -> Option<(&TreePath, &FileItem)> {
        match self.0.get(index)? {
            (path, Item::File(file)) => Some((path, file)),
            _ => None,
        }
    }

    pub(crate) fn position(&self, path: &[u8]) -> Option<usize> {
        self.0.binary_search_by(|(other, _)| other.as_bytes().cmp(path)).ok()
    }

    pub(crate) fn get(&self, path: &TreePath) -> Option<&Item> {
        self.position(path.as_bytes()).map(|index| &self.0[index].1)
    }

    /// The same as [`Tree::digest`].
    fn digest(&self) -> Digest {
        let mut hasher = Hasher::default();
        for (path, item) in &self.0 {
            let (kind, mode, content): (u8, u32, &[u8]) = match item {
                Item::Folder { mode } => (b'd', *mode, b""),
                Item::File(file) => (b'f', file.mode, file.digest.as_bytes()),
                Item::Link(target) => (b'l', 0, target.as_bytes()),
            };
            for part in [&[kind], &mode.to_be_bytes()[..], path.as_bytes(), b"\0", content, b"\0"] {
                hasher.update(part);
            }
        }
        hasher.finish()
    }

    /// The bytes that make this listing out of `base`, which may be empty.
    pub(crate) fn pack(&self, base: &Self) -> Result<Vec<u8>> {
        let mut edits = Vec::new();
        for entry in &self.0 {
            let same = base.position(entry.0.as_bytes()).filter(|&at| base.0[at] == *entry);
            match (same, edits.last_mut()) {
                (Some(at), Some(Edit::Keep { from, count })) if *from + *count == at => *count += 1,
                (Some(from), _) => edits.push(Edit::Keep { from, count: 1 }),
                (None, _) => edits.push(Edit::Add(Cow::Borrowed(entry))),
            }
        }
        let plain = postcard::to_stdvec(&edits).context("cannot write a listing")?;
        let mut packed = zstd::Encoder::new(vec![VERSION], 1)?;
        packed.include_checksum(true)?;
        std::io::Write::write_all(&mut packed, &plain)?;
        Ok(packed.finish()?)
    }

    /// Fails unless the result is the listing of `release`.
    pub(crate) fn unpack(packed: &[u8], base: &Self, release: Digest) -> Result<Self> {
        let damaged = || Error::damaged(format!("the listing of {} is damaged", release.short()));
        let [VERSION, packed @ ..] = packed else {
            return Err(Error::damaged("a listing is in a format that this sealift does not know"));
        };
        let mut plain = Vec::new();
        let mut reader = std::io::Read::take(zstd::Decoder::with_buffer(packed)?, MAX_UNPACKED);
        std::io::Read::read_to_end(&mut reader, &mut plain).map_err(|_| damaged())?;
        let (edits, mut rest) =
            postcard::take_from_bytes::<usize>(&plain).map_err(|_| damaged())?;
        let (mut listing, mut kept) = (Self::default(), 0);
        for _ in 0..edits {
            let edit;
            (edit, rest) = postcard::take_from_bytes(rest).map_err(|_| damaged())?;
            match edit {
                Edit::Add(entry) => listing.0.push(entry.into_owned()),
                Edit::Keep { from, count } => {
                    let run = base.0.get(from..from.saturating_add(count)).filter(|_| from >= kept);
                    listing.0.extend_from_slice(run.ok_or_else(damaged)?);
                    kept = from + count;
                }
            }
        }
        let in_folder = |(path, _): &(TreePath, Item)| {
            path.parent().is_none_or(|up| matches!(listing.get(&up), Some(Item::Folder { .. })))
        };
        let is_sound = listing.0.is_sorted_by(|a, b| a.0 < b.0) && listing.0.iter().all(in_folder);
        if is_sound && listing.digest() == release { Ok(listing) } else { Err(damaged()) }
    }
}
