//! The end of every history: with all hosts back, a user who does what the errors say must get
//! a cluster that `apply` accepts and in which `status` finds no drift.

use super::command::Command;
use super::history::{Ending, History, text_of};
use super::images::GOOD;
use super::invariants::{etcd_of, members};
use super::settings::Values;
use super::world::{HOSTS, host_in};

const COMMANDS: usize = 10;

impl History {
    pub(super) async fn recover(&mut self) {
        {
            let mut state = self.network.state();
            for host in 0..HOSTS {
                state.world.hosts[host].is_cut_off = false;
                state.world.power_on(host);
            }
            state.world.pass_a_minute();
            state.note(|| "all hosts are back".into());
        }
        self.name_all_masters();
        let (mut next, mut tried) = (Command::Apply, Vec::new());
        for _ in 0..COMMANDS {
            let ending = self.run(0, &next, &[]).await;
            if self.violation.is_some() {
                return;
            }
            self.network.state().world.pass_a_minute();
            next = match (ending, &next) {
                (Ending::Succeeded, Command::Status) => return self.count("ends healthy"),
                (Ending::Succeeded, Command::DeleteAll) => return self.count("ends deleted"),
                (Ending::Succeeded, Command::Apply) => Command::Status,
                (Ending::Failed(_), Command::Status) => {
                    return self.violation =
                        Some("`status` finds drift right after `apply`".into());
                }
                (Ending::Failed(error), _) => {
                    if self.network.state().world.hosts.iter().all(|it| it.receipt.is_none()) {
                        return self.count("ends deleted");
                    }
                    let advice = self.advice(&text_of(&error));
                    let fresh =
                        advice.iter().min_by_key(|it| tried.iter().filter(|had| had == it).count());
                    fresh.cloned().unwrap_or(Command::Apply)
                }
                _ => Command::Apply,
            };
            tried.push(next.clone());
        }
        self.violation = Some(format!(
            "{COMMANDS} commands that follow the errors' advice do not mend the cluster"
        ));
    }

    /// The commands that an error suggests, the mildest first.
    fn advice(&self, text: &str) -> Vec<Command> {
        let host_before = |words: &str| {
            let (before, _) = text.split_once(words)?;
            Some(host_in(&before[before.rfind("10.0.0.")?..][..9]))
        };
        let holder =
            text.split_once("--use-record-of ").map(|(_, rest)| match rest.starts_with("HOST") {
                true => host_before(" (generation").unwrap(),
                false => host_in(&rest[..9]),
            });
        let is_lost = self.is_lost();
        let says = |words: &str, command| text.contains(words).then_some(command);
        let all = [
            holder.map(Command::UseRecordOf),
            host_before("it is half deleted").filter(|_| !is_lost).map(Command::Delete),
            says("`sealift rollback`", Command::Rollback),
            says("`sealift apply`", Command::Apply),
            says("`sealift restore`", Command::RestoreSnapshot),
            says("`sealift restore`", Command::RestoreFile).filter(|_| self.backup.is_some()),
            says(
                "`sealift run`",
                Command::Run(GOOD[0].0.clone(), self.cached(0).map_or(vec![0], |it| members(&it))),
            ),
            self.cached(0).filter(|_| text.contains("to an image that works")).and_then(|record| {
                let minor = record.kubernetes?.version.minor;
                let (good, _) = GOOD.into_iter().find(|(it, _)| it.minor == minor)?;
                Some(Command::Upgrade(vec![good], 1))
            }),
            self.correction(),
            is_lost.then_some(Command::DeleteAll),
        ];
        all.into_iter().flatten().collect()
    }

    /// Where a bad setting or image is all that the record has, only the user can put a good one in.
    fn correction(&self) -> Option<Command> {
        let record = self.cached(0)?;
        let version = &record.kubernetes.as_ref()?.version;
        let values = Values::of(&record.settings.kubeadm);

        let proven =
            record.previous_settings.as_ref().map_or(values.clone(), |it| Values::of(&it.kubeadm));
        if values.has_bad() && proven.has_bad() {
            return Some(Command::ApplyFile(members(&record), Values::default()));
        }
        let is_broken = !record.is_running() && GOOD.iter().all(|(good, _)| good != version);
        is_broken.then(|| Command::Run(GOOD[0].0.clone(), members(&record)))
    }

    /// Whether the cluster's data is gone, by a lost disk or by the user's wish, or never was.
    fn is_lost(&self) -> bool {
        let hosts = self.cached(0).map_or_else(|| Vec::from_iter(0..HOSTS), |it| members(&it));
        let state = self.network.state();
        let is_kept = |etcd: &_| {
            state
                .world
                .etcds
                .iter()
                .position(|it| std::ptr::eq(it, etcd))
                .is_some_and(|at| state.world.has_enough_disks(at))
        };
        self.was_deleting || !etcd_of(&state.world, &hosts).is_some_and(is_kept)
    }
}
