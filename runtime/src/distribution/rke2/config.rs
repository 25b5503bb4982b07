//! `config.yaml` and `registries.yaml`, and the cluster's passwords.

use ipnet::IpNet;
use sealift_image::registry::Site;
use sealift_image::{Digest, Error, Result};
use serde_json::{Map, Value, json};

use super::Rke2;
use crate::agent::services::{self, MIRROR_PROXY_PORT};
use crate::distribution::{Distribution, NodeHost, common};
use crate::host::config::HostConfig;
use crate::host::profile::RKE2_DATA;
use crate::spec::host::Role;
use crate::state::paths::{RUNTIME_SOCKET, SITE_CA};
use crate::yaml::{merge, to_yaml};

impl Rke2 {
    /// What the site asks for hosts of `role`.
    fn asked(&self, role: Role) -> Map<String, Value> {
        let own = if role == Role::Master { &self.settings.server } else { &self.settings.agent };
        self.settings
            .config
            .iter()
            .chain(own)
            .map(|(key, value)| (key.clone(), value.clone()))
            .collect()
    }

    pub(super) fn given(&self, role: Role, key: &str) -> Option<Value> {
        self.asked(role).remove(key).filter(|value| !value.is_null())
    }

    pub(super) fn given_keys(&self, role: Role) -> impl Iterator<Item = String> {
        self.asked(role).into_iter().map(|(key, _)| key.trim_end_matches('+').into())
    }

    /// The items of a key that takes a list, or text with commas.
    pub(super) fn listed(&self, role: Role, key: &str) -> Vec<String> {
        let items = items(self.given(role, key).unwrap_or_default());
        let texts = items.iter().map(|it| it.as_str().map_or(it.to_string(), Into::into));
        texts
            .flat_map(|text| text.split(',').map(|it| it.trim().into()).collect::<Vec<_>>())
            .collect()
    }

    /// A site that names one of RKE2's networks gets that, though the base has plugins for sealift's.
    pub(super) fn has_own_network(&self) -> bool {
        self.kubernetes.own_network
            && self.listed(Role::Master, "cni").iter().all(|it| it == "none")
    }

    pub(super) fn subnets(&self, key: &str, defaults: [&str; 2]) -> Result<Vec<IpNet>> {
        let mut nodes = self.record.members.iter().filter_map(|member| member.node.as_ref());
        let default = defaults[usize::from(nodes.next().is_some_and(|node| node.ip.is_ipv6()))];
        let mut given = self.listed(Role::Master, key);
        given.extend(given.is_empty().then(|| default.into()));
        let wrong =
            |text: &str| Error::input(format!("{key} {text:?} is not a network such as {default}"));
        given.iter().map(|text| text.parse().map_err(|_| wrong(text))).collect()
    }

    /// A password that follows from a key in the cluster's record, which agents never see. So a
    /// backup opens on new hosts, and a reinstalled host has the password that its name had.
    fn password(&self, purpose: &str) -> String {
        let key = &self.kubernetes.mirror_keys.server_key;
        Digest::of(format!("{purpose}\n{key}\n{purpose}").as_bytes()).hex()
    }

    /// The first server takes the short token, as there is no authority yet.
    pub(super) fn first_entry(&self) -> String {
        format!("token: \"{}\"\n", self.password("server"))
    }

    fn config(&self, host: NodeHost) -> Result<Value> {
        let mut config = Value::from(self.asked(host.spec.role));
        merge(&mut config, &json!({"node-name": host.node.name, "node-ip": host.node.ip}));
        for taint in host.spec.taints.iter().filter(|taint| !taint.absent) {
            prepend(&mut config["node-taint"], [taint.to_string().into()]);
        }
        if common::has_own_resolv_conf(host.facts) {
            or_else(&mut config, "resolv-conf", common::RESOLV_CONF.into());
        }
        // These settings belong to a network namespace that the host is not in.
        if host.facts.foreign_conntrack {
            let limits = [
                "conntrack-max-per-core=0",
                "conntrack-tcp-timeout-established=0",
                "conntrack-tcp-timeout-close-wait=0",
            ];
            prepend(&mut config["kube-proxy-arg"], limits.map(Value::from));
        }
        if !host.spec.is_master() {
            return Ok(config);
        }
        config["agent-token"] = self.password("agent").into();
        or_else(&mut config, "advertise-address", json!(host.node.ip));
        let networks = Distribution::networks(self)?;
        for (key, ranges) in [("cluster-cidr", networks.pods), ("service-cidr", networks.services)]
        {
            config[key] = ranges.iter().map(IpNet::to_string).collect::<Vec<_>>().join(",").into();
        }
        if self.kubernetes.own_network || self.kubernetes.launches_network {
            or_else(&mut config, "cni", "none".into());
        }
        if !self.kubernetes.api_names.is_empty() {
            prepend(&mut config["tls-san"], self.kubernetes.api_names.iter().map(|it| json!(it)));
        }
        Ok(config)
    }

    /// The site's mirrors, behind the one that has the bundled images.
    pub(super) fn registries(&self) -> Result<Value> {
        let mut file = Value::from(self.settings.registries.clone());
        let Some(registry) = &self.record.settings.registry else {
            let own = format!("127.0.0.1:{MIRROR_PROXY_PORT}");
            merge(
                &mut file,
                &json!({"mirrors": {"*": {}}, "configs": {&own: {"tls": services::client_files()}}}),
            );
            let mirrors = file["mirrors"].as_object_mut().into_iter().flat_map(Map::values_mut);
            for mirror in mirrors {
                prepend(&mut mirror["endpoint"], [format!("https://{own}").into()]);
            }
            return Ok(file);
        };
        let (site, host): (Site, _) =
            (registry.location.parse()?, registry.location.split('/').next().unwrap_or_default());
        let scheme = if registry.plain_http { "http" } else { "https" };
        for origin in self.kubernetes.registries() {
            merge(&mut file, &json!({"mirrors": {origin: {}}}));
            let url = format!("{scheme}://{host}/v2/{}", site.namespace(origin));
            prepend(&mut file["mirrors"][origin]["endpoint"], [url.into()]);
        }
        let auth = registry
            .login
            .as_ref()
            .map(|(user, password)| json!({"username": user, "password": password}));
        let tls = registry.ca.as_ref().map(|_| json!({"ca_file": SITE_CA}));
        merge(&mut file, &json!({"configs": {host: {"auth": auth, "tls": tls}}}));
        Ok(file)
    }

    pub(super) fn set_up_files(&self, host: NodeHost, setup: &mut HostConfig) -> Result<()> {
        setup.secret("/etc/rancher/rke2/config.yaml", to_yaml(&self.config(host)?)?, None);
        setup.secret("/etc/rancher/rke2/registries.yaml", to_yaml(&self.registries()?)?, None);
        let password = self.password(&format!("node {}", host.node.name));
        setup.secret("/etc/rancher/node/password", password + "\n", None);
        setup.file(RUNTIME_SOCKET, "/run/k3s/containerd/containerd.sock\n".into(), None);
        if let Some(ca) = self.record.settings.registry.as_ref().and_then(|site| site.ca.clone()) {
            setup.file(SITE_CA, ca, None);
        }
        if host.facts.lacks_oom_control {
            let path = format!("{RKE2_DATA}/agent/etc/containerd/config-v3.toml.tmpl");
            setup.file(&path, include_str!("containerd.toml.tmpl").into(), None);
            let config = "version = 3\n[plugins.'io.containerd.cri.v1.runtime']\nrestrict_oom_score_adj = true\n";
            setup.file("/etc/sealift/containerd.toml", config.into(), None);
        }
        Ok(())
    }
}

fn items(value: Value) -> Vec<Value> {
    match value {
        Value::Null => Vec::new(),
        Value::Array(items) => items,
        one => vec![one],
    }
}

fn prepend(list: &mut Value, first: impl IntoIterator<Item = Value>) {
    *list = first.into_iter().chain(items(list.take())).collect();
}

fn or_else(config: &mut Value, key: &str, value: Value) {
    if config[key].is_null() {
        config[key] = value;
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::distribution::maintenance::Maintenance;
    use crate::host::facts::Facts;
    use crate::spec::host::HostSpec;
    use crate::state::kubernetes::Kubernetes;
    use crate::state::member::{Member, NodeIdentity};
    use crate::state::pki::MirrorKeys;
    use crate::state::record::Record;

    fn rke2(settings: Value) -> Rke2 {
        let mut record = Record::new("a".parse().unwrap(), "/a".parse().unwrap()).unwrap();
        record.settings.rke2 = Some(serde_json::from_value(settings).unwrap());
        let kubernetes = Kubernetes::new(
            "rke2",
            semver::Version::new(1, 34, 3),
            MirrorKeys::generate().unwrap(),
        );
        Rke2::new(&record, &Kubernetes { own_network: false, ..kubernetes })
    }

    fn config(rke2: &Rke2, role: Role) -> Value {
        let spec = Member::new(HostSpec::new("10.0.0.1".parse().unwrap(), role));
        let node = NodeIdentity { name: "one".parse().unwrap(), ip: [10, 0, 0, 1].into() };
        let facts = Facts { nameservers: vec![[10, 0, 0, 2].into()], ..Facts::default() };
        rke2.config(NodeHost { spec: &spec, node: &node, facts: &facts }).unwrap()
    }

    #[test]
    fn an_agent_gets_its_own_keys_and_no_token() {
        let mut rke2 = rke2(
            json!({"config": {"debug": true}, "server": {"tls-san": "lb"}, "agent": {"debug": false}}),
        );
        rke2.kubernetes.api_names.insert("api".into());
        assert_eq!(
            config(&rke2, Role::Node),
            json!({"debug": false, "node-name": "one", "node-ip": "10.0.0.1"})
        );
        let server = config(&rke2, Role::Master);
        assert_eq!((&server["tls-san"], &server["cni"]), (&json!(["api", "lb"]), &Value::Null));
        assert!(!rke2.first_entry().contains(server["agent-token"].as_str().unwrap()));
        rke2.kubernetes.launches_network = true;
        assert_eq!(config(&rke2, Role::Master)["cni"], "none");
    }

    #[test]
    fn the_bundled_images_come_before_each_of_the_sites_mirrors() {
        let site = rke2(
            json!({"registries": {"mirrors": {"quay.io": {"endpoint": ["https://m"]}, "ghcr.io": null}}}),
        );
        let own = "https://127.0.0.1:6445";
        let wanted = json!({"*": {"endpoint": [own]}, "ghcr.io": {"endpoint": [own]}, "quay.io": {"endpoint": [own, "https://m"]}});
        assert_eq!(site.registries().unwrap()["mirrors"], wanted);
        assert_ne!(site.components(&[]).unwrap(), rke2(json!({})).components(&[]).unwrap());
    }
}
