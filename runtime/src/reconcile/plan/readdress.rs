//! Planning for hosts that have new addresses. It brings the control plane and the kubelets back;
//! a second plan reconciles the rest, as on any running cluster.

use super::step::Step;
use super::{Hosts, Planner};
use crate::distribution;
use crate::host::finding::Finding;
use crate::kube::etcd::{PEER_URL_FLAG, peer_url};
use crate::reconcile::desired::DesiredState;
use crate::reconcile::desired::mode::Mode;
use crate::reconcile::observe::state::ObservedHost;
use crate::state::member::Member;

impl<'a> Planner<'a> {
    pub(super) fn save_addresses(&mut self) {
        let is_due = self.observed.hosts.values().flatten().any(|host| host.has_old_addresses);
        self.plan.stage([(None, Vec::from_iter(is_due.then_some(Step::SaveAddresses)))]);
    }

    pub(super) fn readdress(&mut self, hosts: &Hosts<'a>) {
        let Self { desired, observed, .. } = *self;
        let record = &desired.record;
        let hosts = Vec::from_iter(hosts.iter().copied().filter(|(_, host)| host.facts.joined));
        let (masters, workers): (Vec<_>, Vec<_>) =
            hosts.iter().copied().partition(|(member, _)| member.is_master());
        let absent = record.masters().filter(|it| observed.host(&it.address).is_none()).count();
        let has_etcd =
            distribution::of(record).ok().flatten().is_some_and(|it| it.etcdctl().is_some());
        if let Some(finding) = self.unfinished_change(&hosts) {
            return self.findings.push(finding);
        } else if masters.len() <= if has_etcd { absent } else { 0 } {
            let total = masters.len() + absent;
            return self.findings.push(Finding::error(
                "cluster",
                format!("only {} of {total} control-plane hosts answer", masters.len()),
                "give the others' new addresses too, or use `sealift restore`",
            ));
        }

        // A member has its final URL only once it knows its peers' new ones.
        let (settled, unsettled): (Vec<_>, Vec<_>) =
            masters.iter().copied().partition(|it| !has_etcd || has_final_peer_url(it));
        let is_alone = masters.len() + absent == 1;
        // A host that moved back has its URL again, but its peers may have noted where it was in between.
        // The relay mends that, unless it would take one member's address for another's.
        let is_in_doubt = observed.api().is_none() && !record.has_reused_peer_address();
        let has_moved = |it: &Member| it.readdressing.as_ref().is_some_and(|old| !old.is_empty());
        let certain = settled.iter().filter(|(it, _)| !(is_in_doubt && has_moved(it))).count();
        let has_quorum = !has_etcd || certain * 2 > masters.len() + absent;
        let (first, last) = match has_quorum {
            true => (pending(&settled), unsettled),
            false => (masters.clone(), Vec::new()),
        };
        let via = settled.first().filter(|_| has_quorum).unwrap_or(&masters[0]).0;
        self.plan.via = Some(observed.api().map_or(&via.address, |api| &api.via).clone());

        self.prepare(&hosts, None);
        let skipped = hosts.iter().copied().filter(|(member, host)| self.rolls(member, host));
        self.on_each(&Vec::from_iter(skipped), &[Step::SetUp]);
        if !has_quorum && !is_alone {
            self.on_each(&masters, &[Step::RelayEtcd]);
        }
        self.readdress_masters(&first);
        self.plan.stage([(None, Vec::from_iter(has_etcd.then_some(Step::UpdateEtcdPeers)))]);
        self.readdress_masters(&last);
        self.plan.stage([(None, vec![Step::AwaitApi])]);
        self.on_each(&pending(&workers), &[Step::Readdress]);
        let changed = [first, last, pending(&workers)].concat();
        let expired = workers
            .iter()
            .copied()
            .filter(|(_, host)| host.certificates.iter().any(|it| it.is_expired_kubelets()));
        self.on_each(&Vec::from_iter(expired), &[Step::Rekey]);
        self.on_each(&changed, &[Step::AwaitAddress]);
        // kube-proxy may have the old endpoint, and a pod network may need kube-proxy.
        let is_unpublished = record.kubernetes.as_ref().is_some_and(|it| it.published.is_empty());
        self.plan.stage([(None, Vec::from_iter(is_unpublished.then_some(Step::UpgradeAddons)))]);
        self.on_each(&changed, &[Step::WaitHealthy]);
        self.plan.stage([(None, vec![Step::FinishReaddress])]);
        self.plan.provisional = true;
    }

    /// Its backups on the hosts, and its way back, have the old addresses.
    fn unfinished_change(&self, hosts: &Hosts) -> Option<Finding> {
        let DesiredState { record, mode, .. } = self.desired;
        let is_changing = record.is_replacing_components()
            || record.previous_settings.is_some()
            || hosts.iter().any(|(_, host)| host.facts.mid_upgrade);
        let problem = "an upgrade or a change of settings has not finished";
        let remedy = "give the hosts their old addresses, and finish it with `sealift apply` or undo it with `sealift rollback`";
        (is_changing && !mode.is_restored())
            .then(|| Finding::error("readdress", problem.into(), remedy))
    }

    /// One at a time while the API is up, so that it stays so.
    fn readdress_masters(&mut self, masters: &Hosts) {
        if self.observed.is_etcd_whole() {
            for master in masters {
                self.on_each(&[*master], &[Step::Readdress, Step::AwaitControlPlane]);
            }
        } else {
            self.on_each(masters, &[Step::Readdress]);
        }
    }

    fn on_each(&mut self, hosts: &Hosts, steps: &[Step]) {
        self.plan.stage(hosts.iter().map(|(it, _)| (Some(it.address.clone()), steps.to_vec())));
    }
}

fn pending<'a>(hosts: &Hosts<'a>) -> Vec<(&'a Member, &'a ObservedHost)> {
    hosts.iter().copied().filter(|(member, _)| member.readdressing.is_some()).collect()
}

fn has_final_peer_url((member, host): &(&Member, &ObservedHost)) -> bool {
    let Some((node, manifest)) = member.node.as_ref().zip(host.facts.manifests.get("etcd")) else {
        return false;
    };
    manifest.flags().any(|flag| flag == (PEER_URL_FLAG, &peer_url(node.ip)))
}

/// A change of addresses must be finished before other changes. Hosts that it waits for can leave.
pub(super) fn in_the_way(desired: &DesiredState) -> Option<Finding> {
    let DesiredState { record, mode, leaving, .. } = desired;
    let goes_on = matches!(mode, Mode::Readdress | Mode::Restore(_) | Mode::Restored);
    let mut waiting = record.members.iter().filter(|it| it.readdressing.is_some());
    (!goes_on && waiting.any(|it| !leaving.contains(&it.address))).then(|| {
        Finding::error(
            "readdress",
            "a change of addresses has not finished".into(),
            "finish it with `sealift apply`, with no new image, host or setting",
        )
    })
}
