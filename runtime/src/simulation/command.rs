//! The commands of a history, and how one is chosen.

use fastrand::Rng;
use semver::Version;

use super::images::{APPLICATION, BROKEN, GOOD, Images};
use super::settings::{BAD, Values};
use super::world::{HOSTS, HostId, MASTERS, address, address_on, role};
use crate::reconcile::change::{Change, Install, Snapshot};
use crate::session::backup_file::Backup;
use crate::spec::cluster::{Cluster, Settings};
use crate::spec::host::HostSpec;
use crate::state::paths::BEFORE_UPGRADE;

#[derive(Debug, Clone, PartialEq)]
pub(super) enum Command {
    Run(Version, Vec<HostId>),
    RunApplication(usize),
    Uninstall,
    Apply,
    /// With a Clusterfile of these hosts and settings, and `--remove-hosts`.
    ApplyFile(Vec<HostId>, Values),
    /// The same without that flag, so that hosts which it leaves out stay.
    ApplyPart(Vec<HostId>, Values),
    UseRecordOf(HostId),
    Join(HostId),
    Delete(HostId),
    /// The same, on another subnet.
    DeleteAt(u8, HostId),
    DeleteAll,
    /// With `--batch`.
    Upgrade(Vec<Version>, usize),
    Rollback,
    Backup,
    RestoreFile,
    RestoreSnapshot,
    RenewCertificates,
    /// Each a host, its old subnet and its new one.
    Readdress(Vec<(HostId, u8, u8)>),
    Status,
}

/// What the operator believes of the cluster.
pub(super) struct Belief {
    pub(super) hosts: Vec<HostId>,
    pub(super) version: Version,
    pub(super) values: Values,
    pub(super) is_installed: bool,
    pub(super) has_backup: bool,
    pub(super) has_application: bool,
    /// Whether there is anything to roll back.
    pub(super) has_previous: bool,
}

impl Command {
    /// Mostly one that makes sense, and now and then one that does not.
    pub(super) fn choose(rng: &mut Rng, belief: &Belief) -> Self {
        let any_host = rng.usize(..HOSTS);
        let member = rng.choice(belief.hosts.iter().copied()).unwrap_or(any_host);
        let other = rng
            .choice(Vec::from_iter((0..HOSTS).filter(|it| !belief.hosts.contains(it))))
            .unwrap_or(any_host);
        if belief.has_previous && rng.u8(..3) == 0 {
            return Self::Rollback;
        } else if belief.has_backup && rng.u8(..3) == 0 {
            return Self::RestoreFile;
        } else if belief.has_application && rng.bool() {
            return rng
                .choice([Self::Uninstall, Self::RunApplication(0), Self::RunApplication(1)])
                .unwrap();
        }
        match rng.u8(..100) {
            0..26 => Self::Upgrade(path(rng, &belief.version), rng.usize(1..=2)),
            26..28 => Self::Rollback,
            28..34 => Self::Apply,
            34..37 => {
                let hosts = belief.hosts.iter().copied().filter(|it| *it != member);
                Self::ApplyPart(hosts.collect(), other_values(rng, &belief.values))
            }
            37..50 => Self::ApplyFile(belief.hosts.clone(), other_values(rng, &belief.values)),
            50..58 => {
                let mut hosts = belief.hosts.clone();
                hosts.retain(|it| *it != member);
                hosts.push(other);
                Self::ApplyFile(hosts, belief.values.clone())
            }
            58..64 => Self::Join(other),
            64..70 => Self::Delete(member),
            70..82 => Self::Backup,
            82..86 => Self::RestoreSnapshot,
            86..89 => Self::RenewCertificates,

            89..93 => Self::RunApplication(0),
            93 | 94 => Self::UseRecordOf(member % MASTERS),
            95 => Self::DeleteAll,
            96 => Self::Run(belief.version.clone(), belief.hosts.clone()),
            _ => Self::Status,
        }
    }

    /// What the command line makes of it. `None` if it is no change.
    pub(super) fn change(&self, images: &Images, backup: Option<&Backup>) -> Option<Change> {
        let spec = |host: &HostId| HostSpec::new(address(*host), role(*host));
        let cluster = |hosts: &[HostId]| Cluster {
            hosts: hosts.iter().map(spec).collect(),
            ..Cluster::default()
        };
        let bases =
            |versions: &[Version]| versions.iter().map(|it| images.bases[it].clone()).collect();
        let install = |install| Change::Install(Box::new(install));
        Some(match self {
            Self::Run(version, hosts) => install(Install {
                images: bases(std::slice::from_ref(version)),
                cluster: cluster(hosts),
                ..Install::default()
            }),
            Self::RunApplication(version) => install(Install {
                images: vec![images.applications[*version].clone()],
                ..Install::default()
            }),
            Self::Uninstall => Change::Uninstall(vec![APPLICATION.into()]),
            Self::Apply => install(Install::default()),
            Self::ApplyFile(hosts, values) | Self::ApplyPart(hosts, values) => {
                let settings = Settings { kubeadm: values.documents(), ..Settings::default() };
                let cluster = Cluster { settings, ..cluster(hosts) };
                install(Install {
                    cluster,
                    complete: true,
                    remove_hosts: matches!(self, Self::ApplyFile(..)),
                    ..Install::default()
                })
            }
            Self::UseRecordOf(host) => Change::UseRecordOf(address(*host)),
            Self::Join(host) => Change::Join(vec![spec(host)]),
            Self::Delete(host) => Change::Remove(vec![address(*host)]),
            Self::DeleteAt(subnet, host) => Change::Remove(vec![address_on(*subnet, *host)]),
            Self::DeleteAll => Change::Destroy((0..HOSTS).map(address).collect()),
            Self::Upgrade(versions, _) => {
                Change::Upgrade(Box::new(Install { images: bases(versions), ..Install::default() }))
            }
            Self::Rollback => Change::Rollback,
            Self::Readdress(moves) => Change::Readdress(
                moves
                    .iter()
                    .map(|&(host, old, new)| (address_on(old, host), address_on(new, host)))
                    .collect(),
            ),
            Self::RestoreFile => {
                Change::Restore(Snapshot::Here(backup.unwrap().clone()), Vec::new())
            }
            Self::RestoreSnapshot => {
                Change::Restore(Snapshot::OnHost(BEFORE_UPGRADE.into()), Vec::new())
            }
            Self::RenewCertificates => Change::Renew(Vec::new()),
            Self::Backup | Self::Status => return None,
        })
    }

    /// Whether its success speaks for every host of the cluster.
    pub(super) fn is_for_all_hosts(&self) -> bool {
        !matches!(
            self,
            Self::Run(..)
                | Self::ApplyPart(..)
                | Self::Join(_)
                | Self::Delete(_)
                | Self::DeleteAt(..)
                | Self::DeleteAll
                | Self::Backup
                | Self::RenewCertificates
        )
    }

    /// Whether the user has chosen to go by something else than the newest record.
    pub(super) fn overrules_record(&self) -> bool {
        matches!(self, Self::UseRecordOf(_) | Self::RestoreFile | Self::DeleteAll)
    }
}

fn path(rng: &mut Rng, from: &Version) -> Vec<Version> {
    let later = Vec::from_iter(GOOD.into_iter().map(|(it, _)| it).filter(|it| it > from));
    let near = later.iter().filter(|it| it.minor <= from.minor + 1).cloned();
    match (rng.u8(..10), rng.choice(Vec::from_iter(near))) {
        (0..6, Some(next)) => vec![next],
        (6, Some(_)) => later,
        (7 | 8, _) => vec![rng.choice(BROKEN).unwrap().0],
        _ => vec![rng.choice(GOOD).unwrap().0],
    }
}

fn other_values(rng: &mut Rng, values: &Values) -> Values {
    let mut values = values.clone();
    for _ in 0..rng.u8(1..=2) {
        let Values { api_server, etcd, kubelet, proxy } = &mut values;
        let value = rng.choice([None, Some("1"), Some("2"), Some("3"), Some(BAD)]).unwrap();
        *rng.choice([api_server, etcd, kubelet, proxy]).unwrap() = value.map(Into::into);
    }
    values
}
