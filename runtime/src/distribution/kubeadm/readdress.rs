//! What a host is asked when it, or the cluster, has a new address.

use std::time::Duration;

use sealift_image::Result;
use serde_json::json;

use super::Kubeadm;
use crate::agent::kubeadm::KubeadmAction;
use crate::agent::kubeadm::etcd_relay::{EtcdRelay, Peer};
use crate::agent::kubeadm::readdress::Readdress;
use crate::agent::request::Request;
use crate::distribution::{Distribution, NodeHost};
use crate::kube::etcd::{PEER_URL_FLAG, interim_peer_url};
use crate::spec::kubeadm::lay_over;

impl Kubeadm {
    pub(super) fn readdress_request(&self, host: NodeHost) -> Result<Request> {
        let readdress = Readdress {
            config: self.current_config(host, &[])?,
            server: host.spec.is_master().then(|| self.api_socket(host.node)),
            old_ips: host.spec.readdressing.clone().unwrap_or_default(),
            endpoint: self.endpoint(),
            has_etcd: host.spec.is_master() && self.has_own_etcd(),
        };
        Ok(self.request(host, KubeadmAction::Readdress(readdress)))
    }

    pub(super) fn relay_request(
        &self,
        host: NodeHost,
        peers: Vec<Peer>,
        patience: Duration,
    ) -> Result<Request> {
        const CLUSTER: &str = "ClusterConfiguration";
        let given = self.given(CLUSTER, "/etcd/local/peerCertSANs").as_array();
        let mut names = given.cloned().unwrap_or_default();
        names.extend(host.spec.readdressing.iter().flatten().map(|ip| json!(ip)));
        let flag = json!({"name": PEER_URL_FLAG, "value": interim_peer_url(host.node.ip)});
        let mut interim = Self::new(&self.record, &self.kubernetes);
        lay_over(
            interim.documents.entry(CLUSTER.into()).or_default(),
            &json!({"etcd": {"local": {"peerCertSANs": names, "extraArgs": [flag]}}}),
        );
        let (config, services) =
            (interim.current_config(host, &[])?, self.networks()?.services.first().copied());
        let relay = EtcdRelay { config, peers, services, patience };
        Ok(self.request(host, KubeadmAction::RelayEtcd(relay)))
    }
}
