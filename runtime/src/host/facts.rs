//! What one host is like.

use std::collections::{BTreeMap, BTreeSet};
use std::net::IpAddr;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use ipnet::IpNet;
use sealift_image::{Digest, Result};
use sealift_transfer::Command;
use semver::Version;

use super::firewall::Clients;
use super::system::SystemFacts;
use crate::kube::static_pod::StaticPod;
use crate::kube::version::minor;
use crate::release::render::ObservedRender;
use crate::shell::Host;
use crate::state::clock::now;
use crate::state::components::ComponentDigests;
use crate::state::paths::{BASE_RELEASE, Paths, RESERVED, is_symlink_path};

/// Services of the host's own that bear on a cluster.
const OTHER_UNITS: &str = "firewalld NetworkManager systemd-networkd fapolicyd chrony chronyd systemd-timesyncd containerd docker crio kubelet k3s k3s-agent rke2-server rke2-agent";
/// The capability that lowering an OOM score takes.
const CAP_SYS_RESOURCE: u64 = 1 << 24;

#[derive(Debug, Clone, Default)]
pub(crate) struct Facts {
    pub(crate) hostname: String,
    pub(crate) kernel: String,
    /// Seconds by which its clock is ahead of the operator's.
    pub(crate) clock_ahead: i64,
    pub(crate) cpus: u64,
    pub(crate) memory: u64,
    pub(crate) swap: u64,
    pub(crate) lacks_oom_control: bool,
    /// Whether the connection tracking table belongs to another network namespace.
    pub(crate) foreign_conntrack: bool,
    pub(crate) cgroup_v2: bool,
    pub(crate) systemd: bool,
    pub(crate) system: SystemFacts,
    /// Whether it has the list that is written just before its receipt.
    pub(crate) was_claimed: bool,
    /// Whether it finished starting or joining the cluster.
    pub(crate) joined: bool,
    /// Whether a `delete` has stopped its Node.
    pub(crate) stopped: bool,
    /// Whether a `delete` has begun on its files.
    pub(crate) wiping: bool,
    /// Whether files have changed, and their units are yet to be restarted.
    pub(crate) config_pending: bool,
    /// Whether it holds the backup that an upgrade makes first and removes last.
    pub(crate) mid_upgrade: bool,
    pub(crate) has_rootfs: bool,
    /// Whether anything was delivered to it.
    pub(crate) has_releases: bool,
    /// The current release of each slot.
    pub(crate) releases: BTreeMap<String, Digest>,
    /// Also those that a killed command has left half made or half removed.
    pub(crate) import_slots: BTreeSet<String>,
    /// The components that it last passed as healthy with, once it has joined. Only a hint.
    pub(crate) marked: Option<ComponentDigests>,
    /// The components that it has begun to take since then.
    pub(crate) targets: Vec<ComponentDigests>,
    /// Those of kubeadm's control plane that can be read, by the pod's name.
    pub(crate) manifests: BTreeMap<String, StaticPod>,
    /// The manifest in the backup of an unfinished upgrade.
    pub(crate) earlier_etcd: Option<StaticPod>,
    /// Of [`Requirements::files`].
    pub(crate) missing_files: Vec<String>,
    pub(crate) snapshots: Vec<String>,
    /// The images' static pods and services.
    pub(crate) workloads: BTreeMap<String, ObservedWorkload>,
    /// Files that sealift wrote, as they are now.
    pub(crate) files: BTreeMap<String, Digest>,
    /// The mode and the owner of those, of the workloads' files, and of the record.
    pub(crate) modes: BTreeMap<String, (u32, u32)>,
    /// By slot.
    pub(crate) rendered: BTreeMap<String, ObservedRender>,
    /// Names the images that were last put into a runtime or registry that is not sealift's.
    pub(crate) preloaded: Option<Digest>,
    /// containerd's files about registries, whoever wrote them.
    pub(crate) hosts_files: Vec<String>,
    pub(crate) aliases: Vec<String>,
    pub(crate) space: BTreeMap<String, Space>,
    /// The options that the cluster's folder is mounted with.
    pub(crate) mount_options: Vec<String>,
    pub(crate) missing_programs: Vec<String>,
    pub(crate) missing_modules: Vec<String>,
    pub(crate) leftovers: Vec<String>,
    /// Paths that sealift needs in a cluster's directory that it has not set up.
    pub(crate) occupied: Vec<String>,
    /// Each with its interface.
    pub(crate) addresses: Vec<(String, IpNet)>,
    /// The interfaces that default routes leave by.
    pub(crate) gateways: Vec<String>,
    pub(crate) ports: BTreeSet<u16>,
    pub(crate) sockets: Vec<String>,
    pub(crate) nameservers: Vec<IpAddr>,
    pub(crate) controllers: Vec<String>,
    /// The unit that runs its kubelet, or would.
    pub(crate) kubelet_unit: Option<&'static str>,
    /// The units that exist, without `.service`.
    pub(crate) units: BTreeMap<String, Unit>,
}

#[derive(Debug, Clone, Copy, Default)]
pub(crate) struct Space {
    pub(crate) size: u64,
    pub(crate) free: u64,
}

#[derive(Debug, Clone, Copy, Default)]
pub(crate) struct Unit {
    pub(crate) active: bool,
    pub(crate) enabled: bool,
}

impl Facts {
    pub(crate) async fn gather(
        host: &Host,
        paths: &Paths,
        requirements: &Requirements,
    ) -> Result<Self> {
        let is_node = !requirements.modules.is_empty();
        let command = Command::script(include_str!("facts.sh"))
            .named("gathering facts")
            .arg(&paths.root)
            .env("FOLDERS", format!("{} {}", paths.root, requirements.folders.join(" ")))
            .envs([("BASE_RELEASE", BASE_RELEASE), ("RESERVED", &RESERVED.join(" "))])
            .env("NODE", if is_node { "yes" } else { "" })
            .env("FILES", requirements.files.join("\n"))
            .env("PROGRAMS", requirements.programs.join(" "))
            .env("MODULES", requirements.modules.join(" "))
            .env("LEFTOVERS", requirements.leftovers.join(" "))
            .env("UNITS", format!("{OTHER_UNITS} {}", requirements.units.join(" ")));
        let general = async {
            let asked = now();
            let text = host.run(command).await?.text();
            Ok(Self::parse(&text, asked, now()))
        };
        let system = SystemFacts::gather(host, paths, is_node, requirements.etcd_folder.as_deref());
        let (general, system) = tokio::try_join!(general, system)?;
        Ok(Self { system, ..general })
    }

    fn parse(text: &str, asked: i64, answered: i64) -> Self {
        let mut facts = Self::default();
        for (key, value) in text.lines().filter_map(|line| line.split_once(' ')) {
            // A line that does not parse is another program's noise, and teaches nothing.
            let _ = facts.learn(key, value.trim(), (asked, answered));
        }
        facts
    }

    fn learn(&mut self, key: &str, value: &str, (asked, answered): (i64, i64)) -> Option<()> {
        let words: Vec<&str> = value.split_whitespace().collect();
        let kibibytes = |at: usize| words.get(at)?.parse::<u64>().ok()?.checked_mul(1024);
        match (key, &words[..]) {
            ("hostname", _) => self.hostname = value.into(),
            ("kernel", _) => self.kernel = value.into(),
            ("time", _) => {
                let time: i64 = value.parse().ok()?;
                self.clock_ahead = time.saturating_sub(time.clamp(asked, answered.max(asked)));
            }
            ("cpus", _) => self.cpus = value.parse().ok()?,
            ("memory", _) => self.memory = kibibytes(0)?,
            ("swap", _) => self.swap = kibibytes(0)?,
            ("capabilities", _) => {
                self.lacks_oom_control =
                    u64::from_str_radix(value, 16).ok()? & CAP_SYS_RESOURCE == 0;
            }
            ("is", ["foreign-conntrack"]) => self.foreign_conntrack = true,
            ("is", ["cgroup2"]) => self.cgroup_v2 = true,
            ("is", ["systemd"]) => self.systemd = true,

            ("is", ["found"]) => self.was_claimed = true,

            ("is", ["joined"]) => self.joined = true,
            ("is", ["stopped"]) => self.stopped = true,
            ("is", ["wiping"]) => self.wiping = true,
            ("is", ["restart"]) => self.config_pending = true,
            ("is", ["undo"]) => self.mid_upgrade = true,
            ("is", ["rootfs"]) => self.has_rootfs = true,
            ("is", ["delivered"]) => self.has_releases = true,

            ("release", [slot, hex]) => {
                self.releases.extend([((*slot).into(), Digest::from_hex(hex).ok()?)])
            }
            ("mode", [mode, uid, path]) => {
                self.modes.insert(
                    (*path).into(),
                    (u32::from_str_radix(mode, 8).ok()?, uid.parse().ok()?),
                );
            }
            ("file", [hex, path]) if !is_symlink_path(path.as_ref()) => {
                self.files.extend([((*path).into(), Digest::from_hex(hex).ok()?)])
            }
            ("running", _) => self.marked = ComponentDigests::from_words(&words),
            ("target", _) => self.targets.push(
                ComponentDigests::from_words(&words).unwrap_or_else(ComponentDigests::unknown),
            ),
            ("manifest", [name, encoded]) => {
                let pod = StaticPod::parse(&STANDARD.decode(encoded).ok()?)?;
                match *name {
                    "earlier-etcd" => self.earlier_etcd = Some(pod),
                    _ => self.manifests.extend([((*name).into(), pod)]),
                }
            }
            ("nofile", _) => self.missing_files.push(value.into()),
            ("import", _) => self.import_slots.extend([value.into()]),
            ("snapshot", _) => self.snapshots.push(value.into()),
            ("part", [name, inputs, file, activity]) => {
                let [inputs, file] = [inputs, file].map(|hex| Digest::from_hex(hex).ok());
                self.workloads.insert(
                    (*name).into(),
                    ObservedWorkload { inputs, file, stopped: *activity == "stopped" },
                );
            }
            ("rendered", [slot, hex]) => {
                self.rendered.entry((*slot).into()).or_default().inputs = Digest::from_hex(hex).ok()
            }
            ("rendered-mode", [slot, mode]) => {
                self.rendered.entry((*slot).into()).or_default().is_writable |=
                    u32::from_str_radix(mode, 8).ok()? & 0o002 != 0;
            }
            ("rendered-path", [slot, ..]) => {
                let path = value.split_once(' ')?.1.parse().ok()?;
                self.rendered.entry((*slot).into()).or_default().paths.push(path);
            }
            ("stocked", _) => self.preloaded = Digest::from_hex(value).ok(),
            ("socket", _) => self.sockets.push(value.into()),
            ("hosts-file", _) => self.hosts_files.push(value.into()),
            ("alias", _) => self.aliases.push(value.into()),
            ("space", [folder, ..]) => {
                self.space
                    .insert((*folder).into(), Space { size: kibibytes(1)?, free: kibibytes(2)? });
            }
            // Of several mounts in one place, the last hides the others.
            ("mounted", [_, _, _, options, ..]) => {
                self.mount_options = options.split(',').map(Into::into).collect()
            }
            ("missing", _) => self.missing_programs.push(value.into()),
            ("nomodule", _) => self.missing_modules.push(value.into()),
            ("occupied", _) => self.occupied.push(value.into()),
            ("leftover", _) => self.leftovers.push(value.into()),
            ("address", [interface, address]) => {
                let network =
                    address.parse().or_else(|_| address.parse::<IpAddr>().map(IpNet::from));
                self.addresses.push(((*interface).into(), network.ok()?));
            }
            ("gateway", _) => self.gateways.push(value.into()),
            ("port", _) => self.ports.extend([u16::from_str_radix(value, 16).ok()?]),
            ("nameserver", [address, ..]) => self.nameservers.push(address.parse().ok()?),
            ("controller", _) => self.controllers.push(value.into()),
            ("unit", _) if words.contains(&"LoadState=loaded") => {
                let name =
                    words.iter().find_map(|w| w.strip_prefix("Id="))?.trim_end_matches(".service");
                let active = words.contains(&"ActiveState=active");
                let enabled = words.contains(&"UnitFileState=enabled");
                self.units.insert(name.into(), Unit { active, enabled });
            }
            _ => {}
        }
        Some(())
    }

    /// By the image in the manifest of one of the control plane's pods.
    pub(crate) fn version_of(&self, pod: &str) -> Option<Version> {
        self.manifests.get(pod)?.version()
    }

    /// Whether an unfinished upgrade has given it an etcd of a new minor version, which may
    /// have rewritten its data.
    pub(crate) fn has_crossed_etcd(&self) -> bool {
        let versions =
            self.earlier_etcd.as_ref().and_then(StaticPod::version).zip(self.version_of("etcd"));
        versions.is_some_and(|(earlier, now)| minor(&earlier) < minor(&now))
    }

    /// Whether the file at `path` is root's, with this mode.
    pub(crate) fn is_roots(&self, path: &str, mode: u32) -> bool {
        self.modes.get(path) == Some(&(mode, 0))
    }

    pub(crate) fn runs(&self, unit: &str) -> bool {
        self.units.get(unit).is_some_and(|unit| unit.active)
    }

    pub(crate) fn runs_kubelet(&self) -> bool {
        self.kubelet_unit.is_some_and(|unit| self.runs(unit))
    }

    pub(crate) fn has_address(&self, ip: IpAddr) -> bool {
        self.addresses.iter().any(|(_, network)| network.addr() == ip)
    }

    pub(crate) fn is_on_link(&self, ip: IpAddr) -> bool {
        self.addresses.iter().any(|(_, network)| network.contains(&ip))
    }

    /// The interface whose subnet has `ip`, whether or not the host has that address itself.
    pub(crate) fn interface_to(&self, ip: IpAddr) -> Option<&str> {
        let found = self.own_addresses().find(|(_, it)| it.contains(&ip) && it.addr() != ip);
        found.map(|(name, _)| name.as_str())
    }

    /// Its addresses, less those of bridges and tunnels that container software makes.
    pub(crate) fn own_addresses(&self) -> impl Iterator<Item = &(String, IpNet)> {
        const VIRTUAL: [&str; 10] = [
            "sealift", "docker", "cni", "flannel", "cali", "cilium", "tunl", "vxlan.", "kube-",
            "virbr",
        ];
        self.addresses
            .iter()
            .filter(|(name, _)| !VIRTUAL.iter().any(|start| name.starts_with(start)))
    }
}

/// What to look for on a host before it is used.
#[derive(Debug, Clone, Default)]
pub(crate) struct Requirements {
    /// Of `a|b`, either will do.
    pub(crate) programs: Vec<&'static str>,
    pub(crate) modules: Vec<&'static str>,
    /// Those that it listens on, and those of them that others must reach.
    pub(crate) ports: Vec<u16>,
    pub(crate) open_ports: Vec<(u16, Clients)>,
    /// Whether an application connects the pods, and not sealift.
    pub(crate) has_overlay: bool,
    /// Where its etcd member keeps its data.
    pub(crate) etcd_folder: Option<String>,
    /// The units that it installs.
    pub(crate) units: Vec<&'static str>,
    /// Units of others that must not be running.
    pub(crate) conflicting_units: Vec<&'static str>,
    /// Where its large data goes.
    pub(crate) folders: Vec<String>,
    /// Every folder that it writes in, and empties when the host leaves.
    pub(crate) used_directories: Vec<String>,
    /// The user's files that its settings name.
    pub(crate) files: Vec<String>,
    /// Patterns of paths that show an earlier install.
    pub(crate) leftovers: Vec<String>,
    pub(crate) cpus: u64,
    pub(crate) memory: u64,
}

/// One of them, as a host has it.
#[derive(Debug, Clone, Default)]
pub(crate) struct ObservedWorkload {
    pub(crate) inputs: Option<Digest>,
    pub(crate) file: Option<Digest>,
    pub(crate) stopped: bool,
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_script_reads_this_machine() {
        let listener = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
        let output = std::process::Command::new("sh")
            .args(["-euc", include_str!("facts.sh"), "facts", "/nonexistent/cluster"])
            .envs([("FOLDERS", "/nonexistent/cluster"), ("PROGRAMS", "sh no-such-program")])
            .envs([
                ("BASE_RELEASE", BASE_RELEASE),
                ("RESERVED", ""),
                ("FILES", "/proc\n/no such file"),
            ])
            .envs([("MODULES", ""), ("LEFTOVERS", "/proc /nonexistent"), ("UNITS", "cron")])
            .env("NODE", "yes")
            .output()
            .unwrap();
        assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
        let facts = Facts::parse(&String::from_utf8_lossy(&output.stdout), now() - 30, now());
        assert_eq!(
            (facts.missing_programs, facts.leftovers),
            (vec!["no-such-program".into()], vec!["/proc".into()])
        );
        assert!(facts.ports.contains(&listener.local_addr().unwrap().port()));
        assert!(facts.mount_options.iter().any(|it| it == "rw" || it == "ro"));
        let read = |name| std::fs::read_to_string(format!("/proc/sys/kernel/{name}")).unwrap();
        assert_eq!(
            [&facts.hostname, &facts.kernel],
            [read("hostname").trim(), read("osrelease").trim()]
        );
        assert!(facts.memory > 0 && facts.cpus > 0 && facts.space["/nonexistent/cluster"].size > 0);
        assert_eq!((facts.clock_ahead, facts.missing_files), (0, vec!["/no such file".into()]));
    }
}
