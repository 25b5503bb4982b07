//! Steps for a host's firewall and for SELinux.

use futures::future::try_join_all;
use sealift_image::{Error, Result};
use sealift_transfer::HostAddress;

use super::Run;
use crate::agent::request::Request;
use crate::agent::selinux::Label;
use crate::distribution::traffic::wanted_rules;
use crate::host::facts::Requirements;
use crate::host::finding::Severity;
use crate::reconcile::observe::ports::{PortCheck, pairs, targets_of};
use crate::reconcile::planned::PlannedChange;

impl Run<'_> {
    /// By the record as it now stands, which has lost the hosts that have left.
    pub(super) async fn set_firewall(&self, address: &HostAddress) -> Result<()> {
        let (member, record) = (self.member(address)?, self.record.lock().await.clone());
        for (firewall, rules) in
            wanted_rules(&record, self.distribution()?, member, self.facts(address)?)?
        {
            match self.ask(address, Request::Firewall(firewall, rules)).await {
                // If the command needs that port, the check of the ports says so.
                Err(error) if !self.planned.desired.scope.contains(address) => {
                    let host = record.describe(address);
                    let warning = format!(
                        "cannot change {firewall} on {host}: {error}; `sealift apply` tries again"
                    );
                    self.planned.session.client.reporter.warn(warning);
                }
                result => result?,
            }
        }
        Ok(())
    }

    /// Those between a new host and the others, now that the firewalls are open.
    pub(super) async fn check_ports(&self, address: &HostAddress) -> Result<()> {
        let PlannedChange { session, desired, observed, .. } = self.planned;
        let check = PortCheck { session, desired, observed, distribution: self.distribution()? };
        let mut pairs = pairs(desired, observed, true);
        pairs.retain(|(source, target)| {
            let is_own = source.address == *address
                || (target.address == *address
                    && observed.joined(&desired.record, &source.address));
            is_own && !self.progress().failed.contains(&target.address)
        });
        let probes = desired
            .record
            .members
            .iter()
            .map(async |source| check.run(source, &targets_of(&pairs, source)).await);
        for finding in try_join_all(probes).await?.into_iter().flatten() {
            match finding.severity {
                Severity::Error => {
                    return Err(Error::failed(finding.problem).with_help(finding.remedy));
                }
                Severity::Warning => session.client.reporter.warn(finding.problem),
            }
        }
        Ok(())
    }

    /// Before systemd starts anything from files that are new.
    pub(super) async fn label_files(&self, address: &HostAddress) -> Result<()> {
        let (record, member) = (&self.planned.desired.record, self.member(address)?);
        let selinux = self.facts(address)?.system.selinux.filter(|_| record.manages_selinux());
        if !selinux.is_some_and(|it| it.has_tools || it.enforcing) {
            return Ok(());
        }
        let requirements = self.distribution.as_ref().map(|it| it.requirements(member));
        let Requirements { mut used_directories, etcd_folder, .. } =
            requirements.unwrap_or_default();
        // That of an etcd outside the cluster is the user's.
        let [.., etcd] = record.settings.folders.or_usual();
        used_directories.retain(|it| it != etcd || etcd_folder.is_some());
        let label = Label {
            paths: record.paths(),
            folders: record.settings.folders.clone(),
            directories: used_directories,
            confines_containers: member.confines_containers,
        };
        self.ask(address, Request::Label(label)).await
    }
}
