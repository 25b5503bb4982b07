//! Who is asking, about which cluster, and with what means of getting in.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use sealift_image::report::Reporter;
use sealift_image::signature::PublicKey;
use sealift_image::{Error, ErrorKind, Result, Store, text};
use sealift_transfer::{Connector, Host, HostAddress, HostKeys};

use crate::spec::cluster::Cluster;
use crate::spec::host::Ssh;
use crate::spec::names::Name;
use crate::state::cache::ClusterCache;
use crate::state::record::Record;
use crate::state::versions::Versions;

/// The start of every command that reaches hosts.
#[derive(Debug, Clone)]
pub struct ClusterClient {
    pub store: Store,
    /// sealift's home folder on this machine.
    pub home: PathBuf,
    pub cluster: Name,
    /// Login settings from the command line.
    pub ssh: Ssh,
    /// A cluster file, if one was given: its logins are used, and its masters are asked.
    pub file: Cluster,
    /// Control-plane hosts to ask for the cluster's record, beside those known here.
    pub via: Vec<HostAddress>,
    pub known_hosts: Option<PathBuf>,
    /// New host keys that the user vouches for.
    pub accepted_keys: BTreeMap<HostAddress, String>,
    /// The key that must have signed every image.
    pub signing_key: Option<PublicKey>,
    pub reporter: Reporter,
}

impl ClusterClient {
    /// The cluster whose record `home` has, if it has exactly one.
    pub fn only_known(home: &Path) -> Option<Name> {
        let names = ClusterCache::names(home).into_iter().filter_map(|name| name.parse().ok());
        let mut known = names.filter(|name| ClusterCache::new(home, name).record_path().exists());
        known.next().filter(|_| known.next().is_none())
    }

    /// What `cluster` runs, if `home` has its record and its install came far enough to upgrade it.
    pub fn installed(home: &Path, cluster: &Name) -> Result<Option<Versions>> {
        let record = ClusterCache::new(home, cluster).record()?;
        Ok(record
            .filter(|it| it.is_running() || it.kubernetes.is_none())
            .as_ref()
            .map(Versions::settled))
    }

    pub(crate) fn cache(&self) -> ClusterCache {
        ClusterCache::new(&self.home, &self.cluster)
    }

    pub(crate) fn unknown_cluster(&self) -> Error {
        let known = ClusterCache::names(&self.home);
        let help = match text::nearest(&self.cluster, &known).or(known.first()) {
            Some(_) => format!("name one with --cluster: {}", known.join(", ")),
            None => {
                "name one of its control-plane hosts with --via, or install it with `sealift run`"
                    .into()
            }
        };
        Error::input(format!("there is no cluster {} that this machine knows of", self.cluster))
            .with_help(help)
    }

    pub(crate) fn connector(&self, record: Option<&Record>) -> Connector {
        let members = record.iter().flat_map(|record| &record.members);
        let pinned = members.filter_map(|m| Some((m.address.clone(), m.host_key.clone()?)));
        let keys = HostKeys {
            known_hosts: self.known_hosts.clone(),
            record_in: self.home.join("known_hosts"),
            pinned: pinned.collect(),
            accepted: self.accepted_keys.clone(),
        };
        Connector::new(keys, self.reporter.clone())
    }

    /// Logs in, and says which settings did it. Those that worked before come first, since
    /// the flags of a `join` may be meant for the new host alone. A new host that refuses what was
    /// asked for is tried with the control plane's login.
    pub(crate) async fn connect(
        &self,
        connector: &Connector,
        address: &HostAddress,
        record: Option<&Record>,
        local: bool,
    ) -> Result<(Host, Ssh)> {
        let recorded = record.and_then(|record| record.member(address));
        let is_here = |ip| std::net::UdpSocket::bind((ip, 0)).is_ok();
        if (local || recorded.is_some_and(|spec| spec.local)) && address.ip().is_some_and(is_here) {
            return Ok((Host::local(address.clone()).await?, Ssh::default()));
        }
        let listed = self.file.hosts.iter().find(|host| host.address == *address);
        let asked =
            listed.map_or(self.ssh.clone(), |host| host.ssh.or(&self.ssh)).or(&self.file.ssh);
        let model = recorded.or_else(|| record?.masters().find(|it| !it.local));
        let mut before = model.map(|it| it.ssh.clone()).unwrap_or_default();
        // The record may come from another operator's machine.
        before.key_file.take_if(|file| !file.exists());
        let (first, second) = if recorded.is_some() {
            (before.or(&asked), asked.or(&before))
        } else {
            before.key_file.take_if(|_| asked.password.is_some() || asked.key_text.is_some());
            // A wrong password must not be tried twice for the same user.
            if asked.password.is_some() {
                before.user.take_if(|user| user == "root");
                before.port.take_if(|port| *port == 22);
            }
            (asked.clone(), asked.or(&before))
        };
        match connector.connect(address, &first.login()).await {
            Ok(host) => Ok((host, first)),
            Err(error) if first.same_login(&second) => Err(error),
            Err(error) if error.kind() == ErrorKind::Transient && first.port == second.port => {
                Err(error)
            }
            Err(refusal) => match connector.connect(address, &second.login()).await {
                Ok(host) => Ok((host, second)),
                Err(error) if recorded.is_none() && error.kind() == ErrorKind::Transient => {
                    Err(refusal)
                }
                Err(error) => Err(error),
            },
        }
    }
}
