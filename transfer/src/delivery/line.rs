//! Talking to the agent on a host.

use std::collections::{HashMap, VecDeque};
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use sealift_image::{Error, Result};
use tokio::io::{AsyncBufRead, AsyncWriteExt};
use tokio::sync::{OwnedSemaphorePermit, oneshot};

use super::Tally;
use crate::host::{End, Input, Process};
use crate::protocol::{self, Reply, Request};
use crate::tasks::{Background, locked};

/// Often, since an agent makes way for the next one after five silent seconds.
const HEARTBEAT: Duration = Duration::from_secs(2);
/// The agent says nothing while it hashes or copies what the host has.
const MAX_SILENCE: Duration = Duration::from_secs(3600);

/// The way to the agent, which many tasks share.
pub(super) struct Line {
    input: tokio::sync::Mutex<Input>,
    end: End,
    tally: Arc<Tally>,
    /// Who waits to hear that bytes are in the pack, by their offset.
    awaited: Mutex<HashMap<u64, oneshot::Sender<bool>>>,
    /// The room that each piece takes until the host has applied it.
    unapplied: Mutex<VecDeque<OwnedSemaphorePermit>>,
}

/// The way back. Dropping it hangs up.
pub(super) struct Ear {
    output: Box<dyn AsyncBufRead + Send + Unpin>,
    pub(super) line: Arc<Line>,
    _heart: Background,
}

impl Line {
    pub(super) async fn say(&self, request: &Request, attached: &[u8]) -> Result<()> {
        let message = [&protocol::head(request, attached.len())?, attached].concat();
        let write = async { self.input.lock().await.write_all(&message).await };
        tokio::select! {
            Ok(()) = write => {
                // Heartbeats would make a count depend on the time taken.
                let counted = if matches!(request, Request::Alive) { 0 } else { message.len() };
                self.tally.sent.fetch_add(counted as u64, Relaxed);
                Ok(())
            }
            _ = self.end.status() => Err(self.ended().await),
        }
    }

    /// Says something that puts bytes at `offset` of the pack. The answer tells if they are there.
    pub(super) async fn ask(
        &self,
        offset: u64,
        request: &Request,
        attached: &[u8],
    ) -> Result<oneshot::Receiver<bool>> {
        let (answer, answered) = oneshot::channel();
        locked(&self.awaited).insert(offset, answer);
        self.say(request, attached).await.map(|()| answered)
    }

    pub(super) async fn say_piece(
        &self,
        piece: &Request,
        room: OwnedSemaphorePermit,
    ) -> Result<()> {
        locked(&self.unapplied).push_back(room);
        self.say(piece, &[]).await
    }

    async fn ended(&self) -> Error {
        self.end.failure("sealift has stopped on the host").await
    }
}

impl Ear {
    pub(super) fn new(Process { input, output, end }: Process, tally: Arc<Tally>) -> Self {
        let (awaited, unapplied) = Default::default();
        let line = Arc::new(Line { input: input.into(), end, tally, awaited, unapplied });
        let beating = line.clone();
        let heart = Background::spawn(async move {
            loop {
                tokio::time::sleep(HEARTBEAT).await;
                if beating.say(&Request::Alive, &[]).await.is_err() {
                    break;
                }
            }
        });
        Self { output, line, _heart: heart }
    }

    /// The next reply that is more than a receipt.
    pub(super) async fn hear(&mut self) -> Result<(Reply, Vec<u8>)> {
        loop {
            let heard =
                tokio::time::timeout(MAX_SILENCE, protocol::receive(&mut self.output)).await;
            let silent = |_| {
                Error::failed("sealift has been silent on the host for an hour")
                    .with_help("check the host's disk")
            };
            match heard.map_err(silent)? {
                Ok((Reply::Stored { offset, is_whole }, _)) => {
                    locked(&self.line.awaited).remove(&offset).map(|asker| asker.send(is_whole));
                }
                Ok((Reply::Applied { bytes }, _)) => {
                    locked(&self.line.unapplied).pop_front();
                    self.line.tally.applied.fetch_add(bytes, Relaxed);
                }
                Ok((Reply::Failed { message, help }, _)) => {
                    return Err(help.into_iter().fold(Error::failed(message), Error::with_help));
                }
                Ok(reply) => return Ok(reply),
                Err(_) => return Err(self.line.ended().await),
            }
        }
    }
}
