//! Making patches, on several threads, with a result that depends on the plan alone.

use std::collections::VecDeque;
use std::sync::Arc;
use std::sync::mpsc::{self, Receiver, SyncSender};
use std::thread;

use super::anchors::{self, Table};
use super::body::{self, PatchWriter, Reuse};
use super::corpus::{Corpus, Layout};
use super::matcher::{Found, Matcher, Search};
use super::relocated::{Match, Patch};
use super::skeleton::Skeleton;
use super::slice::Slice;
use super::{Library, Piece};
use crate::{Error, Result, Store};

/// The most content to match against. When it is full, matching starts afresh.
const MAX_CORPUS: usize = 2 << 30;

/// Each takes about 50 MB.
const MAX_JOBS: usize = 4;

/// How much time to spend on a smaller patch.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Effort {
    /// Keeps up with a link of 100 Mbit/s on one core.
    Fast,
    /// About half as fast.
    Strong,
    /// Many times slower: for a file that is made once and carried far.
    Utmost,
}

impl Effort {
    fn level(self) -> i32 {
        match self {
            Self::Fast => 3,
            Self::Strong => 9,
            Self::Utmost => 17,
        }
    }
}

/// The format of patches.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub enum Encoding {
    /// Every release reads it.
    Plain,
    /// Predicts the addresses in binaries, and is often less than half the size.
    Relocated,
}

/// Makes the patches for the pieces of one plan.
pub struct Packer<'a> {
    store: &'a Store,
    library: &'a Library,
    method: Method,
    /// Set if it is hurried.
    is_plain: Option<&'a (dyn Fn() -> bool + Sync)>,
    /// Made when the first content that is worth it comes.
    window: Option<Window>,
}

#[derive(Clone, Copy)]
struct Method {
    encoding: Encoding,
    search: Search,
    check: bool,
}

struct Window {
    /// The content, and its skeleton.
    corpus: Arc<[Corpus; 2]>,
    layout: Arc<Layout>,
    /// The table goes from each job to the next.
    table: Receiver<Table>,
}

/// Work for one thread. It waits for a part of each job before it.
struct Job {
    slice: Slice,
    /// Unless the job only reads something for later patches to refer to.
    wanted: Option<(Piece, Effort)>,
    turn: Option<(Window, SyncSender<Table>)>,
    method: Method,
}

/// A piece and its body, if one was wanted.
type Made = Result<Option<(Piece, Vec<u8>)>>;

impl<'a> Packer<'a> {
    /// Takes up to 4 GiB of scratch space in `store`, and about 300 MB of memory.
    pub fn new(store: &'a Store, library: &'a Library) -> Self {
        let method = Method { encoding: Encoding::Plain, search: Search::QUICK, check: true };
        Self { store, library, method, is_plain: None, window: None }
    }

    pub fn with_encoding(self, encoding: Encoding) -> Self {
        Self { method: Method { encoding, ..self.method }, ..self }
    }

    /// Tries many more matches, with about 300 MB more of memory.
    pub fn thorough(self) -> Self {
        Self { method: Method { search: Search::THOROUGH, ..self.method }, is_plain: None, ..self }
    }

    /// Tries few matches for a piece with [`Effort::Fast`]. For a link that waits for the patches.
    /// While `is_plain` says so, such a piece also gets [`Encoding::Plain`].
    pub fn hurried(self, is_plain: &'a (dyn Fn() -> bool + Sync)) -> Self {
        Self {
            method: Method { search: Search::QUICK, ..self.method },
            is_plain: Some(is_plain),
            ..self
        }
    }

    /// Does not apply each relocated patch to check it. For a receiver that checks the result,
    /// and can ask for the content again.
    pub fn unchecked(self) -> Self {
        Self { method: Method { check: false, ..self.method }, ..self }
    }

    /// Makes a body for each piece that `effort` gives an effort for, and hands them to
    /// `sink` in order. `pieces` must start where the plan does.
    pub fn pack(
        mut self,
        pieces: &[Piece],
        effort: impl Fn(&Piece) -> Option<Effort>,
        mut sink: impl FnMut(&Piece, Vec<u8>) -> Result<()>,
    ) -> Result<()> {
        let threads = thread::available_parallelism().map_or(1, usize::from);
        let mut running = VecDeque::new();
        let mut finish = |job: thread::JoinHandle<Made>| {
            let made = job.join().map_err(|_| Error::failed("making a patch crashed"))??;
            made.map_or(Ok(()), |(piece, body)| sink(&piece, body))
        };
        for piece in pieces {
            let bases = self.library.slices(&piece.bases).into_iter().map(|slice| (slice, None));
            let (effort, mut method) = (effort(piece), self.method);
            if let Some(is_plain) =
                self.is_plain.filter(|_| effort.is_none_or(|it| it == Effort::Fast))
            {
                method.search = Search::HURRIED;
                if is_plain() {
                    method.encoding = Encoding::Plain;
                }
            }
            let own = (piece.slice.clone(), effort.map(|effort| (piece.clone(), effort)));
            for (slice, wanted) in bases.chain([own]) {
                if running.len() == MAX_JOBS.min(threads + 1) {
                    running.pop_front().map(&mut finish).transpose()?;
                }
                let turn = (!slice.is_noise()).then(|| self.turn(&slice)).transpose()?;
                let job = Job { slice, wanted, turn, method };
                running.push_back(thread::Builder::new().spawn(move || job.run())?);
            }
        }
        running.into_iter().try_for_each(finish)
    }

    fn turn(&mut self, slice: &Slice) -> Result<(Window, SyncSender<Table>)> {
        let window = match self.window.take() {
            Some(window) if window.layout.size + slice.size <= MAX_CORPUS => window,
            _ => {
                let (first, table) = mpsc::sync_channel(1);
                first.send(Table::new(self.method.search.ways)).ok();
                let corpus = Arc::new([Corpus::new(self.store)?, Corpus::new(self.store)?]);
                Window { corpus, layout: Arc::default(), table }
            }
        };
        let mut layout = Layout::clone(&window.layout);
        layout.add(slice);
        let (pass_on, table) = mpsc::sync_channel(1);
        self.window = Some(Window { corpus: window.corpus.clone(), layout: layout.into(), table });
        Ok((window, pass_on))
    }
}

impl Job {
    fn run(self) -> Made {
        let Some((Window { corpus, layout, table }, pass_on)) = self.turn else {
            let Some((piece, _)) = self.wanted else { return Ok(None) };
            return piece.body(&piece.known)?.into_bytes().map(|body| Some((piece, body)));
        };
        let mut content = Vec::new();
        self.slice.read(&mut content)?;
        let (skeleton, [raw, skeletons]) = (Skeleton::of(&content), &*corpus);
        raw.write(layout.size, &content)?;
        skeletons.write(layout.size, &skeleton.bytes)?;
        let anchors = anchors::find(&skeleton, self.method.search.sparseness);
        let mut table = table.recv().map_err(|_| Error::failed("an earlier patch has failed"))?;
        let links = table.exchange(&anchors, layout.size);
        // There may be no next job.
        pass_on.send(table).ok();

        let Some((piece, effort)) = self.wanted else { return Ok(None) };
        let raw = raw.view(layout.size)?;
        let matches = |own_size: usize| {
            let corpus = &skeletons.view(layout.size + own_size)?;
            let matcher = Matcher {
                search: self.method.search,
                skeleton: &skeleton,
                anchors: &anchors,
                links: &links,
                corpus,
                layout: &layout,
            };
            Ok::<_, Error>(all_matches(&matcher, &piece.known, &content, raw.as_ref()))
        };
        if self.method.encoding == Encoding::Relocated {
            if let Some((patch, sources)) =
                Patch::new(&content, &skeleton, &matches(content.len())?, self.method.check)
            {
                return body::relocated(&patch, &sources, effort.level())
                    .map(|body| Some((piece, body)));
            }
            tracing::warn!("a patch did not give its content again, so a plain one is made");
        }
        let mut patch = PatchWriter::default();
        for Match { at, source, offset, old } in matches(0)? {
            let Some(source) = source else { continue };
            patch.reuse(&content, Reuse { at, size: old.len(), source, offset }, Some(old));
        }
        patch.finish(&content, effort.level()).map(|body| Some((piece, body)))
    }
}

/// The `known` chunks, and what `matcher` finds between them.
fn all_matches<'a>(
    matcher: &Matcher,
    known: &[Reuse],
    content: &'a [u8],
    raw: &'a [u8],
) -> Vec<Match<'a>> {
    let placed = |Found { at, there, size, .. }| match matcher.layout.find(there) {
        Some(segment) => Match {
            at,
            source: Some(segment.file),
            offset: segment.offset + (there - segment.start) as u64,
            old: &raw[there..there + size],
        },
        None => {
            let offset = there - raw.len();
            Match { at, source: None, offset: offset as u64, old: &content[offset..offset + size] }
        }
    };
    let (mut matches, mut done) = (Vec::new(), 0);
    for &Reuse { at, size, source, offset } in known {
        matches.extend(matcher.search(done..at).into_iter().map(placed));
        done = at + size;
        matches.push(Match { at, source: Some(source), offset, old: &content[at..done] });
    }
    matches.extend(matcher.search(done..content.len()).into_iter().map(placed));
    matches
}
