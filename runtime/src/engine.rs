//! One way through for `run`, `apply`, `join` and `delete`: observe, plan, apply.

use std::num::NonZeroUsize;
use std::path::PathBuf;
use std::time::Duration;

use sealift_image::{Error, Result};
use sealift_transfer::{Host, HostAddress};
use serde::Serialize;

use crate::cluster::{HostSpec, Role};
use crate::contents::Content;
use crate::distribution::{self, Needs};
use crate::finding::{Finding, Severity};
use crate::layout::{DEFAULT_DATA_ROOT, Layout};
use crate::observe::{self, Depth, Facts, Seen};
use crate::operator::Operator;
use crate::plan::{self, Plan};
use crate::preflight;
use crate::session::Session;
use crate::steps;
use crate::wish::{Change, Survey, Wish};

#[derive(Debug, Clone)]
pub struct Options {
    /// Only look: take no locks, and leave a plan that is not to be applied.
    pub dry_run: bool,
    /// Hash every file on the hosts again.
    pub verify: bool,
    /// Move a host's pods away before it is removed.
    pub drain: bool,
    /// How many workers an upgrade takes at a time.
    pub batch: NonZeroUsize,
    /// Also remove the volumes, namespaces and definitions that applications have dropped.
    pub delete_data: bool,
    /// Run hooks.
    pub hooks: bool,
    /// How long one wait, one hook or one of an application's scripts may take.
    pub timeout: Duration,
}

impl Default for Options {
    fn default() -> Self {
        Self {
            dry_run: false,
            verify: false,
            drain: true,
            batch: NonZeroUsize::MIN,
            delete_data: false,
            hooks: true,
            timeout: Duration::from_secs(600),
        }
    }
}

/// A change that has been planned. Its hosts stay locked until it is dropped.
pub struct Prepared {
    pub(crate) session: Session,
    pub(crate) wish: Wish,
    pub(crate) contents: Vec<Content>,
    pub(crate) options: Options,
    pub(crate) seen: Seen,
    pub(crate) plan: Plan,
    pub(crate) findings: Vec<Finding>,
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
}

impl Operator {
    /// Looks at the cluster and plans `change`. Nothing is changed yet.
    pub async fn prepare(&self, change: Change, options: Options) -> Result<Prepared> {
        let depth = Depth {
            verify: options.verify,
            etcd: false,
            certificates: matches!(change, Change::Renew(_)),
        };
        self.prepare_to(change, options, depth).await
    }

    pub(crate) async fn prepare_to(
        &self,
        mut change: Change,
        options: Options,
        depth: Depth,
    ) -> Result<Prepared> {
        let task = self.reporter.task(&self.cluster, "look at the hosts");
        if let Change::Install(install) = &mut change
            && install.cluster.hosts.is_empty()
            && install.or_here
            && self.via.is_empty()
            && self.cluster_home().record()?.is_none()
        {
            install.cluster.hosts.push(self.this_machine().await?);
        }
        let mut session = Session::open(self, &change.named(), !options.dry_run).await?;
        let survey = match &change {
            Change::Adopt(_) if session.record.is_none() => {
                Some(Survey::take(&mut session, &change.named()).await?)
            }
            _ => None,
        };
        let (mut wish, contents) = Wish::new(&change, &session, survey)?;
        if let Some(key) =
            self.key_for(Some(&wish.record)).filter(|_| !contents.is_empty()).transpose()?
        {
            contents.iter().try_for_each(|content| content.verify(&self.store, &key))?;
            wish.record.signing_key = Some(key.to_pem());
        }
        session.reach(wish.scope.union(&wish.leaving).cloned()).await?;
        let (seen, plan, findings) = Default::default();
        let mut prepared = Prepared { session, wish, contents, options, seen, plan, findings };
        prepared.look(depth).await?;
        task.finish("");
        Ok(prepared)
    }

    async fn this_machine(&self) -> Result<HostSpec> {
        let mut spec =
            HostSpec { local: true, ..HostSpec::new("127.0.0.1".parse()?, Role::Master) };
        let host = Host::local(spec.address.clone()).await?;
        let facts =
            Facts::gather(&host, &Layout::new(DEFAULT_DATA_ROOT, &self.cluster), &Needs::default())
                .await?;
        // Under the address that others reach it at, so that they can carry on over SSH.
        if let Some(ip) = observe::choose_address(&spec, &facts, &mut Vec::new()) {
            spec.address = ip.to_string().parse()?;
        }
        Ok(spec)
    }
}

impl Prepared {
    async fn look(&mut self, depth: Depth) -> Result<()> {
        self.seen = observe::observe(&self.session, &mut self.wish, &self.contents, depth).await?;
        let distribution = distribution::of(&self.wish.record)?;
        self.findings = preflight::check(&self.wish, &self.seen, distribution.as_deref())?;
        let (plan, findings) = plan::plan(&self.wish, &self.seen, &self.options);
        self.plan = plan;
        self.findings.extend(findings);
        let mut hooks: Vec<_> =
            self.plan.materials().into_iter().map(|(_, placed)| placed).collect();
        hooks.dedup();
        let faults = hooks.into_iter().filter_map(|placed| crate::hooks::check(&placed.hook).err());
        self.findings.extend(faults.map(|error| Finding::from_error("hooks", &error)));
        self.findings.sort_by(|a, b| (&a.host, a.severity).cmp(&(&b.host, b.severity)));
        Ok(())
    }

    pub fn plan(&self) -> &Plan {
        &self.plan
    }

    /// What preflight found, members that cannot be reached included.
    pub fn findings(&self) -> Vec<Finding> {
        let lost = self
            .wish
            .scope
            .iter()
            .filter(|a| self.findings.iter().all(|f| f.host.as_ref() != Some(a)));
        let lost = lost.filter_map(|a| {
            Some(Finding::from_error("ssh", self.seen.hosts.get(a)?.as_ref().err()?).on(a))
        });
        self.findings.iter().cloned().chain(lost).collect()
    }

    /// What carrying it out would destroy, for the user to agree to.
    pub fn loss(&self) -> Option<String> {
        let removed: Vec<String> =
            self.plan.removed_hosts().iter().map(ToString::to_string).collect();
        let record = &self.wish.record;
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
            [self.wish.loss.clone(), hosts, data].into_iter().flatten().collect();
        (!losses.is_empty() && !self.plan.is_empty()).then(|| losses.join(" "))
    }

    /// The hosts that were looked at.
    pub fn hosts(&self) -> impl Iterator<Item = &HostAddress> {
        self.seen.hosts.keys()
    }

    /// Reports the warnings, and fails with all the errors.
    pub fn check(&self) -> Result<()> {
        let (record, reporter) = (&self.wish.record, &self.session.operator.reporter);
        self.wish.warnings.iter().for_each(|warning| reporter.warn(warning));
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
        Err(Error::several("Nothing was changed.", errors))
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

    /// Carries the plan out. Call [`Prepared::check`] first, to see the warnings.
    pub async fn apply(mut self) -> Result<Outcome> {
        if self.options.dry_run || self.findings.iter().any(|f| f.severity == Severity::Error) {
            self.check()?;
            return Err(Error::failed("a dry run's plan cannot be applied"));
        }
        if !self.plan.provisional {
            return steps::apply(&mut self).await;
        }
        let revived = steps::apply(&mut self).await?;
        self.wish.restored = self.wish.restore.take().is_some();
        self.wish.warnings.clear();
        self.session.refresh().await;
        self.look(Depth::default()).await?;
        if let Some(Err(error)) = &self.seen.api {
            return Err(error.clone());
        }
        self.check()?;
        let rest = steps::apply(&mut self).await?;
        let (sent_files, sent_bytes) =
            (revived.sent_files + rest.sent_files, revived.sent_bytes + rest.sent_bytes);
        Ok(Outcome { changed: true, sent_files, sent_bytes, ..rest })
    }
}
