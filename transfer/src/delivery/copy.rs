//! One attempt at one host, from starting its agent to its last word.

use std::collections::{HashMap, HashSet};
use std::convert::Infallible;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use sealift_image::delta::Piece;
use sealift_image::{Error, Result};

use super::HostDelivery;
use super::agent_channel::Replies;
use super::bodies::Interest;
use super::piece_tracker::Seat;
use super::plan::Plan;
use super::send::Sender;
use crate::agent_binary::{Launch, Start};
use crate::protocol::{Held, Holdings, Outcome, Reply, Request, out_of_turn};
use crate::target::Target;
use crate::tasks::{Background, blocking, locked};
use crate::watchdog::Watchdog;

/// Less than this is not worth the round trips that SFTP and passing on take to set up.
const MUCH: u64 = 4 << 20;

/// After this time, an upload that is short of so many bytes shows a link on which patches pay.
const SLOW_UPLOAD: (Duration, u64) = (Duration::from_millis(600), 11_000_000);

impl HostDelivery {
    /// Gives the path of the program as well, if it ran.
    pub(super) async fn copy(&self) -> Result<(Outcome, Option<String>)> {
        let (Target { host, root, slot, .. }, run) = (&self.target, &self.run);
        let watchdog = Arc::new(Watchdog::new(host, &run.reporter, host.patience()));
        let launch = Launch {
            host,
            root,
            store: &run.store,
            verify: run.verify,
            watchdog: &watchdog,
            upload: &*self.tally,
        };
        let (release, mut args) = (self.release.digest.to_string(), vec!["agent", "receive"]);
        args.extend(run.verify.then_some("--verify"));
        args.extend(run.host_lock.iter().flat_map(|lock| ["--unless-locked", lock]));
        args.extend(["--", root, slot, &release]);
        let mut interest = None;
        let start = tokio::select! {
            start = launch.start("sealift agent receive", &args) => start?,
            never = self.patch_ahead(&mut interest) => match never {},
        };
        match start {
            Start::Running(process, agent) => {
                let replies = Replies::new(process, self.tally.clone(), watchdog.clone());
                let stalled = tokio::select! {
                    outcome = self.converse(replies, interest) => return Ok((outcome?, Some(agent.path))),
                    stalled = watchdog.expired() => stalled,
                };
                if let Err(error) = agent.kill(host).await {
                    watchdog.warn(format_args!("cannot stop sealift: {error}"));
                }
                Err(stalled)
            }
            Start::Unfit(why) => {
                let address = self.target.host.address();
                let warning =
                    format!("{address} cannot run sealift, so it gets whole files: {why}");
                self.run.reporter.warn(warning);
                Ok((self.copy_whole_files().await?, None))
            }
        }
    }

    /// While sealift's binary is on its slow way to a host that has nothing, the plan is known
    /// already, and this machine is idle.
    async fn patch_ahead(&self, interest: &mut Option<Interest>) -> Infallible {
        let Self { run, tally, .. } = self;
        tally.uploading.notified().await;
        tokio::time::sleep(SLOW_UPLOAD.0).await;
        // The copy makes the same plan, and reports its failure.
        if tally.is_empty_host.load(Relaxed)
            && tally.program.load(Relaxed) < SLOW_UPLOAD.1
            && let Ok(plan) = run.planner.plan(&self.release, Vec::new(), Vec::new()).await
            && let Some(first) = plan.pieces.iter().position(Piece::is_patchable)
        {
            *interest = Some(run.bodies.interest());
            run.bodies.patch(&plan.pieces, first, &run.meter).await;
        }
        std::future::pending().await
    }

    async fn converse(&self, mut replies: Replies, interest: Option<Interest>) -> Result<Outcome> {
        let Holdings { releases, begun, pack, room_to_keep } = match replies.hear().await?.0 {
            Reply::Done(outcome) => return Ok(outcome),
            Reply::Holdings(holdings) => holdings,
            _ => return Err(out_of_turn()),
        };
        let plan = self.plan(&mut replies, releases).await?;
        let due = self.not_yet_there(&plan.pieces, begun);
        let is_much = due.iter().map(|&index| plan.pieces[index].estimate()).sum::<u64>() >= MUCH;
        let seat =
            if is_much && self.run.hosts > 1 { self.take_seat(&mut replies).await? } else { None };
        let mut leaving = Leaving(seat.clone());
        let sender = Sender::new(self, replies.channel.clone(), seat, room_to_keep, interest);
        let _opening = is_much.then(|| Background::spawn(sender.clone().open_pack(pack)));
        let files: HashSet<_> =
            due.iter().flat_map(|&at| plan.pieces[at].spans()).map(|it| it.0).collect();
        self.tally.files.fetch_max(files.len() as u64, Relaxed);

        let listing = Request::Listing { base: plan.base };
        replies.channel.say(&listing, &plan.listing).await?;
        let mut reply = self.round(&mut replies, &sender, plan.pieces.clone(), due, false).await?;
        if let Reply::Lacking(positions) = reply {
            let is_lacking = |(position, _)| positions.binary_search(&position).is_ok();
            let failed = plan.pieces.iter().filter(|it| self.release.spans(it).any(is_lacking));
            self.run.bodies.distrust(failed);
            let (address, count) = (self.target.host.address(), positions.len());
            self.run.reporter.warn(format!("{address}: sending {count} damaged file(s) again"));
            let release = self.release.clone();
            let pieces = blocking(move || Ok(release.plan_again(&positions))).await?;
            let all = (0..pieces.len()).collect();
            reply = self.round(&mut replies, &sender, pieces.into(), all, true).await?;
        }
        match reply {
            Reply::Done(outcome) => {
                if leaving.0.take().is_some() {
                    let stay = async move {
                        std::future::pending::<()>().await;
                        drop(replies)
                    };
                    locked(&self.run.lingering).push(Background::spawn(stay));
                }
                Ok(outcome)
            }
            Reply::Lacking(positions) => {
                let first =
                    positions.first().and_then(|&at| self.release.listing().file(at as usize));
                let path = first.ok_or_else(out_of_turn)?.0;
                Err(Error::damaged(format!(
                    "{path} does not match its digest, though it was sent twice"
                ))
                .with_help("check this machine's store with `sealift fsck`, then the host's disk"))
            }
            _ => Err(out_of_turn()),
        }
    }

    async fn plan(&self, replies: &mut Replies, held: Vec<Held>) -> Result<Arc<Plan>> {
        let (planner, mut known) = (&self.run.planner, Vec::new());
        for &Held { release, .. } in &held {
            let listing = planner.known_listing(release).await;
            if listing.is_none() {
                replies.channel.say(&Request::Describe(release), &[]).await?;
            }
            known.push((release, listing));
        }
        let mut listings = Vec::new();
        for (release, listing) in known {
            listings.push(match listing {
                Some(listing) => listing,
                None => planner.learn(release, replies.hear().await?.1).await?,
            });
        }
        planner.plan(&self.release, held, listings).await
    }

    /// The positions in `pieces` of those that an interrupted copy has not brought already.
    fn not_yet_there(&self, pieces: &[Piece], begun: Vec<(u32, u64)>) -> Vec<usize> {
        let lengths: HashMap<u32, u64> = begun.into_iter().collect();
        let is_there = |piece: &Piece| {
            self.release.spans(piece).all(|(file, span)| {
                lengths
                    .get(&file)
                    .is_some_and(|&length| length >= span.offset + u64::from(span.size))
            })
        };
        (0..pieces.len()).filter(|&index| !is_there(&pieces[index])).collect()
    }

    /// Has the host listen for the others, on the address at which SSH reaches it.
    async fn take_seat(&self, replies: &mut Replies) -> Result<Option<Seat>> {
        let Some(ip) = self.target.host.own_ip() else { return Ok(None) };
        replies.channel.say(&Request::Listen { ip, pass: self.run.tracker.pass()? }, &[]).await?;
        let Reply::Listening(port) = replies.hear().await?.0 else { return Err(out_of_turn()) };
        Ok(port.map(|port| self.run.tracker.join((ip, port).into())))
    }

    /// Sends the `due` pieces, and gives the host's answer to the last.
    async fn round(
        &self,
        replies: &mut Replies,
        sender: &Arc<Sender>,
        pieces: Arc<[Piece]>,
        due: Vec<usize>,
        is_second: bool,
    ) -> Result<Reply> {
        self.tally.expect(due.iter().map(|&index| pieces[index].size()).sum());
        // If the host fails, its own words say more than our failing to send.
        tokio::select! {
            biased;
            reply = replies.hear() => Ok(reply?.0),
            Err(error) = sender.send(pieces, due, is_second) => Err(error),
        }
    }
}

/// Gives up a seat unless it is taken out first.
struct Leaving(Option<Seat>);

impl Drop for Leaving {
    fn drop(&mut self) {
        self.0.as_ref().map(Seat::leave);
    }
}
