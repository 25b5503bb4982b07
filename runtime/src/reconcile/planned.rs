//! A planned change, what it tells the user beforehand, and what it came to.

use std::collections::BTreeMap;
use std::path::PathBuf;

use sealift_image::{Error, Result};
use sealift_transfer::HostAddress;
use serde::Serialize;

use super::desired::DesiredState;
use super::observe::state::ObservedState;
use super::plan::Plan;
use crate::host::finding::{Finding, Severity};
use crate::release::image::ClusterImage;
use crate::session::connections::Session;
use crate::spec::options::Options;
use crate::state::versions::Versions;

/// A change that has been planned. Its hosts stay locked until it is dropped.
pub struct PlannedChange {
    pub(crate) session: Session,
    pub(crate) desired: DesiredState,
    pub(crate) contents: Vec<ClusterImage>,
    pub(crate) options: Options,
    pub(crate) observed: ObservedState,
    pub(crate) plan: Plan,
    pub(crate) findings: Vec<Finding>,
    /// Whether it is refused if the record is outdated or forked.
    pub(super) trusts_record: bool,
    pub(super) is_for_whole_cluster: bool,
}

/// What a change came to.
#[derive(Debug, Clone, Default, Serialize)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct Outcome {
    pub cluster: String,
    pub changed: bool,
    /// The hosts that the cluster now has.
    pub hosts: Vec<HostAddress>,
    pub sent_files: u64,
    pub sent_bytes: u64,
    /// Hosts that left the cluster, but could not be wiped.
    pub not_wiped: Vec<HostAddress>,
    pub kubeconfig: Option<PathBuf>,
    /// Those of the Helm charts that were installed, by application. They are not logged.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub notes: BTreeMap<String, String>,
    /// Set after an upgrade that changed an image.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub upgraded: Option<Upgraded>,
}

#[derive(Debug, Clone, Serialize)]
#[non_exhaustive]
pub struct Upgraded {
    pub from: Versions,
    pub to: Versions,
}

impl Outcome {
    /// With what an `earlier` part of the same command did.
    #[must_use]
    pub fn after(mut self, mut earlier: Self) -> Self {
        self.changed |= earlier.changed;
        self.sent_files += earlier.sent_files;
        self.sent_bytes += earlier.sent_bytes;
        self.not_wiped.extend(earlier.not_wiped);
        earlier.notes.append(&mut self.notes);
        let upgraded = match (earlier.upgraded, self.upgraded) {
            (Some(first), Some(last)) => Some(Upgraded { from: first.from, to: last.to }),
            (first, last) => first.or(last),
        };
        Self { notes: earlier.notes, upgraded, ..self }
    }
}

impl PlannedChange {
    pub fn plan(&self) -> &Plan {
        &self.plan
    }

    /// What preflight found, members that cannot be reached included.
    pub fn findings(&self) -> Vec<Finding> {
        let lost = self
            .desired
            .scope
            .iter()
            .filter(|a| self.findings.iter().all(|f| f.host.as_ref() != Some(a)));
        let lost = lost.filter_map(|a| {
            Some(Finding::from_error("ssh", self.observed.hosts.get(a)?.as_ref().err()?).on(a))
        });
        self.findings.iter().cloned().chain(lost).collect()
    }

    /// What carrying it out would destroy, for the user to agree to.
    pub fn loss(&self) -> Option<String> {
        let removed: Vec<String> =
            self.plan.removed_hosts().iter().map(ToString::to_string).collect();
        let record = &self.desired.record;
        let hosts = (!removed.is_empty()).then(|| {
            format!(
                "This removes {} from cluster {}, with all its data there.",
                removed.join(", "),
                record.name
            )
        });
        let data = self.options.delete_data.then(|| {
            "Volumes, namespaces and definitions that no application wants are deleted.".to_owned()
        });
        let losses: Vec<String> =
            [self.desired.loss.clone(), hosts, data].into_iter().flatten().collect();
        // Neither a change of keys nor saving a chosen copy of the record takes a step.
        let changes_keys = self.desired.before.as_ref().is_some_and(|it| it.trust != record.trust);
        let overwrites = changes_keys || (!self.trusts_record && !self.desired.mode.is_destroy());
        (!losses.is_empty() && (overwrites || !self.plan.is_empty())).then(|| losses.join(" "))
    }

    pub(super) fn upgraded(&self) -> Option<Upgraded> {
        let before = self.desired.before.as_ref().filter(|_| self.desired.mode.is_upgrade())?;
        let (from, to) = (Versions::settled(before), Versions::of(&self.desired.record));
        (from != to).then_some(Upgraded { from, to })
    }

    /// The hosts that were looked at.
    pub fn hosts(&self) -> impl Iterator<Item = &HostAddress> {
        self.observed.hosts.keys()
    }

    /// Reports the warnings, and fails with all the errors.
    pub fn check(&self) -> Result<()> {
        self.check_with("Nothing was changed.")
    }

    pub(super) fn check_with(&self, summary: &str) -> Result<()> {
        let (record, reporter) = (&self.desired.record, &self.session.client.reporter);
        self.desired.warnings.iter().for_each(|warning| reporter.warn(warning));
        let mut errors = Vec::new();
        for finding @ Finding { host, problem, remedy, .. } in &self.findings {
            if finding.severity == Severity::Error {
                errors.push(finding.to_error(record));
                continue;
            }
            let host = host
                .as_ref()
                .map(|host| format!("{}: ", record.describe(host)))
                .unwrap_or_default();
            let remedy =
                if remedy.is_empty() { String::new() } else { format!("\n  help: {remedy}") };
            reporter.warn(format!("{host}{problem}{remedy}"));
        }
        if errors.is_empty() {
            return Ok(());
        }
        errors.extend(self.plan.failures.clone());
        Err(Error::several(summary, errors))
    }

    /// Fails if members that the change is for do not answer, as applying it would in the end.
    pub fn unreachable(&self) -> Result<()> {
        match self.plan.failures.len() {
            0 => Ok(()),
            count => Err(Error::several(
                format!("The plan leaves out {count} of the hosts."),
                self.plan.failures.clone(),
            )),
        }
    }
}
