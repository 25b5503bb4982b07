//! The files and services that a host should have, and how they get there.

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use sealift_image::Digest;
use sealift_transfer::Command;

use super::facts::Facts;
use crate::spec::cluster::HostAlias;
use crate::state::record::Record;

#[derive(Debug, Clone, Default)]
pub(crate) struct HostConfig {
    files: Vec<HostFile>,
    /// Lines for `/etc/hosts`.
    pub(crate) aliases: Vec<String>,
    /// Enabled and started, in order.
    pub(crate) units: Vec<&'static str>,
    /// Enabled, but started only once the host has joined.
    pub(crate) node_units: Vec<&'static str>,
    /// Installed by others, and only restarted.
    pub(crate) other_units: Vec<&'static str>,
}

#[derive(Debug, Clone)]
struct HostFile {
    path: String,
    mode: u32,
    content: String,
    /// The unit to restart when the file changes.
    unit: Option<&'static str>,
}

impl HostConfig {
    /// What the settings ask of any host, with or without Kubernetes.
    pub(crate) fn general(record: &Record, facts: &Facts) -> Self {
        let settings = &record.settings;
        let alias = |alias: &HostAlias| format!("{} {}", alias.ip, alias.hostnames.join(" "));
        let mut setup =
            Self { aliases: settings.host_aliases.iter().map(alias).collect(), ..Self::default() };
        let servers = &settings.time_servers;
        match time_service(facts).filter(|_| !servers.is_empty()) {
            Some(unit @ "systemd-timesyncd") => {
                let config = format!("[Time]\nNTP={}\n", servers.join(" "));
                setup.file("/etc/systemd/timesyncd.conf.d/sealift.conf", config, Some(unit));
            }
            Some(unit) => {
                let config = servers.iter().map(|server| format!("server {server} iburst\n"));
                setup.file(CHRONY_SOURCES, config.collect(), Some(unit));
            }
            None => {}
        }
        setup
    }

    pub(crate) fn file(&mut self, path: &str, content: String, unit: Option<&'static str>) {
        self.files.push(HostFile { path: path.into(), mode: 0o644, content, unit });
    }

    pub(crate) fn secret(&mut self, path: &str, content: String, unit: Option<&'static str>) {
        self.files.push(HostFile { path: path.into(), mode: 0o600, content, unit });
    }

    pub(crate) fn unit_file(&mut self, unit: &'static str, content: String) {
        self.file(&format!("/etc/systemd/system/{unit}.service"), content, Some(unit));
    }

    /// How the host differs from this, in words.
    pub(crate) fn differences(&self, facts: &Facts) -> Vec<String> {
        let mut found = Vec::new();
        for HostFile { path, content, .. } in &self.files {
            match facts.files.get(path) {
                Some(digest) if *digest == Digest::of(content.as_bytes()) => {}
                Some(_) => found.push(format!("{path} differs")),
                None => found.push(format!("{path} is missing")),
            }
        }
        let stale = facts.files.keys().filter(|path| self.files.iter().all(|f| f.path != **path));
        found.extend(stale.map(|path| format!("{path} is no longer wanted")));
        if self.aliases != facts.aliases {
            found.push("the host aliases differ".into());
        }
        for unit in self.units_for(facts) {
            match facts.units.get(unit) {
                Some(state) if state.active && state.enabled => {}
                Some(state) if state.active => found.push(format!("{unit} is not enabled")),
                _ => found.push(format!("{unit} is not running")),
            }
        }
        if facts.config_pending {
            found.push("an earlier set-up did not finish".into());
        }
        found
    }

    fn units_for(&self, facts: &Facts) -> impl Iterator<Item = &'static str> {
        let joined = facts.joined;
        self.units.iter().chain(self.node_units.iter().filter(move |_| joined)).copied()
    }

    /// `prepare` is shell text that runs once the files are written and before units start.
    pub(crate) fn command(&self, facts: &Facts, prepare: &str) -> Command {
        let line = |file: &HostFile| {
            let HostFile { path, mode, content, unit } = file;
            format!("{mode:o} {} {path} {}\n", unit.unwrap_or("-"), STANDARD.encode(content))
        };
        let script = [
            include_str!("../agent/scripts/owning.sh"),
            include_str!("../agent/scripts/write-files.sh"),
            prepare,
            include_str!("../agent/scripts/start-units.sh"),
        ];
        Command::script(script.concat())
            .env("ALIASES", self.aliases.join("\n"))
            .env("ENABLE", [&self.units[..], &self.node_units].concat().join(" "))
            .env("START", self.units_for(facts).collect::<Vec<_>>().join(" "))
            .stdin(self.files.iter().map(line).collect::<String>())
            .timeout(std::time::Duration::from_secs(300))
    }
}

const CHRONY_SOURCES: &str = "/etc/chrony/sources.d/sealift.sources";

/// The running service that can be given time servers without editing the user's files.
pub(crate) fn time_service(facts: &Facts) -> Option<&'static str> {
    ["chrony", "systemd-timesyncd"].into_iter().find(|unit| facts.runs(unit))
}
