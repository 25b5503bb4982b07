//! KubeKey 4's `Inventory`: hosts, groups of groups, and variables at each level.

use std::collections::BTreeSet;

use sealift_image::{Result, text};

use super::hosts::Written;
use crate::clusterfile::{Reader, fields};
use crate::spec::host::HostSpec;
use crate::spec::names::Label;
use crate::yaml::Yaml;

const ROLES: [(&str, &str); 4] = [
    ("kube_control_plane", "master"),
    ("kube_worker", "worker"),
    ("etcd", "etcd"),
    ("image_registry", "registry"),
];
const VARIABLES: [&str; 4] = ["connector", "internal_ipv4", "internal_ipv6", "labels"];
const CONNECTOR: [&str; 7] =
    ["type", "host", "port", "user", "password", "private_key", "private_key_content"];

struct Group<'a> {
    key: &'a Yaml,
    body: &'a Yaml,
    /// With those of the groups in it.
    hosts: BTreeSet<&'a str>,
}

impl Reader {
    pub(in crate::clusterfile) fn inventory<'a>(&mut self, document: &'a Yaml) -> Result<()> {
        let spec = fields::spec(document)?.ok_or_else(|| document.error("spec is missing here"))?;
        spec.only(&["hosts", "groups", "vars"])?;
        self.file.name =
            document.optional("metadata.name", |it| it.checked(|it| it.to_lowercase().parse()))?;
        let listed = spec.get("hosts").map_or(Ok(&[][..]), Yaml::entries)?;
        let mut hosts: Vec<(&Yaml, &Yaml)> =
            listed.iter().map(|(name, host)| (name, host)).collect();
        let groups = groups(spec.require("groups")?, &mut hosts)?;
        let shared =
            groups.iter().map(|group| group.body).chain([spec]).filter_map(|it| it.get("vars"));
        listed.iter().try_for_each(|(_, host)| self.check_variables(host))?;
        for variables in shared {
            self.check_variables(variables)?;
            self.unused_keys(variables, &["labels"], "only a host's own are read");
        }
        for (name, host) in hosts {
            let own: Vec<&Group> = groups
                .iter()
                .filter(|group| name.text().is_ok_and(|it| group.hosts.contains(it)))
                .collect();
            let variable = |path: &str| {
                let names_it = |group: &&&Group| {
                    group.body.list("hosts").iter().any(|it| it.text().ok() == name.text().ok())
                };
                let has = |group: &&Group<'a>| group.body.get("vars")?.at(path);
                let mut of_groups: Vec<&Yaml> =
                    own.iter().filter(names_it).filter_map(has).collect();
                // The groups that name it win over those around them.
                if of_groups.is_empty() {
                    of_groups.extend(own.iter().filter_map(has));
                }
                let mut of_groups = of_groups.into_iter();
                match (host.at(path), of_groups.next()) {
                    (None, Some(first)) => {
                        match of_groups.find(|other| other.text().ok() != first.text().ok()) {
                            Some(other) => Err(other
                                .error(format!("two groups of {} differ in {path}", name.text()?))),
                            None => Ok(Some(first)),
                        }
                    }
                    (found, _) => Ok(found.or(spec.get("vars").and_then(|it| it.at(path)))),
                }
            };
            let connector = |key: &str| variable(&format!("connector.{key}"));
            let (ipv4, ipv6) = (variable("internal_ipv4")?, variable("internal_ipv6")?);
            if let Some(second) = ipv4.and(ipv6) {
                self.unused(second, "internal_ipv6", "a Node registers with one address");
            }
            let internal_address = ipv4.or(ipv6);
            let address = connector("host")?.unwrap_or(name);
            let is_local = connector("type")?
                .map_or(address.text()? == "localhost", |it| it.text().is_ok_and(|it| it != "ssh"));
            if is_local {
                let help = "give it a connector with type: ssh and its address; `sealift run IMAGE` with no hosts installs on this machine";
                self.refuse(name, &format!("{} is not reached over SSH", name.text()?), help);
            }
            let found = Written {
                host,
                name,
                address: Ok(address),
                internal_address,
                port: connector("port")?,
                user: connector("user")?,
                password: connector("password")?,
                key_file: connector("private_key")?,
                key_text: connector("private_key_content")?,
            };
            let roles = own.iter().map(|group| role(group.key)).collect::<Result<Vec<_>>>()?;
            self.take_host(found, roles.into_iter().flatten().collect(), true)?;
        }
        match self.file.cluster.hosts.iter().any(HostSpec::is_master) {
            true => Ok(()),
            false => {
                Err(spec.require("groups")?.error("no host is in the group kube_control_plane"))
            }
        }
    }

    fn check_variables(&mut self, variables: &Yaml) -> Result<()> {
        variables.optional("connector", |connector| connector.only(&CONNECTOR).map(drop))?;
        for (key, _) in variables.entries()? {
            match key.text()? {
                known if VARIABLES.contains(&known) => {}
                slip if text::nearest(slip, VARIABLES).is_some() => {
                    return Err(key.unknown("key", slip, &VARIABLES));
                }
                other => self.unused(
                    key,
                    other,
                    "sealift runs none of KubeKey's playbooks; use a hook or kubeadm's documents",
                ),
            }
        }
        Ok(())
    }
}

/// A host that only a group names is added to `hosts`.
fn groups<'a>(written: &'a Yaml, hosts: &mut Vec<(&'a Yaml, &'a Yaml)>) -> Result<Vec<Group<'a>>> {
    let entries = written.entries()?;
    if entries.len() > 100 {
        return Err(written.error("an inventory may have at most 100 groups"));
    }
    let names = entries.iter().map(|(key, _)| key.text()).collect::<Result<Vec<_>>>()?;
    let listed = hosts.iter().map(|(name, _)| name.text()).collect::<Result<Vec<_>>>()?;
    let (mut all, mut known) = (Vec::new(), BTreeSet::from_iter(listed.iter().copied()));
    for (key, body) in entries {
        let (mut group, mut left, mut seen) =
            (Group { key, body, hosts: BTreeSet::new() }, vec![body], BTreeSet::new());
        while let Some(inner) = left.pop() {
            for item in inner.only(&["hosts", "groups", "vars"])?.list("hosts") {
                let name = item.text()?;
                // `node3` beside `node1` is one more host, and `ndoe1` is a slip.
                let stem =
                    |name: &str| name.trim_end_matches(|c: char| c.is_ascii_digit()).to_owned();
                if !known.contains(name)
                    && text::nearest(name, &listed).is_some_and(|near| stem(near) != stem(name))
                {
                    return Err(item.unknown("host", name, &listed));
                }
                hosts.extend(known.insert(name).then_some((item, item)));
                group.hosts.insert(name);
            }
            for item in inner.list("groups") {
                let name = item.text()?;
                let at = names
                    .iter()
                    .position(|it| *it == name)
                    .ok_or_else(|| item.unknown("group", name, &names))?;
                left.extend(seen.insert(at).then_some(&entries[at].1));
            }
        }
        all.push(group);
    }
    Ok(all)
}

fn role(group: &Yaml) -> Result<Option<String>> {
    let (name, known) = (group.text()?, ROLES.map(|(name, _)| name));
    match ROLES.iter().find(|(known, _)| *known == name) {
        Some((_, role)) => Ok(Some((*role).into())),
        None if ["k8s_cluster", "all"].contains(&name) => Ok(None),
        None if text::nearest(name, known).is_some() || ["master", "worker"].contains(&name) => {
            Err(group.unknown("group", name, &known))
        }
        None => group.checked(|name| Label::check(name, "")).map(|()| Some(name.into())),
    }
}
