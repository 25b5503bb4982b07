//! What a Node needs whichever distribution runs it.

use sealift_image::{Error, Result, Tree};
use sealift_transfer::Command;

use super::{Kubelet, Networks, NodeHost};
use crate::host::config::HostConfig;
use crate::host::facts::Facts;
use crate::state::paths::Paths;
use crate::state::record::Record;
use crate::template::fill::fill;

pub(super) const OWNING: &str = include_str!("../agent/scripts/owning.sh");
pub(super) const WATCHING: &str = include_str!("../agent/scripts/watching.sh");
pub(super) const CLEARING: &str = include_str!("clearing.sh");
pub(super) const UNDOING: &str = include_str!("undoing.sh");
pub(super) const MODULES: [&str; 2] = ["overlay", "br_netfilter"];
/// Those that sealift's own pod network takes.
pub(super) const NETWORK_PLUGINS: [&str; 3] = ["bridge", "host-local", "portmap"];
pub(super) const RESOLV_CONF: &str = "/etc/sealift/resolv.conf";
const SNAPSHOT_SCRIPT: &str = "/etc/sealift/snapshot.sh";
const DAILY_SNAPSHOTS: u32 = 7;

/// `example` is the folder that shows a right base.
pub(super) fn has_programs(
    base: &Tree,
    paths: impl Iterator<Item = String>,
    executable: bool,
    example: &str,
) -> Result<()> {
    let lacks = |path: &String| {
        base.get(path).is_none()
            || base.file(path).is_some_and(|it| executable && it.mode & 0o100 == 0)
    };
    let missing: Vec<String> = paths.filter(lacks).collect();
    if missing.is_empty() {
        return Ok(());
    }
    Err(Error::input(format!("the base image lacks the programs {}", missing.join(", ")))
        .with_help(format!("each must be in the image and executable; see {example}")))
}

/// CoreDNS exits without a name server to forward to, and air-gapped hosts often have none.
pub(super) fn lacks_nameserver(facts: &Facts) -> bool {
    facts.nameservers.iter().all(|address| address.is_loopback())
}

pub(super) fn has_own_resolv_conf(facts: &Facts) -> bool {
    lacks_nameserver(facts) || facts.files.contains_key(RESOLV_CONF)
}

/// The kernel's settings, and the host's.
pub(super) fn set_up(host: NodeHost, networks: &Networks, setup: &mut HostConfig) {
    setup.file("/etc/modules-load.d/sealift.conf", MODULES.join("\n") + "\n", None);
    let mut sysctl = include_str!("sysctl.conf").to_owned();
    if networks.pods.iter().any(|network| network.addr().is_ipv6()) {
        sysctl += include_str!("sysctl-ipv6.conf");
    }
    setup.file("/etc/sysctl.d/99-sealift.conf", sysctl, None);
    if has_own_resolv_conf(host.facts) {
        // Nothing answers there, so outside names fail at once.
        setup.file(RESOLV_CONF, format!("nameserver {}\n", host.node.ip), None);
    }
    if host.facts.runs("NetworkManager")
        || host.facts.files.keys().any(|it| it.contains("NetworkManager"))
    {
        let config = "[keyfile]\nunmanaged-devices+=interface-name:sealift0;interface-name:veth*\n";
        setup.file("/etc/NetworkManager/conf.d/sealift.conf", config.into(), None);
    }
}

/// Timers, since nobody may visit for a year. `snapshot` is the script that saves etcd there.
pub(super) fn set_up_timers(
    paths: &Paths,
    host: NodeHost,
    kubelet: Kubelet,
    snapshot: Option<String>,
    setup: &mut HostConfig,
) {
    let renew = format!("{} agent serve renew", paths.sealift());
    // Also soon after a boot, for a host that was off for long.
    let mut timers =
        vec![("sealift-renew.timer", "renew certificates", renew, "OnBootSec=1min", "20min")];
    if let Some(script) = snapshot {
        setup.secret(SNAPSHOT_SCRIPT, script, None);
        let folder = paths.snapshot("daily-$$(date -u +%%Y%%m%%dT%%H%%MZ)");
        let command = format!("sh -c 'exec sh {SNAPSHOT_SCRIPT} {folder} {DAILY_SNAPSHOTS}'");
        timers.push((
            "sealift-snapshot.timer",
            "keep a snapshot of etcd",
            command,
            "Persistent=true",
            "1h",
        ));
    }
    for (timer, description, command, after_boot, spread) in timers {
        let values = [
            ("description", description),
            ("command", &command),
            ("after_boot", after_boot),
            ("spread", spread),
            ("path", &paths.path()),
            ("node", &host.node.name),
            ("unit", kubelet.unit),
        ];
        let path = format!("/etc/systemd/system/{timer}");
        setup.file(&path, fill(include_str!("timer.timer"), &values), Some(timer));
        setup.file(
            &path.replace(".timer", ".service"),
            fill(include_str!("timer.service"), &values),
            None,
        );
        setup.units.push(timer);
    }
}

/// `ca` and `client` name etcd's certificates, in the folder `etcd` of `pki`.
pub(super) fn snapshot_script(endpoint: &str, pki: &str, ca: &str, client: &str) -> String {
    fill(
        include_str!("snapshot.sh"),
        &[("endpoint", endpoint), ("pki", pki), ("ca", ca), ("client", client)],
    )
}

pub(super) fn kubeconfig_link(host: NodeHost, admin_config: &str) -> Option<(String, String)> {
    host.spec.is_master().then(|| (admin_config.into(), "/root/.kube/config".into()))
}

/// Puts `setup` in place, with `links`: each a target and a path.
pub(super) fn install(
    record: &Record,
    host: NodeHost,
    setup: &HostConfig,
    sealift: &str,
    links: impl Iterator<Item = (String, String)>,
    kubelet: Kubelet,
) -> Command {
    let masters = record.masters().filter_map(|master| master.node.as_ref());
    let masters: Vec<String> = masters.map(|node| node.ip.to_string()).collect();
    setup
        .command(host.facts, include_str!("prepare.sh"))
        .args([record.paths().root.as_str(), sealift])
        .env("MODULES", MODULES.join(" "))
        .env("MASTERS", masters.join("\n"))
        .env("LINKS", links.map(|(target, path)| format!("{target} {path}\n")).collect::<String>())
        .env("STATIC_PODS", kubelet.static_pods)
        .env("SPARE_PLUGINS", "")
}

pub(super) fn admin_env(paths: &Paths, path: String, admin_config: &str) -> Vec<(String, String)> {
    let cache = format!("{}/state/cache", paths.root);
    let env = [
        ("PATH", path),
        ("KUBECONFIG", admin_config.into()),
        ("KUBECACHEDIR", cache.clone()),
        ("HELM_CACHE_HOME", cache),
    ];
    env.map(|(name, value)| (name.into(), value)).into()
}
