//! Planning the renewal of certificates.

use super::step::Step;
use super::{Hosts, Planner};
use crate::host::finding::Finding;

impl<'a> Planner<'a> {
    /// One host at a time, and with no API until the control plane has its new certificates.
    pub(super) fn renew(&mut self, hosts: &Hosts<'a>) {
        let joined = || hosts.iter().filter(|(_, host)| host.facts.joined);
        let masters: Vec<_> = joined().filter(|(member, _)| member.is_master()).copied().collect();
        if masters.iter().any(|(member, host)| self.rolls(member, host))
            || self.desired.record.is_replacing_components()
        {
            return self.findings.push(Finding::error(
                "upgrade",
                "an upgrade has not finished".into(),
                "finish it with `sealift apply`",
            ));
        }
        self.plan.via = masters.first().map(|(member, _)| member.address.clone());
        self.prepare(&masters, None);
        let is_down = self.observed.api().is_none();
        for (member, _) in &masters {
            // With the API down, none is healthy until most have been renewed.
            let wait_healthy = (!is_down).then_some(Step::AwaitControlPlane);
            self.plan.stage([(
                Some(member.address.clone()),
                [Step::Renew].into_iter().chain(wait_healthy).collect(),
            )]);
        }
        self.plan.stage([(None, vec![Step::AwaitApi, Step::UpgradeAddons])]);
        let expired = joined().filter(|(_, host)| {
            host.certificates.iter().any(|certificate| certificate.is_expired_kubelets())
        });
        self.plan.stage(expired.map(|(member, _)| {
            (Some(member.address.clone()), vec![Step::Rekey, Step::WaitHealthy])
        }));
    }
}
