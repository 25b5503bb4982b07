//! Reloading firewalld. That drops all that was added without `--permanent`, which may be the way
//! in for SSH, so it is noted first and added again.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use sealift_image::{Context, Result};
use sealift_transfer::Command;
use sealift_transfer::agent::Machine;

use crate::host::firewall::POLICIES;

/// What was in force before a reload that has not finished.
const BEFORE_RELOAD: &str = "/run/sealift-firewalld";
const TIMEOUT: Duration = Duration::from_secs(300);
/// What a zone or a policy lists, and the option that adds one of each.
const ITEMS: [(&str, &str); 7] = [
    ("interfaces", "--change-interface"),
    ("sources", "--add-source"),
    ("services", "--add-service"),
    ("ports", "--add-port"),
    ("protocols", "--add-protocol"),
    ("source-ports", "--add-source-port"),
    ("icmp-blocks", "--add-icmp-block"),
];

/// Each the option that names a zone, a policy or a set, and one that adds to it.
type Options = BTreeSet<(String, String)>;

pub(super) fn firewall_cmd(machine: &Machine, args: &[impl AsRef<str>]) -> Result<String> {
    Ok(machine.run(Command::new("firewall-cmd").args(args).timeout(TIMEOUT))?.text())
}

pub(super) fn reload(machine: &Machine) -> Result<()> {
    finish_reload(machine)?;
    // After a reload that fails, firewalld has none of the user's rules.
    firewall_cmd(machine, &["--check-config"]).context("firewalld cannot be reloaded safely")?;
    let direct_rules = || firewall_cmd(machine, &["--direct", "--get-all-rules"]);
    let (before, direct) = (in_force(machine)?, direct_rules()?);
    let lines: String =
        before.iter().map(|(owner, option)| format!("{owner} {option}\n")).collect();
    machine.disk.write(BEFORE_RELOAD, lines.as_bytes(), 0o600)?;
    firewall_cmd(machine, &["--reload"])?;
    finish_reload(machine)?;
    let kept = if direct.trim().is_empty() { String::new() } else { direct_rules()? };
    for rule in
        direct.lines().filter(|rule| !rule.is_empty() && !kept.lines().any(|it| it == *rule))
    {
        machine.warn(format!("firewalld's reload has dropped the direct rule `{rule}`"));
    }
    Ok(())
}

/// Adds again what a reload has dropped, also if the command that began it was killed.
pub(super) fn finish_reload(machine: &Machine) -> Result<()> {
    let before = machine.disk.read_text(BEFORE_RELOAD)?;
    if before.is_empty() {
        return machine.disk.remove(BEFORE_RELOAD).map(drop);
    }
    let (now, mut dropped) = (in_force(machine)?, BTreeMap::<_, Vec<&str>>::new());
    for (owner, option) in before.lines().filter_map(|line| line.split_once(' ')) {
        if !now.contains(&(owner.into(), option.into())) {
            // One command takes many options only if they are of one kind.
            dropped.entry((owner, option.split('=').next())).or_insert(vec![owner]).push(option);
        }
    }
    for args in dropped.values() {
        if let Err(error) = firewall_cmd(machine, args) {
            machine.warn(format!("firewalld's reload has dropped {}: {error}", args.join(" ")));
        }
    }
    machine.disk.remove(BEFORE_RELOAD).map(drop)
}

fn in_force(machine: &Machine) -> Result<Options> {
    let mut options = listed_options("zone", &firewall_cmd(machine, &["--list-all-zones"])?);
    options.extend(listed_options("policy", &firewall_cmd(machine, &["--list-all-policies"])?));
    options.retain(|(owner, _)| POLICIES.iter().all(|ours| *owner != format!("--policy={ours}")));
    for set in firewall_cmd(machine, &["--get-ipsets"])?.split_whitespace() {
        let owner = format!("--ipset={set}");
        // It does not list the entries of a set in which they expire.
        let list = Command::new("firewall-cmd").args([&owner, "--get-entries"]).timeout(TIMEOUT);
        let entries = machine.try_run(list)?.text();
        options.extend(
            entries.split_whitespace().map(|it| (owner.clone(), format!("--add-entry={it}"))),
        );
    }
    Ok(options)
}

/// What `--list-all-zones` or `--list-all-policies` shows, as the options that would add it.
fn listed_options(kind: &str, listed: &str) -> Options {
    let (mut options, mut name) = (Options::new(), "");
    for line in listed.lines() {
        let mut add = |option: String| options.insert((format!("--{kind}={name}"), option));
        let item = line.trim();
        if !line.starts_with([' ', '\t']) {
            name = line.split(' ').next().unwrap_or_default();
        } else if item.starts_with("rule ") {
            add(format!("--add-rich-rule={item}"));
        } else if item.starts_with("port=") {
            add(format!("--add-forward-port={item}"));
        } else if item == "masquerade: yes" {
            add("--add-masquerade".into());
        } else if let Some((key, values)) = item.split_once(':')
            && let Some((_, option)) = ITEMS.iter().find(|(name, _)| *name == key)
        {
            for value in values.split_whitespace() {
                add(format!("{option}={value}"));
            }
        }
    }
    options
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_zone_is_read_as_the_options_that_make_it() {
        let listed = "public (default, active)\n  target: default\n  ports: 80/tcp 53/udp\n  masquerade: no\n  \
            forward-ports: \n\tport=8:proto=tcp:toport=9:toaddr=\n  rich rules: \n\trule service name=\"ssh\" accept\n\nwork\n  sources: fd00::/8\n";
        let options = listed_options("zone", listed)
            .into_iter()
            .map(|(zone, option)| format!("{zone} {option}"));
        assert_eq!(
            Vec::from_iter(options),
            [
                "--zone=public --add-forward-port=port=8:proto=tcp:toport=9:toaddr=",
                "--zone=public --add-port=53/udp",
                "--zone=public --add-port=80/tcp",
                "--zone=public --add-rich-rule=rule service name=\"ssh\" accept",
                "--zone=work --add-source=fd00::/8",
            ]
        );
    }
}
