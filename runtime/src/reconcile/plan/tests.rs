//! The planner against generated clusters, with a model of what each step does.

use std::collections::BTreeMap;
use std::net::IpAddr;

use insta::assert_snapshot;
use proptest::prelude::*;
use sealift_image::Error;
use sealift_transfer::HostAddress;
use serde_json::json;

use super::step::Step;
use super::{Plan, plan};
use crate::host::finding::{Finding, Severity};
use crate::kube::etcd::{EtcdMember, has_quorum};
use crate::reconcile::change::Snapshot;
use crate::reconcile::desired::DesiredState;
use crate::reconcile::desired::mode::Mode;
use crate::reconcile::observe::state::{ObservedApi, ObservedHost, ObservedState};
use crate::spec::host::{HostSpec, Role};
use crate::spec::names::CONTROL_PLANE;
use crate::spec::options::Options;
use crate::state::components::ComponentDigests;

use crate::state::kubernetes::Kubernetes;
use crate::state::member::{Member, NodeIdentity};
use crate::state::pki::MirrorKeys;
use crate::state::record::Record;

/// One machine, and what the cluster has of it.
#[derive(Debug, Clone, Copy, Default, PartialEq)]
struct Machine {
    master: bool,
    off: bool,
    claimed: bool,
    released: bool,
    set_up: bool,
    joined: bool,
    /// Whether its Node is Ready, if it has one.
    node: Option<bool>,
    in_etcd: bool,
    forgotten: bool,
}

const WORKER: Machine = Machine {
    master: false,
    off: false,
    claimed: true,
    released: true,
    set_up: true,
    joined: true,
    node: Some(true),
    in_etcd: false,
    forgotten: false,
};
const MASTER: Machine = Machine { master: true, in_etcd: true, ..WORKER };

fn ip(at: usize) -> IpAddr {
    [192, 0, 2, at as u8].into()
}

fn address(at: usize) -> HostAddress {
    ip(at).to_string().parse().unwrap()
}

fn etcd(machines: &[Machine]) -> Vec<EtcdMember> {
    let members = machines.iter().enumerate().filter(|(_, machine)| machine.in_etcd);
    members
        .map(|(at, m)| EtcdMember {
            id: at as u64,
            ip: Some(ip(at)),
            votes: true,
            healthy: m.joined && !m.off,
            version: None,
        })
        .collect()
}

fn record(machines: &[Machine]) -> Record {
    static BLANK: std::sync::LazyLock<(Record, MirrorKeys)> = std::sync::LazyLock::new(|| {
        (
            Record::new("c".parse().unwrap(), "/d".parse().unwrap()).unwrap(),
            MirrorKeys::generate().unwrap(),
        )
    });
    let (mut record, mirror_keys) = BLANK.clone();
    record.images = vec![
        serde_json::from_value(
            json!({"slot": "base", "name": "a", "digest": sealift_image::Digest::of(b"")}),
        )
        .unwrap(),
    ];
    record.kubernetes = Some(Kubernetes {
        established: machines.iter().any(|machine| machine.master && machine.joined),
        ..Kubernetes::new("kubeadm", semver::Version::new(1, 34, 3), mirror_keys)
    });
    for (at, machine) in machines.iter().enumerate() {
        if machine.forgotten {
            record.former.insert(address(at));
            continue;
        }
        let role = if machine.master { Role::Master } else { Role::Node };
        record.members.push(Member {
            node: Some(NodeIdentity { name: format!("host{at}").parse().unwrap(), ip: ip(at) }),
            ..Member::new(HostSpec::new(address(at), role))
        });
    }
    record
}

fn look(machines: &[Machine], record: &Record) -> ObservedState {
    let (mut observed, mut nodes) = (ObservedState::default(), BTreeMap::new());
    for (at, machine) in machines.iter().enumerate() {
        let role = if machine.master { Role::Master } else { Role::Node };
        let mut host = ObservedHost {
            receipt: machine.claimed.then(|| record.receipt(role)),
            ..ObservedHost::default()
        };
        host.stale_slots.extend((!machine.released).then(|| ("base".into(), 1)));
        host.differences.extend((!machine.set_up).then(|| "a file differs".into()));
        host.facts.joined = machine.joined;
        observed.hosts.insert(
            address(at),
            if machine.off { Err(Error::transient("no route")) } else { Ok(host) },
        );
        if let Some(ready) = machine.node {
            let labels = if machine.master { json!({CONTROL_PLANE: ""}) } else { json!({}) };
            let conditions = json!([{"type": "Ready", "status": if ready && !machine.off { "True" } else { "Unknown" }}]);
            let node = json!({"metadata": {"name": format!("host{at}"), "labels": labels}, "status": {"conditions": conditions}});
            nodes.insert(format!("host{at}"), serde_json::from_value(node).unwrap());
        }
    }
    let via = machines.iter().position(|machine| machine.master && machine.joined && !machine.off);
    observed.api = via.map(|via| match has_quorum(&etcd(machines)) {
        true => Ok(ObservedApi {
            failing_pods: Vec::new(),
            via: address(via),
            nodes,
            etcd: Some(etcd(machines)),
            servers: BTreeMap::new(),
            revision: None,
            pods: Vec::new(),
        }),
        false => Err(Error::failed("no quorum")),
    });
    observed
}

/// Plans `apply`, or with `leaving`, `delete`. Gives the errors beside the plan.
fn planned(machines: &[Machine], scope: &[usize], leaving: &[usize]) -> (Plan, Vec<Finding>) {
    let record = record(machines);
    let desired = DesiredState {
        scope: scope.iter().copied().map(address).collect(),
        leaving: leaving.iter().copied().map(address).collect(),
        mode: if scope.len() == machines.len() { Mode::Apply } else { Mode::Join },
        ..DesiredState::of(record.clone(), Some(record.clone()))
    };
    let (plan, mut findings) = plan(&desired, &look(machines, &record), &Options::default());
    findings.retain(|finding| finding.severity == Severity::Error);
    (plan, findings)
}

/// Does the first `limit` steps, and checks that each is safe where it stands.
fn carry_out(machines: &mut [Machine], plan: &Plan, limit: usize) {
    let jobs = plan.stages.iter().flatten();
    let steps = jobs.flat_map(|job| job.steps.iter().map(move |step| (job.host.as_ref(), step)));
    for (host, step) in steps.take(limit) {
        let Some(at) = (0..machines.len()).find(|at| Some(&address(*at)) == host) else { continue };
        let (had_quorum, had_data) =
            (has_quorum(&etcd(machines)), machines.iter().any(|m| m.master && m.joined));
        let machine = &mut machines[at];
        match step {
            Step::Claim => machine.claimed = true,
            Step::Activate { .. } => machine.released = true,
            Step::SetUp => machine.set_up = true,
            Step::RestartServices | Step::ResetPods if machine.joined => machine.node = Some(true),
            Step::ResetNode => {
                assert!(machine.claimed && !machine.in_etcd && !(machine.master && machine.joined))
            }
            Step::Init | Step::Join => {
                assert_eq!(*step == Step::Join, had_data);
                assert!(
                    machine.claimed
                        && machine.released
                        && machine.set_up
                        && !machine.in_etcd
                        && machine.node.is_none()
                );
                (machine.joined, machine.node, machine.in_etcd) =
                    (true, Some(true), machine.master);
            }
            Step::LeaveEtcd { member } => machines[*member as usize].in_etcd = false,
            Step::DeleteNode { .. } => machine.node = None,
            Step::Wipe => {
                assert!(machine.claimed && !machine.off && !machine.in_etcd);
                *machine =
                    Machine { master: machine.master, node: machine.node, ..Machine::default() };
            }
            Step::Forget => machine.forgotten = true,
            _ => {}
        }
        assert!(!had_quorum || has_quorum(&etcd(machines)), "{step} lost quorum");
    }
}

fn machine() -> impl Strategy<Value = Machine> {
    let damage = (any::<bool>(), 0..12u8, any::<Option<bool>>(), any::<bool>());
    damage.prop_map(|(master, kind, node, listed)| {
        let whole = if master { MASTER } else { WORKER };
        let bare = Machine { master, node, in_etcd: master && listed, ..Machine::default() };
        match kind {
            0 => Machine { off: true, ..whole },
            1 | 2 => bare,
            3 => Machine { claimed: true, released: listed, ..bare },
            4 => Machine { node, ..whole },
            5 => Machine { set_up: false, released: listed, ..whole },
            _ => whole,
        }
    })
}

fn cluster() -> impl Strategy<Value = Vec<Machine>> {
    prop::collection::vec(machine(), 0..7).prop_map(|others| [vec![MASTER], others].concat())
}

proptest! {
    #![proptest_config(ProptestConfig {
        cases: 1000,
        rng_seed: prop::test_runner::RngSeed::Fixed(1),
        failure_persistence: None,
        ..ProptestConfig::default()
    })]

    #[test]
    fn apply_killed_at_any_step_is_finished_by_the_next(mut machines in cluster(), fresh: bool, killed_at in 0..30usize) {
        if fresh {
            machines.iter_mut().for_each(|machine| *machine = Machine { master: machine.master, ..Machine::default() });
        }
        let all: Vec<usize> = (0..machines.len()).collect();
        let (first, errors) = planned(&machines, &all, &[]);
        if errors.is_empty() && !first.provisional {
            carry_out(&mut machines, &first, killed_at);
            let (second, errors) = planned(&machines, &all, &[]);
            prop_assert_eq!(errors, []);
            carry_out(&mut machines, &second, usize::MAX);
            for machine in machines.iter().filter(|machine| !machine.off) {
                prop_assert_eq!(*machine, if machine.master { MASTER } else { WORKER });
            }
            prop_assert_eq!(planned(&machines, &all, &[]).0.to_string(), "");
        }
    }

    #[test]
    fn delete_keeps_quorum_and_touches_no_other_host(mut machines in cluster(), picks: [bool; 7], killed_at in 0..12usize) {
        let leaving: Vec<usize> = (0..machines.len()).filter(|at| picks[*at]).collect();
        let (before, (first, errors)) = (machines.clone(), planned(&machines, &[], &leaving));
        if errors.is_empty() {
            carry_out(&mut machines, &first, killed_at);
            let (second, errors) = planned(&machines, &[], &leaving);
            prop_assert_eq!(errors, []);
            carry_out(&mut machines, &second, usize::MAX);
            for (at, machine) in machines.iter().enumerate() {
                let gone = machine.forgotten && machine.node.is_none() && !machine.in_etcd && (machine.off || !machine.claimed);
                let as_wanted = if picks[at] { gone } else { *machine == before[at] };
                prop_assert!(as_wanted, "host {}: {:?}", at, machine);
            }
        }
    }
}

#[test]
fn join_ignores_a_host_whose_node_was_deleted() {
    let lost = Machine { off: true, node: None, ..WORKER };
    let (plan, errors) = planned(&[MASTER, lost, Machine::default()], &[2], &[]);
    assert_eq!((errors, plan.failures.len()), (vec![], 0));
    assert!(plan.to_string().contains("192.0.2.2: join the cluster"), "{plan}");
    assert!(!plan.to_string().contains("192.0.2.1"), "{plan}");
}

#[test]
fn a_healthy_master_cannot_leave_while_another_is_down() {
    let machines = [MASTER, MASTER, Machine { off: true, ..MASTER }];
    assert!(planned(&machines, &[], &[1]).1[0].problem.contains("quorum"));
    assert_eq!(planned(&machines, &[], &[2]).1, []);
    assert_eq!(planned(&machines, &[], &[1, 2]).1, []);
}

#[test]
fn a_cluster_whose_control_plane_is_off_is_not_started_afresh() {
    let new_master = Machine { master: true, ..Machine::default() };
    let (plan, errors) = planned(&[Machine { off: true, ..MASTER }, new_master], &[0, 1], &[]);
    assert!(plan.is_empty() && errors[0].problem.contains("no control-plane host"), "{plan}");
}

#[test]
fn the_plans_to_install_join_and_remove() {
    let (master, worker) = (Machine { master: true, ..Machine::default() }, Machine::default());
    assert_snapshot!("install", planned(&[master, master, worker], &[0, 1, 2], &[]).0);
    assert_snapshot!("join", planned(&[MASTER, WORKER, worker], &[2], &[]).0);
    assert_snapshot!("remove", planned(&[MASTER, MASTER, MASTER, WORKER], &[], &[2, 3]).0);
}

#[test]
fn the_plans_of_the_other_modes() {
    let machines = [MASTER, WORKER, WORKER];
    let record = record(&machines);
    let plan_of = |mode: Mode, change: &dyn Fn(&mut ObservedHost)| {
        let all = (0..machines.len()).map(address).collect();
        let mut desired =
            DesiredState { mode, ..DesiredState::of(record.clone(), Some(record.clone())) };
        if desired.mode.is_destroy() {
            desired.leaving = all
        } else {
            desired.scope = all
        }
        let mut observed = look(&machines, &record);
        observed.hosts.values_mut().flatten().for_each(change);
        let (plan, findings) = plan(&desired, &observed, &Options::default());
        assert_eq!(findings, []);
        plan
    };
    let outdated = |host: &mut ObservedHost| {
        host.facts.marked = Some(ComponentDigests::unknown());
        host.stale_slots.insert("base".into(), 1);
    };
    let has_snapshot = |host: &mut ObservedHost| host.facts.snapshots.push("daily".into());
    assert_snapshot!("upgrade", plan_of(Mode::Upgrade, &outdated));
    assert_snapshot!(
        "restore",
        plan_of(Mode::Restore(Snapshot::OnHost("daily".into())), &has_snapshot)
    );
    assert_snapshot!("renew", plan_of(Mode::Renew, &|_| {}));
    assert_snapshot!("destroy", plan_of(Mode::Destroy, &|_| {}));
}
