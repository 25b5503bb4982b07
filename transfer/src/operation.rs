//! Work on a host as a typed value, and the host as that work sees it.

use std::time::Duration;

use sealift_disk::Disk;
use sealift_image::report::Reporter;
use sealift_image::{Context, Error, Result};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use tokio::runtime::Runtime;
use tokio::sync::OnceCell;

use crate::{Command, Host, Output};

/// Blocking work on one host. It runs in the agent, or on the operator's machine with each of its
/// system calls sent to the host's shell, and so must reach the host through its [`Machine`] only.
pub trait Operation: Serialize + DeserializeOwned + Send + 'static {
    /// The host runs `sealift agent <SUBCOMMAND>`, which must [`serve`](crate::agent::serve) this type.
    const SUBCOMMAND: &'static str;

    /// What errors and the log call it.
    fn name(&self) -> String;

    fn timeout(&self) -> Duration;

    fn run(self, machine: &Machine) -> Result<String>;
}

/// A line from the agent that runs an operation.
#[derive(Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) enum Message {
    Heartbeat,
    Waiting(String),
    Log(String),
    Warning(String),
    Done(String),
    Failed(Error),
}

/// A host's files and programs, for blocking code.
pub struct Machine {
    pub disk: Disk,
    runner: Box<dyn Fn(Command) -> Result<Output> + Send + Sync>,
    warn: Box<dyn Fn(String) + Send + Sync>,
}

impl Machine {
    /// `runner` does what [`Host::try_run`] does.
    pub fn new(
        disk: Disk,
        runner: impl Fn(Command) -> Result<Output> + Send + Sync + 'static,
        warn: impl Fn(String) + Send + Sync + 'static,
    ) -> Self {
        Self { disk, runner: Box::new(runner), warn: Box::new(warn) }
    }

    /// This machine. Its commands block, so use it on a thread that runs no async code.
    pub fn local(reporter: &Reporter) -> Result<Self> {
        let reporter = reporter.clone();
        Self::with_local_commands(Disk::at("/")?, move |warning| reporter.warn(warning))
    }

    pub(crate) fn with_local_commands(
        disk: Disk,
        warn: impl Fn(String) + Send + Sync + 'static,
    ) -> Result<Self> {
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build();
        let runtime = OwnRuntime(Some(runtime.context("cannot start a runtime")?));
        let host = OnceCell::new();
        let runner = move |command| {
            runtime.block_on(async {
                let host = host.get_or_try_init(async || Host::local("localhost".parse()?).await);
                host.await?.try_run(command).await
            })
        };
        Ok(Self::new(disk, runner, warn))
    }

    /// Runs `command`, and fails unless it exits with 0.
    pub fn run(&self, command: Command) -> Result<Output> {
        let name = command.name().to_owned();
        self.try_run(command)?.checked(&name)
    }

    /// Runs `command`, and fails only if it could not be run, timed out or printed too much.
    pub fn try_run(&self, command: Command) -> Result<Output> {
        (self.runner)(command)
    }

    /// Warns the operator, who is told which host it is about.
    pub fn warn(&self, warning: impl Into<String>) {
        (self.warn)(warning.into());
    }
}

/// Unlike a bare runtime, it may be dropped in async code.
struct OwnRuntime(Option<Runtime>);

impl OwnRuntime {
    /// Wakes twice a second, which the agent's heartbeat takes for progress: a quiet command
    /// has a deadline of its own.
    fn block_on<T>(&self, work: impl Future<Output = Result<T>>) -> Result<T> {
        let runtime = self.0.as_ref().ok_or_else(|| Error::failed("the runtime has ended"))?;
        let mut work = std::pin::pin!(work);
        runtime.block_on(async {
            loop {
                if let Ok(result) =
                    tokio::time::timeout(Duration::from_millis(500), &mut work).await
                {
                    return result;
                }
            }
        })
    }
}

impl Drop for OwnRuntime {
    fn drop(&mut self) {
        self.0.take().into_iter().for_each(Runtime::shutdown_background);
    }
}
