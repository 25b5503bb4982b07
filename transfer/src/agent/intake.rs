//! Turning requests into work. One thread fills the pack and another decompresses its pieces,
//! ahead of the thread that writes the files.

use std::fs::File;
use std::io::{self, BufReader, Read, Write};
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::mpsc::{self, Receiver, RecvTimeoutError};
use std::sync::{Arc, Mutex};
use std::thread;
use std::time::Duration;

use rustix::fs::{FallocateFlags, fallocate};
use sealift_image::delta::{Span, Unpacked};
use sealift_image::{Context, Digest, Error, Result};

use super::peers::Peers;
use crate::protocol::{self, Extent, MAX_BODY, Reply, Request, out_of_turn};
use crate::releases::Slot;
use crate::tasks::locked;

/// Seconds of silence after which the operator counts as gone.
const SILENCE: u32 = 120;
/// The same, while another delivery waits: most likely the same operator, connected anew.
const SILENCE_WITH_KNOCK: u32 = 5;

pub(super) enum Work {
    Describe(Digest),
    Listing {
        base: Option<Digest>,
        packed: Vec<u8>,
    },
    /// `None` if it is damaged.
    Piece {
        spans: Vec<(u32, Span)>,
        piece: Option<Unpacked>,
    },
    Finish,
}

/// The way back to the operator.
#[derive(Clone)]
pub(super) struct Voice(Arc<Mutex<dyn Write + Send>>);

impl Voice {
    pub(super) fn new(output: impl Write + Send + 'static) -> Self {
        Self(Arc::new(Mutex::new(output)))
    }

    pub(super) fn say(&self, reply: &Reply, attached: &[u8]) -> Result<()> {
        let message = [&protocol::head(reply, attached.len())?, attached].concat();
        let mut output = locked(&self.0);
        output.write_all(&message).and_then(|()| output.flush()).context("the operator has gone")
    }
}

pub(super) struct Intake {
    work: Receiver<Result<Work>>,
    heard: Arc<AtomicBool>,
    knock: PathBuf,
    pack_path: PathBuf,
}

impl Intake {
    pub(super) fn start(
        input: impl Read + Send + 'static,
        slot: &Slot,
        voice: &Voice,
    ) -> Result<Self> {
        // A name of its own, so that an earlier delivery's late writes cannot land in it.
        let name = format!("pack-{:016x}", getrandom::u64().context("cannot get random bytes")?);
        let pack_path = slot.incoming().join(name);
        let pack = Arc::new(File::create_new(&pack_path)?);
        let heard = Arc::new(AtomicBool::new(true));
        let input = BufReader::new(Heard { input, heard: heard.clone() });
        let (queue, queued) = mpsc::channel();
        let (sender, work) = mpsc::sync_channel(1);
        let porter = Porter { pack: pack.clone(), voice: voice.clone(), peers: None, queue };
        thread::spawn(move || porter.run(input));
        thread::spawn(move || {
            let mut work =
                queued.iter().filter_map(|next| next.map(|it| prepare(it, &pack)).transpose());
            work.try_for_each(|work| sender.send(work).ok())
        });
        Ok(Self { work, heard, knock: slot.knock(), pack_path })
    }

    pub(super) fn pack_path(&self) -> &Path {
        &self.pack_path
    }

    pub(super) fn next(&self) -> Result<Work> {
        let mut silent = 0;
        while silent < SILENCE && (silent < SILENCE_WITH_KNOCK || !self.knock.exists()) {
            match self.work.recv_timeout(Duration::from_secs(1)) {
                Ok(work) => return work,
                Err(RecvTimeoutError::Disconnected) => break,
                Err(_) if self.heard.swap(false, Ordering::Relaxed) => silent = 0,
                Err(_) => silent += 1,
            }
        }
        Err(Error::failed("the operator has gone"))
    }
}

/// Deals with the requests that fill the pack, and queues the others.
struct Porter {
    pack: Arc<File>,
    voice: Voice,
    peers: Option<Peers>,
    queue: mpsc::Sender<Result<(Request, Vec<u8>)>>,
}

impl Porter {
    fn run(mut self, mut input: impl Read) {
        let error = loop {
            let next = protocol::read(&mut input).context("the operator has gone");
            if let Err(error) = next.and_then(|(request, attached)| self.handle(request, attached))
            {
                break error;
            }
        };
        // If no one listens, the delivery is over anyway.
        self.queue.send(Err(error)).ok();
    }

    fn handle(&mut self, request: Request, attached: Vec<u8>) -> Result<()> {
        match request {
            Request::Alive => Ok(()),
            Request::Put { offset } => {
                self.pack.write_all_at(&attached, offset).context("cannot write to the disk")?;
                self.voice.say(&Reply::Stored { offset, is_whole: true }, &[])
            }
            Request::Listen { ip, pass } => {
                let (peers, port) = Peers::listen(ip, pass, self.pack.clone()).ok().unzip();
                self.peers = peers;
                self.voice.say(&Reply::Listening(port), &[])
            }
            Request::Fetch { peer, extent, offset } => {
                let (peers, voice) =
                    (self.peers.clone().ok_or_else(out_of_turn)?, self.voice.clone());
                thread::Builder::new().spawn(move || {
                    let is_whole = peers.fetch(peer, extent, offset).is_ok();
                    voice.say(&Reply::Stored { offset, is_whole }, &[])
                })?;
                Ok(())
            }
            other => self.queue.send(Ok((other, attached))).map_err(|_| out_of_turn()),
        }
    }
}

fn prepare((request, attached): (Request, Vec<u8>), pack: &File) -> Option<Work> {
    match request {
        Request::Describe(release) => Some(Work::Describe(release)),
        Request::Listing { base } => Some(Work::Listing { base, packed: attached }),
        Request::Finish => Some(Work::Finish),
        Request::Piece { spans, extent, keep } => {
            let mut body = vec![0; extent.size.min(MAX_BODY) as usize];
            let read = pack.read_exact_at(&mut body, extent.offset);
            if !keep {
                discard(pack, extent);
            }
            Some(Work::Piece { spans, piece: read.ok().and_then(|()| Unpacked::new(&body).ok()) })
        }
        Request::Discard(extent) => {
            discard(pack, extent);
            None
        }
        _ => None,
    }
}

/// Spares the disk the write. Where holes cannot be made, the space returns at the end.
fn discard(pack: &File, Extent { offset, size }: Extent) {
    let hole = FallocateFlags::PUNCH_HOLE | FallocateFlags::KEEP_SIZE;
    fallocate(pack, hole, offset, u64::from(size).next_multiple_of(4096)).ok();
}

struct Heard<R> {
    input: R,
    heard: Arc<AtomicBool>,
}

impl<R: Read> Read for Heard<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.input.read(buffer).inspect(|_| self.heard.store(true, Ordering::Relaxed))
    }
}
