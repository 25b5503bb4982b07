//! Planning the takeover of a cluster that kubeadm made.

use super::step::Step;
use super::{Hosts, Planner};
use crate::host::finding::Finding;

impl<'a> Planner<'a> {
    /// Each kubelet is started again from the release, which leaves its pods running.
    pub(super) fn adopt(&mut self, hosts: &Hosts<'a>) {
        let record = &self.desired.record;
        if hosts.len() < record.members.len() {
            let problem = "the cluster's adoption has not finished, and takes all its hosts".into();
            return self.findings.push(Finding::error(
                "cluster",
                problem,
                "run `sealift adopt` again",
            ));
        }
        self.plan.via = record.masters().next().map(|master| master.address.clone());
        self.prepare(hosts, None);
        self.plan.stage(
            hosts.iter().map(|(member, _)| (Some(member.address.clone()), vec![Step::WaitHealthy])),
        );
        self.place_workloads(hosts, false);
        self.plan.stage([(None, vec![Step::Adopt])]);
    }
}
