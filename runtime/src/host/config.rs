//! The files and services that a host should have, and how they get there.

use std::collections::BTreeMap;

use sealift_image::Digest;
use serde::{Deserialize, Serialize};

use super::facts::Facts;
use crate::spec::cluster::HostAlias;
use crate::state::record::Record;

#[derive(Clone, Default)]
pub(crate) struct HostConfig {
    pub(crate) files: Vec<HostFile>,
    /// Lines for `/etc/hosts`.
    pub(crate) aliases: Vec<String>,
    /// Enabled and started, in order.
    pub(crate) units: Vec<&'static str>,
    /// Enabled, but started only once the host has joined.
    pub(crate) node_units: Vec<&'static str>,
    /// Installed by others, and only restarted.
    pub(crate) other_units: Vec<&'static str>,
    needs_labels: bool,
    /// What sealift 0.1.0 wrote in place of some of `files`, if anything. A host that has just that
    /// still does its job, so a newer sealift alone is no drift, and restarts nothing.
    earlier: BTreeMap<String, Option<(Digest, u32)>>,
}

#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct HostFile {
    pub(crate) path: String,
    pub(crate) mode: u32,
    pub(crate) content: String,
    /// The unit to restart when the file changes.
    pub(crate) unit: Option<String>,
}

impl HostConfig {
    /// What the settings ask of any host, with or without Kubernetes.
    pub(crate) fn general(record: &Record, facts: &Facts) -> Self {
        let settings = &record.settings;
        let alias = |alias: &HostAlias| format!("{} {}", alias.ip, alias.hostnames.join(" "));
        let mut setup =
            Self { aliases: settings.host_aliases.iter().map(alias).collect(), ..Self::default() };
        setup.needs_labels = record.manages_selinux()
            && facts.system.selinux.is_some_and(|it| it.has_tools && !it.is_labelled);
        let servers = &settings.time_servers;
        match time_service(facts).filter(|_| !servers.is_empty()) {
            Some(unit @ "systemd-timesyncd") => {
                let config = format!("[Time]\nNTP={}\n", servers.join(" "));
                setup.file("/etc/systemd/timesyncd.conf.d/sealift.conf", config, Some(unit));
            }
            // Red Hat's chrony reads no directory of sources, so a drop-in tells it at each start.
            Some(unit @ "chronyd") => {
                let lines = servers.iter().map(|server| {
                    format!("ExecStartPost=-+/usr/bin/chronyc add server {server} iburst\n")
                });
                let drop_in = format!("[Service]\n{}", String::from_iter(lines));
                setup.file(CHRONYD_DROP_IN, drop_in, Some(unit));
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
        self.files.push(HostFile {
            path: path.into(),
            mode: 0o644,
            content,
            unit: unit.map(Into::into),
        });
    }

    pub(crate) fn secret(&mut self, path: &str, content: String, unit: Option<&'static str>) {
        self.files.push(HostFile {
            path: path.into(),
            mode: 0o600,
            content,
            unit: unit.map(Into::into),
        });
    }

    pub(crate) fn unit_file(&mut self, unit: &'static str, content: String) {
        self.file(&format!("/etc/systemd/system/{unit}.service"), content, Some(unit));
    }

    /// Says what sealift 0.1.0 wrote at `path`, and with which mode.
    pub(crate) fn earlier(&mut self, path: &str, file: Option<(&str, u32)>) {
        self.earlier
            .insert(path.into(), file.map(|(text, mode)| (Digest::of(text.as_bytes()), mode)));
    }

    /// How the host differs from this, in words.
    pub(crate) fn differences(&self, facts: &Facts) -> Vec<String> {
        let mut found = Vec::new();
        let is_earlier = self.earlier.iter().all(|(path, it)| match it {
            Some((digest, mode)) => {
                facts.files.get(path) == Some(digest) && facts.is_roots(path, *mode)
            }
            None => !facts.files.contains_key(path),
        });
        for HostFile { path, content, mode, .. } in &self.files {
            match facts.files.get(path) {
                _ if is_earlier && self.earlier.contains_key(path) => {}
                Some(digest)
                    if *digest == Digest::of(content.as_bytes())
                        || EARLIER_SCRIPTS.contains(&&*digest.hex()) =>
                {
                    found.extend(
                        (!facts.is_roots(path, *mode))
                            .then(|| format!("{path} has another mode or owner")),
                    );
                }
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
        if self.needs_labels {
            found.push("its programs lack their SELinux labels".into());
        }
        if facts.config_pending {
            found.push("an earlier set-up did not finish".into());
        }
        found
    }

    pub(crate) fn units_for(&self, facts: &Facts) -> impl Iterator<Item = &'static str> {
        let joined = facts.joined;
        self.units.iter().chain(self.node_units.iter().filter(move |_| joined)).copied()
    }
}

pub(crate) const CHRONYD_DROP_IN: &str = "/etc/systemd/system/chronyd.service.d/sealift.conf";
const CHRONY_SOURCES: &str = "/etc/chrony/sources.d/sealift.sources";

/// The running service that can be given time servers without editing the user's files.
pub(crate) fn time_service(facts: &Facts) -> Option<&'static str> {
    ["chrony", "chronyd", "systemd-timesyncd"].into_iter().find(|unit| facts.runs(unit))
}

/// The digests of the timers' scripts as sealift 0.1.0 wrote them. They still do their job, so a
/// newer sealift alone is no drift; the next change of the host's files replaces them.
const EARLIER_SCRIPTS: [&str; 7] = [
    "bf906d220f17b8affcecad5009f0aa6ddd0229255438deba8ca6923853c1bc23",
    "65cde3242708eadbcfc8be2322679ef3649634c29a80fb709bf44b18d57e0ff1",
    "af226a1641f7e94dc9ead58d87a90e86443ca2f98b66702e72213d191f3f2e6e",
    "1f84f4e268cd89926119d839508c7d73e0c27fb4c7071310af5b73eccafd1d0b",
    "718283c799060d92b6957d313074ab1e66cdc4af07615a14c0e4f7df125600dc",
    "044af61642ad6dd3be6a1a16cfb5f9274395ce09c9fbbbbb7080de81a2808bdd",
    "e6371cf94bc61a5adec5641093f3feb773b9022cfa4bc732eab703602cf8815f",
];
