//! The simulated hosts, and what kubelets, etcd and the API do by themselves.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use sealift_image::{Digest, Error, Result};
use sealift_transfer::HostAddress;
use semver::Version;

use super::images::BROKEN_KUBELET;
use super::settings::{API_SERVER, BAD, Config, ETCD, Process};
use crate::kube::etcd::{interim_peer_url, peer_url};
use crate::spec::host::Role;

/// A host's number. Those below [`MASTERS`] are only ever named as control-plane hosts.
pub(super) type HostId = usize;
pub(super) const MASTERS: usize = 4;
pub(super) const HOSTS: usize = 7;

pub(super) const CONTROL_PLANE: [&str; 3] =
    [API_SERVER, "kube-controller-manager", "kube-scheduler"];

/// On the subnet that all hosts start on.
pub(super) fn address(host: HostId) -> HostAddress {
    address_on(0, host)
}

pub(super) fn address_on(subnet: u8, host: HostId) -> HostAddress {
    format!("10.0.{subnet}.1{host}").parse().unwrap()
}

pub(super) fn subnet_in(text: &str) -> u8 {
    text.split('.').nth(2).unwrap().parse().unwrap()
}

/// From an address, a URL or a Node's name, each of which has the number last.
pub(super) fn host_in(text: &str) -> HostId {
    let text = text.trim_end_matches(":6443");
    text[text.len() - 1..].parse().unwrap()
}

pub(super) fn role(host: HostId) -> Role {
    if host < MASTERS { Role::Master } else { Role::Node }
}

#[derive(Debug, Clone)]
pub(super) struct World {
    pub(super) hosts: [Machine; HOSTS],
    /// Every etcd cluster that was ever started. An install and a restore each make one.
    pub(super) etcds: Vec<Etcd>,
    /// The content of every snapshot that was ever taken.
    pub(super) snapshots: Vec<Snapshot>,
    pub(super) violations: Vec<String>,
    /// Set while a command runs whose purpose is to drop the cluster's data.
    pub(super) may_drop_data: bool,
    /// Set while half of the control-plane hosts or more take new addresses, and so may all restart at once.
    pub(super) may_pause: bool,
    /// Set from when a host goes down until the next step begins, as no check can be that fresh.
    pub(super) is_surprised: bool,
    /// The hosts that must work before the running command wipes any.
    pub(super) replacements: Vec<HostId>,
    /// Those of them that were away when it began.
    pub(super) absent: Vec<HostId>,
    serial: u64,
}

#[derive(Debug, Clone, Default)]
pub(super) struct Machine {
    pub(super) is_off: bool,
    /// It runs, but SSH does not get through.
    pub(super) is_cut_off: bool,
    pub(super) has_cgroup_v1: bool,
    pub(super) subnet: u8,
    /// The one that its manifests and its kubelet have.
    pub(super) configured_subnet: u8,
    /// Whether its etcd has the interim URL, and whether the relay is there for it.
    pub(super) is_interim: bool,
    pub(super) has_relay: bool,
    pub(super) receipt: Option<Arc<str>>,
    pub(super) record: Option<Arc<str>>,
    /// The components that its marker names.
    pub(super) joined: Option<String>,
    pub(super) marks: BTreeSet<&'static str>,
    pub(super) slots: BTreeMap<String, Slot>,
    pub(super) files: Files,
    pub(super) undo: Option<Undo>,
    /// By the directory's name: the index of the content, and the record in it.
    pub(super) snapshots: BTreeMap<String, (usize, Arc<str>)>,
    pub(super) enabled: BTreeSet<String>,
    pub(super) started: BTreeSet<String>,
    /// The certificate authority that it trusts.
    pub(super) authority: Option<u64>,
    /// The etcd cluster whose data it has, and its ID there.
    pub(super) etcd_data: Option<(usize, u64)>,
    pub(super) kubelet: Option<Kubelet>,
    pub(super) pods: BTreeMap<&'static str, Process>,
}

/// What an upgrade backs up.
#[derive(Debug, Clone, Default)]
pub(super) struct Files {
    /// Each with its digest and mode.
    pub(super) managed: BTreeMap<String, (Digest, u32)>,
    pub(super) manifests: BTreeMap<&'static str, Process>,
    /// Has the kubelet's setting, if any.
    pub(super) kubelet_config: Option<Option<String>>,
}

#[derive(Debug, Clone)]
pub(super) struct Undo {
    pub(super) start: String,
    pub(super) targets: Vec<String>,
    pub(super) files: Files,
    pub(super) joined: Option<String>,
}

/// Releases that no link of a slot names are collected.
#[derive(Debug, Clone, Default)]
pub(super) struct Slot {
    pub(super) current: Option<Release>,
    pub(super) previous: Option<Release>,
    pub(super) staged: Option<Release>,
}

/// Its digest, and the version of its binaries.
pub(super) type Release = (Digest, Option<Version>);

#[derive(Debug, Clone)]
pub(super) struct Kubelet {
    pub(super) process: Process,
    /// It makes its Node once for each start.
    has_registered: bool,
}

#[derive(Debug, Clone)]
pub(super) struct Etcd {
    pub(super) members: BTreeMap<u64, EtcdMember>,
    /// The minor version of its data, which rises once all members run the next.
    pub(super) format: u64,
    /// From the end of `kubeadm init` until a restore or a `delete --all` begins on it.
    pub(super) is_precious: bool,
    pub(super) data: Data,
}

#[derive(Debug, Clone, Copy)]
pub(super) struct EtcdMember {
    pub(super) host: HostId,
    pub(super) votes: bool,
    /// That of its peer URL.
    pub(super) subnet: u8,
    pub(super) is_interim: bool,
}

#[derive(Debug, Clone)]
pub(super) struct Snapshot {
    pub(super) format: u64,
    pub(super) data: Data,
}

/// The objects of a cluster.
#[derive(Debug, Clone)]
pub(super) struct Data {
    pub(super) authority: u64,
    pub(super) nodes: BTreeMap<HostId, Node>,
    pub(super) revision: Option<String>,
    pub(super) config: Config,
    pub(super) proxy: Option<Process>,
    /// The version that was last launched.
    pub(super) application: Option<String>,
    /// When users last changed it.
    pub(super) written: u64,
}

#[derive(Debug, Clone)]
pub(super) struct Node {
    pub(super) uid: u64,
    pub(super) subnet: u8,
    pub(super) is_ready: bool,
    pub(super) heartbeat: u64,
    pub(super) kubelet: Version,
    pub(super) is_labelled: bool,
    pub(super) cordon: Option<Cordon>,
    /// Whether it has sealift's annotation.
    pub(super) is_annotated: bool,
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub(super) enum Cordon {
    Sealift,
    Administrator,
}

impl EtcdMember {
    pub(super) fn new(host: HostId, votes: bool) -> Self {
        Self { host, votes, subnet: 0, is_interim: false }
    }

    pub(super) fn peer_url(&self) -> String {
        let ip = address_on(self.subnet, self.host).ip().unwrap();
        if self.is_interim { interim_peer_url(ip) } else { peer_url(ip) }
    }
}

impl Machine {
    pub(super) fn version(&self) -> Option<&Version> {
        self.slots.get("base")?.current.as_ref()?.1.as_ref()
    }

    pub(super) fn restart_kubelet(&mut self) {
        self.started.insert("kubelet".into());
        self.kubelet = None;
    }

    pub(super) fn stop_kubelet(&mut self) {
        self.started.remove("kubelet");
        self.kubelet = None;
    }

    fn runs(&self, pod: &str) -> bool {
        self.pods.get(pod).is_some_and(Process::works) && self.subnet == self.configured_subnet
    }
}

impl World {
    pub(super) fn new() -> Self {
        let (hosts, etcds, snapshots, violations, replacements, absent) = Default::default();
        let (may_drop_data, is_surprised, serial) = (false, false, 0);
        Self {
            hosts,
            etcds,
            snapshots,
            violations,
            may_drop_data,
            may_pause: false,
            is_surprised,
            replacements,
            absent,
            serial,
        }
    }

    pub(super) fn next_id(&mut self) -> u64 {
        self.serial += 1;
        self.serial
    }

    /// The etcd cluster in which the host's member runs.
    pub(super) fn etcd_on(&self, host: HostId) -> Option<usize> {
        let machine = &self.hosts[host];
        let (etcd, id) = machine.etcd_data.filter(|_| machine.runs(ETCD))?;
        self.etcds[etcd].members.contains_key(&id).then_some(etcd)
    }

    pub(super) fn is_up(&self, etcd: usize, id: u64) -> bool {
        let members = &self.etcds[etcd].members;
        let machine = &self.hosts[members[&id].host];
        let is_found =
            members[&id].subnet == machine.subnet || machine.has_relay || members.len() == 1;
        machine.etcd_data == Some((etcd, id)) && machine.runs(ETCD) && is_found
    }

    fn voters(&self, etcd: usize) -> impl Iterator<Item = u64> {
        self.etcds[etcd].members.iter().filter(|(_, it)| it.votes).map(|(id, _)| *id)
    }

    pub(super) fn has_quorum(&self, etcd: usize) -> bool {
        self.voters(etcd).filter(|id| self.is_up(etcd, *id)).count() * 2 > self.voters(etcd).count()
    }

    /// Whether it would have quorum with every host on.
    pub(super) fn has_enough_disks(&self, etcd: usize) -> bool {
        let has_data =
            |id: &u64| self.hosts[self.etcds[etcd].members[id].host].etcd_data == Some((etcd, *id));
        self.voters(etcd).filter(has_data).count() * 2 > self.voters(etcd).count()
    }

    /// The etcd cluster behind the host's own API server, if that answers.
    pub(super) fn server_on(&self, host: HostId) -> Option<usize> {
        let etcd = self.etcd_on(host).filter(|_| self.hosts[host].runs(API_SERVER))?;
        self.has_quorum(etcd).then_some(etcd)
    }

    /// The same for a client on the host, whose proxy tries every API server.
    pub(super) fn api_from(&self, host: HostId) -> Result<usize> {
        let trusts =
            |etcd: &usize| Some(self.etcds[*etcd].data.authority) == self.hosts[host].authority;
        let mut servers = [host].into_iter().chain(0..MASTERS).filter_map(|it| self.server_on(it));
        servers
            .find(trusts)
            .ok_or_else(|| Error::failed("the connection to the server was refused"))
    }

    pub(super) fn data_from(&mut self, host: HostId) -> Result<&mut Data> {
        let etcd = self.api_from(host)?;
        Ok(&mut self.etcds[etcd].data)
    }

    pub(super) fn power_off(&mut self, host: HostId) {
        let machine = &mut self.hosts[host];
        (machine.is_off, machine.kubelet, self.is_surprised) = (true, None, true);
        machine.has_relay = false;
        machine.pods.clear();
        machine.started.clear();
    }

    pub(super) fn power_on(&mut self, host: HostId) {
        let machine = &mut self.hosts[host];
        if std::mem::take(&mut machine.is_off) {
            machine.started.clone_from(&machine.enabled);
        }
        self.settle();
    }

    /// Stops a pod by sealift's doing. One or two etcd members have none to spare, and must pause.
    pub(super) fn stop_pod(&mut self, host: HostId, pod: &str) {
        let etcd = self.etcd_on(host).filter(|etcd| self.has_quorum(*etcd));
        self.hosts[host].pods.remove(pod);
        if let Some(etcd) = etcd.filter(|etcd| !self.has_quorum(*etcd)) {
            self.etcds[etcd].is_precious &= !self.may_drop_data;
            if self.etcds[etcd].is_precious
                && self.voters(etcd).count() > 2
                && !self.is_surprised
                && !self.may_pause
            {
                self.violations.push(format!("stopping etcd on host {host} gave up quorum"));
            }
        }
    }

    pub(super) fn delete_etcd_data(&mut self, host: HostId) {
        let etcd = self.hosts[host].etcd_data.filter(|(etcd, _)| self.has_enough_disks(*etcd));
        self.hosts[host].etcd_data = None;
        if let Some((etcd, _)) = etcd {
            self.etcds[etcd].is_precious &= !self.may_drop_data;
            if self.etcds[etcd].is_precious && !self.has_enough_disks(etcd) {
                self.violations.push(format!("clearing host {host} gave up quorum for good"));
            }
        }
    }

    /// Lets systemd, the kubelets and etcd react to a change.
    pub(super) fn settle(&mut self) {
        (0..HOSTS).for_each(|host| self.run_kubelet(host));
        for etcd in 0..self.etcds.len() {
            let minor = |(id, member): (&u64, &EtcdMember)| match self.is_up(etcd, *id) {
                true => self.hosts[member.host].pods[ETCD].version.minor,
                false => 0,
            };
            let lowest = self.etcds[etcd].members.iter().map(minor).min().unwrap_or(0);
            self.etcds[etcd].format = self.etcds[etcd].format.max(lowest);
        }
        (0..HOSTS).for_each(|host| self.report_node(host));
    }

    fn run_kubelet(&mut self, host: HostId) {
        let machine = &mut self.hosts[host];
        if machine.kubelet.is_none() && machine.started.contains("kubelet") {
            let found = machine.version().cloned().zip(machine.files.kubelet_config.clone());
            machine.kubelet = found
                .filter(|(it, setting)| {
                    it.patch != BROKEN_KUBELET && setting.as_deref() != Some(BAD)
                })
                .map(|(version, setting)| Kubelet {
                    process: Process { version, setting },
                    has_registered: false,
                });
        }
        if machine.kubelet.is_none() || machine.pods == machine.files.manifests {
            return;
        }
        for pod in [ETCD].into_iter().chain(CONTROL_PLANE) {
            let wanted = self.hosts[host].files.manifests.get(pod).cloned();
            if wanted.as_ref() == self.hosts[host].pods.get(pod) {
                continue;
            }
            self.stop_pod(host, pod);
            if let (Some(wanted), Some((etcd, id)), ETCD) =
                (&wanted, self.hosts[host].etcd_data, pod)
                && self.etcds[etcd].members.contains_key(&id)
                && wanted.version.minor < self.etcds[etcd].format
            {
                let (version, format) = (&wanted.version, self.etcds[etcd].format);
                self.violations
                    .push(format!("etcd {version} started on data of 3.{format} on host {host}"));
            }
            self.hosts[host].pods.extend(wanted.map(|it| (pod, it)));
        }
    }

    fn report_node(&mut self, host: HostId) {
        let Some(version) = self.hosts[host].kubelet.as_ref().map(|it| it.process.version.clone())
        else {
            return;
        };
        let (Ok(etcd), now) = (self.api_from(host), self.next_id()) else { return };
        let subnet = self.hosts[host].configured_subnet;
        let nodes = &mut self.etcds[etcd].data.nodes;
        let kubelet = self.hosts[host].kubelet.as_mut().unwrap();
        if !std::mem::replace(&mut kubelet.has_registered, true) {
            nodes.entry(host).or_insert_with(|| Node {
                uid: now,
                subnet,
                is_ready: true,
                heartbeat: now,
                kubelet: version.clone(),
                is_labelled: false,
                cordon: None,
                is_annotated: false,
            });
        }
        if let Some(node) = nodes.get_mut(&host) {
            (node.is_ready, node.heartbeat, node.kubelet) = (true, now, version);
            node.subnet = subnet;
        }
    }

    /// Users change objects, where the API answers.
    pub(super) fn write_objects(&mut self) {
        let (now, served) =
            (self.next_id(), Vec::from_iter((0..MASTERS).filter_map(|host| self.server_on(host))));
        served.into_iter().for_each(|etcd| self.etcds[etcd].data.written = now);
    }

    /// A Node whose kubelet has stopped stays Ready until a minute has passed.
    pub(super) fn pass_a_minute(&mut self) {
        let served: Vec<usize> = (0..MASTERS).filter_map(|host| self.server_on(host)).collect();
        for etcd in served {
            self.etcds[etcd].data.nodes.values_mut().for_each(|node| node.is_ready = false);
        }
        self.settle();
    }
}
