//! Giving firewalld or ufw the cluster's rules, and taking them back.

use std::collections::BTreeSet;
use std::time::Duration;

use sealift_image::{Error, Result};
use sealift_transfer::Command;
use sealift_transfer::agent::Machine;

use super::firewalld::{finish_reload, firewall_cmd, reload};
use super::path_list::DIRECTORIES;
use super::systemd::Systemd;
use crate::host::firewall::{Firewall, POLICIES, Rules, UfwRules, policy_file};

/// Says which firewalls may have rules of ours. It is written before the first of them.
const OPENED: &str = "/etc/sealift/firewalls";
const TIMEOUT: Duration = Duration::from_secs(300);

/// Makes `rules` all that sealift has in `firewall`, and checks that it lists them.
pub(super) fn set_rules(machine: &Machine, firewall: Firewall, rules: &Rules) -> Result<()> {
    let noted = machine.disk.read_text(OPENED)?;
    let name = firewall.to_string();
    let names: BTreeSet<&str> = noted.lines().chain([name.as_str()]).collect();
    machine.disk.write(
        OPENED,
        String::from_iter(names.iter().map(|it| format!("{it}\n"))).as_bytes(),
        0o644,
    )?;
    match firewall {
        Firewall::Firewalld => set_policies(machine, rules),
        Firewall::Ufw => set_ufw_rules(machine, &rules.of("ufw")),
    }
}

/// Whether or not the firewall is still on.
pub(super) fn remove_rules(machine: &Machine) -> Result<()> {
    let disk = &machine.disk;
    if !disk.exists(OPENED)? {
        return Ok(());
    }
    // A ufw that is installed and was never on may not work at all.
    let had_ufw = disk.read_text(OPENED)?.lines().any(|name| name == Firewall::Ufw.to_string());
    if had_ufw && disk.exists("/usr/sbin/ufw")? {
        set_ufw_rules(machine, &BTreeSet::new())?;
    }
    for policy in POLICIES {
        disk.remove(policy_file(policy, &Rules::default()).0)?;
    }
    if Systemd(machine).succeeds(&["is-active", "-q", "firewalld"])?
        && !loaded_policies(machine)?.is_empty()
    {
        reload(machine)?;
    }
    Ok(())
}

fn loaded_policies(machine: &Machine) -> Result<Vec<&'static str>> {
    let all = firewall_cmd(machine, &["--get-policies"])?;
    Ok(POLICIES
        .into_iter()
        .filter(|policy| all.split_whitespace().any(|it| it == *policy))
        .collect())
}

/// Only a new policy takes a reload, during which firewalld refuses new connections.
fn set_policies(machine: &Machine, rules: &Rules) -> Result<()> {
    let disk = &machine.disk;
    DIRECTORIES.add(disk, disk.missing_directories("/etc/firewalld/policies")?)?;
    for (path, text) in POLICIES.map(|policy| policy_file(policy, rules)) {
        disk.write(path, text.as_bytes(), 0o644)?;
    }
    finish_reload(machine)?;
    if loaded_policies(machine)? != POLICIES {
        reload(machine)?;
    }
    for policy in POLICIES {
        let (which, wanted) = (format!("--policy={policy}"), rules.of(policy));
        let list = || firewall_cmd(machine, &[which.as_str(), "--list-rich-rules"]);
        let listed = list()?;
        let has: BTreeSet<&str> = listed.lines().collect();
        for (verb, rules) in [("add", &wanted - &has), ("remove", &has - &wanted)] {
            let options = rules.iter().map(|rule| format!("--{verb}-rich-rule={rule}"));
            if !rules.is_empty() {
                firewall_cmd(machine, &Vec::from_iter([which.clone()].into_iter().chain(options)))?;
            }
        }
        if has != wanted && list()?.lines().collect::<BTreeSet<_>>() != wanted {
            return Err(Error::failed(format!("firewalld does not keep the rules of {policy}")));
        }
    }
    Ok(())
}

/// A rule that the user has already stays the user's.
fn set_ufw_rules(machine: &Machine, wanted: &BTreeSet<&str>) -> Result<()> {
    let ufw = |words: &str| {
        Ok::<_, Error>(
            machine.run(Command::new("ufw").args(words.split(' ')).timeout(TIMEOUT))?.text(),
        )
    };
    let listed = ufw("show added")?;
    let rules = UfwRules::parse(listed.lines());
    for users in wanted.iter().filter_map(|rule| rules.users_rule_for(rule)) {
        if !users.split(' ').any(|word| word == "allow") {
            machine.warn(format!("ufw's rule `{users}` stays, and may block the cluster"));
        }
    }
    rules.changes(wanted).iter().try_for_each(|change| ufw(change).map(drop))?;
    match UfwRules::parse(ufw("show added")?.lines()).changes(wanted).first() {
        Some(change) => Err(Error::failed(format!("`ufw {change}` has no effect"))),
        // ufw does not sync its files.
        None => machine.disk.sync_all("/etc/ufw"),
    }
}
