//! Static pods and services that an image puts on the hosts of chosen roles.

use sealift_image::description::{HostPart, HostPartKind};
use sealift_image::{Digest, Error, Hasher, Platform, Result, text};

use crate::agent::containers::ContainerName;
use crate::agent::node::NodeSettings;
use crate::agent::workload::WorkloadAction;
use crate::distribution;
use crate::host::facts::Facts;

use crate::kube::api_vip;
use crate::release::image::ClusterImage;
use crate::spec::names::Name;
use crate::state::member::Member;
use crate::state::paths::{BASE_SLOT, UNITS};
use crate::state::record::Record;
use crate::template::fill::fill;
use crate::yaml::yaml_documents;

const MAX_FILE: u64 = 1 << 20;

/// One of them, as a host should have it.
#[derive(Debug, Clone)]
pub(crate) struct HostWorkload {
    pub(crate) name: String,
    pub(crate) slot: String,
    pub(crate) after_launch: bool,
    path: String,
    content: String,
    /// Covers the files that come with it too.
    inputs: Digest,
    /// A static pod's.
    containers: Option<(NodeSettings, Vec<ContainerName>)>,
}

pub(crate) fn wanted(
    record: &Record,
    contents: &[ClusterImage],
    member: &Member,
    platform: &Platform,
    facts: &Facts,
) -> Result<Vec<HostWorkload>> {
    let mut wanted = Vec::from_iter(HostWorkload::api_vip(record, member, facts)?);
    for content in contents {
        let parts = content.image_for(platform)?.description.host_parts.iter();
        for workload in parts.filter(|workload| {
            workload.roles.is_empty() || workload.roles.iter().any(|role| member.has_role(role))
        }) {
            if wanted.iter().any(|other| other.name == workload.name) {
                return Err(Error::input(format!(
                    "two images have a static pod or service named {}",
                    workload.name
                )));
            }
            let made = HostWorkload::new(record, content, workload, member, platform);
            wanted.push(
                made.map_err(|error| error.context(format!("cannot use {}", workload.file)))?,
            );
        }
    }
    Ok(wanted)
}

impl HostWorkload {
    /// `None` too where the address is on none of the host's subnets, which preflight reports.
    fn api_vip(record: &Record, member: &Member, facts: &Facts) -> Result<Option<Self>> {
        let vip = record.settings.api_vip.filter(|_| member.is_master());
        let (Some(vip), Some(node)) = (vip, &member.node) else {
            return Ok(None);
        };
        let Some((interface, distribution)) =
            facts.interface_to(vip).zip(distribution::of(record)?)
        else {
            return Ok(None);
        };
        let (image, profile) =
            (api_vip::image(record.container_images())?, distribution.profile().clone());
        let manifest =
            api_vip::manifest(vip, interface, &node.name, distribution.api_socket(node), image);
        let content = format!("{manifest:#}\n");
        let container =
            ContainerName { pod: api_vip::POD.into(), container: api_vip::CONTAINER.into() };
        Ok(Some(Self {
            name: api_vip::NAME.into(),
            slot: BASE_SLOT.into(),
            after_launch: false,
            path: profile.kubelet(member.role).static_pod_path(api_vip::NAME),
            inputs: Digest::of(content.as_bytes()),
            content,
            containers: Some((
                NodeSettings { profile, role: member.role, name: node.name.to_string() },
                vec![container],
            )),
        }))
    }

    fn new(
        record: &Record,
        image: &ClusterImage,
        workload: &HostPart,
        member: &Member,
        platform: &Platform,
    ) -> Result<Self> {
        let (name, slot): (Name, _) = (workload.name.parse()?, image.installed.slot.clone());
        let tree = image.release(platform, record.serves_images(member.role))?.tree;
        let file = tree
            .reader()
            .read(&workload.file, MAX_FILE)?
            .ok_or_else(|| Error::damaged("the image lacks it"))?;
        let folder = format!("{}/{}", record.paths().release(&slot), workload.folder);
        let (node, ip) = member
            .node
            .as_ref()
            .map(|it| (it.name.to_string(), it.ip.to_string()))
            .unwrap_or_default();
        let content =
            fill(&text::decode(&file)?, &[("folder", &folder), ("node", &node), ("ip", &ip)]);
        let mut inputs = Hasher::default();
        for (path, file) in tree.files().filter(|(path, _)| path.starts_with(&workload.folder)) {
            inputs.update(&[path.as_bytes(), file.digest.as_bytes()].concat());
        }
        let (path, containers) = match workload.kind {
            HostPartKind::Service => (format!("{UNITS}/{name}.service"), None),
            HostPartKind::StaticPod => {
                let distribution = distribution::of(record)?.ok_or_else(|| {
                    Error::input("a static pod needs Kubernetes, and the cluster's image has none")
                })?;
                let pod = yaml_documents(&content, &workload.file.to_string())?
                    .into_iter()
                    .next()
                    .unwrap_or_default();
                let name_in = |object: &serde_json::Value| {
                    object["name"].as_str().unwrap_or("").parse::<Name>()
                };
                let containers = pod["spec"]["containers"].as_array().into_iter().flatten();
                let containers = containers.map(|container| {
                    Ok(ContainerName {
                        pod: name_in(&pod["metadata"])?.to_string(),
                        container: name_in(container)?.to_string(),
                    })
                });
                let profile = distribution.profile().clone();
                (
                    profile.kubelet(member.role).static_pod_path(&name),
                    Some((
                        NodeSettings { profile, role: member.role, name: node },
                        containers.collect::<Result<_>>()?,
                    )),
                )
            }
        };
        Ok(Self {
            name: name.to_string(),
            slot,
            after_launch: workload.after_launch,
            path,
            content,
            inputs: inputs.finish(),
            containers,
        })
    }

    pub(crate) fn is_in_place(&self, facts: &Facts) -> bool {
        facts.workloads.get(&self.name).is_some_and(|found| {
            found.inputs == Some(self.inputs)
                && found.file == Some(Digest::of(self.content.as_bytes()))
                && !found.stopped
                && facts.is_roots(&self.path, 0o644)
        })
    }

    pub(crate) fn place(&self) -> WorkloadAction {
        let Self { path, content, inputs, containers, .. } = self.clone();
        WorkloadAction::Place { path, content, inputs, containers }
    }
}
