//! A host that is, or is to be, a Node, as the operations on it see it.

use std::path::{Path, PathBuf};

use sealift_disk::{Disk, Kind};
use sealift_image::{Error, Result};
use sealift_transfer::Command;
use sealift_transfer::agent::Machine;
use serde::{Deserialize, Serialize};

use super::systemd::Systemd;
use crate::host::logs::{is_klog_error, last_lines};
use crate::host::profile::{Kubelet, LONG_STEP, Profile};
use crate::spec::host::Role;
use crate::state::paths::{JOINED, Paths};

/// What every operation on a Node is told.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub(crate) struct NodeSettings {
    pub(crate) profile: Profile,
    pub(crate) role: Role,
    /// Empty for work that does not need it, such as a wipe.
    pub(crate) name: String,
}

pub(super) struct LocalNode<'a> {
    pub(super) machine: &'a Machine,
    pub(super) disk: &'a Disk,
    pub(super) systemd: Systemd<'a>,
    pub(super) profile: &'a Profile,
    pub(super) paths: &'a Paths,
    pub(super) kubelet: Kubelet,
    pub(super) role: Role,
    pub(super) name: &'a str,
}

impl NodeSettings {
    pub(super) fn on<'a>(&'a self, machine: &'a Machine) -> LocalNode<'a> {
        let Self { profile, role, name } = self;
        LocalNode {
            machine,
            disk: &machine.disk,
            systemd: Systemd(machine),
            profile,
            paths: &profile.paths,
            kubelet: profile.kubelet(*role),
            role: *role,
            name,
        }
    }
}

impl LocalNode<'_> {
    /// Runs one of the image's binaries. What it prints on success may hold keys, and is dropped.
    pub(super) fn run(&self, program: &str, args: &[&str]) -> Result<()> {
        let verbs = args.iter().take_while(|word| !word.starts_with(['-', '/']));
        let name = [program].into_iter().chain(verbs.copied()).collect::<Vec<_>>().join(" ");
        run_quietly(self.machine, self.profile.command(program).named(name).args(args)).map(drop)
    }

    /// Lets each host's node service follow the Nodes.
    pub(super) fn grant_access(&self) -> Result<()> {
        let apply = self.profile.command("kubectl").args(["apply", "-f", "-"]);
        self.machine.run(apply.stdin(include_str!("services/access.yaml"))).map(drop)
    }

    /// Notes which components the host runs, once what they wrote in `directories` is durable.
    pub(super) fn mark_joined(&self, components: &str, directories: &[&str]) -> Result<()> {
        directories.iter().try_for_each(|directory| self.disk.sync_all(directory))?;
        self.disk.write(JOINED, format!("{components}\n").as_bytes(), 0o644).map(drop)
    }

    /// For explaining a failure, so it is empty if the log cannot be read.
    pub(super) fn kubelet_errors(&self, about: &str, count: usize) -> String {
        let log = self.output_of(self.kubelet.recent_log());
        last_lines(log.lines().filter(|line| is_klog_error(line) && line.contains(about)), count)
    }

    /// The last words of containers in `kube-system` that have been restarted.
    pub(super) fn restarted_containers(&self) -> String {
        let mut logs = self.pod_logs(|pod| pod.starts_with("kube-system_"));
        logs.retain(|log| log.file_stem().is_some_and(|restarts| restarts != "0"));
        let last_words = |log: &PathBuf| {
            let name = log.strip_prefix(POD_LOGS).unwrap_or(log).display();
            format!("{name}: {}", self.tail(log, 1))
        };
        let lines: Vec<String> = logs.iter().rev().take(3).map(last_words).collect();
        last_lines(lines.iter().map(String::as_str), 3)
    }

    /// The log files in those pods' directories, `NAMESPACE_NAME_UID`, that `wanted` picks.
    pub(super) fn pod_logs(&self, wanted: impl Fn(&str) -> bool) -> Vec<PathBuf> {
        let pods = self.disk.list(POD_LOGS).unwrap_or_default().into_iter().map(|(pod, _)| pod);
        let pods =
            pods.filter(|pod| pod.file_name().and_then(|it| it.to_str()).is_some_and(&wanted));
        let files = pods.flat_map(|pod| self.disk.walk(pod).unwrap_or_default());
        files
            .map(|(path, _)| path)
            .filter(|it| it.extension().is_some_and(|it| it == "log"))
            .collect()
    }

    pub(super) fn tail(&self, file: impl AsRef<Path>, lines: usize) -> String {
        let file = file.as_ref().to_string_lossy();
        self.output_of(Command::new("tail").args(["-n", &lines.to_string(), &file]))
    }

    fn output_of(&self, command: Command) -> String {
        self.machine.try_run(command).map(|output| output.text()).unwrap_or_default()
    }

    /// The IDs of the processes whose binary `wanted` picks.
    pub(super) fn processes(&self, wanted: impl Fn(&str) -> bool) -> Result<Vec<u32>> {
        let picked = |(directory, _): (PathBuf, Kind)| {
            let id = directory.file_name()?.to_str()?.parse().ok()?;
            // It may have ended meanwhile.
            let binary = self.disk.read_link(directory.join("exe")).ok()??;
            wanted(&binary.to_string_lossy()).then_some(id)
        };
        Ok(self.disk.list("/proc")?.into_iter().filter_map(picked).collect())
    }
}

pub(super) const POD_LOGS: &str = "/var/log/pods";

/// Runs `work` while `path` holds `secret`, for a program that takes it only as a file.
pub(super) fn with_secret_file<T>(
    disk: &Disk,
    path: &str,
    secret: &str,
    work: impl FnOnce() -> Result<T>,
) -> Result<T> {
    disk.write(path, secret.as_bytes(), 0o600)?;
    let (result, removed) = (work(), disk.remove(path));
    result.and_then(|value| removed.map(|_| value))
}

/// Runs `command`, whose first word is the program, with all its output going to the file `log`.
pub(super) fn logged(profile: &Profile, log: &str, command: &[&str]) -> Command {
    let script = Command::script(r#"log=$1; shift; exec "$@" >"$log" 2>&1"#).arg(log).args(command);
    script.named(command[..2].join(" ")).envs(profile.admin_env()).timeout(LONG_STEP)
}

/// Gives standard output, which may hold secrets, and so is left out of an error.
pub(super) fn run_quietly(machine: &Machine, command: Command) -> Result<Vec<u8>> {
    let name = command.name().to_owned();
    let output = machine.try_run(command)?;
    match output.status {
        0 => Ok(output.stdout),
        status => Err(Error::failed(format!("{name} exited with status {status}"))
            .with_output(last_lines(String::from_utf8_lossy(&output.stderr).lines(), 20))),
    }
}
