//! Starting, stopping and watching units.

use std::path::Path;
use std::thread::sleep;
use std::time::Duration;

use sealift_disk::Kind;
use sealift_image::report::waiting_for;
use sealift_image::{Error, Result};
use sealift_transfer::Command;
use sealift_transfer::agent::Machine;

use crate::host::logs::{journalctl, last_lines};
use crate::state::paths::UNITS;

const SYSTEMCTL_TIMEOUT: Duration = Duration::from_secs(300);
/// For how many looks, a second apart, a unit must keep running.
const STEADY_LOOKS: u32 = 4;

#[derive(Clone, Copy)]
pub(super) struct Systemd<'a>(pub(super) &'a Machine);

/// The unit that the file at `path` defines.
pub(super) fn unit_of(path: &Path) -> Option<&str> {
    path.file_name()?.to_str().filter(|_| path.parent() == Some(Path::new(UNITS)))
}

impl Systemd<'_> {
    pub(super) fn is_running(self) -> Result<bool> {
        self.0.disk.exists("/run/systemd/system")
    }

    pub(super) fn run(self, args: &[&str]) -> Result<()> {
        self.0.run(systemctl(args)).map(drop)
    }

    /// For a question, or for a request that may have nothing to act on.
    pub(super) fn succeeds(self, args: &[&str]) -> Result<bool> {
        Ok(self.0.try_run(systemctl(args))?.status == 0)
    }

    pub(super) fn has(self, unit: &str) -> Result<bool> {
        self.succeeds(&["cat", unit])
    }

    pub(super) fn reload(self) -> Result<()> {
        if self.is_running()? { self.run(&["daemon-reload"]) } else { Ok(()) }
    }

    pub(super) fn reset_failed(self, unit: &str) -> Result<()> {
        self.succeeds(&["reset-failed", unit]).map(drop)
    }

    pub(super) fn enable(self, units: &[&str]) -> Result<()> {
        if !units.is_empty() {
            self.run(&[&["enable", "-q"], units].concat())?;
        }
        self.sync_symlinks()
    }

    /// Stops it too. A unit whose file is gone or damaged can only be stopped.
    pub(super) fn disable(self, unit: &str) -> Result<()> {
        if self.is_running()? && !self.succeeds(&["disable", "-q", "--now", unit])? {
            self.succeeds(&["stop", unit])?;
            if self.succeeds(&["is-active", "-q", unit])? {
                return Err(Error::failed(format!("{unit} does not stop")));
            }
        }
        self.reset_failed(unit)?;
        self.sync_symlinks()
    }

    /// systemctl does not sync those that it makes or removes.
    fn sync_symlinks(self) -> Result<()> {
        let disk = &self.0.disk;
        let entries = disk.list(UNITS)?;
        let wants = entries.iter().filter(|(_, kind)| *kind == Kind::Directory);
        wants
            .map(|(path, _)| path.as_path())
            .chain(entries.first().map(|_| Path::new(UNITS)))
            .try_for_each(|it| disk.sync(it))
    }

    /// `verb` is `start` or `try-restart`. A failure shows the unit's log.
    pub(super) fn start(self, verb: &str, unit: &str) -> Result<()> {
        waiting_for(format_args!("{unit} to start"));
        match self.succeeds(&[verb, unit])? {
            true => Ok(()),
            false => Err(Error::failed(format!("{unit} does not start"))
                .with_output(self.journal(&["-n", "15", "-u", unit]))),
        }
    }

    pub(super) fn properties(self, unit: &str) -> Result<UnitState> {
        let shown = self
            .0
            .run(systemctl(&["show", "-p", "ActiveState,InvocationID,NRestarts", unit]))?
            .text();
        let value = |name| shown.lines().find_map(|line| line.strip_prefix(name)).unwrap_or("");
        Ok(UnitState {
            active_state: value("ActiveState=").into(),
            invocation: value("InvocationID=").into(),
            restarts: value("NRestarts=").parse().unwrap_or(0),
        })
    }

    /// Waits until it has run for a while without being restarted.
    pub(super) fn await_steady(self, unit: &str) -> Result<()> {
        waiting_for(format_args!("{unit} to stay running"));
        let (mut steady, mut last) = (0, None);
        for _ in 0..40 {
            let now = self.properties(unit)?;
            let is_same = now.active_state == "active" && last.as_ref() == Some(&now);
            steady = if is_same { steady + 1 } else { 0 };
            if steady == STEADY_LOOKS {
                return Ok(());
            } else if now.active_state == "failed" || now.restarts >= 3 {
                break;
            }
            last = Some(now);
            sleep(Duration::from_secs(1));
        }
        Err(Error::failed(format!("{unit} does not stay running"))
            .with_output(last_lines(self.journal(&["-n", "12", "-u", unit]).lines(), 12)))
    }

    pub(super) fn restart(self, unit: &str) -> Result<()> {
        self.reset_failed(unit)?;
        // If it fails, the wait says why.
        self.succeeds(&["restart", unit])?;
        self.await_steady(unit)
    }

    /// To explain a failure, so its own failure is only shown.
    pub(super) fn journal(self, args: &[&str]) -> String {
        self.0.run(journalctl(args)).map_or_else(|error| error.to_string(), |output| output.text())
    }
}

#[derive(PartialEq)]
pub(super) struct UnitState {
    pub(super) active_state: String,
    invocation: String,
    pub(super) restarts: u32,
}

fn systemctl(args: &[&str]) -> Command {
    let name = format!("systemctl {}", args.join(" "));
    Command::new("systemctl").named(name).args(args).timeout(SYSTEMCTL_TIMEOUT)
}
