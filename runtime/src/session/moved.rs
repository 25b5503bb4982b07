//! Finding a cluster's hosts at new addresses, and checking that each is the one that was meant.

use std::collections::BTreeSet;
use std::sync::Arc;

use futures::future::join_all;
use sealift_image::{Error, Result};
use sealift_transfer::HostAddress;

use super::client::ClusterClient;
use super::connections::{Session, unreachable};
use super::transport::Transport;
use crate::host::facts::{Facts, Requirements};
use crate::host::profile::Installer;
use crate::state::member::Member;
use crate::state::readdress::{MovedHost, NewAddresses};
use crate::state::record::Record;

/// An old address and the new one.
pub(crate) type Pair = (HostAddress, HostAddress);

impl Session {
    /// As `open_over`, with the new addresses in every copy of the record that it reads. So it
    /// does not connect to an old address, which may be a stranger's by now.
    pub(crate) async fn open_moved(
        transport: Arc<dyn Transport>,
        client: &ClusterClient,
        pairs: &[Pair],
        exclusive: bool,
    ) -> Result<Self> {
        let mut scout = Self::new(transport.clone(), client, false)?;
        let before = scout.any_record().await?;
        let addresses = scout.match_pairs(&before, pairs).await?;
        let mut after = before.clone();
        addresses.apply(&mut after);
        check_move(&before, &after)?;

        let mut session = Self::new(transport, client, exclusive)?;
        // The file is there for its logins, and may have the old addresses or the new.
        let listed: Vec<_> = client.file.hosts.iter().map(|it| it.address.clone()).collect();
        for host in &mut session.client.file.hosts {
            let (address, port) = (host.address.clone(), host.address.port());
            let is_it = |old: &HostAddress| *old == address || *old == address.with_port(None);
            let new = pairs
                .iter()
                .find(|(old, _)| is_it(old))
                .map(|(_, new)| new.with_port(new.port().or(port)));
            host.address = new.filter(|new| !listed.contains(new)).unwrap_or(address);
        }
        addresses.apply(session.cached.get_or_insert(before));
        session.new_addresses = addresses;
        session.find_record(&[]).await?;
        // The hosts' record may be newer than the one that the pairs were matched with.
        let copies = session.hosts.values().flatten().filter(|it| it.record == session.record);
        for copy in copies {
            if let Some((unmoved, moved)) = copy.unmoved_record.as_ref().zip(copy.record.as_ref()) {
                check_move(unmoved, moved)?;
            }
        }
        let moved = session.new_addresses.hosts.clone();
        session.reach(moved.iter().map(|it| it.address.clone())).await?;
        let wrong = moved.iter().filter_map(|it| session.check_host(&after, it).err());
        match Vec::from_iter(wrong) {
            wrong if wrong.is_empty() => Ok(session),
            wrong => Err(Error::several("Nothing was changed.", wrong)),
        }
    }

    /// The newest of this machine's copy and those of the hosts that `--via` names.
    async fn any_record(&mut self) -> Result<Record> {
        let via = self.client.via.clone();
        self.asked_a_master = !via.is_empty();
        self.reach(via.clone()).await?;
        let copies = self.newer_record(&via).into_iter().chain(self.cached.clone());
        self.record = copies.max_by_key(|it| it.generation);
        self.record_or_cached()
    }

    /// `record` may be from before an earlier try, or from after it.
    async fn match_pairs(&mut self, record: &Record, pairs: &[Pair]) -> Result<NewAddresses> {
        let (olds, news): (Vec<_>, Vec<_>) = pairs.iter().cloned().unzip();
        if let Some(twice) = repeated(&olds) {
            return Err(Error::input(format!("{twice} is named twice")));
        }
        // Only the hosts can tell an exchange of addresses from one that the record has already.
        let holder = |(old, new): &Pair| {
            let is_exchange = record.host_at(old).is_some() || record.has_api_at(old);
            let stayed =
                || record.host_at(old).filter(|_| record.has_api_at(new) && news.contains(old));
            record.host_at(new).filter(|_| is_exchange).or_else(stayed)
        };
        self.reach(pairs.iter().filter_map(holder).map(|it| it.address.clone())).await?;
        let is_there = join_all(pairs.iter().map(async |pair| match holder(pair) {
            Some(member) => self.finds_as_recorded(record, member).await,
            None => false,
        }));
        let mut addresses = NewAddresses::default();
        for ((old, new), is_there) in pairs.iter().zip(is_there.await) {
            let is_taken = is_there && record.host_at(old) != record.host_at(new);
            if is_taken && !news.contains(old) {
                return Err(Error::input(format!("{new} is another host of the cluster")));
            }
            let is_known = (!is_taken && addresses.add(record, old, new)?)
                || addresses.add(record, new, new)?;
            if !is_known {
                let hosts = record.members.iter().map(|it| record.describe(&it.address));
                return Err(Error::input(format!("cluster {} has nothing at {old}", record.name))
                    .with_help(format!(
                        "its hosts are {}; if this machine's record is outdated, add --via with a control-plane host's new address",
                        Vec::from_iter(hosts).join(", ")
                    )));
            }
        }
        Ok(addresses)
    }

    async fn finds_as_recorded(&self, record: &Record, member: &Member) -> bool {
        let Ok(host) = self.member_host(record, &member.address) else { return false };
        let Some(node) = &member.node else { return true };
        let facts = Facts::gather(host, &record.paths(), &Requirements::default()).await;
        self.other_node(&member.address, member).is_none()
            && facts.is_ok_and(|facts| facts.has_address(node.ip))
    }

    /// The Node that the host at `address` is set up as, if that is not `member`'s. Hosts that
    /// were cloned from one disk image may have the same key.
    fn other_node(&self, address: &HostAddress, member: &Member) -> Option<&str> {
        let (found, wanted) = (self.reached(address)?.node.as_ref()?, member.node.as_ref()?);
        (found.name != wanted.name).then_some(&*found.name)
    }

    fn check_host(&self, record: &Record, moved: &MovedHost) -> Result<()> {
        let MovedHost { member, address, .. } = moved;
        let name_of = |it: &Member| match &it.node {
            Some(node) => node.name.to_string(),
            None => it.address.to_string(),
        };
        let mixed_up = |other: &str| {
            Error::input(format!("{address} is {other}, not {}", name_of(member)))
                .with_help("correct the pairs of old and new addresses")
        };
        if let Err(error) = self.host(address) {
            let text = [error.causes(), &[error.message().into()]].concat().concat();
            let shown = record.members.iter().find(|it| {
                it.host_key != member.host_key
                    && it.host_key.as_ref().is_some_and(|key| text.contains(key))
            });
            return Err(shown.map_or(unreachable(address, &error), |it| mixed_up(&name_of(it))));
        }
        self.member_host(record, address).map_err(|error| {
            error.context(format!("cannot readdress {address}")).with_help(
                "if it was reinstalled, leave it out; then `sealift delete` its old address, and join it",
            )
        })?;
        self.other_node(address, member).map_or(Ok(()), |other| Err(mixed_up(other)))
    }
}

fn repeated<T: Ord>(items: &[T]) -> Option<&T> {
    let mut seen = BTreeSet::new();
    items.iter().find(|item| !seen.insert(*item))
}

fn check_move(before: &Record, after: &Record) -> Result<()> {
    let ips = |record: &Record, masters_only: bool| {
        let members = record.members.iter().filter(|it| it.is_master() || !masters_only);
        Vec::from_iter(members.filter_map(|it| Some(it.node.as_ref()?.ip)))
    };
    let addresses = Vec::from_iter(after.members.iter().map(|it| &it.address));
    let twice = repeated(&addresses).map(ToString::to_string);
    if let Some(twice) = twice.or(repeated(&ips(after, false)).map(ToString::to_string)) {
        return Err(Error::input(format!("two hosts would have the address {twice}"))
            .with_help("give a pair for the host that had it too"));
    }
    if let Some(kubernetes) = after.kubernetes.as_ref().filter(|_| after.is_readdressing()) {
        let made_by = match kubernetes {
            it if it.distribution.parse().ok() == Some(Installer::Rke2) => Some("runs RKE2"),
            it if it.adoption.is_some() => Some("was adopted"),
            it if it.legacy_base.is_some() => Some("has a sealer or sealos base image"),
            _ => None,
        };
        if let Some(made_by) = made_by {
            return Err(Error::input(format!(
                "cluster {} {made_by}, and `readdress` supports only sealift's own kubeadm installs",
                after.name
            ))
            .with_help("give the hosts their old addresses, or restore a backup on new hosts"));
        }
    }
    let moves_again = before.masters().any(|it| it.readdressing.is_some())
        && ips(before, true) != ips(after, true);
    if moves_again && (before.has_reused_peer_address() || after.has_reused_peer_address()) {
        return Err(Error::input(
            "an earlier `readdress` has not finished, and etcd could now mistake one control-plane host for another",
        )
        .with_help("give the hosts the addresses of that command, and finish it with `sealift apply`"));
    }
    Ok(())
}
