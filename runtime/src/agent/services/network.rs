//! The default pod network: a bridge on each host, and a plain route to every other.

use std::collections::BTreeMap;
use std::io::Write;
use std::net::IpAddr;
use std::path::Path;
use std::time::Duration;

use ipnet::IpNet;
use sealift_image::report::Reporter;
use sealift_image::{Context, Error, Result};
use serde_json::json;
use tokio::net::TcpStream;
use tokio::process::Command;
use tokio::time::{sleep, timeout};

use super::ServiceConfig;
use crate::kube::node::Node;
use crate::spec::names::nth_address;

const CONFLIST: &str = "/etc/cni/net.d/10-sealift.conflist";
const SERVICES_PATIENCE: Duration = Duration::from_secs(15);
const TRY_EVERY: Duration = Duration::from_millis(200);

/// What this host should have, given the Nodes.
#[derive(Debug, Clone, Default, PartialEq)]
struct Wiring {
    own: Vec<IpNet>,
    routes: BTreeMap<IpNet, IpAddr>,
}

impl Wiring {
    /// A Node can claim anything, so only networks inside the cluster's are believed.
    fn of(config: &ServiceConfig, nodes: &BTreeMap<String, Node>) -> Self {
        let mut wiring = Self::default();
        for (name, node) in nodes {
            let inside =
                |network: &&IpNet| config.pod_networks.iter().any(|all| all.contains(*network));
            for network in node.spec.pod_networks.iter().filter(inside) {
                if *name == *config.node.name {
                    wiring.own.push(*network);
                } else if let Some(ip) =
                    node.ips().find(|ip| ip.is_ipv4() == network.addr().is_ipv4())
                {
                    wiring.routes.insert(*network, ip);
                }
            }
        }
        wiring
    }
}

pub(super) struct Network<'a> {
    config: &'a ServiceConfig,
    made: Option<Wiring>,
}

impl<'a> Network<'a> {
    pub(super) fn new(config: &'a ServiceConfig) -> Self {
        Self { config, made: None }
    }

    /// Makes the next `connect` check everything: a firewall reload drops our rules.
    pub(super) fn invalidate(&mut self) {
        self.made = None;
    }

    pub(super) async fn connect(
        &mut self,
        nodes: &BTreeMap<String, Node>,
        reporter: &Reporter,
    ) -> Result<()> {
        let wiring = Wiring::of(self.config, nodes);
        if self.made.as_ref() == Some(&wiring) {
            return Ok(());
        }
        let words =
            |networks: &[IpNet]| networks.iter().map(|n| format!("{n} ")).collect::<String>();
        let routes: String =
            wiring.routes.iter().map(|(network, ip)| format!("{network} {ip}\n")).collect();
        let output = Command::new("sh")
            .args(["-euc", include_str!("network.sh")])
            .env("NODE_IP", self.config.node.ip.to_string())
            .env("PODS", words(&self.config.pod_networks))
            .env("SERVICES", words(&self.config.service_networks))
            .env("ROUTES", routes)
            .kill_on_drop(true)
            .output()
            .await
            .context("cannot run sh")?;
        let complaints = String::from_utf8_lossy(&output.stderr);
        if !output.status.success() {
            return Err(Error::failed(format!(
                "cannot set up the pod network: {}",
                complaints.trim()
            )));
        }
        complaints.lines().for_each(|line| reporter.warn(line));
        if !wiring.own.is_empty() && !self.config.keeps_network_file {
            let mtu = String::from_utf8_lossy(&output.stdout).trim().parse().unwrap_or(1500);
            let conflist = conflist(&wiring.own, mtu);
            let had = std::fs::read_to_string(CONFLIST).ok();
            if had.is_none() {
                self.await_services().await;
            }
            if had.as_ref() != Some(&conflist) {
                replace_file(Path::new(CONFLIST), &conflist)?;
            }
        }
        self.made = Some(wiring);
        Ok(())
    }

    /// Holds a new host's first pods back until kube-proxy has written its rules. A connection
    /// that is opened before them stays unanswered, which costs CoreDNS 30 seconds.
    async fn await_services(&self) {
        let Some(api) = self.config.service_networks.first().and_then(|it| nth_address(it, 1))
        else {
            return;
        };
        let answered = async {
            while !timeout(TRY_EVERY, TcpStream::connect((api, 443)))
                .await
                .is_ok_and(|it| it.is_ok())
            {
                sleep(TRY_EVERY).await;
            }
        };
        // A cluster may have no kube-proxy.
        timeout(SERVICES_PATIENCE, answered).await.ok();
    }
}

fn conflist(own: &[IpNet], mtu: u32) -> String {
    let ranges: Vec<_> = own.iter().map(|network| json!([{"subnet": network}])).collect();
    let bridge = json!({
        "type": "bridge",
        "bridge": "sealift0",
        "isDefaultGateway": true,
        "hairpinMode": true,
        "mtu": mtu,
        // In /run, so that addresses of pods that died with the host are free after a boot.
        "ipam": {"type": "host-local", "ranges": ranges, "dataDir": "/run/containerd/sealift-addresses"},
    });
    let ports = json!({"type": "portmap", "capabilities": {"portMappings": true}});
    format!("{:#}\n", json!({"cniVersion": "1.0.0", "name": "sealift", "plugins": [bridge, ports]}))
}

/// Writes a file whole or not at all.
pub(super) fn replace_file(path: &Path, content: &str) -> Result<()> {
    let write = || -> std::io::Result<()> {
        let folder = path.parent().unwrap_or(path);
        std::fs::create_dir_all(folder)?;
        let mut file = tempfile::NamedTempFile::new_in(folder)?;
        file.write_all(content.as_bytes())?;
        file.as_file().sync_all()?;
        Ok(file.persist(path).map(drop)?)
    };
    write().with_context(|| format!("cannot write {}", path.display()))
}
