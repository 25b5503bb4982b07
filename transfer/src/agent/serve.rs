//! The host's end of an operation.

use std::io::{Read, Write};
use std::path::Path;
use std::sync::{Arc, Mutex};

use sealift_disk::Disk;
use sealift_image::{Context, Error, Result};

use super::{heartbeat, log};
use crate::operation::{Machine, Message, Operation};
use crate::tasks::locked;

/// Reads one operation as JSON, runs it on the files below `root`, and writes what happens as
/// JSON lines for [`Agent::run`](crate::Agent::run). The operation's failure is also returned.
pub fn serve<O: Operation>(
    root: &Path,
    mut input: impl Read,
    output: impl Write + Send + 'static,
) -> Result<()> {
    let output = Arc::new(Mutex::new(output));
    let send = move |message: Message| {
        let mut line = serde_json::to_vec(&message).context("cannot write a message")?;
        line.push(b'\n');
        let mut output = locked(&output);
        output.write_all(&line).and_then(|()| output.flush()).context("the operator has gone")
    };
    // An operator that has gone misses these, and the last message tells.
    let (send_log, send_warning) = (send.clone(), send.clone());
    let subscriber = log::forwarding(move |message| _ = send_log(message));
    let run = || {
        let mut request = Vec::new();
        input.read_to_end(&mut request).context("cannot read the operation")?;
        // The parser's own message would quote values, which may be secrets.
        let operation: O = serde_json::from_slice(&request).map_err(|error| {
            Error::damaged(format!("the operation is not understood at column {}", error.column()))
        })?;
        let warn = move |warning| _ = send_warning(Message::Warning(warning));
        operation.run(&Machine::with_local_commands(Disk::at(root)?, warn)?)
    };
    let beat = || send(Message::Heartbeat);
    match heartbeat::during(beat, || tracing::subscriber::with_default(subscriber, run)) {
        Ok(answer) => send(Message::Done(answer)),
        Err(error) => send(Message::Failed(error.clone())).and(Err(error)),
    }
}
