//! Kubernetes by kubeadm, on containerd.

mod config;
mod containerd;
mod files;
mod images;
mod maintenance;
mod readdress;
mod runtime;
mod security;
mod selinux;
mod settings;

use std::collections::BTreeMap;
use std::net::SocketAddr;

use sealift_image::{Digest, Error, Reference, Result, Tree};
use sealift_transfer::Command;

use self::runtime::Runtime;
use super::common::{self, MODULES, NETWORK_PLUGINS};
use super::maintenance::Maintenance;
use super::{Distribution, Networks, NodeHost, Workloads};
use crate::agent::configure::NodeConfig;
use crate::agent::kubeadm::KubeadmAction;
use crate::agent::kubeadm::bootstrap::Bootstrap;
use crate::agent::kubeadm::certificates::RENEW_CONFIG;
use crate::agent::request::Request;
use crate::agent::services::{self, ServiceConfig};
use crate::host::config::HostConfig;
use crate::host::facts::{Facts, Requirements};
use crate::host::finding::Finding;
use crate::host::firewall::Clients;
use crate::host::profile::{Installer, Profile};
use crate::spec::host::Role;
use crate::spec::kubeadm::{API_NAME, lay_over};
use crate::state::hooks;
use crate::state::kubernetes::Kubernetes;
use crate::state::member::{Member, NodeIdentity};
use crate::state::record::Record;
use crate::template::fill::fill;

const PROGRAMS: [&str; 3] = ["kubeadm", "kubelet", "kubectl"];
const RUNTIME_PROGRAMS: [&str; 4] = ["containerd", "containerd-shim-runc-v2", "ctr", "runc"];
const LINKED: [&str; 7] = ["kubectl", "kubeadm", "ctr", "crictl", "helm", "etcdctl", "etcdutl"];

pub(crate) struct Kubeadm {
    record: Record,
    kubernetes: Kubernetes,
    profile: Profile,
    /// The Clusterfile's, over those of a base that has its own, with what its `spec` comes to.
    documents: BTreeMap<String, serde_json::Value>,
}

impl Kubeadm {
    pub(crate) fn new(record: &Record, kubernetes: &Kubernetes) -> Self {
        let mut documents =
            kubernetes.legacy_base.as_ref().map(|it| it.kubeadm.clone()).unwrap_or_default();
        for (kind, document) in &record.settings.kubeadm {
            lay_over(documents.entry(kind.clone()).or_default(), document);
        }
        security::add_to(&mut documents, record);
        Self {
            record: record.clone(),
            kubernetes: kubernetes.clone(),
            profile: Profile { installer: Installer::Kubeadm, paths: record.paths() },
            documents,
        }
    }

    fn folders(&self) -> [&str; 3] {
        self.record.settings.folders.or_usual()
    }

    fn has_own_etcd(&self) -> bool {
        self.given("ClusterConfiguration", "/etcd/external").is_null()
    }

    fn api_name(&self) -> Option<&str> {
        self.record.settings.api_name.as_deref().or(self
            .kubernetes
            .legacy_base
            .as_ref()
            .map(|_| API_NAME))
    }

    fn has_etcdctl(&self) -> bool {
        self.kubernetes.legacy_base.as_ref().is_none_or(|legacy_base| legacy_base.has_etcdctl)
    }

    fn check_cgroups(&self, host: NodeHost) -> Option<Finding> {
        let version = &self.kubernetes.version;
        (version.minor >= 35 && !host.facts.cgroup_v2 && !self.allows_cgroup_v1()).then(|| {
            Finding::error(
                "cgroups",
                format!("it has cgroup v1, which Kubernetes {version} refuses"),
                &format!(
                    "{}, or set failCgroupV1: false in a KubeletConfiguration",
                    host.facts
                        .system
                        .os
                        .remedy_by_kernel_argument("systemd.unified_cgroup_hierarchy=1")
                ),
            )
        })
    }

    fn request(&self, host: NodeHost, action: KubeadmAction) -> Request {
        Request::Kubeadm(host.settings(&self.profile), action)
    }

    fn bootstrap(&self, host: NodeHost, is_first: bool, config: String) -> Result<Request> {
        let source = match &self.record.settings.registry {
            Some(site) => format!(
                "{}; were the images pushed with `sealift push --container-images`?",
                site.location
            ),
            None => format!("port {} of a control-plane host", services::MIRROR_PORT),
        };
        let pause = self.ctr_can_pull(host.spec).then(|| self.images()).transpose()?;
        let probe = pause.map(|images| (images.pause.qualified(), source));
        let components = self.kubernetes.components.to_string();
        Ok(self.request(
            host,
            KubeadmAction::Bootstrap(Bootstrap { is_first, config, probe, components }),
        ))
    }

    fn service_config(&self, host: NodeHost) -> Result<ServiceConfig> {
        let Networks { pods, services, .. } = self.networks()?;
        // A control-plane host listens on these ports itself.
        let registry = self
            .kubernetes
            .legacy_base
            .as_ref()
            .filter(|_| self.record.settings.registry.is_none());
        let forwards = self
            .api_name()
            .map(|_| self.api_port())
            .into_iter()
            .chain(registry.map(|it| it.registry.port));
        Ok(ServiceConfig {
            forwards: forwards.filter(|_| !host.spec.is_master()).collect(),
            keeps_network_file: host.spec.adopted.is_some(),
            vxlan: self.record.pod_network.vxlan,
            mtu: self.record.settings.network.mtu,

            root: self.profile.paths.root.clone(),
            node: host.node.clone(),
            kubectl: self.profile.paths.program("kubectl"),
            kubeconfig: "/etc/kubernetes/kubelet.conf".into(),
            api_port: self.api_port(),
            proxies_api: true,
            certificate: "/etc/kubernetes/pki/apiserver.crt".into(),
            pod_networks: if self.kubernetes.own_network { pods } else { Vec::new() },
            service_networks: services,
        })
    }
}

/// One argument of a unit's command line.
fn unit_word(text: &str) -> String {
    serde_json::json!(text).to_string().replace('%', "%%").replace('$', "$$")
}

impl Distribution for Kubeadm {
    fn profile(&self) -> &Profile {
        &self.profile
    }

    fn requirements(&self, host: &Member) -> Requirements {
        let (master, runtime) = (host.is_master(), self.runtime(host));
        let [containerd, kubelet, etcd] = self.folders();
        // Until 1.32, kubeadm insists on iptables.
        let is_modern =
            self.kubernetes.version.minor >= 32 && !matches!(runtime, Runtime::Scripts(_));
        let filter = if is_modern { "nft|iptables" } else { "iptables" };
        let mut requirements = Requirements {
            programs: vec!["ip", filter, "mount", "umount", "losetup", "systemctl", "flock"],
            modules: MODULES.into(),
            ports: vec![10250, services::API_PROXY_PORT, services::MIRROR_PROXY_PORT],
            open_ports: vec![(10250, Clients::HostsAndPods)],
            has_overlay: !self.kubernetes.own_network,
            units: vec![
                "kubelet",
                services::NODE_UNIT,
                services::MIRROR_UNIT,
                "sealift-renew.timer",
                "sealift-snapshot.timer",
            ],
            conflicting_units: vec!["k3s", "rke2-server", "rke2-agent"],
            folders: vec![kubelet.into()],
            leftovers: vec![
                "/etc/kubernetes/*.conf".into(),
                "/etc/kubernetes/manifests/*.yaml".into(),
                "/var/lib/kubelet/config.yaml".into(),
                format!("{kubelet}/pods"),
            ],
            ..Requirements::default()
        };
        if runtime.is_own() {
            requirements.units.push("containerd");
            requirements.conflicting_units.extend(["docker", "crio"]);
            requirements.folders.push(containerd.into());
            requirements.leftovers.extend(
                ["/etc/cni/net.d/*.conf*", "/run/containerd/containerd.sock"].map(Into::into),
            );
            requirements.leftovers.push(format!("{containerd}/io.containerd.metadata.v1.bolt"));
        }
        if let Runtime::Scripts(legacy_base) = runtime {
            requirements.ports.push(legacy_base.registry.port);

            requirements.programs.push("bash");
            // Its uninstall script would take such a runtime away.
            requirements.conflicting_units.extend(["docker", "crio", "containerd"]);
        } else if self.kubernetes.version.minor < 32 {
            requirements.programs.push("conntrack");
        }
        if self.record.pod_network.vxlan {
            requirements.programs.push("bridge");
        }
        if master {
            requirements.ports.extend([self.api_port(), 10257, 10259, services::MIRROR_PORT]);
            let images = self
                .kubernetes
                .legacy_base
                .as_ref()
                .map_or(services::MIRROR_PORT, |it| it.registry.port);
            requirements.open_ports.push((self.api_port(), Clients::Anyone));
            requirements
                .open_ports
                .extend(self.record.serves_images(host.role).then_some((images, Clients::Hosts)));
            requirements.files = self.users_files();
            requirements.files.extend(self.etcd_files().map(|(_, path)| path.into()));
            requirements.cpus = if self.ignores("NumCPU") { 0 } else { 2 };
            requirements.memory = if self.ignores("Mem") { 0 } else { 1700 << 20 };
        }
        requirements.used_directories.extend(master.then(|| etcd.into()));
        if master && self.has_own_etcd() {
            requirements.ports.extend([2379, 2380]);
            requirements.open_ports.extend([2379, 2380].map(|port| (port, Clients::ControlPlane)));
            requirements.etcd_folder = Some(etcd.into());
            requirements.folders.push(etcd.into());
            requirements.leftovers.push(format!("{etcd}/member"));
        }
        let small =
            "/etc/kubernetes /var/lib/kubelet /var/lib/cni /var/log/pods /var/log/containers";
        requirements.used_directories.extend(small.split(' ').chain([kubelet]).map(Into::into));
        // What an adopted host has in those is the cluster's, and goes with it; an outside etcd is not.
        let is_outside_etcd = |folder: &String| folder == etcd && !self.has_own_etcd();
        requirements
            .used_directories
            .retain(|folder| host.adopted.is_none() || is_outside_etcd(folder));
        let shared = ["/etc/cni/net.d", "/run/containerd", "/usr/libexec/kubernetes", containerd];
        requirements.used_directories.extend(shared.map(Into::into));
        requirements
    }

    fn check(&self, base: &Tree) -> Result<()> {
        let runtime = self.usual_runtime();
        let by_scripts = matches!(runtime, Runtime::Scripts(_));
        if self.kubernetes.version.minor < 22 {
            return Err(Error::input(format!(
                "the image has Kubernetes {}, and sealift installs 1.22 and later",
                self.kubernetes.version
            )));
        }
        let programs = PROGRAMS.iter().chain(RUNTIME_PROGRAMS.iter().filter(|_| runtime.is_own()));
        let programs = programs.chain((self.has_own_etcd() && !by_scripts).then_some(&"etcdctl"));
        // Until 1.31, kubeadm speaks to the runtime through it. A host's own runtime may come with one.
        let by_crictl = self.kubernetes.version.minor < 31 && runtime.is_own();
        let programs = programs.chain(by_crictl.then_some(&"crictl"));
        let plugins = NETWORK_PLUGINS.iter().filter(|_| self.kubernetes.own_network);
        let plugins = plugins.chain((!by_scripts).then_some(&"loopback"));
        let paths =
            programs.map(|it| format!("bin/{it}")).chain(plugins.map(|it| format!("cni/{it}")));
        common::has_programs(base, paths, !by_scripts, "examples/kubernetes")?;
        if self.record.settings.rke2.is_some() {
            return Err(Error::input(
                "the file has an RKE2Configuration, and the image has kubeadm",
            ));
        }
        self.check_documents()?;
        self.check_security()?;
        self.networks()?;
        if by_scripts { Ok(()) } else { self.images().map(drop) }
    }

    fn check_host(&self, host: NodeHost) -> Vec<Finding> {
        let mut findings = self.check_running_host(host);
        findings.extend(self.check_etcd_files(host));
        if let Runtime::Hosts(socket) = self.runtime(host.spec)
            && !host.facts.sockets.iter().any(|found| {
                found.replace("/var/run/", "/run/") == socket.replace("/var/run/", "/run/")
            })
        {
            let may_come = hooks::may_prepare(&self.record, host.spec);
            let finding = if may_come { Finding::warning } else { Finding::error };
            let problem = format!("no container runtime listens on {socket}");
            let remedy = "start it, or have a hook install it; with no endpoint in the file, the image's containerd is used";
            findings.push(finding("runtime", problem, remedy));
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
        let domain = self.given("ClusterConfiguration", "/networking/dnsDomain").as_str();
        Ok(Networks {
            pods: self.subnets("podSubnet", ["10.244.0.0/16", "fd00:10:244::/56"])?,
            services: self.subnets("serviceSubnet", ["10.96.0.0/16", "fd00:10:96::/112"])?,
            dns_domain: domain.filter(|it| !it.is_empty()).unwrap_or("cluster.local").into(),
        })
    }

    fn fixed(&self) -> Vec<(&'static str, Vec<String>)> {
        self.fixed_settings()
    }

    fn set_up(&self, host: NodeHost, setup: &mut HostConfig) -> Result<()> {
        let (rootfs, path) = (self.profile.paths.rootfs(), self.profile.paths.path());
        let [containerd, kubelet, etcd] = self.folders();
        let mounts = [&self.profile.paths.root, containerd, kubelet].join(" ");
        let runtime = self.runtime(host.spec);
        let pause = if runtime.is_own() { self.images()?.pause.qualified() } else { String::new() };
        let flags = host.spec.adopted.iter().flat_map(|adopted| &adopted.kubelet_flags);
        let flags = flags.map(|flag| unit_word(flag)).collect::<Vec<_>>().join(" ");
        let values = [
            ("rootfs", rootfs.as_str()),
            ("path", &path),
            ("mounts", &mounts),
            ("containerd", containerd),
            ("kubelet", kubelet),
            ("etcd", etcd),
            ("pause", &pause),
            ("flags", &flags),
            ("runtime", if runtime.socket().contains("crio") { "crio" } else { "containerd" }),
            ("systemd", if self.cgroup_driver() == "systemd" { "true" } else { "false" }),
            ("restrict_oom", if host.facts.lacks_oom_control { "true" } else { "false" }),
        ];
        self.set_up_runtime(host, &values, setup)?;
        match (runtime, &host.spec.adopted) {
            (Runtime::Scripts(_), _) => setup.other_units.push("kubelet"),
            (_, Some(_)) => {
                let drop_in = fill(include_str!("adopted-kubelet.conf"), &values);
                setup.file(
                    "/etc/systemd/system/kubelet.service.d/99-sealift.conf",
                    drop_in,
                    Some("kubelet"),
                );
                setup.node_units.push("kubelet");
            }
            (_, None) => {
                setup.unit_file("kubelet", fill(include_str!("kubelet.service"), &values));
                setup.node_units.push("kubelet");
            }
        }
        setup.aliases.extend(self.api_name().map(|name| format!("127.0.0.1 {name}")));

        common::set_up(host, &self.networks()?, setup);
        let serves_images =
            self.record.serves_images(host.spec.role) && self.kubernetes.legacy_base.is_none();
        services::set_up(
            &self.service_config(host)?,
            serves_images,
            &self.kubernetes.mirror_keys,
            host.facts,
            setup,
        )?;
        self.add_patches(host, setup);
        if host.spec.is_master() {
            for (path, content) in self.files() {
                if setup.files.iter().any(|file| file.path == path) {
                    return Err(Error::input(format!(
                        "ControlPlaneFiles has {path}, which sealift writes itself"
                    )));
                }
                setup.secret(path, content.into(), None);
            }
            setup.secret(RENEW_CONFIG, self.token_config(host)?, None);
            common::set_up_timers(
                &self.profile,
                host,
                self.has_own_etcd() && self.has_etcdctl(),
                setup,
            );
        }
        Ok(())
    }

    fn node_config(&self, host: NodeHost, binary: String) -> NodeConfig {
        let runtime = self.runtime(host.spec);
        let linked = LINKED.iter().filter(|_| !matches!(runtime, Runtime::Scripts(_)));
        let linked = linked.map(|name| self.profile.paths.program(name));
        NodeConfig {
            spare_plugins: matches!(runtime, Runtime::Hosts(_)),
            ..common::node_config(&self.record, &self.profile, host, binary, linked)
        }
    }

    fn validate(&self, host: NodeHost) -> Result<Option<Request>> {
        let config =
            self.init_config(host, &[])? + &self.join_config(host, &config::JoinToken::sample())?;
        let can = self.kubernetes.version.minor >= 27;
        Ok(can.then(|| self.request(host, KubeadmAction::CheckConfig { config })))
    }

    fn preload_images(&self, host: &Member) -> Option<(Digest, Request)> {
        self.preload_request(host)
    }

    fn prefetch(&self, host: NodeHost) -> Result<Option<Request>> {
        if !self.runtime(host.spec).is_own() || !self.ctr_can_pull(host.spec) {
            return Ok(None);
        }
        let all = self.images()?;
        // In the order in which they are needed.
        let control_plane =
            all.etcd.iter().chain(&all.control_plane).filter(|_| host.spec.is_master());
        let images = control_plane
            .chain([&all.proxy])
            .chain(&all.coredns)
            .map(Reference::qualified)
            .collect();
        Ok(Some(self.request(host, KubeadmAction::Prefetch { images })))
    }

    fn adopt(&self, via: NodeHost) -> Result<Request> {
        Ok(self.request(via, KubeadmAction::Adopt { config: self.current_config(via, &[])? }))
    }

    fn init(&self, host: NodeHost, all: &[&Facts]) -> Result<Request> {
        self.bootstrap(host, true, self.init_config(host, all)?)
    }

    fn join_token(&self, via: NodeHost, role: Role) -> Result<Request> {
        Ok(self
            .request(via, KubeadmAction::CreateJoinToken { config: self.token_config(via)?, role }))
    }

    fn join(&self, host: NodeHost, token: &str) -> Result<Request> {
        self.bootstrap(host, false, self.join_config(host, &token.parse()?)?)
    }

    fn etcdctl(&self) -> Option<Command> {
        let etcdctl = match self.has_etcdctl() {
            true => Command::new(self.profile.paths.program("etcdctl")),
            false => Command::script(include_str!("etcdctl.sh")).envs(self.profile.admin_env()),
        };
        let services = self.networks().ok().and_then(|it| it.services.first().copied());
        self.has_own_etcd()
            .then(|| etcdctl.named("etcdctl").args(self.profile.etcd_flags(services.as_ref())))
    }

    fn api_url(&self, master: &NodeIdentity) -> String {
        match self.load_balancer() {
            Some(endpoint) => format!("https://{endpoint}"),
            None => self.own_api_url(master),
        }
    }

    fn vip_url(&self) -> Option<String> {
        self.record
            .settings
            .api_vip
            .map(|ip| format!("https://{}", SocketAddr::new(ip, self.api_port())))
    }

    fn api_socket(&self, master: &NodeIdentity) -> SocketAddr {
        SocketAddr::new(master.ip, self.api_port())
    }

    fn system_workloads(&self) -> Workloads {
        Workloads { names: vec!["daemonset/kube-proxy", "deployment/coredns"], come_later: false }
    }
}
