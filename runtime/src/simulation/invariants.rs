//! What must be true of the hosts once a command has succeeded. Quorum and etcd's data are
//! watched by the world itself, at every change.

use std::collections::BTreeMap;

use semver::Version;

use super::command::Command;
use super::settings::{Config, ETCD, Process, Values};
use super::world::{CONTROL_PLANE, Cordon, Etcd, HOSTS, HostId, MASTERS, World, host_in};
use crate::reconcile::planned::Outcome;
use crate::state::record::Record;

pub(super) fn members(record: &Record) -> Vec<HostId> {
    record.members.iter().map(|it| host_in(it.address.host())).collect()
}

/// The cluster that the record's control-plane hosts are in.
pub(super) fn etcd_of<'a>(world: &'a World, hosts: &[HostId]) -> Option<&'a Etcd> {
    let (etcd, _) = hosts.iter().filter_map(|host| world.hosts[*host].etcd_data).max()?;
    Some(&world.etcds[etcd])
}

/// No host is wiped before those that are to stay have joined and answer.
pub(super) fn check_replacements(world: &mut World, wiped: HostId) {
    let etcd = etcd_of(world, &world.replacements);
    let works = |host: &&HostId| {
        world.hosts[**host].joined.is_some()
            && !world.absent.contains(host)
            && etcd.is_some_and(|it| it.data.nodes.contains_key(host))
    };
    let lacking = world.replacements.iter().find(|host| !works(host));
    let violation = lacking.map(|host| format!("host {wiped} was wiped before host {host} worked"));
    world.violations.extend(violation);
}

/// What is wrong with the claim that `command` has succeeded, and left `record`.
pub(super) fn check_success(
    world: &World,
    command: &Command,
    record: Option<&Record>,
    outcome: &Outcome,
) -> Vec<String> {
    let mut wrong = Vec::new();
    let is_left = |host: &HostId| {
        world.hosts[*host].receipt.is_some()
            && outcome.not_wiped.iter().all(|it| host_in(it.host()) != *host)
    };
    if *command == Command::DeleteAll {
        return (0..HOSTS)
            .filter(is_left)
            .map(|host| format!("host {host} is not wiped"))
            .collect();
    }
    let record = record.unwrap();
    let (hosts, kubernetes) = (members(record), record.kubernetes.as_ref().unwrap());
    let wanted = Config::of_image(&kubernetes.version, Values::of(&record.settings.kubeadm));
    let etcd = etcd_of(world, &hosts);
    let mut check = |holds: bool, what: &str| wrong.extend((!holds).then(|| what.to_owned()));
    match command {
        Command::Run(version, _) => {
            check(*version == wanted.kubernetes, "the record has another version")
        }
        Command::Upgrade(path, _) => {
            check(path.last() == Some(&wanted.kubernetes), "the record has another version")
        }
        Command::ApplyFile(named, values) => {
            check(*values == wanted.values, "the record has other settings");
            check(
                hosts.iter().all(|it| named.contains(it)) && hosts.len() == named.len(),
                "the record has other hosts",
            );
        }
        Command::ApplyPart(_, values) => {
            check(*values == wanted.values, "the record has other settings");
            check(record.previous_settings.is_none(), "the change of settings has not ended");
        }
        Command::Delete(host) | Command::DeleteAt(_, host) => {
            check(!hosts.contains(host) && !is_left(host), "the host has stayed");
            // One that was not wiped registers again when it boots.
            let may_return = world.hosts[*host].receipt.is_some();
            check(
                may_return || etcd.is_none_or(|it| !it.data.nodes.contains_key(host)),
                "its Node has stayed",
            );
            check(
                etcd.is_none_or(|it| it.members.values().all(|it| it.host != *host)),
                "its etcd member has stayed",
            );
        }
        _ => {}
    }
    let spoken_for = match command {
        Command::Run(_, named) | Command::ApplyPart(named, _) => named.clone(),
        Command::Join(host) => vec![*host],
        _ if command.is_for_all_hosts() => hosts,
        _ => return wrong,
    };
    let Some(etcd) = etcd else { return vec!["there is no cluster".into()] };
    for host in spoken_for {
        wrong
            .extend(differences(world, etcd, host, &wanted).map(|it| format!("host {host}: {it}")));
    }
    if command.is_for_all_hosts() {
        let application = record.images.get(1).and_then(|image| image.name.tag());
        let is_other = application.is_some() && application != etcd.data.application.as_deref();
        wrong.extend(is_other.then(|| "another version of the application runs".into()));
        wrong.extend(differs("kube-proxy", etcd.data.proxy.as_ref(), &wanted));
        wrong.extend(
            (etcd.data.config != wanted)
                .then(|| format!("new hosts would get {:?}", etcd.data.config)),
        );
    }
    wrong
}

fn differences(
    world: &World,
    etcd: &Etcd,
    host: HostId,
    wanted: &Config,
) -> impl Iterator<Item = String> {
    let (machine, node) = (&world.hosts[host], etcd.data.nodes.get(&host));
    let mut wrong = Vec::new();
    // It may have gone down after the last look at it.
    if !machine.is_off {
        wrong.extend(differs("kubelet", machine.kubelet.as_ref().map(|it| &it.process), wanted));
        for pod in [ETCD].into_iter().chain(CONTROL_PLANE).filter(|_| host < MASTERS) {
            wrong.extend(differs(pod, machine.pods.get(pod), wanted));
        }
    }
    let votes = etcd.members.values().any(|it| it.host == host && it.votes);
    wrong.extend((host < MASTERS && !votes).then(|| "it has no vote in etcd".into()));
    wrong.extend(node.is_none().then(|| "it has no Node".into()));
    let members = etcd.members.values().filter(|it| it.host == host);
    let mut subnets = members
        .clone()
        .map(|it| it.subnet)
        .chain(node.map(|it| it.subnet))
        .chain([machine.configured_subnet]);
    let is_interim = machine.is_interim || members.clone().any(|it| it.is_interim);
    wrong.extend(
        (is_interim || subnets.any(|it| it != machine.subnet))
            .then(|| "it has an old address".into()),
    );
    let is_cordoned = node.is_some_and(|it| it.cordon == Some(Cordon::Sealift) || it.is_annotated);
    wrong.extend(is_cordoned.then(|| "sealift has left its Node cordoned".into()));
    wrong.into_iter()
}

fn differs(name: &str, running: Option<&Process>, wanted: &Config) -> Option<String> {
    let wanted = wanted.process(name);
    let is_fine = running == Some(&wanted) && (wanted.works() || name == "kubelet");
    (!is_fine).then(|| format!("{name} is {running:?}, and the record wants a working {wanted:?}"))
}

/// The Nodes that an administrator has cordoned: each an etcd cluster, a host and a UID.
pub(super) fn administrators_cordons(world: &World) -> Vec<(usize, HostId, u64)> {
    let nodes = world
        .etcds
        .iter()
        .enumerate()
        .flat_map(|(at, etcd)| etcd.data.nodes.iter().map(move |it| (at, it)));
    let cordoned = nodes.filter(|(_, (_, node))| node.cordon == Some(Cordon::Administrator));
    cordoned.map(|(at, (host, node))| (at, *host, node.uid)).collect()
}

/// Those of `before` stay cordoned for as long as they exist.
pub(super) fn check_cordons(world: &World, before: &[(usize, HostId, u64)]) -> Option<String> {
    let is_lifted = |(etcd, host, uid): &&(usize, HostId, u64)| {
        let node = world.etcds[*etcd].data.nodes.get(host);
        node.is_some_and(|it| it.uid == *uid && it.cordon != Some(Cordon::Administrator))
    };
    before
        .iter()
        .find(is_lifted)
        .map(|(_, host, _)| format!("an administrator's cordon of host {host} was lifted"))
}

/// What the last command that succeeded has left, which no later one may lose by itself.
#[derive(Default)]
pub(super) struct Acknowledged {
    /// The cluster's ID, and the digest of that save of the record.
    save: Option<(String, String)>,
    /// For each version that the whole cluster has run, when its data was last changed under it.
    written: BTreeMap<Version, u64>,
}

impl Acknowledged {
    pub(super) fn take(&mut self, world: &World, command: &Command, record: Option<&Record>) {
        self.save = record.and_then(|it| Some((it.id.clone(), it.history.last()?.clone())));
        if matches!(command, Command::RestoreFile | Command::RestoreSnapshot | Command::DeleteAll) {
            self.written.clear();
        }
        let Some(record) = record.filter(|_| command.is_for_all_hosts()) else { return };
        let written = etcd_of(world, &members(record)).map(|it| it.data.written);
        self.written.extend(written.map(|it| (version(record).clone(), it)));
    }

    /// `before` is the newest record that a host had when the command began.
    pub(super) fn check(
        &self,
        world: &World,
        command: &Command,
        before: Option<&Record>,
        record: &Record,
    ) -> Option<String> {
        let is_lost =
            |(id, digest): &(String, String)| *id == record.id && !record.history.contains(digest);
        if !command.overrules_record() && self.save.as_ref().is_some_and(is_lost) {
            return Some("it went by a record that lacks a change which had succeeded".into());
        }
        let before = before.filter(|it| *command == Command::Rollback && it.id == record.id)?;
        let earlier = before.previous.as_ref().map(|it| &it.record);
        let undid_settings = before.previous_settings.is_some() && before.same_images(record);
        if !undid_settings && !earlier.is_some_and(|it| it.same_images(record)) {
            return Some("the rollback has not returned to the previous images".into());
        }
        let written = etcd_of(world, &members(record))?.data.written;
        (written < *self.written.get(version(record))?)
            .then(|| "the rollback has lost objects from before the upgrade".into())
    }
}

fn version(record: &Record) -> &Version {
    &record.kubernetes.as_ref().unwrap().version
}

/// The copy with the highest generation that any host has.
pub(super) fn newest_record(world: &World) -> Option<Record> {
    let mut copies = Vec::from_iter(world.hosts.iter().filter_map(|it| it.record.as_ref()));
    copies.dedup();
    copies
        .iter()
        .map(|it| Record::parse(it.as_bytes(), "a host's record").unwrap())
        .max_by_key(|it| it.generation)
}
