//! What `system.sh` says of a host: its operating system, and its defences.

use std::collections::BTreeMap;
use std::net::IpAddr;

use sealift_image::{Digest, Result};
use sealift_transfer::Command;
use semver::Version;

use super::firewall::{Firewall, POLICIES, Rules, UfwRules, policy_file};
use super::os::System;
use crate::shell::Host;
use crate::state::paths::Paths;

/// The least that a Node of a hundred pods needs. Each container's shim takes an instance or two.
pub(crate) const INOTIFY_LIMITS: [(&str, u64); 2] =
    [("max_user_instances", 1024), ("max_user_watches", 65536)];

#[derive(Debug, Clone, Default)]
pub(crate) struct SystemFacts {
    pub(crate) os: System,
    /// That of the current release.
    pub(crate) containerd: Option<Version>,

    /// `None` where it is disabled.
    pub(crate) selinux: Option<Selinux>,
    pub(crate) runs_ufw: bool,
    /// They came with firewalld 0.9.
    pub(crate) has_firewalld_policies: bool,
    /// The lines of `ufw show added`.
    ufw: Vec<String>,
    /// Those that firewalld has in force.
    rich_rules: Rules,
    policy_files: BTreeMap<String, Digest>,
    pub(crate) inotify: BTreeMap<String, u64>,
    pub(crate) can_raise_inotify: bool,
    /// These four are known only of a host that has not joined.
    pub(crate) pod_nameservers: Vec<IpAddr>,
    pub(crate) has_silent_resolver: bool,
    pub(crate) lacks_localhost: bool,
    /// The mean time of a small, synced write where etcd's data will be.
    pub(crate) sync_microseconds: Option<u64>,
}

#[derive(Debug, Clone, Copy, Default)]
pub(crate) struct Selinux {
    pub(crate) enforcing: bool,
    pub(crate) has_container_policy: bool,
    /// semodule and restorecon.
    pub(crate) has_tools: bool,
    /// Whether sealift's module is loaded, and its programs have the labels of that.
    pub(crate) is_labelled: bool,
}

/// From the line that `containerd --version` prints.
pub(crate) fn containerd_version(line: &str) -> Option<Version> {
    let number = line.split_whitespace().nth(2)?.trim_start_matches('v');
    Version::parse(number.split(|c: char| c != '.' && !c.is_ascii_digit()).next()?).ok()
}

impl SystemFacts {
    /// `etcd` is where its member keeps its data, if it is to have one.
    pub(super) async fn gather(
        host: &Host,
        paths: &Paths,
        is_node: bool,
        etcd: Option<&str>,
    ) -> Result<Self> {
        let command = Command::script(include_str!("system.sh")).named("looking at the system");
        let command = command.args([
            &*paths.root,
            if is_node { "node" } else { "" },
            etcd.unwrap_or_default(),
        ]);
        let (text, mut facts) = (host.run(command).await?.text(), Self::default());
        for (key, value) in text.lines().filter_map(|line| line.split_once(' ')) {
            // A line that does not parse is another program's noise.
            let _ = facts.learn(key, value.trim(), &Vec::from_iter(value.split_whitespace()));
        }
        Ok(facts)
    }

    fn learn(&mut self, key: &str, value: &str, words: &[&str]) -> Option<()> {
        match (key, words) {
            ("system", _) => self.os = System::of(words),
            ("containerd", _) => self.containerd = containerd_version(&format!("{key} {value}")),

            ("selinux", _) => {
                self.selinux = Some(Selinux { enforcing: value == "1", ..Selinux::default() })
            }
            ("is", ["container-policy"]) => self.selinux.as_mut()?.has_container_policy = true,
            ("is", ["policy-tools"]) => self.selinux.as_mut()?.has_tools = true,
            ("is", ["labelled"]) => self.selinux.as_mut()?.is_labelled = true,
            ("is", ["ufw"]) => self.runs_ufw = true,
            ("ufw", _) => self.ufw.push(value.into()),
            ("is", ["firewalld-policies"]) => self.has_firewalld_policies = true,
            ("policy", [hex, path]) => {
                self.policy_files.extend([((*path).into(), Digest::from_hex(hex).ok()?)])
            }
            ("rich-rule", [policy, rule @ ..]) if !rule.is_empty() => {
                self.rich_rules.0.insert(((*policy).into(), rule.join(" ")));
            }
            ("inotify", [name, limit]) => {
                self.inotify.extend([((*name).into(), limit.parse().ok()?)])
            }
            ("is", ["inotify-writable"]) => self.can_raise_inotify = true,
            ("pod-nameserver", [address, ..]) => self.pod_nameservers.push(address.parse().ok()?),
            ("is", ["resolver-silent"]) => self.has_silent_resolver = true,
            ("is", ["localhost-unknown"]) => self.lacks_localhost = true,
            ("sync-microseconds", _) => self.sync_microseconds = value.parse().ok(),
            _ => {}
        }
        Some(())
    }

    /// Those that are on, and that sealift can open.
    pub(crate) fn firewalls(&self) -> Vec<Firewall> {
        let all =
            [(Firewall::Firewalld, self.has_firewalld_policies), (Firewall::Ufw, self.runs_ufw)];
        all.into_iter().filter(|(_, is_on)| *is_on).map(|(firewall, _)| firewall).collect()
    }

    /// Whether sealift's rules are just `wanted`, now and after a boot.
    pub(crate) fn has_rules(&self, firewall: Firewall, wanted: &Rules) -> bool {
        match firewall {
            Firewall::Firewalld => {
                let is_saved = |(path, text): (String, String)| {
                    self.policy_files.get(&path) == Some(&Digest::of(text.as_bytes()))
                };
                self.rich_rules == *wanted
                    && POLICIES.iter().all(|it| is_saved(policy_file(it, wanted)))
            }
            Firewall::Ufw => UfwRules::parse(self.ufw.iter().map(String::as_str))
                .changes(&wanted.of("ufw"))
                .is_empty(),
        }
    }

    /// Those of [`INOTIFY_LIMITS`] that it is below, each with what it has.
    pub(crate) fn low_inotify_limits(&self) -> impl Iterator<Item = (&'static str, u64, u64)> {
        let found = |(name, least)| Some((name, least, *self.inotify.get(name)?));
        INOTIFY_LIMITS.into_iter().filter_map(found).filter(|(_, least, has)| has < least)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn containerds_version_is_read_from_upstreams_build_and_from_debians() {
        for (line, version) in [
            ("containerd github.com/containerd/containerd/v2 v2.3.7 0a1b", "2.3.7"),
            ("containerd github.com/containerd/containerd 1.7.24~ds1 1.7.24~ds1-6", "1.7.24"),
            ("containerd containerd.io v2.1.0-rc.1 0a1b", "2.1.0"),
        ] {
            assert_eq!(containerd_version(line), Some(version.parse().unwrap()));
        }
    }
}
