//! The environment variables that an image's scripts and templates see on a host.

use ipnet::IpNet;
use sealift_image::foreign::Maker;

use crate::spec::env::Env;
use crate::spec::names::nth_address;
use crate::state::legacy::{LegacyBase, LegacyRegistry};
use crate::state::member::Member;
use crate::state::paths::BASE_SLOT;
use crate::state::record::{InstalledImage, Record};

#[derive(Clone, Copy)]
pub(crate) struct Variables<'a> {
    pub(crate) record: &'a Record,
    /// The first network of the Services, where there is Kubernetes.
    pub(crate) services: Option<IpNet>,
}

impl Variables<'_> {
    /// What the scripts and templates of the image in `slot` see on a host.
    pub(crate) fn env(&self, slot: &str, member: &Member) -> Env {
        let record = self.record;
        let mut env =
            record.legacy_base().map(|legacy_base| legacy_base.env(record)).unwrap_or_default();
        let ip = member.node.as_ref().map(|node| node.ip).or(member.address.ip());
        env.0.extend(ip.map(|ip| ("HostIP".into(), ip.to_string())));
        for (name, at) in [("KubeSvcIP", 1), ("DNSSvcIP", 10)] {
            let address = self.services.as_ref().and_then(|network| nth_address(network, at));
            env.0.extend(address.map(|address| (name.into(), address.to_string())));
        }
        // An application of sealos's counts on the variables of its base.
        let shared =
            |image: &&InstalledImage| image.slot == BASE_SLOT && image.maker == Some(Maker::Sealos);
        let images = record.images.iter().filter(|image| image.slot == slot || shared(image));
        images.for_each(|image| env.extend(&image.env));
        env.extend(&record.env());
        env.extend(&member.env);
        env
    }
}

impl LegacyBase {
    /// What sealer gives every script and template.
    fn env(&self, record: &Record) -> Env {
        let LegacyRegistry { domain, port, .. } = &self.registry;
        let mut env = Env::default();
        let mut add = |prefix: &str, domain: &str, port: &str, url: &str| {
            for (name, value) in [("Domain", domain), ("Port", port), ("URL", url)] {
                env.0.insert(format!("{prefix}Registry{name}"), value.into());
            }
        };
        match &record.settings.registry {
            None => ["", "Local"]
                .iter()
                .for_each(|it| add(it, domain, &port.to_string(), &self.registry.address())),
            Some(site) => {
                let host = site.location.split('/').next().unwrap_or_default();
                let (domain, port) = host.rsplit_once(':').unwrap_or((host, ""));
                ["", "External"].iter().for_each(|it| add(it, domain, port, &site.location));
            }
        }
        env.0.insert("ContainerRuntime".into(), self.runtime.clone());
        let version = record.kubernetes.iter().map(|it| format!("v{}", it.version));
        env.0.extend(version.map(|version| ("SEALOS_SYS_KUBE_VERSION".into(), version)));
        env
    }
}
