//! The services that sealift runs on a cluster's hosts, under systemd.
//!
//! Each control-plane host runs the mirror, which serves the bundled container images.
//! Every host runs the node service: proxies that lead to a live API server and a live
//! mirror, and the default pod network.

mod mirror;
mod misses;
pub(super) mod network;
mod node;
mod peers;
pub(crate) mod probe;
mod programs;
mod proxy;
pub(crate) mod renewal;
pub(super) mod routes;
pub(crate) mod vxlan;

use std::os::linux::net::SocketAddrExt;
use std::os::unix::net::{SocketAddr, UnixDatagram};

use ipnet::IpNet;
use sealift_image::report::Reporter;
use sealift_image::{Context, Result};
use serde::{Deserialize, Serialize};

use crate::host::config::HostConfig;
use crate::host::facts::Facts;
use crate::host::sandbox::Sandbox;
use crate::state::format;
use crate::state::member::NodeIdentity;
use crate::state::paths::{Paths, SERVICES, UNITS};
use crate::state::pki::MirrorKeys;
use crate::template::fill::fill;

pub(crate) const NODE_UNIT: &str = "sealift-node";
pub(crate) const MIRROR_UNIT: &str = "sealift-mirror";
/// On loopback.
pub(crate) const API_PROXY_PORT: u16 = 6444;
/// On loopback.
pub(crate) const MIRROR_PROXY_PORT: u16 = 6445;
pub(crate) const MIRROR_PORT: u16 = 6446;

const KEYS: &str = "/etc/sealift/mirror";

/// All that the services are told. It names no other host, so it stays as the cluster changes.
#[derive(Debug, Clone, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct ServiceConfig {
    pub(crate) root: String,
    pub(crate) node: NodeIdentity,
    pub(crate) kubectl: String,
    pub(crate) kubeconfig: String,
    pub(crate) api_port: u16,
    /// Whether it leads to the API servers, as the distribution has no proxy of its own.
    pub(crate) proxies_api: bool,
    /// The one whose dates say when the host's certificates are due.
    pub(crate) certificate: String,
    /// Empty where an application connects the pods.
    pub(crate) pod_networks: Vec<IpNet>,
    pub(crate) service_networks: Vec<IpNet>,
    /// Ports on loopback that lead to the same port of a control-plane host.
    pub(crate) forwards: Vec<u16>,
    /// Whether the host had its own configuration of the bridge before sealift came.
    pub(crate) keeps_network_file: bool,
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub(crate) vxlan: bool,
    /// The pods', if lower than the host's interface allows.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) mtu: Option<u32>,
}

impl ServiceConfig {
    pub(super) fn read() -> Result<Self> {
        let json = std::fs::read(SERVICES).with_context(|| format!("cannot read {SERVICES}"))?;
        format::parse(&json, SERVICES).map(|ConfigFile { config, .. }| config)
    }
}

#[derive(Serialize, Deserialize)]
struct ConfigFile {
    version: u32,
    #[serde(flatten)]
    config: ServiceConfig,
}

pub(crate) fn set_up(
    config: &ServiceConfig,
    serves_images: bool,
    keys: &MirrorKeys,
    facts: &Facts,
    setup: &mut HostConfig,
) -> Result<()> {
    let json = format::to_json(&ConfigFile { version: 1, config: config.clone() })?;
    setup.file(SERVICES, String::from_utf8_lossy(&json).into_owned(), Some(NODE_UNIT));
    let mut add = |unit, service, description, sandbox: String, keys: &[(&str, &String)]| {
        let sealift = Paths { root: config.root.clone() }.sealift();
        let text = |sandbox| {
            let values = [
                ("sealift", sealift.as_str()),
                ("service", service),
                ("description", description),
                ("sandbox", sandbox),
            ];
            fill(include_str!("sealift.service"), &values)
        };
        setup.unit_file(unit, text(&sandbox));
        setup.earlier(&format!("{UNITS}/{unit}.service"), Some((&text(""), 0o644)));
        setup.units.push(unit);
        for (name, pem) in keys {
            setup.secret(&format!("{KEYS}/{name}"), (*pem).clone(), Some(unit));
        }
    };
    if serves_images {
        let keys = [("server.crt", &keys.server), ("server.key", &keys.server_key)];
        let sandbox = Sandbox {
            capabilities: "CAP_DAC_READ_SEARCH",
            protect_system: "strict",
            writable: &["/run"],
        };
        add(MIRROR_UNIT, "mirror", "the bundled container images", sandbox.lines(facts), &keys);
    }
    let keys =
        [("ca.crt", &keys.ca), ("client.crt", &keys.client), ("client.key", &keys.client_key)];
    let sandbox = Sandbox {
        capabilities: "CAP_DAC_READ_SEARCH CAP_NET_ADMIN CAP_NET_BIND_SERVICE CAP_NET_RAW",
        protect_system: "strict",
        // /run has iptables's lock.
        writable: &[&format!("{}/state", config.root), "/etc/cni", "/run"],
    };
    let mut sandbox = sandbox.lines(facts);
    if !config.pod_networks.is_empty() {
        // Only what exists when the sandbox is made can be written there.
        sandbox += "\nExecStartPre=+mkdir -p /etc/cni/net.d";
    }
    add(NODE_UNIT, "node", "proxies to the control plane, and the pod network", sandbox, &keys);
    Ok(())
}

/// What a client of the mirror needs, by the keys of RKE2's `registries.yaml`.
pub(crate) fn client_files() -> serde_json::Value {
    let [ca, cert, key] = ["ca.crt", "client.crt", "client.key"].map(|it| format!("{KEYS}/{it}"));
    serde_json::json!({"ca_file": ca, "cert_file": cert, "key_file": key})
}

/// One of the services that run on a cluster's hosts.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub enum Service {
    Node,
    Mirror,
    /// Run by a timer; it ends by itself.
    Renew,
    /// Run by an operator, to send traffic as a pod would; it ends with its input.
    Probe,
}

impl Service {
    /// Runs until the process is stopped.
    pub async fn run(self, reporter: &Reporter) -> Result<()> {
        let config = ServiceConfig::read()?;
        match self {
            Self::Node => node::serve(&config, reporter).await,
            Self::Renew => renewal::renew_if_due(&config.certificate, reporter).await,
            Self::Mirror => mirror::serve(&config, reporter).await,
            Self::Probe => probe::serve(&config).await,
        }
    }
}

#[allow(deprecated, reason = "ring lacks only post-quantum key exchange")]
fn cryptography() -> rustls::crypto::CryptoProvider {
    rustls::crypto::ring::default_provider()
}

/// Tells systemd that the ports are open, so that starting the unit means just that.
fn notify_ready() -> Result<()> {
    let Ok(socket) = std::env::var("NOTIFY_SOCKET") else { return Ok(()) };
    let address = match socket.strip_prefix('@') {
        Some(name) => SocketAddr::from_abstract_name(name)?,
        None => SocketAddr::from_pathname(socket)?,
    };
    UnixDatagram::unbound()?.send_to_addr(b"READY=1", &address).context("cannot reach systemd")?;
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_settings_of_0_2_open_whole() {
        let json = include_bytes!("../../../../tests/fixtures/0.2/services.json");
        let ConfigFile { config, .. } = format::opens_whole(json);
        assert_eq!((config.vxlan, config.mtu), (true, Some(1400)));
    }
}
