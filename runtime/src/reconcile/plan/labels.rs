//! Planning the labels and taints of a Node.

use super::Planner;
use super::step::Step;
use crate::distribution;
use crate::kube::node::Node;
use crate::spec::names::CONTROL_PLANE;
use crate::spec::taint::Taint;
use crate::state::record::Member;

impl Planner<'_> {
    pub(super) fn labels(&self, member: &Member) -> Option<Step> {
        let record = &self.desired.record;
        let joined = self.observed.joined(record, &member.address);
        let blank = Node::default();
        let found = self.observed.node(member).filter(|_| joined);
        let node = found.unwrap_or(&blank);
        let wanted = |member: &Member| {
            let roles =
                member.extra_roles.iter().map(|role| format!("node-role.kubernetes.io/{role}"));
            let mut labels = member.labels.clone();
            labels.extend(roles.map(|role| (role, String::new())));
            // Its value is the distribution's.
            let value = node.metadata.labels.get(CONTROL_PLANE).cloned().unwrap_or_default();
            labels.extend((member.is_master() && joined).then(|| (CONTROL_PLANE.into(), value)));
            labels
        };
        let (has, wants) = (&node.metadata.labels, wanted(member));
        let earlier =
            self.desired.before.as_ref().and_then(|before| before.member(&member.address));
        let set = wants
            .iter()
            .filter(|(key, value)| has.get(*key) != Some(value))
            .map(|(key, value)| format!("{key}={value}"));
        let dropped = earlier.map(wanted).unwrap_or_default().into_keys();
        let dropped = dropped
            .filter(|key| has.contains_key(key) && !wants.contains_key(key))
            .map(|key| format!("{key}-"));
        let labels: Vec<String> = set.chain(dropped).collect();

        // A Node registers with its taints, unless it comes back by itself.
        let mut taints = Vec::new();
        if joined {
            let has = &node.spec.taints;
            let reserves = || {
                distribution::of(record)
                    .ok()
                    .flatten()
                    .is_some_and(|it| it.profile().reserves_masters())
            };
            let reserved =
                found.is_none() && member.is_master() && record.has_workers() && reserves();
            if reserved && member.taints.iter().all(|taint| taint.key != CONTROL_PLANE) {
                taints.push(format!("{CONTROL_PLANE}=:NoSchedule"));
            }
            let lacking = member.taints.iter().filter(|taint| match taint.absent {
                true => has.iter().any(|has| taint.covers(has)),
                false => !has.contains(taint),
            });
            let dropped =
                earlier.iter().flat_map(|earlier| &earlier.taints).filter(|old| has.contains(old));
            let dropped =
                dropped.filter(|old| !member.taints.iter().any(|taint| taint.covers(old)));
            taints.extend(lacking.map(ToString::to_string));
            taints.extend(dropped.map(|old| Taint { absent: true, ..old.clone() }.to_string()));
        }
        (!labels.is_empty() || !taints.is_empty()).then_some(Step::Label { labels, taints })
    }
}
