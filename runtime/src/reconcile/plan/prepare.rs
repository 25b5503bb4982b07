//! Planning a host's files and services.

use super::step::Step;
use super::{Hosts, Planner};
use crate::reconcile::observe::state::ObservedHost;
use crate::spec::hook::HookPhase;
use crate::state::member::Member;
use crate::state::paths::BASE_SLOT;

impl<'a> Planner<'a> {
    /// Files and services. Gives the running Nodes whose services it disturbs.
    pub(super) fn prepare(&mut self, hosts: &Hosts<'a>, first: Option<&Member>) -> Vec<&'a Member> {
        let record = &self.desired.record;
        let each = |steps: &dyn Fn(&Member, &ObservedHost) -> Vec<Step>| {
            hosts
                .iter()
                .map(|(member, host)| (Some(member.address.clone()), steps(member, host)))
                .collect::<Vec<_>>()
        };
        let when = |wanted: bool, step: Step| Vec::from_iter(wanted.then_some(step));
        let has_kubernetes = record.kubernetes.is_some();
        let observed = self.observed;
        let is_ill = |member: &Member| observed.node(member).is_some_and(|node| !node.is_ready());
        // Each host has a list of the control-plane hosts, which is no part of its `differences`.
        let has_other_masters = self.desired.mode.snapshot().is_some()
            || hosts.iter().any(|(it, _)| it.readdressing.is_some());
        let sets_up = |member: &Member, host: &ObservedHost| {
            let renewed =
                host.stale_slots.contains_key(BASE_SLOT) || !host.changed_files.is_empty();
            !host.differences.is_empty()
                || (has_kubernetes
                    && (renewed || is_ill(member) || has_other_masters || !host.facts.joined))
        };

        self.plan.stage(each(&|_, host| when(!host.belongs_to(record), Step::Claim)));
        self.plan.stage(each(&|_, host| when(!host.damage.is_empty(), Step::Repair)));
        self.new_host_hooks(hosts, HookPhase::First);
        let mut stages = Vec::new();
        let slots = record.slots();
        for (at, slot) in slots.iter().enumerate() {
            stages.push(each(&|member, host| {
                // Setting up takes the copy of sealift that comes with the base.
                let needs_program = at == 0
                    && has_kubernetes
                    && (sets_up(member, host) || self.rolls(member, host));
                let lacks =
                    host.stale_slots.contains_key(slot) || host.changed_files.contains_key(slot);
                when(lacks || needs_program, Step::Deliver { slot: slot.clone() })
            }));
        }
        // A host that rolls gets the base, and all that rests on it, in its turn.
        let sets_up = |member: &Member, host: &ObservedHost| {
            sets_up(member, host) && !self.rolls(member, host)
        };
        stages.push(each(&|member, host| {
            let slots = slots.iter().skip(usize::from(self.rolls(member, host)));
            let removals = record
                .dropped_imports(&host.facts.import_slots)
                .map(|slot| Step::RemoveImport { slot: slot.clone() });
            slots.flat_map(|slot| host.switch_steps(slot)).chain(removals).collect()
        }));
        stages.push(each(&|member, host| {
            when(host.lacks_packages() && !self.rolls(member, host), Step::InstallPackages)
        }));
        let later = [
            each(&|member, _| when(first == Some(member), Step::Validate)),
            each(&|member, host| when(sets_up(member, host), Step::SetUp)),
            each(&|_, host| when(host.lacks_images, Step::PreloadImages)),
        ];
        let disturbed =
            hosts.iter().filter(|(member, host)| host.facts.joined && sets_up(member, host));
        let disturbed = disturbed.map(|(member, _)| *member).collect();
        stages.into_iter().for_each(|stage| self.plan.stage(stage));
        self.new_host_hooks(hosts, HookPhase::Delivered);
        self.open_firewalls();
        later.into_iter().for_each(|stage| self.plan.stage(stage));
        self.new_host_hooks(hosts, HookPhase::Prepared);
        disturbed
    }

    /// One host at a time, so that a bad one takes down no more than that.
    pub(super) fn place_workloads(&mut self, hosts: &Hosts, after_launch: bool) {
        for (member, host) in hosts {
            self.plan.stage([(Some(member.address.clone()), host.workload_steps(after_launch))]);
        }
    }
}
