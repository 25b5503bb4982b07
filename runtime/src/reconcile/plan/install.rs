//! Planning for the hosts that should be in the cluster. [`PHASES`] is the whole install.

use tracing::{debug, debug_span};

use super::Planner;
use super::applications::needs_launch;
use super::step::Step;
use crate::distribution;
use crate::host::finding::Finding;
use crate::kube::node::Node;
use crate::reconcile::desired::DesiredState;
use crate::reconcile::desired::mode::Mode;
use crate::reconcile::observe::state::{ObservedHost, ObservedLaunch};
use crate::spec::hook::HookPhase;
use crate::state::member::Member;

type Phase = for<'a> fn(&mut Planner<'a>, &mut Scope<'a>);

/// In order. A phase adds stages for what is not yet as desired, and so most add none.
const PHASES: [(&str, Phase); 20] = [
    ("prepare hosts", |p, s| s.touched = p.prepare(&s.all, s.first)),
    ("delete Nodes that only the snapshot knows", |p, _| p.delete_stale_nodes()),
    ("upgrade running hosts", |p, s| p.roll(&s.all)),
    ("start and join Nodes", |p, s| s.touched.extend(p.join(&s.in_place, s.first))),
    ("wait for Nodes and label them", |p, s| p.await_nodes(s)),
    ("note that all hosts have the change", |p, _| p.settle()),
    ("write the Secrets with their key", |p, _| p.rewrite_secrets()),
    ("start static pods and services", |p, s| p.place_workloads(&s.in_place, false)),
    ("run the joined hooks", |p, s| p.new_host_hooks(&s.all, HookPhase::Joined)),
    ("run the upgrade hooks", |p, s| p.upgrade_hooks(&s.all)),
    ("launch the pod network", |p, s| p.launch(s.network)),
    ("wait for the pod network", |p, s| p.await_network(s)),
    ("wait for DNS and Services", |p, s| p.await_system(s)),
    ("send traffic over the pod network", |p, s| p.prove_network(s)),
    ("run the ready hooks", |p, s| p.new_host_hooks(&s.all, HookPhase::Ready)),
    ("launch applications", |p, s| p.launch(s.applications)),
    ("wait for applications that have moved", |p, _| p.await_applications()),
    ("start static pods and services that follow them", |p, s| p.place_workloads(&s.all, true)),
    ("remove what is no longer wanted", |p, _| p.clear_away()),
    ("run the launched hooks", |p, s| p.finish_hooks(&s.all)),
];

/// For putting the previous settings back.
const REVERT_PHASES: [(&str, Phase); 3] = [
    ("prepare hosts", |p, s| s.touched = p.prepare(&s.all, None)),
    ("reconfigure running hosts", |p, s| p.roll(&s.all)),
    ("note that all hosts have the change", |p, _| p.settle()),
];

/// For an image with no Kubernetes.
const PHASES_WITHOUT_KUBERNETES: [(&str, Phase); 9] = [
    ("prepare hosts", |p, s| s.touched = p.prepare(&s.all, None)),
    ("start services", |p, s| p.place_workloads(&s.all, false)),
    ("run the joined hooks", |p, s| p.new_host_hooks(&s.all, HookPhase::Joined)),
    ("run the ready hooks", |p, s| p.new_host_hooks(&s.all, HookPhase::Ready)),
    ("run the upgrade hooks", |p, s| p.upgrade_hooks(&s.all)),
    ("launch applications", |p, _| p.launch(&p.observed.launches)),
    ("start services that follow them", |p, s| p.place_workloads(&s.all, true)),
    ("remove what is no longer wanted", |p, _| p.clear_away()),
    ("run the launched hooks", |p, s| p.finish_hooks(&s.all)),
];

/// What the phases work on.
struct Scope<'a> {
    all: Vec<(&'a Member, &'a ObservedHost)>,
    /// Those that take no rolling upgrade.
    in_place: Vec<(&'a Member, &'a ObservedHost)>,
    /// The host that a new cluster starts on.
    first: Option<&'a Member>,
    /// Hosts whose Nodes the phases so far have made or disturbed.
    touched: Vec<&'a Member>,
    /// The launches up to a pod network that is yet to be launched. No Node is Ready before them.
    network: &'a [ObservedLaunch],
    applications: &'a [ObservedLaunch],
}

impl<'a> Planner<'a> {
    /// Chooses among the ways to the desired state.
    pub(super) fn reconcile(&mut self) {
        let Self { desired, observed, .. } = *self;
        let record = &desired.record;
        let members =
            record.members.iter().filter(|member| desired.scope.contains(&member.address));
        let mut hosts: Vec<_> =
            members.filter_map(|member| Some((member, observed.host(&member.address)?))).collect();
        let Some(kubernetes) = &record.kubernetes else {
            self.plan.via =
                record.masters().map(|m| &m.address).find(|a| observed.host(a).is_some()).cloned();
            return self.install(&PHASES_WITHOUT_KUBERNETES, hosts, None);
        };
        match (&desired.mode, &observed.api) {
            _ if record.is_being_adopted() => self.adopt(&hosts),
            (Mode::Restore(snapshot), _) => self.restore(&hosts, snapshot),
            _ if hosts.iter().any(|(member, _)| member.readdressing.is_some()) => {
                self.readdress(&hosts)
            }
            (Mode::Renew, _) if kubernetes.established => self.renew(&hosts),
            (Mode::Revert, Some(Ok(api))) => {
                self.plan.via = Some(api.via.clone());
                hosts.retain(|(_, host)| host.facts.joined);
                self.install(&REVERT_PHASES, hosts, None);
            }
            (_, Some(Ok(api))) => {
                self.plan.via = Some(api.via.clone());
                self.install(&PHASES, hosts, None);
            }
            (_, Some(Err(error))) => {
                debug!("the API is down, so the control plane is revived first");
                hosts.retain(|(member, host)| member.is_master() && host.facts.joined);
                self.revive(&hosts, error);
            }
            (_, None) if kubernetes.established => self.findings.push(Finding::error(
                "cluster",
                "no control-plane host that holds the cluster's data answers".into(),
                "bring one back, or use `sealift restore`",
            )),
            (mode, None) if !mode.launches() && !hosts.is_empty() => {
                self.findings.push(Finding::error(
                    "cluster",
                    "the cluster's install has not finished".into(),
                    "finish it first, with `sealift apply`",
                ));
            }
            (_, None) => {
                let first = hosts.iter().map(|(member, _)| *member).find(|it| it.is_master());
                self.plan.via = first.map(|member| member.address.clone());
                self.install(&PHASES, hosts, first);
            }
        }
    }

    fn install(
        &mut self,
        phases: &[(&str, Phase)],
        all: Vec<(&'a Member, &'a ObservedHost)>,
        first: Option<&'a Member>,
    ) {
        let launches = &self.observed.launches;
        let network = launches.iter().rposition(|launch| launch.is_network && needs_launch(launch));
        let (network, applications) = launches.split_at(network.map_or(0, |at| at + 1));
        let in_place = all.iter().copied().filter(|(member, host)| !self.rolls(member, host));
        let (in_place, touched) = (in_place.collect(), Vec::new());
        let mut scope = Scope { all, in_place, first, touched, network, applications };
        for (name, phase) in phases {
            let (_span, before) =
                (debug_span!("phase", phase = name).entered(), self.plan.stages.len());
            phase(self, &mut scope);
            if self.plan.stages.len() == before {
                debug!("nothing to do");
            }
        }
    }

    fn delete_stale_nodes(&mut self) {
        let Self { desired, observed, .. } = *self;
        let Some(api) = observed.api().filter(|_| desired.mode.is_restored()) else { return };
        let known = || desired.record.members.iter().flat_map(|member| &member.node);
        let stale = api.nodes.keys().filter(|name| known().all(|node| *node.name != **name));
        self.plan.stage([(None, stale.map(|it| Step::DeleteNode { node: it.clone() }).collect())]);
    }

    fn await_nodes(&mut self, scope: &Scope) {
        let Self { desired, observed, .. } = *self;
        let job = |(member, host): &(&Member, &ObservedHost)| {
            let (mut steps, is_touched) = (Vec::new(), scope.touched.contains(member));
            if !self.rolls(member, host) {
                let server = observed.api().and_then(|api| api.servers.get(&member.address));
                let is_ill = server.is_some_and(Result::is_err)
                    || observed.etcd(member).is_some_and(|it| !it.healthy);
                steps.extend(
                    is_touched.then_some(Step::AwaitNode { ready: scope.network.is_empty() }),
                );
                // After a restore, Ready is only what the snapshot remembers.
                steps.extend(match desired.mode.is_restored() {
                    true => Some(Step::WaitHealthy),
                    false => (is_ill && host.facts.joined).then_some(Step::AwaitControlPlane),
                });
                steps.extend(
                    observed
                        .node(member)
                        .is_some_and(Node::is_cordoned_by_us)
                        .then_some(Step::Uncordon),
                );
            }
            steps.extend(self.labels(member));
            (Some(member.address.clone()), steps)
        };
        let jobs: Vec<_> = scope.all.iter().map(job).collect();
        self.plan.stage(jobs);
        let has_key = || {
            distribution::of(&desired.record)
                .ok()
                .flatten()
                .is_some_and(|it| it.has_users_encryption_key())
        };
        self.plan.stage([(
            None,
            Vec::from_iter((desired.mode.is_restored() && has_key()).then_some(Step::ReadSecrets)),
        )]);
    }

    fn await_network(&mut self, scope: &Scope) {
        let hosts = scope.in_place.iter().filter(|_| !scope.network.is_empty());
        let wait = vec![Step::AwaitNode { ready: true }];
        self.plan.stage(hosts.map(|(member, _)| (Some(member.address.clone()), wait.clone())));
    }

    fn rewrite_secrets(&mut self) {
        let DesiredState { record, mode, .. } = self.desired;
        let is_due = record.encryption.has_stale_secrets
            && record.encryption.writes_as_wanted(record.settings.security.encrypts());
        self.plan.stage([(
            None,
            Vec::from_iter((is_due && mode.launches()).then_some(Step::RewriteSecrets)),
        )]);
    }

    /// Here where hosts or the network are new or disturbed, as applications would only wait for their deadline.
    /// Other plans get it after their last step.
    fn prove_network(&mut self, scope: &Scope) {
        let DesiredState { record, mode, .. } = self.desired;
        let may_stop = !mode.goes_back() || record.pod_network.undecided;
        let is_unproven = record.launched.is_empty() || record.pod_network.is_spreading;
        let is_due = !scope.touched.is_empty()
            || matches!(mode, Mode::Readdress)
            || (is_unproven && scope.applications.iter().any(needs_launch));
        if scope.first.is_some() || (is_due && may_stop) {
            self.plan.stage([(None, vec![Step::ProveNetwork])]);
        }
    }

    fn await_system(&mut self, scope: &Scope) {
        let is_needed = scope.applications.iter().any(needs_launch)
            || matches!(self.desired.mode, Mode::Readdress)
            || !scope.touched.is_empty()
            // An application that is about to go may be the cause.
            || (self.desired.retired.is_empty()
                && self.observed.api().is_some_and(|api| !api.failing_pods.is_empty()));
        if scope.first.is_some() || (self.desired.mode.launches() && is_needed) {
            self.plan.stage([(None, vec![Step::AwaitSystem])]);
        }
    }
}
