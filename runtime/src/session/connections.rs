//! Connections to a cluster's hosts, and the search for its record.

use std::collections::BTreeMap;
use std::sync::Arc;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use futures::future::join_all;
use sealift_image::{Context, Error, ErrorKind, Result};
use sealift_transfer::{Command, HostAddress};

use super::client::ClusterClient;
use super::transport::{SshTransport, Transport};
use crate::shell::Host;
use crate::spec::host::{HostSpec, Role, Ssh};
use crate::state::format;
use crate::state::member::NodeIdentity;
use crate::state::paths::{RECEIPT, RECORD};
use crate::state::readdress::NewAddresses;
use crate::state::receipt::Receipt;
use crate::state::record::Record;

pub(crate) struct Session {
    pub(crate) client: ClusterClient,
    /// Every host that was tried, and how it went.
    pub(crate) hosts: BTreeMap<HostAddress, Result<Reached>>,
    /// The newest record that a control-plane host holds.
    pub(crate) record: Option<Record>,
    /// This machine's copy, which may be stale.
    pub(crate) cached: Option<Record>,
    pub(crate) transport: Arc<dyn Transport>,
    exclusive: bool,
    pub(super) asked_a_master: bool,
    /// Applied to each copy of the record as it is read.
    pub(super) new_addresses: NewAddresses,
}

#[derive(Clone)]
pub(crate) struct Reached {
    pub(crate) host: Host,
    pub(crate) ssh: Ssh,
    pub(crate) receipt: Option<Receipt>,
    pub(crate) record: Option<Record>,
    /// Why a receipt or a record that is there could not be read.
    pub(crate) damaged_receipt: Option<Error>,
    pub(crate) damaged_record: Option<Error>,
    /// The Node that its services are set up for.
    pub(crate) node: Option<NodeIdentity>,
    /// Its copy of the record as it is, if `record` has got other addresses.
    pub(crate) unmoved_record: Option<Box<Record>>,
}

impl Reached {
    fn moved_to(mut self, addresses: &NewAddresses) -> Self {
        if addresses.is_empty() {
            return self;
        }
        let unmoved = self.record.clone().map(Box::new);
        self.unmoved_record =
            unmoved.filter(|_| self.record.as_mut().is_some_and(|it| addresses.apply(it)));
        self
    }
}

impl Session {
    /// Reaches the hosts in `named` and the control plane, and finds the record. With
    /// `exclusive`, each host is locked before it is read, until the session ends.
    pub(crate) async fn open(
        client: &ClusterClient,
        named: &[HostSpec],
        exclusive: bool,
    ) -> Result<Self> {
        Self::open_over(SshTransport::new(client), client, named, exclusive).await
    }

    pub(crate) async fn open_over(
        transport: Arc<dyn Transport>,
        client: &ClusterClient,
        named: &[HostSpec],
        exclusive: bool,
    ) -> Result<Self> {
        let mut session = Self::new(transport, client, exclusive)?;
        session.find_record(named).await?;
        Ok(session)
    }

    /// With no connection yet.
    pub(super) fn new(
        transport: Arc<dyn Transport>,
        client: &ClusterClient,
        exclusive: bool,
    ) -> Result<Self> {
        Ok(Self {
            client: client.clone(),
            hosts: BTreeMap::new(),
            record: None,
            cached: client.cache().record()?,
            transport,
            exclusive,
            asked_a_master: false,
            new_addresses: NewAddresses::default(),
        })
    }

    pub(super) async fn find_record(&mut self, named: &[HostSpec]) -> Result<()> {
        let masters = named.iter().chain(&self.client.file.hosts).filter(|host| host.is_master());
        let masters = masters.map(|host| &host.address).chain(&self.client.via);
        let mut believed: Vec<_> = masters.map(|typed| self.canonical(typed)).collect();
        believed.extend(masters_of(self.cached.as_ref()));
        self.asked_a_master = !believed.is_empty();
        let first = named.iter().map(|host| self.canonical(&host.address));
        let local = named.iter().find(|host| host.local).map(|host| &host.address);
        self.reach_with(first.chain(believed.clone()).collect(), local).await?;

        // A record may name masters that hold a newer one.
        while let Some(newer) = self.newer_record(&believed) {
            let key = |record: Option<&Record>, address| record?.member(address)?.host_key.clone();
            let pins = self.known().cloned();
            let repinned = |address| key(pins.as_ref(), address) != key(Some(&newer), address);
            let retry: Vec<HostAddress> =
                self.failed().map(|(a, _)| a).filter(|a| repinned(a)).cloned().collect();
            self.hosts.retain(|address, _| !retry.contains(address));
            let masters = masters_of(Some(&newer));
            believed.extend(masters.clone());
            self.record = Some(newer);
            self.reach(masters.into_iter().chain(retry)).await?;
        }
        Ok(())
    }

    /// As `open`, for a command that needs a cluster to be there.
    pub(crate) async fn existing(client: &ClusterClient) -> Result<(Self, Record)> {
        let session = Self::open(client, &[], false).await?;
        let record = session.record_or_cached()?;
        Ok((session, record))
    }

    /// A record steers what runs as root everywhere, so a worker's word on it counts for nothing.
    pub(super) fn newer_record(&self, masters: &[HostAddress]) -> Option<Record> {
        let held = |address: &HostAddress| self.reached(address)?.record.as_ref();
        let ours = || masters.iter().filter_map(held).filter(|r| r.name == self.client.cluster);
        // Of two clusters with one name, the one that this machine knows is meant.
        let known = ours().find(|record| self.known().is_some_and(|known| known.id == record.id));
        let id = &known.or(ours().next())?.id;
        let newest =
            ours().filter(|record| record.id == *id).max_by_key(|record| record.generation)?;
        self.record
            .as_ref()
            .is_none_or(|had| had.generation < newest.generation)
            .then(|| newest.clone())
    }

    /// The best record there is, be it only this machine's copy.
    pub(crate) fn known(&self) -> Option<&Record> {
        self.record.as_ref().or(self.cached.as_ref())
    }

    /// The same, unless it is older than `backup`, as when another operator has made that.
    pub(crate) fn known_since(&self, backup: &Record) -> Option<&Record> {
        self.known().filter(|live| live.id == backup.id && live.generation >= backup.generation)
    }

    pub(crate) fn record_or_cached(&self) -> Result<Record> {
        self.known().cloned().ok_or_else(|| self.no_record())
    }

    /// Says so if a host of this cluster has a record that cannot be read.
    pub(crate) fn damaged_record(&self) -> Option<Error> {
        let name = &self.client.cluster;
        let (address, error) = self.hosts.keys().find_map(|address| {
            let reached = self.reached(address)?;
            let is_ours = reached
                .receipt
                .as_ref()
                .is_none_or(|it| it.cluster == *name && it.role == Role::Master);
            Some((address, reached.damaged_record.clone().filter(|_| is_ours)?))
        })?;
        let copy = self.cached.iter().map(|_| {
            format!(
                "if {} is up to date, copy it there; or ",
                self.client.cache().record_path().display()
            )
        });
        Some(error.context(format!("the record of cluster {name} on {address} is damaged, and no other host gave one"))
.with_help(copy.collect::<String>() + "use `sealift restore` with a backup. `sealift delete --all` needs no record"))
    }

    /// Why no host gave a record.
    pub(crate) fn no_record(&self) -> Error {
        if let Some(error) = self.damaged_record() {
            return error;
        }
        let name = &self.client.cluster;
        let failures: Vec<Error> =
            self.failed().map(|(address, error)| unreachable(address, error)).collect();
        let receipts = self
            .hosts
            .iter()
            .filter_map(|(a, host)| Some((a, host.as_ref().ok()?.receipt.as_ref()?)));
        let other = receipts.into_iter().find(|(_, receipt)| receipt.cluster != *name);
        match other {
            None if !self.asked_a_master => self.client.unknown_cluster(),
            _ if !failures.is_empty() => Error::several(
                format!("No host that holds the record of cluster {name} answered."),
                failures,
            ),
            Some((address, Receipt { cluster, .. })) => {
                Error::input(format!("{address} belongs to the cluster {cluster}, not {name}"))
                    .with_help(format!("pass --cluster {cluster}"))
            }
            None if self.cached.is_none() && self.client.via.is_empty() => {
                self.client.unknown_cluster()
            }
            None => Error::failed(format!(
                "none of the hosts that were asked holds a record of cluster {name}"
            ))
            .with_help(
                "name a control-plane host with --via, or install the cluster with `sealift run`",
            ),
        }
    }

    /// The address under which the record has the host that `typed` means.
    pub(crate) fn canonical(&self, typed: &HostAddress) -> HostAddress {
        let member = self.known().and_then(|record| record.meant_by(typed));
        member.map_or(typed, |member| &member.address).clone()
    }

    /// Connects to those of `addresses` that were not tried yet, all at once. A host that
    /// fails is only noted; one that another command has locked ends the session.
    pub(crate) async fn reach(
        &mut self,
        addresses: impl IntoIterator<Item = HostAddress>,
    ) -> Result<()> {
        self.reach_with(addresses.into_iter().collect(), None).await
    }

    /// The same, but a host that is locked is only noted too.
    pub(crate) async fn reach_if_free(&mut self, addresses: Vec<HostAddress>) {
        for (address, reached) in self.connect(addresses, None).await {
            self.hosts.insert(address, reached.and_then(|reached| reached));
        }
    }

    async fn reach_with(
        &mut self,
        addresses: Vec<HostAddress>,
        local: Option<&HostAddress>,
    ) -> Result<()> {
        for (address, reached) in self.connect(addresses, local).await {
            self.hosts.insert(address, reached?);
        }
        Ok(())
    }

    /// The outer error is that of the lock.
    async fn connect(
        &self,
        mut addresses: Vec<HostAddress>,
        local: Option<&HostAddress>,
    ) -> Vec<(HostAddress, Result<Result<Reached>>)> {
        addresses.sort();
        addresses.dedup();
        addresses.retain(|address| !self.hosts.contains_key(address));
        let connected = self.transport.connect(&addresses, self.known(), local).await;
        let one = async |(address, connected): (&HostAddress, Result<(Host, Ssh)>)| {
            let (host, ssh) = match connected {
                Ok(connected) => connected,
                Err(error) => return Ok(Err(error)),
            };
            if self.exclusive {
                self.transport
                    .lock(address)
                    .await
                    .with_context(|| format!("cannot change {address}"))?;
            }
            Ok::<_, Error>(identify(host, ssh).await.map(|it| it.moved_to(&self.new_addresses)))
        };
        let results = join_all(addresses.iter().zip(connected).map(one)).await;
        addresses.into_iter().zip(results).collect()
    }

    /// Reads again what the hosts say of themselves.
    pub(crate) async fn refresh(&mut self) {
        let addresses = &self.new_addresses;
        let reached = self.hosts.values_mut().filter(|host| host.is_ok());
        join_all(reached.map(async |slot| {
            if let Ok(Reached { host, ssh, .. }) = slot {
                *slot = identify(host.clone(), ssh.clone()).await.map(|it| it.moved_to(addresses));
            }
        }))
        .await;
    }

    pub(crate) fn reached(&self, address: &HostAddress) -> Option<&Reached> {
        self.hosts.get(address)?.as_ref().ok()
    }

    pub(crate) fn host(&self, address: &HostAddress) -> Result<&Host> {
        match self.hosts.get(address) {
            Some(Ok(reached)) => Ok(&reached.host),
            Some(Err(error)) => Err(error.clone()),
            None => Err(Error::failed(format!("{address} was not connected to"))),
        }
    }

    /// As `host`, but only if it carries the cluster's ID.
    pub(crate) fn member_host(&self, record: &Record, address: &HostAddress) -> Result<&Host> {
        let host = self.host(address)?;
        match self.reached(address).and_then(|reached| reached.receipt.as_ref()) {
            Some(receipt) if receipt.id == record.id => Ok(host),
            _ => Err(Error::failed(format!("it does not carry the ID of cluster {}", record.name))
                .with_help("`sealift apply` installs a host that was reinstalled")),
        }
    }

    pub(crate) fn failed(&self) -> impl Iterator<Item = (&HostAddress, &Error)> {
        self.hosts.iter().filter_map(|(address, host)| Some((address, host.as_ref().err()?)))
    }
}

pub(crate) fn unreachable(host: &impl std::fmt::Display, error: &Error) -> Error {
    let verb = if error.kind() == ErrorKind::Damaged { "use" } else { "reach" };
    error.clone().context(format!("cannot {verb} {host}"))
}

fn masters_of(record: Option<&Record>) -> Vec<HostAddress> {
    record.iter().flat_map(|record| record.masters()).map(|m| m.address.clone()).collect()
}

pub(crate) async fn identify(host: Host, ssh: Ssh) -> Result<Reached> {
    #[derive(serde::Deserialize)]
    struct Services {
        node: NodeIdentity,
    }
    let output = host
        .run(Command::script(include_str!("identify.sh")).named("reading the receipt"))
        .await?
        .text();
    let file = |name: &str| {
        let encoded = output.lines().find_map(|line| line.strip_prefix(name))?;
        Some(STANDARD.decode(encoded.trim()).context("the host's answer is garbled"))
    };
    let (receipt, damaged_receipt) =
        parse_state(file("receipt"), |json| format::parse(json, RECEIPT))?;
    let (record, damaged_record) = parse_state(file("record"), |json| Record::parse(json, RECORD))?;
    record.iter().for_each(Record::conceal_secrets);
    // Damaged settings name no Node, and `apply` writes them again.
    let services = file("services")
        .transpose()?
        .and_then(|json| serde_json::from_slice::<Services>(&json).ok());
    let node = services.map(|it| it.node);
    Ok(Reached {
        host,
        ssh,
        receipt,
        record,
        damaged_receipt,
        damaged_record,
        node,
        unmoved_record: None,
    })
}

/// Damage is told apart, as it must not keep a host from being repaired or wiped.
fn parse_state<T>(
    json: Option<Result<Vec<u8>>>,
    parse: impl FnOnce(&[u8]) -> Result<T>,
) -> Result<(Option<T>, Option<Error>)> {
    match json.transpose()?.map(|json| parse(&json)).transpose() {
        Err(error) if error.kind() == ErrorKind::Damaged => Ok((None, Some(error))),
        parsed => Ok((parsed?, None)),
    }
}
