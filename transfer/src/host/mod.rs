//! A host that has been reached, and running things on it as root.

mod command;
mod process;
mod root;

use std::fmt;
use std::sync::{Arc, Mutex, Weak};
use std::time::Duration;

use sealift_image::{Error, Platform, Result};
use secrecy::SecretString;
use tokio::io::{AsyncBufReadExt, AsyncWriteExt};
use tokio::time::{sleep, timeout};

pub use command::{Command, Output};
pub(crate) use process::{End, Input, Process, connection_lost};

use crate::HostAddress;
use crate::ssh::Pool;
use crate::tasks::{Background, locked};

const MAX_STDOUT: usize = 64 << 20;
/// The host gives up after 120 seconds without one.
const HEARTBEAT: Duration = Duration::from_secs(15);
const START_TIMEOUT: Duration = Duration::from_secs(90);

/// A host on which we are root. Clones share their connections.
#[derive(Clone)]
pub struct Host(Arc<Shared>);

struct Shared {
    address: HostAddress,
    facts: root::Facts,
    link: Link,
    way: root::Way,
    locks: Mutex<Vec<Weak<End>>>,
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
        Ok(Self(Arc::new(Shared { address, facts, link, way, locks: Mutex::default() })))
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

    /// Runs `command`, and fails unless it exits with 0.
    pub async fn run(&self, command: Command) -> Result<Output> {
        let name = command.name().to_owned();
        let output = self.try_run(command).await?;
        if output.status != 0 {
            return Err(Error::failed(format!("{name} exited with status {}", output.status))
                .with_output(output.last_lines()));
        }
        Ok(output)
    }

    /// Runs `command`, and fails only if it could not be run or timed out.
    pub async fn try_run(&self, command: Command) -> Result<Output> {
        let script = format!(
            "set -- {} {} {}\n{}",
            command::quote(&command.to_shell()?),
            command.stdin.len(),
            command.timeout.as_secs().saturating_add(1),
            include_str!("supervise.sh")
        );
        let Process { mut input, mut output, end } = self.start_shell(&script).await?;
        let feed = async {
            if input.write_all(&command.stdin).await.is_ok() {
                beat(&mut input).await;
            }
            std::future::pending().await
        };
        let mut stdout = Vec::new();
        let collect = async {
            while let bytes @ [_, ..] = output.fill_buf().await? {
                process::append_bounded(&mut stdout, bytes, MAX_STDOUT);
                let count = bytes.len();
                output.consume(count);
            }
            end.status().await
        };
        let status = tokio::select! {
            status = collect => status,
            never = feed => never,
            () = sleep(command.timeout) => Err(Error::failed(format!(
                "{} did not finish within {:?}, and was stopped", command.name(), command.timeout
            ))),
        };
        let mut output = Output { status: 0, stdout, stderr: end.stderr() };
        self.0.way.part_streams(&mut output);
        match status {
            Ok(status) => Ok(Output { status, ..output }),
            Err(error) if error.output().is_some() => Err(error),
            Err(error) => Err(error.with_output(output.last_lines())),
        }
    }

    /// Locks the file `path`, making it and its folder if need be. Fails at once if another
    /// holds it. Should the lock be lost with its connection, all commands fail from then on.
    pub async fn lock(&self, path: &str) -> Result<HostLock> {
        let script = Command::script(include_str!("lock.sh")).arg(path);
        let Process { mut input, mut output, end } = self.start(&script).await?;
        let mut answer = String::new();
        timeout(START_TIMEOUT, output.read_line(&mut answer))
            .await
            .map_err(|_| Error::failed(format!("locking {path} does not finish")))??;
        match answer.trim() {
            "locked" => {}
            "held" => {
                return Err(Error::failed(format!("another command holds the lock {path}"))
                    .with_help(
                        "wait for the other sealift command to end; \
                         one that lost its connection lets go within two minutes",
                    ));
            }
            _ => return Err(end.failure(format!("cannot lock {path}")).await),
        }
        let end = Arc::new(end);
        locked(&self.0.locks).push(Arc::downgrade(&end));
        let host = self.clone();
        let holder = Background::spawn(async move {
            beat(&mut input).await;
            drop((output, host));
        });
        Ok(HostLock { _end: end, _holder: holder })
    }

    /// Starts a command that talks on its standard streams, and ends when its input does.
    pub(crate) async fn start(&self, command: &Command) -> Result<Process> {
        self.start_shell(&command.to_shell()?).await
    }

    /// Starts an SFTP server that runs as root. Whether there is one shows when it is spoken to.
    pub(crate) async fn start_sftp(&self) -> Result<Process> {
        match &self.0.link {
            Link::Ssh(pool) if pool.user() == "root" => {
                let channel = pool.session().await?;
                channel.request_subsystem(true, "sftp").await.map_err(|_| connection_lost())?;
                Ok(Process::remote(channel, false))
            }
            _ => self.start(&Command::script(include_str!("sftp-server.sh"))).await,
        }
    }

    async fn start_shell(&self, script: &str) -> Result<Process> {
        if locked(&self.0.locks).iter().filter_map(Weak::upgrade).any(|lock| lock.is_over()) {
            return Err(Error::failed("the connection was lost, and the host's lock with it")
                .with_help("run the same command again to finish"));
        }
        let started = timeout(START_TIMEOUT, self.0.way.start(&self.0.link, script)).await;
        started.unwrap_or_else(|_| Err(connection_lost()))
    }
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
