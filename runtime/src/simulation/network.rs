//! The way from sealift to the simulated hosts, on which faults strike.

use std::sync::{Arc, Mutex, MutexGuard};
use std::time::Duration;

use fastrand::Rng;
use futures::future::{BoxFuture, join_all};
use sealift_image::{Error, Platform, Result, TreePath};
use sealift_transfer::{Delivered, HostAddress};
use tokio::sync::Notify;

use super::images::Images;
use super::world::{HostId, World, host_in, subnet_in};
use crate::agent::client::Agent;
use crate::session::backup_file::Backup;
use crate::session::transport::{Delivery, Transport};
use crate::shell::Host;
use crate::spec::host::Ssh;
use crate::state::record::Record;

#[derive(Debug, Clone, Copy, PartialEq)]
pub(super) enum Fault {
    Kill,
    /// The action fails, and changes nothing.
    Failure,
    /// The same, and so does each later one of its kind on that host.
    LastingFailure,
    /// The action is done, and fails all the same.
    LostAnswer,
    /// The next write of the record, or of the end of a host's upgrade, succeeds, and changes nothing.
    LostWrite,
    PowerOff(HostId),
    Reboot(HostId),
    CutOff(HostId),
}

pub(super) struct Network {
    pub(super) images: Arc<Images>,
    pub(super) killed: Notify,
    state: Mutex<State>,
}

pub(super) struct State {
    pub(super) world: World,
    pub(super) rng: Rng,
    /// Each with the number of actions that pass before it.
    pub(super) pending: Vec<(usize, Fault)>,
    pub(super) struck: Vec<Fault>,
    pub(super) loses_write: bool,
    pub(super) failing: Vec<(HostId, String)>,
    pub(super) is_killed: bool,
    /// What a restore sends, as a command's input cannot be read back.
    pub(super) upload: Option<Backup>,
    /// Kept only for a history that is replayed.
    pub(super) trace: Option<Vec<String>>,
}

impl State {
    pub(super) fn note(&mut self, line: impl FnOnce() -> String) {
        self.trace.iter_mut().zip([line]).for_each(|(trace, line)| trace.push(line()));
    }

    /// Lets the faults that are due strike, and gives the one that fails this action.
    fn strike(&mut self, host: HostId, action: &str) -> Option<Fault> {
        let due: Vec<_> = self.pending.extract_if(.., |(left, _)| *left == 0).collect();
        self.pending.iter_mut().for_each(|(left, _)| *left -= 1);
        let mut failure = None;
        for (_, fault) in due {
            self.note(|| format!("    FAULT {fault:?}, at {action} on host {host}"));
            self.struck.push(fault);
            match fault {
                Fault::Kill => self.is_killed = true,
                Fault::Failure | Fault::LostAnswer => failure = Some(fault),
                Fault::LastingFailure => self.failing.push((host, action.into())),
                Fault::LostWrite => self.loses_write = true,
                Fault::PowerOff(host) => self.world.power_off(host),
                Fault::CutOff(host) => self.world.hosts[host].is_cut_off = true,
                Fault::Reboot(host) => {
                    self.world.power_off(host);
                    self.world.power_on(host);
                    self.world.hosts[host].is_cut_off = true;
                }
            }
        }
        let lasts = self.failing.iter().any(|it| it.0 == host && it.1 == action);
        lasts.then_some(Fault::Failure).or(failure)
    }

    fn act<T>(
        &mut self,
        host: HostId,
        action: &str,
        effect: impl FnOnce(&mut Self) -> Result<T>,
    ) -> Option<Result<T>> {
        let failure = self.strike(host, action);
        let machine = &self.world.hosts[host];
        let result = if self.is_killed {
            return None;
        } else if machine.is_off || machine.is_cut_off {
            Err(Error::transient("the connection timed out"))
        } else if failure == Some(Fault::Failure) {
            Err(Error::failed(format!("{action} failed")))
        } else {
            let result = effect(self);
            self.world.settle();
            failure.map_or(result, |_| Err(Error::transient("the connection was lost")))
        };
        Some(result)
    }
}

impl Network {
    pub(super) fn new(images: Arc<Images>, world: World, rng: Rng, is_traced: bool) -> Arc<Self> {
        let (pending, struck, loses_write, failing, is_killed, upload) = Default::default();
        let trace = is_traced.then(Vec::new);
        let state =
            State { world, rng, pending, struck, loses_write, failing, is_killed, upload, trace };
        Arc::new(Self { images, killed: Notify::new(), state: state.into() })
    }

    pub(super) fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap()
    }
}

/// The connection to one host: its shell and its agent.
pub(super) struct Link {
    pub(super) network: Arc<Network>,
    pub(super) host: HostId,
    pub(super) address: HostAddress,
    pub(super) platform: Platform,
}

impl Link {
    /// One indivisible action on the host. Faults strike, and other hosts' actions come, between two.
    pub(super) async fn act<T>(
        &self,
        action: &str,
        effect: impl FnOnce(&mut State) -> Result<T>,
    ) -> Result<T> {
        let latency = self.network.state().rng.u64(1..30);
        tokio::time::sleep(Duration::from_millis(latency)).await;
        let result = self.network.state().act(self.host, action, effect);
        match result {
            Some(result) => result,
            None => {
                self.network.killed.notify_one();
                std::future::pending().await
            }
        }
    }
}

pub(super) struct SimulatedTransport(pub(super) Arc<Network>);

impl SimulatedTransport {
    fn link(&self, address: &HostAddress) -> Link {
        let (network, host) = (self.0.clone(), host_in(address.host()));
        Link { network, host, address: address.clone(), platform: Platform::local() }
    }
}

impl Transport for SimulatedTransport {
    fn connect<'a>(
        &'a self,
        addresses: &'a [HostAddress],
        _: Option<&'a Record>,
        _: Option<&'a HostAddress>,
    ) -> BoxFuture<'a, Vec<Result<(Host, Ssh)>>> {
        Box::pin(join_all(addresses.iter().map(async |address| {
            let link = self.link(address);
            // What fails a login here is the network, which is what sealift must take it for.
            link.act("connecting", |state| {
                match state.world.hosts[link.host].subnet == subnet_in(address.host()) {
                    true => Ok(()),
                    false => Err(Error::transient("no route to host")),
                }
            })
            .await
            .map_err(|it| Error::transient(it.message()))?;
            Ok((Arc::new(link) as Host, Ssh::default()))
        })))
    }

    /// Commands run one after another.
    fn lock<'a>(&'a self, _: &'a HostAddress) -> BoxFuture<'a, Result<()>> {
        Box::pin(async { Ok(()) })
    }

    fn agent(&self, address: &HostAddress, _: String, _: Duration) -> Result<Box<dyn Agent>> {
        Ok(Box::new(self.link(address)))
    }

    fn deliver(
        &self,
        deliveries: Vec<Delivery>,
        _: bool,
    ) -> BoxFuture<'_, Result<Vec<Result<Delivered>>>> {
        let deliver = async |Delivery { host, slot, tree, .. }: Delivery| {
            let (link, release) = (self.link(&host), tree.digest());
            let staged = Some((release, self.0.images.version_in(&tree)));
            link.change("delivering", |machine| {
                machine.slots.entry(slot).or_default().staged = staged
            })
            .await?;
            let (total_bytes, sent_bytes, program_bytes, relayed_bytes, sent_files) =
                Default::default();
            Ok(Delivered {
                release,
                total_bytes,
                sent_bytes,
                program_bytes,
                relayed_bytes,
                sent_files,
                changed: true,
                program: None,
            })
        };
        Box::pin(async move { Ok(join_all(deliveries.into_iter().map(deliver)).await) })
    }

    fn changed_files(&self, _: Delivery, _: bool) -> BoxFuture<'_, Result<Vec<TreePath>>> {
        Box::pin(async { Ok(Vec::new()) })
    }
}
