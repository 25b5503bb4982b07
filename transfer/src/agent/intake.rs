//! Turning requests into work: fetching each piece's bytes and decompressing them, ahead of
//! the thread that writes.

use std::fs::File;
use std::io::{self, BufReader, Read, Write};
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::mpsc::{self, Receiver, RecvTimeoutError};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use rustix::fs::{FallocateFlags, fallocate};
use sealift_image::delta::{MAX_PIECE, Span, Unpacked};
use sealift_image::{Context, Digest, Error, Result};

use super::place::Place;
use crate::locked;
use crate::protocol::{self, Carrier, Extent, Reply, Request};

/// Seconds of silence after which the operator counts as gone.
const SILENCE: u32 = 120;
/// The same, while another delivery waits: most likely the same operator, connected anew.
const SILENCE_WITH_KNOCK: u32 = 5;

pub(super) enum Work {
    Describe(Digest),
    Listing { base: Option<Digest>, packed: Vec<u8> },
    Piece { spans: Vec<(u32, Span)>, piece: Result<Unpacked> },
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
    pub(super) fn start(input: impl Read + Send + 'static, place: &Place) -> Result<Self> {
        // A name of its own, so that an earlier delivery's late writes cannot land in it.
        let name = format!("pack-{:x}", getrandom::u64().context("cannot get random bytes")?);
        let pack_path = place.incoming.with_file_name(name);
        let pack = File::create_new(&pack_path)?;
        let heard = Arc::new(AtomicBool::new(true));
        let mut input = BufReader::new(Heard { input, heard: heard.clone() });
        let (sender, work) = mpsc::sync_channel(1);
        std::thread::spawn(move || {
            while let next = read(&mut input, &pack)
                && let failed = next.is_err()
                && sender.send(next).is_ok()
                && !failed
            {}
        });
        Ok(Self { work, heard, knock: place.knock.clone(), pack_path })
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

fn read(input: &mut impl Read, pack: &File) -> Result<Work> {
    loop {
        let (request, attached) = protocol::read(input).context("the operator has gone")?;
        return Ok(match request {
            Request::Alive => continue,
            Request::Describe(release) => Work::Describe(release),
            Request::Listing { base } => Work::Listing { base, packed: attached },
            Request::Finish => Work::Finish,
            Request::Piece { spans, body } => {
                let body = match body {
                    Carrier::Attached => Ok(attached),
                    Carrier::Pack(extent) => take(pack, extent),
                };
                Work::Piece { spans, piece: body.and_then(|body| Unpacked::new(&body)) }
            }
        });
    }
}

fn take(pack: &File, Extent { offset, size }: Extent) -> Result<Vec<u8>> {
    let mut body = vec![0; (size as usize).min(2 * MAX_PIECE)];
    pack.read_exact_at(&mut body, offset)?;
    // Spares the disk the write. Where holes cannot be made, the space returns at the end.
    fallocate(pack, FallocateFlags::PUNCH_HOLE | FallocateFlags::KEEP_SIZE, offset, size.into())
        .ok();
    Ok(body)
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
