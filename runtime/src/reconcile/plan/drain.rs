//! Planning which hosts are drained, and saying which pods have nowhere to go.

use super::Planner;
use super::step::Step;
use crate::kube::node::Node;
use crate::state::member::Member;

/// How many pods a caution names.
const NAMED: usize = 5;

impl<'a> Planner<'a> {
    /// The Nodes that take pods while those of `away` do not.
    fn other_nodes(&self, away: &[&Member]) -> Vec<&'a Node> {
        let is_away = |node: &Node| {
            away.iter().any(|it| it.node.as_ref().is_some_and(|it| *it.name == node.metadata.name))
        };
        let nodes = self.observed.api().into_iter().flat_map(|api| api.nodes.values());
        nodes
            .filter(|node| {
                node.is_ready()
                    && (!node.spec.unschedulable || node.is_cordoned_by_us())
                    && !is_away(node)
            })
            .collect()
    }

    /// Kubernetes's own pods tolerate most, and are no news to the user.
    fn stranded_pods(&self, node: &Node, others: &[&Node]) -> Option<String> {
        let pods = self.observed.api().into_iter().flat_map(|api| &api.pods);
        let pods =
            pods.filter(|pod| pod.node == node.metadata.name && pod.namespace != "kube-system");
        let stranded = pods.filter(|pod| !others.iter().any(|other| pod.can_move_to(other)));
        let mut names: Vec<String> =
            stranded.map(|pod| format!("{}/{}", pod.namespace, pod.name)).collect();
        if names.len() > NAMED {
            let more = names.split_off(NAMED).len();
            names.push(format!("and {more} more"));
        }
        (!names.is_empty()).then(|| {
            format!(
                "These pods on {} have nowhere to go: {}.",
                node.metadata.name,
                names.join(", ")
            )
        })
    }

    /// The drain of a host in `batch` that comes back. Where no other Node takes its pods, a drain
    /// would only stop them, or wait on their PodDisruptionBudgets.
    pub(super) fn drain_for_upgrade(&mut self, member: &Member, batch: &[&Member]) -> Option<Step> {
        let node =
            self.observed.node(member).filter(|node| self.options.drain && node.is_ready())?;
        let others = self.other_nodes(batch);
        let own: Vec<_> = node.repelling_taints().collect();
        let has_room =
            others.iter().any(|other| other.repelling_taints().all(|taint| own.contains(&taint)));
        let outcome = match has_room {
            true => "They are evicted, and are down at least until it is back.",
            false => "It is not drained, so they stay in place while it is upgraded.",
        };
        self.plan
            .cautions
            .extend(self.stranded_pods(node, &others).map(|pods| format!("{pods} {outcome}")));
        has_room.then(|| Step::Drain { node: node.metadata.name.clone() })
    }

    /// For a host that leaves. Hosts that join in the same plan may yet take its pods.
    pub(super) fn note_stranded_pods(&mut self, node: &Node) {
        let Self { desired, observed, .. } = *self;
        let leaving: Vec<_> =
            desired.leaving.iter().filter_map(|it| desired.record.member(it)).collect();
        if desired.scope.iter().all(|address| observed.joined(&desired.record, address)) {
            self.plan.cautions.extend(self.stranded_pods(node, &self.other_nodes(&leaving)));
        }
    }
}
