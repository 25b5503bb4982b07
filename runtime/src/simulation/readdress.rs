//! Hosts that move to another subnet: the end of some histories, and what the agent then does.

use sealift_image::{Error, Result};

use super::command::Command;
use super::history::{Ending, History};
use super::invariants::members;
use super::network::{Fault, Link};
use super::world::{HOSTS, HostId, World, host_in};
use crate::agent::kubeadm::etcd_relay::EtcdRelay;

impl History {
    /// Moves some hosts of a healthy cluster, or all. After a fault they stay, move on or move back.
    pub(super) async fn move_hosts(&mut self) {
        let mut hosts = members(&self.cached(0).unwrap());
        if self.rng.bool() {
            self.rng.shuffle(&mut hosts);
            hosts.truncate(self.rng.usize(1..=hosts.len()));
        }
        let data = |world: &World| world.hosts.each_ref().map(|it| it.etcd_data);
        let before = data(&self.network.state().world);
        let moves = |old, new| hosts.iter().map(|host| (*host, old, new)).collect();
        self.operators[0].via.clear();
        let first = self.switch_subnets(moves(0, 1));
        // After a lost write, the user must choose a copy of the record first.
        let fault =
            Some(self.fault(&hosts)).filter(|it| *it != Fault::LostWrite).unwrap_or(Fault::Kill);
        self.run(0, &first, &[fault]).await;
        for host in 0..HOSTS {
            let world = &mut self.network.state().world;
            world.hosts[host].is_cut_off = false;
            world.power_on(host);
        }
        let second = match self.rng.u8(..4) {
            0 => self.switch_subnets(moves(1, 0)),
            1 => {
                let saved = self
                    .cached(0)
                    .unwrap()
                    .members
                    .iter()
                    .any(|it| it.address.host().starts_with("10.0.1."));
                self.switch_subnets(moves(u8::from(saved), 2))
            }
            _ => first,
        };
        for command in [second, Command::Status] {
            if !matches!(self.run(0, &command, &[]).await, Ending::Succeeded) {
                self.violation.get_or_insert(format!("{command:?} fails with all hosts back"));
            }
        }
        if data(&self.network.state().world) != before {
            self.violation.get_or_insert("an etcd member's data was replaced".into());
        }
    }

    /// Switches the hosts off, and on again elsewhere. Gives the command for that.
    pub(super) fn switch_subnets(&self, moves: Vec<(HostId, u8, u8)>) -> Command {
        let mut state = self.network.state();
        state.note(|| format!("hosts move: {moves:?}"));
        for &(host, _, new) in &moves {
            state.world.power_off(host);
            state.world.hosts[host].subnet = new;
        }
        moves.iter().for_each(|(host, ..)| state.world.power_on(*host));
        Command::Readdress(moves)
    }
}

impl Link {
    pub(super) async fn readdress(&self) -> Result<()> {
        self.change("writing the new addresses", |machine| {
            (machine.configured_subnet, machine.is_interim) = (machine.subnet, false);
            machine.restart_kubelet();
        })
        .await
    }

    pub(super) async fn relay_etcd(&self, relay: &EtcdRelay) -> Result<()> {
        self.change("relaying", |machine| {
            (machine.configured_subnet, machine.is_interim) = (machine.subnet, true);
            machine.has_relay = true;
            machine.restart_kubelet();
        })
        .await?;
        let update = |world: &mut World, is_late: bool| {
            let etcd = world.etcd_on(self.host).filter(|etcd| world.has_quorum(*etcd))?;
            let mut members = world.etcds[etcd].members.values_mut();
            let Some(stale) = members.find(|it| {
                relay.peers.iter().any(|peer| host_in(&peer.name) == it.host)
                    && !(it.is_interim && it.subnet == world.hosts[it.host].subnet)
            }) else {
                return Some(());
            };
            if stale.host == self.host || is_late {
                (stale.subnet, stale.is_interim) = (world.hosts[stale.host].subnet, true);
            }
            None
        };
        let mut result = Err(Error::failed("etcd's members did not take their new addresses"));
        for look in 0..30 {
            if self
                .in_world("updating its URL", |world| Ok(update(world, look > 20)))
                .await?
                .is_some()
            {
                result = Ok(());
                break;
            }
        }
        self.change("ending the relay", |machine| machine.has_relay = false).await.and(result)
    }
}
