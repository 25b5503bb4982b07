//! Keeping the record, and the operator's kubeconfig, current.

use std::path::PathBuf;
use std::time::Duration;

use futures::future::join_all;
use sealift_image::{Context, Error, Result};
use tracing::Instrument;

use super::Run;
use super::waiting::retry;
use crate::agent::request::Request;
use crate::reconcile::desired::mode::Mode;
use crate::session::kubeconfig::{KUBECONFIG, kubeconfig};
use crate::spec::host::Ssh;
use crate::state::member::Member;
use crate::state::paths::RECORD;
use crate::state::record::Record;
use crate::state::revision::Revision;
use crate::state::upgrade::UpgradePhase;

impl Run<'_> {
    /// Saves the wanted record, unless every control-plane host at hand has it already.
    /// Says whether the wanted cluster is another than before.
    pub(super) async fn save_if_changed(&self) -> Result<bool> {
        let (desired, observed) = (&self.planned.desired, &self.planned.observed);
        let changed = desired.before.as_ref() != Some(&desired.record);
        let copies = desired.record.masters().filter_map(|master| observed.host(&master.address));
        let behind = copies
            .filter(|host| host.belongs_to(&desired.record))
            .any(|host| host.generation != Some(desired.record.generation));
        let claims_a_master = desired.record.masters().any(|m| {
            desired.scope.contains(&m.address)
                && observed.host(&m.address).is_some_and(|h| h.generation.is_none())
        });
        // A restore leaves the record as it is, and so the way on open, until it has checked its snapshot.
        let waits = desired.mode.snapshot().is_some() && desired.before.is_some();
        if (changed || behind || claims_a_master) && !waits && !self.progress().stopped {
            let client = &self.planned.session.client;
            let task = client.reporter.task(&client.cluster, "save the record");
            self.update(|_| {}).instrument(task.span()).await?;
            task.finish("");
        } else if desired.record.masters().any(|master| observed.host(&master.address).is_none()) {
            self.publish(desired.record.revision()).await?;
        }
        // Another operator's key file is no change to the cluster.
        let without_logins = |mut record: Record| {
            record.members.iter_mut().for_each(|member| member.spec.ssh = Ssh::default());
            record
        };
        Ok(desired.before.clone().map(without_logins)
            != Some(without_logins(desired.record.clone())))
    }

    /// Notes that the whole cluster has reached its images.
    pub(super) async fn finish(&self) -> Result<()> {
        let (desired, record) = (&self.planned.desired, self.record.lock().await.clone());
        let whole = desired.mode.launches()
            && record.members.iter().all(|member| desired.scope.contains(&member.address));
        let has_dropped = |it: &Member| {
            desired.scope.contains(&it.address)
                && (!it.dropped_labels.is_empty() || !it.dropped_taints.is_empty())
        };
        if matches!(desired.mode, Mode::Revert | Mode::Renew) {
            return Ok(());
        } else if record.members.iter().any(has_dropped) {
            self.update(|record| {
                for member in record.members.iter_mut().filter(|it| has_dropped(it)) {
                    (member.dropped_labels, member.dropped_taints) = Default::default();
                }
            })
            .await?;
        }
        if whole && record.is_spreading {
            self.update(|record| record.is_spreading = false).await?;
        }
        match &record.previous {
            Some(previous) if whole && previous.record.same_images(&record) => {
                self.update(|record| record.previous = None).await
            }
            Some(previous) if whole && !previous.phase.is_finished() => {
                self.update(|record| {
                    record.previous.iter_mut().for_each(|previous| {
                        previous.phase = UpgradePhase::Finished(previous.phase.way_back())
                    })
                })
                .await
            }
            _ => Ok(()),
        }
    }

    /// Changes the record, on every control-plane host that answers and then here.
    pub(super) async fn update(&self, change: impl FnOnce(&mut Record)) -> Result<()> {
        let mut record = self.record.lock().await;
        change(&mut record);
        record.advance()?;
        let save = Request::save(RECORD, &*record)?;
        let holders: Vec<_> = record
            .masters()
            .map(|m| &m.address)
            .filter(|a| self.progress().claimed.contains(a))
            .collect();
        let saves = holders.iter().map(async |address| {
            let saved = self.ask(address, save.clone()).await;
            saved.map_err(|error| {
                error.context(format!("cannot save the cluster's record on {address}"))
            })
        });
        let failures: Vec<Error> =
            join_all(saves).await.into_iter().filter_map(Result::err).collect();
        let client = &self.planned.session.client;
        let is_unsaved = failures.len() == holders.len();
        self.progress().is_unsaved = is_unsaved;
        if is_unsaved {
            return Err(failures
                .into_iter()
                .next()
                .unwrap_or_else(|| Error::failed("no control-plane host can keep the record")));
        }
        if self.planned.plan.needs_every_save {
            self.progress().errors.extend(failures.iter().cloned());
        } else {
            failures.iter().for_each(|failure| client.reporter.warn(failure.to_string()));
        }
        client.cache().save_record(&record)?;
        let is_absent = |it: &Member| self.planned.observed.host(&it.address).is_none();
        // Before anything is done that a host with an outdated copy could undo.
        if !failures.is_empty() || record.masters().any(is_absent) {
            self.publish(record.revision()).await?;
        }
        Ok(())
    }

    /// Tells the cluster which revision of the record is the last, if its API was found up. It can
    /// then refuse an outdated copy; but anyone may edit it, so it steers nothing.
    async fn publish(&self, revision: Revision) -> Result<()> {
        let has_api = self.planned.observed.api().is_some() || !self.progress().new_etcd.is_empty();
        if !has_api || self.progress().published.as_ref() == Some(&revision) {
            return Ok(());
        }
        let (api, note) = (self.api()?, format!("{}={revision}", Revision::ANNOTATION));
        let annotate =
            async || api.run(["annotate", "--overwrite", "namespace", "kube-system", &note]).await;
        let patience = self.planned.options.timeout.min(Duration::from_secs(60));
        retry(patience, annotate)
            .await
            .context("cannot note the record's generation in the cluster")?;
        self.progress().published = Some(revision);
        Ok(())
    }

    /// A cluster that was never told of one, as sealift 0.1.0 leaves it, is told with its next change.
    pub(super) async fn publish_last_revision(&self) -> Result<()> {
        let record = self.record.lock().await;
        if !record.history.is_empty()
            && record.is_running()
            && !self.planned.desired.mode.is_destroy()
            && self.progress().later.is_empty()
            // The cluster would refuse every copy of the record as outdated.
            && !self.progress().is_unsaved
        {
            self.publish(record.revision()).await?;
        }
        Ok(())
    }

    pub(super) async fn save_kubeconfig(&self) -> Result<Option<PathBuf>> {
        let record = self.record.lock().await.clone();
        let (Some(distribution), Ok(via), true) =
            (&self.distribution, self.via(), record.is_running())
        else {
            return Ok(None);
        };
        let home = self.planned.session.client.cache();
        let path = home.folder.join(KUBECONFIG);
        // A change of the floating address may have stopped just short of this.
        let is_current = |saved: String| {
            let mut urls = record
                .masters()
                .filter_map(|it| it.node.as_ref())
                .map(|it| distribution.api_url(it));
            distribution
                .vip_url()
                .map_or_else(|| urls.any(|it| saved.contains(&it)), |it| saved.contains(&it))
        };
        if self.planned.plan.is_empty() && std::fs::read_to_string(&path).is_ok_and(is_current) {
            return Ok(Some(path));
        }
        let kubeconfig =
            kubeconfig(&self.api()?, &**distribution, &record, self.member(via)?).await?;
        home.save(KUBECONFIG, kubeconfig.as_bytes()).map(Some)
    }
}
