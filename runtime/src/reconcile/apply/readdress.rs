//! Steps for hosts that have new addresses.

use std::collections::BTreeSet;
use std::time::Duration;

use sealift_image::{Error, Result};
use sealift_transfer::HostAddress;

use super::Run;
use super::waiting::retry;
use crate::agent::cleanup::Reset;
use crate::agent::kubeadm::etcd_relay::Peer;
use crate::agent::request::Request;
use crate::kube::etcd::{self, interim_peer_url, peer_url};
use crate::reconcile::planned::PlannedChange;

/// How long etcd or a kubelet may take to come back, unless `--timeout` is shorter.
const COMING_BACK: Duration = Duration::from_secs(300);

impl Run<'_> {
    fn coming_back(&self) -> Duration {
        self.planned.options.timeout.min(COMING_BACK)
    }

    pub(super) async fn relay_etcd(&self, address: &HostAddress) -> Result<()> {
        // A host that has not moved must get its own manifest back too.
        if self.member(address)?.readdressing.is_none() {
            self.update(|record| {
                let own = record.members.iter_mut().filter(|it| it.address == *address);
                own.for_each(|it| it.readdressing = Some(BTreeSet::new()));
            })
            .await?;
        }
        let PlannedChange { desired, observed, .. } = self.planned;
        let masters =
            desired.record.masters().filter(|it| observed.joined(&desired.record, &it.address));
        let peers = masters.filter_map(|master| {
            let (node, old_ips) =
                (master.node.as_ref()?, master.readdressing.clone().unwrap_or_default());
            Some(Peer { name: node.name.to_string(), ip: node.ip, old_ips })
        });
        let host = self.node_host(address)?;
        let request = self.distribution()?.relay_etcd(host, peers.collect(), self.coming_back())?;
        self.ask(address, request).await
    }

    pub(super) async fn readdress(&self, address: &HostAddress) -> Result<()> {
        let host = self.node_host(address)?;
        self.ask(address, self.distribution()?.readdress(host)?).await?;
        // Running pods have the old address in their sockets and their environment.
        if host.spec.readdressing.as_ref().is_some_and(|old_ips| !old_ips.is_empty()) {
            self.ask(address, Request::Reset(self.receipt(address)?.clone(), Reset::Pods)).await?;
        }
        Ok(())
    }

    /// By way of the interim URLs, as etcd refuses a URL that another member still has.
    pub(super) async fn update_etcd_peers(&self) -> Result<()> {
        let Some(etcdctl) = self.distribution()?.etcdctl() else { return Ok(()) };
        let (host, record) = (self.host(self.via()?)?, &self.planned.desired.record);
        let update = async || {
            let listed = host.run(etcdctl.clone().args(["member", "list", "-w", "json"])).await?;
            let members = etcd::parse_list(&listed.stdout)?;
            for url_of in [interim_peer_url, peer_url] {
                for node in record.masters().flat_map(|master| &master.node) {
                    let member = members.iter().find(|it| *it.name == *node.name);
                    if let Some(member) = member.filter(|it| it.peer_urls != [peer_url(node.ip)]) {
                        let (id, url) = (format!("{:x}", member.id), url_of(node.ip));
                        let update = ["member", "update", &id, "--peer-urls", &url];
                        host.run(etcdctl.clone().args(update)).await?;
                    }
                }
            }
            Ok(())
        };
        retry(self.coming_back(), update).await
    }

    /// Until its kubelet has reported on the Node and on each pod, their status is from before the move.
    pub(super) async fn await_address(&self, address: &HostAddress) -> Result<()> {
        let (api, node) = (self.api()?, self.node_host(address)?.node);
        let running = format!("--field-selector=spec.nodeName={},status.phase=Running", node.name);
        let columns =
            r#"-o=jsonpath={range .items[*]}{.metadata.name} {.status.hostIP}{"\n"}{end}"#;
        let check = async || {
            let nodes = api.nodes().await?;
            if !nodes.get(&*node.name).is_some_and(|it| it.ips().any(|ip| ip == node.ip)) {
                let problem = format!("Node {} does not have the address {}", node.name, node.ip);
                return Err(Error::failed(problem));
            }
            let pods = api.run(["get", "pods", "-A", &running, columns]).await?;
            let mut pods = pods.lines().filter_map(|line| line.split_once(' '));
            match pods.find(|(_, ip)| ip.parse() != Ok(node.ip)) {
                Some((pod, ip)) => Err(Error::failed(format!("the pod {pod} is still at {ip}"))),
                None => Ok(()),
            }
        };
        match retry(self.coming_back(), check).await {
            Ok(()) => Ok(()),
            Err(error) => Err(error.with_output(self.kubelet_log(address).await)),
        }
    }

    /// For the hosts that took part, and have not failed.
    pub(super) async fn finish_readdress(&self) -> Result<()> {
        let failed = self.progress().failed.clone();
        let is_done =
            |it: &HostAddress| self.planned.observed.host(it).is_some() && !failed.contains(it);
        self.update(|record| {
            let members = record.members.iter_mut().filter(|it| is_done(&it.address));
            members.for_each(|member| member.readdressing = None);
        })
        .await
    }

    pub(super) async fn await_applications(&self) -> Result<()> {
        let applications = self.record.lock().await.applications.clone();
        let objects = Vec::from_iter(applications.iter().flat_map(|it| it.all()).cloned());
        crate::kube::health::await_steady(&self.api()?, &objects, self.planned.options.timeout)
            .await
    }
}
