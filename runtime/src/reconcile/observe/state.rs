//! What was seen of the hosts, the API and the applications.

use std::collections::BTreeMap;

use sealift_image::description::Launch;
use sealift_image::{Reference, Result, TreePath};
use sealift_transfer::HostAddress;
use semver::Version;
use tracing::debug;

use crate::apps::host_workloads::HostWorkload;
use crate::distribution::maintenance::Mismatch;
use crate::host::certificates::Certificate;
use crate::host::facts::Facts;
use crate::host::finding::Finding;
use crate::host::firewall::Firewall;
use crate::host::packages::Packages;
use crate::host::profile::Installer;
use crate::kube::etcd::EtcdMember;
use crate::kube::health::Health;
use crate::kube::node::Node;
use crate::kube::pod::Pod;
use crate::release::render::RenderedFiles;
use crate::spec::host::Role;
use crate::state::components::{Cause, Component, ComponentDigests};
use crate::state::imports;
use crate::state::member::Member;
use crate::state::paths::{JOINED, RECEIPT, RECORD};
use crate::state::receipt::Receipt;
use crate::state::record::Record;
use crate::state::revision::Revision;
use crate::state::upgrade::WayBack;

/// All that the planner knows.
#[derive(Debug, Clone, Default)]
pub(crate) struct ObservedState {
    pub(crate) hosts: BTreeMap<HostAddress, Result<ObservedHost>>,
    /// `None` where there is no cluster to ask yet.
    pub(crate) api: Option<Result<ObservedApi>>,
    /// Each image's launch list, in order.
    pub(crate) launches: Vec<ObservedLaunch>,
    pub(crate) findings: Vec<Finding>,
}

#[derive(Debug, Clone, Default)]
pub(crate) struct ObservedHost {
    pub(crate) facts: Facts,
    pub(crate) receipt: Option<Receipt>,
    /// State files that `apply` writes again.
    pub(crate) damage: Vec<Damage>,
    /// Of its copy of the record.
    pub(crate) generation: Option<u64>,
    /// Whether that copy is yet to get the addresses that `readdress` was given.
    pub(crate) has_old_addresses: bool,
    /// Slots whose current release is not the wanted one, with the size of that.
    pub(crate) stale_slots: BTreeMap<String, u64>,
    /// Files of a wanted release that are no longer as delivered, by slot.
    pub(crate) changed_files: BTreeMap<String, Vec<TreePath>>,
    /// Files to render for it, by slot.
    pub(crate) rendered: BTreeMap<String, RenderedFiles>,
    /// Whether a runtime or registry that is not sealift's lacks bundled images.
    pub(crate) lacks_images: bool,
    /// Static pods and services to put in place, and the names of those to take away.
    pub(crate) stale_workloads: Vec<HostWorkload>,
    pub(crate) unwanted_workloads: Vec<String>,
    pub(crate) certificates: Vec<Certificate>,
    /// How its files and services differ from the wanted set-up.
    pub(crate) differences: Vec<String>,
    pub(crate) packages: Packages,
    /// Those of its firewalls that have other rules than the cluster needs.
    pub(crate) stale_firewalls: Vec<Firewall>,
    /// How its running components differ from the desired ones.
    pub(crate) mismatches: Vec<Mismatch>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Damage {
    Receipt,
    Record,
    JoinedMarker,
}

impl Damage {
    pub(crate) fn path(self) -> &'static str {
        match self {
            Self::Receipt => RECEIPT,
            Self::Record => RECORD,
            Self::JoinedMarker => JOINED,
        }
    }
}

#[derive(Debug, Clone)]
pub(crate) struct ObservedApi {
    /// The control-plane host that answered.
    pub(crate) via: HostAddress,
    pub(crate) nodes: BTreeMap<String, Node>,
    /// `None` if it is outside the cluster, or if only workers come or go.
    pub(crate) etcd: Option<Vec<EtcdMember>>,
    /// The version of each control-plane host's own API server, of those in the scope.
    pub(crate) servers: BTreeMap<HostAddress, Result<Version>>,
    /// The last revision of the record that the cluster was told of.
    pub(crate) revision: Option<Revision>,
    /// Looked at only if some host may be drained.
    pub(crate) pods: Vec<Pod>,
    /// Why pods of kube-proxy or DNS cannot start.
    pub(crate) failing_pods: Vec<String>,
}

#[derive(Debug, Clone)]
pub(crate) struct ObservedLaunch {
    pub(crate) slot: String,
    pub(crate) index: usize,
    pub(crate) item: Launch,
    pub(crate) is_network: bool,
    /// `None` until it has been launched with today's image and env.
    pub(crate) health: Option<Health>,
}

impl ObservedState {
    pub(crate) fn host(&self, address: &HostAddress) -> Option<&ObservedHost> {
        self.hosts.get(address)?.as_ref().ok()
    }

    /// The reasons behind a plan.
    pub(crate) fn log(&self) {
        for (address, host) in &self.hosts {
            match host {
                Err(error) => debug!(host = %address, %error, "cannot observe"),
                Ok(host) => debug!(
                    host = %address,
                    claimed = host.receipt.is_some(),
                    joined = host.facts.joined,
                    mid_upgrade = host.facts.mid_upgrade,
                    marked = host.facts.marked.as_ref().map(ToString::to_string),
                    stale_releases = ?host.stale_slots.keys(),
                    changed_files = host.changed_files.values().flatten().count(),
                    stale_rendered = ?host.rendered.keys(),
                    lacks_packages = host.lacks_packages(),
                    differences = ?host.differences,
                    damage = ?host.damage,
                    mismatches = ?host.mismatches,
                    "observed"
                ),
            }
        }
        for (name, node) in self.api().into_iter().flat_map(|api| &api.nodes) {
            debug!(
                node = name,
                ready = node.is_ready(),
                kubelet = node.status.node_info.kubelet_version,
                "observed"
            );
        }
    }

    pub(crate) fn api(&self) -> Option<&ObservedApi> {
        self.api.as_ref()?.as_ref().ok()
    }

    pub(crate) fn node(&self, member: &Member) -> Option<&Node> {
        self.api()?.nodes.get(&*member.node.as_ref()?.name)
    }

    /// Whether the API answers, and no member of etcd is known to be down.
    pub(crate) fn is_etcd_whole(&self) -> bool {
        self.api().is_some_and(|api| api.etcd.iter().flatten().all(|it| it.healthy))
    }

    /// The etcd member of a control-plane host.
    pub(crate) fn etcd(&self, member: &Member) -> Option<&EtcdMember> {
        let ip = member.node.as_ref()?.ip;
        self.api()?.etcd.as_ref()?.iter().find(|listed| listed.ip == Some(ip))
    }

    /// The newer of what a host's etcd reports and what its manifest would start.
    pub(crate) fn etcd_version(&self, member: &Member) -> Option<Version> {
        let reported = self.etcd(member).and_then(|it| it.version.clone());
        reported.max(self.host(&member.address).and_then(|host| host.facts.version_of("etcd")))
    }

    /// The same for its API server.
    pub(crate) fn api_version(&self, member: &Member) -> Option<Version> {
        let reported = self.api().and_then(|api| api.servers.get(&member.address)?.clone().ok());
        reported.max(
            self.host(&member.address).and_then(|host| host.facts.version_of("kube-apiserver")),
        )
    }

    pub(crate) fn has_control_plane(&self, record: &Record) -> bool {
        record.masters().any(|master| self.joined(record, &master.address))
    }

    /// Whether the host carries this cluster's ID and finished joining it.
    pub(crate) fn joined(&self, record: &Record, address: &HostAddress) -> bool {
        self.host(address).is_some_and(|host| host.belongs_to(record) && host.facts.joined)
    }
}

impl ObservedHost {
    /// The components that it must restart to be as `record` wants. What runs decides. Its markers
    /// add what no version shows: another build, other settings, and an interrupted attempt.
    pub(crate) fn outdated(&self, record: &Record, role: Role) -> BTreeMap<Component, Cause> {
        let Some(kubernetes) = &record.kubernetes else { return BTreeMap::new() };
        let Facts { marked, targets, mid_upgrade, .. } = &self.facts;
        let unknown = (*mid_upgrade && targets.is_empty()).then(ComponentDigests::unknown);
        let hints = marked.iter().chain(targets).chain(&unknown);
        let hinted = hints.flat_map(|has| kubernetes.components.differing(has, role));
        let mut all: Vec<_> =
            hinted.chain(self.mismatches.iter().map(|it| (it.component, it.cause))).collect();
        // Only its own scripts can install a legacy base. RKE2 restarts as one.
        all.retain(|(_, cause)| *cause == Cause::Settings || kubernetes.legacy_base.is_none());
        if kubernetes.distribution.parse().ok() == Some(Installer::Rke2) {
            all.iter_mut().for_each(|(component, _)| *component = Component::Kubelet);
        }
        // Of two causes, the greater stays.
        all.sort();
        all.into_iter().collect()
    }

    /// Whether an unfinished upgrade may have let a new etcd rewrite its data. Where etcd has no
    /// manifest of its own, only the record can say.
    pub(crate) fn may_have_new_data(&self, record: &Record) -> bool {
        let is_rke2 = record
            .kubernetes
            .as_ref()
            .is_some_and(|it| it.distribution.parse().ok() == Some(Installer::Rke2));
        let is_committed =
            record.unfinished_upgrade().is_some_and(|it| it.phase.way_back() == WayBack::Snapshot);
        self.facts.has_crossed_etcd() || (is_rke2 && is_committed)
    }

    /// Imported images that its mirror does not have, and that this machine cannot send.
    pub(crate) fn lacking_imports<'a>(
        &'a self,
        record: &'a Record,
        role: Role,
    ) -> impl Iterator<Item = &'a Reference> {
        record.imports.keys().filter(move |name| {
            let slot = imports::slot(name);
            record.serves_images(role)
                && !self.facts.releases.contains_key(&slot)
                && !self.stale_slots.contains_key(&slot)
        })
    }

    pub(crate) fn lacks_packages(&self) -> bool {
        matches!(self.packages, Packages::Lacking(_))
    }

    pub(crate) fn belongs_to(&self, record: &Record) -> bool {
        self.receipt.as_ref().is_some_and(|receipt| receipt.id == record.id)
    }
}
