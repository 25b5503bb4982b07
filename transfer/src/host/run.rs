//! Running a command to its end, under a supervisor that stops it if we go away.

use sealift_image::{Error, Result};
use tokio::io::{AsyncBufReadExt, AsyncWriteExt};
use tokio::sync::mpsc;
use tokio::time::timeout;

use super::command::{Command, Output, Stream, quote};
use super::process::{MAX_STDERR, Process, append_bounded};
use super::root::LiveStderr;
use super::terminal::Splitter;
use super::{Host, beat, random_mark, traced};
use crate::tasks::Background;

const MAX_STDOUT: usize = 64 << 20;

impl Host {
    /// Runs `command`, and fails unless it exits with 0.
    pub async fn run(&self, command: Command) -> Result<Output> {
        let name = command.name().to_owned();
        self.try_run(command).await?.checked(&name)
    }

    /// Runs `command`, and fails only if it could not be run, timed out or printed too much.
    pub async fn try_run(&self, command: Command) -> Result<Output> {
        self.capture(command, MAX_STDOUT).await
    }

    /// As [`Host::try_run`], with another limit for standard output.
    pub(crate) async fn capture(&self, command: Command, limit: usize) -> Result<Output> {
        let (name, mut output) = (command.name().to_owned(), Output::default());
        let keep = |stream, bytes: &[u8]| {
            match stream {
                Stream::Stdout if output.stdout.len() + bytes.len() > limit => {
                    let most = limit >> 20;
                    return Err(Error::failed(format!(
                        "{name} printed more than {most} MiB, and was stopped"
                    )));
                }
                Stream::Stdout => output.stdout.extend_from_slice(bytes),
                Stream::Stderr => append_bounded(&mut output.stderr, bytes, MAX_STDERR),
            }
            Ok(())
        };
        match self.stream(command, keep).await {
            Ok(status) => Ok(Output { status, ..output }),
            Err(error) if error.output().is_some() => Err(error),
            Err(error) => Err(error.with_output(output.last_lines())),
        }
    }

    /// Runs `command`, hands its exact output to `sink` as it comes, and gives its exit status.
    /// If `sink` fails or this future is dropped, the command is stopped.
    pub async fn stream(
        &self,
        command: Command,
        mut sink: impl FnMut(Stream, &[u8]) -> Result<()>,
    ) -> Result<i32> {
        let name = command.name().to_owned();
        let sink =
            |stream, bytes: &[u8]| if bytes.is_empty() { Ok(()) } else { sink(stream, bytes) };
        traced(self.address(), &name, self.supervise(command, sink), |status| *status).await
    }

    async fn supervise(
        &self,
        mut command: Command,
        mut sink: impl FnMut(Stream, &[u8]) -> Result<()>,
    ) -> Result<i32> {
        let script = format!(
            "set -- {} {} {}\n{}",
            quote(&command.to_shell()?),
            command.stdin.len(),
            command.timeout.as_secs().saturating_add(1),
            include_str!("supervise.sh")
        );
        let (mark, (reader, mut stderr)) = (random_mark()?, mpsc::channel(16));
        let Process { mut input, mut output, end } =
            self.start_shell(&script, Some(LiveStderr { reader, mark: &mark })).await?;
        let stdin = std::mem::take(&mut command.stdin);
        // On a task of its own, so that the heartbeats go on while `sink` blocks.
        let _feeding = Background::spawn(async move {
            if input.write_all(&stdin).await.is_ok() {
                beat(&mut input).await;
            }
        });
        let mut splitter = self.0.way.terminal.then(|| Splitter::new(&mark));
        let collect = async {
            loop {
                tokio::select! {
                    biased;
                    Some(bytes) = stderr.recv() => sink(Stream::Stderr, &bytes)?,
                    bytes = output.fill_buf() => {
                        let bytes = bytes?;
                        match &mut splitter {
                            _ if bytes.is_empty() => break,
                            Some(splitter) => splitter.feed(bytes, &mut sink)?,
                            None => sink(Stream::Stdout, bytes)?,
                        }
                        let count = bytes.len();
                        output.consume(count);
                    }
                }
            }
            while let Ok(bytes) = stderr.try_recv() {
                sink(Stream::Stderr, &bytes)?;
            }
            let status = end.status().await?;
            sink(Stream::Stdout, splitter.as_ref().map_or(&[], Splitter::rest)).map(|()| status)
        };
        timeout(command.timeout, collect).await.unwrap_or_else(|_| {
            let (name, limit) = (command.name(), command.timeout);
            Err(Error::failed(format!("{name} did not finish within {limit:?}, and was stopped")))
        })
    }
}
