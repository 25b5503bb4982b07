//! Getting sealift's own binary onto a host, and starting it there.

use std::fs::{self, File};
use std::io::{self, BufReader, Read};
use std::path::PathBuf;
use std::sync::{Arc, LazyLock};
use std::time::Duration;

use bytes::Bytes;
use flate2::{Compression, bufread::GzEncoder};
use sealift_image::{Context, Digest, Error, Hasher, Platform, Result, Store};
use tokio::io::{AsyncBufReadExt, AsyncWriteExt};
use tokio::sync::OnceCell;
use tokio::time::timeout;

use crate::cache::Cache;
use crate::host::Process;
use crate::lenders::{Lenders, Turn};
use crate::single_flight::SingleFlight;
use crate::stamp::Stamp;
use crate::tasks::blocking;
use crate::watchdog::Watchdog;
use crate::{Command, Host};

const GZIPPED: Cache = Cache { name: "programs", limit: 64 << 20 };

/// Bytes a second. A host that lends more slowly is given up, for the operator.
const MIN_LOAN_RATE: u64 = 1_000_000;

/// Each binary is hashed and compressed once, for all hosts.
static BINARIES: LazyLock<SingleFlight<Stamp, Arc<Binary>>> = LazyLock::new(SingleFlight::default);

/// A build of sealift on this machine.
struct Binary {
    path: PathBuf,
    digest: Digest,
    size: u64,
    gzipped: OnceCell<Bytes>,
    lenders: Lenders,
}

/// Hears how the binary's upload goes.
pub(crate) trait Upload: Sync {
    /// The host has no release either.
    fn is_empty_host(&self) {}
    fn begin(&self, _bytes: u64) {}
    fn sent(&self, bytes: u64);
}

/// One start of sealift on a host.
pub(crate) struct Launch<'a> {
    pub(crate) host: &'a Host,
    /// The cluster's directory.
    pub(crate) root: &'a str,
    pub(crate) store: &'a Store,
    /// Hash the host's copy even if it looks unchanged.
    pub(crate) verify: bool,
    pub(crate) watchdog: &'a Watchdog,
    pub(crate) upload: &'a dyn Upload,
}

pub(crate) enum Start {
    Running(Process, Running),
    /// Why the host cannot run the binary.
    Unfit(String),
}

pub(crate) struct Running {
    /// Of the binary on the host.
    pub(crate) path: String,
    pid: u32,
}

impl Running {
    /// For an agent that no longer reads its input, and so would not notice that we hang up.
    pub(crate) async fn kill(&self, host: &Host) -> Result<()> {
        let script = r#"if grep -qsF "$2" "/proc/$1/cmdline"; then kill -KILL "$1"; fi"#;
        let kill = Command::script(script).named("kill").args([&self.pid.to_string(), &self.path]);
        host.run(kill.timeout(std::time::Duration::from_secs(10))).await.map(drop)
    }
}

impl Launch<'_> {
    /// Starts the running binary, or `sealift-linux-<arch>` beside it for another platform.
    pub(crate) async fn start(&self, name: &str, args: &[&str]) -> Result<Start> {
        let platform = self.host.platform();
        let own = std::env::current_exe().context("cannot find sealift's own file")?;
        let path = match own.with_file_name(format!("sealift-linux-{}", platform.architecture)) {
            // Stays the running binary even if its file is replaced meanwhile.
            _ if Platform::local().accepts(platform) => "/proc/self/exe".into(),
            beside if beside.exists() => beside,
            beside => return Ok(Start::Unfit(format!("there is no {}", beside.display()))),
        };
        let stat =
            rustix::fs::stat(&path).with_context(|| format!("cannot read {}", path.display()))?;
        let binary = BINARIES.get(Stamp::of(&stat), || Binary::open(path)).await?;

        let command = Command::script(include_str!("agent_binary.sh"))
            .named(name)
            .args([self.root, &binary.digest.hex(), &binary.size.to_string()])
            .args([&self.verify.to_string(), env!("CARGO_PKG_VERSION")])
            .args(args);
        self.converse(&binary, self.host.start(&command).await?).await
    }

    async fn converse(&self, binary: &Binary, mut process: Process) -> Result<Start> {
        let Self { host, root, store, watchdog, upload, .. } = *self;
        // Held until the host has the binary, and can lend it.
        let mut _turn = None;
        loop {
            let mut word = String::new();
            tokio::select! {
                read = process.output.read_line(&mut word) => read.map(drop)?,
                error = watchdog.expired() => return Err(error),
            }
            if let Some(Ok(pid)) = word.trim().strip_prefix("ready ").map(str::parse) {
                let path = format!("{root}/programs/{}/sealift", binary.digest.hex());
                binary.lenders.add(host, &path);
                return Ok(Start::Running(process, Running { path, pid }));
            }
            let bytes = match word.trim() {
                "empty" => {
                    upload.is_empty_host();
                    continue;
                }
                "borrow" => {
                    _turn = self.borrow(binary, &mut process).await?;
                    continue;
                }
                "send-gzip" => binary.gzipped(store).await?,
                "send" => tokio::fs::read(&binary.path).await?.into(),
                "unfit" => {
                    let error = process.end.failure("it does not start").await;
                    return Ok(Start::Unfit(error.output().unwrap_or(error.message()).into()));
                }
                "unsafe" => {
                    return Err(Error::failed(format!("others than root can write to {root}"))
                        .with_help("make root the owner of it and of its directory `programs`, with mode 755"));
                }
                _ => {
                    let error = process.end.failure(format!("cannot put sealift in {root}")).await;
                    if error.output().is_some() {
                        // In case the fault is the cached copy's.
                        fs::remove_file(GZIPPED.path(store, binary.digest)?).ok();
                    }
                    return Err(error);
                }
            };
            upload.begin(bytes.len() as u64);
            let send = async {
                process.input.write_all(format!("{}\n", bytes.len()).as_bytes()).await?;
                for part in bytes.chunks(1 << 16) {
                    process.input.write_all(part).await?;
                    upload.sent(part.len() as u64);
                    watchdog.note_progress();
                }
                io::Result::Ok(())
            };
            // If the host stops listening, its next word says why.
            tokio::select! {
                _ = send => {}
                _ = process.end.status() => {}
                error = watchdog.expired() => return Err(error),
            }
        }
    }

    /// Tells the host where to fetch the binary, if another has it. Else gives its turn to upload.
    async fn borrow<'b>(
        &self,
        binary: &'b Binary,
        process: &mut Process,
    ) -> Result<Option<Turn<'b>>> {
        let seconds = binary.size / MIN_LOAN_RATE + 5;
        let mut loan = match binary.lenders.turn(self.host, Duration::from_secs(seconds)).await {
            Turn::Loan(loan) => loan,
            // If the host has stopped listening, its next word says why.
            upload => {
                process.input.write_all(b"\n").await.ok();
                return Ok(Some(upload));
            }
        };

        let lender = loan.begin().await.map(|it| format!("{} {} {seconds}", it.ip(), it.port()));
        process
            .input
            .write_all(format!("{}\n", lender.as_deref().unwrap_or_default()).as_bytes())
            .await
            .ok();
        let mut word = String::new();
        if lender.is_some() {
            let answer =
                timeout(Duration::from_secs(seconds + 60), process.output.read_line(&mut word));
            answer.await.map_err(|_| Error::transient("the host has stopped answering"))??;
        }
        tracing::debug!(host = %self.host.address(), lender, answer = word.trim(), "borrow sealift");
        loan.end(word.trim() == "borrowed");
        Ok(None)
    }
}

impl Binary {
    fn open(path: PathBuf) -> Result<Arc<Self>> {
        let mut hasher = Hasher::default();
        let size = File::open(&path)
            .and_then(|file| io::copy(&mut BufReader::with_capacity(1 << 18, file), &mut hasher))
            .with_context(|| format!("cannot read {}", path.display()))?;
        let (gzipped, lenders) = Default::default();
        Ok(Arc::new(Self { path, digest: hasher.finish(), size, gzipped, lenders }))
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
        self.gzipped.get_or_try_init(|| blocking(compress)).await.cloned()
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
