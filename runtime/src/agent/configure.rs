//! Putting a host's files, binaries, kernel settings and units in place.

use std::collections::BTreeSet;
use std::net::IpAddr;
use std::path::Path;

use sealift_disk::{Disk, Kind};
use sealift_image::Result;
use sealift_transfer::Command;
use sealift_transfer::agent::Machine;
use serde::{Deserialize, Serialize};

use super::aliases::set_aliases;
use super::managed_files::ManagedFiles;
use super::services::{MIRROR_UNIT, NODE_UNIT};
use super::systemd::Systemd;
use crate::host::config::{CHRONYD_DROP_IN, HostConfig, HostFile};
use crate::host::facts::Facts;
use crate::spec::names::Name;
use crate::state::paths::{CNI_PLUGINS, Paths, RESTART, is_symlink_path};

#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Configure {
    pub(crate) paths: Paths,
    pub(crate) files: Vec<HostFile>,
    pub(crate) aliases: Vec<String>,
    pub(crate) enable: Vec<String>,
    /// In order.
    pub(crate) start: Vec<String>,
    /// `None` where the image has no Kubernetes.
    pub(crate) node: Option<NodeConfig>,
}

#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct NodeConfig {
    /// The verified copy of sealift, for the host's services.
    pub(crate) binary: String,
    /// Each a target and a path.
    pub(crate) symlinks: Vec<(String, String)>,
    pub(crate) masters: Vec<IpAddr>,
    pub(crate) modules: Vec<String>,
    pub(crate) static_pods: String,
    /// Whether CNI plugins that the host has of its own stay.
    pub(crate) spare_plugins: bool,
}

pub(crate) const SYSCTL_FILE: &str = "/etc/sysctl.d/99-sealift.conf";
pub(crate) const NETWORKD_FILE: &str = "/etc/systemd/network/10-sealift.network";
pub(crate) const NETWORK_MANAGER_FILE: &str = "/etc/NetworkManager/conf.d/sealift.conf";

impl Configure {
    pub(crate) fn new(
        paths: Paths,
        config: &HostConfig,
        facts: &Facts,
        node: Option<NodeConfig>,
    ) -> Self {
        Self {
            paths,
            files: config.files.clone(),
            aliases: config.aliases.clone(),
            enable: config.units.iter().chain(&config.node_units).map(|it| (*it).into()).collect(),
            start: config.units_for(facts).map(Into::into).collect(),
            node,
        }
    }

    pub(super) fn run(&self, machine: &Machine) -> Result<()> {
        let (disk, mut managed) = (&machine.disk, ManagedFiles::load(machine, &self.paths)?);
        let restarts = self.note_restarts(disk)?;
        if let Some(node) = &self.node {
            // First, since the files below may call it.
            disk.write_copy(self.paths.sealift().as_ref(), node.binary.as_ref(), 0o755)?;
        }
        managed.own(self.files.iter().map(|file| &file.path))?;
        for HostFile { path, mode, content, .. } in &self.files {
            disk.write(path, content.as_bytes(), *mode)?;
        }
        for path in managed.all().to_vec() {
            let is_wanted = self.files.iter().any(|file| path == Path::new(&file.path));
            if !is_wanted && !path.starts_with(CNI_PLUGINS) && !is_symlink_path(&path) {
                managed.release(&path)?;
            }
        }
        managed.drop_spent_copies()?;
        set_aliases(disk, &self.aliases)?;
        if let Some(node) = &self.node {
            self.install_plugins(disk, node, &mut managed)?;
            self.create_symlinks(disk, node, &mut managed)?;
            self.prepare_node(machine, node)?;
        }
        self.start_units(Systemd(machine), &restarts)?;
        self.check_chronyd(machine)?;
        disk.remove(RESTART).map(drop)
    }

    /// Units are listed before their files change, so that a restart is never forgotten.
    fn note_restarts(&self, disk: &Disk) -> Result<BTreeSet<String>> {
        let is_unit = |line: &&str| line.parse::<Name>().is_ok();
        let mut units: BTreeSet<String> =
            disk.read_text(RESTART)?.lines().filter(is_unit).map(Into::into).collect();
        for HostFile { path, content, unit, .. } in &self.files {
            if let Some(unit) = unit
                && disk.read(path)?.is_none_or(|found| found != content.as_bytes())
            {
                units.insert(unit.clone());
            }
        }
        if let Some(node) = &self.node
            && !disk.holds_copy(self.paths.sealift().as_ref(), node.binary.as_ref(), 0o755)?
        {
            units.extend([NODE_UNIT, MIRROR_UNIT].map(String::from));
        }
        let list: String = units.iter().map(|unit| format!("{unit}\n")).collect();
        disk.write(RESTART, list.as_bytes(), 0o644).map(|_| units)
    }

    /// Copies, not symlinks: network add-ons mount this directory into their pods and write to it.
    fn install_plugins(
        &self,
        disk: &Disk,
        node: &NodeConfig,
        managed: &mut ManagedFiles,
    ) -> Result<()> {
        let mut plugins = Vec::new();
        for (plugin, _) in disk.list(format!("{}/cni", self.paths.rootfs()))? {
            let path = Path::new(CNI_PLUGINS).join(plugin.file_name().unwrap_or_default());
            let is_spared = node.spare_plugins && disk.exists(&path)? && !managed.owns(&path);
            if !is_spared && disk.kind(disk.resolve(&plugin)?)? == Some(Kind::File) {
                plugins.push((path, plugin));
            }
        }
        managed.own(plugins.iter().map(|(path, _)| path))?;
        plugins.iter().try_for_each(|(path, plugin)| disk.write_copy(path, plugin, 0o755))
    }

    /// Unless the user has something there, or the image lacks the target.
    fn create_symlinks(
        &self,
        disk: &Disk,
        node: &NodeConfig,
        managed: &mut ManagedFiles,
    ) -> Result<()> {
        let mut missing = Vec::new();
        for (target, path) in &node.symlinks {
            let lacks_target = target.starts_with(&self.paths.rootfs()) && !disk.exists(target)?;
            missing.extend((!lacks_target && !disk.exists(path)?).then_some((target, path)));
        }
        managed.own(missing.iter().map(|(_, path)| path))?;
        missing.iter().try_for_each(|(target, path)| disk.link(path, target))
    }

    fn prepare_node(&self, machine: &Machine, node: &NodeConfig) -> Result<()> {
        let content = |path| self.files.iter().find(|it| it.path == path).map(|it| &it.content);
        let masters: String = node.masters.iter().map(|ip| format!("{ip}\n")).collect();
        machine.disk.write(self.paths.masters(), masters.as_bytes(), 0o644)?;
        machine.disk.create_directories(&node.static_pods, 0o755)?;
        if content(NETWORK_MANAGER_FILE).is_some() {
            Systemd(machine).run(&["try-reload-or-restart", "NetworkManager"])?;
        }
        if content(NETWORKD_FILE).is_some() {
            // Before systemd 244 there is no reload, and the file counts from the next boot.
            machine.try_run(Command::new("networkctl").arg("reload"))?;
        }
        // One that is built into the kernel cannot be loaded. The settings show if one is missing.
        machine.try_run(Command::new("modprobe").arg("-qa").args(&node.modules))?;
        let files = self.files.iter().filter(|file| file.path.starts_with("/etc/sysctl.d/"));
        let settings = files.flat_map(|file| file.content.lines());
        for (name, value) in settings.filter_map(|line| line.split_once(" = ")) {
            let path = format!("/proc/sys/{}", name.replace('.', "/"));
            // A limit may have been raised further since.
            if name.starts_with("fs.inotify.") {
                let has = machine.run(Command::new("cat").arg(&path))?.text();
                if has.trim().parse::<u64>().ok() >= value.parse().ok() {
                    continue;
                }
            }
            let set = Command::new("tee").arg(path);
            machine.run(set.named(format!("setting {name}")).stdin(value))?;
        }
        Ok(())
    }

    /// Its drop-in ignores a server that chronyd refuses, as the unit would fail with it.
    fn check_chronyd(&self, machine: &Machine) -> Result<()> {
        let Some(drop_in) = self.files.iter().find(|it| it.path == CHRONYD_DROP_IN) else {
            return Ok(());
        };
        let sources =
            machine.try_run(Command::new("chronyc").args(["-cN", "sources", "-a"]))?.text();
        for server in drop_in.content.lines().filter_map(|line| line.split(' ').nth(3)) {
            if !sources.lines().any(|line| line.split(',').nth(2) == Some(server)) {
                machine.warn(format!(
                    "chronyd does not list the time server {server}; see `journalctl -u chronyd`"
                ));
            }
        }
        Ok(())
    }

    fn start_units(&self, systemd: Systemd, restarts: &BTreeSet<String>) -> Result<()> {
        if !systemd.is_running()? {
            return Ok(());
        }
        systemd.reload()?;
        systemd.enable(&self.enable.iter().map(String::as_str).collect::<Vec<_>>())?;
        for unit in restarts {
            // A runtime that a hook installs later is not there yet.
            if systemd.has(unit)? {
                systemd.start("try-restart", unit)?;
            }
        }
        for unit in &self.start {
            systemd.reset_failed(unit)?;
            systemd.start("start", unit)?;
        }
        Ok(())
    }
}
