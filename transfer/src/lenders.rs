//! Which hosts have sealift's binary, so that it leaves this machine once.

use std::net::{IpAddr, SocketAddr};
use std::sync::Mutex;
use std::time::{Duration, Instant};

use tokio::io::AsyncBufReadExt;
use tokio::sync::Notify;

use crate::host::{Process, WeakHost};
use crate::tasks::locked;
use crate::window::Window;
use crate::{Command, Host};

/// At once from one host. The others wait for the next lender, so the binary spreads as a tree.
const MAX_LOANS: u32 = 3;
/// Failed loans in a row after which hosts are taken not to reach each other.
const MAX_STRIKES: u32 = 3;
/// How long the first upload runs before a second starts, and a third. A slow host must not hold
/// up the others, but on a thin link every host is slow.
const PATIENCE: [Duration; 2] = [Duration::from_secs(5), Duration::from_secs(120)];
const START_TIMEOUT: Duration = Duration::from_secs(15);
const LOOK_AGAIN: Duration = Duration::from_millis(250);

#[derive(Default)]
pub(crate) struct Lenders {
    state: Mutex<State>,
    changed: Notify,
}

#[derive(Default)]
struct State {
    lenders: Vec<Lender>,
    /// When each upload began that others are waiting for.
    uploads: Vec<Instant>,
    strikes: u32,
    /// Loans that worked. Each excuses one more strike.
    lent: u32,
    window: Window,
}

struct Lender {
    host: WeakHost,
    ip: IpAddr,
    path: String,
    loans: u32,
    has_failed: bool,
}

/// Where one host gets the binary from. Others may wait until it is dropped.
pub(crate) enum Turn<'a> {
    Upload(#[expect(dead_code, reason = "it is only held")] Option<Upload<'a>>),
    Loan(Loan<'a>),
}

pub(crate) struct Upload<'a>(&'a Lenders, Instant);

pub(crate) struct Loan<'a> {
    lenders: &'a Lenders,
    index: usize,
    host: Host,
    began: Instant,
    deadline: Duration,
    /// It lends until this is dropped.
    process: Option<Process>,
}

impl Lenders {
    /// `host` has a verified copy at `path`.
    pub(crate) fn add(&self, host: &Host, path: &str) {
        let Some(ip) = host.own_ip() else { return };
        let lenders = &mut locked(&self.state).lenders;
        if !lenders.iter().any(|it| it.host.is(host) && it.path == path) {
            let (host, path) = (host.downgrade(), path.into());
            lenders.push(Lender { host, ip, path, loans: 0, has_failed: false });
            self.changed.notify_waiters();
        }
    }

    /// Waits for no longer than other hosts' uploads and loans, which have deadlines.
    /// `deadline` is that of a loan.
    pub(crate) async fn turn(&self, host: &Host, deadline: Duration) -> Turn<'_> {
        loop {
            let changed = self.changed.notified();
            if let Some(turn) = self.try_turn(host, deadline) {
                return turn;
            }
            tokio::time::timeout(LOOK_AGAIN, changed).await.ok();
        }
    }

    fn try_turn(&self, host: &Host, deadline: Duration) -> Option<Turn<'_>> {
        let state = &mut *locked(&self.state);
        if state.strikes >= MAX_STRIKES + state.lent || host.own_ip().is_none() {
            return Some(Turn::Upload(None));
        }
        let usable = state
            .lenders
            .iter_mut()
            .enumerate()
            .filter(|(_, it)| !it.has_failed && !it.host.is(host));
        let usable = usable.filter_map(|(index, it)| Some((index, it.host.upgrade()?, it)));
        if let Some((index, host, lender)) = usable.min_by_key(|(.., it)| it.loans) {
            return (lender.loans < MAX_LOANS && state.window.has_room()).then(|| {
                lender.loans += 1;
                state.window.begin();
                Turn::Loan(Loan {
                    lenders: self,
                    index,
                    host,
                    began: Instant::now(),
                    deadline,
                    process: None,
                })
            });
        }
        let is_due = state.uploads.first().is_none_or(|first| {
            PATIENCE
                .get(state.uploads.len() - 1)
                .is_some_and(|patience| first.elapsed() > *patience)
        });
        is_due.then(|| {
            let now = Instant::now();
            state.uploads.push(now);
            Turn::Upload(Some(Upload(self, now)))
        })
    }
}

impl Drop for Upload<'_> {
    fn drop(&mut self) {
        locked(&self.0.state).uploads.retain(|began| *began != self.1);
        self.0.changed.notify_waiters();
    }
}

impl Loan<'_> {
    /// Has the lender listen, and gives where. `None` if it does not.
    pub(crate) async fn begin(&mut self) -> Option<SocketAddr> {
        let (ip, path) = {
            let lender = &locked(&self.lenders.state).lenders[self.index];
            (lender.ip, lender.path.clone())
        };
        let command = Command::script(r#"exec "$@""#).named("sealift agent lend");
        let command = command.args([&path, "agent", "lend", &ip.to_string()]);
        let start = async {
            let (mut process, mut line) = (self.host.start(&command).await.ok()?, String::new());
            process.output.read_line(&mut line).await.ok()?;
            self.process = Some(process);
            line.trim().parse::<u16>().ok()
        };
        let port = tokio::time::timeout(START_TIMEOUT, start).await.ok().flatten();
        port.map(|port| (ip, port).into())
    }

    pub(crate) fn end(self, has_worked: bool) {
        let mut state = locked(&self.lenders.state);
        state.strikes = if has_worked { 0 } else { state.strikes + 1 };
        state.lent += u32::from(has_worked);
        state.lenders[self.index].has_failed = !has_worked;
    }
}

impl Drop for Loan<'_> {
    fn drop(&mut self) {
        let mut state = locked(&self.lenders.state);
        state.lenders[self.index].loans -= 1;
        state.window.end(self.began.elapsed(), self.deadline);
        self.lenders.changed.notify_waiters();
    }
}
