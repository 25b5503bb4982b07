//! Running another program, within a deadline.

use std::io::{self, Read};
use std::process::{Command, Stdio};
use std::sync::mpsc;
use std::thread;
use std::time::{Duration, Instant};

use sealift_image::{Context, Error, Result};

const MAX_OUTPUT: u64 = 128 << 20;
/// How much of a program's last words an error shows.
const TAIL: usize = 4 << 10;

/// What `command` prints. If it fails, the error has the end of its standard error.
pub(crate) fn output(command: &mut Command, deadline: Duration) -> Result<String> {
    run(command.stdin(Stdio::null()).stdout(Stdio::piped()), deadline)
}

/// As [`output`], for a command whose input and output are already set.
pub(crate) fn run(command: &mut Command, deadline: Duration) -> Result<String> {
    let name = command.get_program().to_string_lossy().into_owned();
    let _span = tracing::debug_span!("command", name).entered();
    let mut child = command.stderr(Stdio::piped()).spawn().map_err(|error| match error.kind() {
        io::ErrorKind::NotFound => Error::failed(format!("there is no {name} on PATH"))
            .with_help(format!("install {name} on this machine")),
        _ => Error::from(error).context(format!("cannot run {name}")),
    })?;
    let (stdout, stderr) = (child.stdout.take(), child.stderr.take());
    let out = background(move || {
        let mut bytes = Vec::new();
        stdout.map_or(Ok(0), |pipe| pipe.take(MAX_OUTPUT).read_to_end(&mut bytes))?;
        Ok(bytes)
    });
    let said = background(move || stderr.map_or(Ok(Vec::new()), tail));
    let started = Instant::now();
    let end = started + deadline;
    let left = || end.saturating_duration_since(Instant::now());
    let (said, out) = (said.recv_timeout(left()), out.recv_timeout(left()));
    let status = loop {
        match child.try_wait()? {
            None if !left().is_zero() => thread::sleep(Duration::from_millis(2)),
            status => break status,
        }
    };
    let (Some(status), Ok(said), Ok(out)) = (status, said, out) else {
        child.kill().and_then(|()| child.wait()).context(format!("cannot stop {name}"))?;
        return Err(Error::failed(format!("{name} did not end within {} s", deadline.as_secs())));
    };
    let duration_ms = started.elapsed().as_millis() as u64;
    tracing::debug!(status = status.code(), duration_ms, "ran a local command");
    let out = out?;
    if out.len() as u64 == MAX_OUTPUT {
        return Err(Error::failed(format!("{name} printed more than 128 MiB")));
    }
    if !status.success() {
        let how = status.code().map_or("was killed".into(), |c| format!("exited with status {c}"));
        return Err(
            Error::failed(format!("{name} {how}")).with_output(String::from_utf8_lossy(&said?))
        );
    }
    Ok(String::from_utf8_lossy(&out).into_owned())
}

type Bytes = io::Result<Vec<u8>>;

fn background(read: impl FnOnce() -> Bytes + Send + 'static) -> mpsc::Receiver<Bytes> {
    let (sender, receiver) = mpsc::channel();
    // Nobody listens once the deadline has passed.
    thread::spawn(move || drop(sender.send(read())));
    receiver
}

fn tail(mut pipe: impl Read) -> Bytes {
    let mut kept = Vec::new();
    while (&mut pipe).take(TAIL as u64).read_to_end(&mut kept)? > 0 {
        kept.drain(..kept.len().saturating_sub(TAIL));
    }
    Ok(kept)
}
