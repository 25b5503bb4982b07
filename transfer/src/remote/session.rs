//! One shell on a host that answers request after request.

use std::io::{self, ErrorKind};
use std::sync::{Arc, Mutex};

use sealift_image::{Error, Result};
use tokio::io::{AsyncBufReadExt, AsyncWriteExt};
use tokio_util::sync::CancellationToken;

use crate::host::{Process, random_mark};
use crate::tasks::locked;
use crate::watchdog::Watchdog;
use crate::{Command, Host};

/// The most that one answer may hold: a file, or a directory's names.
const MAX_ANSWER: usize = 1 << 30;

/// How the programs and shells word an `errno`, in lower case.
const REASONS: [(&str, ErrorKind); 12] = [
    ("no space left on device", ErrorKind::StorageFull),
    ("quota exceeded", ErrorKind::QuotaExceeded),
    ("read-only file system", ErrorKind::ReadOnlyFilesystem),
    ("no such file or directory", ErrorKind::NotFound),
    ("no such file", ErrorKind::NotFound),
    ("not a directory", ErrorKind::NotFound),
    ("directory nonexistent", ErrorKind::NotFound),
    ("nonexistent directory", ErrorKind::NotFound),
    ("file exists", ErrorKind::AlreadyExists),
    ("permission denied", ErrorKind::PermissionDenied),
    ("name too long", ErrorKind::InvalidFilename),
    ("invalid argument", ErrorKind::InvalidInput),
];

/// Lets a blocking thread wait for a host.
pub(super) struct Caller {
    pub(super) host: Host,
    pub(super) runtime: tokio::runtime::Handle,
    pub(super) stop: CancellationToken,
}

impl Caller {
    pub(super) fn wait<T>(&self, work: impl Future<Output = Result<T>>) -> Result<T> {
        self.runtime.block_on(async {
            tokio::select! {
                biased;
                () = self.stop.cancelled() => Err(Error::failed("the operation was stopped")),
                result = work => result,
            }
        })
    }
}

pub(super) struct Session {
    pub(super) caller: Arc<Caller>,
    watchdog: Watchdog,
    mark: String,
    /// After an unanswered request, the next answer could be taken for the wrong one.
    process: Mutex<Result<Process>>,
}

impl Session {
    pub(super) async fn start(caller: Arc<Caller>, watchdog: Watchdog) -> Result<Self> {
        let mark = random_mark()?;
        let script = Command::script(include_str!("shell.sh")).named("file operations").arg(&mark);
        let process = Mutex::new(Ok(caller.host.start(&script).await?));
        Ok(Self { caller, watchdog, mark, process })
    }

    /// Has the shell evaluate `request`, which is one line, and gives what it printed.
    pub(super) fn call(&self, request: &[u8], input: &[u8]) -> io::Result<Vec<u8>> {
        self.caller.host.check_locks()?;
        let mut state = locked(&self.process);
        let process = state.as_mut().map_err(|error| error.clone())?;
        let message = [format!("{} ", input.len()).as_bytes(), request, b"\n", input].concat();
        let answer = self.caller.wait(async {
            tokio::select! {
                answer = self.exchange(process, &message) => answer,
                stalled = self.watchdog.expired() => Err(stalled),
            }
        });
        let (output, verdict) = answer.inspect_err(|error| *state = Err(error.clone()))?;
        match verdict.split_once(' ').unwrap_or((&verdict, "")) {
            ("0", _) => Ok(output),
            (status, complaint) => Err(failure(status, complaint)),
        }
    }

    /// An answer is the output, the mark, the status with any complaint, and the mark again.
    async fn exchange(&self, process: &mut Process, message: &[u8]) -> Result<(Vec<u8>, String)> {
        let (Process { input, output, end }, mark) = (process, self.mark.as_bytes());
        let ended = || end.failure("the host's shell has ended");
        for part in message.chunks(1 << 16) {
            tokio::select! {
                Ok(()) = input.write_all(part) => self.watchdog.note_progress(),
                _ = end.status() => return Err(ended().await),
            }
        }
        let mut answer = Vec::new();
        loop {
            let bytes = output.fill_buf().await?;
            let count = bytes.len();
            if count == 0 {
                return Err(ended().await);
            } else if answer.len() + count > MAX_ANSWER {
                return Err(Error::failed("it is too large to read through the host's shell"));
            }
            answer.extend_from_slice(bytes);
            output.consume(count);
            self.watchdog.note_progress();
            if let Some(both) = answer.strip_suffix(mark)
                && let Some(at) = both.windows(mark.len()).rposition(|it| it == mark)
            {
                let verdict = String::from_utf8_lossy(&both[at + mark.len()..]).into_owned();
                answer.truncate(at);
                return Ok((answer, verdict));
            }
        }
    }
}

fn failure(status: &str, complaint: &str) -> io::Error {
    // The paths in a complaint go through /proc, and the caller names the real ones.
    let reasons: Vec<&str> =
        complaint.lines().filter_map(|line| line.rsplit(": ").next()).collect();
    let known = |reason: &&str| {
        // As uutils ends its messages.
        let reason = reason.split(" (os error ").next()?;
        let (_, kind) = REASONS.iter().find(|(text, _)| reason.to_lowercase().ends_with(text))?;
        Some(io::Error::new(*kind, reason))
    };
    reasons.iter().find_map(known).unwrap_or_else(|| match complaint.lines().last() {
        Some(line) => io::Error::other(line),
        None => io::Error::other(format!("the host's shell failed with status {status}")),
    })
}
