//! Waiting until a host is healthy.

use std::time::{Duration, Instant};

use sealift_image::report::waiting_for;
use sealift_image::{Error, Result};
use sealift_transfer::HostAddress;

use super::Run;
use super::waiting::{POLL, retry};
use crate::kube::etcd;
use crate::kube::health::health;
use crate::kube::kubectl::Api;
use crate::kube::object::ObjectName;

/// How long a host has to become healthy, unless `--timeout` is shorter.
const HEALTH_TIMEOUT: Duration = Duration::from_secs(300);

impl Run<'_> {
    /// Waits until the host is whole: its kubelet is at `version` and reporting, and its
    /// control plane serves.
    pub(super) async fn wait_healthy(
        &self,
        address: &HostAddress,
        version: Option<&semver::Version>,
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
                if let Some(version) = version.filter(|version| !node.runs(version)) {
                    return Err(Error::failed(format!(
                        "its kubelet is {}, not v{version}",
                        node.status.node_info.kubelet_version
                    )));
                }
                self.control_plane_health(address).await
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
        let api =
            Api { host: self.host(address)?.clone(), env: distribution.profile().admin_env() };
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
