//! Which host has which piece, so that each leaves this machine once.
//!
//! The first host to want a piece is sent it, and the others fetch it from one that has it.
//! A slow host must not hold them up, but on a thin link every host is slow. So when a piece
//! is overdue, one waiting host is sent it too: if that copy arrives first, no one waits for
//! the slow host again, and if not, all grow more patient.

use std::collections::{HashMap, HashSet};
use std::net::SocketAddr;
use std::sync::{Arc, Mutex, OnceLock};
use std::time::{Duration, Instant};

use sealift_image::{Digest, Result};
use tokio::sync::Notify;

use crate::protocol::{Extent, Pass};
use crate::tasks::locked;
use crate::window::Window;

const FIRST_PATIENCE: Duration = Duration::from_secs(2);
/// At once from one host. The others wait for a second holder, so pieces spread as a tree.
const MAX_UPLOADS: u32 = 4;
/// Failed fetches in a row after which a host no longer gives, or no longer takes.
const MAX_STRIKES: u32 = 4;

#[derive(Default)]
pub(super) struct PieceTracker {
    state: Arc<Mutex<State>>,
    pass: OnceLock<Result<Pass>>,
}

#[derive(Default)]
struct State {
    members: Vec<Member>,
    pieces: HashMap<Digest, Entry>,
    doublings: u32,
    last_challenge: Option<Instant>,
    window: Window,
}

struct Member {
    address: SocketAddr,
    uploads: u32,
    is_out: bool,
    failed_to_give: u32,
    failed_to_take: u32,
    cannot_reach: HashSet<usize>,
}

#[derive(Default)]
struct Entry {
    holders: Vec<(usize, Extent)>,
    /// Those who are being sent it: since when, and whether as a challenge.
    receivers: Vec<(usize, Instant, bool)>,
    changed: Arc<Notify>,
}

pub(super) enum Advice {
    Fetch(Loan),
    /// From this machine, if [`Seat::claim`] agrees when its turn comes.
    Send,
    Wait(Arc<Notify>),
}

/// One host's place at the tracker.
#[derive(Clone)]
pub(super) struct Seat {
    state: Arc<Mutex<State>>,
    id: usize,
}

/// A piece is being sent to this host.
pub(super) struct Claim(Seat, Digest);

/// A piece is being fetched from `peer`.
pub(super) struct Loan {
    seat: Seat,
    key: Digest,
    giver: usize,
    began: Instant,
    pub(super) peer: SocketAddr,
    pub(super) extent: Extent,
}

impl PieceTracker {
    pub(super) fn pass(&self) -> Result<Pass> {
        self.pass.get_or_init(Pass::new).clone()
    }

    pub(super) fn join(&self, address: SocketAddr) -> Seat {
        let members = &mut locked(&self.state).members;
        members.push(Member {
            address,
            uploads: 0,
            is_out: false,
            failed_to_give: 0,
            failed_to_take: 0,
            cannot_reach: HashSet::new(),
        });
        Seat { state: self.state.clone(), id: members.len() - 1 }
    }
}

/// Where a piece could come from.
enum Way {
    Peer(usize, Extent),
    Operator { as_challenge: bool },
    NotYet,
}

impl State {
    fn way(&self, key: Digest, me: usize) -> Way {
        let own = &self.members[me];
        let Some(entry) = self.pieces.get(&key).filter(|_| own.failed_to_take < MAX_STRIKES) else {
            return Way::Operator { as_challenge: false };
        };
        let gives = |id: usize| {
            let other = &self.members[id];
            !other.is_out && other.failed_to_give < MAX_STRIKES && !own.cannot_reach.contains(&id)
        };
        let holders = entry.holders.iter().filter(|(id, _)| gives(*id));
        if let Some(&(id, extent)) = holders.min_by_key(|(id, _)| self.members[*id].uploads) {
            let is_free = self.members[id].uploads < MAX_UPLOADS && self.window.has_room();
            return if is_free { Way::Peer(id, extent) } else { Way::NotYet };
        }
        let is_overdue =
            |since: Instant| since.elapsed() > FIRST_PATIENCE * (1 << self.doublings.min(12));
        match entry.receivers.iter().filter(|(id, ..)| gives(*id)).map(|it| it.1).max() {
            None => Way::Operator { as_challenge: false },
            Some(since) if is_overdue(since) && self.last_challenge.is_none_or(is_overdue) => {
                Way::Operator { as_challenge: true }
            }
            Some(_) => Way::NotYet,
        }
    }

    fn entry(&mut self, key: Digest) -> &mut Entry {
        self.pieces.entry(key).or_default()
    }
}

impl Seat {
    pub(super) fn advise(&self, key: Digest) -> Advice {
        let mut state = locked(&self.state);
        match state.way(key, self.id) {
            Way::Operator { .. } => Advice::Send,
            Way::NotYet => Advice::Wait(state.entry(key).changed.clone()),
            Way::Peer(giver, extent) => {
                state.members[giver].uploads += 1;
                state.window.begin();
                let peer = state.members[giver].address;
                Advice::Fetch(Loan {
                    seat: self.clone(),
                    key,
                    giver,
                    began: Instant::now(),
                    peer,
                    extent,
                })
            }
        }
    }

    /// `None` if another host has been quicker.
    pub(super) fn claim(&self, key: Digest) -> Option<Claim> {
        let (mut state, now) = (locked(&self.state), Instant::now());
        let Way::Operator { as_challenge } = state.way(key, self.id) else { return None };
        state.last_challenge = as_challenge.then_some(now).or(state.last_challenge);
        state.entry(key).receivers.push((self.id, now, as_challenge));
        Some(Claim(self.clone(), key))
    }

    /// The host no longer keeps that piece.
    pub(super) fn withdraw(&self, key: Digest) {
        locked(&self.state).entry(key).holders.retain(|(id, _)| *id != self.id);
    }

    /// The host can no longer be counted on.
    pub(super) fn leave(&self) {
        locked(&self.state).members[self.id].is_out = true;
    }
}

impl Claim {
    pub(super) fn arrived(self, extent: Extent) {
        let (me, mut state) = (self.0.id, locked(&self.0.state));
        let entry = state.entry(self.1);
        let is_first = entry.holders.is_empty();
        entry.holders.push((me, extent));
        let mut receivers = entry.receivers.clone();
        receivers.retain(|_| is_first);
        match receivers.iter().position(|&(.., as_challenge)| as_challenge) {
            Some(at) if receivers[at].0 == me => {
                receivers[..at].iter().for_each(|&(slow, ..)| state.members[slow].is_out = true);
            }
            Some(_) => state.doublings += 1,
            None => {}
        }
    }
}

impl Drop for Claim {
    fn drop(&mut self) {
        let mut state = locked(&self.0.state);
        let entry = state.entry(self.1);
        entry.receivers.retain(|(id, ..)| *id != self.0.id);
        entry.changed.notify_waiters();
    }
}

impl Loan {
    /// `kept` is where the piece now lies on this host, or `None` if the fetch failed.
    pub(super) fn end(self, kept: Option<Extent>) {
        let (me, mut state) = (self.seat.id, locked(&self.seat.state));
        if let Some(extent) = kept {
            state.members[self.giver].failed_to_give = 0;
            state.members[me].failed_to_take = 0;
            state.entry(self.key).holders.push((me, extent));
        } else if state.members[me].cannot_reach.insert(self.giver) {
            state.members[self.giver].failed_to_give += 1;
            state.members[me].failed_to_take += 1;
        }
    }
}

impl Drop for Loan {
    fn drop(&mut self) {
        let mut state = locked(&self.seat.state);
        state.members[self.giver].uploads -= 1;
        state.window.end(self.began.elapsed(), self.extent.fetch_timeout());
        state.entry(self.key).changed.notify_waiters();
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const EXTENT: Extent = Extent { offset: 0, size: 1 };

    fn seats() -> [Seat; 3] {
        let tracker = PieceTracker::default();
        [1, 2, 3].map(|port| tracker.join(([127, 0, 0, 1], port).into()))
    }

    fn make_overdue(seat: &Seat, key: Digest) {
        locked(&seat.state).entry(key).receivers[0].1 -= FIRST_PATIENCE * 3 / 2;
    }

    #[test]
    fn a_piece_is_sent_once_and_again_only_to_a_host_that_cannot_fetch_it() {
        let ([a, b, _], key) = (seats(), Digest::of(b""));
        let claim = a.claim(key).unwrap();
        assert!(b.claim(key).is_none());
        claim.arrived(EXTENT);
        let Advice::Fetch(loan) = b.advise(key) else { panic!("a has it") };
        loan.end(None);
        assert!(b.claim(key).is_some());
    }

    #[test]
    fn no_one_waits_again_for_a_host_that_was_overtaken() {
        let ([slow, b, c], [first, second]) = (seats(), [b"1", b"2"].map(|it| Digest::of(it)));
        let _claims = [first, second].map(|key| slow.claim(key).unwrap());
        make_overdue(&slow, first);
        let challenge = b.claim(first).unwrap();
        assert!(c.claim(first).is_none() && c.claim(second).is_none());
        challenge.arrived(EXTENT);
        assert!(c.claim(second).is_some());
    }

    #[test]
    fn a_lost_challenge_makes_all_more_patient() {
        let ([a, b, _], [first, second]) = (seats(), [b"1", b"2"].map(|it| Digest::of(it)));
        let [claim, _other] = [first, second].map(|key| a.claim(key).unwrap());
        make_overdue(&a, first);
        make_overdue(&a, second);
        let _challenge = b.claim(first).unwrap();
        claim.arrived(EXTENT);
        locked(&a.state).last_challenge = None;
        assert!(b.claim(second).is_none());
    }
}
