//! Looking at the hosts and the API. Nothing here changes either.

pub(super) mod identity;

use std::collections::BTreeMap;

use futures::future::join_all;
use sealift_image::description::Launch;
use sealift_image::{Error, ErrorKind, Result, TreePath};
use sealift_transfer::{HostAddress, Target};
use tracing::debug;

use super::desired::DesiredState;
use crate::apps::host_workloads::{self, HostWorkload};
use crate::distribution::{self, Distribution, NodeHost};
use crate::host::certificates::{self, Certificate};
use crate::host::config::HostConfig;
use crate::host::facts::Facts;
use crate::host::finding::Finding;
use crate::host::packages::{self, Packages};
use crate::kube::etcd::{self, EtcdMember};
use crate::kube::health::{Health, health};
use crate::kube::kubectl::Api;
use crate::kube::node::Node;
use crate::release::image::ClusterImage;
use crate::release::render::RenderedFiles;
use crate::session::connections::{Reached, Session};
use crate::spec::host::{HostSpec, Role};
use crate::state::components::ComponentDigests;
use crate::state::paths::{BASE_SLOT, JOINED, RECEIPT, RECORD};
use crate::state::receipt::Receipt;
use crate::state::record::{Member, Record};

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
    /// Looked at only where a control-plane host comes or goes, or for `status`.
    pub(crate) etcd: Option<Vec<EtcdMember>>,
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
                                    running = host.facts.running.as_ref().map(ToString::to_string),
                                    stale_releases = ?host.stale_slots.keys(),
                                    changed_files = host.changed_files.values().flatten().count(),
                                    stale_rendered = ?host.rendered.keys(),
                                    lacks_packages = host.lacks_packages(),
                                    differences = ?host.differences,
                damage = ?host.damage,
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

    pub(crate) fn has_control_plane(&self, record: &Record) -> bool {
        record.masters().any(|master| self.joined(record, &master.address))
    }

    /// Whether the host carries this cluster's ID and finished joining it.
    pub(crate) fn joined(&self, record: &Record, address: &HostAddress) -> bool {
        self.host(address).is_some_and(|host| host.belongs_to(record) && host.facts.joined)
    }
}

impl ObservedHost {
    pub(crate) fn lacks_packages(&self) -> bool {
        matches!(self.packages, Packages::Lacking(_))
    }

    pub(crate) fn belongs_to(&self, record: &Record) -> bool {
        self.receipt.as_ref().is_some_and(|receipt| receipt.id == record.id)
    }
}

/// How hard to look.
#[derive(Debug, Clone, Copy, Default)]
pub(crate) struct Depth {
    /// Hash every file again.
    pub(crate) verify: bool,
    pub(crate) etcd: bool,
    pub(crate) certificates: bool,
}

/// Compares the hosts that [`look_at_hosts`] has seen, the API and the applications with `desired`.
pub(crate) async fn observe(
    session: &Session,
    desired: &DesiredState,
    contents: &[ClusterImage],
    mut observed: ObservedState,
    depth: Depth,
) -> Result<ObservedState> {
    if desired.mode.is_destroy() {
        return Ok(observed);
    }
    let any_joined = observed.has_control_plane(&desired.record);
    let distribution = distribution::of(&desired.record)?;
    let distribution = distribution.as_deref();
    let members =
        desired.record.members.iter().filter(|member| desired.scope.contains(&member.address));
    let hosts =
        members.filter_map(|member| Some((member, observed.host(&member.address)?.clone())));
    let compared = hosts.map(async |(member, mut host)| {
        let result =
            compare(session, &desired.record, distribution, contents, member, &mut host, depth)
                .await;
        (member.address.clone(), result.map(|()| host))
    });
    let cluster = async {
        let api = match distribution.filter(|_| any_joined && desired.mode.snapshot().is_none()) {
            Some(distribution) => {
                Some(ask_api(session, desired, &observed, distribution, depth).await)
            }
            None => None,
        };
        let answering = api.as_ref().and_then(|api| api.as_ref().ok()).map(|(api, _)| api);
        let launches = if desired.mode.launches() {
            look_at_launches(&desired.record, contents, answering).await
        } else {
            Ok(Vec::new())
        };
        (api.map(|api| api.map(|(_, observed)| observed)), launches)
    };
    let (compared, (api, launches)) = tokio::join!(join_all(compared), cluster);
    for (address, host) in compared {
        match host {
            Ok(mut host) => {
                guess_components(desired, &mut host);
                observed.hosts.insert(address, Ok(host));
            }
            // Trouble on that host, which is to stop no other.
            Err(error) if matches!(error.kind(), ErrorKind::Damaged | ErrorKind::Transient) => {
                observed.hosts.insert(address, Err(error));
            }
            Err(error) => observed.findings.push(Finding::from_error("image", &error).on(&address)),
        }
    }
    (observed.api, observed.launches) = (api, launches?);
    Ok(observed)
}

/// The facts of every host that the session has tried.
pub(crate) async fn look_at_hosts(session: &Session, record: &Record) -> Result<ObservedState> {
    let (distribution, paths) = (distribution::of(record)?, record.paths());
    let look = async |address: &HostAddress| {
        let reached = session.hosts[address].as_ref().map_err(Error::clone)?;
        let spec = record.member(address).map(|member| member.spec.clone());
        let spec = spec.unwrap_or_else(|| HostSpec::new(address.clone(), Role::Node));
        // As for a new host, which an adopted one becomes when it is reinstalled.
        let kubelet_unit = distribution.as_ref().map(|d| d.profile().kubelet(spec.role).unit);
        let needs =
            distribution.as_ref().map(|d| d.requirements(&Member::new(spec))).unwrap_or_default();
        let facts = Facts { kubelet_unit, ..Facts::gather(&reached.host, &paths, &needs).await? };
        let generation = reached.record.as_ref().map(|record| record.generation);
        let mut host = ObservedHost {
            facts,
            receipt: reached.receipt.clone(),
            generation,
            ..ObservedHost::default()
        };
        note_damage(&mut host, reached, record, record.member(address)).map(|()| host)
    };
    let looks = session.hosts.keys().map(async |address| (address.clone(), look(address).await));
    Ok(ObservedState {
        hosts: join_all(looks).await.into_iter().collect(),
        ..ObservedState::default()
    })
}

/// A member that has lost its receipt is known by its host key and by the cluster's rootfs.
fn note_damage(
    host: &mut ObservedHost,
    reached: &Reached,
    record: &Record,
    member: Option<&Member>,
) -> Result<()> {
    if host.receipt.is_none() {
        let is_known = |it: &&Member| it.local || it.host_key.as_deref() == reached.host.host_key();
        match (member.filter(is_known), &reached.damaged_receipt) {
            (Some(member), _) if host.facts.was_claimed && host.facts.has_rootfs => {
                host.receipt = Some(record.receipt(member.role));
                host.damage.push(Damage::Receipt);
            }
            (_, Some(error)) => {
                return Err(error
                    .clone()
                    .with_help("if the host belongs to no other cluster, remove that file"));
            }
            (_, None) => {}
        }
    }
    let is_exposed = reached.record.is_some() && !host.facts.is_roots(RECORD, 0o600);
    if member.is_some_and(|it| it.is_master())
        && host.belongs_to(record)
        && (reached.damaged_record.is_some() || is_exposed)
    {
        host.damage.push(Damage::Record);
    }
    Ok(())
}

/// What a host runs whose marker does not say. Where it may be an earlier release, all of it is
/// taken for outdated.
fn guess_components(desired: &DesiredState, host: &mut ObservedHost) {
    let Some(wanted) = desired
        .record
        .kubernetes
        .as_ref()
        .filter(|_| host.facts.joined && host.facts.running.is_none())
    else {
        return;
    };
    let had = desired.before.as_ref().and_then(|before| before.kubernetes.as_ref());
    let is_settled = !host.facts.mid_upgrade
        && !host.stale_slots.contains_key(BASE_SLOT)
        && had.is_some_and(|had| had.components == wanted.components);
    if is_settled || wanted.legacy_base.is_some() {
        host.facts.running = Some(wanted.components.clone());
        host.damage.push(Damage::JoinedMarker);
    } else {
        host.facts.running = Some(ComponentDigests::unknown());
    }
}

/// The files and services that a host should have. `None` if it has no usable name or address.
pub(crate) fn desired_config(
    record: &Record,
    distribution: Option<&dyn Distribution>,
    member: &Member,
    facts: &Facts,
) -> Result<Option<HostConfig>> {
    let mut setup = HostConfig::general(record, facts);
    if let Some(distribution) = distribution {
        let Some(node) = &member.node else { return Ok(None) };
        distribution.set_up(NodeHost { spec: member, node, facts }, &mut setup)?;
    }
    Ok(Some(setup))
}

async fn compare(
    session: &Session,
    record: &Record,
    distribution: Option<&dyn Distribution>,
    contents: &[ClusterImage],
    member: &Member,
    observed: &mut ObservedHost,
    depth: Depth,
) -> Result<()> {
    let host = session.host(&member.address)?;
    for content in contents {
        let (slot, release) = (
            &content.installed.slot,
            content.release(host.platform(), record.serves_images(member.role))?,
        );
        let (image, found) =
            (content.image_for(host.platform())?, observed.facts.rendered.get(slot));
        let layer =
            RenderedFiles::wanted(distribution::variables(record)?, content, image, member, found)?;
        observed.rendered.extend(layer.map(|layer| (slot.clone(), layer)));
        if observed.facts.releases.get(slot) != Some(&release.digest) || !observed.facts.has_rootfs
        {
            observed.stale_slots.insert(slot.clone(), release.tree.size());
            continue;
        }
        // Such a base's scripts move and change its files.
        if content.scripts_of.is_some() {
            continue;
        }
        let target = Target {
            host: host.clone(),
            root: record.paths().root,
            slot: slot.clone(),
            tree: release.tree,
        };
        let changed = sealift_transfer::changed_files(&target, depth.verify).await?;
        observed.changed_files.extend((!changed.is_empty()).then(|| (slot.clone(), changed)));
    }
    let preload_images = distribution.and_then(|distribution| distribution.preload_images(member));
    observed.lacks_images =
        preload_images.is_some_and(|(digest, _)| observed.facts.preloaded != Some(digest));
    observed.packages =
        packages::look(host, &record.paths(), contents, record.serves_images(member.role)).await?;
    let wanted = host_workloads::wanted(record, contents, member, host.platform())?;
    let unwanted = observed
        .facts
        .workloads
        .keys()
        .filter(|name| wanted.iter().all(|part| part.name != **name));
    observed.unwanted_workloads = unwanted.cloned().collect();
    // Joining starts from an empty folder of static pods.
    let rejoins = distribution.is_some() && !observed.facts.joined;
    observed.stale_workloads =
        wanted.into_iter().filter(|part| rejoins || !part.is_in_place(&observed.facts)).collect();
    if let Some(distribution) = distribution.filter(|_| depth.certificates) {
        observed.certificates =
            certificates::read(host, &distribution.profile().certificates(member.role)).await?;
    }
    if let Some(setup) = desired_config(record, distribution, member, &observed.facts)? {
        observed.differences = setup.differences(&observed.facts);
    }
    Ok(())
}

/// Asks the control-plane hosts in turn, those that stay before those that leave.
async fn ask_api(
    session: &Session,
    desired: &DesiredState,
    observed: &ObservedState,
    distribution: &dyn Distribution,
    depth: Depth,
) -> Result<(Api, ObservedApi)> {
    let record = &desired.record;
    let moves = |master: &Member| {
        let rolls = observed.host(&master.address).zip(record.kubernetes.as_ref()).is_some_and(
            |(host, kubernetes)| {
                host.facts.running.as_ref().map_or(host.facts.joined, |has| {
                    !kubernetes.components.differing(has, master.role).is_empty()
                })
            },
        );
        let comes =
            desired.scope.contains(&master.address) && !observed.joined(record, &master.address);
        rolls || comes || desired.leaving.contains(&master.address)
    };
    let needs_etcd = depth.etcd || record.masters().any(moves);
    let mut masters: Vec<&Member> =
        record.masters().filter(|m| observed.joined(record, &m.address)).collect();
    masters.sort_by_key(|master| {
        (
            desired.leaving.contains(&master.address),
            !observed.host(&master.address).is_some_and(|h| h.facts.runs_kubelet()),
        )
    });
    let mut failure = None;
    for master in masters {
        let api = Api {
            host: session.host(&master.address)?.clone(),
            env: distribution.profile().admin_env(),
        };
        let members = async |wanted: bool| match distribution.etcdctl().filter(|_| wanted) {
            Some(etcdctl) => etcd::members(&api.host, &etcdctl).await.map(Some),
            None => Ok(None),
        };
        let ask = async {
            let (nodes, etcd) = tokio::try_join!(api.nodes(), members(needs_etcd))?;
            let mut names = record
                .masters()
                .filter(|it| desired.scope.contains(&it.address))
                .flat_map(|it| &it.node);
            let lacks_node = etcd.is_none() && names.any(|node| !nodes.contains_key(&*node.name));
            Ok::<_, Error>((nodes, members(lacks_node).await?.or(etcd)))
        };
        match ask.await {
            Ok((nodes, etcd)) => {
                return Ok((api, ObservedApi { via: master.address.clone(), nodes, etcd }));
            }
            Err(error) => {
                failure = failure.or(Some(
                    error.context(format!("the API does not answer on {}", master.address)),
                ))
            }
        }
    }
    Err(failure.unwrap_or_else(|| Error::failed("no control-plane host is running")))
}

async fn look_at_launches(
    record: &Record,
    contents: &[ClusterImage],
    api: Option<&Api>,
) -> Result<Vec<ObservedLaunch>> {
    let mut launches = Vec::new();
    for content in contents {
        let (slot, inputs) = (&content.installed.slot, content.launch_inputs(record)?);
        let done =
            record.launched.get(slot).filter(|had| had.inputs == inputs).map_or(0, |had| had.done);
        for (index, item) in content.launch_list(&record.settings)?.into_iter().enumerate() {
            if matches!(&item, Launch::Application(name) if record.uninstalled.contains(&(slot.clone(), name.clone())))
            {
                continue;
            }
            let (is_network, health) =
                (content.is_network(&item), (index < done).then(Health::default));
            launches.push(ObservedLaunch { slot: slot.clone(), index, item, is_network, health });
        }
    }
    // Where no launch says that it is the network, any may be.
    let is_unnamed =
        record.legacy_base().is_some() && !launches.iter().any(|launch| launch.is_network);
    if let Some(last) = launches.last_mut().filter(|_| is_unnamed) {
        last.is_network = record.kubernetes.as_ref().is_some_and(|it| !it.own_network);
    }
    let Some(api) = api else { return Ok(launches) };
    for launch in launches.iter_mut().filter(|launch| launch.health.is_some()) {
        let Launch::Application(name) = &launch.item else { continue };
        let mut installed = record.applications.iter();
        if let Some(installed) = installed.find(|app| app.is(&launch.slot, name)) {
            launch.health = Some(health(api, &installed.all().cloned().collect::<Vec<_>>()).await?);
        }
    }
    Ok(launches)
}
