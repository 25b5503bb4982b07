//! Giving a host's certificates and configuration its new address.

use std::collections::BTreeSet;
use std::net::{IpAddr, SocketAddr};

use sealift_image::Result;
use serde::{Deserialize, Serialize};

use super::certificates::{reissue, renew_files};
use super::command::{run_phases, with_certificates_in};
use crate::agent::node::LocalNode;
use crate::spec::host::Role;

const KUBECONFIGS: [&str; 5] =
    ["admin", "super-admin", "kubelet", "controller-manager", "scheduler"];

#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Readdress {
    pub(crate) config: String,
    /// Where its own API server listens, on a control-plane host.
    pub(crate) server: Option<SocketAddr>,
    pub(crate) old_ips: BTreeSet<IpAddr>,
    /// The cluster's `controlPlaneEndpoint`.
    pub(crate) endpoint: String,
    pub(crate) has_etcd: bool,
}

impl Readdress {
    pub(super) fn run(&self, node: &LocalNode) -> Result<()> {
        for path in KUBECONFIGS.map(|name| format!("/etc/kubernetes/{name}.conf")) {
            if node.disk.exists(&path)? {
                let text = self.with_new_server(&node.disk.read_text(&path)?);
                node.disk.write(path, text.as_bytes(), 0o600)?;
            }
        }
        if node.role == Role::Master {
            // They may have expired while the hosts were off.
            renew_files(node)?;
            run_phases(node, &self.config, &[&["control-plane", "all"]])?;
        }
        if self.has_etcd {
            ["etcd/server", "etcd/peer"].iter().try_for_each(|name| reissue(node, name))?;
            run_phases(node, &self.config, &[&["etcd", "local"]])?;
        }
        // kubeadm would take a worker's lone CA certificate for a broken external authority.
        let config = with_certificates_in("/nonexistent", &self.config)?;
        run_phases(node, &config, &[&["kubelet-start"]])?;
        ["/etc/kubernetes", "/var/lib/kubelet"].iter().try_for_each(|it| node.disk.sync_all(it))
    }

    /// kubeadm points each kubeconfig at the host's own API server or at the endpoint.
    fn with_new_server(&self, kubeconfig: &str) -> String {
        let line = |line: &str| {
            let (key, server) = line.split_once("server: https://")?;
            let ip = server.trim().parse::<SocketAddr>().ok()?.ip();
            let is_own = |own: &SocketAddr| {
                (ip == own.ip() || self.old_ips.contains(&ip)) && server.trim() != self.endpoint
            };
            let new =
                self.server.filter(is_own).map_or(self.endpoint.clone(), |own| own.to_string());
            Some(format!("{key}server: https://{new}\n"))
        };
        kubeconfig.split_inclusive('\n').map(|it| line(it).unwrap_or(it.into())).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_kubeconfig_follows_the_hosts_own_server_or_the_endpoint_and_a_name_stays() {
        let mut readdress = Readdress {
            config: String::new(),
            server: "10.1.0.1:6443".parse().ok(),
            old_ips: [[10, 0, 0, 1].into()].into(),
            endpoint: "10.1.0.100:8443".into(),
            has_etcd: true,
        };
        let file = |server| format!("- cluster:\n    server: https://{server}\n  name: a\n");
        for (old, new) in [
            ("10.0.0.1:6443", "10.1.0.1:6443"),
            ("10.1.0.1:6443", "10.1.0.1:6443"),
            ("10.0.0.100:8443", "10.1.0.100:8443"),
            ("api.example:6443", "api.example:6443"),
        ] {
            assert_eq!(readdress.with_new_server(&file(old)), file(new));
        }
        // A worker that has taken the endpoint's old address.
        readdress.server = None;
        assert_eq!(readdress.with_new_server(&file("10.1.0.1:6443")), file("10.1.0.100:8443"));
    }
}
