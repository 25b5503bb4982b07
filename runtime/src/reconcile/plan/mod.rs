//! From the wanted cluster and what was seen, to the steps between them. Pure: `--dry-run`
//! prints the very plan that is carried out.

mod adopt;
mod applications;
mod certificates;
mod changes;
mod drain;
mod firewall;
mod hooks;
mod install;
mod join;
mod labels;
mod prepare;
mod readdress;
mod remove;
mod restore;
pub(crate) mod step;
#[cfg(test)]
mod tests;
mod upgrade;
mod upgrade_checks;

use std::fmt;

use sealift_image::Error;
use sealift_transfer::HostAddress;
use serde::Serialize;
use tracing::debug;

use self::step::Step;
use super::desired::DesiredState;
use super::observe::state::{ObservedHost, ObservedState};
use crate::host::finding::{Finding, Severity};
use crate::session::connections::unreachable;
use crate::spec::options::Options;
use crate::state::hooks::BoundHook;
use crate::state::member::Member;

/// Stages that run one after another. The jobs of a stage run side by side.
#[derive(Debug, Clone, Default, Serialize)]
pub struct Plan {
    /// How images, inputs, versions and settings change, a line for each.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub(crate) changes: Vec<String>,
    pub(crate) stages: Vec<Vec<Job>>,
    /// Costs that the user may not expect.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub(crate) cautions: Vec<String>,
    /// The control-plane host on which kubectl and the applications' commands run.
    #[serde(skip)]
    pub(crate) via: Option<HostAddress>,
    /// It only revives the control plane, or saves the record; the rest is planned after that.
    #[serde(skip)]
    pub(crate) provisional: bool,
    /// A control-plane host that cannot save the record fails the command, and is no mere warning.
    #[serde(skip)]
    pub(crate) needs_every_save: bool,
    /// Members that cannot be worked on. They fail the command, but stop no other host.
    #[serde(skip)]
    pub(crate) failures: Vec<Error>,
    /// Hosts that leave the cluster without being wiped.
    #[serde(skip)]
    pub(crate) not_wiped: Vec<HostAddress>,
}

/// Steps for one host, in order. After a failure, the host gets no more.
#[derive(Debug, Clone, Serialize)]
pub(crate) struct Job {
    /// `None` for steps of the cluster as a whole.
    pub(crate) host: Option<HostAddress>,
    pub(crate) steps: Vec<Step>,
    /// Whether it is part of taking hosts out, which waits until the others are as desired.
    #[serde(skip)]
    pub(crate) removes: bool,
}

impl Plan {
    pub fn is_empty(&self) -> bool {
        self.stages.is_empty()
    }

    /// How images, inputs, versions and settings change, a line for each.
    pub fn changes(&self) -> &[String] {
        &self.changes
    }

    /// Costs that the user may not expect: a downgrade, applications that are uninstalled, and
    /// pods that have no other Node to run on.
    pub fn cautions(&self) -> &[String] {
        &self.cautions
    }

    /// The hosts that it takes out of the cluster.
    pub(crate) fn removed_hosts(&self) -> Vec<&HostAddress> {
        let removes =
            |job: &&Job| job.steps.iter().any(|step| matches!(step, Step::Wipe | Step::Forget));
        self.stages.iter().flatten().filter(removes).filter_map(|job| job.host.as_ref()).collect()
    }

    /// Each hook that has materials, with each host that runs it.
    pub(crate) fn materials(&self) -> Vec<(&HostAddress, &BoundHook)> {
        let mut needs = Vec::new();
        for Job { host, steps, .. } in self.stages.iter().flatten() {
            for step in steps {
                match (step, host.as_ref().or(self.via.as_ref())) {
                    (Step::Hook(bound), Some(host)) if !bound.hook.materials.is_empty() => {
                        needs.push((host, bound))
                    }
                    _ => {}
                }
            }
        }
        needs
    }

    fn stage(&mut self, jobs: impl IntoIterator<Item = (Option<HostAddress>, Vec<Step>)>) {
        let jobs = jobs.into_iter().filter(|(_, steps)| !steps.is_empty());
        let jobs: Vec<Job> =
            jobs.map(|(host, steps)| Job { host, steps, removes: false }).collect();
        for Job { host, steps, .. } in &jobs {
            let (host, steps) =
                (host.as_ref().map(ToString::to_string), steps.iter().map(ToString::to_string));
            debug!(host, steps = steps.collect::<Vec<_>>().join("; "), "planned");
        }
        self.stages.extend((!jobs.is_empty()).then_some(jobs));
    }
}

impl fmt::Display for Plan {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.changes.iter().try_for_each(|line| writeln!(f, "{line}"))?;
        for (number, stage) in (1..).zip(&self.stages) {
            for (at, Job { host, steps, .. }) in stage.iter().enumerate() {
                let number = if at == 0 { format!("{number}.") } else { String::new() };
                let host = host.as_ref().map_or("cluster".into(), ToString::to_string);
                let steps: Vec<String> = steps.iter().map(ToString::to_string).collect();
                writeln!(f, "{number:<4}{host}: {}", steps.join("; "))?;
            }
        }
        Ok(())
    }
}

/// The plan, and what stands against it.
pub(crate) fn plan(
    desired: &DesiredState,
    observed: &ObservedState,
    options: &Options,
) -> (Plan, Vec<Finding>) {
    let mut planner =
        Planner { desired, observed, options, plan: Plan::default(), findings: Vec::new() };
    observed.log();
    if desired.mode.is_destroy() {
        planner.destroy();
    } else if let Some(finding) =
        restore::in_the_way(desired).or_else(|| readdress::in_the_way(desired))
    {
        planner.findings.push(finding);
    } else {
        planner.reachability();
        planner.save_addresses();
        planner.reconcile();
        if !planner.plan.provisional {
            let others = planner.plan.stages.len();
            planner.remove(options.drain);
            planner.plan.stages[others..].iter_mut().flatten().for_each(|job| job.removes = true);
        }
    }
    if !options.hooks && !desired.leaving.is_empty() && desired.record.legacy_base().is_some() {
        let problem =
            "the base's own scripts do not run either, so what they installed stays".into();
        planner.findings.push(Finding::warning(
            "hooks",
            problem,
            "remove its runtime and registry by hand",
        ));
    }
    planner.bring_materials();
    planner.describe_changes();
    for Finding { host, severity, check, problem, .. } in &planner.findings {
        debug!(host = host.as_ref().map(ToString::to_string), ?severity, check, problem, "found");
    }
    (planner.plan, planner.findings)
}

struct Planner<'a> {
    desired: &'a DesiredState,
    observed: &'a ObservedState,
    options: &'a Options,
    plan: Plan,
    findings: Vec<Finding>,
}

impl Planner<'_> {
    /// A new host that cannot be reached stops everything before it starts. A member that is
    /// down must not keep the others from being mended, and one that is not needed only warns.
    fn reachability(&mut self) {
        let Self { desired, observed, .. } = *self;
        let running =
            desired.record.kubernetes.as_ref().is_none_or(|kubernetes| kubernetes.established);
        for (address, host) in &observed.hosts {
            let Err(error) = host else { continue };
            let is_member =
                desired.before.as_ref().is_some_and(|before| before.member(address).is_some());
            let finding = Finding::from_error("ssh", error).on(address);
            if desired.scope.contains(address)
                && running
                && is_member
                && desired.mode.snapshot().is_none()
            {
                self.plan.failures.push(unreachable(&desired.record.describe(address), error));
            } else if desired.scope.contains(address)
                || (is_member && !running && !desired.scope.is_empty())
            {
                self.findings.push(finding);
            } else if !desired.leaving.contains(address) {
                self.findings.push(Finding { severity: Severity::Warning, ..finding });
            }
        }
        let Some(api) = observed.api() else { return };
        let others = desired.record.members.iter().filter(|m| {
            !desired.scope.contains(&m.address) && !desired.leaving.contains(&m.address)
        });
        for member in others {
            let Some(node) = &member.node else { continue };
            let problem = match api.nodes.get(&*node.name) {
                None => format!("the cluster has no Node {}", node.name),
                Some(found) if !found.is_ready() => format!("its Node {} is not Ready", node.name),
                Some(_) => continue,
            };
            let remedy = "`sealift apply` brings it back; `sealift delete` forgets it";
            self.findings.push(Finding::warning("node", problem, remedy).on(&member.address));
        }
    }
}

type Hosts<'a> = [(&'a Member, &'a ObservedHost)];
