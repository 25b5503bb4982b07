//! Kubernetes by RKE2, from its release's air-gap artifacts.
//!
//! One program runs containerd, the kubelet and the control plane, and takes them out of the
//! image archives in `images/`. So all of it is set up, started and replaced as one unit.

mod config;
mod maintenance;

use std::net::SocketAddr;

use sealift_image::{Digest, Error, Result, Tree};
use sealift_transfer::Command;

use super::common::{self, MODULES, NETWORK_PLUGINS};
use super::{Distribution, Networks, NodeHost, Workloads};
use crate::agent::configure::NodeConfig;
use crate::agent::request::Request;
use crate::agent::rke2::Rke2Action;
use crate::agent::services::{self, ServiceConfig};
use crate::host::config::HostConfig;
use crate::host::facts::{Facts, Requirements};
use crate::host::finding::Finding;
use crate::host::firewall::Clients;
use crate::host::profile::{Installer, Profile, RKE2_DATA};
use crate::spec::cluster::Folders;
use crate::spec::host::Role;
use crate::spec::rke2::Rke2Settings;
use crate::state::kubernetes::Kubernetes;
use crate::state::member::{Member, NodeIdentity};
use crate::state::record::Record;
use crate::template::fill::fill;

const API_PORT: u16 = 6443;
/// Where servers let other hosts join.
const JOIN_PORT: u16 = 9345;
/// From this minor version on, ingress-nginx's images are in an archive of their own.
const TRAEFIK_BY_DEFAULT: u64 = 36;

pub(crate) struct Rke2 {
    record: Record,
    kubernetes: Kubernetes,
    profile: Profile,
    settings: Rke2Settings,
}

impl Rke2 {
    pub(crate) fn new(record: &Record, kubernetes: &Kubernetes) -> Self {
        Self {
            record: record.clone(),
            kubernetes: kubernetes.clone(),
            profile: Profile { installer: Installer::Rke2, paths: record.paths() },
            settings: record.settings.rke2.clone().unwrap_or_default(),
        }
    }

    fn request(&self, host: NodeHost, action: Rke2Action) -> Request {
        Request::Rke2(host.settings(&self.profile), action)
    }

    /// `entry` is the part of the configuration that lets the host in.
    fn bootstrap(&self, host: NodeHost, is_first: bool, entry: String) -> Request {
        let components = self.kubernetes.components.to_string();
        self.request(host, Rke2Action::Bootstrap { is_first, entry, components })
    }

    /// A cluster that began with it keeps it, unless its settings name another controller.
    fn check_ingress_nginx(&self, base: &Tree) -> Result<()> {
        let had_it =
            self.kubernetes.first_version.as_ref().is_some_and(|it| it.minor < TRAEFIK_BY_DEFAULT);
        let controllers = self.listed(Role::Master, "ingress-controller");
        let runs_it = (controllers.iter().any(|it| it == "ingress-nginx")
            || (had_it && controllers.is_empty()))
            && !self.listed(Role::Master, "disable").iter().any(|it| it == "rke2-ingress-nginx");
        let has_images =
            base.below("images").any(|(path, _)| path.to_string().contains("ingress-nginx"));
        if runs_it && !has_images && self.kubernetes.version.minor >= TRAEFIK_BY_DEFAULT {
            let problem = "the cluster runs ingress-nginx, and the base image lacks the archive of its images";
            let remedy = "build the base with --build-arg INGRESS=nginx, or set ingress-controller to traefik";
            return Err(Error::input(problem).with_help(remedy));
        }
        Ok(())
    }

    fn service_config(&self, host: NodeHost) -> Result<ServiceConfig> {
        let Networks { pods, services, .. } = self.networks()?;
        Ok(ServiceConfig {
            root: self.profile.paths.root.clone(),
            node: host.node.clone(),
            kubectl: format!("{RKE2_DATA}/bin/kubectl"),
            kubeconfig: format!("{RKE2_DATA}/agent/kubelet.kubeconfig"),
            api_port: API_PORT,
            proxies_api: false,
            // The kubelet's is signed anew at each start, and a server's own are not.
            certificate: match host.spec.role {
                Role::Master => format!("{RKE2_DATA}/server/tls/client-admin.crt"),
                Role::Node => format!("{RKE2_DATA}/agent/client-kubelet.crt"),
            },
            pod_networks: if self.has_own_network() { pods } else { Vec::new() },
            service_networks: services,
            // So an agent names no one server, and finds those that a restore brings.
            forwards: Vec::from_iter((!host.spec.is_master()).then_some(JOIN_PORT)),
            keeps_network_file: false,
            vxlan: self.record.pod_network.vxlan,
            mtu: self.record.settings.network.mtu,
        })
    }
}

impl Distribution for Rke2 {
    fn profile(&self) -> &Profile {
        &self.profile
    }

    fn requirements(&self, host: &Member) -> Requirements {
        let used = "/etc/rancher/rke2 /etc/rancher/node /etc/cni/net.d /opt/cni/bin /var/lib/kubelet /var/lib/cni \
                    /var/log/pods /var/log/containers /run/k3s /run/containerd /run/flannel /run/calico /var/lib/calico";
        let mut requirements = Requirements {
            programs: vec!["ip", "iptables", "mount", "umount", "systemctl", "flock"],
            modules: MODULES.into(),
            ports: vec![10250, API_PORT, JOIN_PORT, services::MIRROR_PROXY_PORT],
            open_ports: vec![(10250, Clients::HostsAndPods)],
            has_overlay: !self.has_own_network(),
            units: vec![
                "rke2-server",
                "rke2-agent",
                services::NODE_UNIT,
                services::MIRROR_UNIT,
                "sealift-renew.timer",
                "sealift-snapshot.timer",
            ],
            conflicting_units: vec!["kubelet", "k3s", "k3s-agent"],
            folders: vec![RKE2_DATA.into(), "/var/lib/kubelet".into()],
            used_directories: used.split_whitespace().chain([RKE2_DATA]).map(Into::into).collect(),
            leftovers: [
                &format!("{RKE2_DATA}/agent"),
                &format!("{RKE2_DATA}/server"),
                "/etc/rancher/rke2/config.yaml*",
                "/etc/cni/net.d/*.conf*",
                "/var/lib/kubelet/pods",
            ]
            .map(Into::into)
            .into(),
            ..Requirements::default()
        };
        if host.is_master() {
            requirements.ports.extend([2379, 2380, services::MIRROR_PORT]);
            requirements
                .open_ports
                .extend([(API_PORT, Clients::Anyone), (JOIN_PORT, Clients::Hosts)]);
            requirements.open_ports.extend([2379, 2380].map(|port| (port, Clients::ControlPlane)));
            requirements.open_ports.extend(
                self.record
                    .serves_images(host.role)
                    .then_some((services::MIRROR_PORT, Clients::Hosts)),
            );
            requirements.etcd_folder = Some(format!("{RKE2_DATA}/server/db"));
        }
        requirements
    }

    fn check(&self, base: &Tree) -> Result<()> {
        let plugins =
            NETWORK_PLUGINS.iter().chain(&["loopback"]).filter(|_| self.has_own_network());
        let programs = ["rke2", "etcdctl", "etcdutl"].map(|name| format!("bin/{name}"));
        let paths = programs.into_iter().chain(plugins.map(|name| format!("cni/{name}")));
        common::has_programs(base, paths, true, "examples/rke2")?;
        if base.below("images").next().is_none() {
            return Err(Error::input("the base image has no archives in images/")
                .with_help("add the release's rke2-images archive; see examples/rke2"));
        }
        let settings = &self.record.settings;
        let foreign = [
            (!settings.kubeadm.is_empty(), "kubeadm's documents"),
            (settings.folders != Folders::default(), "folders"),
            (settings.runtime.is_some(), "containerRuntime"),
            (settings.api_name.is_some(), "apiName"),
            (settings.api_vip.is_some(), "apiVip"),
            (
                settings.security.encrypts()
                    || settings.security.audits()
                    || settings.security.is_cis(),
                "spec.security",
            ),
        ];
        if let Some((_, what)) = foreign.into_iter().find(|(is_set, _)| *is_set) {
            return Err(Error::input(format!("the image has RKE2, which does not take {what}"))
                .with_help("write RKE2's own keys in an RKE2Configuration"));
        }
        self.check_ingress_nginx(base)?;
        self.networks().map(drop)
    }

    fn check_host(&self, host: NodeHost) -> Vec<Finding> {
        let mut findings = Vec::new();
        let mut interfaces =
            host.facts.addresses.iter().filter(|(_, it)| it.addr() == host.node.ip);
        if !self.has_own_network()
            && !interfaces.any(|(name, _)| host.facts.gateways.contains(name))
        {
            let finding =
                if host.facts.gateways.is_empty() { Finding::error } else { Finding::warning };
            let problem = format!(
                "no default route leaves by the interface of {}, and RKE2's pod networks go by that route",
                host.node.ip
            );
            findings.push(finding(
                "networks",
                problem,
                "add one there; its gateway need not answer",
            ));
        }
        if self.given(host.spec.role, "cloud-provider-name").is_some() {
            let problem = "a cloud controller deletes each Node that is not Ready and that its cloud does not know".into();
            let remedy =
                "take cloud-provider-name out, unless all hosts are machines of that cloud";
            findings.push(Finding::warning("cloud", problem, remedy));
        }
        findings
    }

    fn networks(&self) -> Result<Networks> {
        Ok(Networks {
            pods: self.subnets("cluster-cidr", ["10.42.0.0/16", "fd00:42::/56"])?,
            services: self.subnets("service-cidr", ["10.43.0.0/16", "fd00:43::/112"])?,
            dns_domain: self
                .listed(Role::Master, "cluster-domain")
                .pop()
                .unwrap_or("cluster.local".into()),
        })
    }

    fn fixed(&self) -> Vec<(&'static str, Vec<String>)> {
        let keys = ["cluster-cidr", "service-cidr", "cluster-dns", "cluster-domain", "cni"];
        let network = ("pod network", vec![self.kubernetes.launches_network.to_string()]);
        keys.into_iter().map(|key| (key, self.listed(Role::Master, key))).chain([network]).collect()
    }

    fn set_up(&self, host: NodeHost, setup: &mut HostConfig) -> Result<()> {
        let (role, kubelet) = (host.spec.role, self.profile.kubelet(host.spec.role));
        let command = kubelet.unit.trim_start_matches("rke2-");
        let values = [
            ("command", command),
            ("root", &self.profile.paths.root),
            ("path", &self.profile.paths.path()),
        ];
        // No file restarts the unit by itself: servers take turns, by a roll.
        let unit = format!("/etc/systemd/system/{}.service", kubelet.unit);
        setup.file(&unit, fill(include_str!("rke2.service"), &values), None);
        setup.node_units.push(kubelet.unit);
        self.set_up_files(host, setup)?;
        common::set_up(host, &self.networks()?, setup);
        let keys = &self.kubernetes.mirror_keys;
        services::set_up(
            &self.service_config(host)?,
            self.record.serves_images(role),
            keys,
            host.facts,
            setup,
        )?;

        common::set_up_timers(&self.profile, host, host.spec.is_master(), setup);
        Ok(())
    }

    fn node_config(&self, host: NodeHost, binary: String) -> NodeConfig {
        let own = ["rke2", "helm", "etcdctl", "etcdutl"].map(|it| self.profile.paths.program(it));
        let unpacked = ["kubectl", "ctr", "crictl"].map(|it| format!("{RKE2_DATA}/bin/{it}"));
        common::node_config(
            &self.record,
            &self.profile,
            host,
            binary,
            own.into_iter().chain(unpacked),
        )
    }

    fn validate(&self, host: NodeHost) -> Result<Option<Request>> {
        let [server, agent] =
            [Role::Master, Role::Node].map(|role| self.given_keys(role).collect());
        Ok(Some(self.request(host, Rke2Action::CheckKeys { server, agent })))
    }

    fn init(&self, host: NodeHost, _: &[&Facts]) -> Result<Request> {
        Ok(self.bootstrap(host, true, self.first_entry()))
    }

    fn join_token(&self, via: NodeHost, role: Role) -> Result<Request> {
        let ip = if role == Role::Master { via.node.ip } else { [127, 0, 0, 1].into() };
        Ok(self.request(
            via,
            Rke2Action::CreateJoinToken { server: SocketAddr::new(ip, JOIN_PORT), role },
        ))
    }

    fn join(&self, host: NodeHost, token: &str) -> Result<Request> {
        Ok(self.bootstrap(host, false, token.into()))
    }

    fn etcdctl(&self) -> Option<Command> {
        let services = self.networks().ok().and_then(|it| it.services.first().copied());
        let etcdctl = Command::new(self.profile.paths.program("etcdctl")).named("etcdctl");
        Some(etcdctl.args(self.profile.etcd_flags(services.as_ref())))
    }

    fn preload_images(&self, _: &Member) -> Option<(Digest, Request)> {
        None
    }

    fn adopt(&self, _: NodeHost) -> Result<Request> {
        Err(Error::input("only a cluster that kubeadm made can be adopted"))
    }

    fn api_url(&self, master: &NodeIdentity) -> String {
        self.own_api_url(master)
    }

    fn vip_url(&self) -> Option<String> {
        None
    }

    fn api_socket(&self, master: &NodeIdentity) -> SocketAddr {
        SocketAddr::new(master.ip, API_PORT)
    }

    fn system_workloads(&self) -> Workloads {
        let has_dns = !self.listed(Role::Master, "disable").iter().any(|it| it == "rke2-coredns");
        let names = has_dns.then_some("deployment/rke2-coredns-rke2-coredns");
        Workloads { names: Vec::from_iter(names), come_later: true }
    }
}
