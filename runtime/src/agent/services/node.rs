//! The service on every host. It follows the list of Nodes, so that a host that was off
//! while the cluster changed catches up by itself.

use std::collections::BTreeMap;
use std::net::{IpAddr, Ipv4Addr, SocketAddr};
use std::path::{Path, PathBuf};
use std::process::Stdio;
use std::time::Duration;

use futures::future::join_all;
use sealift_image::report::Reporter;
use sealift_image::{Context, Error, Result, oci};
use serde::Deserialize;
use tokio::io::{AsyncBufReadExt, BufReader};
use tokio::net::TcpListener;
use tokio::process::Command;
use tokio::sync::watch;
use tokio::time::{sleep, timeout};

use super::network::{Network, service_disk};
use super::proxy::Ranking;
use super::{API_PROXY_PORT, MIRROR_PORT, MIRROR_PROXY_PORT, ServiceConfig, notify_ready, proxy};
use crate::kube::node::{Node, NodeList};

/// How long one watch lasts. After each, the routes and rules are checked again.
const WATCH_SECONDS: u64 = 60;
/// How many probes in a row must fail before a server loses its connections. A busy one misses some.
const PATIENCE: u32 = 4;
const PROBE_EVERY: Duration = Duration::from_secs(2);

pub(super) async fn serve(config: &ServiceConfig, reporter: &Reporter) -> Result<()> {
    let api = config.proxies_api.then_some((API_PROXY_PORT, config.api_port));
    let own = api.into_iter().chain([(MIRROR_PROXY_PORT, MIRROR_PORT)]);
    let mut sockets = Vec::new();
    for (port, target) in own.chain(config.forwards.iter().map(|port| (*port, *port))) {
        let socket = TcpListener::bind((Ipv4Addr::LOCALHOST, port)).await;
        sockets.push((socket.with_context(|| format!("cannot listen on port {port}"))?, target));
    }
    let (order, ordered) = watch::channel(Ranking::default());
    let masters =
        Masters { file: Path::new(&config.root).join("state/masters"), ranked: ordered.clone() };
    order.send_replace(Ranking { hosts: masters.read()?, given_up: Vec::new() });
    notify_ready()?;
    let proxies = sockets.into_iter().map(|(socket, port)| {
        proxy::serve(socket, port, port == config.api_port, ordered.clone(), reporter)
    });
    tokio::select! {
        _ = join_all(proxies) => Ok(()),
        () = follow_nodes(config, &masters, reporter) => Ok(()),
        failure = rank_masters(config, &masters, order) => failure,
    }
}

/// The control-plane hosts' addresses.
struct Masters {
    /// `apply` seeds it; this service keeps it.
    file: PathBuf,
    ranked: watch::Receiver<Ranking>,
}

impl Masters {
    fn read(&self) -> Result<Vec<IpAddr>> {
        let text = std::fs::read_to_string(&self.file);
        let text = text.with_context(|| format!("cannot read {}", self.file.display()))?;
        Ok(text.lines().filter_map(|line| line.parse().ok()).collect())
    }

    fn learn(&self, nodes: &BTreeMap<String, Node>) -> Result<()> {
        let masters = nodes.values().filter(|node| node.is_control_plane());
        let mut masters: Vec<IpAddr> = masters.filter_map(|node| node.ips().next()).collect();
        // The one in use stays. After a restore on a new host, the Nodes name only lost ones.
        let in_use = self.ranked.borrow().hosts.first().copied();
        masters.extend(in_use.filter(|ip| !masters.is_empty() && !masters.contains(ip)));
        if masters.is_empty() || masters == self.read()? {
            return Ok(());
        }
        let text: String = masters.iter().map(|ip| format!("{ip}\n")).collect();
        service_disk()?.write(&self.file, text.as_bytes(), 0o644).map(drop)
    }
}

/// Keeps the hosts whose API server is ready at the front. An open port does not show
/// that: a server listens while it still waits for etcd.
async fn rank_masters(
    config: &ServiceConfig,
    masters: &Masters,
    order: watch::Sender<Ranking>,
) -> Result<()> {
    super::cryptography().install_default().ok();
    // Nothing is sent or trusted here; the proxy's clients check the server themselves.
    let client = reqwest::Client::builder().no_proxy().tls_danger_accept_invalid_certs(true);
    let client = client.timeout(PROBE_EVERY).build().context("cannot make an HTTP client")?;
    let mut failures = BTreeMap::<IpAddr, u32>::new();
    loop {
        let (mut hosts, mut given_up) = (masters.read()?, Vec::new());
        if hosts.len() > 1 {
            let probes = hosts.iter().map(|ip| {
                client
                    .get(format!("https://{}/readyz", SocketAddr::new(*ip, config.api_port)))
                    .send()
            });
            // A refusal to tell a stranger also comes from a working server.
            let ill = join_all(probes)
                .await
                .into_iter()
                .map(|answer| !answer.is_ok_and(|a| !a.status().is_server_error()));
            let mut ranked: Vec<(bool, IpAddr)> = ill.zip(hosts).collect();
            failures = ranked
                .iter()
                .filter(|(ill, _)| *ill)
                .map(|(_, ip)| (*ip, failures.get(ip).map_or(1, |count| count.saturating_add(1))))
                .collect();
            if failures.len() < ranked.len() {
                given_up.extend(
                    failures.iter().filter(|(_, count)| **count >= PATIENCE).map(|(ip, _)| *ip),
                );
            }
            // Its own first; beyond that each host has its own liking, which spreads the load.
            let rendezvous_hash = |ip: &IpAddr| {
                sealift_image::Digest::of(format!("{ip} {}", config.node.ip).as_bytes())
            };
            // While all are ill, the one that was in use stays so.
            let in_use = order.borrow().hosts.first().copied();
            let is_new = |ill: bool, ip: &IpAddr| ill && Some(*ip) != in_use;
            ranked.sort_by_key(|(ill, ip)| {
                (*ill, *ip != config.node.ip, is_new(*ill, ip), rendezvous_hash(ip))
            });
            hosts = ranked.into_iter().map(|(_, ip)| ip).collect();
        }
        order.send_replace(Ranking { hosts, given_up });
        sleep(PROBE_EVERY).await;
    }
}

async fn follow_nodes(config: &ServiceConfig, masters: &Masters, reporter: &Reporter) {
    let (mut network, mut last_complaint) = (Network::new(config), String::new());
    loop {
        if !Path::new(&config.kubeconfig).exists() {
            sleep(Duration::from_millis(200)).await;
            continue;
        }
        let watching = watch_nodes(config, masters, &mut network, reporter);
        let late = |_| Err(Error::transient("the API server stopped answering"));
        match timeout(Duration::from_secs(WATCH_SECONDS + 30), watching).await.unwrap_or_else(late)
        {
            Ok(()) => last_complaint.clear(),
            Err(error) => {
                let complaint = format!("cannot follow the Nodes: {error}");
                if std::mem::replace(&mut last_complaint, complaint.clone()) != complaint {
                    reporter.warn(complaint);
                }
            }
        }
        sleep(Duration::from_secs(1)).await;
    }
}

/// Lists the Nodes, and follows their changes for a while.
async fn watch_nodes(
    config: &ServiceConfig,
    masters: &Masters,
    network: &mut Network<'_>,
    reporter: &Reporter,
) -> Result<()> {
    #[derive(Deserialize)]
    struct Change {
        #[serde(rename = "type")]
        kind: String,
        object: serde_json::Value,
    }
    let get = |query: &str| {
        let mut kubectl = Command::new(&config.kubectl);
        kubectl.args([
            "--kubeconfig",
            &config.kubeconfig,
            "get",
            "--raw",
            &format!("/api/v1/nodes?{query}"),
        ]);
        kubectl.stdin(Stdio::null()).kill_on_drop(true);
        kubectl
    };
    let listed =
        get("").arg("--request-timeout=10s").output().await.context("cannot run kubectl")?;
    if !listed.status.success() {
        return Err(Error::transient(String::from_utf8_lossy(&listed.stderr).trim()));
    }
    let list: NodeList = oci::parse(&listed.stdout, "the list of Nodes")?;
    let query = format!(
        "watch=1&timeoutSeconds={WATCH_SECONDS}&resourceVersion={}",
        list.metadata.resource_version
    );
    let mut watcher = get(&query).stdout(Stdio::piped()).spawn().context("cannot run kubectl")?;
    let changes = watcher.stdout.take().ok_or_else(|| Error::failed("kubectl has no output"))?;
    let (mut changes, mut nodes) = (BufReader::new(changes).lines(), list.by_name());
    network.invalidate();
    loop {
        masters.learn(&nodes)?;
        network.connect(&nodes, reporter).await?;
        let Some(line) = changes.next_line().await? else { return Ok(()) };
        let Change { kind, object } = oci::parse(line.as_bytes(), "a change to a Node")?;
        if kind == "ERROR" {
            return Err(Error::transient(object["message"].to_string()));
        }
        let node: Node = serde_json::from_value(object).context("a Node is malformed")?;
        match kind.as_str() {
            "DELETED" => nodes.remove(&node.metadata.name),
            _ => nodes.insert(node.metadata.name.clone(), node),
        };
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::spec::names::CONTROL_PLANE;

    #[test]
    fn the_control_plane_in_use_is_kept_though_no_node_names_it() {
        let folder = tempfile::tempdir().unwrap();
        let [lost, new] = [1, 3].map(|last| IpAddr::from([10, 0, 0, last]));
        let (order, ranked) = watch::channel(Ranking { hosts: vec![new], ..Ranking::default() });
        let masters = Masters { file: folder.path().join("masters"), ranked };
        std::fs::write(&masters.file, "10.0.0.3\n").unwrap();
        let node = serde_json::json!({
            "metadata": {"name": "lost", "labels": {CONTROL_PLANE: ""}},
            "status": {"addresses": [{"type": "InternalIP", "address": lost}]},
        });
        let nodes = [("lost".to_owned(), serde_json::from_value(node).unwrap())].into();
        masters.learn(&nodes).unwrap();
        assert_eq!(masters.read().unwrap(), [lost, new]);

        order.send_modify(|it| it.hosts = vec![lost, new]);
        masters.learn(&nodes).unwrap();
        assert_eq!(masters.read().unwrap(), [lost]);
    }
}
