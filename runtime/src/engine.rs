//! One way through for `run`, `apply`, `join` and `delete`: observe, plan, apply.

use sealift_image::{Error, Result};
use sealift_transfer::Host;

use crate::cluster::{HostSpec, Role};
use crate::distribution::{self, Needs};
use crate::finding::{Finding, Severity};
use crate::layout::{DEFAULT_DATA_ROOT, Layout};
use crate::observe::{self, Depth, Facts};
use crate::operator::Operator;
use crate::options::Options;
use crate::plan;
use crate::preflight;
use crate::prepared::{Outcome, Prepared};
use crate::session::Session;
use crate::steps;
use crate::wish::{Change, Survey, Wish};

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
