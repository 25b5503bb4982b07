//! The wanted cluster against the one that is found.

use std::collections::BTreeSet;
use std::sync::Arc;

use futures::future::join_all;
use sealift_image::description::Launch;
use sealift_image::{Digest, Error, Reference, Result};
use sealift_transfer::{Command, HostAddress};
use serde::Serialize;

use crate::apps::needs;
use crate::distribution;
use crate::host::certificates::Certificate;
use crate::host::finding::{Finding, Severity};
use crate::kube::api_vip;
use crate::kube::kubectl::Api;
use crate::reconcile::change::Change;
use crate::reconcile::observe::Depth;
use crate::reconcile::observe::state::ObservedLaunch;
use crate::reconcile::plan::step::Step;
use crate::reconcile::planned::PlannedChange;
use crate::reconcile::proof::Proof;
use crate::session::client::ClusterClient;
use crate::session::transport::{SshTransport, Transport};
use crate::spec::host::Role;
use crate::spec::options::Options;
use crate::state::components::Cause;
use crate::state::member::Member;
use crate::state::paths::{BASE_SLOT, MISSES};
use crate::state::upgrade::RestorePhase;
use crate::state::versions::Versions;

/// Certificates with fewer days left than this are a problem.
const SOON: i64 = 30;

#[derive(Debug, Clone, Serialize)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct Status {
    pub cluster: String,
    pub id: String,
    /// The base first.
    pub images: Vec<Reference>,
    pub kubernetes_version: Option<String>,
    /// The same, with each image's digest.
    pub versions: Versions,
    pub hosts: Vec<HostStatus>,
    pub applications: Vec<ApplicationStatus>,
    /// Those of the cluster as a whole.
    pub problems: Vec<String>,
    /// Container images that hosts have asked the mirrors for, and that no image has bundled. A
    /// host may have got them elsewhere, so they are no drift.
    pub missing_images: BTreeSet<String>,
    /// What may be wrong and is no drift, such as an Ingress with no controller.
    pub warnings: Vec<String>,
    /// Whether anything at all is not as wanted.
    pub drift: bool,
}

#[derive(Debug, Clone, Serialize)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct HostStatus {
    pub host: HostAddress,
    pub role: Role,
    pub reachable: bool,
    pub name: Option<String>,
    /// `Ready`, `NotReady` or `missing`; `None` if the API cannot say.
    pub node: Option<&'static str>,
    pub kubelet_version: Option<String>,
    /// What a control-plane host's own API server reports.
    pub api_server_version: Option<String>,
    pub etcd_version: Option<String>,
    /// The digest of the base image, if the host has the cluster's.
    pub image: Option<Digest>,
    /// The digest of the files that it has of a base image.
    pub release: Option<Digest>,
    pub changed_files: Vec<String>,
    /// `healthy`, `down` or `missing`.
    pub etcd: Option<&'static str>,
    /// Until the first of its certificates runs out.
    pub certificate_days: Option<i64>,
    pub certificates: Vec<Certificate>,
    /// Those of etcd that it keeps, for `restore`.
    pub snapshots: Vec<String>,
    pub problems: Vec<String>,
}

#[derive(Debug, Clone, Serialize)]
#[non_exhaustive]
pub struct ApplicationStatus {
    pub name: String,
    pub problems: Vec<String>,
}

impl ClusterClient {
    pub async fn status(&self, verify: bool) -> Result<Status> {
        self.status_over(SshTransport::new(self), verify).await
    }

    /// As [`Self::status`] has them. No traffic is sent over the pod network.
    pub async fn hosts(&self) -> Result<Vec<HostStatus>> {
        let planned = self.compare(SshTransport::new(self), false).await?;
        Ok(planned.desired.record.members.iter().map(|member| host(&planned, member)).collect())
    }

    async fn compare(&self, transport: Arc<dyn Transport>, verify: bool) -> Result<PlannedChange> {
        let options = Options { dry_run: true, verify, ..Options::default() };
        let depth = Depth { verify, certificates: true };
        self.prepare_over(transport, Change::Install(Box::default()), options, depth).await
    }

    pub(crate) async fn status_over(
        &self,
        transport: Arc<dyn Transport>,
        verify: bool,
    ) -> Result<Status> {
        let planned = self.compare(transport, verify).await?;
        let (record, observed) = (&planned.desired.record, &planned.observed);

        let hosts = record.members.iter().map(|member| host(&planned, member)).collect::<Vec<_>>();
        let applications: Vec<ApplicationStatus> =
            observed.launches.iter().filter_map(application).collect();

        let whole = planned
            .findings
            .iter()
            .filter(|finding| finding.host.is_none() && finding.check != "api");
        let mut problems: Vec<String> = whole.map(|finding| finding.problem.clone()).collect();
        problems.extend(
            observed
                .api
                .iter()
                .filter_map(|api| api.as_ref().err())
                .map(|e| Finding::from_error("api", e).problem),
        );
        problems.extend(observed.api().into_iter().flat_map(|api| api.failing_pods.clone()));
        let phases = [
            (record.previous_settings.is_some(), "a change of settings has not finished"),
            (record.pod_network.is_spreading, "a change of the pod network has not finished"),
            (record.is_replacing_components(), "an upgrade has not finished"),
            (record.restoring == Some(RestorePhase::Hosts), "a restore has not finished"),
            (record.is_readdressing(), "a change of addresses has not finished"),
            (
                !record.encryption.is_settled(record.settings.security.encrypts()),
                "a change of the Secrets' key has not finished",
            ),
        ];
        problems.extend(
            phases.into_iter().filter(|(is_open, _)| *is_open).map(|(_, problem)| problem.into()),
        );
        let unrun = observed
            .launches
            .iter()
            .filter(|l| matches!(l.item, Launch::Command(_)) && l.health.is_none())
            .count();
        problems
            .extend((unrun > 0).then(|| format!("{unrun} of the image's commands have not run")));
        let (failures, warnings) =
            try_out(&planned).await.unwrap_or_else(|error| (vec![error], Vec::new()));
        problems.extend(failures.iter().map(Error::to_string));
        let drift = !problems.is_empty()
            || !planned.plan.is_empty()
            || hosts.iter().any(|host| !host.problems.is_empty())
            || applications.iter().any(|application| !application.problems.is_empty());
        let versions = Versions::of(record);
        Ok(Status {
            cluster: record.name.to_string(),
            id: record.id.clone(),
            images: record.images.iter().map(|image| image.name.clone()).collect(),
            kubernetes_version: versions.kubernetes_version.clone(),
            versions,
            hosts,
            applications,
            problems,
            missing_images: missing_images(&planned).await,
            warnings,
            drift,
        })
    }
}

/// Sends traffic, and asks what the applications lack. Gives the failures and the warnings.
async fn try_out(planned: &PlannedChange) -> Result<(Vec<Error>, Vec<String>)> {
    let PlannedChange { session, desired, observed, options, .. } = planned;
    let record = &desired.record;
    let Some((distribution, seen)) = distribution::of(record)?.zip(observed.api()) else {
        return Ok(Default::default());
    };
    let api =
        &Api { host: session.host(&seen.via)?.clone(), env: distribution.profile().admin_env() };
    let mut joined: Vec<&Member> =
        record.members.iter().filter(|it| observed.joined(record, &it.address)).collect();
    joined.sort_by_key(|it| (it.address != seen.via, it.node.as_ref().map(|node| node.ip)));
    let agent =
        |it: &&Member| session.transport.agent(&it.address, record.paths().root, options.timeout);
    let agents = joined.iter().map(agent).collect::<Result<Vec<_>>>()?;
    let hosts: Vec<_> = joined.into_iter().zip(agents.iter().map(AsRef::as_ref)).collect();
    let proof = Proof { planned, distribution: &*distribution, api, settling: None };
    let objects = record.applications.iter().flat_map(|it| it.all());
    let (mut verdict, unmet) =
        tokio::try_join!(proof.run(&hosts), needs::unmet(api, objects, &needs::ALL))?;
    if let Some(url) = distribution.vip_url() {
        verdict.failures.extend(api_vip::check(api, &url).await.err());
    }
    Ok((verdict.failures, [verdict.warnings, unmet].concat()))
}

async fn missing_images(planned: &PlannedChange) -> BTreeSet<String> {
    let record = &planned.desired.record;
    let hosts = record
        .masters()
        .filter(|_| record.is_running())
        .flat_map(|master| planned.session.host(&master.address));
    // A mirror that has missed nothing has no such file, and a host that is lost is reported already.
    let lists = join_all(hosts.map(|host| host.try_run(Command::new("cat").arg(MISSES)))).await;
    let lists: Vec<String> = lists.into_iter().flatten().map(|output| output.text()).collect();
    let asked = lists.iter().flat_map(|list| list.lines());
    let launches = record
        .applications
        .iter()
        .flat_map(|it| &it.missing)
        .flat_map(|it| &it.names)
        .map(String::as_str);
    let is_missing = |name: &&str| !name.parse().is_ok_and(|name| record.bundles(&name));
    asked.chain(launches).filter(is_missing).map(Into::into).collect()
}

fn application(launch: &ObservedLaunch) -> Option<ApplicationStatus> {
    let Launch::Application(name) = &launch.item else { return None };
    let problems = match &launch.health {
        None => vec!["it is not launched".into()],
        Some(health) => {
            let missing = health.missing.iter().map(|object| format!("{object} is missing"));
            missing
                .chain(health.unready.iter().map(|(object, why)| format!("{object}: {why}")))
                .collect()
        }
    };
    Some(ApplicationStatus { name: name.clone(), problems })
}

fn host(planned: &PlannedChange, member: &Member) -> HostStatus {
    let PlannedChange { observed, desired, plan, .. } = planned;
    let (address, record) = (&member.address, &desired.record);
    let (found, node) = (observed.host(address), observed.node(member));
    let errors = planned
        .findings()
        .into_iter()
        .filter(|f| f.host.as_ref() == Some(address) && f.severity == Severity::Error);
    let mut problems: Vec<String> = errors.map(|finding| finding.problem).collect();

    let changed_files: Vec<String> = found
        .iter()
        .flat_map(|f| f.changed_files.values().flatten())
        .map(ToString::to_string)
        .collect();
    match found {
        Some(found) if found.belongs_to(record) => {
            problems.extend(
                found
                    .stale_slots
                    .keys()
                    .map(|slot| format!("it does not have the wanted release of the {slot} image")),
            );
            let lacking = found.lacking_imports(record, member.role);
            problems.extend(lacking.map(|name| format!("its mirror lacks the imported {name}")));
            let dropped = record.dropped_imports(&found.facts.import_slots).next();
            problems.extend(
                dropped.map(|_| "its mirror has an image that is no longer imported".into()),
            );
            problems.extend(changed_files.iter().take(5).map(|file| format!("{file} was changed")));
            problems.extend(
                found
                    .rendered
                    .keys()
                    .map(|slot| format!("the rendered files of the {slot} image differ")),
            );
            problems
                .extend(member.pending_hooks.as_ref().map(|_| "it has hooks yet to run".into()));
            problems.extend(
                found
                    .damage
                    .iter()
                    .map(|it| format!("{} is damaged, or has another mode or owner", it.path())),
            );
            problems.extend(found.differences.clone());
            problems.extend(
                found
                    .stale_firewalls
                    .iter()
                    .map(|it| format!("{it} has other rules than the cluster needs")),
            );
            problems.extend(
                found
                    .stale_workloads
                    .iter()
                    .map(|workload| format!("{} is not in place", workload.name)),
            );
            problems.extend(found.facts.mid_upgrade.then(|| "its upgrade was interrupted".into()));
            problems.extend(
                (record.kubernetes.is_some() && !found.facts.joined)
                    .then(|| "it has not joined".into()),
            );
        }
        Some(_) => problems.push("it is not installed".into()),
        None => {}
    }
    let state = observed
        .api()
        .map(|_| node.map_or("missing", |node| if node.is_ready() { "Ready" } else { "NotReady" }));
    problems.extend(
        state.filter(|state| *state != "Ready").map(|state| format!("its Node is {state}")),
    );
    let kubelet_version = node.map(|node| node.status.node_info.kubelet_version.clone());
    problems.extend(found.iter().flat_map(|found| &found.mismatches).map(|it| it.problem.clone()));
    let server = observed.api().and_then(|api| api.servers.get(address));
    problems
        .extend(server.filter(|it| it.is_err()).map(|_| "its API server does not answer".into()));
    problems.extend(
        node.filter(|node| node.is_cordoned_by_us())
            .map(|_| "an interrupted command left its Node cordoned".into()),
    );
    let steps = plan
        .stages
        .iter()
        .flatten()
        .filter(|job| job.host.as_ref() == Some(address))
        .flat_map(|job| &job.steps);
    for step in steps.clone() {
        if let Step::Replace(component, Cause::Settings) = step {
            problems.push(format!("{component} may not have the desired settings"));
        }
    }
    if node.is_some() && steps.into_iter().any(|step| matches!(step, Step::Label { .. })) {
        problems.push("its labels or taints differ".into());
    }
    let etcd = observed.api().and_then(|api| api.etcd.as_ref()).filter(|_| member.is_master()).map(
        |members| {
            let own =
                members.iter().find(|listed| listed.ip == member.node.as_ref().map(|node| node.ip));
            own.map_or("missing", |own| if own.healthy { "healthy" } else { "down" })
        },
    );
    problems.extend(
        etcd.filter(|state| *state != "healthy").map(|state| format!("its etcd member is {state}")),
    );

    let certificates = found.map(|found| found.certificates.clone()).unwrap_or_default();
    let certificate_days = certificates.iter().map(|certificate| certificate.days_left).min();
    problems.extend(certificate_days.filter(|days| *days < SOON).map(|days| match days {
        ..0 => "a certificate has run out".into(),
        _ => format!("a certificate runs out in {days} days"),
    }));
    let release = found.and_then(|found| found.facts.releases.get(BASE_SLOT).copied());
    let has_base =
        found.is_some_and(|it| it.belongs_to(record) && !it.stale_slots.contains_key(BASE_SLOT));
    HostStatus {
        host: address.clone(),
        role: member.role,
        reachable: found.is_some(),
        name: member.node.as_ref().map(|node| node.name.to_string()),
        node: state,
        kubelet_version,
        api_server_version: server.and_then(|it| Some(format!("v{}", it.as_ref().ok()?))),
        etcd_version: observed.etcd(member).and_then(|it| Some(it.version.as_ref()?.to_string())),
        image: release.and(record.images.first()).filter(|_| has_base).map(|base| base.digest),
        release,
        changed_files,
        etcd,
        certificate_days,
        certificates,
        snapshots: found.map(|found| found.facts.snapshots.clone()).unwrap_or_default(),
        problems,
    }
}
