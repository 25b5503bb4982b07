//! Getting sealift itself onto a host, and starting it there.

use std::fs::{self, File};
use std::io::{self, BufReader, Read};
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use bytes::Bytes;
use flate2::{Compression, bufread::GzEncoder};
use sealift_image::{Context, Digest, Error, Hasher, Platform, Result, Store};
use tokio::io::{AsyncBufReadExt, AsyncWriteExt};
use tokio::sync::OnceCell;

use super::Errand;
use super::bodies::Cache;
use super::memo::Memo;
use crate::Command;
use crate::host::Process;
use crate::target::Target;
use crate::tasks::{Background, blocking};

const GZIPPED: Cache = Cache { name: "programs", limit: 64 << 20 };
/// For each word of the script, by which time what was sent must have arrived.
const WORD_TIMEOUT: Duration = Duration::from_secs(600);

pub(super) struct Programs {
    store: Store,
    found: Memo<Platform, Arc<Program>>,
}

/// A build of sealift on this machine.
struct Program {
    path: PathBuf,
    digest: Digest,
    size: u64,
    gzipped: OnceCell<Result<Bytes>>,
}

pub(super) enum Start {
    /// The agent, and the program's path on the host.
    Running(Process, String),
    /// Why the host cannot run the program.
    Unfit(String),
}

impl Programs {
    pub(super) fn new(store: &Store) -> Self {
        Self { store: store.clone(), found: Memo::default() }
    }

    /// Starts the agent for `errand`: the running program, or `sealift-linux-<arch>` beside it
    /// for another platform.
    pub(super) async fn start(&self, errand: &Errand) -> Result<Start> {
        let platform = errand.target.host.platform();
        let own = std::env::current_exe().context("cannot find sealift's own file")?;
        let path = match own.with_file_name(format!("sealift-linux-{}", platform.architecture)) {
            // Stays the running program even if its file is replaced meanwhile.
            _ if Platform::local().accepts(platform) => "/proc/self/exe".into(),
            beside if beside.exists() => beside,
            beside => return Ok(Start::Unfit(format!("there is no {}", beside.display()))),
        };
        let program = self.found.get(platform.clone(), || Program::open(path)).await?;
        // One that has never been sent from here is likely to be asked for.
        let is_new = !GZIPPED.path(&self.store, program.digest)?.exists();
        let (early, store) = (program.clone(), self.store.clone());
        is_new.then(|| Background::spawn(async move { early.gzipped(&store).await }).detach());
        program.start(errand, &self.store).await
    }
}

impl Program {
    fn open(path: PathBuf) -> Result<Arc<Self>> {
        let mut hasher = Hasher::default();
        let size = File::open(&path)
            .and_then(|file| io::copy(&mut BufReader::with_capacity(1 << 18, file), &mut hasher))
            .with_context(|| format!("cannot read {}", path.display()))?;
        Ok(Arc::new(Self { path, digest: hasher.finish(), size, gzipped: OnceCell::new() }))
    }

    async fn start(&self, errand: &Errand, store: &Store) -> Result<Start> {
        let (Target { host, root, slot, .. }, verify) = (&errand.target, errand.run.verify);
        let command = Command::script(include_str!("program.sh"))
            .args([root, &self.digest.hex(), &self.size.to_string(), &verify.to_string()])
            .args([env!("CARGO_PKG_VERSION"), "agent", "receive"])
            .args(verify.then_some("--verify"))
            .args(["--", root, slot, &errand.release.digest.to_string()]);
        let mut process = host.start(&command).await?;
        loop {
            let mut word = String::new();
            let heard =
                tokio::time::timeout(WORD_TIMEOUT, process.output.read_line(&mut word)).await;
            heard.context("the host does not start sealift")??;
            let bytes = match word.trim() {
                "ready" => {
                    let path = format!("{root}/programs/{}/sealift", self.digest.hex());
                    return Ok(Start::Running(process, path));
                }
                "send-gzip" => self.gzipped(store).await?,
                "send" => tokio::fs::read(&self.path).await?.into(),
                "unfit" => {
                    let error = process.end.failure("it does not start").await;
                    return Ok(Start::Unfit(error.output().unwrap_or(error.message()).into()));
                }
                "unsafe" => {
                    return Err(Error::failed(format!("others than root can write to {root}"))
                        .with_help("make it and its folder programs root's, with mode 755"));
                }
                _ => {
                    let error = process.end.failure(format!("cannot put sealift in {root}")).await;
                    if error.output().is_some() {
                        // In case the fault is the cached copy's.
                        fs::remove_file(GZIPPED.path(store, self.digest)?).ok();
                    }
                    return Err(error);
                }
            };
            errand.tally.expect(bytes.len() as u64);
            let send = async {
                process.input.write_all(format!("{}\n", bytes.len()).as_bytes()).await?;
                for part in bytes.chunks(1 << 16) {
                    process.input.write_all(part).await?;
                    errand.tally.advance(part.len() as u64);
                }
                io::Result::Ok(())
            };
            // If the host stops listening, its next word says why.
            tokio::select! {
                _ = send => {}
                _ = process.end.status() => {}
            }
            for count in [&errand.tally.sent, &errand.tally.program] {
                count.fetch_add(bytes.len() as u64, Relaxed);
            }
        }
    }

    async fn gzipped(&self, store: &Store) -> Result<Bytes> {
        let (path, digest, store) = (self.path.clone(), self.digest, store.clone());
        let compress = move || {
            if let Ok(cached) = fs::read(GZIPPED.path(&store, digest)?) {
                return Ok(cached.into());
            }
            let packed = gzip(&fs::read(path)?)?;
            // The cache only saves time.
            GZIPPED.trim(&store).and_then(|()| GZIPPED.put(&store, digest, &packed)).ok();
            Ok(packed.into())
        };
        self.gzipped.get_or_init(|| blocking(compress)).await.clone()
    }
}

/// In members that are compressed side by side, and that gzip reads as one.
fn gzip(bytes: &[u8]) -> io::Result<Vec<u8>> {
    let compress = |part| {
        let mut member = Vec::new();
        GzEncoder::new(part, Compression::new(2)).read_to_end(&mut member).map(|_| member)
    };
    let members = std::thread::scope(|scope| {
        let parts = bytes.chunks(bytes.len() / 4 + 1);
        let threads: Vec<_> = parts.map(|part| scope.spawn(move || compress(part))).collect();
        let crashed = |_| io::Error::other("the compressor crashed");
        threads.into_iter().map(|it| it.join().map_err(crashed)?).collect::<io::Result<Vec<_>>>()
    });
    Ok(members?.concat())
}
