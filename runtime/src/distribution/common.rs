//! What a Node needs whichever distribution runs it.

use sealift_image::{Error, Result, Tree};

use super::{Networks, NodeHost};
use crate::agent::configure::{NETWORK_MANAGER_FILE, NETWORKD_FILE, NodeConfig, SYSCTL_FILE};
use crate::agent::services::renewal::RENEW_SCRIPT;
use crate::agent::services::vxlan;
use crate::host::config::HostConfig;
use crate::host::facts::Facts;
use crate::host::profile::Profile;
use crate::host::sandbox::Sandbox;
use crate::host::system::INOTIFY_LIMITS;
use crate::state::record::Record;
use crate::template::fill::fill;

pub(super) const MODULES: [&str; 2] = ["overlay", "br_netfilter"];
/// Those that sealift's own pod network takes.
pub(super) const NETWORK_PLUGINS: [&str; 3] = ["bridge", "host-local", "portmap"];
pub(super) const RESOLV_CONF: &str = "/etc/sealift/resolv.conf";
/// sealift's own, and those of Calico, Flannel, Cilium and kube-proxy.
const POD_INTERFACES: [&str; 12] = [
    "sealift0",
    "veth*",
    "cni0",
    "cali*",
    "tunl*",
    "vxlan*.calico",
    "wireguard.cali",
    "flannel*",
    "cilium_*",
    "lxc????????????",
    "kube-ipvs0",
    vxlan::INTERFACE,
];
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
    Err(Error::input(format!("the base image lacks the binaries {}", missing.join(", ")))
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
    setup.file(SYSCTL_FILE, sysctl, None);
    if has_own_resolv_conf(host.facts) {
        // Nothing answers there, so outside names fail at once.
        setup.file(RESOLV_CONF, format!("nameserver {}\n", host.node.ip), None);
    }
    raise_inotify_limits(host.facts, setup);
    keep_network_services_off(host.facts, setup);
}

/// Each in a file of its own that is read early, so that no higher limit of the user's is lowered.
fn raise_inotify_limits(facts: &Facts, setup: &mut HostConfig) {
    for (name, least) in INOTIFY_LIMITS {
        let path = format!("/etc/sysctl.d/10-sealift-{name}.conf");
        let is_low = facts.system.low_inotify_limits().any(|(low, ..)| low == name);
        if facts.system.can_raise_inotify
            && ((is_low && !facts.joined) || facts.files.contains_key(&path))
        {
            setup.file(
                &path,
                format!("# Written by sealift.\nfs.inotify.{name} = {least}\n"),
                None,
            );
        }
    }
}

/// They would take over the pods' interfaces, and remove routes that they did not make.
fn keep_network_services_off(facts: &Facts, setup: &mut HostConfig) {
    let is_there = |unit, file| facts.runs(unit) || facts.files.contains_key(file);
    if is_there("NetworkManager", NETWORK_MANAGER_FILE) {
        let config = |names: &[&str]| {
            format!(
                "[keyfile]\nunmanaged-devices+=interface-name:{}\n",
                names.join(";interface-name:")
            )
        };
        setup.file(NETWORK_MANAGER_FILE, config(&POD_INTERFACES), None);
        setup.earlier(NETWORK_MANAGER_FILE, Some((&config(&POD_INTERFACES[..2]), 0o644)));
    }
    if is_there("systemd-networkd", NETWORKD_FILE) {
        let links = format!(
            "# Written by sealift.\n[Match]\nName={}\n\n[Link]\nUnmanaged=yes\n",
            POD_INTERFACES.join(" ")
        );
        let routes = "[Network]\nManageForeignRoutes=no\nManageForeignRoutingPolicyRules=no\n";
        for (path, content) in
            [(NETWORKD_FILE, links), ("/etc/systemd/networkd.conf.d/sealift.conf", routes.into())]
        {
            setup.file(path, content, None);
            setup.earlier(path, None);
        }
    }
}

/// Timers, since nobody may visit for a year.
pub(super) fn set_up_timers(
    profile: &Profile,
    host: NodeHost,
    takes_snapshots: bool,
    setup: &mut HostConfig,
) {
    let (paths, kubelet) = (&profile.paths, profile.kubelet(host.spec.role));
    let script =
        |job| fill(include_str!("timer-job.sh"), &[("sealift", &paths.sealift()), ("job", job)]);
    setup.secret(RENEW_SCRIPT, script("renew"), None);
    let renew = format!("{} agent serve renew", paths.sealift());
    // Also soon after a boot, for a host that was off for long.
    let mut timers =
        vec![("sealift-renew.timer", "renew certificates", renew, "OnBootSec=1min", "20min")];
    if takes_snapshots {
        setup.secret(SNAPSHOT_SCRIPT, script("snapshot"), None);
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
    // Renewing rewrites files in /etc and /var, and restarts what reads them.
    let sandbox = Sandbox {
        capabilities: "CAP_CHOWN CAP_DAC_OVERRIDE CAP_DAC_READ_SEARCH CAP_FOWNER CAP_KILL CAP_SYS_PTRACE",
        protect_system: "true",
        writable: &[&paths.root],
    };
    let sandbox = sandbox.lines(host.facts);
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
        let service = |sandbox: &str| {
            fill(include_str!("timer.service"), &[&values[..], &[("sandbox", sandbox)]].concat())
        };
        let path = path.replace(".timer", ".service");
        setup.file(&path, service(&sandbox), None);
        setup.earlier(&path, Some((&service(""), 0o644)));
        setup.units.push(timer);
    }
}

/// `binaries` are the paths of those that get a symlink in `/usr/local/bin`.
pub(super) fn node_config(
    record: &Record,
    profile: &Profile,
    host: NodeHost,
    binary: String,
    binaries: impl Iterator<Item = String>,
) -> NodeConfig {
    let symlinks = binaries.map(|target| {
        let path = format!("/usr/local/bin/{}", target.rsplit('/').next().unwrap_or_default());
        (target, path)
    });
    let kubeconfig = (profile.admin_kubeconfig().into(), "/root/.kube/config".into());
    NodeConfig {
        binary,
        symlinks: symlinks.chain(host.spec.is_master().then_some(kubeconfig)).collect(),
        masters: record.masters().filter_map(|master| Some(master.node.as_ref()?.ip)).collect(),
        modules: MODULES.map(String::from).into(),
        static_pods: profile.kubelet(host.spec.role).static_pods.into(),
        spare_plugins: false,
    }
}
