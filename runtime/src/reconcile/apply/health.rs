//! Waiting until a host is healthy.

use std::time::Duration;

use sealift_image::report::waiting_for;
use sealift_image::{Error, Result};
use sealift_transfer::HostAddress;
use tokio::time::Instant;

use super::Run;
use super::waiting::{POLL, retry};
use crate::kube::etcd;
use crate::kube::health::health;

use crate::kube::node::Node;
use crate::kube::object::ObjectName;
use crate::kube::version::is_same;

/// How long a host has to become healthy, unless `--timeout` is shorter.
const HEALTH_TIMEOUT: Duration = Duration::from_secs(300);

/// Which versions count as healthy.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Versions {
    Desired,
    Any,
}

impl Run<'_> {
    /// Waits until the host is whole: its kubelet is reporting, and its control plane serves.
    pub(super) async fn wait_healthy(
        &self,
        address: &HostAddress,
        versions: Versions,
    ) -> Result<()> {
        let (api, name) = (self.api()?, &*self.node_host(address)?.node.name);
        let deadline = Instant::now() + self.planned.options.timeout.min(HEALTH_TIMEOUT);
        let mut first_beat = None;
        loop {
            let check = async {
                // Ready may be a leftover from before; a heartbeat that moves is not.
                let beat = api
                    .run([
                        "get",
                        "lease",
                        "-n",
                        "kube-node-lease",
                        name,
                        "-o=jsonpath={.spec.renewTime}",
                    ])
                    .await?;
                if *first_beat.get_or_insert_with(|| beat.clone()) == beat {
                    return Err(Error::failed("its kubelet does not report to the API"));
                }
                let nodes = api.nodes().await?;
                let node = nodes
                    .get(name)
                    .filter(|node| node.is_ready())
                    .ok_or_else(|| Error::failed(format!("Node {name} is not Ready")))?;
                self.control_plane_health(address).await?;
                if versions == Versions::Desired {
                    self.check_versions(address, node).await
                } else {
                    Ok(())
                }
            };
            match check.await {
                Ok(()) => return Ok(()),
                Err(error) if Instant::now() > deadline => {
                    let output = format!(
                        "{}\n{}",
                        error.output().unwrap_or(""),
                        self.kubelet_log(address).await
                    );
                    return Err(error.with_output(output));
                }
                Err(error) => {
                    waiting_for(format_args!("it to be healthy: {}", error.message()));
                    tokio::time::sleep(POLL * 2).await;
                }
            }
        }
    }

    /// Fails unless the host's components say that they are of the desired versions.
    pub(super) async fn check_versions(&self, address: &HostAddress, node: &Node) -> Result<()> {
        // A legacy base's label need not say what its scripts install.
        let kubernetes =
            self.planned.desired.record.kubernetes.as_ref().filter(|it| it.legacy_base.is_none());
        let Some(wanted) = kubernetes.map(|it| &it.version) else { return Ok(()) };
        let (distribution, host) = (self.distribution()?, self.node_host(address)?);
        if !node.runs(wanted) {
            return Err(Error::failed(format!(
                "its kubelet is {}, not v{wanted}",
                node.status.node_info.kubelet_version
            )));
        } else if !host.spec.is_master() {
            return Ok(());
        }
        let api = self.api_on(address)?;
        let server = api.server_version(&distribution.own_api_url(host.node)).await?;
        if !is_same(&server, wanted) {
            return Err(Error::failed(format!("its API server is v{server}, not v{wanted}")));
        }
        let is_new = self.progress().new_etcd.contains(address);
        let Some((etcdctl, wanted)) =
            distribution.etcdctl().zip(distribution.etcd_version()).filter(|_| is_new)
        else {
            return Ok(());
        };
        let members = etcd::members(&api.host, &etcdctl).await?;
        match members.into_iter().find(|it| it.ip == Some(host.node.ip)).and_then(|it| it.version) {
            Some(has) if is_same(&has, &wanted) => Ok(()),
            Some(has) => {
                Err(Error::failed(format!("its etcd is {has}, and the image's is tagged {wanted}")))
            }
            None => Err(Error::failed("its etcd member does not answer")),
        }
    }

    pub(super) async fn await_control_plane(&self, address: &HostAddress) -> Result<()> {
        retry(self.planned.options.timeout.min(HEALTH_TIMEOUT), async || {
            self.control_plane_health(address).await
        })
        .await
    }

    async fn control_plane_health(&self, address: &HostAddress) -> Result<()> {
        let (distribution, host) = (self.distribution()?, self.node_host(address)?);
        if !host.spec.is_master() {
            return Ok(());
        }
        let api = self.api_on(address)?;
        api.run(["get", "--raw", "/readyz", "--server", &distribution.own_api_url(host.node)])
            .await?;
        let on_it = format!("--field-selector=spec.nodeName={}", host.node.name);
        let pods = api
            .objects(api.kubectl([
                "get",
                "pods",
                "-n",
                "kube-system",
                "-l",
                "tier=control-plane",
                &on_it,
            ]))
            .await?;
        let pods: Vec<ObjectName> = pods.iter().filter_map(ObjectName::of).collect();
        if let Some((pod, why)) = health(&api, &pods).await?.unready.first() {
            let log = api.explain(["logs", "-n", "kube-system", &pod.name, "--tail=10"]).await;
            return Err(Error::failed(format!("{pod}: {why}")).with_output(log));
        }
        let Some(etcdctl) = distribution.etcdctl() else { return Ok(()) };
        let members = etcd::members(&api.host, &etcdctl).await?;
        match members.iter().any(|member| member.healthy && member.ip == Some(host.node.ip)) {
            true => Ok(()),
            false => Err(Error::failed("its etcd member is not healthy")),
        }
    }
}
