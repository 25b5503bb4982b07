//! Carrying a plan out.

mod applications;
mod certificates;
mod cluster;
mod cordon;
mod failure;
mod health;
mod hooks;
mod host;
mod network;
mod readdress;
mod restore;
mod saving;
mod secrets;
mod system;
mod undo;
mod upgrade;
mod volumes;
mod waiting;
mod workloads;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::{Mutex, MutexGuard, OnceLock, PoisonError};

use futures::TryFutureExt;
use futures::future::join_all;
use sealift_image::{Error, Result, Tree};
use sealift_transfer::{Delivered, HostAddress};
use tracing::Instrument;

pub(super) use self::failure::Failure;
use super::desired::DesiredState;
use super::desired::mode::Mode;

use self::health::Versions;
use super::plan::Job;
use super::plan::step::Step;
use super::planned::{Outcome, PlannedChange};
use crate::agent::cleanup::Reset;
use crate::agent::client::Agent;
use crate::agent::node::NodeSettings;
use crate::agent::request::Request;
use crate::distribution::maintenance::Restore;
use crate::distribution::{self, Distribution, NodeHost};
use crate::kube::kubectl::Api;
use crate::kube::readiness::Enough;
use crate::shell::Host;
use crate::state::member::Member;
use crate::state::record::Record;
use crate::state::revision::Revision;
use crate::state::upgrade::UpgradePhase;

/// One go through a plan.
struct Run<'a> {
    planned: &'a PlannedChange,
    distribution: Option<Box<dyn Distribution>>,
    agents: BTreeMap<HostAddress, Box<dyn Agent>>,
    /// The record as it stands. Whoever holds it may save it.
    record: tokio::sync::Mutex<Record>,
    progress: Mutex<Progress>,
    /// One join token serves all workers.
    worker_token: tokio::sync::OnceCell<String>,
    nodes: waiting::NodeWatch,
    /// Of all the plan's hooks.
    materials: OnceLock<Result<Tree>>,
}

#[derive(Default)]
struct Progress {
    /// By host and slot.
    delivered: BTreeMap<(HostAddress, String), Delivered>,
    /// Hosts that have the cluster's receipt.
    claimed: BTreeSet<HostAddress>,
    failed: BTreeSet<HostAddress>,
    errors: Vec<Error>,
    /// Set by a failure that the rest of the plan rests on.
    stopped: bool,
    /// Set once a host has gone back to its previous release.
    rolled_back: bool,
    /// Set once a host has all its new static pods and services.
    workloads_placed: bool,
    /// The slots whose release was switched, by host.
    switched: Vec<(HostAddress, String)>,
    /// Failures met while recovering from another, which are shown after it.
    later: Vec<Error>,
    /// Set by a failure that new settings may have caused.
    rejects_settings: bool,
    /// The upgrade's phase before the host that is rolling committed it to the new version.
    uncommitted: Option<UpgradePhase>,
    /// Hosts whose etcd was started from the image.
    new_etcd: BTreeSet<HostAddress>,
    /// What the cluster was last told of the record.
    published: Option<Revision>,
    /// Set while no host is known to have the record as it is here.
    is_unsaved: bool,
    has_proven: bool,
    /// Set where `auto` has found that plain routes fail.
    needs_tunnel: bool,
    /// What charts have to tell the user, by application.
    notes: BTreeMap<String, String>,
}

pub(crate) async fn apply(planned: &mut PlannedChange) -> Result<Outcome, Failure> {
    let record = &planned.desired.record;
    let hosts = planned
        .observed
        .hosts
        .keys()
        .filter(|a| planned.observed.host(a).is_some_and(|h| h.belongs_to(record)));
    let (session, patience) = (&planned.session, planned.options.timeout);
    let reached = session.hosts.keys().filter(|address| session.reached(address).is_some());
    let agents = reached.map(|address| {
        Ok((address.clone(), session.transport.agent(address, record.paths().root, patience)?))
    });
    let run = Run {
        planned,
        agents: agents.collect::<Result<_>>()?,
        distribution: distribution::of(record)?,
        record: record.clone().into(),
        progress: Mutex::new(Progress {
            claimed: hosts.cloned().collect(),
            published: planned.observed.api().and_then(|api| api.revision.clone()),
            ..Progress::default()
        }),
        worker_token: tokio::sync::OnceCell::new(),
        nodes: waiting::NodeWatch::default(),
        materials: OnceLock::new(),
    };
    let outcome = run.all().await;
    let record = run.record.into_inner();
    planned.desired.before = Some(record.clone());
    planned.desired.record = record;
    outcome
}

impl Run<'_> {
    async fn all(&self) -> Result<Outcome, Failure> {
        let PlannedChange { plan, desired, session, .. } = self.planned;
        let home = session.client.cache();
        let mut stages = &plan.stages[..];
        let mut changed = !plan.is_empty();
        if !desired.mode.is_destroy() {
            // The ID is kept here before any host gets it, and on the hosts before anything else.
            home.save_record(desired.before.as_ref().unwrap_or(&desired.record))?;
            if let Some(claims) = stages.first().filter(|stage| stage[0].steps == [Step::Claim]) {
                self.stage(claims).await;
                stages = &stages[1..];
            }
            changed |= self.save_if_changed().await?;
        }
        let volumes = match desired.leaving.is_empty()
            || plan.is_empty()
            || plan.provisional
            || self.distribution.is_none()
        {
            true => None,
            false => Some(self.local_volumes().await),
        };
        let first_removal = stages.iter().position(|stage| stage[0].removes);
        let (changes, removals) = stages.split_at(first_removal.unwrap_or(stages.len()));
        self.stages(changes).await;
        if !self.progress().stopped {
            self.confirm_nodes().await;
            self.last_look().await;
        }
        // Hosts that leave may be what the failed ones were to replace.
        let has_failed = !self.progress().errors.is_empty() || !plan.failures.is_empty();
        let holds_back = !removals.is_empty() && has_failed;
        if holds_back {
            let hosts: Vec<String> = desired.leaving.iter().map(ToString::to_string).collect();
            session.client.reporter.warn(format!(
                "not removing {} until the other hosts are as desired",
                hosts.join(", ")
            ));
        } else {
            self.stages(removals).await;
        }

        if let Some(volumes) = volumes.filter(|_| self.progress().errors.is_empty() && !holds_back)
        {
            self.name_left_volumes(&volumes).await;
        }

        let abandoned = self.progress().rolled_back
            && self.abandon_upgrade().await.unwrap_or_else(|error| {
                self.progress()
                    .later
                    .push(error.context("cannot return the record to the previous release"));
                false
            });
        if self.progress().errors.is_empty() && plan.failures.is_empty() && !plan.provisional {
            self.finish().await?;
        }
        if let Err(error) = self.publish_last_revision().await {
            self.progress().later.push(error);
        }
        self.sync_hosts().await;
        let kubeconfig = if desired.mode.is_destroy() || plan.provisional || self.progress().stopped
        {
            None
        } else {
            self.save_kubeconfig().await.unwrap_or_else(|error| {
                self.progress().errors.push(error);
                None
            })
        };

        let record = self.record.lock().await;
        let summary = self.summary(&record, abandoned, holds_back);
        let mut progress = self.progress();
        let later = std::mem::take(&mut progress.later);
        progress.errors.extend(later);
        progress.errors.extend(plan.failures.iter().filter(|_| !plan.provisional).cloned());
        let members = record.members.iter().filter(|_| !desired.mode.is_destroy());
        let sent = progress.delivered.values().map(|delivered| delivered.sent_bytes);
        let outcome = Outcome {
            cluster: record.name.to_string(),
            changed,
            hosts: members.map(|member| member.address.clone()).collect(),
            sent_files: progress.delivered.values().map(|delivered| delivered.sent_files).sum(),
            sent_bytes: sent.chain(self.agents.values().map(|agent| agent.sent_bytes())).sum(),
            not_wiped: plan.not_wiped.clone(),
            kubeconfig,
            notes: std::mem::take(&mut progress.notes),
            upgraded: None,
        };
        if !progress.errors.is_empty() {
            let (errors, rejects_settings) =
                (std::mem::take(&mut progress.errors), progress.rejects_settings && !abandoned);
            let needs_tunnel = progress.needs_tunnel && errors.len() == 1;
            return Err(Failure {
                summary,
                errors,
                rejects_settings,
                needs_tunnel,
                outcome: Box::new(outcome),
            });
        }
        if desired.mode.is_destroy() {
            home.forget()?;
        }
        Ok(outcome)
    }

    /// What no plan can tell from the hosts' files, and so every command looks at.
    async fn last_look(&self) {
        let PlannedChange { plan, desired, .. } = self.planned;
        let is_for_hosts = desired.mode.launches() || matches!(desired.mode, Mode::Join);
        if !is_for_hosts
            || matches!(desired.mode, Mode::Revert)
            || plan.provisional
            || self.distribution.is_none()
            || plan.via.is_none()
        {
            return;
        }
        self.warn_of_unmet_needs().await;
        let proof = (!self.progress().has_proven).then_some(Step::ProveNetwork);
        let steps =
            proof.into_iter().chain(desired.record.settings.api_vip.map(|_| Step::AwaitApiVip));
        if self.progress().errors.is_empty() {
            self.job(&Job { host: None, steps: steps.collect(), removes: false }).await;
        }
    }

    async fn stages(&self, stages: &[Vec<Job>]) {
        for stage in stages {
            if self.progress().stopped {
                break;
            }
            self.stage(stage).await;
        }
    }

    async fn stage(&self, jobs: &[Job]) {
        let alive = |job: &&Job| {
            job.host.as_ref().is_none_or(|host| !self.progress().failed.contains(host))
        };
        let jobs: Vec<&Job> = jobs.iter().filter(alive).collect();
        match jobs.first().map(|job| &job.steps[..]) {
            Some([Step::Deliver { slot }]) => {
                self.deliver(slot, jobs.iter().filter_map(|job| job.host.as_ref())).await
            }
            Some([step @ Step::Hook(bound)]) => {
                join_all(jobs.iter().map(|job| self.job(job))).await;
                if let Err(error) = self.note_hook(bound, &jobs).await {
                    self.fail(None, step, error);
                }
            }
            _ => drop(join_all(jobs.into_iter().map(|job| self.job(job))).await),
        }
    }

    async fn job(&self, Job { host, steps, .. }: &Job) {
        let client = &self.planned.session.client;
        if host.is_none() && self.has_nowhere_to_run() {
            self.progress().stopped = true;
            return;
        }
        for step in steps {
            let subject = host.as_ref().map_or(client.cluster.to_string(), ToString::to_string);
            let task = client.reporter.task(subject, step.to_string());
            let result = match host.as_ref().or(self.planned.plan.via.as_ref()) {
                Some(address) => self.step(address, step).instrument(task.span()).await,
                None => Err(Error::failed("no control-plane host answers")),
            };
            match result {
                Ok(()) => task.finish(""),
                Err(mut error) => {
                    drop(task);
                    // A host that has passed as healthy stays on what it runs.
                    if let (Some(address), Step::BeginRoll, false) =
                        (host, &steps[0], matches!(step, Step::BeginRoll | Step::EndRoll))
                    {
                        error =
                            self.recover(address, error, !matches!(step, Step::Drain { .. })).await;
                    }
                    return self.fail(host.as_ref(), step, error);
                }
            }
        }
    }

    async fn step(&self, address: &HostAddress, step: &Step) -> Result<()> {
        match step {
            Step::Claim => self.claim(address).await,
            Step::Repair => self.repair(address).await,
            Step::Deliver { slot } => {
                self.deliver(slot, [address].into_iter()).await;
                Ok(())
            }
            Step::Activate { slot } => self.activate(address, slot).await,
            Step::RemoveImport { slot } => {
                let paths = self.planned.desired.record.paths();
                self.ask(address, Request::RemoveSlot(paths, slot.clone())).await.map(drop)
            }
            Step::Render { slot } => self.render(address, slot).await,
            Step::Hook(bound) => self.hook(address, bound).await,
            Step::FinishHooks => self.finish_hooks().await,
            Step::PreloadImages => self.preload_images(address).await,
            Step::Adopt => self.adopt(address).await,
            Step::Stop => self.stop(address).await,
            Step::InstallPackages => self.install_packages(address).await,
            Step::Validate => self.validate(address).await,
            Step::SetFirewall => self.set_firewall(address).await,
            Step::CheckPorts => self.check_ports(address).await,
            Step::SetUp => self.set_up(address).await,
            Step::RestartServices => self.restart_services(address).await,
            Step::ResetPods => self.reset(address, Reset::Pods).await,
            Step::ResetNode => self.reset(address, Reset::Node).await,
            Step::Prefetch => self.prefetch(address).await,
            Step::Init => self.label_files(address).and_then(|()| self.init(address)).await,
            Step::Join => self.label_files(address).and_then(|()| self.join(address)).await,
            Step::AwaitApi => self.await_api().await,
            Step::AwaitApiVip => self.await_api_vip().await,
            Step::ProveNetwork => self.prove_network().await,
            Step::RewriteSecrets => self.rewrite_secrets().await,
            Step::AwaitNode { ready } => self.await_node(address, *ready).await,
            Step::Label { labels, taints } => self.label(address, labels, taints).await,
            Step::AwaitSystem => self.await_system(Enough::One).await,
            Step::Launch { slot, index, mend, .. } => {
                self.launch(address, slot, *index, *mend).await
            }
            Step::Uninstall { slot, name } => self.uninstall(slot, name).await,
            Step::Prune => self.prune().await,
            Step::Workload { name, .. } => self.place_workload(address, name).await,
            Step::Snapshot { name } => self.snapshot(address, name).await,
            Step::BeginRoll => self.begin_roll(address).await,
            Step::Replace(component, cause) => self.replace(address, *component, *cause).await,
            Step::CommitVersion => self.commit_version().await,
            Step::Settle => self.settle().await,
            Step::BeginRestore | Step::SaveAddresses => self.update(|_| {}).await,
            Step::RelayEtcd => self.relay_etcd(address).await,
            Step::UpdateEtcdPeers => self.update_etcd_peers().await,
            Step::Readdress => self.readdress(address).await,
            Step::AwaitAddress => self.await_address(address).await,
            Step::FinishReaddress => self.finish_readdress().await,
            Step::AwaitApplications => self.await_applications().await,
            Step::CopyFlagFiles => self.copy_flag_files(address).await,
            Step::ReadSecrets => self.read_secrets().await,
            Step::Uncordon => self.uncordon(&self.node_host(address)?.node.name).await,
            Step::WaitHealthy => self.wait_healthy(address, Versions::Desired).await,
            Step::EndRoll => self.end_roll(address).await,
            Step::RollBackHost => self.roll_back_host(address).await,
            Step::UpgradeAddons => self.upgrade_addons(address).await,
            Step::VerifySnapshot => self.restore(address, Restore::Verify).await,
            Step::InstallSnapshot => self.restore(address, Restore::Install).await,
            Step::Renew => self.renew(address).await,
            Step::AwaitControlPlane => self.await_control_plane(address).await,
            Step::Rekey => self.rekey(address).await,
            Step::Drain { node } => self.drain(node).await,
            Step::LeaveEtcd { member } => self.leave_etcd(*member).await,
            Step::Wipe => self.wipe(address).await,
            Step::DeleteNode { node } => self.delete_node(node).await,
            Step::Forget => self.forget(address).await,
        }
    }

    /// With every worker failed, applications would only wait for their deadline.
    fn has_nowhere_to_run(&self) -> bool {
        let DesiredState { record, leaving, .. } = &self.planned.desired;
        let workers =
            record.members.iter().filter(|it| !it.is_master() && !leaving.contains(&it.address));
        let mut workers = workers.peekable();
        record.kubernetes.is_some()
            && !record.is_readdressing()
            && workers.peek().is_some()
            && workers.all(|it| self.progress().failed.contains(&it.address))
    }

    fn progress(&self) -> MutexGuard<'_, Progress> {
        self.progress.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn host(&self, address: &HostAddress) -> Result<&Host> {
        self.planned.session.host(address)
    }

    fn agent(&self, address: &HostAddress) -> Result<&dyn Agent> {
        self.host(address)?;
        self.agents
            .get(address)
            .map(AsRef::as_ref)
            .ok_or_else(|| Error::failed(format!("{address} has no agent")))
    }

    async fn ask(&self, address: &HostAddress, request: Request) -> Result<()> {
        self.agent(address)?.run(request).await.map(drop)
    }

    fn node_settings(&self, address: &HostAddress) -> Result<NodeSettings> {
        Ok(self.node_host(address)?.settings(self.distribution()?.profile()))
    }

    fn member(&self, address: &HostAddress) -> Result<&Member> {
        let member = self.planned.desired.record.member(address);
        member.ok_or_else(|| Error::failed(format!("{address} is not in the record")))
    }

    fn node_host(&self, address: &HostAddress) -> Result<NodeHost<'_>> {
        let member = self.member(address)?;
        match (&member.node, self.planned.observed.host(address)) {
            (Some(node), Some(observed)) => {
                Ok(NodeHost { spec: member, node, facts: &observed.facts })
            }
            _ => Err(Error::failed(format!("{address} has no name or address for a Node"))),
        }
    }

    fn distribution(&self) -> Result<&dyn Distribution> {
        self.distribution.as_deref().ok_or_else(|| {
            Error::input("this needs Kubernetes, and the cluster's image has none")
                .with_help("build the image FROM a Kubernetes base")
        })
    }

    fn via(&self) -> Result<&HostAddress> {
        self.planned.plan.via.as_ref().ok_or_else(|| Error::failed("no control-plane host answers"))
    }

    fn api(&self) -> Result<Api> {
        self.api_on(self.via()?)
    }

    fn api_on(&self, master: &HostAddress) -> Result<Api> {
        Ok(Api {
            host: self.host(master)?.clone(),
            env: self.distribution()?.profile().admin_env(),
        })
    }
}
