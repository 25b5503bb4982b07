//! One way through for `run`, `apply`, `join` and `delete`: observe, plan, apply.

use std::sync::Arc;

use sealift_image::{Error, Result};

use tracing::Instrument;

use super::apply::Failure;
use super::change::{Change, Snapshot};
use super::desired::DesiredState;
use super::desired::adopt::Survey;
use super::desired::mode::Mode;
use super::observe::identity::{self, choose_address};
use super::observe::{self, Depth, image_checks};
use super::plan::Plan;
use super::planned::{Outcome, PlannedChange};
use super::{apply, plan, preflight};
use crate::clusterfile::materials::check_hook;
use crate::distribution;
use crate::host::facts::{Facts, Requirements};
use crate::host::finding::{Finding, Severity};
use crate::release::signatures::Policy;
use crate::session::client::ClusterClient;
use crate::session::connections::Session;
use crate::session::transport::{SshTransport, Transport};
use crate::shell::Host;
use crate::spec::host::{HostSpec, Role};
use crate::spec::live_settings::LiveSettings;
use crate::spec::options::Options;
use crate::state::paths::{DEFAULT_DATA_ROOT, Paths};
use crate::state::record::Record;

/// A restore, new addresses, those of a host that answered late, and then the rest.
const MAX_PLANS: u32 = 4;

impl ClusterClient {
    /// Looks at the cluster and plans `change`. Nothing is changed yet.
    pub async fn prepare(&self, change: Change, options: Options) -> Result<PlannedChange> {
        let depth =
            Depth { verify: options.verify, certificates: matches!(change, Change::Renew(_)) };
        self.prepare_over(SshTransport::new(self), change, options, depth).await
    }

    pub(crate) async fn prepare_over(
        &self,
        transport: Arc<dyn Transport>,
        change: Change,
        options: Options,
        depth: Depth,
    ) -> Result<PlannedChange> {
        let task = self.reporter.task(&self.cluster, "look at the hosts");
        let planned =
            self.look_and_plan(transport, change, options, depth).instrument(task.span()).await?;
        task.finish("");
        Ok(planned)
    }

    async fn look_and_plan(
        &self,
        transport: Arc<dyn Transport>,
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
        let mut named = change.named();
        // The cluster may still run there, and then its data is not replaced unasked.
        if let Change::Restore(Snapshot::Here(backup), _) = &change
            && named.is_empty()
            && self.cache().record()?.is_none()
        {
            named.extend(backup.record.masters().map(|it| it.spec.clone()));
        }
        let mut session = match &change {
            Change::Readdress(pairs) => {
                Box::pin(Session::open_moved(transport, self, pairs, !options.dry_run)).await?
            }
            _ => Session::open_over(transport, self, &named, !options.dry_run).await?,
        };
        // These start from trouble, and do not go by what the newest record wants.
        let trusts_record = !matches!(
            change,
            Change::Destroy(_) | Change::Restore(Snapshot::Here(_), _) | Change::UseRecordOf(_)
        );
        if trusts_record {
            session.check_lineage()?;
        }
        let survey = match &change {
            Change::Adopt(_) if session.record.is_none() => {
                Some(Survey::take(&mut session, &change.named()).await?)
            }
            _ => None,
        };
        let (mut desired, contents) = DesiredState::new(&change, &session, survey)?;
        if !contents.is_empty() {
            // A restore is held to the keys that the cluster has now, if it is still there.
            let live = match &change {
                Change::Restore(Snapshot::Here(backup), _) => session.known_since(&backup.record),
                _ => session.known().filter(|live| live.id == desired.record.id),
            };
            let live = live.filter(|live| live.has_had_keys());
            let from_backup = matches!(change, Change::Restore(..)).then_some(&desired.record);
            Policy::new(live.or(from_backup), self.signing_key.as_ref())?
                .check_all(&self.store, &contents)?;
            desired.take_first_key(self.signing_key.as_ref())?;
        }
        session.reach(desired.scope.union(&desired.leaving).cloned()).await?;
        // Their rules name every other host.
        let guarded = desired.record.members.iter().filter(|it| it.has_firewall);
        session.reach_if_free(guarded.map(|it| it.address.clone()).collect()).await;
        let (observed, plan, findings) = Default::default();
        let mut planned = PlannedChange {
            session,
            desired,
            contents,
            options,
            observed,
            plan,
            findings,
            trusts_record,
            is_for_whole_cluster: change.is_for_whole_cluster(),
        };
        planned.look(depth).await?;
        if trusts_record {
            planned.check_against_cluster()?;
        }
        // Only before the first change, after which a check such as for a free port would fail.
        let PlannedChange { session, desired, contents, observed, findings, .. } = &mut planned;
        findings.extend(image_checks::run(session, desired, contents, observed).await?);
        match change {
            Change::UseRecordOf(_) => planned.save_choice_first(),
            Change::Trust(_) => planned.only_save_the_record(),
            _ => {}
        }
        Ok(planned)
    }

    async fn this_machine(&self) -> Result<HostSpec> {
        let mut spec =
            HostSpec { local: true, ..HostSpec::new("127.0.0.1".parse()?, Role::Master) };
        let host: Host = Arc::new(sealift_transfer::Host::local(spec.address.clone()).await?);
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
    async fn look(&mut self, mut depth: Depth) -> Result<()> {
        // They may have expired while the hosts were off.
        depth.certificates |= self.desired.record.is_readdressing();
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

    fn check_against_cluster(&self) -> Result<()> {
        let seen = self.observed.api().and_then(|api| api.revision.as_ref());
        seen.map_or(Ok(()), |seen| self.session.check_against(seen, "the cluster", ""))
    }

    /// The commands that would clear what stands in the way of `--use-record-of` are refused until
    /// the choice is saved. So it is saved all the same, unless that overwrites a newer copy.
    fn save_choice_first(&mut self) {
        let generation = |record: &Option<Record>| record.as_ref().map(|it| it.generation);
        let is_newest = generation(&self.desired.before) == generation(&self.session.record);
        if is_newest && self.has_errors() && !self.options.dry_run {
            let via = self.observed.api().map(|api| api.via.clone());
            (self.plan, self.findings) =
                (Plan { provisional: true, via, ..Plan::default() }, Vec::new());
        }
    }

    /// Keys can be changed whatever state the hosts and applications are in.
    fn only_save_the_record(&mut self) {
        let via = self.observed.api().map(|api| api.via.clone());
        let absent = self.desired.record.masters().filter_map(|master| {
            let error = self.session.member_host(&self.desired.record, &master.address).err()?;
            Some(error.context(format!("cannot save the keys on {}", master.address)))
        });
        (self.plan, self.findings) = (
            Plan { via, failures: absent.collect(), needs_every_save: true, ..Plan::default() },
            Vec::new(),
        );
    }

    fn has_errors(&self) -> bool {
        self.findings.iter().any(|finding| finding.severity == Severity::Error)
    }

    /// Carries the plan out. Call [`PlannedChange::check`] first, to see the warnings.
    pub async fn apply(mut self) -> Result<Outcome> {
        if self.options.dry_run || self.has_errors() {
            self.check()?;
            return Err(Error::failed("a dry run's plan cannot be applied"));
        }
        let mut done = Outcome { upgraded: self.upgraded(), ..Outcome::default() };
        loop {
            match self.carry_out().await {
                Ok(outcome) => {
                    done = outcome.after(done);
                    let Some(contents) = self.desired.next_round(&self.session.client.store)?
                    else {
                        if self.is_for_whole_cluster {
                            self.confirm().await?;
                        }
                        return Ok(done);
                    };
                    self.contents = contents;
                }
                Err(failure) if failure.needs_tunnel => {
                    done = failure.outcome.after(done);
                    let reporter = &self.session.client.reporter;
                    failure.errors.iter().for_each(|error| reporter.note(error.to_string()));
                    reporter.note("changing from plain routes to VXLAN");
                    self.desired.use_vxlan();
                    self.session.reach(self.desired.scope.iter().cloned()).await?;
                }
                Err(failure) if failure.rejects_settings && self.can_revert() => {
                    return Err(self.revert(failure).await);
                }
                Err(failure) => return Err(failure.into()),
            }
            self.look_again().await?;
        }
    }

    /// As [`Self::apply`], where another change follows that may be what makes the applications ready.
    pub async fn apply_as_step(mut self) -> Result<Outcome> {
        self.is_for_whole_cluster = false;
        self.apply().await
    }

    /// A provisional plan is followed by another look, and the plan that this gives.
    async fn carry_out(&mut self) -> Result<Outcome, Failure> {
        let mut done = Outcome::default();
        for _ in 0..MAX_PLANS {
            let had_api = self.observed.api().is_some();
            done = Box::pin(apply::apply(self)).await?.after(done);
            if !self.plan.provisional {
                return Ok(done);
            }
            let is_restored = self.desired.mode.snapshot().is_some();
            if is_restored {
                self.desired.mode = Mode::Restored;
            }
            self.look_again().await?;
            // Only now can the cluster say that the record is outdated.
            if self.trusts_record && !had_api && !is_restored {
                self.check_against_cluster()?;
            }
            if let Some(Err(error)) = &self.observed.api {
                return Err(error.clone().into());
            }
            done.changed = true;
        }
        Err(Error::transient("the hosts keep changing")
            .with_help("run the same command again")
            .into())
    }

    async fn look_again(&mut self) -> Result<()> {
        let summary = match self.plan.is_empty() {
            true => "The record is saved, and nothing else was changed.",
            false => "The rest was not done. Run the same command again to finish.",
        };
        self.desired.warnings.clear();
        let client = &self.session.client;
        let task = client.reporter.task(&client.cluster, "look at the hosts again");
        self.session.refresh().instrument(task.span()).await;
        self.look(Depth::default()).instrument(task.span()).await?;
        task.finish("");
        self.check_with(summary)
    }

    /// Settings that came with new components go back with those, by `rollback`.
    fn can_revert(&self) -> bool {
        let record = &self.desired.record;
        let is_new =
            |previous: &LiveSettings| !previous.changes(&record.settings.live()).is_empty();
        record.previous_settings.as_ref().is_some_and(is_new)
            && !record.is_replacing_components()
            && record.restoring.is_none()
    }

    /// Puts the previous settings back on every host, and says how things now stand.
    async fn revert(&mut self, Failure { mut errors, .. }: Failure) -> Error {
        let reverted = async {
            self.contents = self.desired.revert(&self.session.client.store)?;
            self.look_again().await?;
            Ok::<_, Error>(self.carry_out().await?)
        };
        match reverted.await {
            Ok(_) => Error::several("The cluster is back on its previous settings.", errors),
            Err(error) => {
                errors.push(error.context("cannot put the previous settings back"));
                Error::several(
                    "The change of settings stopped. `sealift rollback` returns to the previous ones.",
                    errors,
                )
            }
        }
    }
}
