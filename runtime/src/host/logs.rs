//! Picking the lines of a host's logs that explain a failure.

use sealift_image::Result;
use sealift_transfer::Command;

use super::profile::Kubelet;
use crate::shell::Host;

/// Enough of a line to read, and few enough bytes to show.
const LINE_LENGTH: usize = 400;

pub(crate) fn journalctl(args: &[&str]) -> Command {
    Command::new("journalctl").args(["-q", "--no-pager", "-o", "cat"]).args(args)
}

pub(crate) fn last_lines<'a>(lines: impl Iterator<Item = &'a str>, count: usize) -> String {
    let lines: Vec<&str> = lines.filter(|line| !line.trim().is_empty()).collect();
    let last = lines[lines.len().saturating_sub(count)..].iter();
    last.map(|line| line.chars().take(LINE_LENGTH).chain(['\n']).collect::<String>()).collect()
}

/// Whether a line of a Kubernetes component has the severity error or fatal.
pub(crate) fn is_klog_error(line: &&str) -> bool {
    line.starts_with(['E', 'F'])
}

impl Kubelet {
    /// Prints its latest lines.
    pub(crate) fn recent_log(self) -> Command {
        match self.log {
            Some(file) => Command::new("tail").args(["-n", "300", file]),
            None => journalctl(&["-n", "300", "--since=-2min", "-u", self.unit]),
        }
    }

    /// The latest complaints of the kubelet, and of the services around it.
    pub(crate) async fn complaints(self, host: &Host) -> Result<String> {
        let units = ["--since=-2min", "-u", self.unit, "-u", "containerd", "-u", "sealift-node"];
        let mut text = host.run(journalctl(&units).args(["-n", "5000"])).await?.text() + "\n";
        if self.log.is_some() {
            let own = host.try_run(self.recent_log()).await?.text();
            text += &last_lines(own.lines().filter(is_klog_error), 4);
        }
        let words = ["level=error", "level=fatal", "warning:", "Failed", "failed"];
        let complains =
            |line: &&str| is_klog_error(line) || words.iter().any(|it| line.contains(it));
        Ok(last_lines(text.lines().filter(complains), 8))
    }

    /// Whether the running kubelet says that it made its Node. Its complaints of a missing Node
    /// prove nothing: they also fill the seconds in which it waits for its certificate.
    pub(crate) async fn has_registered(self, host: &Host) -> Result<bool> {
        let log = match self.log {
            Some(file) => Command::new("tail").args(["-c", "16000000", file]),
            None => {
                let show = ["show", "-p", "InvocationID", "--value", self.unit];
                let id = host.run(Command::new("systemctl").args(show)).await?.text();
                journalctl(&[&format!("_SYSTEMD_INVOCATION_ID={id}")])
            }
        };
        let log = host.run(log).await?.text();
        let since_start = log.rsplit("\"Kubelet version\"").next().unwrap_or_default();
        Ok(since_start.contains("Successfully registered node"))
    }
}
