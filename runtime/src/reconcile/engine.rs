//! One way through for `run`, `apply`, `join` and `delete`: observe, plan, apply.

use sealift_image::{Error, Result};
use sealift_transfer::Host;
use tracing::Instrument;

use super::change::{Change, Snapshot};
use super::desired::DesiredState;
use super::desired::adopt::Survey;
use super::desired::mode::Mode;
use super::observe::identity::{self, choose_address};
use super::observe::{self, Depth};
use super::planned::{Outcome, PlannedChange};
use super::{apply, plan, preflight};
use crate::clusterfile::materials::check_hook;
use crate::distribution;
use crate::host::facts::{Facts, Requirements};
use crate::host::finding::{Finding, Severity};
use crate::session::client::ClusterClient;
use crate::session::connections::Session;
use crate::spec::host::{HostSpec, Role};
use crate::spec::options::Options;
use crate::state::paths::{DEFAULT_DATA_ROOT, Paths};

impl ClusterClient {
    /// Looks at the cluster and plans `change`. Nothing is changed yet.
    pub async fn prepare(&self, change: Change, options: Options) -> Result<PlannedChange> {
        let depth = Depth {
            verify: options.verify,
            etcd: false,
            certificates: matches!(change, Change::Renew(_)),
        };
        self.prepare_to(change, options, depth).await
    }

    pub(crate) async fn prepare_to(
        &self,
        change: Change,
        options: Options,
        depth: Depth,
    ) -> Result<PlannedChange> {
        let task = self.reporter.task(&self.cluster, "look at the hosts");
        let planned = self.look_and_plan(change, options, depth).instrument(task.span()).await?;
        task.finish("");
        Ok(planned)
    }

    async fn look_and_plan(
        &self,
        mut change: Change,
        options: Options,
        depth: Depth,
    ) -> Result<PlannedChange> {
        if let Change::Install(install) = &mut change
            && install.cluster.hosts.is_empty()
            && install.or_here
            && self.via.is_empty()
            && self.cache().record()?.is_none()
        {
            install.cluster.hosts.push(self.this_machine().await?);
        }
        let mut session = Session::open(self, &change.named(), !options.dry_run).await?;
        // These two start from trouble, and do not go by what the record wants.
        if !matches!(change, Change::Destroy(_) | Change::Restore(Snapshot::Here(_), _)) {
            session.check_lineage()?;
        }
        let survey = match &change {
            Change::Adopt(_) if session.record.is_none() => {
                Some(Survey::take(&mut session, &change.named()).await?)
            }
            _ => None,
        };
        let (mut desired, contents) = DesiredState::new(&change, &session, survey)?;
        if let Some(key) =
            self.key_for(Some(&desired.record)).filter(|_| !contents.is_empty()).transpose()?
        {
            contents.iter().try_for_each(|content| content.verify(&self.store, &key))?;
            desired.record.signing_key = Some(key.to_pem());
        }
        session.reach(desired.scope.union(&desired.leaving).cloned()).await?;
        let (observed, plan, findings) = Default::default();
        let mut planned =
            PlannedChange { session, desired, contents, options, observed, plan, findings };
        planned.look(depth).await?;
        Ok(planned)
    }

    async fn this_machine(&self) -> Result<HostSpec> {
        let mut spec =
            HostSpec { local: true, ..HostSpec::new("127.0.0.1".parse()?, Role::Master) };
        let host = Host::local(spec.address.clone()).await?;
        let facts = Facts::gather(
            &host,
            &Paths::new(DEFAULT_DATA_ROOT, &self.cluster),
            &Requirements::default(),
        )
        .await?;
        // Under the address that others reach it at, so that they can carry on over SSH.
        if let Some(ip) = choose_address(&spec, &facts, &mut Vec::new()) {
            spec.address = ip.to_string().parse()?;
        }
        Ok(spec)
    }
}

impl PlannedChange {
    async fn look(&mut self, depth: Depth) -> Result<()> {
        let mut hosts = observe::look_at_hosts(&self.session, &self.desired.record).await?;
        (self.desired.record, hosts.findings) =
            identity::resolve(&self.session, &self.desired, &hosts);
        self.observed =
            observe::observe(&self.session, &self.desired, &self.contents, hosts, depth).await?;
        let distribution = distribution::of(&self.desired.record)?;
        self.findings = preflight::check(&self.desired, &self.observed, distribution.as_deref())?;
        let (plan, findings) = plan::plan(&self.desired, &self.observed, &self.options);
        self.plan = plan;
        self.findings.extend(findings);
        let mut hooks: Vec<_> = self.plan.materials().into_iter().map(|(_, bound)| bound).collect();
        hooks.dedup();
        let faults = hooks.into_iter().filter_map(|bound| check_hook(&bound.hook).err());
        self.findings.extend(faults.map(|error| Finding::from_error("hooks", &error)));
        self.findings.sort_by(|a, b| (&a.host, a.severity).cmp(&(&b.host, b.severity)));
        Ok(())
    }

    /// Carries the plan out. Call [`PlannedChange::check`] first, to see the warnings.
    pub async fn apply(mut self) -> Result<Outcome> {
        if self.options.dry_run || self.findings.iter().any(|f| f.severity == Severity::Error) {
            self.check()?;
            return Err(Error::failed("a dry run's plan cannot be applied"));
        }
        if !self.plan.provisional {
            return apply::apply(&mut self).await;
        }
        let revived = apply::apply(&mut self).await?;
        if let Mode::Restore(_) = self.desired.mode {
            self.desired.mode = Mode::Restored;
        }
        self.desired.warnings.clear();
        let client = &self.session.client;
        let task = client.reporter.task(&client.cluster, "look at the hosts again");
        self.session.refresh().instrument(task.span()).await;
        self.look(Depth::default()).instrument(task.span()).await?;
        task.finish("");
        if let Some(Err(error)) = &self.observed.api {
            return Err(error.clone());
        }
        self.check()?;
        let rest = apply::apply(&mut self).await?;
        let (sent_files, sent_bytes) =
            (revived.sent_files + rest.sent_files, revived.sent_bytes + rest.sent_bytes);
        Ok(Outcome { changed: true, sent_files, sent_bytes, ..rest })
    }
}
