//! All that a session does to hosts. It is SSH, except in the simulation.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use futures::future::{BoxFuture, join_all};
use sealift_image::{Error, Result, Tree, TreePath};
use sealift_transfer::{Delivered, DeliveryOptions, HostAddress, HostLock, Target};

use super::client::ClusterClient;
use crate::agent::client::Agent;
use crate::shell::Host;
use crate::spec::host::Ssh;
use crate::state::paths::LOCK;
use crate::state::record::Record;

/// The files that one host is to have in one slot.
pub(crate) struct Delivery {
    pub(crate) host: HostAddress,
    /// The cluster's directory.
    pub(crate) root: String,
    pub(crate) slot: String,
    pub(crate) tree: Arc<Tree>,
}

/// Lists of results are in the order of the hosts that were asked for.
pub(crate) trait Transport: Send + Sync {
    /// Logs in, with the host keys and logins of `known`, and says which login worked.
    /// `local` may be this machine.
    fn connect<'a>(
        &'a self,
        addresses: &'a [HostAddress],
        known: Option<&'a Record>,
        local: Option<&'a HostAddress>,
    ) -> BoxFuture<'a, Vec<Result<(Host, Ssh)>>>;

    /// Keeps other commands off the host until this is dropped.
    fn lock<'a>(&'a self, address: &'a HostAddress) -> BoxFuture<'a, Result<()>>;

    /// `patience` is how long an operation or a delivery may make no progress.
    fn agent(
        &self,
        address: &HostAddress,
        root: String,
        patience: Duration,
    ) -> Result<Box<dyn Agent>>;

    fn deliver(
        &self,
        deliveries: Vec<Delivery>,
        verify: bool,
    ) -> BoxFuture<'_, Result<Vec<Result<Delivered>>>>;

    /// The paths of the slot's current release that are no longer as they were delivered.
    fn changed_files(
        &self,
        delivery: Delivery,
        verify: bool,
    ) -> BoxFuture<'_, Result<Vec<TreePath>>>;
}

pub(crate) struct SshTransport {
    client: ClusterClient,
    hosts: Mutex<BTreeMap<HostAddress, sealift_transfer::Host>>,
    locks: Mutex<BTreeMap<HostAddress, HostLock>>,
}

impl SshTransport {
    pub(crate) fn new(client: &ClusterClient) -> Arc<Self> {
        Arc::new(Self { client: client.clone(), hosts: Mutex::default(), locks: Mutex::default() })
    }

    pub(crate) fn host(&self, address: &HostAddress) -> Result<sealift_transfer::Host> {
        let host = locked(&self.hosts).get(address).cloned();
        host.ok_or_else(|| Error::failed(format!("{address} was not connected to")))
    }

    fn target(&self, Delivery { host, root, slot, tree }: Delivery) -> Result<Target> {
        Ok(Target { host: self.host(&host)?, root, slot, tree })
    }
}

impl Transport for SshTransport {
    fn connect<'a>(
        &'a self,
        addresses: &'a [HostAddress],
        known: Option<&'a Record>,
        local: Option<&'a HostAddress>,
    ) -> BoxFuture<'a, Vec<Result<(Host, Ssh)>>> {
        Box::pin(async move {
            let connector = &self.client.connector(known);
            let connect = |address: &'a HostAddress| async move {
                let (host, ssh) =
                    self.client.connect(connector, address, known, local == Some(address)).await?;
                locked(&self.hosts).insert(address.clone(), host.clone());
                Ok((Arc::new(host) as Host, ssh))
            };
            join_all(addresses.iter().map(connect)).await
        })
    }

    fn lock<'a>(&'a self, address: &'a HostAddress) -> BoxFuture<'a, Result<()>> {
        Box::pin(async move {
            if !locked(&self.locks).contains_key(address) {
                let lock = self.host(address)?.lock(LOCK).await?;
                locked(&self.locks).insert(address.clone(), lock);
            }
            Ok(())
        })
    }

    fn agent(
        &self,
        address: &HostAddress,
        root: String,
        patience: Duration,
    ) -> Result<Box<dyn Agent>> {
        let (host, ClusterClient { store, reporter, .. }) = (self.host(address)?, &self.client);
        host.set_patience(patience);
        Ok(Box::new(sealift_transfer::Agent::new(host, root, store, reporter, patience)))
    }

    fn deliver(
        &self,
        deliveries: Vec<Delivery>,
        verify: bool,
    ) -> BoxFuture<'_, Result<Vec<Result<Delivered>>>> {
        Box::pin(async move {
            let targets =
                deliveries.into_iter().map(|it| self.target(it)).collect::<Result<_>>()?;
            let ClusterClient { store, reporter, .. } = &self.client;
            Ok(sealift_transfer::deliver(store, targets, &DeliveryOptions { verify }, reporter)
                .await)
        })
    }

    fn changed_files(
        &self,
        delivery: Delivery,
        verify: bool,
    ) -> BoxFuture<'_, Result<Vec<TreePath>>> {
        Box::pin(
            async move { sealift_transfer::changed_files(&self.target(delivery)?, verify).await },
        )
    }
}

fn locked<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
