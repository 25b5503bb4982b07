//! Running one hook, and keeping its output.

use std::path::{Path, PathBuf};
use std::time::Duration;

use sealift_disk::{Disk, Kind};
use sealift_image::{Error, Result};
use sealift_transfer::Command;
use sealift_transfer::agent::Machine;
use serde::{Deserialize, Serialize};

use super::managed_files::name_mounts;
use super::path_list::{HOOKED, PathList, kubernetes_files};
use crate::host::logs::last_lines;
use crate::host::user_script::{UserScript, sync_disks};

/// How much of a failed hook's output is read back.
const TAIL: u64 = 8192;

#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct RunHook {
    /// The start of the names of its script, its log and its working directory.
    pub(crate) stem: String,
    pub(crate) script: String,
    /// Where it starts, unless it has a working directory.
    pub(crate) release: String,
    /// Copied to its working directory.
    pub(crate) materials: Option<String>,
    /// Leads to its working directory while it runs.
    pub(crate) symlink: Option<String>,
    pub(crate) env: Vec<(String, String)>,
    pub(crate) timeout: Duration,
}

impl RunHook {
    pub(super) fn run(&self, machine: &Machine) -> Result<()> {
        // A run that was killed has left its files.
        self.clean_up(machine)?;
        let (result, cleaned) = (self.start(machine), self.clean_up(machine));
        result.and(cleaned)
    }

    fn path(&self, extension: &str) -> String {
        format!("{}.{extension}", self.stem)
    }

    fn start(&self, machine: &Machine) -> Result<()> {
        let (disk, [file, log, work]) =
            (&machine.disk, ["sh", "log", "work"].map(|it| self.path(it)));
        disk.create_directories(self.directory(), 0o700)?;
        disk.write(&file, self.script.as_bytes(), 0o600)?;
        if !disk.exists(&log)? {
            disk.write(&log, b"", 0o600)?;
        }
        if let Some(materials) = &self.materials {
            disk.copy_tree(materials, &work)?;
        }
        if let Some(symlink) = &self.symlink {
            if disk.exists(symlink)? {
                return Err(Error::failed(format!(
                    "the hook needs the path {symlink}; remove what is there"
                )));
            }
            disk.create_directories(&work, 0o755)?;
            HOOK_SYMLINKS.add(disk, [symlink.into()])?;
            disk.link(symlink, &work)?;
        }
        let mut directory = "/";
        for candidate in [&self.release, &work] {
            if disk.kind(disk.resolve(candidate)?)? == Some(Kind::Directory) {
                directory = candidate;
            }
        }
        let size = || Ok::<_, Error>(disk.stat(&log)?.map_or(0, |stat| stat.size));
        let (files_before, size_before) = (kubernetes_files(disk)?, size()?);
        let command = UserScript::Logged { file: &file, log: &log }.command(self.env.clone());
        let ran = machine.run(command.current_dir(directory).timeout(self.timeout));
        let made = kubernetes_files(disk)?.into_iter().filter(|it| !files_before.contains(it));
        HOOKED.add(disk, made)?;
        let Err(error) = ran else { return machine.run(sync_disks()).map(drop) };
        let length = size()?.saturating_sub(size_before).min(TAIL).to_string();
        let tail = machine.run(Command::new("tail").args(["-c", &length, &log]))?.text();
        // The first line is the time, or is cut off.
        Err(error.with_output(last_lines(tail.lines().skip(1), 20)))
    }

    fn directory(&self) -> &Path {
        Path::new(&self.stem).parent().unwrap_or(Path::new("/"))
    }

    fn clean_up(&self, machine: &Machine) -> Result<()> {
        let symlinks = self.symlink.iter().map(PathBuf::from).collect();
        remove_symlinks_into(&machine.disk, self.directory(), symlinks)?;
        machine.disk.remove(self.path("sh"))?;
        machine.disk.remove(self.path("work")).map(|mounts| name_mounts(machine, mounts))
    }
}

/// The symlinks that hooks have had, which a killed one leaves.
pub(super) const HOOK_SYMLINKS: PathList = PathList("/etc/sealift/hook-symlinks");

pub(super) fn remove_symlinks_into(
    disk: &Disk,
    directory: &Path,
    symlinks: Vec<PathBuf>,
) -> Result<()> {
    for symlink in symlinks {
        if disk.read_link(&symlink)?.is_some_and(|target| target.starts_with(directory)) {
            disk.remove(symlink)?;
        }
    }
    Ok(())
}
