//! Carrying a plan out.

mod applications;
mod certificates;
mod cluster;
mod health;
mod hooks;
mod host;
mod restore;
mod saving;
mod upgrade;
mod waiting;
mod workloads;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::{Mutex, MutexGuard, OnceLock, PoisonError};

use futures::future::join_all;
use sealift_image::{Error, Result, Tree};
use sealift_transfer::{Agent, Delivered, Host, HostAddress};
use tracing::Instrument;

use super::desired::DesiredState;
use super::desired::mode::Mode;
use super::plan::Job;
use super::plan::step::Step;
use super::planned::{Outcome, PlannedChange};
use crate::agent::cleanup::Reset;
use crate::agent::node::NodeSettings;
use crate::agent::request::Request;
use crate::distribution::maintenance::Restore;
use crate::distribution::{self, Distribution, NodeHost};
use crate::kube::kubectl::Api;
use crate::kube::readiness::Enough;
use crate::state::record::{Member, Record};

/// One go through a plan.
struct Run<'a> {
    planned: &'a PlannedChange,
    distribution: Option<Box<dyn Distribution>>,
    agents: BTreeMap<HostAddress, Agent>,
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
}

pub(crate) async fn apply(planned: &mut PlannedChange) -> Result<Outcome> {
    let record = &planned.desired.record;
    let hosts = planned
        .observed
        .hosts
        .keys()
        .filter(|a| planned.observed.host(a).is_some_and(|h| h.belongs_to(record)));
    let (session, patience) = (&planned.session, planned.options.timeout);
    let reached =
        session.hosts.iter().filter_map(|(address, it)| Some((address, &it.as_ref().ok()?.host)));
    let agents = reached.map(|(address, host)| {
        host.set_patience(patience);
        (address.clone(), session.client.agent(host, record, patience))
    });
    let run = Run {
        planned,
        agents: agents.collect(),
        distribution: distribution::of(record)?,
        record: record.clone().into(),
        progress: Mutex::new(Progress { claimed: hosts.cloned().collect(), ..Progress::default() }),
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
    async fn all(&self) -> Result<Outcome> {
        let PlannedChange { plan, desired, session, .. } = self.planned;
        let home = session.client.cache();
        let mut stages = &plan.stages[..];
        let mut changed = !plan.is_empty();
        if !desired.mode.is_destroy() {
            // The ID is kept here before any host gets it, and on the hosts before anything else.
            home.save_record(&desired.record)?;
            if let Some(claims) = stages.first().filter(|stage| stage[0].steps == [Step::Claim]) {
                self.stage(claims).await;
                stages = &stages[1..];
            }
            changed |= self.save_if_changed().await?;
        }
        let first_removal = stages.iter().position(|stage| stage[0].removes);
        let (changes, removals) = stages.split_at(first_removal.unwrap_or(stages.len()));
        self.stages(changes).await;
        if !self.progress().stopped {
            self.confirm_nodes().await;
        }
        // Hosts that leave may be what the failed ones were to replace.
        let holds_back = !removals.is_empty() && !self.progress().errors.is_empty();
        if holds_back {
            let hosts: Vec<String> = desired.leaving.iter().map(ToString::to_string).collect();
            session.client.reporter.warn(format!(
                "not removing {} until the other hosts are as desired",
                hosts.join(", ")
            ));
        } else {
            self.stages(removals).await;
        }
        self.sync_hosts().await;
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
        let mut progress = self.progress();
        let later = std::mem::take(&mut progress.later);
        progress.errors.extend(later);
        progress.errors.extend(plan.failures.iter().filter(|_| !plan.provisional).cloned());
        if !progress.errors.is_empty() {
            let total = desired.scope.union(&desired.leaving).count();
            let done = total.saturating_sub(progress.failed.len() + plan.failures.len());
            let count = if progress.stopped || holds_back || total < 2 {
                String::new()
            } else {
                format!("{done} of {total} hosts are done. ")
            };
            let summary = match (abandoned, desired.mode.is_upgrade()) {
                (true, _) => "The cluster stays on its previous release.".into(),
                (false, true) => "The upgrade stopped. Run the same command again to go on, or `sealift rollback`.".into(),
                (false, false) => format!("{count}Run the same command again to finish."),
            };
            return Err(Error::several(summary, std::mem::take(&mut progress.errors)));
        }
        if desired.mode.is_destroy() {
            home.forget()?;
        }
        let members = record.members.iter().filter(|_| !desired.mode.is_destroy());
        Ok(Outcome {
            cluster: record.name.to_string(),
            changed,
            hosts: members.map(|member| member.address.clone()).collect(),
            sent_files: progress.delivered.values().map(|delivered| delivered.sent_files).sum(),
            sent_bytes: progress
                .delivered
                .values()
                .map(|delivered| delivered.sent_bytes)
                .chain(self.agents.values().map(Agent::sent_bytes))
                .sum(),
            not_wiped: plan.not_wiped.clone(),
            kubeconfig,
        })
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
                    if let (Some(address), Step::BeginRoll, false) =
                        (host, &steps[0], *step == Step::BeginRoll)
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
            Step::Render { slot } => self.render(address, slot).await,
            Step::Hook(bound) => self.hook(address, bound).await,
            Step::FinishHooks => self.finish_hooks().await,
            Step::PreloadImages => self.preload_images(address).await,
            Step::Adopt => self.adopt(address).await,
            Step::Stop => self.stop(address).await,
            Step::InstallPackages => self.install_packages(address).await,
            Step::Validate => self.validate(address).await,
            Step::SetUp => self.set_up(address).await,
            Step::RestartServices => self.restart_services(address).await,
            Step::ResetPods => self.reset(address, Reset::Pods).await,
            Step::ResetNode => self.reset(address, Reset::Node).await,
            Step::Init => self.init(address).await,
            Step::Join => self.join(address).await,
            Step::AwaitApi => self.await_api().await,
            Step::AwaitNode { ready } => self.await_node(address, *ready).await,
            Step::Label { labels, taints } => self.label(address, labels, taints).await,
            Step::AwaitSystem => self.await_system(Enough::One).await,
            Step::Launch { slot, index, mend, .. } => {
                self.launch(address, slot, *index, *mend).await
            }
            Step::Uninstall { slot, name } => self.uninstall(slot, name).await,
            Step::Prune => self.prune().await,
            Step::Workload { name, .. } => self.place_workload(address, name).await,
            Step::Snapshot => self.snapshot(address).await,
            Step::BeginRoll => self.begin_roll(address).await,
            Step::Replace(component) => self.replace(address, *component).await,
            Step::WaitHealthy => {
                self.wait_healthy(
                    address,
                    self.planned.desired.record.kubernetes.as_ref().map(|k| &k.version),
                )
                .await
            }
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

    fn fail(&self, host: Option<&HostAddress>, step: &Step, error: Error) {
        let PlannedChange { desired, plan, .. } = self.planned;
        let record = &desired.record;
        let output = record.redact(error.output().unwrap_or(""));
        let place =
            host.or(plan.via.as_ref()).map(|host| record.describe(host)).unwrap_or_default();
        let message = match host {
            None => format!("cannot {step} on {place}"),
            Some(host) if desired.leaving.contains(host) => format!("cannot remove {place}"),
            Some(_) if record.is_being_adopted() => format!("cannot adopt {place}"),
            Some(_) if desired.mode.is_upgrade() => format!("cannot upgrade {place}"),
            Some(_) if desired.mode.goes_back() || matches!(desired.mode, Mode::Renew) => {
                format!("cannot change {place}")
            }
            Some(_) if desired.mode.launches() => format!("cannot install {place}"),
            Some(_) => format!("cannot join {place}"),
        };
        let error = error.with_output(output).context(message);
        let mut progress = self.progress();
        progress.errors.push(if host.is_some() {
            error.with_step(step.to_string())
        } else {
            error
        });
        progress.failed.extend(host.cloned());
        // After a control plane has failed to come or go, etcd is in no state for the next.
        let is_master =
            host.and_then(|host| record.member(host)).is_some_and(|member| member.is_master());
        let unsettles = is_master && matches!(step, Step::Join | Step::LeaveEtcd { .. });
        let is_first = host == plan.via.as_ref() && !record.is_running();
        // What replaces something that runs is not tried on a second host.
        let rolls = plan.stages.iter().flatten().any(|job| job.steps[0] == Step::BeginRoll);
        let replaces = rolls
            || desired.mode.snapshot().is_some()
            || record.is_being_adopted()
            || matches!(step, Step::Workload { .. } | Step::Renew);
        progress.stopped |=
            replaces || host.is_none() || unsettles || is_first || desired.mode.is_destroy();
    }

    /// With every worker failed, applications would only wait for their deadline.
    fn has_nowhere_to_run(&self) -> bool {
        let DesiredState { record, leaving, .. } = &self.planned.desired;
        let workers =
            record.members.iter().filter(|it| !it.is_master() && !leaving.contains(&it.address));
        let mut workers = workers.peekable();
        record.kubernetes.is_some()
            && workers.peek().is_some()
            && workers.all(|it| self.progress().failed.contains(&it.address))
    }

    fn progress(&self) -> MutexGuard<'_, Progress> {
        self.progress.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn host(&self, address: &HostAddress) -> Result<&Host> {
        self.planned.session.host(address)
    }

    fn agent(&self, address: &HostAddress) -> Result<&Agent> {
        self.host(address)?;
        self.agents.get(address).ok_or_else(|| Error::failed(format!("{address} has no agent")))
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
        Ok(Api {
            host: self.host(self.via()?)?.clone(),
            env: self.distribution()?.profile().admin_env(),
        })
    }
}
