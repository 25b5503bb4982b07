//! Looking at the hosts and the API. Nothing here changes either.

pub(crate) mod cluster;
mod damage;
pub(super) mod identity;
pub(super) mod image_checks;
pub(super) mod ports;
pub(crate) mod state;

use futures::future::join_all;
use sealift_image::description::Launch;
use sealift_image::{Context, Error, ErrorKind, Result};
use sealift_transfer::HostAddress;

use self::cluster::{ask_api, mismatches};
use self::damage::{guess_components, note_damage};
use self::ports::PortCheck;
use self::state::{ObservedHost, ObservedLaunch, ObservedState};
use super::desired::DesiredState;
use crate::apps::host_workloads;
use crate::distribution::traffic::wanted_rules;
use crate::distribution::{self, Distribution, NodeHost};
use crate::host::config::HostConfig;
use crate::host::facts::Facts;
use crate::host::finding::Finding;
use crate::host::{certificates, packages};
use crate::kube::health::{Health, health};
use crate::kube::kubectl::Api;
use crate::kube::pod;
use crate::release::image::ClusterImage;
use crate::release::render::RenderedFiles;
use crate::session::connections::Session;
use crate::session::transport::Delivery;
use crate::spec::host::{HostSpec, Role};
use crate::state::components::disturbs_pods;
use crate::state::member::Member;
use crate::state::record::Record;

/// How hard to look.
#[derive(Debug, Clone, Copy, Default)]
pub(crate) struct Depth {
    /// Hash every file again.
    pub(crate) verify: bool,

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
    if let Some(distribution) = distribution {
        look_at_firewalls(session, desired, distribution, &mut observed).await?;
        let taken = ports::api_vip_in_use(session, desired, &observed, distribution).await?;
        observed.findings.extend(taken);
    }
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
            Some(distribution) => Some(ask_api(session, desired, &observed, distribution).await),
            None => None,
        };
        let answering = api.as_ref().and_then(|api| api.as_ref().ok()).map(|(api, _)| api);
        let launches = if desired.mode.launches() {
            look_at_launches(&desired.record, contents, answering).await
        } else {
            Ok(Vec::new())
        };
        (api, launches)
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
    let asked = api.as_ref().and_then(|api| api.as_ref().ok()).map(|(api, _)| api.clone());
    (observed.api, observed.launches) = (api.map(|api| api.map(|(_, seen)| seen)), launches?);
    let (record, mut may_drain) = (&desired.record, !desired.leaving.is_empty());
    for member in record.members.iter().filter(|it| desired.scope.contains(&it.address)) {
        let Some(distribution) = distribution.filter(|_| observed.joined(record, &member.address))
        else {
            continue;
        };
        let found = mismatches(record, &observed, member, distribution);
        if let Some(Ok(host)) = observed.hosts.get_mut(&member.address) {
            host.mismatches = found;
            may_drain |= disturbs_pods(&host.outdated(record, member.role));
        }
    }
    if let (Some(api), Some(Ok(seen)), true) = (asked, &mut observed.api, may_drain) {
        seen.pods = pod::evictable(&api).await.context("cannot list the pods")?;
    }
    Ok(observed)
}

/// Notes which firewalls are yet to be opened, and probes the ports behind the others.
async fn look_at_firewalls(
    session: &Session,
    desired: &DesiredState,
    distribution: &dyn Distribution,
    observed: &mut ObservedState,
) -> Result<()> {
    for member in &desired.record.members {
        let Some(Ok(host)) = observed.hosts.get_mut(&member.address) else { continue };
        let wanted = wanted_rules(&desired.record, distribution, member, &host.facts)?.into_iter();
        let stale =
            wanted.filter(|(firewall, rules)| !host.facts.system.has_rules(*firewall, rules));
        host.stale_firewalls = stale.map(|(firewall, _)| firewall).collect();
    }
    let (check, pairs) = (
        PortCheck { session, desired, observed, distribution },
        ports::pairs(desired, observed, false),
    );
    let probes = desired.record.members.iter().map(async |source| {
        check.run(source, &ports::targets_of(&pairs, source)).await.unwrap_or_else(|error| {
            let problem = format!("its way to the other hosts' ports was not checked: {error}");
            vec![Finding::warning("ports", problem, "").on(&source.address)]
        })
    });
    let findings = join_all(probes).await;
    observed.findings.extend(findings.into_iter().flatten());
    Ok(())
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
        let requirements =
            distribution.as_ref().map(|d| d.requirements(&Member::new(spec))).unwrap_or_default();
        let facts =
            Facts { kubelet_unit, ..Facts::gather(&reached.host, &paths, &requirements).await? };
        let generation = reached.record.as_ref().map(|record| record.generation);
        let mut host = ObservedHost {
            facts,
            receipt: reached.receipt.clone(),
            generation,
            has_old_addresses: reached.unmoved_record.is_some(),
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
    let is_for_it =
        |content: &&ClusterImage| !content.is_import() || record.serves_images(member.role);
    for content in contents.iter().filter(is_for_it) {
        let (slot, release) = (
            &content.installed.slot,
            content.release(host.platform(), record.serves_images(member.role))?,
        );
        let (image, found) =
            (content.image_for(host.platform())?, observed.facts.rendered.get(slot));
        let files =
            RenderedFiles::wanted(distribution::variables(record)?, content, image, member, found)?;
        observed.rendered.extend(files.map(|files| (slot.clone(), files)));
        if observed.facts.releases.get(slot) != Some(&release.digest) || !observed.facts.has_rootfs
        {
            observed.stale_slots.insert(slot.clone(), release.tree.size());
            continue;
        }
        // Such a base's scripts move and change its files.
        if content.scripts_of.is_some() {
            continue;
        }
        let delivery = Delivery {
            host: member.address.clone(),
            root: record.paths().root,
            slot: slot.clone(),
            tree: release.tree,
        };
        let changed = session.transport.changed_files(delivery, depth.verify).await?;
        observed.changed_files.extend((!changed.is_empty()).then(|| (slot.clone(), changed)));
    }
    let preload_images = distribution.and_then(|distribution| distribution.preload_images(member));
    observed.lacks_images =
        preload_images.is_some_and(|(digest, _)| observed.facts.preloaded != Some(digest));
    observed.packages =
        packages::look(host, &record.paths(), contents, record.serves_images(member.role)).await?;
    let wanted =
        host_workloads::wanted(record, contents, member, host.platform(), &observed.facts)?;
    let unwanted = observed
        .facts
        .workloads
        .keys()
        .filter(|name| wanted.iter().all(|workload| workload.name != **name));
    observed.unwanted_workloads = unwanted.cloned().collect();
    // Joining starts from an empty folder of static pods.
    let rejoins = distribution.is_some() && !observed.facts.joined;
    observed.stale_workloads = wanted
        .into_iter()
        .filter(|workload| rejoins || !workload.is_in_place(&observed.facts))
        .collect();
    if let Some(distribution) = distribution.filter(|_| depth.certificates) {
        observed.certificates =
            certificates::read(host, &distribution.profile().certificates(member.role)).await?;
    }
    if let Some(setup) = desired_config(record, distribution, member, &observed.facts)? {
        observed.differences = setup.differences(&observed.facts);
    }
    Ok(())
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
