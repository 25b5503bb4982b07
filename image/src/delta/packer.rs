//! Making patches, on several threads, with a result that depends on the plan alone.

use std::collections::VecDeque;
use std::sync::Arc;
use std::sync::mpsc::{self, Receiver, SyncSender};
use std::thread;

use super::body::PatchWriter;
use super::corpus::{Corpus, Layout};
use super::matcher::{self, Matcher, Table};
use super::slice::Slice;
use super::{Library, Piece};
use crate::{Error, Result, Store};

/// The most scratch space. When it is full, matching starts afresh.
const MAX_CORPUS: usize = 2 << 30;

/// Each takes about 30 MB.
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

/// Makes the patches for the pieces of one plan.
pub struct Packer<'a> {
    store: &'a Store,
    library: &'a Library,
    /// Made when the first content that is worth it comes.
    window: Option<Window>,
}

struct Window {
    corpus: Arc<Corpus>,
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
}

/// A piece and its body, if one was wanted.
type Made = Result<Option<(Piece, Vec<u8>)>>;

impl<'a> Packer<'a> {
    /// Takes up to 2 GiB of scratch space in `store`, and about 200 MB of memory.
    pub fn new(store: &'a Store, library: &'a Library) -> Self {
        Self { store, library, window: None }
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
            let own = (piece.slice.clone(), effort(piece).map(|effort| (piece.clone(), effort)));
            for (slice, wanted) in bases.chain([own]) {
                if running.len() == MAX_JOBS.min(threads + 1) {
                    running.pop_front().map(&mut finish).transpose()?;
                }
                let turn = (!slice.is_noise()).then(|| self.turn(&slice)).transpose()?;
                let job = Job { slice, wanted, turn };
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
                first.send(Table::new()).ok();
                Window { corpus: Arc::new(Corpus::new(self.store)?), layout: Arc::default(), table }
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
        corpus.write(layout.size, &content)?;
        let mut anchors = matcher::anchors(&content);
        let mut table = table.recv().map_err(|_| Error::failed("an earlier patch has failed"))?;
        table.exchange(&mut anchors, layout.size);
        // There may be no next job.
        pass_on.send(table).ok();

        let Some((piece, effort)) = self.wanted else { return Ok(None) };
        let view = corpus.view(layout.size)?;
        let matcher =
            Matcher { content: &content, anchors: &anchors, corpus: &view, layout: &layout };
        let (mut patch, mut done) = (PatchWriter::default(), 0);
        for reuse in &piece.known {
            matcher.search(done, reuse.at, &mut patch);
            patch.reuse(&content, *reuse, None);
            done = reuse.at + reuse.size;
        }
        matcher.search(done, content.len(), &mut patch);
        patch.finish(&content, effort.level()).map(|body| Some((piece, body)))
    }
}
