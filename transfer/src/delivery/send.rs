//! Getting pieces into one host's pack: from another host, over SFTP, or on the agent's own
//! channel while there is no SFTP.

use std::collections::VecDeque;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use futures::{StreamExt, stream};
use russh_sftp::protocol::OpenFlags;
use sealift_image::delta::Piece;
use sealift_image::{Context, Result};
use tokio::sync::{OwnedSemaphorePermit, Semaphore};

use super::agent_channel::AgentChannel;
use super::bodies::{Body, Interest};
use super::meter::Meter;
use super::piece_tracker::{Advice, Claim, Loan, Seat};
use super::plan::Release;
use super::sftp::{PART, Sftp};
use super::{HostDelivery, Run, Tally};
use crate::Host;
use crate::protocol::{Extent, MAX_UNAPPLIED, Request};
use crate::ssh::connection_lost;
use crate::tasks::{Background, locked};

/// Pieces that may be on their way to one host.
const AHEAD: usize = 16;
/// Bytes in flight to one host: the windows that OpenSSH gives two channels.
const IN_FLIGHT: usize = 4 << 20;
/// The same for all hosts together, since each byte is held in memory.
const ALL_IN_FLIGHT: usize = 64 << 20;
/// The round trip at which one channel carries 100 MB/s.
const FAR: Duration = Duration::from_millis(20);
/// How soon a waiting piece looks at the tracker again if nothing wakes it.
const LOOK_AGAIN: Duration = Duration::from_millis(50);

pub(super) struct Sender {
    run: Arc<Run>,
    host: Host,
    release: Arc<Release>,
    tally: Arc<Tally>,
    channel: Arc<AgentChannel>,
    seat: Option<Seat>,
    /// How much of its pack the host can keep for others.
    room_to_keep: u64,
    /// While it works.
    sftp: Mutex<Option<Arc<Pack>>>,
    pack_end: AtomicU64,
    /// Pieces leave one after the other, so that a cut loses little.
    turn: tokio::sync::Mutex<()>,
    in_flight: Arc<Semaphore>,
    meter: Meter,
    interest: Mutex<Option<Interest>>,
}

/// The host's pack, open over SFTP.
struct Pack {
    server: Sftp,
    handle: String,
    is_far: bool,
}

/// One piece to send.
struct Parcel {
    plan: Arc<[Piece]>,
    index: usize,
    /// It came out wrong once, and now relies on no other file and no other host.
    is_second: bool,
    is_update: bool,
}

impl Sender {
    pub(super) fn new(
        delivery: &HostDelivery,
        channel: Arc<AgentChannel>,
        seat: Option<Seat>,
        room_to_keep: u64,
        interest: Option<Interest>,
    ) -> Arc<Self> {
        let in_flight = (ALL_IN_FLIGHT / delivery.run.hosts).clamp(2 * PART as usize, IN_FLIGHT);
        Arc::new(Self {
            run: delivery.run.clone(),
            host: delivery.target.host.clone(),
            release: delivery.release.clone(),
            tally: delivery.tally.clone(),
            channel,
            seat,
            room_to_keep,
            sftp: Mutex::default(),
            pack_end: AtomicU64::new(0),
            turn: tokio::sync::Mutex::default(),
            in_flight: Arc::new(Semaphore::new(in_flight)),
            meter: Meter::default(),
            interest: interest.into(),
        })
    }

    /// Sending does not wait for this, and does without if it fails.
    pub(super) async fn open_pack(self: Arc<Self>, path: String) {
        if !self.host.is_local()
            && let Ok(sftp) = Sftp::start(&self.host).await
            && let asked = Instant::now()
            && let Ok(handle) = sftp.open(&path, OpenFlags::empty()).await
        {
            *locked(&self.sftp) =
                Some(Arc::new(Pack { server: sftp, handle, is_far: asked.elapsed() > FAR }));
        }
    }

    /// Sends the `due` pieces of `plan`, and says that they were all.
    pub(super) async fn send(
        self: &Arc<Self>,
        plan: Arc<[Piece]>,
        due: Vec<usize>,
        is_second: bool,
    ) -> Result<()> {
        let is_update = plan.iter().any(Piece::has_base);
        let room = Arc::new(Semaphore::new(MAX_UNAPPLIED as usize));
        let admit = |index: usize| {
            let parcel = Parcel { plan: plan.clone(), index, is_second, is_update };
            let size = if is_second { plan[index].size() } else { plan[index].estimate() };
            let taken =
                room.clone().acquire_many_owned(size.clamp(PART.into(), MAX_UNAPPLIED / 4) as u32);
            async { (parcel, taken.await) }
        };
        // Each on a task of its own, so that it goes on while this one waits for the channel.
        let start = |(parcel, room): (Parcel, _)| {
            let (index, carrying) = (parcel.index, Background::spawn(self.clone().carry(parcel)));
            async move { (index, room, carrying.finish().await) }
        };
        let mut carried = Box::pin(stream::iter(due).then(admit).map(start).buffered(AHEAD));
        let (mut kept, mut kept_bytes) = (VecDeque::new(), 0);
        while let Some((index, room, carried)) = carried.next().await {
            let (piece, (extent, receipt)) = (&plan[index], carried??);
            let spans = self.release.spans(piece).collect();
            let seat = self.seat.as_ref().filter(|_| !is_second);
            let request = Request::Piece { spans, extent, keep: seat.is_some() };
            self.channel.say_piece(&request, room.context("cannot wait for the host")?).await?;
            // It ends with the channel at the latest.
            receipt.into_iter().for_each(Background::detach);
            let Some(seat) = seat else { continue };
            kept.push_back((piece.key(), extent));
            kept_bytes += u64::from(extent.size);
            while kept_bytes > self.room_to_keep
                && let Some((key, extent)) = kept.pop_front()
            {
                seat.withdraw(key);
                kept_bytes -= u64::from(extent.size);
                self.channel.say(&Request::Discard(extent), &[]).await?;
            }
        }
        self.channel.say(&Request::Finish, &[]).await
    }

    /// Gives where the piece is in the pack, as far as any later word on the channel can tell,
    /// and a task that waits until it really is.
    async fn carry(self: Arc<Self>, parcel: Parcel) -> Result<(Extent, Option<Background>)> {
        let (key, content) = (parcel.plan[parcel.index].key(), parcel.plan[parcel.index].size());
        let seat = self.seat.as_ref().filter(|_| !parcel.is_second);
        loop {
            match seat.map_or(Advice::Send, |seat| seat.advise(key)) {
                Advice::Wait(changed) => {
                    _ = tokio::time::timeout(LOOK_AGAIN, changed.notified()).await
                }
                Advice::Fetch(loan) => {
                    if let Some(extent) = self.fetch(loan).await? {
                        self.tally.advance(content);
                        return Ok((extent, None));
                    }
                }
                Advice::Send => {
                    let turn = self.turn.lock().await;
                    let body = self.body(&parcel).await?;
                    let claim = seat.map(|seat| seat.claim(key));
                    if !matches!(claim, Some(None))
                        && let Some(sent) = self.put(&body, content, turn, claim.flatten()).await?
                    {
                        return Ok(sent);
                    }
                }
            }
        }
    }

    async fn body(&self, Parcel { plan, index, is_second, is_update }: &Parcel) -> Result<Body> {
        let (bodies, piece) = (&self.run.bodies, &plan[*index]);
        if !is_second && piece.is_patchable() {
            // Until the link is known: an update gains most from patches, a first copy from starting.
            let is_slow = self.run.meter.is_slow(1).unwrap_or(*is_update)
                || self.meter.is_slow(self.run.hosts) == Some(true);
            let is_slow = is_slow && !self.host.is_local();
            // Patches that were begun ahead go on until the link is known to be fast.
            if is_slow || self.run.meter.is_slow(1).is_some() {
                *locked(&self.interest) = is_slow.then(|| bodies.interest());
            }
            let patch = if is_slow {
                bodies.patch(plan, *index, &self.run.meter).await
            } else {
                bodies.cached(piece)
            };
            if let Some(patch) = patch {
                return Ok(patch);
            }
        }
        bodies.quick(piece, *is_second).await
    }

    /// On a block's boundary, so that the host can free all of it.
    fn allot(&self, size: u32) -> Extent {
        let room = u64::from(size).max(1).next_multiple_of(4096);
        Extent { offset: self.pack_end.fetch_add(room, Relaxed), size }
    }

    async fn fetch(&self, loan: Loan) -> Result<Option<Extent>> {
        let own = self.allot(loan.extent.size);
        let request = Request::Fetch { peer: loan.peer, extent: loan.extent, offset: own.offset };
        let is_whole = self.channel.ask(own.offset, &request, &[]).await?.await;
        let kept = is_whole.map_err(|_| connection_lost())?.then_some(own);
        self.tally.relayed.fetch_add(kept.map_or(0, |it| it.size.into()), Relaxed);
        loan.end(kept);
        Ok(kept)
    }

    /// Sends `body`, which stands for so much `content`, in parts.
    /// `None` if SFTP has failed, which is then not tried again.
    async fn put(
        self: &Arc<Self>,
        body: &Body,
        content: u64,
        turn: tokio::sync::MutexGuard<'_, ()>,
        claim: Option<Claim>,
    ) -> Result<Option<(Extent, Option<Background>)>> {
        // Far away, one channel's window cannot fill the link, so the channel takes a piece while SFTP is busy.
        let is_free = |pack: &&Arc<Pack>| !pack.is_far || Arc::strong_count(pack) == 1;
        let (extent, sftp) =
            (self.allot(body.size()), locked(&self.sftp).as_ref().filter(is_free).cloned());
        let mut parts = Vec::new();
        for start in (0..extent.size).step_by(PART as usize) {
            let room =
                self.in_flight.clone().acquire_many_owned(PART.min(extent.size - start)).await;
            let (offset, bytes) = (extent.offset + u64::from(start), body.read(start, PART).await?);
            let [from, to] = [start, start + bytes.len() as u32]
                .map(|at| content * u64::from(at) / u64::from(extent.size));
            let arrival = self.depart(room.context("cannot wait for the host")?, to - from);
            parts.push(match sftp.clone() {
                Some(sftp) => {
                    self.tally.sent.fetch_add(bytes.len() as u64, Relaxed);
                    Background::spawn(async move {
                        sftp.server
                            .write(&sftp.handle, offset, bytes)
                            .await
                            .map(|()| arrival())
                            .is_ok()
                    })
                }
                None => {
                    let stored = self.channel.ask(offset, &Request::Put { offset }, &bytes).await?;
                    Background::spawn(async move { stored.await.map(|_| arrival()).is_ok() })
                }
            });
        }
        drop(turn);
        let arrive = async move {
            let parts = futures::future::join_all(parts.into_iter().map(Background::finish)).await;
            let is_whole = parts.iter().all(|part| matches!(part, Ok(true)));
            if let Some(claim) = claim
                && is_whole
            {
                claim.arrived(extent);
            }
            is_whole
        };
        if sftp.is_none() {
            Ok(Some((extent, Some(Background::spawn(async { _ = arrive.await })))))
        } else if arrive.await {
            Ok(Some((extent, None)))
        } else {
            *locked(&self.sftp) = None;
            Ok(None)
        }
    }

    /// Starts the clocks for the bytes that hold `room`, and gives what stops them.
    fn depart(&self, room: OwnedSemaphorePermit, content: u64) -> impl FnOnce() + use<> {
        let (flights, tally) = ([self.meter.depart(), self.run.meter.depart()], self.tally.clone());
        move || {
            flights.into_iter().for_each(|flight| flight.arrive(room.num_permits() as u32));
            tally.advance(content);
        }
    }
}
