//! A host that has been reached, and running things on it as root.

mod command;
mod connect;
mod process;
mod root;
mod run;
mod terminal;

use std::fmt;
use std::sync::{Arc, Mutex, Weak};
use std::time::{Duration, Instant};

use sealift_image::{Context, Error, Platform, Result};
use secrecy::SecretString;
use tokio::io::{AsyncBufReadExt, AsyncWriteExt};
use tokio::time::{sleep, timeout};
use tracing::Instrument;

pub use command::{Command, Output, Stream};
pub(crate) use process::{End, Input, Process};

use crate::HostAddress;
use crate::ssh::{Pool, connection_lost};
use crate::tasks::{Background, locked};

const DEFAULT_PATIENCE: Duration = Duration::from_secs(600);
/// The host gives up after 120 seconds without one.
const HEARTBEAT: Duration = Duration::from_secs(15);
const START_TIMEOUT: Duration = Duration::from_secs(90);

/// A host on which we are root. Clones share their connections.
#[derive(Clone)]
pub struct Host(Arc<Shared>);

/// Does not keep the connection open.
pub(crate) struct WeakHost(std::sync::Weak<Shared>);

impl WeakHost {
    pub(crate) fn upgrade(&self) -> Option<Host> {
        self.0.upgrade().map(Host)
    }

    pub(crate) fn is(&self, host: &Host) -> bool {
        self.0.as_ptr() == Arc::as_ptr(&host.0)
    }
}

struct Shared {
    address: HostAddress,
    facts: root::Facts,
    link: Link,
    way: root::Way,
    locks: Mutex<Vec<Weak<End>>>,
    patience: Mutex<Duration>,
}

pub(crate) enum Link {
    Local,
    Ssh(Box<Pool>),
}

impl Link {
    /// Hands `line` to the login shell.
    async fn start(&self, line: &str, terminal: bool) -> Result<Process> {
        match self {
            Self::Local => Process::local(line),
            Self::Ssh(pool) => {
                let channel = pool.session().await?;
                if terminal {
                    // Raw, so that every byte passes as it is and none is echoed.
                    use russh::Pty::*;
                    let off = [
                        ECHO, ICANON, ISIG, IEXTEN, IXON, IXOFF, ICRNL, INLCR, IGNCR, ISTRIP, OPOST,
                    ];
                    let modes = off.map(|mode| (mode, 0));
                    let asked = channel.request_pty(false, "dumb", 200, 50, 0, 0, &modes).await;
                    asked.map_err(|_| connection_lost())?;
                }
                channel.exec(true, line).await.map_err(|_| connection_lost())?;
                Ok(Process::remote(channel, true))
            }
        }
    }
}

/// A lock on a host's file. It ends when this is dropped or the connection dies.
pub struct HostLock {
    _end: Arc<End>,
    _holder: Background,
}

impl Host {
    /// This machine, without SSH. A user other than root needs sudo without a password.
    pub async fn local(address: HostAddress) -> Result<Self> {
        Self::enter(address, Link::Local, rustix::process::geteuid().is_root(), None).await
    }

    pub(crate) async fn enter(
        address: HostAddress,
        link: Link,
        is_root: bool,
        password: Option<&SecretString>,
    ) -> Result<Self> {
        let found = timeout(START_TIMEOUT, root::Way::find(&link, is_root, password)).await;
        let (way, facts) = found.map_err(|_| {
            Error::failed("the login works, but no shell answers")
                .with_help("check that the user's profile does not wait for input")
        })??;
        Ok(Self::new(address, facts, link, way))
    }

    /// This machine, as whoever runs the tests.
    #[cfg(any(test, feature = "faults"))]
    pub(crate) fn unprivileged(platform: Platform) -> Result<Self> {
        let facts = root::Facts { platform, own_ip: None };
        Ok(Self::new("localhost".parse()?, facts, Link::Local, root::Way::default()))
    }

    fn new(address: HostAddress, facts: root::Facts, link: Link, way: root::Way) -> Self {
        let (locks, patience) = (Mutex::default(), Mutex::new(DEFAULT_PATIENCE));
        Self(Arc::new(Shared { address, facts, link, way, locks, patience }))
    }

    /// How long a delivery or an activation may make no progress on this host before it is
    /// given up. Ten minutes unless set.
    pub fn set_patience(&self, patience: Duration) {
        *locked(&self.0.patience) = patience;
    }

    pub(crate) fn patience(&self) -> Duration {
        *locked(&self.0.patience)
    }

    pub fn address(&self) -> &HostAddress {
        &self.0.address
    }

    pub fn platform(&self) -> &Platform {
        &self.0.facts.platform
    }

    /// The address at which SSH arrives, as the host itself knows it.
    pub(crate) fn own_ip(&self) -> Option<std::net::IpAddr> {
        self.0.facts.own_ip.filter(|_| !self.is_local())
    }

    pub(crate) fn downgrade(&self) -> WeakHost {
        WeakHost(Arc::downgrade(&self.0))
    }

    pub(crate) fn is_local(&self) -> bool {
        matches!(self.0.link, Link::Local)
    }

    /// The fingerprint of the key that the host showed, as `SHA256:…`. This machine has none.
    pub fn host_key(&self) -> Option<&str> {
        match &self.0.link {
            Link::Local => None,
            Link::Ssh(pool) => Some(pool.host_key()),
        }
    }

    /// Locks the file `path`, making it and its directory if need be. Fails at once if another
    /// holds it. Should the lock be lost with its connection, all commands fail from then on.
    pub async fn lock(&self, path: &str) -> Result<HostLock> {
        self.try_lock(path).await?.ok_or_else(|| {
            Error::failed(format!("another command holds the lock {path}")).with_help(
                "wait for the other sealift command to end; \
                 one that lost its connection lets go within two minutes",
            )
        })
    }

    /// `None` if another holds it.
    pub(crate) async fn try_lock(&self, path: &str) -> Result<Option<HostLock>> {
        let lock = async {
            let script = Command::script(include_str!("lock.sh")).arg(path).to_shell()?;
            let Process { mut input, mut output, end } = self.start_shell(&script, None).await?;
            let mut answer = String::new();
            timeout(START_TIMEOUT, output.read_line(&mut answer))
                .await
                .map_err(|_| Error::failed(format!("locking {path} does not finish")))??;
            match answer.trim() {
                "locked" => {}
                "held" => return Ok(None),
                _ => return Err(end.failure(format!("cannot lock {path}")).await),
            }
            let end = Arc::new(end);
            locked(&self.0.locks).push(Arc::downgrade(&end));
            let host = self.clone();
            let holder = Background::spawn(async move {
                beat(&mut input).await;
                drop((output, host));
            });
            Ok(Some(HostLock { _end: end, _holder: holder }))
        };
        traced(self.address(), "flock", lock, |lock| lock.is_none().into()).await
    }

    /// Starts a command that talks on its standard streams, and ends when its input does.
    pub(crate) async fn start(&self, command: &Command) -> Result<Process> {
        let start = async { self.start_shell(&command.to_shell()?, None).await };
        self.trace_process(command.name(), start).await
    }

    /// Starts an SFTP server that runs as root. Whether there is one shows when it is spoken to.
    pub(crate) async fn start_sftp(&self) -> Result<Process> {
        let start = async {
            match &self.0.link {
                Link::Ssh(pool) if pool.user() == "root" => {
                    let channel = pool.session().await?;
                    channel.request_subsystem(true, "sftp").await.map_err(|_| connection_lost())?;
                    Ok(Process::remote(channel, false))
                }
                _ => self.start_shell(include_str!("sftp-server.sh"), None).await,
            }
        };
        self.trace_process("sftp-server", start).await
    }

    async fn trace_process(
        &self,
        name: &str,
        start: impl Future<Output = Result<Process>>,
    ) -> Result<Process> {
        let (span, began) = (command_span(self.address(), name), Instant::now());
        let started = start.instrument(span.clone()).await;
        span.in_scope(|| match &started {
            Ok(process) => process.end.trace(),
            Err(error) => log_end(Err(error), began),
        });
        started
    }

    /// Fails if a lock was lost, since another command may be at work by now.
    pub(crate) fn check_locks(&self) -> Result<()> {
        if locked(&self.0.locks).iter().filter_map(Weak::upgrade).any(|lock| lock.is_over()) {
            return Err(Error::failed("the connection was lost, and the host's lock with it")
                .with_help("run the same command again to finish"));
        }
        Ok(())
    }

    async fn start_shell(
        &self,
        script: &str,
        stderr: Option<root::LiveStderr<'_>>,
    ) -> Result<Process> {
        self.check_locks()?;
        let started = timeout(START_TIMEOUT, self.0.way.start(&self.0.link, script, stderr)).await;
        started.unwrap_or_else(|_| Err(connection_lost()))
    }
}

fn command_span(address: &HostAddress, name: &str) -> tracing::Span {
    tracing::info_span!("command", host = %address, name)
}

async fn traced<T>(
    address: &HostAddress,
    name: &str,
    work: impl Future<Output = Result<T>>,
    status: impl FnOnce(&T) -> i32,
) -> Result<T> {
    let (span, start) = (command_span(address, name), Instant::now());
    let result = work.instrument(span.clone()).await;
    span.in_scope(|| log_end(result.as_ref().map(status), start));
    result
}

/// An error's `Display` leaves out the command's output, which may hold secrets.
fn log_end(status: Result<i32, &Error>, start: Instant) {
    let duration_ms = start.elapsed().as_millis() as u64;
    match status {
        Ok(status) => tracing::debug!(status, duration_ms, "ran a command"),
        Err(error) => tracing::debug!(%error, duration_ms, "ran a command"),
    }
}

/// Text that no output holds by chance.
pub(crate) fn random_mark() -> Result<String> {
    let half = || getrandom::u64().context("cannot get random bytes");
    Ok(format!("@{:016x}{:016x}", half()?, half()?))
}

impl End {
    /// Why a process ended that should not have.
    pub(crate) async fn failure(&self, message: impl Into<String>) -> Error {
        match timeout(Duration::from_secs(10), self.status()).await {
            Ok(Ok(status)) => Error::failed(message).with_output(
                Output { status, stdout: Vec::new(), stderr: self.stderr() }.last_lines(),
            ),
            Ok(Err(error)) => error,
            Err(_) => Error::failed(message),
        }
    }
}

/// Tells the host that we are still here, until it no longer listens.
async fn beat(input: &mut Input) {
    loop {
        sleep(HEARTBEAT).await;
        if input.write_all(b".").await.is_err() {
            return;
        }
    }
}

impl fmt::Debug for Host {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Host({})", self.address())
    }
}

impl fmt::Debug for HostLock {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("HostLock")
    }
}

#[cfg(test)]
mod tests;
