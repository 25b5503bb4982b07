//! KubeKey's `hosts` and `roleGroups`.

use std::collections::BTreeMap;
use std::net::IpAddr;

use sealift_image::{Result, text};

use crate::clusterfile::{Reader, fields, plugin};
use crate::spec::cluster::HostAlias;
use crate::spec::host::{HostSpec, Role, Ssh};
use crate::spec::names::{CONTROL_PLANE, Label, MAX_HOSTS};
use crate::yaml::Yaml;

/// Where a file says each thing about a host, under whatever keys.
pub(super) struct Written<'a> {
    pub(super) host: &'a Yaml,
    pub(super) name: &'a Yaml,
    /// A host that is left out needs none.
    pub(super) address: Result<&'a Yaml>,
    pub(super) internal_address: Option<&'a Yaml>,
    pub(super) port: Option<&'a Yaml>,
    pub(super) user: Option<&'a Yaml>,
    pub(super) password: Option<&'a Yaml>,
    pub(super) key_file: Option<&'a Yaml>,
    pub(super) key_text: Option<&'a Yaml>,
}

impl Reader {
    pub(super) fn kubekey_hosts(&mut self, spec: &Yaml) -> Result<()> {
        let mut hosts: Vec<(&str, &Yaml)> = Vec::new();
        for host in spec.require("hosts")?.items() {
            let name = host.require("name")?;
            if hosts.iter().any(|(other, _)| name.text().is_ok_and(|name| name == *other)) {
                return Err(name.error(format!("two hosts are named {}", name.text()?)));
            }
            hosts.push((name.text()?, host));
        }
        let names: Vec<&str> = hosts.iter().map(|(name, _)| *name).collect();
        let (groups, mut roles) =
            (spec.require("roleGroups")?, BTreeMap::<String, Vec<String>>::new());
        for (group, members) in groups.entries()? {
            let known = ["master", "control-plane", "worker", "etcd", "registry"];
            let role = group.text()?.to_lowercase();
            if !known.contains(&&*role) && text::nearest(&role, known).is_some() {
                return Err(group.unknown("role", &role, &known));
            }
            group.checked(|_| Label::check(&role, ""))?;
            for item in members.items() {
                for name in expand(item)? {
                    if !names.contains(&&*name) {
                        return Err(item.unknown("host", &name, &names));
                    }
                    roles.entry(name).or_default().push(role.replace("control-plane", "master"));
                }
            }
        }
        let stacked = spec.text_at("etcd.type")? != "external";
        for (name, host) in hosts {
            self.kubekey_host(host, roles.remove(name).unwrap_or_default(), stacked)?;
        }
        match self.file.cluster.hosts.iter().any(HostSpec::is_master) {
            true => Ok(()),
            false => Err(groups.error("no host is in the group control-plane")),
        }
    }

    fn kubekey_host(&mut self, host: &Yaml, roles: Vec<String>, stacked: bool) -> Result<()> {
        let name = host.require("name")?;
        let keys = [
            "address",
            "internalAddress",
            "port",
            "user",
            "password",
            "privateKeyPath",
            "privateKey",
        ];
        let [address, internal_address, port, user, password, key_file, key_text] =
            keys.map(|key| host.get(key));
        let address = address.map_or_else(|| host.require("internalAddress"), Ok);
        self.take_host(
            Written {
                host,
                name,
                address,
                internal_address,
                port,
                user,
                password,
                key_file,
                key_text,
            },
            roles,
            stacked,
        )
    }

    pub(super) fn take_host(
        &mut self,
        found: Written,
        mut roles: Vec<String>,
        stacked: bool,
    ) -> Result<()> {
        let (host, name) = (found.host, fields::host_name(found.name)?);
        let mut take = |role: &str| roles.extract_if(.., |has| has == role).count() > 0;
        let (master, etcd, registry) = (take("master"), take("etcd"), take("registry"));
        if registry {
            self.unused(
                host,
                "the role registry",
                "the control-plane hosts serve the bundled images",
            );
        }
        if stacked && etcd && !master {
            let help =
                "make it a control-plane host, or run etcd yourself and set etcd.type: external";
            self.refuse(
                host,
                &format!(
                    "{name} is an etcd host, and sealift runs etcd on the control-plane hosts"
                ),
                help,
            );
        }
        let worker = roles.iter().any(|role| role == "worker");
        if !master && !worker {
            self.unused(
                host,
                &format!("the host {name}"),
                "it is neither a control-plane host nor a worker",
            );
            return Ok(());
        }
        let ips = found
            .internal_address
            .map_or(Ok(""), Yaml::text)?
            .split(',')
            .filter(|ip| !ip.trim().is_empty());
        let ips = ips.map(|ip| ip.trim().parse::<IpAddr>()).collect::<Result<Vec<_>, _>>();
        let ips = ips.map_err(|_| {
            found.internal_address.unwrap_or(host).error("this is not an IP address")
        })?;
        if ips.len() > 1 {
            self.unused(host, "the second internalAddress", "a Node registers with one address");
        }
        let written = found.address?;
        let place = written.text()?.split(',').next().unwrap_or("");
        // Hosts behind one address differ by their ports.
        let address =
            match found.port.filter(|port| !port.is_unset()).map(fields::port).transpose()? {
                Some(port) if port != 22 && place.contains(':') => format!("[{place}]:{port}"),
                Some(port) if port != 22 => format!("{place}:{port}"),
                _ => place.into(),
            };
        let role = if master { Role::Master } else { Role::Node };
        let mut spec = HostSpec::new(written.checked(|_| address.parse())?, role);
        spec.name = Some(found.name.checked(|name| name.to_lowercase().parse())?);
        spec.node_ip = ips.first().copied();
        spec.labels = fields::labels(host)?;
        spec.extra_roles = roles;
        spec.taints
            .extend((master && worker).then(|| format!("{CONTROL_PLANE}-").parse()).transpose()?);
        spec.ssh = Ssh {
            user: found.user.map(fields::string).transpose()?,
            key_file: found.key_file.map(|key| key.checked(|key| self.beside(key))).transpose()?,
            key_text: found.key_text.map(fields::string).transpose()?.map(Into::into),
            password: found.password.map(fields::string).transpose()?.map(Into::into),
            ..Ssh::default()
        };
        let settings = &mut self.file.cluster.settings;
        if let Some(ip) = spec.node_ip.or(spec.address.ip()) {
            if let Some(other) = settings.host_aliases.iter().find(|alias| alias.ip == ip) {
                return Err(host
                    .error(format!("{name} has the address {ip}, as {} has", other.hostnames[0])));
            }
            settings.host_aliases.push(HostAlias { ip, hostnames: vec![name.clone()] });
        }
        settings.hooks.push(plugin::rename(&spec, &name));
        self.add_host(written, spec)
    }
}

/// `node[1:3]` is node1, node2 and node3.
fn expand(item: &Yaml) -> Result<Vec<String>> {
    let name = item.text()?;
    let Some((start, rest)) = name.split_once('[') else { return Ok(vec![name.into()]) };
    let range = rest.strip_suffix(']').and_then(|range| range.split_once(':'));
    match range.map(|(first, last)| (first.parse::<usize>(), last.parse::<usize>())) {
        Some((Ok(first), Ok(last))) if first <= last && last - first < MAX_HOSTS => {
            Ok((first..=last).map(|number| format!("{start}{number}")).collect())
        }
        _ => Err(item
            .error(format!("{name:?} is not a range of hosts"))
            .with_help("write node[1:10], rising")),
    }
}
