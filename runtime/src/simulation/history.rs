//! One history: commands, faults and accidents, and then the way back to a healthy cluster.

use std::collections::BTreeMap;
use std::fs;
use std::num::NonZeroUsize;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use fastrand::Rng;
use futures::FutureExt;
use sealift_image::report::{Event, Reporter};
use sealift_image::{Error, Result};

use super::command::{Belief, Command};
use super::images::{GOOD, Images};
use super::invariants::{self, Acknowledged, members};
use super::network::{Fault, Network, SimulatedTransport};
use super::settings::Values;
use super::world::{Cordon, HOSTS, HostId, MASTERS, Machine, World, address};
use crate::reconcile::change::Change;
use crate::reconcile::observe::Depth;
use crate::reconcile::planned::Outcome;
use crate::session::backup_file::{Backup, Protection};
use crate::session::client::ClusterClient;
use crate::session::transport::Transport;
use crate::spec::options::Options;
use crate::state::record::Record;

/// Where a history begins: the hosts, and the first operator's copy of the record.
#[derive(Clone)]
pub(super) struct Start {
    pub(super) world: World,
    pub(super) record: Option<Record>,
}

/// How often each kind of thing has happened.
pub(super) type Counts = BTreeMap<String, u64>;

pub(super) struct History {
    pub(super) network: Arc<Network>,
    /// Two machines. The second starts with no copy of the record.
    pub(super) operators: [ClusterClient; 2],
    pub(super) rng: Rng,
    pub(super) backup: Option<Backup>,
    acknowledged: Acknowledged,
    /// Whether a `delete --all` has begun on the cluster.
    pub(super) was_deleting: bool,
    pub(super) counts: Counts,
    /// The first invariant that was broken.
    pub(super) violation: Option<String>,
}

pub(super) enum Ending {
    Succeeded,
    Failed(Error),
    Killed,
}

impl History {
    /// `home` is emptied.
    pub(super) fn new(
        images: &Arc<Images>,
        start: &Start,
        home: &Path,
        seed: u64,
        is_traced: bool,
    ) -> Self {
        let mut rng = Rng::with_seed(seed);
        let network = Network::new(images.clone(), start.world.clone(), rng.fork(), is_traced);
        let operators = ["first", "second"].map(|name| {
            let listener = network.clone();
            let client = ClusterClient {
                store: images.store.clone(),
                home: home.join(name),
                cluster: "simulated".parse().unwrap(),
                ssh: Default::default(),
                file: Default::default(),
                via: Vec::new(),
                known_hosts: None,
                accepted_keys: BTreeMap::new(),
                signing_key: None,
                reporter: Reporter::new(move |event| {
                    if let Event::Started { subject, title, .. } = event {
                        let mut state = listener.state();
                        state.world.is_surprised = false;
                        state.note(|| format!("    {subject}: {title}"));
                    }
                }),
            };
            client.cache().forget().unwrap();
            client
        });
        start.record.iter().for_each(|it| operators[0].cache().save_record(it).unwrap());
        let mut acknowledged = Acknowledged::default();
        acknowledged.take(&start.world, &Command::Apply, start.record.as_ref());
        Self {
            network,
            operators,
            rng,
            backup: None,
            acknowledged,
            was_deleting: false,
            counts: Counts::new(),
            violation: None,
        }
    }

    /// Goes back to `start`, with the same images.
    pub(super) fn restart(&mut self, start: &Start) {
        let home = self.operators[0].home.with_file_name("");
        *self = Self::new(&self.network.images, start, &home, self.rng.u64(..), false);
    }

    pub(super) fn count(&mut self, what: impl Into<String>) {
        *self.counts.entry(what.into()).or_default() += 1;
    }

    pub(super) fn cached(&self, operator: usize) -> Option<Record> {
        self.operators[operator].cache().record().unwrap()
    }

    /// A few commands, each of which an accident may precede and faults may strike.
    pub(super) async fn live(&mut self) {
        let mut last = None;
        for _ in 0..self.rng.u8(2..=4) {
            let belief = self.belief();
            self.accident(&belief.hosts);
            let command = match last.take() {
                Some(again) if self.rng.u8(..5) == 0 => again,
                _ if !belief.is_installed && self.rng.u8(..4) > 0 => {
                    Command::Run(belief.version.clone(), belief.hosts.clone())
                }
                _ => Command::choose(&mut self.rng, &belief),
            };
            let faults = self.rng.choice([0, 0, 1, 1, 1, 1, 1, 2]).unwrap();
            let faults: Vec<Fault> = (0..faults).map(|_| self.fault(&belief.hosts)).collect();
            let operator = usize::from(self.rng.u8(..4) == 0);
            let via = self
                .rng
                .choice(Vec::from_iter(belief.hosts.iter().copied().filter(|it| *it < MASTERS)));
            self.operators[1].via = Vec::from_iter(via.map(address));
            if !matches!(self.run(operator, &command, &faults).await, Ending::Succeeded) {
                last = Some(command);
            }
            if self.violation.is_some() {
                return;
            }
        }
    }

    /// Gives the first operator the addresses of all control-plane hosts.
    pub(super) fn name_all_masters(&mut self) {
        self.operators[0].via = (0..MASTERS).map(address).collect();
    }

    fn belief(&mut self) -> Belief {
        let has_backup = self.backup.is_some();
        let Some(record) = self.cached(0) else {
            let hosts = self.rng.choice([vec![0], vec![0, 4], vec![0, 1, 2, 4]]).unwrap();
            return Belief {
                hosts,
                version: GOOD[0].0.clone(),
                values: Values::default(),
                has_backup,
                is_installed: false,
                has_application: false,
                has_previous: false,
            };
        };
        let (hosts, values) = (members(&record), Values::of(&record.settings.kubeadm));
        let has_previous = record.previous.is_some() || record.previous_settings.is_some();
        let (version, has_application) =
            (record.kubernetes.unwrap().version, record.images.len() > 1);
        Belief {
            hosts,
            version,
            values,
            has_backup,
            is_installed: true,
            has_application,
            has_previous,
        }
    }

    pub(super) fn fault(&mut self, hosts: &[HostId]) -> Fault {
        let host = self.rng.choice(hosts.iter().copied()).unwrap_or(0);
        match self.rng.u8(..14) {
            0..5 => Fault::Kill,
            5 | 6 => Fault::Failure,
            7 | 8 => Fault::LastingFailure,
            9 => Fault::LostAnswer,
            10 => Fault::LostWrite,
            11 => Fault::PowerOff(host),
            12 => Fault::Reboot(host),
            _ => Fault::CutOff(host),
        }
    }

    /// What happens to the hosts between two commands.
    fn accident(&mut self, hosts: &[HostId]) {
        let (network, rng) = (self.network.clone(), &mut self.rng);
        let (mut state, host) = (network.state(), rng.choice(hosts.iter().copied()).unwrap_or(0));
        let world = &mut state.world;
        for other in (0..HOSTS).filter(|_| rng.u8(..3) > 0) {
            world.hosts[other].is_cut_off = false;
            world.power_on(other);
        }
        let accident = match rng.u8(..50) {
            0..3 => {
                world.power_off(host);
                "a host goes off"
            }
            3..5 => {
                world.hosts[host].is_cut_off = true;
                "a host is cut off"
            }
            5..8 => {
                (0..MASTERS).for_each(|it| world.hosts[it].is_cut_off = it != host % MASTERS);
                "one control-plane host is in reach"
            }
            8 => {
                world.power_off(host);
                world.power_on(host);
                "a host reboots"
            }
            9 => {
                world.hosts[host] = Machine::default();
                "a host is reinstalled"
            }
            10 => {
                let node = world.data_from(host).ok().and_then(|data| data.nodes.get_mut(&host));
                node.into_iter()
                    .for_each(|it| it.cordon = it.cordon.or(Some(Cordon::Administrator)));
                "an administrator cordons a Node"
            }
            11 => {
                world.data_from(host).into_iter().for_each(|data| drop(data.nodes.remove(&host)));
                "an administrator deletes a Node"
            }
            _ => "",
        };
        if rng.u8(..4) > 0 {
            world.pass_a_minute();
        }
        if !accident.is_empty() {
            state.note(|| format!("{accident}: host {host}"));
            self.count(accident);
        }
    }

    /// Runs one command, and checks the invariants.
    pub(super) async fn run(
        &mut self,
        operator: usize,
        command: &Command,
        faults: &[Fault],
    ) -> Ending {
        let (network, client) = (self.network.clone(), self.operators[operator].clone());
        let (cordons, before) = {
            let mut state = network.state();
            state.world.write_objects();
            let away = (0..HOSTS)
                .filter(|it| state.world.hosts[*it].is_off || state.world.hosts[*it].is_cut_off);
            let away = Vec::from_iter(away);
            state.note(|| format!("operator {operator}, with {away:?} away: {command:?}"));
            state.upload.clone_from(&self.backup);
            state.world.replacements =
                if let Command::ApplyFile(hosts, _) = command { hosts.clone() } else { Vec::new() };
            state.world.absent = away;
            let before =
                (*command == Command::Rollback).then(|| invariants::newest_record(&state.world));
            (invariants::administrators_cordons(&state.world), before.flatten())
        };
        let result = tokio::select! {
            biased;
            () = network.killed.notified() => None,
            result = Box::pin(self.carry_out(&client, command, faults)) => Some(result),
        };

        // Several hosts may have met the kill at once.
        network.killed.notified().now_or_never();
        let mut state = network.state();
        (state.pending, state.failing, state.loses_write, state.is_killed) = Default::default();
        (state.world.may_drop_data, state.world.may_pause) = (false, false);
        state.world.hosts.iter_mut().for_each(|it| it.has_relay = false);
        // A backup goes on without the word of an API that does not answer.
        let is_blind = *command == Command::Backup
            && (!state.struck.is_empty()
                || (0..MASTERS).all(|it| state.world.server_on(it).is_none()));
        for fault in std::mem::take(&mut state.struck) {
            self.count(variant(&fault));
        }
        let mut wrong = std::mem::take(&mut state.world.violations);
        wrong.extend(invariants::check_cordons(&state.world, &cordons));
        let (ending, word) = match result {
            None => (Ending::Killed, "killed"),
            Some(Err(error)) => {
                state.note(|| format!("    error: {}", text_of(&error)));
                (Ending::Failed(error), "failed")
            }
            Some(Ok(outcome)) => {
                let (record, outcome) = outcome;
                wrong.extend(invariants::check_success(
                    &state.world,
                    command,
                    record.as_ref(),
                    &outcome,
                ));
                let check =
                    |it| self.acknowledged.check(&state.world, command, before.as_ref(), it);
                wrong.extend(record.as_ref().filter(|_| !is_blind).and_then(check));
                if !matches!(command, Command::Status | Command::Backup) {
                    self.acknowledged.take(&state.world, command, record.as_ref());
                }
                (Ending::Succeeded, "succeeded")
            }
        };
        // It may have got half way.
        if (command.overrules_record() || *command == Command::RestoreSnapshot)
            && !matches!(ending, Ending::Succeeded)
        {
            self.acknowledged = Acknowledged::default();
        }
        state.note(|| format!("    {word}"));
        self.count(format!("{} {word}", variant(command)));
        self.violation = self.violation.take().or((!wrong.is_empty()).then(|| wrong.join("; ")));
        ending
    }

    /// As the command line does it. Gives the record that the command went by, as it left it.
    async fn carry_out(
        &mut self,
        client: &ClusterClient,
        command: &Command,
        faults: &[Fault],
    ) -> Result<(Option<Record>, Outcome)> {
        let transport: Arc<dyn Transport> = Arc::new(SimulatedTransport(self.network.clone()));
        let change = command.change(&self.network.images, self.backup.as_ref());
        let is_early = change.is_none() || self.rng.u8(..10) == 0;
        let mut faults = faults;
        if is_early {
            self.schedule(std::mem::take(&mut faults), 30);
        }
        let changes = match change {
            Some(Change::Upgrade(install)) => {
                let steps = client.upgrade_path_over(transport.clone(), *install).await?;
                steps.into_iter().map(|step| Change::Upgrade(Box::new(step))).collect()
            }
            Some(change) => vec![change],
            None => return self.look(client, command, transport).await,
        };
        let batch = if let Command::Upgrade(_, batch) = command { *batch } else { 1 };
        let options = Options {
            timeout: Duration::from_secs(2),
            batch: NonZeroUsize::new(batch).unwrap(),
            ..Options::default()
        };
        let (count, mut outcome) = (changes.len(), Outcome::default());
        for change in changes {
            let planned = client
                .prepare_over(transport.clone(), change, options.clone(), Depth::default())
                .await?;
            planned.check()?;
            let steps: usize =
                planned.plan.stages.iter().flatten().map(|job| job.steps.len()).sum();
            let later = if planned.plan.provisional { 120 } else { 8 };
            self.schedule(std::mem::take(&mut faults), (steps * 5 + later) * count);
            self.network.state().world.may_drop_data = planned.loss().is_some()
                && (planned.desired.mode.snapshot().is_some() || planned.desired.mode.is_destroy());
            let masters = || planned.desired.record.masters();
            self.network.state().world.may_pause =
                masters().filter(|it| it.readdressing.is_some()).count() * 2 >= masters().count();
            self.was_deleting |= planned.desired.mode.is_destroy();
            outcome = planned.apply().await?;
        }
        Ok((client.cache().record()?, outcome))
    }

    /// `status`, which fails on drift, or `backup`.
    async fn look(
        &mut self,
        client: &ClusterClient,
        command: &Command,
        transport: Arc<dyn Transport>,
    ) -> Result<(Option<Record>, Outcome)> {
        let record = if *command == Command::Backup {
            let (mut bytes, path) = (Vec::new(), self.operators[0].home.with_file_name("backup"));
            client.backup_over(transport, &mut bytes, Protection::None).await?;
            fs::write(&path, bytes)?;
            let backup =
                self.backup.insert(Backup::open(&client.store, &path, None, || unreachable!())?);
            *backup.record.clone()
        } else {
            let status = client.status_over(transport, false).await?;
            if status.drift {
                let hosts = status.hosts.iter().flat_map(|it| {
                    it.problems.iter().map(|problem| format!("{}: {problem}", it.host))
                });
                return Err(Error::failed(format!(
                    "drift: {:?}",
                    Vec::from_iter(hosts.chain(status.problems.clone()))
                )));
            }
            let state = self.network.state();
            let copies = state
                .world
                .hosts
                .iter()
                .filter_map(|it| Record::parse(it.record.as_ref()?.as_bytes(), "").ok());
            copies.filter(|it| it.id == status.id).max_by_key(|it| it.generation).unwrap()
        };
        Ok((Some(record), Outcome::default()))
    }

    /// Each fault strikes at one of the next `actions`.
    fn schedule(&mut self, faults: &[Fault], actions: usize) {
        self.network
            .state()
            .pending
            .extend(faults.iter().map(|fault| (self.rng.usize(..actions), *fault)));
    }
}

/// The name of an enum's variant.
fn variant(value: &impl std::fmt::Debug) -> String {
    format!("{value:?}").split('(').next().unwrap().into()
}

/// All that the user reads.
pub(super) fn text_of(error: &Error) -> String {
    let own = [error.message()]
        .into_iter()
        .chain(error.causes().iter().map(String::as_str))
        .chain(error.help());
    Vec::from_iter(own.map(String::from).chain(error.parts().iter().map(text_of))).join(" | ")
}
