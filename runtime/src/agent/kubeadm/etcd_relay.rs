//! Telling etcd its members' new addresses when too few of them can reach each other.
//!
//! A member's address is part of etcd's data, and changing it takes a quorum. So each member
//! starts with an HTTPS proxy, this relay, that leads from its peers' old addresses to their new
//! ones. Raft then settles what was committed, and no member's data is replaced.

use std::collections::BTreeSet;
use std::io::{self, BufRead, BufReader, Read, Write};
use std::net::{IpAddr, Ipv4Addr, Shutdown, SocketAddr, TcpListener, TcpStream};
use std::sync::{Arc, Mutex, PoisonError};
use std::thread::{sleep, spawn};
use std::time::{Duration, Instant};

use ipnet::IpNet;
use sealift_image::report::waiting_for;
use sealift_image::{Context, Error, Result};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::certificates::{reissue_from, renew_files};
use super::command::run_phases;
use crate::agent::containers::{ContainerName, Containers};
use crate::agent::node::LocalNode;
use crate::kube::etcd::{self, PEER_PORT, interim_peer_url};

const MANIFEST: &str = "/etc/kubernetes/manifests/etcd.yaml";
const CONNECT_TIMEOUT: Duration = Duration::from_secs(3);
/// After so many looks at a member that keeps its old URL, the others take it to be down.
const TURN: u32 = 20;
const MAX_REQUEST: u64 = 8 << 10;

#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct EtcdRelay {
    /// With the old addresses in the peer certificate, and the interim URL in the manifest.
    pub(crate) config: String,
    /// The members that take part, this host's among them.
    pub(crate) peers: Vec<Peer>,
    /// The first Service network.
    pub(crate) services: Option<IpNet>,
    pub(crate) patience: Duration,
}

#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Peer {
    pub(crate) name: String,
    pub(crate) ip: IpAddr,
    pub(crate) old_ips: BTreeSet<IpAddr>,
}

/// Why the relay last failed to reach a peer.
type Complaint = Arc<Mutex<String>>;

impl EtcdRelay {
    /// Ends once this member has the interim URL of every peer, which it dials without the relay.
    pub(super) fn run(&self, node: &LocalNode) -> Result<()> {
        let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).context("cannot listen")?;
        let (relay, peers, complaint) =
            (listener.local_addr()?, Arc::from(&self.peers[..]), Complaint::default());
        let noted = complaint.clone();
        spawn(move || serve(&listener, &peers, &noted));
        self.start_etcd(node, relay)?;

        waiting_for("etcd's members to reach each other");
        let (deadline, mut looks) = (Instant::now() + self.patience, 0);
        loop {
            match self.update_url(node, &mut looks) {
                Ok(()) => return Ok(()),
                Err(error) if Instant::now() > deadline => {
                    let log =
                        Containers::of(node)?.last_log(&ContainerName::of_control_plane("etcd"));
                    let complaint = complaint.lock().unwrap_or_else(PoisonError::into_inner);
                    return Err(error
                        .with_output(format!("{log}\n{complaint}"))
                        .context("etcd's members did not take their new addresses")
                        .with_help(
                            "more than half of the members must start, and reach each other on TCP port 2380",
                        ));
                }
                Err(_) => sleep(Duration::from_millis(500)),
            }
        }
    }

    fn start_etcd(&self, node: &LocalNode, relay: SocketAddr) -> Result<()> {
        // Without the relay, the member dials the old addresses, where other members may be by now.
        node.systemd.run(&["stop", "kubelet"])?;
        let containers = Containers::of(node)?;
        containers.kill(&containers.list(&[ContainerName::of_control_plane("etcd")])?)?;
        renew_files(node)?;
        ["etcd/server", "etcd/peer"]
            .iter()
            .try_for_each(|it| reissue_from(node, it, &self.config))?;

        run_phases(node, &self.config, &[&["etcd", "local"]])?;
        let mut pod: Value = serde_saphyr::from_str(&node.disk.read_text(MANIFEST)?)
            .with_context(|| format!("cannot read {MANIFEST}"))?;
        let container = pod.pointer_mut("/spec/containers/0").filter(|it| it.is_object());
        let container =
            container.ok_or_else(|| Error::damaged(format!("{MANIFEST} has no container")))?;
        let direct = self.peers.iter().map(|it| interim_peer_url(it.ip).replace("https://", ""));
        let mut env = container["env"].as_array().cloned().unwrap_or_default();
        env.extend([
            json!({"name": "HTTPS_PROXY", "value": format!("http://{relay}")}),
            json!({"name": "NO_PROXY", "value": Vec::from_iter(direct).join(",")}),
        ]);
        container["env"] = env.into();
        node.disk.write(MANIFEST, format!("{pod:#}\n").as_bytes(), 0o600)?;
        node.systemd.reset_failed("kubelet")?;
        node.systemd.start("start", "kubelet")
    }

    /// etcd takes one change of its members at a time, so each waits for those before it.
    fn update_url(&self, node: &LocalNode, looks: &mut u32) -> Result<()> {
        let etcdctl = |args: &[&str]| {
            let flags = node.profile.etcd_flags(self.services.as_ref());
            node.machine.run(node.profile.command("etcdctl").args(flags).args(args))
        };
        let members = etcd::parse_list(&etcdctl(&["member", "list", "-w", "json"])?.stdout)?;
        let mut stale = members.iter().filter_map(|member| {
            let peer = self.peers.iter().find(|peer| peer.name == member.name)?;
            let url = interim_peer_url(peer.ip);
            (member.peer_urls != [url.as_str()]).then_some((member, url))
        });
        let Some((member, url)) = stale.next() else { return Ok(()) };
        *looks += 1;
        if member.name == node.name || *looks > TURN {
            etcdctl(&["member", "update", &format!("{:x}", member.id), "--peer-urls", &url])?;
        }
        Err(Error::transient(format!("the member {} has its old address", member.name)))
    }
}

/// Runs until the operation's process ends.
fn serve(listener: &TcpListener, peers: &Arc<[Peer]>, complaint: &Complaint) {
    for client in listener.incoming().flatten() {
        let (peers, complaint) = (peers.clone(), complaint.clone());
        spawn(move || {
            if let Err(error) = relay(client, &peers, PEER_PORT) {
                *complaint.lock().unwrap_or_else(PoisonError::into_inner) = error.to_string();
            }
        });
    }
}

/// Answers one `CONNECT`. It leads nowhere but to `port` of a peer.
fn relay(mut client: TcpStream, peers: &[Peer], port: u16) -> Result<()> {
    client.set_read_timeout(Some(CONNECT_TIMEOUT))?;
    let lines = BufReader::new((&client).take(MAX_REQUEST)).lines().map_while(Result::ok);
    let request = Vec::from_iter(lines.take_while(|line| !line.is_empty()));
    let target = request.first().and_then(|line| line.strip_prefix("CONNECT ")?.split(' ').next());
    let asked = target.and_then(|it| it.parse::<SocketAddr>().ok());
    let peer = asked.filter(|it| it.port() == port).and_then(|asked| {
        let moved = peers.iter().find(|it| it.old_ips.contains(&asked.ip()));
        moved.or_else(|| peers.iter().find(|it| it.ip == asked.ip()))
    });
    let Some(peer) = peer else { return Ok(client.write_all(b"HTTP/1.1 403 Forbidden\r\n\r\n")?) };
    let address = SocketAddr::new(peer.ip, port);
    let server = TcpStream::connect_timeout(&address, CONNECT_TIMEOUT)
        .with_context(|| format!("cannot reach {} at {address}", peer.name))?;
    client.write_all(b"HTTP/1.1 200 OK\r\n\r\n")?;
    client.set_read_timeout(None)?;
    // However a connection ends, etcd opens another.
    let pump = |mut from: &TcpStream, mut to: &TcpStream| {
        to.set_nodelay(true).and_then(|()| io::copy(&mut from, &mut to)).ok();
        to.shutdown(Shutdown::Both).ok();
    };
    std::thread::scope(|scope| {
        scope.spawn(|| pump(&client, &server));
        pump(&server, &client);
    });
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn it_leads_from_a_peers_old_address_to_its_new_one_and_nowhere_else() {
        let listen = || TcpListener::bind("127.0.0.1:0").unwrap();
        let (member, listener) = (listen(), listen());
        let port = member.local_addr().unwrap().port();
        spawn(move || member.accept().unwrap().0.write_all(b"hello"));
        let old_ips = [[127, 0, 0, 2].into()].into();
        let peers = [Peer { name: "one".into(), ip: [127, 0, 0, 1].into(), old_ips }];
        let ask = |target: String| {
            let mut client = TcpStream::connect(listener.local_addr().unwrap()).unwrap();
            write!(client, "CONNECT {target} HTTP/1.1\r\nHost: {target}\r\n\r\n").unwrap();
            relay(listener.accept().unwrap().0, &peers, port).unwrap();
            io::read_to_string(client).unwrap()
        };
        assert!(ask(format!("127.0.0.3:{port}")).starts_with("HTTP/1.1 403"));
        assert!(ask("127.0.0.2:22".into()).starts_with("HTTP/1.1 403"));
        assert_eq!(ask(format!("127.0.0.2:{port}")), "HTTP/1.1 200 OK\r\n\r\nhello");
    }
}
