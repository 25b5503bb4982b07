//! Moving a running host to another release, and putting it back if that fails.

use std::time::Duration;

use sealift_image::{Digest, Error, Result};
use sealift_transfer::{Command, HostAddress};
use tokio::time::Instant;

use super::Run;
use super::waiting::{POLL, retry};
use crate::apps::host_workloads;
use crate::distribution;
use crate::distribution::maintenance::Roll;
use crate::host::facts::Facts;
use crate::kube::etcd;
use crate::kube::health::health;
use crate::kube::kubectl::Api;
use crate::kube::object::ObjectName;
use crate::kube::readiness::Enough;
use crate::reconcile::plan::step::Step;
use crate::reconcile::planned::PlannedChange;
use crate::state::paths::BASE_SLOT;
use crate::state::upgrade::{UpgradePhase, WayBack};

/// How long a host has to become healthy, unless `--timeout` is shorter.
const HEALTH_TIMEOUT: Duration = Duration::from_secs(300);

/// Where a roll started from, as the host keeps it until the roll has ended.
struct Start {
    release: Digest,
    cordoned: bool,
}

impl Run<'_> {
    pub(super) async fn roll(&self, address: &HostAddress, step: Roll<'_>) -> Result<()> {
        self.host(address)?
            .run(self.distribution()?.roll(self.node_host(address)?, step)?)
            .await
            .map(drop)
    }

    pub(super) async fn begin_roll(&self, address: &HostAddress) -> Result<()> {
        let release = self
            .facts(address)?
            .releases
            .get(BASE_SLOT)
            .ok_or_else(|| Error::failed("it has no release to go back to"))?;
        let cordoned = self
            .planned
            .observed
            .node(self.member(address)?)
            .is_some_and(|node| node.spec.unschedulable);
        self.roll(address, Roll::Begin { start: &format!("{release} {cordoned}") }).await
    }

    async fn start(&self, address: &HostAddress) -> Result<Start> {
        let file = format!("{}/start", self.planned.desired.record.paths().undo());
        let text = self.host(address)?.run(Command::new("cat").arg(file)).await?.text();
        let (release, cordoned) = text.split_once(' ').unwrap_or((&text, ""));
        Ok(Start { release: release.parse()?, cordoned: cordoned == "true" })
    }

    /// Whether this is a control plane on its way up to a new minor version.
    fn crosses(&self, address: &HostAddress) -> Result<bool> {
        let desired = &self.planned.desired;
        let Some(previous) = desired.record.previous.as_ref().filter(|_| !desired.mode.goes_back())
        else {
            return Ok(false);
        };
        Ok(self.member(address)?.is_master()
            && distribution::data_version(&previous.record)?
                != distribution::data_version(&desired.record)?)
    }

    async fn note_passed(&self, crossed: bool) -> Result<()> {
        self.update(|record| {
            if let Some(previous) = &mut record.previous {
                let way = if crossed { WayBack::Snapshot } else { previous.phase.way_back() };
                previous.phase = previous.phase.with_way_back(way);
            }
        })
        .await
    }

    pub(super) async fn end_roll(&self, address: &HostAddress) -> Result<()> {
        let record = &self.planned.desired.record;
        if record.previous.is_some() && !self.planned.desired.mode.goes_back() {
            self.note_passed(self.crosses(address)?).await?;
        }
        let components =
            record.kubernetes.as_ref().map(|kubernetes| kubernetes.components.to_string());
        self.leave_roll(address, &components.unwrap_or_default()).await
    }

    /// Gives the Node back to the scheduler, unless someone had cordoned it before.
    async fn leave_roll(&self, address: &HostAddress, components: &str) -> Result<()> {
        if !self.start(address).await?.cordoned {
            let (api, node) = (self.api()?, self.node_host(address)?.node);
            retry(Duration::from_secs(60), async || api.run(["uncordon", &node.name]).await)
                .await?;
        }
        let end = Command::script(include_str!("../../agent/scripts/end-roll.sh"))
            .args([&self.planned.desired.record.paths().undo(), components]);
        self.host(address)?.run(end).await.map(drop)
    }

    pub(super) async fn roll_back_host(&self, address: &HostAddress) -> Result<()> {
        let root = self.planned.desired.record.paths().root;
        sealift_transfer::activate(
            self.host(address)?,
            &root,
            BASE_SLOT,
            self.start(address).await?.release,
        )
        .await?;
        self.roll(address, Roll::Undo).await?;
        self.wait_healthy(address, None).await?;
        self.leave_roll(address, "").await
    }

    /// Puts a host back after `error`, and adds to it how things now stand.
    pub(super) async fn recover(
        &self,
        address: &HostAddress,
        error: Error,
        touched: bool,
    ) -> Error {
        let task =
            self.planned.session.client.reporter.task(address, "go back to the previous release");
        let result = if touched || self.facts(address).is_ok_and(|facts| facts.mid_upgrade) {
            self.roll_back_host(address).await
        } else {
            self.leave_roll(address, "").await
        };
        if let Err(mut failure) = result {
            // The new version may have rewritten etcd's data, which the old one then refuses.
            if self.crosses(address).unwrap_or(false) {
                let noted = self.note_passed(true).await;
                self.progress().later.extend(noted.err());
                failure = failure
                    .with_help("`sealift rollback` restores the snapshot from before the upgrade");
            }
            self.progress().later.push(
                failure.context(format!("cannot put {address} back on its previous release")),
            );
            return error;
        }
        task.finish("");
        self.progress().roll_back_host = true;
        error.with_help("the host is back on its previous release, and in service")
    }

    /// An upgrade that no host has taken leaves the cluster wanting, and having, what it had.
    pub(super) async fn abandon_upgrade(&self) -> Result<bool> {
        let PlannedChange { desired, observed, .. } = self.planned;
        let previous = self.record.lock().await.previous.clone();
        let is_taken = desired.mode.goes_back() || self.progress().workloads_placed;
        let Some(previous) =
            previous.filter(|previous| previous.phase == UpgradePhase::Started && !is_taken)
        else {
            return Ok(false);
        };
        let switched = std::mem::take(&mut self.progress().switched);
        for (address, slot) in switched {
            if let Some(release) =
                observed.host(&address).and_then(|host| host.facts.releases.get(&slot))
            {
                sealift_transfer::activate(
                    self.host(&address)?,
                    &desired.record.paths().root,
                    &slot,
                    *release,
                )
                .await?;
            }
        }
        self.update(|record| {
            (record.images, record.kubernetes) =
                (previous.record.images, previous.record.kubernetes);
            record.previous = None;
        })
        .await?;
        Ok(true)
    }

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
                Err(_) => tokio::time::sleep(POLL * 2).await,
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
        let api = Api { host: self.host(address)?.clone(), env: distribution.admin_env() };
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

    /// Brings the cluster's own configuration and add-ons to the wanted version.
    pub(super) async fn upgrade_addons(&self, via: &HostAddress) -> Result<()> {
        let all: Vec<&Facts> =
            self.planned.observed.hosts.values().flatten().map(|host| &host.facts).collect();
        let command = self.distribution()?.upgrade_addons(self.node_host(via)?, &all)?;
        retry(Duration::from_secs(30), async || self.host(via)?.run(command.clone()).await).await?;
        // A DaemonSet never finishes while one of its hosts is down.
        let whole = self
            .planned
            .observed
            .api()
            .is_some_and(|api| api.nodes.values().all(|node| node.is_ready()));
        self.await_system(if whole && !self.planned.desired.mode.is_restored() {
            Enough::All
        } else {
            Enough::One
        })
        .await?;
        self.update(|record| {
            record.kubernetes.iter_mut().for_each(|k| k.published.clone_from(&k.components.shared))
        })
        .await
    }

    /// A static pod or service that does not stay up gives way to the one before it.
    pub(super) async fn place_workload(&self, address: &HostAddress, name: &str) -> Result<()> {
        let (record, member, host) =
            (&self.planned.desired.record, self.member(address)?, self.host(address)?);
        let mut wanted = self
            .planned
            .observed
            .host(address)
            .into_iter()
            .flat_map(|observed| &observed.stale_workloads);
        let Some(part) = wanted.find(|part| part.name == name) else {
            return host
                .run(host_workloads::command(record, member, "remove", name))
                .await
                .map(drop);
        };
        // The applications have moved on, so the upgrade can no longer be given up.
        self.progress().workloads_placed |= part.after_launch;
        let Err(error) = host.run(part.place(record, member)).await else {
            let in_roll = self
                .planned
                .plan
                .stages
                .iter()
                .flatten()
                .any(|job| job.steps[0] == Step::BeginRoll);
            let is_last = self
                .planned
                .observed
                .host(address)
                .and_then(|observed| observed.stale_workloads.iter().rfind(|it| !it.after_launch))
                .is_some_and(|last| last.name == name);
            self.progress().workloads_placed |= is_last && !in_roll;
            return Ok(());
        };
        let restore = async {
            let had = self.facts(address)?.workloads.contains_key(name) || !part.after_launch;
            if let Some(release) = self.facts(address)?.releases.get(&part.slot).filter(|_| had) {
                sealift_transfer::activate(host, &record.paths().root, &part.slot, *release)
                    .await?;
            }
            host.run(host_workloads::command(record, member, "restore", name)).await
        };
        if let Err(failure) = restore.await {
            self.progress()
                .later
                .push(failure.context(format!("cannot restore the earlier {name} on {address}")));
        } else {
            self.progress().roll_back_host = true;
        }
        Err(error)
    }

    pub(super) async fn renew(&self, address: &HostAddress) -> Result<()> {
        self.host(address)?
            .run(self.distribution()?.renew(self.node_host(address)?))
            .await
            .map(drop)
    }

    pub(super) async fn rekey(&self, address: &HostAddress) -> Result<()> {
        let (distribution, node) = (self.distribution()?, self.node_host(address)?.node);
        let key = self.host(self.via()?)?.run(distribution.issue_kubelet_key(&node.name)).await?;
        self.host(address)?.run(distribution.rekey_kubelet(key.stdout)).await.map(drop)
    }
}
