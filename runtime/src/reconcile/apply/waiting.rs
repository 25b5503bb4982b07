//! Steps that wait, each with a deadline, and say why when it passes.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use futures::future::join_all;
use sealift_image::report::waiting_for;
use sealift_image::{Error, Result};
use sealift_transfer::HostAddress;
use tokio::sync::Mutex;
use tokio::time::{Instant, sleep};
use tracing::Instrument;

use super::Run;
use crate::distribution::Workloads;
use crate::host::profile::Kubelet;
use crate::kube::dns;
use crate::kube::health::{await_ready, failing_system_pods};
use crate::kube::kubectl::Api;
use crate::kube::node::Node;
use crate::kube::object::ObjectName;
use crate::kube::readiness::Enough;
use crate::reconcile::plan::step::Step;

pub(super) const POLL: Duration = Duration::from_millis(700);
/// How long a Node must have been there before a command may report success. A cloud
/// controller looks for machines that it does not know every five seconds.
const STAY: Duration = Duration::from_secs(7);
/// How long a kubelet that is running may take to register.
const REGISTERING: Duration = Duration::from_secs(90);

type Nodes = Arc<BTreeMap<String, Node>>;

/// The list of Nodes, fetched once for all hosts that wait on it.
#[derive(Default)]
pub(super) struct NodeWatch {
    latest: Mutex<Option<(Instant, Result<Nodes>)>>,
    /// The Node that each host registered, and when that was first seen.
    registered: Mutex<BTreeMap<HostAddress, (String, Instant)>>,
}

impl NodeWatch {
    /// A list that was asked for no earlier than now.
    async fn fresh(&self, api: &Api) -> Result<Nodes> {
        let wanted = Instant::now();
        let mut latest = self.latest.lock().await;
        match &*latest {
            Some((asked, nodes)) if *asked >= wanted => nodes.clone(),
            _ => latest.insert((Instant::now(), api.nodes().await.map(Arc::new))).1.clone(),
        }
    }
}

/// Tries until it works or `patience` runs out, and then gives the last error.
pub(super) async fn retry<T>(
    patience: Duration,
    attempt: impl AsyncFn() -> Result<T>,
) -> Result<T> {
    let deadline = Instant::now() + patience;
    loop {
        match attempt().await {
            Err(error) if Instant::now() < deadline => {
                waiting_for(format_args!("another try, after: {}", error.message()));
                sleep(POLL).await;
            }
            result => return result,
        }
    }
}

impl Run<'_> {
    pub(super) async fn await_api(&self) -> Result<()> {
        let api = self.api()?;
        let patience = self.planned.options.timeout.min(Duration::from_secs(180));
        match retry(patience, async || api.nodes().await).await {
            Ok(_) => Ok(()),
            Err(error) => {
                let output = format!(
                    "{}\n{}",
                    error.output().unwrap_or(""),
                    self.kubelet_log(self.via()?).await
                );
                Err(error
                    .with_output(output)
                    .with_help("`sealift support-bundle` gathers the control plane's logs"))
            }
        }
    }

    pub(super) async fn await_node(&self, address: &HostAddress, ready: bool) -> Result<()> {
        let (api, name) = (self.api()?, &*self.node_host(address)?.node.name);
        let (start, timeout) = (Instant::now(), self.planned.options.timeout);
        waiting_for(format_args!("Node {name} to {}", if ready { "be Ready" } else { "register" }));
        loop {
            let nodes = self.nodes.fresh(&api).await;
            let why = match nodes.as_ref().map(|nodes| nodes.get(name)) {
                Err(error) => error.clone(),
                Ok(node) if self.was_replaced(address, node).await => {
                    return Err(self.deleted(name).await);
                }
                Ok(Some(_)) if !ready => return Ok(()),
                Ok(Some(node)) if node.is_ready() => match self.check_versions(address, node).await
                {
                    Ok(()) => return Ok(()),
                    Err(error) if start.elapsed() > REGISTERING => return Err(error),
                    Err(error) => error,
                },
                Ok(Some(node)) => {
                    let message = node.readiness().map_or("", |condition| &condition.message);
                    Error::failed(format!(
                        "Node {name} is not Ready after {} s: {message}",
                        timeout.as_secs()
                    ))
                }
                Ok(None) => {
                    // The Node may have come and gone between two looks. It may also have
                    // come since this list, so a newer one decides.
                    if start.elapsed() > STAY
                        && self.has_registered(address).await
                        && self.nodes.fresh(&api).await.is_ok_and(|all| !all.contains_key(name))
                    {
                        return Err(self.deleted(name).await);
                    }
                    let error = Error::failed(format!("Node {name} did not register"));
                    if start.elapsed() > REGISTERING {
                        return Err(error.with_output(self.kubelet_log(address).await));
                    }
                    error
                }
            };
            if start.elapsed() > timeout {
                return Err(why.with_output(self.kubelet_log(address).await));
            }
            sleep(POLL).await;
        }
    }

    async fn has_registered(&self, address: &HostAddress) -> bool {
        let read = async { self.kubelet(address)?.has_registered(self.host(address)?).await };
        read.await.unwrap_or(false)
    }

    fn kubelet(&self, address: &HostAddress) -> Result<Kubelet> {
        Ok(self.distribution()?.profile().kubelet(self.member(address)?.role))
    }

    /// Notes the Node that a host has, and says whether it had another before.
    async fn was_replaced(&self, address: &HostAddress, node: Option<&Node>) -> bool {
        let mut registered = self.nodes.registered.lock().await;
        match (registered.get(address), node) {
            (Some((uid, _)), node) => node.is_none_or(|node| node.metadata.uid != *uid),
            (None, node) => {
                registered.extend(
                    node.map(|node| (address.clone(), (node.metadata.uid.clone(), Instant::now()))),
                );
                false
            }
        }
    }

    /// The last look before success is reported: every Node that this run made is still there.
    pub(super) async fn confirm_nodes(&self) {
        let registered = self.nodes.registered.lock().await.clone();
        let is_new = |address: &HostAddress, uid: &str| {
            let before =
                self.member(address).ok().and_then(|member| self.planned.observed.node(member));
            before.is_none_or(|node| node.metadata.uid != uid)
                && !self.progress().failed.contains(address)
        };
        let new: Vec<_> =
            registered.iter().filter(|(address, (uid, _))| is_new(address, uid)).collect();
        if !new.is_empty()
            && let Err(error) = async { dns::spread(&self.api()?).await }.await
        {
            let reporter = &self.planned.session.client.reporter;
            reporter.warn(format!("the cluster's DNS may all be on one host: {error}"));
        }
        join_all(new.into_iter().map(async |(address, (_, since))| {
            let task =
                self.planned.session.client.reporter.task(address, "check that its Node stays");
            tokio::time::sleep_until(*since + STAY).await;
            match self.await_node(address, true).instrument(task.span()).await {
                Ok(()) => task.finish(""),
                Err(error) => self.fail(Some(address), &Step::AwaitNode { ready: true }, error),
            }
        }))
        .await;
    }

    pub(super) async fn deleted(&self, name: &str) -> Error {
        let about = format!("--field-selector=involvedObject.kind=Node,involvedObject.name={name}");
        let columns = "-o=custom-columns=FROM:.source.component,REASON:.reason,MESSAGE:.message";
        let events = match self.api() {
            Ok(api) => {
                api.explain([
                    "get",
                    "events",
                    "-A",
                    "--sort-by=.metadata.creationTimestamp",
                    &about,
                    columns,
                ])
                .await
            }
            Err(_) => String::new(),
        };
        Error::failed(format!("Node {name} was deleted right after it registered"))
            .with_output(events)
            .with_help(
                "a cloud controller deletes the Nodes of machines that its cloud does not know; \
             look for one, or for another controller that may delete Nodes",
            )
    }

    pub(super) async fn kubelet_log(&self, address: &HostAddress) -> String {
        let log = async { self.kubelet(address)?.complaints(self.host(address)?).await }.await;
        log.unwrap_or_else(|error| format!("cannot read the kubelet's log: {error}"))
    }

    pub(super) async fn await_system(&self, enough: Enough) -> Result<()> {
        let api = self.api()?;
        let Workloads { names, come_later } = self.distribution()?.system_workloads();
        if names.is_empty() {
            return Ok(());
        }
        let get = api.kubectl(["get", "-n", "kube-system"]).args(names);
        let (get, patience) = match come_later {
            true => (get, self.planned.options.timeout),
            false => (get.arg("--ignore-not-found"), Duration::from_secs(60)),
        };
        let objects = retry(patience, async || api.objects(get.clone()).await).await?;
        let names: Vec<ObjectName> = objects.iter().filter_map(ObjectName::of).collect();
        await_ready(&api, &names, enough, self.planned.options.timeout).await?;
        // One ready pod may be an old one, beside new ones that cannot start.
        retry(self.planned.options.timeout, async || {
            match failing_system_pods(&api).await?.first() {
                Some(problem) => Err(Error::failed(problem).with_help(
                    "its log and events say why; `sealift support-bundle` gathers them",
                )),
                None => Ok(()),
            }
        })
        .await
    }
}
