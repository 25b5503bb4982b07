//! Cutting the missing files into pieces, and finding what each can be made from.

use std::collections::{BTreeSet, HashMap, HashSet};

use super::Span;
use super::body::{Body, PatchWriter, Reuse};
use super::slice::{MIN_BASE, Slice};
use crate::layer::{Chunk, Frame};
use crate::{Digest, Hasher, Result, Tree, TreeFile, TreePath};

/// A larger file is left to its chunks.
const MAX_BASE: u64 = 1 << 30;
/// From here on, a file of about the same size is worth a try even if nothing else ties them.
const GUESS_FROM: u64 = 256 << 10;

/// A file that the receiver has.
#[derive(Debug, Clone, Copy)]
pub struct HeldFile<'a> {
    pub path: &'a TreePath,
    pub size: u64,
    pub digest: Digest,
    pub chunks: &'a [Chunk],
}

impl<'a> HeldFile<'a> {
    pub fn all_of(tree: &'a Tree) -> impl Iterator<Item = Self> {
        tree.files().map(|(path, it)| Self {
            path,
            size: it.size,
            digest: it.digest,
            chunks: &it.chunks,
        })
    }
}

/// Up to 8 MiB of the missing files.
#[derive(Clone)]
pub struct Piece {
    pub(super) slice: Slice,
    /// Chunks that the receiver has by then, in order.
    pub(super) known: Vec<Reuse>,
    /// Files of the receiver's that this piece's files are likely to resemble.
    pub(super) bases: Vec<Digest>,
    key: Digest,
}

impl Piece {
    /// The files that the piece belongs to, by digest.
    pub fn spans(&self) -> &[(Digest, Span)] {
        &self.slice.spans
    }

    /// The bytes of content.
    pub fn size(&self) -> u64 {
        self.slice.size as u64
    }

    /// Names this piece and all before it. A patch that was made for one key serves any
    /// receiver whose plan has that key.
    pub fn key(&self) -> Digest {
        self.key
    }

    pub(super) fn unknown_bytes(&self) -> usize {
        self.slice.size - self.known.iter().map(|reuse| reuse.size).sum::<usize>()
    }

    /// About the length of [`Piece::quick`]. A patch is often much shorter.
    pub fn estimate(&self) -> u64 {
        let Frame { size, compressed_size, .. } = self.slice.frame;
        (self.unknown_bytes() as u64 * u64::from(compressed_size)).div_ceil(size.into())
    }

    /// Whether a patch may be shorter than [`Piece::quick`].
    pub fn is_patchable(&self) -> bool {
        let has_large = self.slice.spans.iter().any(|(_, span)| u64::from(span.size) >= MIN_BASE);
        has_large && !self.slice.is_noise() && self.unknown_bytes() > 0
    }

    /// Whether the receiver has what looks like an older version of a file that starts here.
    pub fn has_base(&self) -> bool {
        !self.bases.is_empty()
    }

    /// A body that needs no other file.
    pub fn stored(&self) -> Result<Body> {
        self.body(&[])
    }

    /// The best body that costs next to nothing to make.
    pub fn quick(&self) -> Result<Body> {
        self.body(if self.unknown_bytes() <= self.slice.size / 2 { &self.known } else { &[] })
    }

    pub(super) fn body(&self, known: &[Reuse]) -> Result<Body> {
        let Slice { layer, frame, size, spans, .. } = &self.slice;
        // A file's tar header and padding compress to almost nothing.
        let is_all_wanted = size + 1024 * spans.len() >= (frame.size - frame.size / 8) as usize;
        if known.is_empty() && is_all_wanted {
            return Ok(Body::Frame(layer.clone(), *frame));
        }
        let (mut patch, mut content) = (PatchWriter::default(), Vec::new());
        if known.is_empty() || self.unknown_bytes() > 0 {
            self.slice.read(&mut content)?;
        }
        known.iter().for_each(|reuse| patch.reuse(&content, *reuse, None));
        patch.finish(&content, 3).map(Body::Made)
    }
}

/// The pieces that bring the content of `tree` to a receiver that has `held`, of which the
/// most useful should come first. Content that several paths share is sent once, and none for
/// an empty file. Files of a lower `rank` go first, so that receivers of a part of a tree
/// have the first pieces in common with receivers of all of it.
pub fn plan(tree: &Tree, held: &[HeldFile], rank: impl Fn(Digest) -> usize) -> Vec<Piece> {
    let mut have: HashSet<Digest> = held.iter().map(|file| file.digest).collect();
    let mut missing: Vec<_> =
        tree.files().filter(|(_, f)| f.size > 0 && !have.contains(&f.digest)).collect();
    missing.sort_by_cached_key(|(_, file)| (rank(file.digest), file.layer, file.offset));
    missing.retain(|(_, file)| have.insert(file.digest));
    drop(have);

    let mut slices = Vec::new();
    for (_, file) in &missing {
        Slice::cut(&mut slices, &tree.layers()[file.layer], file.offset, file.size, file.digest);
    }
    let files: HashMap<Digest, _> =
        missing.iter().filter(|(_, f)| f.size >= MIN_BASE).map(|it| (it.1.digest, *it)).collect();
    let mut likeness = Likeness::new(tree, held);
    let mut key = Digest::of(b"sealift piece 2");
    let piece = |slice: Slice| {
        let (mut known, mut bases, mut at) = (Vec::new(), Vec::new(), 0);
        let large =
            || slice.spans.iter().filter_map(|(digest, span)| Some((files.get(digest)?, span)));
        for (digest, span) in &slice.spans {
            if let Some((path, file)) = files.get(digest) {
                bases.extend((span.offset == 0).then(|| likeness.base(path, file)).flatten());
                likeness.find_chunks(file, span, at, &mut known);
            }
            at += span.size as usize;
        }
        large().for_each(|((_, file), span)| likeness.learn_chunks(file, span));
        key = next_key(key, &slice, &known, &bases);
        Piece { slice, known, bases, key }
    };
    slices.into_iter().map(piece).collect()
}

/// About how many bytes it takes to go from `old` to `new` with files and chunks alone. It
/// reads no content. Patches, which slow links get, often save a third to a half of it.
pub fn estimate(old: &Tree, new: &Tree) -> u64 {
    let held: Vec<HeldFile> = HeldFile::all_of(old).collect();
    plan(new, &held, |_| 0).iter().map(Piece::estimate).sum()
}

fn next_key(before: Digest, slice: &Slice, known: &[Reuse], bases: &[Digest]) -> Digest {
    let mut hasher = Hasher::default();
    let mut add = |digest: &Digest, numbers: [u64; 3]| {
        hasher.update(digest.as_bytes());
        hasher.update(numbers.map(u64::to_le_bytes).as_flattened());
    };
    add(&before, [slice.spans.len(), known.len(), bases.len()].map(|count| count as u64));
    for (file, span) in &slice.spans {
        add(file, [span.offset, span.size.into(), span.skip.into()]);
    }
    known.iter().for_each(|it| add(&it.source, [it.at as u64, it.size as u64, it.offset]));
    bases.iter().for_each(|base| add(base, [0; 3]));
    hasher.finish()
}

/// What the receiver has that new files may resemble.
struct Likeness<'a> {
    chunks: HashMap<Chunk, (Digest, u64)>,
    by_path: HashMap<&'a TreePath, Digest>,
    /// The files that the new tree no longer has, and then those that it has.
    by_size: [BTreeSet<(u64, Digest)>; 2],
    /// The files that have not been named as a base yet.
    unused: HashMap<Digest, u64>,
}

impl<'a> Likeness<'a> {
    fn new(tree: &Tree, held: &[HeldFile<'a>]) -> Self {
        let mut it = Self {
            chunks: HashMap::new(),
            by_path: HashMap::new(),
            by_size: Default::default(),
            unused: HashMap::new(),
        };
        let large = tree.files().filter(|(_, file)| file.size >= GUESS_FROM / 2);
        let staying: HashSet<Digest> = large.map(|(_, file)| file.digest).collect();
        for file in held {
            for (offset, chunk) in placed(file.chunks) {
                it.chunks.entry(chunk).or_insert((file.digest, offset));
            }
            if (MIN_BASE..=MAX_BASE).contains(&file.size) {
                it.unused.insert(file.digest, file.size);
                let is_first = *it.by_path.entry(file.path).or_insert(file.digest) == file.digest;
                if is_first && file.size >= GUESS_FROM / 2 {
                    it.by_size[usize::from(staying.contains(&file.digest))]
                        .insert((file.size, file.digest));
                }
            }
        }
        it
    }

    /// The old file at the same path; else the one with most chunks in common; else, since a
    /// container image's layers are named by their digests, the one nearest in size.
    fn base(&mut self, path: &TreePath, file: &TreeFile) -> Option<Digest> {
        let by_chunks = || {
            let mut shared = HashMap::new();
            let sources = file.chunks.iter().filter_map(|chunk| self.chunks.get(chunk));
            for (source, _) in sources.filter(|(source, _)| self.unused.contains_key(source)) {
                *shared.entry(*source).or_insert(0) += 1;
            }
            let most = shared.into_iter().max_by_key(|&(source, count)| (count, source));
            most.filter(|(_, count)| *count > file.chunks.len() / 8).map(|(source, _)| source)
        };
        let by_size = |files: &BTreeSet<(u64, Digest)>| {
            let own = (file.size, file.digest);
            let near = files.range(..own).next_back().into_iter().chain(files.range(own..).next());
            let (size, digest) = near.min_by_key(|(size, _)| size.abs_diff(file.size))?;
            (file.size >= GUESS_FROM && size.abs_diff(file.size) <= file.size / 2)
                .then_some(*digest)
        };
        let base = self.by_path.get(path).copied().or_else(by_chunks);
        let base = base.or_else(|| self.by_size.iter().find_map(by_size))?;
        let size = self.unused.remove(&base)?;
        self.by_size.iter_mut().for_each(|files| _ = files.remove(&(size, base)));
        Some(base)
    }

    /// Adds the parts of `span`, which starts `at` its piece, that lie in known chunks.
    fn find_chunks(&self, file: &TreeFile, span: &Span, at: usize, known: &mut Vec<Reuse>) {
        let span_end = span.offset + u64::from(span.size);
        for (start, chunk) in overlapping(&file.chunks, span) {
            let Some(&(source, offset)) = self.chunks.get(&chunk) else { continue };
            let from = start.max(span.offset);
            let size = ((start + u64::from(chunk.size)).min(span_end) - from) as usize;
            let (at, offset) = (at + (from - span.offset) as usize, offset + (from - start));
            match known.last_mut() {
                Some(last)
                    if (last.source, last.at + last.size) == (source, at)
                        && last.offset + last.size as u64 == offset =>
                {
                    last.size += size
                }
                _ => known.push(Reuse { at, size, source, offset }),
            }
        }
    }

    /// Notes the chunks that the receiver has whole once it has `span`.
    fn learn_chunks(&mut self, file: &TreeFile, span: &Span) {
        for (start, chunk) in overlapping(&file.chunks, span) {
            if start + u64::from(chunk.size) <= span.offset + u64::from(span.size) {
                self.chunks.entry(chunk).or_insert((file.digest, start));
            }
        }
    }
}

/// Each chunk with its offset.
fn placed(chunks: &[Chunk]) -> impl Iterator<Item = (u64, Chunk)> {
    chunks
        .iter()
        .scan(0, |end, chunk| Some((std::mem::replace(end, *end + u64::from(chunk.size)), *chunk)))
}

fn overlapping(chunks: &[Chunk], span: &Span) -> impl Iterator<Item = (u64, Chunk)> {
    let (from, to) = (span.offset, span.offset + u64::from(span.size));
    placed(chunks)
        .skip_while(move |(start, chunk)| start + u64::from(chunk.size) <= from)
        .take_while(move |(start, _)| *start < to)
}
