//! Kubernetes by kubeadm, on containerd.

mod config;
mod containerd;
mod images;
mod upkeep;

use std::net::SocketAddr;
use std::time::Duration;

use sealift_image::{Error, Result, Tree};
use sealift_transfer::Command;

pub(crate) use config::ARGUMENT_LISTS;

use super::{Distribution, Needs, Networks, NodeHost, Reset};
use crate::cluster::{Folders, Role};
use crate::layout::Layout;
use crate::observe::Facts;
use crate::preflight::Finding;
use crate::record::{Kubernetes, NodeIdentity, Receipt, Record};
use crate::services::{self, ServiceConfig};
use crate::setup::{Setup, fill};

const PROGRAMS: [&str; 7] =
    ["kubeadm", "kubelet", "kubectl", "containerd", "containerd-shim-runc-v2", "ctr", "runc"];
const NETWORK_PLUGINS: [&str; 3] = ["bridge", "host-local", "portmap"];
const MODULES: [&str; 2] = ["overlay", "br_netfilter"];
const RESOLV_CONF: &str = "/etc/sealift/resolv.conf";
const KUBEADM_DEADLINE: Duration = Duration::from_secs(20 * 60);

pub(crate) struct Kubeadm {
    record: Record,
    kubernetes: Kubernetes,
    layout: Layout,
}

impl Kubeadm {
    pub(crate) fn new(record: &Record, kubernetes: &Kubernetes) -> Self {
        Self { record: record.clone(), kubernetes: kubernetes.clone(), layout: record.layout() }
    }

    fn folders(&self) -> [&str; 3] {
        folders(&self.record.settings.folders)
    }

    fn has_own_etcd(&self) -> bool {
        self.given("ClusterConfiguration", "/etcd/external").is_null()
    }

    /// ctr takes a password only as an argument, where it would be seen.
    fn ctr_can_pull(&self) -> bool {
        self.record.settings.registry.as_ref().is_none_or(|site| site.login.is_none())
    }

    fn script(&self, text: &str) -> Command {
        Command::script(text).envs(self.admin_env())
    }

    /// Runs `kubeadm init` or `join` with `config`.
    fn kubeadm(&self, verb: &str, config: String) -> Result<Command> {
        let command = self.script(include_str!("run.sh")).arg(verb).stdin(config);
        let site = self.record.settings.registry.as_ref();
        let source = match site {
            Some(site) => format!(
                "{}; were the images pushed with `sealift push --container-images`?",
                site.location
            ),
            None => format!("port {} of a control-plane host", services::MIRROR_PORT),
        };

        let pause =
            if self.ctr_can_pull() { self.images()?.pause.qualified() } else { String::new() };
        Ok(command
            .env("PAUSE", pause)
            .env("SOURCE", source)
            .env("PARTS", self.kubernetes.parts.to_string())
            .timeout(KUBEADM_DEADLINE))
    }

    fn service_config(&self, host: NodeHost) -> Result<ServiceConfig> {
        let Networks { pods, services } = self.networks()?;
        Ok(ServiceConfig {
            root: self.layout.root.clone(),
            node: host.node.clone(),
            kubectl: self.layout.program("kubectl"),
            kubeconfig: "/etc/kubernetes/kubelet.conf".into(),
            api_port: self.api_port(),
            pod_networks: if self.kubernetes.own_network { pods } else { Vec::new() },
            service_networks: services,
        })
    }
}

/// Those of containerd, the kubelet and etcd.
fn folders(Folders { containerd, kubelet, etcd }: &Folders) -> [&str; 3] {
    [
        containerd.as_deref().unwrap_or("/var/lib/containerd"),
        kubelet.as_deref().unwrap_or("/var/lib/kubelet"),
        etcd.as_deref().unwrap_or("/var/lib/etcd"),
    ]
}

pub(super) fn reset(receipt: &Receipt, depth: Reset) -> Command {
    let depth = match depth {
        Reset::Pods => "pods",
        Reset::Node => "node",
        Reset::All => "all",
    };
    Command::script(concat!(include_str!("../../scripts/owning.sh"), include_str!("reset.sh")))
        .arg(depth)
        .args(folders(&receipt.folders))
        .args([receipt.layout().root, receipt.role.to_string()])
        .timeout(Duration::from_secs(600))
}

/// CoreDNS exits without a name server to forward to, and air-gapped hosts often have none.
fn lacks_nameserver(facts: &Facts) -> bool {
    facts.nameservers.iter().all(|address| address.is_loopback())
}

impl Distribution for Kubeadm {
    fn needs(&self, role: Role) -> Needs {
        let master = role == Role::Master;
        let [containerd, kubelet, etcd] = self.folders();
        let mut needs = Needs {
            programs: vec!["ip", "iptables", "mount", "umount", "losetup", "systemctl", "flock"],
            modules: MODULES.into(),
            ports: vec![10250, services::API_PROXY_PORT, services::MIRROR_PROXY_PORT],
            open_ports: vec![10250],
            units: vec![
                "containerd",
                "kubelet",
                services::NODE_UNIT,
                services::MIRROR_UNIT,
                "sealift-renew.timer",
                "sealift-snapshot.timer",
            ],
            folders: vec![containerd.into(), kubelet.into()],
            leftovers: vec![
                "/etc/kubernetes/*.conf".into(),
                "/etc/kubernetes/manifests/*.yaml".into(),
                "/var/lib/kubelet/config.yaml".into(),
                "/etc/cni/net.d/*.conf*".into(),
                "/run/containerd/containerd.sock".into(),
                format!("{kubelet}/pods"),
                format!("{containerd}/io.containerd.metadata.v1.bolt"),
            ],
            ..Needs::default()
        };
        if self.kubernetes.version.minor < 32 {
            needs.programs.push("conntrack");
        }
        if master {
            needs.ports.extend([self.api_port(), 10257, 10259, services::MIRROR_PORT]);
            needs.open_ports.extend([self.api_port(), services::MIRROR_PORT, 2379, 2380]);
            needs.cpus = if self.ignores("NumCPU") { 0 } else { 2 };
            needs.memory = if self.ignores("Mem") { 0 } else { 1700 << 20 };
        }
        needs.used_folders.extend(master.then(|| etcd.into()));
        if master && self.has_own_etcd() {
            needs.ports.extend([2379, 2380]);
            needs.folders.push(etcd.into());
            needs.leftovers.push(format!("{etcd}/member"));
        }
        let small = "/etc/kubernetes /var/lib/kubelet /etc/cni/net.d /var/lib/cni /var/log/pods \
                     /var/log/containers /run/containerd /usr/libexec/kubernetes";
        needs.used_folders.extend(small.split(' ').chain([containerd, kubelet]).map(Into::into));
        needs
    }

    fn check(&self, base: &Tree) -> Result<()> {
        let programs = PROGRAMS.iter().chain(self.has_own_etcd().then_some(&"etcdctl"));
        let plugins = NETWORK_PLUGINS.iter().filter(|_| self.kubernetes.own_network);
        let missing: Vec<String> = programs
            .map(|name| format!("bin/{name}"))
            .chain(plugins.chain(&["loopback"]).map(|name| format!("cni/{name}")))
            .filter(|path| {
                base.get(path).is_none() || base.file(path).is_some_and(|f| f.mode & 0o100 == 0)
            })
            .collect();
        if !missing.is_empty() {
            return Err(Error::input(format!(
                "the base image lacks the programs {}",
                missing.join(", ")
            ))
            .with_help("each must be in the image and executable; see examples/kubernetes"));
        }
        self.check_documents()?;
        self.networks()?;
        self.images().map(drop)
    }

    fn check_host(&self, host: NodeHost) -> Vec<Finding> {
        let mut findings = Vec::new();
        let version = &self.kubernetes.version;
        if version.minor >= 35 && !host.facts.has("cgroup2") && !self.allows_cgroup_v1() {
            findings.push(Finding::error(
                "cgroups",
                format!("it has cgroup v1, which Kubernetes {version} refuses"),
                "boot it with systemd.unified_cgroup_hierarchy=1, or set failCgroupV1: false \
                 in a KubeletConfiguration",
            ));
        }
        if host.facts.swap > 0 {
            let refused = self.given("KubeletConfiguration", "/failSwapOn") == true;
            let finding = if refused { Finding::error } else { Finding::warning };
            findings.push(finding(
                "swap",
                "swap is on; pods get none of it, but their Secrets may be written to it".into(),
                "run swapoff -a, and take swap out of /etc/fstab",
            ));
        }
        findings
    }

    fn networks(&self) -> Result<Networks> {
        Ok(Networks {
            pods: self.subnets("podSubnet", ["10.244.0.0/16", "fd00:10:244::/56"])?,
            services: self.subnets("serviceSubnet", ["10.96.0.0/16", "fd00:10:96::/112"])?,
        })
    }

    fn set_up(&self, host: NodeHost, setup: &mut Setup) -> Result<()> {
        let (rootfs, path) = (self.layout.rootfs(), self.layout.path());
        let [containerd, kubelet, etcd] = self.folders();
        let mounts = [&self.layout.root, containerd, kubelet].join(" ");
        let pause = self.images()?.pause.qualified();
        let values = [
            ("rootfs", rootfs.as_str()),
            ("path", &path),
            ("mounts", &mounts),
            ("containerd", containerd),
            ("kubelet", kubelet),
            ("etcd", etcd),
            ("pause", &pause),
            ("restrict_oom", if host.facts.lacks_oom_control { "true" } else { "false" }),
        ];
        let filled = |template| fill(template, &values);
        setup.unit_file("containerd", filled(include_str!("containerd.service")));
        setup.unit_file("kubelet", filled(include_str!("kubelet.service")));
        self.configure_containerd(filled(include_str!("containerd.toml")), setup)?;

        setup.file("/etc/modules-load.d/sealift.conf", MODULES.join("\n") + "\n", None);
        let mut sysctl = include_str!("sysctl.conf").to_owned();
        if self.networks()?.pods.iter().any(|network| network.addr().is_ipv6()) {
            sysctl += include_str!("sysctl-ipv6.conf");
        }
        setup.file("/etc/sysctl.d/99-sealift.conf", sysctl, None);
        if lacks_nameserver(host.facts) || host.facts.files.contains_key(RESOLV_CONF) {
            // Nothing answers there, so outside names fail at once.
            setup.file(RESOLV_CONF, format!("nameserver {}\n", host.node.ip), None);
        }
        if host.facts.runs("NetworkManager")
            || host.facts.files.keys().any(|p| p.contains("NetworkManager"))
        {
            let config =
                "[keyfile]\nunmanaged-devices+=interface-name:sealift0;interface-name:veth*\n";
            setup.file("/etc/NetworkManager/conf.d/sealift.conf", config.into(), None);
        }
        let serves_images = self.record.serves_images(host.spec.role);
        services::set_up(
            &self.service_config(host)?,
            serves_images,
            &self.kubernetes.mirror_keys,
            setup,
        )?;
        if host.spec.is_master() {
            self.set_up_timers(host, setup)?;
        }
        setup.units.push("containerd");
        setup.node_units.push("kubelet");
        Ok(())
    }

    fn install(&self, host: NodeHost, setup: &Setup, sealift: &str) -> Command {
        let masters = self.record.masters().filter_map(|master| master.node.as_ref());
        let masters: Vec<String> = masters.map(|node| node.ip.to_string()).collect();
        setup
            .command(host.facts, include_str!("prepare.sh"))
            .args([self.layout.root.as_str(), sealift, &host.spec.role.to_string()])
            .env("MODULES", MODULES.join(" "))
            .env("MASTERS", masters.join("\n"))
    }

    fn validate(&self, host: NodeHost) -> Result<Command> {
        let config = self.init_config(host, &[])?
            + &self.join_config(host, &config::Invitation::sample())?;
        Ok(self.script("kubeadm config validate --config /dev/stdin").stdin(config))
    }

    fn init(&self, host: NodeHost, all: &[&Facts]) -> Result<Command> {
        Ok(self
            .kubeadm("init", self.init_config(host, all)?)?
            .env("OBJECTS", include_str!("access.yaml")))
    }

    fn invite(&self, via: NodeHost, role: Role) -> Result<Command> {
        let command = self.script(include_str!("invite.sh")).arg(role.to_string());
        Ok(command.stdin(self.invite_config(via)?).timeout(Duration::from_secs(180)))
    }

    fn join(&self, host: NodeHost, invitation: &str) -> Result<Command> {
        self.kubeadm("join", self.join_config(host, &invitation.parse()?)?)
    }

    fn admin_env(&self) -> Vec<(String, String)> {
        let cache = format!("{}/state/cache", self.layout.root);
        let env = [
            ("PATH", self.layout.path()),
            ("KUBECONFIG", "/etc/kubernetes/admin.conf".into()),
            ("KUBECACHEDIR", cache.clone()),
            ("HELM_CACHE_HOME", cache),
        ];
        env.map(|(name, value)| (name.into(), value)).into()
    }

    fn api_url(&self, master: &NodeIdentity) -> String {
        match self.load_balancer() {
            Some(endpoint) => format!("https://{endpoint}"),
            None => self.own_api_url(master),
        }
    }

    fn own_api_url(&self, master: &NodeIdentity) -> String {
        format!("https://{}", SocketAddr::new(master.ip, self.api_port()))
    }

    fn etcdctl(&self) -> Option<Command> {
        let pki = "/etc/kubernetes/pki/etcd";
        self.has_own_etcd().then(|| {
            Command::new(self.layout.program("etcdctl")).args([
                "--endpoints=https://127.0.0.1:2379".into(),
                "--dial-timeout=2s".into(),
                format!("--cacert={pki}/ca.crt"),
                format!("--cert={pki}/healthcheck-client.crt"),
                format!("--key={pki}/healthcheck-client.key"),
            ])
        })
    }

    fn system_workloads(&self) -> Vec<&'static str> {
        vec!["daemonset/kube-proxy", "deployment/coredns"]
    }

    fn certificates(&self, role: Role) -> Vec<&'static str> {
        let kubelet = "/var/lib/kubelet/pki/kubelet-client-current.pem";
        match role {
            Role::Master => {
                vec![kubelet, "/etc/kubernetes/pki/*.crt", "/etc/kubernetes/pki/etcd/*.crt"]
            }
            Role::Node => vec![kubelet],
        }
    }
}
