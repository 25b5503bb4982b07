//! The desired state for `adopt`: a record for a running cluster that kubeadm made.

use std::collections::{BTreeMap, BTreeSet};
use std::net::IpAddr;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use sealift_image::{Context, Error, Result, Store, oci};
use sealift_transfer::{Command, HostAddress};
use serde_json::{Value, json};

use super::DesiredState;
use crate::clusterfile::kubeadm_documents;
use crate::kube::kubectl::objects_in;
use crate::kube::node::Node;
use crate::reconcile::change::Install;
use crate::release::image::ClusterImage;
use crate::session::connections::{Session, unreachable};
use crate::shell::Host;
use crate::spec::cluster::HostAlias;
use crate::spec::host::{HostSpec, Role};
use crate::spec::names::HostPath;
use crate::state::kubernetes::Adoption;
use crate::state::member::{Adopted, Member, NodeIdentity};
use crate::yaml::{merge, yaml_documents};

/// What the cluster and its hosts say of themselves.
pub(crate) struct Survey {
    members: Vec<Member>,
    nodes: Vec<Node>,
    kubeadm: BTreeMap<String, Value>,
    api_port: u16,
    kubelet_folder: Option<HostPath>,
    /// The endpoint's name, where only `/etc/hosts` knows it. Hosts that join need it too.
    endpoint_alias: Option<HostAlias>,
    /// Whether pods are connected by a bridge and routes alone, as sealift would connect them.
    is_routed: bool,
}

struct HostSurvey {
    addresses: String,
    etc_hosts: String,
    adopted: Adopted,
    is_routed: bool,
}

impl Survey {
    /// Asks the first control-plane host in `named`. Nodes that no named host is are reached at
    /// their own addresses.
    pub(crate) async fn take(session: &mut Session, named: &[HostSpec]) -> Result<Self> {
        let first = named.iter().find(|host| host.is_master()).ok_or_else(|| {
            Error::input("no control-plane host is named").with_help("name one with --masters")
        })?;
        let asked = reach(session, &first.address)?.run(script("cluster")).await;
        let objects =
            objects_in(&asked.with_context(|| format!("cannot adopt {}", first.address))?.stdout)?;
        let (nodes, maps): (Vec<_>, Vec<_>) =
            objects.into_iter().partition(|it| it["kind"] == "Node");
        let nodes = nodes.into_iter().map(serde_json::from_value).collect::<Result<Vec<Node>, _>>();
        let nodes = nodes.context("a Node is malformed")?;
        let texts = maps.iter().flat_map(|map| {
            ["ClusterConfiguration", "kubelet", "config.conf"].map(|key| map["data"][key].as_str())
        });
        let text = texts.flatten().collect::<Vec<_>>().join("\n---\n");
        let mut kubeadm = kubeadm_documents(&text, "kubeadm-config")?;
        let Some(cluster) = kubeadm.get_mut("ClusterConfiguration") else {
            return Err(Error::failed(
                "the cluster has no ConfigMap kubeadm-config, so kubeadm did not make it",
            ));
        };
        // Also where it is sealer's name, which a Clusterfile's reader takes for no endpoint.
        let documents = yaml_documents(&text, "kubeadm-config")?;
        let endpoint = documents.iter().find_map(|it| it["controlPlaneEndpoint"].as_str());
        let endpoint = endpoint.filter(|endpoint| !endpoint.is_empty());
        merge(cluster, &json!({"controlPlaneEndpoint": endpoint}));
        let ports = maps.iter().filter_map(|it| it["apiPort"].as_u64()?.try_into().ok());
        let api_port = ports.into_iter().next().unwrap_or(6443);

        let mut hosts = look(session, named.to_vec()).await?;
        let is_of = |host: &HostSurvey, node: &Node| {
            node.ips().any(|ip| host.addresses.lines().any(|it| it.parse() == Ok(ip)))
        };
        let others = nodes.iter().filter(|node| !hosts.iter().any(|(_, host)| is_of(host, node)));
        let others = others
            .filter_map(|node| node.ips().next())
            .map(|ip| Ok(HostSpec::new(ip.to_string().parse()?, Role::Node)));
        let others = others.collect::<Result<_>>()?;
        hosts.extend(look(session, others).await?);

        let is_routed = hosts.iter().all(|(_, host)| host.is_routed);
        let roots = hosts.iter().map(|(_, host)| flag(&host.adopted.kubelet_flags, "root-dir"));
        let mut roots: BTreeSet<_> =
            roots.map(|root| root.filter(|it| *it != "/var/lib/kubelet")).collect();
        if roots.len() > 1 {
            return Err(Error::failed(
                "the kubelets differ in --root-dir, and sealift takes one for all",
            ));
        }
        let kubelet_folder = roots.pop_first().flatten().map(str::parse).transpose()?;
        let name = endpoint.and_then(|endpoint| endpoint.split(':').next());
        let endpoint_alias =
            hosts.iter().filter(|(spec, _)| spec.is_master()).find_map(|(_, host)| {
                Some(HostAlias { ip: host.address_of(name?)?, hostnames: vec![name?.into()] })
            });
        let mut members = Vec::new();
        for (spec, host) in hosts {
            let node = nodes.iter().find(|node| is_of(&host, node));
            let (node, ip) =
                node.and_then(|node| Some((node, node.ips().next()?))).ok_or_else(|| {
                    Error::input(format!("{} is no Node of that cluster", spec.address))
                        .with_help("`sealift join` adds it afterwards")
                })?;
            let role = if node.is_control_plane() { Role::Master } else { Role::Node };
            members.push(Member {
                node: Some(NodeIdentity { name: node.metadata.name.parse()?, ip }),
                adopted: Some(host.adopted),
                ..Member::new(HostSpec { role, ..spec })
            });
        }
        Ok(Self { members, nodes, kubeadm, api_port, kubelet_folder, endpoint_alias, is_routed })
    }

    /// Every Node must be Ready, on containerd, and of the image's version.
    fn check(&self, version: &semver::Version) -> Result<()> {
        let fault = |node: &Node| {
            let (name, info) = (&node.metadata.name, &node.status.node_info);
            let error = if !node.runs(version) {
                Error::failed(format!(
                    "Node {name} runs {}, and the image has v{version}",
                    info.kubelet_version
                ))
                .with_help("adopt with an image of the cluster's version, and upgrade afterwards")
            } else if !info.container_runtime_version.starts_with("containerd:") {
                Error::failed(format!(
                    "Node {name} runs on {}, not containerd",
                    info.container_runtime_version
                ))
            } else if !node.is_ready() {
                Error::failed(format!("Node {name} is not Ready"))
                    .with_help("repair it, or delete the Node")
            } else {
                return None;
            };
            Some(error)
        };
        let faults: Vec<Error> = self.nodes.iter().filter_map(fault).collect();
        if faults.is_empty() { Ok(()) } else { Err(Error::several("Nothing was changed.", faults)) }
    }
}

fn script(what: &str) -> Command {
    Command::script(include_str!("adopt.sh")).named("reading the cluster's settings").arg(what)
}

fn reach<'a>(session: &'a Session, address: &HostAddress) -> Result<&'a Host> {
    session.host(address).map_err(|error| unreachable(address, &error))
}

async fn look(session: &mut Session, hosts: Vec<HostSpec>) -> Result<Vec<(HostSpec, HostSurvey)>> {
    session.reach(hosts.iter().map(|host| host.address.clone())).await?;
    let session = &*session;
    let one = async |spec: HostSpec| {
        let said = reach(session, &spec.address)?.run(script("host")).await;
        let survey = said.and_then(|said| HostSurvey::parse(&said.text()));
        let survey = survey.with_context(|| format!("cannot adopt {}", spec.address))?;
        Ok((spec, survey))
    };
    let results = futures::future::join_all(hosts.into_iter().map(one)).await;
    let errors: Vec<Error> = results.iter().filter_map(|it| it.as_ref().err()).cloned().collect();
    if errors.is_empty() {
        results.into_iter().collect()
    } else {
        Err(Error::several("Nothing was changed.", errors))
    }
}

impl HostSurvey {
    fn parse(text: &str) -> Result<Self> {
        let decode = |line: &str| {
            let bytes =
                STANDARD.decode(oci::parse::<String>(line.as_bytes(), "the host's answer")?);
            Ok(String::from_utf8_lossy(&bytes.context("the host's answer is garbled")?)
                .into_owned())
        };
        let parts = text.lines().map(decode).collect::<Result<Vec<String>>>()?;
        let [command, addresses, config, network, etc_hosts] = <[String; 5]>::try_from(parts)
            .map_err(|_| Error::failed("the host's answer is cut short"))?;
        let mut kubelet_flags: Vec<String> =
            command.split_terminator('\0').skip(1).map(Into::into).collect();
        // It does nothing, and newer kubelets refuse it.
        kubelet_flags.retain(|flag| !flag.starts_with("--pod-infra-container-image="));
        let configured =
            config.lines().filter_map(|line| line.strip_prefix("containerRuntimeEndpoint:"));
        let mut sockets =
            flag(&kubelet_flags, "container-runtime-endpoint").into_iter().chain(configured);
        let socket = sockets
            .find_map(|it| it.trim().trim_matches('"').trim_start_matches("unix://").parse().ok());
        let socket = socket.map_or("/run/containerd/containerd.sock".parse(), Ok)?;
        let network: Value = serde_json::from_str(&network).unwrap_or_default();
        let first = network.pointer("/plugins/0").unwrap_or(&network);
        let is_routed = first["type"] == "bridge" && first["ipam"]["type"] == "host-local";
        Ok(Self { addresses, etc_hosts, adopted: Adopted { socket, kubelet_flags }, is_routed })
    }

    fn address_of(&self, name: &str) -> Option<IpAddr> {
        self.etc_hosts.lines().find_map(|line| {
            let mut words = line.split('#').next()?.split_whitespace();
            words.next()?.parse().ok().filter(|_| words.any(|word| word == name))
        })
    }
}

fn flag<'a>(flags: &'a [String], name: &str) -> Option<&'a str> {
    let found = flags
        .iter()
        .enumerate()
        .rev()
        .find_map(|(at, flag)| Some((at, flag.strip_prefix("--")?.strip_prefix(name)?)));
    found.and_then(|(at, rest)| {
        rest.strip_prefix('=').or(flags.get(at + 1).filter(|_| rest.is_empty()).map(String::as_str))
    })
}

impl DesiredState {
    pub(super) fn adopt(
        &mut self,
        install: &Install,
        survey: Survey,
        store: &Store,
    ) -> Result<Vec<ClusterImage>> {
        let mut kubeadm = survey.kubeadm.clone();
        let cluster = kubeadm.entry("ClusterConfiguration".into()).or_default();
        // Upgrades run the images that are bundled.
        let own = json!({"imageRepository": null, "imageTag": null});
        merge(cluster, &json!({"kubernetesVersion": null, "imageRepository": null, "dns": own}));
        cluster.pointer_mut("/etcd/local").into_iter().for_each(|local| merge(local, &own));
        let etcd_folder =
            cluster["etcd"]["local"]["dataDir"].as_str().map(str::parse).transpose()?;
        let first = survey
            .members
            .iter()
            .filter(|member| member.is_master())
            .find_map(|it| it.node.as_ref());
        let first = first.ok_or_else(|| Error::failed("no Node is a control plane"))?.ip;
        if cluster["controlPlaneEndpoint"].is_null() {
            cluster["controlPlaneEndpoint"] =
                std::net::SocketAddr::new(first, survey.api_port).to_string().into();
        }
        kubeadm.insert(
            "InitConfiguration".into(),
            json!({"localAPIEndpoint": {"bindPort": survey.api_port}}),
        );

        let settings = &mut self.record.settings;
        *settings = install.cluster.settings.clone();
        (settings.kubeadm, settings.applications) = (kubeadm, Some(Vec::new()));
        (settings.folders.etcd, settings.folders.kubelet) =
            (etcd_folder, survey.kubelet_folder.clone());
        settings.host_aliases.extend(survey.endpoint_alias.clone().map(|alias| HostAlias {
            ip: if alias.ip.is_loopback() { first } else { alias.ip },
            ..alias
        }));
        self.record.members.clone_from(&survey.members);
        self.scope = self.all_hosts();
        let contents = self.take_images(&install.images, store)?;
        self.take_inputs(&install.cluster, &contents)?;
        let seemed_ours = self.record.makes_pod_network();
        let kubernetes =
            self.record.kubernetes.as_mut().filter(|it| it.legacy_base.is_none()).ok_or_else(
                || {
                    Error::input("adopting takes a Kubernetes base image of sealift's")
                        .with_help("see examples/kubernetes")
                },
            )?;
        survey.check(&kubernetes.version)?;
        kubernetes.published.clone_from(&kubernetes.components.shared);
        (kubernetes.established, kubernetes.own_network) = (true, survey.is_routed);
        kubernetes.adoption = Some(Adoption::Begun);
        // Only now does the record show that the pod network is another's.
        if seemed_ours {
            self.check_network()?;
        }
        Ok(contents)
    }
}
