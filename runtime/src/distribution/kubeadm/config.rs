//! kubeadm's documents: sealift's defaults, under the user's, under what sealift must decide.

use std::net::IpAddr;
use std::str::FromStr;

use ipnet::IpNet;
use sealift_image::foreign::Maker;
use sealift_image::{Context, Error, Result};
use serde_json::{Value, json};

use super::Kubeadm;
use super::images::folder_of;
use crate::agent::services::API_PROXY_PORT;
use crate::distribution::NodeHost;
use crate::distribution::common::{RESOLV_CONF, lacks_nameserver};
use crate::host::facts::Facts;
use crate::spec::kubeadm::{ARGUMENT_LISTS, api_version};
use crate::spec::names::CONTROL_PLANE;
use crate::yaml::merge;

const TOKEN_LIFE: &str = "30m0s";

/// What lets one more host in. It is made for each command, and never kept.
pub(super) struct JoinToken {
    token: String,
    ca_hash: String,
    certificate_key: Option<String>,
}

impl JoinToken {
    /// One of the right form, for checking a document.
    pub(super) fn sample() -> Self {
        let token = "abcdef.0123456789abcdef".into();
        Self { token, ca_hash: format!("sha256:{:064}", 0), certificate_key: None }
    }
}

/// From the flags of a `kubeadm join` command.
impl FromStr for JoinToken {
    type Err = Error;

    fn from_str(command: &str) -> Result<Self> {
        let flag = |name| {
            command.split_whitespace().skip_while(|word| *word != name).nth(1).map(Into::into)
        };
        match (flag("--token"), flag("--discovery-token-ca-cert-hash")) {
            (Some(token), Some(ca_hash)) => {
                Ok(Self { token, ca_hash, certificate_key: flag("--certificate-key") })
            }
            _ => Err(Error::failed("kubeadm printed no join command")),
        }
    }
}

impl Kubeadm {
    /// What the user's document of `kind` has at a JSON pointer.
    pub(super) fn given(&self, kind: &str, pointer: &str) -> &Value {
        self.documents
            .get(kind)
            .and_then(|document| document.pointer(pointer))
            .unwrap_or(&Value::Null)
    }

    pub(super) fn api_port(&self) -> u16 {
        let port = self.given("InitConfiguration", "/localAPIEndpoint/bindPort").as_u64();
        port.and_then(|port| port.try_into().ok()).unwrap_or(6443)
    }

    /// The user's own address for the API servers, with its port.
    pub(super) fn load_balancer(&self) -> Option<String> {
        let endpoint = self.given("ClusterConfiguration", "/controlPlaneEndpoint").as_str();
        let endpoint = endpoint.filter(|endpoint| !endpoint.is_empty())?;
        Some(match endpoint.parse::<IpAddr>() {
            Ok(ip) => std::net::SocketAddr::new(ip, self.api_port()).to_string(),
            Err(_) if endpoint.contains(':') => endpoint.into(),
            Err(_) => format!("{endpoint}:{}", self.api_port()),
        })
    }

    pub(super) fn endpoint(&self) -> String {
        self.load_balancer().unwrap_or_else(|| format!("127.0.0.1:{API_PROXY_PORT}"))
    }

    pub(super) fn ignores(&self, check: &str) -> bool {
        let ignored = self.given("InitConfiguration", "/nodeRegistration/ignorePreflightErrors");
        let mut names = ignored.as_array().into_iter().flatten().filter_map(Value::as_str);
        names.any(|name| name.eq_ignore_ascii_case(check) || name == "all")
    }

    pub(super) fn cgroup_driver(&self) -> &str {
        self.given("KubeletConfiguration", "/cgroupDriver").as_str().unwrap_or("systemd")
    }

    fn socket(&self, host: NodeHost) -> String {
        format!("unix://{}", self.runtime(host.spec).socket())
    }

    pub(super) fn allows_cgroup_v1(&self) -> bool {
        self.given("KubeletConfiguration", "/failCgroupV1") == false
    }

    /// `defaults` are for IPv4 hosts and for IPv6 hosts.
    pub(super) fn subnets(&self, key: &str, defaults: [&str; 2]) -> Result<Vec<IpNet>> {
        let mut nodes = self.record.members.iter().filter_map(|member| member.node.as_ref());
        let default = defaults[usize::from(nodes.next().is_some_and(|node| node.ip.is_ipv6()))];
        let given = self.given("ClusterConfiguration", &format!("/networking/{key}")).as_str();
        let parse = |text: &str| {
            let wrong = |_| {
                Error::input(format!(
                    "networking.{key} {text:?} is not a network such as {default}"
                ))
            };
            text.trim().parse().map_err(wrong)
        };
        given.filter(|text| !text.is_empty()).unwrap_or(default).split(',').map(parse).collect()
    }

    /// Refuses what the user's documents say and sealift would have to overrule.
    pub(super) fn check_documents(&self) -> Result<()> {
        let version = format!("v{}", self.kubernetes.version);
        let socket = self.usual_runtime().socket();
        let fixed = [
            ("ClusterConfiguration", "/kubernetesVersion", version.as_str()),
            ("ClusterConfiguration", "/certificatesDir", "/etc/kubernetes/pki"),
            ("InitConfiguration", "/nodeRegistration/criSocket", socket),
            ("JoinConfiguration", "/nodeRegistration/criSocket", socket),
        ];
        for (kind, pointer, value) in fixed {
            let plain = |text: &str| {
                text.trim_start_matches("unix://")
                    .trim_start_matches('v')
                    .replace("/var/run", "/run")
            };
            let given =
                self.record.settings.kubeadm.get(kind).and_then(|it| it.pointer(pointer)?.as_str());
            if let Some(given) = given.filter(|given| plain(given) != plain(value)) {
                let key = pointer[1..].replace('/', ".");
                return Err(Error::input(format!(
                    "{kind} has {key} {given}, and this image needs {value}"
                ))
                .with_help(format!(
                    "take {key} out of the cluster file, or use an image that has it"
                )));
            }
        }
        for kind in ["InitConfiguration", "JoinConfiguration"] {
            if self
                .record
                .settings
                .kubeadm
                .get(kind)
                .is_some_and(|it| it.pointer("/nodeRegistration/name").is_some())
            {
                return Err(Error::input(format!(
                    "{kind} has nodeRegistration.name, which is for one host"
                ))
                .with_help("give it as name, on the host's item in spec.hosts"));
            }
        }
        Ok(())
    }

    pub(super) fn init_config(&self, host: NodeHost, all: &[&Facts]) -> Result<String> {
        let own = json!({"localAPIEndpoint": self.api_endpoint(host)});
        let defaults = json!({"bootstrapTokens": [{"ttl": TOKEN_LIFE}]});
        self.with_shared(self.node_document("InitConfiguration", host, defaults, own), all)
    }

    /// What makes kubeadm's phases write a running host's files as they were first written.
    pub(super) fn current_config(&self, host: NodeHost, all: &[&Facts]) -> Result<String> {
        let founded = self.kubernetes.founder.as_ref() == Some(&host.spec.address);
        let kind = if founded { "InitConfiguration" } else { "JoinConfiguration" };
        let first = self.node_document(kind, host, json!({}), json!({}));
        let init = json!({
            "kind": "InitConfiguration",
            "bootstrapTokens": [{"ttl": "1m0s"}],
            "localAPIEndpoint": self.api_endpoint(host),
            "nodeRegistration": first["nodeRegistration"],
            "patches": first["patches"],
        });
        self.with_shared(init, all)
    }

    fn with_shared(&self, init: Value, all: &[&Facts]) -> Result<String> {
        let mut proxy = json!({});
        if all.iter().any(|facts| facts.foreign_conntrack) {
            // A host in a container cannot size the table, and kube-proxy exits if it tries.
            proxy = json!({"conntrack": {"maxPerCore": 0}});
        }
        // The kubelet's own 15% would evict pods with hundreds of gigabytes free on a large disk.
        let evict = json!({
            "memory.available": "100Mi",
            "nodefs.available": "5%",
            "nodefs.inodesFree": "5%",
            "imagefs.available": "5%",
            "imagefs.inodesFree": "5%",
        });
        let kubelet = json!({"failSwapOn": false, "serializeImagePulls": false, "evictionHard": evict,
            "authentication": {"x509": {"clientCAFile": "/etc/kubernetes/pki/ca.crt"}}});
        self.render([
            init,
            self.cluster_document()?,
            self.document(
                "KubeletConfiguration",
                kubelet,
                json!({"cgroupDriver": self.cgroup_driver()}),
            ),
            self.document("KubeProxyConfiguration", proxy, json!({})),
        ])
    }

    /// Given no documents, kubeadm would look for a default route and for a version online.
    pub(super) fn token_config(&self, via: NodeHost) -> Result<String> {
        let init = json!({
            "kind": "InitConfiguration",
            "bootstrapTokens": [{"ttl": TOKEN_LIFE}],
            "localAPIEndpoint": self.api_endpoint(via),
            "nodeRegistration": {"name": via.node.name, "criSocket": self.socket(via)},
        });
        self.render([init, self.cluster_document()?])
    }

    pub(super) fn join_config(&self, host: NodeHost, token: &JoinToken) -> Result<String> {
        let mut own = json!({
            "discovery": {"bootstrapToken": {
                "apiServerEndpoint": self.endpoint(),
                "token": token.token,
                "caCertHashes": [token.ca_hash],
            }},
            // Its presence alone makes a control plane.
            "controlPlane": null,
        });
        if host.spec.is_master() {
            own["controlPlane"] = json!({
                "localAPIEndpoint": self.api_endpoint(host),
                "certificateKey": token.certificate_key,
            });
        }
        self.render([self.node_document("JoinConfiguration", host, json!({}), own)])
    }

    fn api_endpoint(&self, host: NodeHost) -> Value {
        json!({"advertiseAddress": host.node.ip, "bindPort": self.api_port()})
    }

    fn node_document(&self, kind: &str, host: NodeHost, defaults: Value, mut own: Value) -> Value {
        let listed = |key: &str| {
            let given = self.given(kind, &format!("/nodeRegistration/{key}"));
            given.as_array().cloned()
        };
        let mut arguments = listed("kubeletExtraArgs").unwrap_or_default();
        let mut argue = |name: &str, value: String| {
            arguments.retain(|argument| argument["name"] != name);
            arguments.push(json!({"name": name, "value": value}));
        };
        argue("node-ip", host.node.ip.to_string());
        if lacks_nameserver(host.facts) {
            argue("resolv-conf", RESOLV_CONF.into());
        }
        // With no workers, applications have only the control plane to run on.
        let reserved = host.spec.is_master() && self.record.has_workers();
        let reserved = reserved.then(|| json!({"key": CONTROL_PLANE, "effect": "NoSchedule"}));
        let mut taints = listed("taints").unwrap_or_else(|| reserved.into_iter().collect());
        for taint in &host.spec.taints {
            taints.retain(|has| {
                has["key"] != taint.key || (!taint.absent && has["effect"] != taint.effect)
            });
            taints.extend((!taint.absent).then(|| json!(taint)));
        }
        let mut ignored = listed("ignorePreflightErrors").unwrap_or_default();
        if !ignored.contains(&json!("all")) {
            // Preflight has looked at both: lost+found is no etcd data.
            ignored.extend([
                json!("Swap"),
                json!(format!("DirAvailable-{}", self.folders()[2].replace('/', "-"))),
            ]);
            ignored.extend(
                ["NumCPU", "Mem"].into_iter().filter(|check| self.ignores(check)).map(Value::from),
            );
            // Only these two versions refuse RHEL 8's kernel; later ones just warn.
            let rhel_8 = matches!(self.kubernetes.version.minor, 32 | 33)
                && host.facts.kernel.starts_with("4.18.");
            ignored
                .extend((rhel_8 || self.allows_cgroup_v1()).then(|| json!("SystemVerification")));
        }
        own["nodeRegistration"] = json!({
            "name": host.node.name,
            "criSocket": self.socket(host),
            // kubeadm would pull its own choice of pause image. The kubelet pulls what runs.
            "imagePullPolicy": "Never",
            "kubeletExtraArgs": arguments,
            "taints": taints,
            "ignorePreflightErrors": ignored,
        });
        self.name_patches(kind, host, &mut own);
        self.document(kind, defaults, own)
    }

    fn cluster_document(&self) -> Result<Value> {
        use crate::distribution::Distribution;
        let networks = self.networks()?;
        let joined = |networks: &[IpNet]| {
            networks.iter().map(IpNet::to_string).collect::<Vec<_>>().join(",")
        };
        let mut own = json!({
            "kubernetesVersion": format!("v{}", self.kubernetes.version),
            "controlPlaneEndpoint": self.endpoint(),
            "networking": {"podSubnet": joined(&networks.pods), "serviceSubnet": joined(&networks.services)},
        });
        let given = self.given("ClusterConfiguration", "/apiServer/certSANs").as_array();
        let names = given
            .into_iter()
            .flatten()
            .cloned()
            .chain(self.kubernetes.api_names.iter().map(|name| json!(name)))
            .chain(self.api_name().map(|name| json!(name)));
        own["apiServer"]["certSANs"] = names.collect();
        let mut defaults = json!({"clusterName": self.record.name});
        if let Some(legacy_base) = &self.kubernetes.legacy_base {
            // sealos's shim leads kubeadm's own names to its registry; sealer's bases have none.
            if legacy_base.maker == Maker::Sealer {
                let site = self.record.settings.registry.as_ref().map(|site| site.location.clone());
                let given =
                    self.given("ClusterConfiguration", "/imageRepository").as_str().map(Into::into);
                let repository: String = given.or(site).unwrap_or(legacy_base.registry.address());
                merge(
                    &mut defaults,
                    &json!({"imageRepository": repository, "dns": {"imageRepository": format!("{repository}/coredns")}}),
                );
            }
        } else {
            let images = self.images()?;
            let source =
                |image| json!({"imageRepository": folder_of(image), "imageTag": image.tag()});
            own["imageRepository"] = images.repository.into();
            images.coredns.iter().for_each(|coredns| own["dns"] = source(coredns));
            images.etcd.iter().for_each(|etcd| own["etcd"]["local"] = source(etcd));
        }
        if self.has_own_etcd() {
            own["etcd"]["local"]["dataDir"] = self.folders()[2].into();
        } else {
            own["etcd"] = json!({"local": null});
        }
        let mut document = self.document("ClusterConfiguration", defaults, own);
        self.mount_files(&mut document);
        Ok(document)
    }

    fn document(&self, kind: &str, mut document: Value, own: Value) -> Value {
        if let Some(given) = self.documents.get(kind) {
            merge(&mut document, given);
        }
        merge(&mut document, &own);
        document["kind"] = kind.into();
        document
    }

    /// Each document is written as JSON, which is YAML and has one reading only.
    fn render(&self, documents: impl IntoIterator<Item = Value>) -> Result<String> {
        let modern = self.kubernetes.version.minor >= 31;
        let mut text = String::new();
        for mut document in documents {
            document["apiVersion"] =
                api_version(document["kind"].as_str().unwrap_or(""), modern).into();
            for pointer in ARGUMENT_LISTS.iter().filter(|_| !modern) {
                if let Some(list) = document.pointer_mut(pointer) {
                    let pair = |item: &Value| {
                        Some((item["name"].as_str()?.to_owned(), item["value"].clone()))
                    };
                    *list = Value::Object(
                        list.as_array().into_iter().flatten().filter_map(pair).collect(),
                    );
                }
            }
            text += &format!(
                "---\n{}\n",
                serde_json::to_string(&document).context("cannot write JSON")?
            );
        }
        Ok(text)
    }
}
