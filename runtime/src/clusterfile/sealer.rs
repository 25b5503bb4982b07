//! The `Cluster` document, in sealer's shape.

use std::path::{Path, PathBuf};

use sealift_image::registry::Site;
use sealift_image::{Error, Location, Result, text};

use super::ClusterFile;
use super::yaml::Yaml;
use crate::cluster::{Env, Folders, HostAlias, HostSpec, Role, SiteRegistry, Ssh};
use crate::names::{Label, Name, parse_addresses};

pub(super) fn read(document: &Yaml, path: &Path, file: &mut ClusterFile) -> Result<()> {
    document.only(&["apiVersion", "kind", "metadata", "spec", "status"])?;
    if let Some(metadata) = document.get("metadata") {
        metadata.only(&["name", "namespace", "creationTimestamp", "labels", "annotations"])?;
        file.name = optional(metadata, "name", |name| name.checked(str::parse))?;
    }
    let Some(spec) = document.get("spec") else { return Ok(()) };
    spec.only(&[
        "image",
        "hosts",
        "ssh",
        "env",
        "cmd",
        "cmd_args",
        "appNames",
        "dataRoot",
        "folders",
        "hostAliases",
        "timeServers",
        "containerRuntime",
        "registry",
    ])?;
    if let Some(unused) = spec.get("cmd_args") {
        let Location { file: name, line, .. } = unused.location();
        file.warnings.push(format!("{name}:{line}: cmd_args has no effect; commands see env"));
    }
    if let Some(runtime) = spec.get("containerRuntime")
        && let Some(kind) = runtime.only(&["type"])?.get("type")
        && kind.text()? != "containerd"
    {
        return Err(kind.error("sealift installs containerd, and no other runtime"));
    }
    file.images = optional(spec, "image", Yaml::texts)?.unwrap_or_default();

    let cluster = &mut file.cluster;
    cluster.ssh = ssh(spec, path)?;
    cluster.data_root = optional(spec, "dataRoot", |root| root.checked(str::parse))?;
    for group in list(spec, "hosts") {
        hosts(group, path, &mut cluster.hosts)?;
    }
    let settings = &mut cluster.settings;
    settings.env = env(spec)?;
    if spec.get("cmd").or(spec.get("appNames")).is_some() {
        settings.commands = optional(spec, "cmd", Yaml::texts)?;
        settings.applications = optional(spec, "appNames", Yaml::texts)?;
    }
    settings.time_servers = list(spec, "timeServers").map(host_name).collect::<Result<_>>()?;
    for alias in list(spec, "hostAliases") {
        alias.only(&["ip", "hostnames"])?;
        let hostnames = alias.require("hostnames")?.items().iter().map(host_name);
        settings.host_aliases.push(HostAlias {
            ip: alias.require("ip")?.parse("an IP address")?,
            hostnames: hostnames.collect::<Result<_>>()?,
        });
    }
    if let Some(registry) = spec.get("registry") {
        registry.only(&["externalRegistry", "localRegistry"])?;
        settings.registry =
            optional(registry, "externalRegistry", |site| site_registry(site, path))?;
        if let Some(Location { file: name, line, .. }) =
            registry.get("localRegistry").map(Yaml::location)
        {
            file.warnings.push(format!("{name}:{line}: localRegistry has no effect; bundled images are served under their own names"));
        }
    }
    if let Some(folders) = spec.get("folders") {
        folders.only(&["containerd", "kubelet", "etcd"])?;
        let folder = |key| optional(folders, key, |folder| folder.checked(str::parse));
        settings.folders = Folders {
            containerd: folder("containerd")?,
            kubelet: folder("kubelet")?,
            etcd: folder("etcd")?,
        };
    }
    Ok(())
}

/// One item of `hosts`: settings that one or more addresses share.
fn hosts(group: &Yaml, path: &Path, all: &mut Vec<HostSpec>) -> Result<()> {
    group.only(&["ips", "roles", "ssh", "env", "labels", "taints", "name", "nodeIP"])?;
    let (mut role, mut extra_roles) = (Role::Node, Vec::new());
    for item in group.require("roles")?.items() {
        match item.text()?.to_lowercase().as_str() {
            "master" | "control-plane" => role = Role::Master,
            "node" | "worker" => {}
            other => {
                if let Some(near) = text::nearest(other, ["master", "control-plane"]) {
                    let help = format!("did you mean {near}?");
                    return Err(item.error(format!("unknown role {other}")).with_help(help));
                }
                extra_roles
                    .push(item.checked(|role| Label::check(role, "").map(|()| role.into()))?);
            }
        }
    }
    let mut labels = std::collections::BTreeMap::new();
    for (key, value) in group.get("labels").map_or(Ok(&[][..]), Yaml::entries)? {
        let value = value.text()?;
        key.checked(|key| Label::check(key, value))?;
        labels.insert(key.text()?.to_owned(), value.to_owned());
    }
    let name: Option<Name> = optional(group, "name", |name| name.checked(str::parse))?;
    let node_ip = optional(group, "nodeIP", |ip| ip.parse("an IP address"))?;
    let taints: Vec<_> =
        list(group, "taints").map(|taint| taint.checked(str::parse)).collect::<Result<_>>()?;
    let (ssh, env) = (ssh(group, path)?, env(group)?);

    let first = all.len();
    for item in list(group, "ips") {
        for address in item.checked(parse_addresses)? {
            if all.iter().any(|host| host.address == address) {
                return Err(item.error(format!("{address} is listed twice")));
            }
            all.push(HostSpec {
                extra_roles: extra_roles.clone(),
                ssh: ssh.clone(),
                name: name.clone(),
                node_ip,
                env: env.clone(),
                labels: labels.clone(),
                taints: taints.clone(),
                ..HostSpec::new(address, role)
            });
        }
    }
    if all.len() > first + 1 && (name.is_some() || node_ip.is_some()) {
        return Err(group.error("name and nodeIP are for one host, and this item has several"));
    }
    Ok(())
}

fn site_registry(site: &Yaml, path: &Path) -> Result<SiteRegistry> {
    site.only(&["domain", "port", "prefix", "username", "password", "caFile", "plainHTTP"])?;
    let text = |key| optional(site, key, |value| Ok(value.text()?.to_owned()));
    let port =
        optional(site, "port", |port| port.parse::<u16>("a port"))?.map(|port| format!(":{port}"));
    let location = site.require("domain")?.checked(|domain| {
        format!("{domain}{}/{}", port.unwrap_or_default(), text("prefix")?.unwrap_or_default())
            .parse::<Site>()
    })?;
    let login = match (text("username")?, text("password")?) {
        (None, None) => None,
        (Some(user), Some(password)) => Some((user, password)),
        _ => return Err(site.error("username and password go together")),
    };
    let ca = optional(site, "caFile", |file| {
        file.checked(|file| {
            let pem = text::read(&beside(path, file)?, 1 << 20)?;
            let is_pem = pem.contains("-----BEGIN CERTIFICATE-----");
            is_pem
                .then_some(pem)
                .ok_or_else(|| Error::input(format!("{file} holds no certificate in PEM")))
        })
    })?;
    let plain_http = optional(site, "plainHTTP", Yaml::flag)?.unwrap_or(false);
    Ok(SiteRegistry { location: location.to_string(), plain_http, ca, login })
}

fn ssh(parent: &Yaml, path: &Path) -> Result<Ssh> {
    let Some(ssh) = parent.get("ssh") else { return Ok(Ssh::default()) };
    ssh.only(&["user", "passwd", "pk", "pkPasswd", "port", "encrypted"])?;
    if optional(ssh, "encrypted", Yaml::flag)? == Some(true) {
        return Err(ssh
            .require("encrypted")?
            .error("sealift cannot read a password that sealer encrypted")
            .with_help("remove passwd and encrypted, and set SEALIFT_PASSWD"));
    }
    let secret = |key| optional(ssh, key, |value| Ok(value.text()?.into()));
    Ok(Ssh {
        user: optional(ssh, "user", |user| Ok(user.text()?.into()))?,
        port: optional(ssh, "port", |port| port.parse::<std::num::NonZeroU16>("a port"))?
            .map(u16::from),
        key_file: optional(ssh, "pk", |key| key.checked(|key| beside(path, key)))?,
        password: secret("passwd")?,
        key_passphrase: secret("pkPasswd")?,
    })
}

/// A path in the file, which starts at the file's folder or at `~`.
pub(super) fn beside(file: &Path, path: &str) -> Result<PathBuf> {
    let path = match (path.strip_prefix("~/"), std::env::home_dir()) {
        (Some(rest), Some(home)) => home.join(rest),
        _ => file.with_file_name("").join(path),
    };
    Ok(std::path::absolute(path)?)
}

pub(super) fn env(parent: &Yaml) -> Result<Env> {
    let mut env = Env::default();
    list(parent, "env").try_for_each(|pair| pair.checked(|pair| env.set(pair)))?;
    Ok(env)
}

fn host_name(item: &Yaml) -> Result<String> {
    item.checked(|name| {
        let plain = |c: char| c.is_ascii_alphanumeric() || "._-:".contains(c);
        if name.is_empty() || !name.chars().all(plain) {
            return Err(Error::input(format!("{name:?} is not a host's name or address")));
        }
        Ok(name.into())
    })
}

pub(super) fn list<'a>(parent: &'a Yaml, key: &str) -> impl Iterator<Item = &'a Yaml> + use<'a> {
    parent.get(key).into_iter().flat_map(Yaml::items)
}

pub(super) fn optional<T>(
    parent: &Yaml,
    key: &str,
    read: impl FnOnce(&Yaml) -> Result<T>,
) -> Result<Option<T>> {
    parent.get(key).map(read).transpose()
}
