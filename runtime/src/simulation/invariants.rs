//! What must be true of the hosts once a command has succeeded. Quorum and etcd's data are
//! watched by the world itself, at every change.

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

/// No host is wiped before those that are to stay have joined.
pub(super) fn check_replacements(world: &mut World, wiped: HostId) {
    let etcd = etcd_of(world, &world.replacements);
    let works = |host: &&HostId| {
        world.hosts[**host].joined.is_some()
            && etcd.is_some_and(|it| it.data.nodes.contains_key(host))
    };
    let lacking = world.replacements.iter().find(|host| !works(host));
    let violation =
        lacking.map(|host| format!("host {wiped} was wiped before host {host} had joined"));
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
        Command::Delete(host) => {
            check(!hosts.contains(host) && !is_left(host), "the host has stayed");
            check(etcd.is_none_or(|it| !it.data.nodes.contains_key(host)), "its Node has stayed");
            check(
                etcd.is_none_or(|it| it.members.values().all(|it| it.host != *host)),
                "its etcd member has stayed",
            );
        }
        _ => {}
    }
    let spoken_for = match command {
        Command::Run(_, named) => named.clone(),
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
