//! Values that several kinds of document have.

use std::collections::BTreeMap;
use std::path::PathBuf;

use sealift_image::oci;
use sealift_image::{Error, Result};
use secrecy::ExposeSecret;

use super::Reader;
use crate::spec::env::Env;
use crate::spec::host::HostSpec;
use crate::spec::names::{Label, MAX_HOSTS};
use crate::yaml::Yaml;

/// Those of a Kubernetes object, which the tools write when they save a file.
const METADATA: [&str; 16] = [
    "name",
    "namespace",
    "labels",
    "annotations",
    "creationTimestamp",
    "generateName",
    "selfLink",
    "uid",
    "resourceVersion",
    "generation",
    "deletionTimestamp",
    "deletionGracePeriodSeconds",
    "ownerReferences",
    "finalizers",
    "managedFields",
    "clusterName",
];

/// Checks what lies around a document's `spec`, and gives that.
pub(super) fn spec(document: &Yaml) -> Result<Option<&Yaml>> {
    document.only(&["apiVersion", "kind", "metadata", "spec", "status"])?;
    document.optional("metadata", |metadata| metadata.only(&METADATA).map(drop))?;
    Ok(document.get("spec"))
}

/// Whether a Cluster is in the dialect of sealer 0.8 or older.
pub(super) fn is_old(cluster: &Yaml) -> bool {
    let version = cluster.text_at("apiVersion").unwrap_or("");
    version.starts_with("sealer.cloud/") || version.contains(".aliyun.com/")
}

/// With `lists`, a name that is repeated gathers its values, as in old sealer.
pub(super) fn env(parent: &Yaml, lists: bool) -> Result<Env> {
    let mut env = Env::default();
    for pair in parent.list("env") {
        let mut one = Env::default();
        pair.checked(|pair| one.set(pair))?;
        for (name, value) in one.0 {
            let earlier = env.0.get(&name).filter(|_| lists).map(|earlier| format!("{earlier};"));
            env.0.insert(name, earlier.unwrap_or_default() + &value);
        }
    }
    Ok(env)
}

pub(super) fn labels(parent: &Yaml) -> Result<BTreeMap<String, String>> {
    let mut labels = BTreeMap::new();
    for (key, value) in parent.get("labels").map_or(Ok(&[][..]), Yaml::entries)? {
        let value = value.text()?;
        key.checked(|key| Label::check(key, value))?;
        labels.insert(key.text()?.to_owned(), value.to_owned());
    }
    Ok(labels)
}

pub(super) fn host_name(item: &Yaml) -> Result<String> {
    item.checked(plain_name)
}

pub(super) fn plain_name(name: &str) -> Result<String> {
    let plain = |c: char| c.is_ascii_alphanumeric() || "._-:".contains(c);
    if name.is_empty() || !name.chars().all(plain) || name.starts_with('.') {
        return Err(Error::input(format!("{name:?} is not a host's name or address")));
    }
    Ok(name.into())
}

pub(super) fn port(item: &Yaml) -> Result<u16> {
    item.parse::<std::num::NonZeroU16>("a port").map(u16::from)
}

pub(super) fn string(item: &Yaml) -> Result<String> {
    item.text().map(Into::into)
}

/// About 6 KiB for each of the most hosts that a cluster may have.
const MAX_HOST_BYTES: usize = 32 << 20;

impl Reader {
    /// A path in the file, which starts at the file's folder or at `~`.
    pub(super) fn beside(&self, path: &str) -> Result<PathBuf> {
        let path = match (path.strip_prefix("~/"), std::env::home_dir()) {
            (Some(rest), Some(home)) => home.join(rest),
            _ => self.path.with_file_name("").join(path),
        };
        Ok(std::path::absolute(path)?)
    }

    pub(super) fn add_host(&mut self, at: &Yaml, host: HostSpec) -> Result<()> {
        let hosts = &mut self.file.cluster.hosts;
        if hosts.iter().any(|other| other.address == host.address) {
            return Err(at.error(format!("{} is listed twice", host.address)));
        }
        if hosts.len() == MAX_HOSTS {
            return Err(at.error(format!("a cluster may have at most {} hosts", hosts.len())));
        }
        let key =
            host.ssh.key_text.iter().chain(&host.ssh.password).chain(&host.ssh.key_passphrase);
        self.host_bytes +=
            oci::to_bytes(&host)?.len() + key.map(|it| it.expose_secret().len()).sum::<usize>();
        if self.host_bytes > MAX_HOST_BYTES {
            return Err(at
                .error(format!(
                    "the hosts' own settings pass the limit of {} MiB in all",
                    MAX_HOST_BYTES >> 20
                ))
                .with_help(
                    "each host keeps a copy of its item's env; move what many share to spec.env",
                ));
        }
        hosts.push(host);
        Ok(())
    }
}
