//! A running process with its three streams, on this machine or at the end of a channel.

use std::io;
use std::os::unix::process::ExitStatusExt;
use std::process::Stdio;
use std::sync::{Arc, Mutex, OnceLock};
use std::time::{Duration, Instant};

use bytes::Bytes;
use russh::{Channel, ChannelMsg, client};
use sealift_image::{Context, Error, Result};
use tokio::io::{AsyncBufRead, AsyncReadExt, AsyncWrite};
use tokio::sync::{mpsc, watch};
use tokio_util::io::StreamReader;

use crate::ssh::connection_lost;
use crate::tasks::locked;

/// Printed on both outputs once our own shell runs. What comes before it is the login
/// shell's or sudo's.
pub(super) const STARTED: &str = "sealift-5f1c9e-started";
pub(super) const MAX_STDERR: usize = 1 << 20;
/// A daemon may hold the outputs open after the process has ended.
const QUIET_AFTER_EXIT: Duration = Duration::from_secs(2);

pub(crate) type Input = Box<dyn AsyncWrite + Send + Unpin>;

/// Dropping `output` hangs up.
pub(crate) struct Process {
    pub(crate) input: Input,
    pub(crate) output: Box<dyn AsyncBufRead + Send + Unpin>,
    pub(crate) end: End,
}

/// How a process ended, once it has.
#[derive(Clone)]
pub(crate) struct End {
    status: watch::Receiver<Option<Result<i32>>>,
    stderr: Arc<Mutex<Vec<u8>>>,
    /// Once set, standard error goes there instead of being kept.
    pub(super) stderr_reader: Arc<OnceLock<mpsc::Sender<Bytes>>>,
}

impl End {
    /// The exit status, or an error if the connection was lost first.
    pub(crate) async fn status(&self) -> Result<i32> {
        let mut status = self.status.clone();
        let status = status.wait_for(Option::is_some).await.ok().and_then(|seen| seen.clone());
        status.unwrap_or_else(|| Err(connection_lost()))
    }

    /// Logs the end when it comes, in the current span.
    pub(super) fn trace(&self) {
        let (end, span, start) = (self.clone(), tracing::Span::current(), Instant::now());
        tokio::spawn(async move {
            let status = end.status().await;
            span.in_scope(|| super::log_end(status.as_ref().copied(), start));
        });
    }

    pub(super) fn is_over(&self) -> bool {
        self.status.borrow().is_some()
    }

    pub(crate) fn stderr(&self) -> Vec<u8> {
        locked(&self.stderr).clone()
    }
}

/// Keeps at least the last `limit` bytes, and at most twice as many.
pub(super) fn append_bounded(kept: &mut Vec<u8>, more: &[u8], limit: usize) {
    kept.extend_from_slice(more);
    if kept.len() > 2 * limit {
        kept.drain(..kept.len() - limit);
    }
}

enum Event {
    Stdout(Bytes),
    Stderr(Bytes),
    Exit(i32),
}

impl Process {
    /// `marked` says whether the process prints [`STARTED`].
    pub(crate) fn remote(channel: Channel<client::Msg>, marked: bool) -> Self {
        let (mut reader, writer) = channel.split();
        let input = Box::new(Box::pin(writer.make_writer()));
        let (events, process) = Self::pump(input, marked);
        tokio::spawn(async move {
            loop {
                let message = tokio::select! {
                    message = reader.wait() => message,
                    () = events.closed() => None,
                };
                let event = match message {
                    Some(ChannelMsg::Data { data }) => Event::Stdout(data),
                    Some(ChannelMsg::ExtendedData { data, .. }) => Event::Stderr(data),
                    Some(ChannelMsg::ExitStatus { exit_status }) => Event::Exit(exit_status as i32),
                    Some(ChannelMsg::ExitSignal { .. }) => Event::Exit(255),
                    Some(ChannelMsg::Failure) => {
                        events.send(Event::Exit(255)).await.ok();
                        break;
                    }
                    Some(ChannelMsg::Close) => return,
                    Some(_) => continue,
                    None => break,
                };
                events.send(event).await.ok();
            }
            drop((reader, events));
            // Fails only if the connection is gone, and the channel with it.
            writer.close().await.ok();
        });
        process
    }

    /// Runs `line` in this machine's shell, as sshd would.
    pub(super) fn local(line: &str) -> Result<Self> {
        let mut command = tokio::process::Command::new("/bin/sh");
        command.args(["-c", line]).process_group(0);
        command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
        let mut child = command.spawn().context("cannot start /bin/sh")?;
        let (Some(stdin), Some(mut stdout), Some(mut stderr)) =
            (child.stdin.take(), child.stdout.take(), child.stderr.take())
        else {
            return Err(Error::failed("cannot connect to /bin/sh"));
        };
        let (events, process) = Self::pump(Box::new(stdin), true);
        tokio::spawn(async move {
            let (mut out, mut err) = (vec![0; 1 << 16], vec![0; 1 << 12]);
            let [mut out_open, mut err_open, mut running] = [true; 3];
            while out_open || err_open || running {
                let event = tokio::select! {
                    read = stdout.read(&mut out), if out_open => {
                        let count = read.unwrap_or(0);
                        out_open = count > 0;
                        Event::Stdout(Bytes::copy_from_slice(&out[..count]))
                    }
                    read = stderr.read(&mut err), if err_open => {
                        let count = read.unwrap_or(0);
                        err_open = count > 0;
                        Event::Stderr(Bytes::copy_from_slice(&err[..count]))
                    }
                    Ok(status) = child.wait(), if running => {
                        running = false;
                        Event::Exit(status.code().unwrap_or(128 + status.signal().unwrap_or(0)))
                    }
                    () = events.closed() => return,
                };
                events.send(event).await.ok();
            }
        });
        Ok(process)
    }

    /// Sorts events into the streams of a process.
    fn pump(input: Input, marked: bool) -> (mpsc::Sender<Event>, Self) {
        let (sender, mut events) = mpsc::channel(16);
        let (stdout, mut output) = mpsc::channel::<io::Result<Bytes>>(16);
        let (ended, status) = watch::channel(None);
        let end = End { status, stderr: Arc::default(), stderr_reader: Arc::default() };
        let (stderr, stderr_reader) = (end.stderr.clone(), end.stderr_reader.clone());
        tokio::spawn(async move {
            let (mut before_out, mut before_err) = (Preamble::new(marked), Preamble::new(marked));
            let (mut status, mut hung_up) = (None, false);
            loop {
                let event = tokio::select! {
                    event = events.recv() => event,
                    () = tokio::time::sleep(QUIET_AFTER_EXIT), if status.is_some() => None,
                    () = stdout.closed() => {
                        hung_up = true;
                        None
                    }
                };
                match event {
                    Some(Event::Stdout(bytes)) => {
                        stdout.send(Ok(before_out.strip(bytes))).await.ok();
                    }
                    Some(Event::Stderr(bytes)) => {
                        let bytes = before_err.strip(bytes);
                        match stderr_reader.get() {
                            Some(reader) => _ = reader.send(bytes).await,
                            None => append_bounded(&mut locked(&stderr), &bytes, MAX_STDERR),
                        }
                    }
                    Some(Event::Exit(code)) => status = Some(code),
                    None => break,
                }
            }
            ended.send_replace(Some(match (status, before_out.0) {
                (None, _) if hung_up => Err(Error::transient("sealift has closed the session")),
                (None, _) => Err(connection_lost()),
                (Some(status), None) => Ok(status),
                (Some(status), Some(stdout)) => {
                    let stderr = before_err.0.unwrap_or_default();
                    Err(Error::failed("the host does not start a shell as root")
                        .with_output(super::Output { status, stdout, stderr }.last_lines()))
                }
            }));
        });
        let output = StreamReader::new(futures::stream::poll_fn(move |cx| output.poll_recv(cx)));
        (sender, Self { input, output: Box::new(output), end })
    }
}

/// What a stream has carried so far, until [`STARTED`] is seen.
struct Preamble(Option<Vec<u8>>);

impl Preamble {
    fn new(expected: bool) -> Self {
        Self(expected.then(Vec::new))
    }

    fn strip(&mut self, bytes: Bytes) -> Bytes {
        let Some(seen) = &mut self.0 else { return bytes };
        append_bounded(seen, &bytes, 1 << 17);
        let Some(at) = seen.windows(STARTED.len()).position(|part| part == STARTED.as_bytes())
        else {
            return Bytes::new();
        };
        let rest = seen.split_off(at + STARTED.len());
        self.0 = None;
        rest.into()
    }
}
