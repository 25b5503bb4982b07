//! Planning the hosts' firewalls, whose rules name the other hosts.

use super::Planner;
use super::step::Step;
use crate::reconcile::observe::ports::pairs;

impl Planner<'_> {
    /// Also on hosts that the command does not name, since those must let a new one in.
    pub(super) fn open_firewalls(&mut self) {
        let Self { desired, observed, .. } = *self;
        let record = &desired.record;
        let stale = record.members.iter().map(|member| &member.address).filter(|address| {
            observed.host(address).is_some_and(|host| {
                let is_ours = host.belongs_to(record) || desired.scope.contains(address);
                is_ours && !host.stale_firewalls.is_empty() && !desired.leaving.contains(address)
            })
        });
        self.plan.stage(stale.map(|address| (Some(address.clone()), vec![Step::SetFirewall])));
        let pairs = pairs(desired, observed, true);
        let new = record.members.iter().filter(|member| {
            let is_in = pairs.iter().any(|(source, target)| source == member || target == member);
            is_in && !observed.joined(record, &member.address)
        });
        self.plan.stage(new.map(|member| (Some(member.address.clone()), vec![Step::CheckPorts])));
    }

    /// Once hosts have left, the others close their ports to them.
    pub(super) fn close_firewalls(&mut self) {
        let Self { desired, observed, .. } = *self;
        let record = &desired.record;
        let is_leaving = record.members.iter().any(|it| desired.leaving.contains(&it.address));
        let staying = record.members.iter().filter(|member| {
            let is_there = observed.host(&member.address).is_some_and(|it| it.belongs_to(record));
            is_leaving
                && member.has_firewall
                && is_there
                && !desired.leaving.contains(&member.address)
        });
        self.plan
            .stage(staying.map(|member| (Some(member.address.clone()), vec![Step::SetFirewall])));
    }
}
