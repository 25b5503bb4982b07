//! Talking to the agent on a host.

use std::collections::{HashMap, VecDeque};
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex, OnceLock};
use std::time::Duration;

use sealift_image::{Error, Result};
use tokio::io::{AsyncBufRead, AsyncWriteExt};
use tokio::sync::{OwnedSemaphorePermit, mpsc, oneshot};

use super::Tally;
use crate::host::{End, Input, Process};
use crate::protocol::{self, Reply, Request};
use crate::tasks::{Background, locked};
use crate::watchdog::Watchdog;

/// Often, since an agent makes way for the next one after five silent seconds.
const HEARTBEAT: Duration = Duration::from_secs(2);

/// The way to the agent, which many tasks share.
pub(super) struct AgentChannel {
    input: tokio::sync::Mutex<Input>,
    end: End,
    /// Why the agent has given up, in its own words.
    failure: OnceLock<Error>,
    tally: Arc<Tally>,
    /// Who waits to hear that bytes are in the pack, by their offset.
    awaited: Mutex<HashMap<u64, oneshot::Sender<bool>>>,
    /// The room that each piece takes until the host has applied it.
    unapplied: Mutex<VecDeque<OwnedSemaphorePermit>>,
}

/// The way back. Dropping it hangs up.
pub(super) struct Replies {
    replies: mpsc::UnboundedReceiver<Result<(Reply, Vec<u8>)>>,
    pub(super) channel: Arc<AgentChannel>,
    _heart: Background,
    /// Always reads, so that heartbeats count when they come.
    _reader: Background,
}

impl AgentChannel {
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

    async fn next_reply(
        &self,
        output: &mut (impl AsyncBufRead + Unpin),
        watchdog: &Watchdog,
    ) -> Result<(Reply, Vec<u8>)> {
        loop {
            let Ok(reply) = protocol::receive(output).await else { return Err(self.ended().await) };
            watchdog.note_progress();
            match reply {
                (Reply::Working, _) => {}
                (Reply::Warning(warning), _) => watchdog.warn(warning),
                (Reply::Stored { offset, is_whole }, _) => {
                    locked(&self.awaited).remove(&offset).map(|asker| asker.send(is_whole));
                }
                (Reply::Applied { bytes }, _) => {
                    locked(&self.unapplied).pop_front();
                    self.tally.applied.fetch_add(bytes, Relaxed);
                }
                (Reply::Failed { message, help }, _) => {
                    let error = help.into_iter().fold(Error::failed(message), Error::with_help);
                    return Err(self.failure.get_or_init(|| error).clone());
                }
                reply => return Ok(reply),
            }
        }
    }

    async fn ended(&self) -> Error {
        let error = self.end.failure("sealift has stopped on the host").await;
        self.failure.get().cloned().unwrap_or(error)
    }
}

impl Replies {
    pub(super) fn new(
        Process { input, mut output, end }: Process,
        tally: Arc<Tally>,
        watchdog: Arc<Watchdog>,
    ) -> Self {
        let (failure, awaited, unapplied) = Default::default();
        let channel =
            Arc::new(AgentChannel { input: input.into(), end, failure, tally, awaited, unapplied });
        let beating = channel.clone();
        let heart = Background::spawn(async move {
            loop {
                tokio::time::sleep(HEARTBEAT).await;
                if beating.say(&Request::Alive, &[]).await.is_err() {
                    break;
                }
            }
        });
        let ((sender, replies), reading) = (mpsc::unbounded_channel(), channel.clone());
        let reader = Background::spawn(async move {
            loop {
                let reply = reading.next_reply(&mut output, &watchdog).await;
                let is_last = reply.is_err();
                if sender.send(reply).is_err() || is_last {
                    break;
                }
            }
        });
        Self { replies, channel, _heart: heart, _reader: reader }
    }

    /// The next reply that is more than a receipt.
    pub(super) async fn hear(&mut self) -> Result<(Reply, Vec<u8>)> {
        match self.replies.recv().await {
            Some(reply) => reply,
            None => Err(self.channel.ended().await),
        }
    }
}
