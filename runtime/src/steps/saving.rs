//! Keeping the record, and the operator's kubeconfig, current.

use std::path::PathBuf;

use futures::future::join_all;
use sealift_image::{Error, Result};
use sealift_transfer::Command;

use super::Run;
use crate::layout::RECORD;
use crate::operate;
use crate::record::{self, Record};

impl Run<'_> {
    /// Saves the wanted record, unless every control-plane host at hand has it already.
    /// Says whether the wanted cluster is another than before.
    pub(super) async fn save_if_changed(&self) -> Result<bool> {
        let (wish, seen) = (&self.prepared.wish, &self.prepared.seen);
        let changed = wish.before.as_ref() != Some(&wish.record);
        let copies = wish.record.masters().filter_map(|master| seen.host(&master.address));
        let behind = copies
            .filter(|host| host.belongs_to(&wish.record))
            .any(|host| host.generation != Some(wish.record.generation));
        let claims_a_master = wish.record.masters().any(|m| {
            wish.scope.contains(&m.address)
                && seen.host(&m.address).is_some_and(|h| h.generation.is_none())
        });
        if (changed || behind || claims_a_master) && !self.progress().stopped {
            self.update(|_| {}).await?;
        }
        // Another operator's key file is no change to the cluster.
        let without_logins = |mut record: Record| {
            record.members.iter_mut().for_each(|member| member.spec.ssh = crate::Ssh::default());
            record
        };
        Ok(wish.before.clone().map(without_logins) != Some(without_logins(wish.record.clone())))
    }

    /// Notes that the whole cluster has reached its images.
    pub(super) async fn finish(&self) -> Result<()> {
        let (wish, record) = (&self.prepared.wish, self.record.lock().await.clone());
        let whole =
            wish.launch && record.members.iter().all(|member| wish.scope.contains(&member.address));
        match &record.previous {
            Some(previous) if whole && previous.record.same_images(&record) => {
                self.update(|record| record.previous = None).await
            }
            Some(previous) if whole && !previous.finished => {
                self.update(|record| {
                    record
                        .previous
                        .iter_mut()
                        .for_each(|previous| (previous.finished, previous.passed) = (true, true))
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
        record.generation += 1;
        let json = record::to_json(&*record)?;
        let save = Command::script(include_str!("../scripts/save.sh"))
            .args([RECORD, &json.len().to_string()])
            .stdin(json);
        let holders: Vec<_> = record
            .masters()
            .map(|m| &m.address)
            .filter(|a| self.progress().claimed.contains(a))
            .collect();
        let saves = holders.iter().map(async |address| {
            let saved = self.host(address)?.run(save.clone()).await;
            saved.map_err(|error| {
                error.context(format!("cannot save the cluster's record on {address}"))
            })
        });
        let failures: Vec<Error> =
            join_all(saves).await.into_iter().filter_map(Result::err).collect();
        let operator = &self.prepared.session.operator;
        if failures.len() == holders.len() {
            return Err(failures
                .into_iter()
                .next()
                .unwrap_or_else(|| Error::failed("no control-plane host can keep the record")));
        }
        failures.iter().for_each(|failure| operator.reporter.warn(failure.to_string()));
        operator.cluster_home().save_record(&record)
    }

    pub(super) async fn save_kubeconfig(&self) -> Result<Option<PathBuf>> {
        let record = self.record.lock().await.clone();
        let (Some(distribution), Ok(via), true) =
            (&self.distribution, self.via(), record.is_running())
        else {
            return Ok(None);
        };
        let home = self.prepared.session.operator.cluster_home();
        let path = home.folder.join(operate::KUBECONFIG);
        if self.prepared.plan.is_empty() && path.exists() {
            return Ok(Some(path));
        }
        let kubeconfig =
            operate::kubeconfig(&self.api()?, &**distribution, &record, self.member(via)?).await?;
        home.save(operate::KUBECONFIG, kubeconfig.as_bytes()).map(Some)
    }
}
