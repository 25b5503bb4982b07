//! Watching static pods through the host's own container runtime, since the API may be what is
//! down. ctr speaks to any containerd, and crictl to the rest.

use std::collections::BTreeSet;
use std::thread::sleep;
use std::time::{Duration, Instant};

use sealift_image::report::waiting_for;
use sealift_image::{Context, Error, Result};
use sealift_transfer::Command;
use serde::{Deserialize, Serialize};
use tracing::debug;

use super::node::{LocalNode, run_quietly};
use crate::host::logs::last_lines;
use crate::state::paths::{CERTS, OWN_CERTS, RUNTIME_SOCKET};

const START_TIMEOUT: Duration = Duration::from_secs(240);
/// For how many looks, a second apart, a container must keep running.
const STEADY_LOOKS: u32 = 5;
/// So many new containers in a row are a crash loop.
const CRASHES: usize = 3;

pub(super) type ContainerIds = BTreeSet<String>;

pub(super) struct Containers<'a> {
    node: &'a LocalNode<'a>,
    /// Set where the runtime is not sealift's.
    pub(super) socket: Option<String>,
}

/// A container of a static pod.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub(crate) struct ContainerName {
    /// Without the Node's name, which the kubelet appends.
    pub(crate) pod: String,
    pub(crate) container: String,
}

impl ContainerName {
    /// kubeadm gives a pod and its container one name.
    pub(super) fn of_control_plane(name: &str) -> Self {
        Self { pod: name.into(), container: name.into() }
    }
}

impl<'a> Containers<'a> {
    pub(super) fn of(node: &'a LocalNode) -> Result<Self> {
        let socket = node.disk.read_text(RUNTIME_SOCKET)?.trim().to_owned();
        Ok(Self { node, socket: Some(socket).filter(|socket| !socket.is_empty()) })
    }

    fn is_containerd(&self) -> bool {
        self.socket.as_ref().is_none_or(|socket| socket.contains("containerd"))
    }

    fn command(&self, program: &str) -> Command {
        let env = self.socket.iter().flat_map(|socket| {
            [
                ("CONTAINERD_ADDRESS", socket.clone()),
                ("CONTAINER_RUNTIME_ENDPOINT", format!("unix://{socket}")),
            ]
        });
        self.node.profile.command(program).envs(env).timeout(Duration::from_secs(120))
    }

    fn ctr_command(&self, args: &[&str]) -> Command {
        let name = format!("ctr {}", args[..2].join(" "));
        self.command("ctr").named(name).args(["-n", "k8s.io"]).args(args)
    }

    pub(super) fn ctr(&self, args: &[&str]) -> Result<String> {
        Ok(self.node.machine.run(self.ctr_command(args))?.text())
    }

    fn crictl(&self, args: &[&str]) -> Result<String> {
        Ok(self.node.machine.run(self.command("crictl").args(args))?.text())
    }

    /// Through the mirror, or the site's registry.
    pub(super) fn pull(&self, image: &str, timeout: Duration) -> Result<()> {
        waiting_for(format_args!("the image {image}"));
        let hosts = if self.socket.is_some() { OWN_CERTS } else { CERTS };
        // ctr 2 would also ask for the manifests of platforms that are not bundled.
        let skip = "--skip-metadata";
        let skip = self.ctr(&["images", "pull", "--help"])?.contains(skip).then_some(skip);
        let pull =
            self.ctr_command(&["images", "pull"]).args(skip).args(["--hosts-dir", hosts, image]);
        // Its standard output is only progress.
        run_quietly(self.node.machine, pull.timeout(timeout))
            .map(drop)
            .with_context(|| format!("cannot pull {image}"))
    }

    /// Running or not.
    pub(super) fn list(&self, names: &[ContainerName]) -> Result<ContainerIds> {
        let mut ids = ContainerIds::new();
        for ContainerName { pod, container } in names {
            let pod = format!("{pod}-{}", self.node.name);
            let listed = if self.is_containerd() {
                let label = |key, value| format!(r#"labels."io.kubernetes.{key}.name"=="{value}""#);
                let filter = [label("pod", &pod), label("container", container)].join(",");
                self.ctr(&["containers", "ls", "-q", &filter])?
            } else {
                let (label, name) =
                    (format!("io.kubernetes.pod.name={pod}"), format!("^{container}$"));
                self.crictl(&["ps", "-aq", "--label", &label, "--name", &name])?
            };
            ids.extend(listed.lines().map(String::from));
        }
        Ok(ids)
    }

    fn running(&self) -> Result<ContainerIds> {
        if !self.is_containerd() {
            return Ok(self.crictl(&["ps", "-q"])?.lines().map(String::from).collect());
        }
        let tasks = self.ctr(&["tasks", "ls"])?;
        let running = tasks.lines().filter(|row| row.trim_end().ends_with("RUNNING"));
        Ok(running.filter_map(|row| row.split_whitespace().next()).map(String::from).collect())
    }

    /// The kubelet starts them again.
    pub(super) fn stop(&self, ids: &ContainerIds) -> Result<()> {
        self.end(ids, "TERM", &[])
    }

    /// With no time to shut down.
    pub(super) fn kill(&self, ids: &ContainerIds) -> Result<()> {
        self.end(ids, "KILL", &["--timeout", "0"])
    }

    fn end(&self, ids: &ContainerIds, signal: &str, crictl_flags: &[&str]) -> Result<()> {
        for id in self.running().as_ref().unwrap_or(ids).intersection(ids) {
            let stop = match self.is_containerd() {
                true => self.ctr_command(&["tasks", "kill", "-s", signal, id]),
                false => self.command("crictl").arg("stop").args(crictl_flags).arg(id),
            };
            // It may have ended meanwhile, and the wait for the next one shows if it has not.
            self.node.machine.try_run(stop)?;
        }
        Ok(())
    }

    /// Waits until a container that is not among `old` has run for a while.
    pub(super) fn await_new(&self, name: &ContainerName, old: &ContainerIds) -> Result<()> {
        let ContainerName { pod, container } = name;
        waiting_for(format_args!("the container {container} of static pod {pod} to stay running"));
        let (start, mut steady) = (Instant::now(), 0);
        let (mut last, mut new) = (ContainerIds::new(), ContainerIds::new());
        loop {
            // A busy runtime may miss its client's deadline now and then.
            let (all, running) = match self
                .list(std::slice::from_ref(name))
                .and_then(|all| Ok((all, self.running()?)))
            {
                Err(error) if start.elapsed() > START_TIMEOUT => return Err(error),
                looked => looked.unwrap_or_default(),
            };
            new.extend(&all - old);
            let now = &running & &all;
            steady =
                if !now.is_empty() && now == last && now.is_disjoint(old) { steady + 1 } else { 0 };
            last = now;
            let why = if steady == STEADY_LOOKS {
                return Ok(());
            } else if new.len() >= CRASHES {
                "keeps crashing"
            } else if start.elapsed() > START_TIMEOUT {
                "does not start"
            } else {
                sleep(Duration::from_secs(1));
                continue;
            };
            let log = if new.is_empty() { String::new() } else { self.last_log(name) };
            return Err(Error::failed(format!(
                "the container {container} of static pod {pod} {why}"
            ))
            .with_output(log + &self.node.kubelet_errors(pod, 2)));
        }
    }

    pub(super) fn last_log(&self, ContainerName { pod, container }: &ContainerName) -> String {
        let pod = format!("_{pod}-{}_", self.node.name);
        let logs = self.node.pod_logs(|directory| directory.contains(&pod));
        let logs = logs.iter().filter(|log| log.parent().is_some_and(|it| it.ends_with(container)));
        // Each line starts with its time, its stream and a flag.
        let newest = logs.map(|log| self.node.tail(log, 10)).max().unwrap_or_default();
        last_lines(newest.lines().filter_map(|line| line.splitn(4, ' ').nth(3)), 10)
    }

    /// Removes all pods from a runtime that is not ours, and that goes on running. What a
    /// runtime in trouble leaves is killed afterwards, so its refusals stop nothing.
    pub(super) fn remove_all(&self) -> Result<()> {
        let (machine, systemd) = (self.node.machine, self.node.systemd);
        let attempt = |command| {
            let tried = machine.run(command).inspect_err(|error| debug!(%error, "going on"));
            tried.map(|output| output.text()).unwrap_or_default()
        };
        if !self.socket.as_ref().map_or(Ok(false), |socket| self.node.disk.exists(socket))? {
            return Ok(());
        } else if machine.try_run(self.command("crictl").arg("--version"))?.status == 0 {
            attempt(self.command("crictl").args(["rmp", "-af"]));
        } else if self.is_containerd() {
            let tasks = || {
                attempt(self.ctr_command(&["tasks", "ls", "-q"]).timeout(Duration::from_secs(20)))
            };
            // Not "tasks rm", which waits for output that containerd itself is reading.
            for id in tasks().lines() {
                attempt(self.ctr_command(&["tasks", "kill", "-s", "KILL", id]));
            }
            waiting_for("the pods' containers to end");
            for _ in (0..20).take_while(|_| !tasks().is_empty()) {
                sleep(Duration::from_secs(1));
            }
            let ids = attempt(self.ctr_command(&["containers", "ls", "-q"]));
            if !ids.is_empty() {
                attempt(self.ctr_command(&["containers", "rm"]).args(ids.lines()));
            }
            // It remembers them until it starts again.
            systemd.succeeds(&["try-restart", "containerd"])?;
        }
        Ok(())
    }
}
