//! Planning which hooks run where.

use std::collections::BTreeSet;

use super::step::Step;
use super::{Hosts, Planner};
use crate::apps::hook_runner::MATERIALS_SLOT;
use crate::spec::hook::{HookPhase, Occasion};
use crate::state::hooks::{self, BoundHook};
use crate::state::member::Member;

impl Planner<'_> {
    /// The hooks of a moment. A base's own scripts come first while a host is set up, as the
    /// user's hooks count on their work; at any other moment they come last.
    fn hooks_at(&self, at: HookPhase) -> Vec<BoundHook> {
        let mut all = hooks::all(&self.desired.record);
        all.retain(|bound| bound.hook.at == at);
        let opens = matches!(at, HookPhase::First | HookPhase::Delivered | HookPhase::Leaving);
        all.sort_by_key(|it| {
            (it.hook.sets_up != (at == HookPhase::Prepared), it.hook.once != opens)
        });
        all
    }

    fn selects(&self, bound: &BoundHook, member: &Member) -> bool {
        bound.hook.selects(&self.desired.record, member, self.observed.node(member))
    }

    /// A stage for each hook that one of the new hosts is yet to run.
    pub(super) fn new_host_hooks(&mut self, hosts: &Hosts, at: HookPhase) {
        for bound in self.hooks_at(at) {
            let owes = |member: &&Member| {
                let pending_hooks = member.pending_hooks.as_ref();
                pending_hooks.is_some_and(|it| {
                    bound.hook.is_for(at, it.occasion) && !it.done.contains(&bound.id)
                })
            };
            self.run_hook(&bound, hosts.iter().map(|(member, _)| *member).filter(owes));
        }
    }

    /// The last moment of new hosts.
    pub(super) fn finish_hooks(&mut self, hosts: &Hosts) {
        self.new_host_hooks(hosts, HookPhase::Launched);
        let any = hosts.iter().any(|(member, _)| member.pending_hooks.is_some());
        self.plan.stage([(None, Vec::from_iter(any.then_some(Step::FinishHooks)))]);
    }

    /// The hooks for a change of images, until that has finished.
    pub(super) fn upgrade_hooks(&mut self, hosts: &Hosts) {
        let record = &self.desired.record;
        let at = match &record.previous {
            _ if !self.desired.mode.launches() => return,
            Some(previous) if previous.record.same_images(record) => HookPhase::RolledBack,
            Some(previous) if !previous.phase.is_finished() => HookPhase::Upgraded,
            _ => return,
        };
        for bound in self.hooks_at(at) {
            let earlier = record.previous.iter().flat_map(|previous| &previous.record.images);
            let now = record.images.iter().find(|image| image.slot == bound.slot);
            let changed = earlier
                .into_iter()
                .any(|old| old.slot == bound.slot && Some(old.digest) != now.map(|it| it.digest));
            if at == HookPhase::RolledBack || changed || record.settings.hooks.contains(&bound.hook)
            {
                self.run_hook(&bound, hosts.iter().map(|(member, _)| *member));
            }
        }
    }

    fn run_hook<'m>(&mut self, bound: &BoundHook, members: impl Iterator<Item = &'m Member>) {
        let is_wanted = self.options.hooks || bound.hook.sets_up;
        let members = members.filter(|member| is_wanted && self.selects(bound, member));
        let mut hosts: Vec<_> = members.map(|member| Some(member.address.clone())).collect();
        if bound.hook.once && !hosts.is_empty() {
            hosts = vec![None];
        }
        self.plan.stage(hosts.into_iter().map(|host| (host, vec![Step::Hook(bound.clone())])));
    }

    /// The hooks of a host that leaves, as steps of its own job.
    pub(super) fn removal_hooks(&self, member: Option<&Member>, at: HookPhase) -> Vec<Step> {
        let record = &self.desired.record;
        let host = member.and_then(|member| self.observed.host(&member.address));
        // A host that is half wiped has run them, and one with no release never got that far.
        let can = host.is_some_and(|host| {
            let past = host.facts.wiping || (at == HookPhase::Leaving && host.facts.stopped);
            host.belongs_to(record) && host.facts.has_rootfs && !past
        });
        let Some(member) = member.filter(|_| can && self.options.hooks) else { return Vec::new() };
        let occasion =
            if self.desired.mode.is_destroy() { Occasion::Destroy } else { Occasion::Remove };
        let first = record.masters().find(|master| self.observed.host(&master.address).is_some());
        let due = self.hooks_at(at).into_iter().filter(|bound| {
            let runs_here = match bound.hook.once {
                true => self.desired.mode.is_destroy() && first == Some(member),
                false => self.selects(bound, member),
            };
            runs_here && bound.hook.is_for(at, occasion)
        });
        due.map(Step::Hook).collect()
    }

    /// The hooks that run once for all hosts that leave a cluster which stays.
    pub(super) fn cluster_removal_hooks(&mut self, at: HookPhase) {
        let desired = self.desired;
        for bound in self.hooks_at(at) {
            if bound.hook.once && bound.hook.is_for(at, Occasion::Remove) {
                self.run_hook(
                    &bound,
                    desired.leaving.iter().filter_map(|it| desired.record.member(it)),
                );
            }
        }
    }

    /// Puts the delivery of materials before the first stage that needs any.
    pub(super) fn bring_materials(&mut self) {
        let needs = self.plan.materials();
        let hosts: BTreeSet<_> = needs.iter().map(|(host, _)| Some((*host).clone())).collect();
        let has_any =
            |step: &Step| matches!(step, Step::Hook(bound) if !bound.hook.materials.is_empty());
        let mut stages = self.plan.stages.iter();
        let Some(first) =
            stages.position(|stage| stage.iter().flat_map(|job| &job.steps).any(has_any))
        else {
            return;
        };
        let rest = self.plan.stages.split_off(first);
        for step in [
            Step::Deliver { slot: MATERIALS_SLOT.into() },
            Step::Activate { slot: MATERIALS_SLOT.into() },
        ] {
            self.plan.stage(hosts.iter().map(|host| (host.clone(), vec![step.clone()])));
        }
        self.plan.stages.extend(rest);
    }
}
