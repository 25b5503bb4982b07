//! Planning the labels and taints of a Node.

use super::Planner;
use super::step::Step;
use crate::distribution;
use crate::kube::node::Node;
use crate::spec::names::CONTROL_PLANE;
use crate::spec::taint::Taint;
use crate::state::member::Member;

impl Planner<'_> {
    pub(super) fn labels(&self, member: &Member) -> Option<Step> {
        let record = &self.desired.record;
        let joined = self.observed.joined(record, &member.address);
        let blank = Node::default();
        let found = self.observed.node(member).filter(|_| joined);
        let node = found.unwrap_or(&blank);
        let (has, mut wants) = (&node.metadata.labels, member.node_labels());
        // Its value is the distribution's.
        let value = has.get(CONTROL_PLANE).cloned().unwrap_or_default();
        wants.extend((member.is_master() && joined).then(|| (CONTROL_PLANE.into(), value)));
        let set = wants
            .iter()
            .filter(|(key, value)| has.get(*key) != Some(value))
            .map(|(key, value)| format!("{key}={value}"));
        let dropped = member
            .dropped_labels
            .iter()
            .filter(|key| has.contains_key(*key) && !wants.contains_key(*key))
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
            let dropped = member.dropped_taints.iter().filter(|old| has.contains(old));
            taints.extend(lacking.map(ToString::to_string));
            taints.extend(dropped.map(|old| Taint { absent: true, ..old.clone() }.to_string()));
        }
        (!labels.is_empty() || !taints.is_empty()).then_some(Step::Label { labels, taints })
    }
}
