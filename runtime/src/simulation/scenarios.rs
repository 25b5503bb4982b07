//! Single histories, written by hand, for what must be refused and for faults that were found.

use semver::Version;

use super::command::Command;
use super::history::{Ending, History, Start, text_of};
use super::images::{BROKEN, EARLY_ETCD, GOOD};
use super::network::Fault;
use super::settings::{BAD, ETCD, Values};
use super::world::{HostId, Machine, World, address, host_in};
use super::{Simulation, block_on};

struct Scenario(History, #[allow(dead_code, reason = "it owns the directory")] Simulation);

impl Scenario {
    fn new(version: &Version, hosts: &[HostId]) -> Self {
        let (simulation, start) =
            (Simulation::without_clusters(), Start { world: World::new(), record: None });
        let history = History::new(&simulation.images, &start, simulation.folder.path(), 0, false);
        let mut scenario = Self(history, simulation);
        scenario.succeeds(&Command::Run(version.clone(), hosts.into()));
        scenario
    }

    #[track_caller]
    fn error_of(&mut self, command: &Command) -> Option<String> {
        let ending = block_on(self.0.run(0, command, &[]));
        assert_eq!(self.0.violation, None);
        assert!(!matches!(ending, Ending::Killed));
        if let Ending::Failed(error) = ending { Some(text_of(&error)) } else { None }
    }

    #[track_caller]
    fn succeeds(&mut self, command: &Command) {
        assert_eq!(self.error_of(command), None);
    }

    #[track_caller]
    fn fails(&mut self, command: &Command, words: &str) {
        let error = self.error_of(command).unwrap();
        assert!(error.contains(words), "{error}");
    }

    #[track_caller]
    fn is_refused(&mut self, command: &Command, words: &str) {
        let hosts = |it: &Self| format!("{:?}", it.0.network.state().world.hosts);
        let before = hosts(self);
        self.fails(command, words);
        assert!(hosts(self) == before, "a host was changed");
    }

    fn change(&self, change: impl FnOnce(&mut World)) {
        let world = &mut self.0.network.state().world;
        change(world);
        world.pass_a_minute();
    }

    /// For the next command.
    fn break_action(&self, host: HostId, action: &str) {
        self.0.network.state().failing.push((host, action.into()));
    }
}

fn upgrade(steps: &[usize]) -> Command {
    Command::Upgrade(steps.iter().map(|at| GOOD[*at].0.clone()).collect(), 1)
}

#[test]
fn several_etcd_members_need_a_late_patch_before_a_new_minor_version() {
    let mut three = Scenario::new(&EARLY_ETCD.0, &[0, 1, 2]);
    three.is_refused(&upgrade(&[2]), "etcd must run 3.5.32 or later");
    three.is_refused(&upgrade(&[2, 3]), "etcd must run 3.5.32 or later");
    three.succeeds(&upgrade(&[1, 2]));

    let mut one = Scenario::new(&EARLY_ETCD.0, &[0, 4]);
    one.succeeds(&Command::Delete(4));
    one.succeeds(&upgrade(&[2]));
}

#[test]
fn an_upgrade_goes_by_the_etcd_that_runs_and_not_by_the_images() {
    let mut cluster = Scenario::new(&GOOD[0].0, &[0]);
    cluster.change(|world| {
        world.etcds[0].format = 4;
        world.hosts[0].files.manifests.get_mut(ETCD).unwrap().version = Version::new(3, 4, 37);
    });
    cluster.is_refused(&upgrade(&[2]), "etcd cannot go from 3.4 to 3.6");
}

#[test]
fn a_host_with_cgroup_v1_stops_an_upgrade_to_1_35_before_its_first_step() {
    let mut cluster = Scenario::new(&GOOD[0].0, &[0, 4]);
    cluster.change(|world| world.hosts[4].has_cgroup_v1 = true);
    cluster.is_refused(&upgrade(&[2, 3]), "cgroup v1");
    cluster.succeeds(&upgrade(&[2]));
    cluster.is_refused(&upgrade(&[3]), "cgroup v1");
}

#[test]
fn an_older_image_is_refused_outside_an_upgrade_and_at_the_end_of_a_path() {
    let mut cluster = Scenario::new(&GOOD[1].0, &[0]);
    cluster
        .is_refused(&Command::Run(GOOD[0].0.clone(), vec![0]), "older than the cluster's 1.33.5");
    cluster.is_refused(&upgrade(&[2, 3, 1]), "from 1.35 to 1.33");
    cluster.succeeds(&upgrade(&[0]));
}

#[test]
fn a_host_stays_while_its_replacement_fails_or_is_off() {
    let mut cluster = Scenario::new(&GOOD[0].0, &[0, 4]);
    let replace = Command::ApplyFile(vec![0, 5], Values::default());
    cluster.break_action(5, "kubeadm join");
    cluster.fails(&replace, "kubeadm join failed");
    cluster.change(|world| world.power_off(5));
    cluster.fails(&replace, "cannot reach 10.0.0.15");
    cluster.change(|world| {
        assert!(world.hosts[4].kubelet.is_some());
        world.power_on(5);
    });
    cluster.succeeds(&replace);
}

#[test]
fn an_application_that_failed_half_way_is_rolled_back_and_a_restored_one_is_launched_again() {
    let mut cluster = Scenario::new(&GOOD[0].0, &[0]);
    cluster.succeeds(&Command::RunApplication(0));
    cluster.break_action(0, "sync");
    cluster.fails(&Command::RunApplication(1), "sync failed");
    cluster.succeeds(&Command::Rollback);

    cluster.succeeds(&upgrade(&[1]));

    cluster.succeeds(&Command::RunApplication(1));
    cluster.change(|world| {
        let snapshot = world.hosts[0].snapshots.pop_first().unwrap().1;
        world.hosts[0].snapshots.insert("before-upgrade".into(), snapshot);
    });
    cluster.succeeds(&Command::RestoreSnapshot);
}

#[test]
fn a_backup_counts_for_more_than_an_older_copy_of_the_record() {
    let mut cluster = Scenario::new(&GOOD[0].0, &[0]);
    cluster.0.operators[1].via = vec![address(0)];
    for command in [Command::Join(4), Command::Backup] {
        assert!(matches!(block_on(cluster.0.run(1, &command, &[])), Ending::Succeeded));
    }
    cluster.change(|world| world.hosts[0] = Machine::default());
    cluster.succeeds(&Command::RestoreFile);
    assert!(cluster.0.cached(0).unwrap().member(&address(4)).is_some());
}

#[test]
fn a_rollback_does_not_bring_back_an_image_that_was_uninstalled() {
    let mut cluster = Scenario::new(&GOOD[0].0, &[0]);
    cluster.succeeds(&Command::RunApplication(0));
    cluster.succeeds(&Command::RunApplication(1));
    cluster.succeeds(&Command::Uninstall);
    cluster.is_refused(&Command::Rollback, "no previous release");

    // The first goes back in place, the second by its snapshot.
    for version in [1, 2] {
        cluster.succeeds(&Command::RunApplication(0));
        cluster.succeeds(&upgrade(&[version]));
        cluster.succeeds(&Command::Uninstall);
        cluster.succeeds(&Command::Rollback);
        let record = cluster.0.cached(0).unwrap();
        assert_eq!(record.images.len(), 1);
        assert!(record.applications.iter().all(|app| app.slot == record.images[0].slot));
    }
}

#[test]
fn a_failed_upgrade_of_an_unfinished_install_says_how_to_go_on() {
    let (mut cluster, mut advised) = (Scenario::new(&GOOD[0].0, &[0]), 0);
    let run = Command::Run(GOOD[0].0.clone(), vec![0]);
    for actions in 0.. {
        // After an early kill there is nothing to delete.
        cluster.error_of(&Command::DeleteAll);
        cluster.0.network.state().pending.push((actions, Fault::Kill));
        if matches!(block_on(cluster.0.run(0, &run, &[])), Ending::Succeeded) {
            break;
        }
        let error = cluster.error_of(&Command::Upgrade(vec![BROKEN[1].0.clone()], 1)).unwrap();
        if error.contains("`sealift upgrade` to an image that works") {
            cluster.succeeds(&upgrade(&[0]));
            cluster.succeeds(&Command::Status);
            advised += 1;
        }
    }
    assert_ne!(advised, 0);
}

#[test]
fn a_readdress_that_is_killed_anywhere_is_finished_or_undone_with_the_same_data() {
    let mut cluster = Scenario::new(&GOOD[0].0, &[0, 1, 2, 4]);
    let (world, record) = (cluster.0.network.state().world.clone(), cluster.0.cached(0).unwrap());
    let moves = |old, new| [0, 1, 2, 4].map(|host| (host, old, new)).to_vec();
    for actions in 0.. {
        cluster.0.restart(&Start { world: world.clone(), record: Some(record.clone()) });
        let readdress = cluster.0.switch_subnets(moves(0, 1));
        cluster.0.network.state().pending.push((actions, Fault::Kill));
        if matches!(block_on(cluster.0.run(0, &readdress, &[])), Ending::Succeeded) {
            assert!(actions > 100, "{actions}");
            break;
        }
        let next = if actions % 2 == 0 { readdress } else { cluster.0.switch_subnets(moves(1, 0)) };
        cluster.succeeds(&next);
        cluster.succeeds(&Command::Status);
        assert_eq!(cluster.0.network.state().world.etcds.len(), 1);
    }
}

#[test]
fn a_readdress_of_the_only_control_plane_is_finished_after_any_one_failure() {
    let mut cluster = Scenario::new(&GOOD[0].0, &[0, 4]);
    let (world, record) = (cluster.0.network.state().world.clone(), cluster.0.cached(0).unwrap());
    let mut errors = Vec::new();
    for actions in 0.. {
        // The same order of actions each time, so that none is missed.
        cluster.0.rng.seed(0);
        cluster.0.restart(&Start { world: world.clone(), record: Some(record.clone()) });
        let readdress = cluster.0.switch_subnets(vec![(0, 0, 1), (4, 0, 1)]);
        cluster.0.network.state().pending.push((actions, Fault::Failure));
        if let Some(error) = cluster.error_of(&readdress) {
            errors.push(error);
            cluster.succeeds(&readdress);
        }
        cluster.succeeds(&Command::Status);
        if !cluster.0.counts.contains_key("Failure") {
            break;
        }
    }
    let is_last_save = |it: &String| it.contains("pod network") && it.contains("cannot save");
    assert!(errors.iter().any(is_last_save), "{errors:#?}");
}

#[test]
fn a_host_that_missed_a_readdress_moves_back_with_one_that_did_not() {
    let mut cluster = Scenario::new(&GOOD[0].0, &[0, 1, 2]);
    let there = cluster.0.switch_subnets(vec![(1, 0, 1), (2, 0, 1)]);
    cluster.break_action(1, "relaying");
    cluster.break_action(1, "writing the new addresses");
    cluster.fails(&there, "cannot readdress 10.0.1.11");

    let back = cluster.0.switch_subnets(vec![(1, 1, 0), (2, 1, 0)]);
    cluster.succeeds(&back);
    cluster.succeeds(&Command::Status);
}

#[test]
fn a_readdress_needs_most_control_plane_hosts_and_comes_before_other_changes() {
    let mut cluster = Scenario::new(&GOOD[0].0, &[0, 1, 2]);
    cluster.0.switch_subnets(vec![(0, 0, 1), (1, 0, 1), (2, 0, 1)]);
    cluster.is_refused(&Command::Readdress(vec![(0, 0, 1)]), "only 1 of 3 control-plane hosts");
    cluster.is_refused(&Command::Readdress(vec![(0, 0, 2)]), "cannot reach 10.0.2.10");
    cluster.is_refused(&Command::Readdress(vec![(5, 0, 1)]), "has nothing at 10.0.0.15");

    let two = Command::Readdress(vec![(0, 0, 1), (1, 0, 1)]);
    cluster.break_action(1, "relaying");
    cluster.fails(&two, "relaying failed");
    cluster.is_refused(&upgrade(&[1]), "a change of addresses has not finished");
    cluster.fails(&Command::Apply, "cannot reach 10.0.0.12");
    cluster.change(|world| assert!(world.server_on(1).is_some()));
    cluster.succeeds(&Command::Readdress(vec![(2, 0, 1)]));
}

#[test]
fn a_host_that_breaks_in_transport_does_not_hold_the_others_back_and_can_be_deleted() {
    for broken in [0, 2, 4] {
        let mut cluster = Scenario::new(&GOOD[0].0, &[0, 1, 2, 4]);
        let readdress = cluster.0.switch_subnets([0, 1, 2, 4].map(|host| (host, 0, 1)).into());
        for _ in 0..2 {
            cluster.break_action(broken, "relaying");
            cluster.break_action(broken, "writing the new addresses");
            cluster.fails(&readdress, &format!("cannot readdress 10.0.1.1{broken}"));
        }
        let record = cluster.0.cached(0).unwrap();
        let pending = record.members.iter().filter(|it| it.readdressing.is_some());
        assert_eq!(Vec::from_iter(pending.map(|it| host_in(it.address.host()))), [broken]);
        cluster.succeeds(&Command::DeleteAt(1, broken));
        cluster.succeeds(&Command::Status);
    }
}

#[test]
fn a_kube_proxy_that_keeps_exiting_is_never_a_success() {
    let mut cluster = Scenario::new(&GOOD[0].0, &[0, 4, 5]);
    cluster.change(|world| world.etcds[0].data.proxy.as_mut().unwrap().setting = Some(BAD.into()));
    cluster.fails(&Command::Status, "kube-proxy-1 keeps exiting");
    cluster.fails(&Command::Apply, "kube-proxy-1 keeps exiting");
}

#[test]
fn the_cause_of_a_failed_upgrade_is_shown_though_going_back_fails_too() {
    let mut cluster = Scenario::new(&GOOD[0].0, &[0]);
    cluster.break_action(0, "replacing kube-scheduler");
    cluster.break_action(0, "restoring files");
    let error = cluster.error_of(&upgrade(&[1])).unwrap();
    for words in ["replacing kube-scheduler failed", "restoring files failed", "`sealift rollback`"]
    {
        assert!(error.contains(words), "{error}");
    }
    cluster.succeeds(&Command::Rollback);
}

#[test]
fn a_learner_that_one_host_has_left_does_not_keep_another_from_joining() {
    let mut cluster = Scenario::new(&GOOD[0].0, &[0]);
    cluster.break_action(1, "linking");
    cluster.break_action(2, "promoting the learner");
    cluster.fails(&Command::Run(GOOD[0].0.clone(), vec![0, 1, 2]), "promoting the learner");
    cluster.succeeds(&Command::Apply);
}

#[test]
fn a_host_that_goes_back_after_it_was_marked_as_changed_takes_the_change_again() {
    let mut cluster = Scenario::new(&GOOD[0].0, &[0]);
    let change =
        Command::ApplyFile(vec![0], Values { kubelet: Some("2".into()), ..Values::default() });
    cluster.break_action(0, "dropping the backup");
    cluster.fails(&change, "dropping the backup");
    cluster.break_action(0, "starting units");
    cluster.fails(&change, "starting units");
    cluster.succeeds(&change);
}
