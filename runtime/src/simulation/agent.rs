//! What the agent's operations do to a simulated host, in the order of their real changes.

use std::time::Duration;

use futures::future::BoxFuture;
use sealift_image::{Digest, Error, Result};

use super::invariants;
use super::network::Link;
use super::settings::{Config, ETCD};
use super::world::{
    CONTROL_PLANE, Data, Etcd, EtcdMember, MASTERS, Machine, Snapshot, Undo, World,
};
use crate::agent::cleanup::Reset;
use crate::agent::client::{Agent, Probe};
use crate::agent::configure::Configure;
use crate::agent::kubeadm::KubeadmAction;
use crate::agent::kubeadm::bootstrap::Bootstrap;
use crate::agent::request::Request;
use crate::agent::services::probe::{Answer, Order};
use crate::state::paths::{JOINED, RECEIPT, RECORD};

impl Agent for Link {
    fn run(&self, request: Request) -> BoxFuture<'_, Result<String>> {
        Box::pin(self.operate(request))
    }

    fn run_by_shell(&self, request: Request) -> BoxFuture<'_, Result<String>> {
        Box::pin(self.operate(request))
    }

    fn activate<'a>(&'a self, slot: &'a str, release: Digest) -> BoxFuture<'a, Result<()>> {
        Box::pin(self.act("activating", move |state| {
            let slot = state.world.hosts[self.host].slots.entry(slot.into()).or_default();
            let new = [&slot.current, &slot.previous, &slot.staged]
                .into_iter()
                .flatten()
                .find(|it| it.0 == release)
                .cloned();
            let new = new.ok_or_else(|| Error::failed("the host does not have that release"))?;
            if slot.current.as_ref() != Some(&new) {
                slot.staged.take_if(|it| *it == new);
                slot.previous = slot.current.replace(new);
            }
            Ok(())
        }))
    }

    fn binary(&self) -> BoxFuture<'_, Result<Option<String>>> {
        Box::pin(async { Ok(Some("sealift".into())) })
    }

    fn sent_bytes(&self) -> u64 {
        0
    }

    fn probe(&self) -> BoxFuture<'_, Result<Box<dyn Probe>>> {
        Box::pin(async { Ok(Box::new(NoPods) as Box<dyn Probe>) })
    }
}

/// Pods and their traffic are not simulated.
struct NoPods;

impl Probe for NoPods {
    fn ask(&mut self, _: Order, _: Duration) -> BoxFuture<'_, Result<Answer>> {
        Box::pin(async { Ok(Answer::default()) })
    }
}

enum Written {
    Kept,
    Lost,
}

pub(super) fn file_name(path: &str) -> &str {
    path.rsplit('/').next().unwrap()
}

impl Link {
    pub(super) async fn change(
        &self,
        action: &str,
        change: impl FnOnce(&mut Machine),
    ) -> Result<()> {
        self.in_world(action, |world| {
            change(&mut world.hosts[self.host]);
            Ok(())
        })
        .await
    }

    pub(super) async fn in_world<T>(
        &self,
        action: &str,
        effect: impl FnOnce(&mut World) -> Result<T>,
    ) -> Result<T> {
        self.act(action, |state| effect(&mut state.world)).await
    }

    /// A change that [`super::network::Fault::LostWrite`] can lose.
    async fn write(&self, action: &str, change: impl FnOnce(&mut Machine)) -> Result<Written> {
        self.act(action, |state| {
            if std::mem::take(&mut state.loses_write) {
                state.note(|| format!("    lost on host {}: {action}", self.host));
                return Ok(Written::Lost);
            }
            change(&mut state.world.hosts[self.host]);
            Ok(Written::Kept)
        })
        .await
    }

    async fn operate(&self, request: Request) -> Result<String> {
        match request {
            Request::Claim(claim) => {
                let receipt = serde_json::to_string(&claim.receipt).unwrap();
                self.change("claiming", |it| it.receipt = Some(receipt.into())).await
            }
            Request::Write { path, content, .. } => match &*path {
                RECORD => self
                    .write("saving the record", |it| it.record = Some(content.into()))
                    .await
                    .map(drop),
                RECEIPT => self.change("repairing", |it| it.receipt = Some(content.into())).await,
                JOINED => self.change("repairing", |it| it.joined = Some(content)).await,
                _ => panic!("writing {path} is not simulated"),
            },
            Request::FreshDirectory(path) | Request::RemoveDirectory(path) => {
                self.change("removing", |it| drop(it.snapshots.remove(file_name(&path)))).await
            }
            Request::LinkRootfs { .. } => {
                self.change("linking", |it| it.marks.extend(["rootfs"])).await
            }
            Request::Configure(configure) => self.configure(configure).await,
            Request::Snapshot(take) => return self.snapshot(file_name(&take.directory)).await,
            Request::BeginUpgrade(_, begin) => {
                self.change("backing up", |machine| {
                    let first = Undo {
                        start: begin.start,
                        targets: Vec::new(),
                        joined: machine.joined.clone(),
                        files: machine.files.clone(),
                    };
                    machine.undo.get_or_insert(first).targets.push(begin.target);
                })
                .await
            }
            Request::FinishUpgrade { components, .. } => {
                let mark = |it: &mut Machine| it.joined = components.or(it.joined.take());
                // The agent syncs each change before the next, so a later one never outlives an earlier.
                match self.write("marking the components", mark).await? {
                    Written::Kept => self.change("dropping the backup", |it| it.undo = None).await,
                    Written::Lost => Ok(()),
                }
            }
            Request::Kubeadm(_, action) => return self.kubeadm(action).await,
            Request::Reset(_, depth) => self.reset(depth).await,
            Request::Wipe(_) => self.wipe().await,
            other => {
                panic!("{} is not simulated", sealift_transfer::agent::Operation::name(&other))
            }
        }
        .map(|()| String::new())
    }

    async fn configure(&self, Configure { files, enable, start, .. }: Configure) -> Result<()> {
        self.change("writing files", |machine| {
            machine.marks.insert("restart");
            let files =
                files.into_iter().map(|it| (it.path, (Digest::of(it.content.as_bytes()), it.mode)));
            machine.files.managed = files.collect();
        })
        .await?;
        self.change("starting units", |machine| {
            machine.enabled.extend(enable);
            machine.started.extend(start);
            machine.marks.remove("restart");
        })
        .await
    }

    async fn snapshot(&self, name: &str) -> Result<String> {
        self.in_world("taking a snapshot", |world| {
            let etcd =
                world.etcd_on(self.host).ok_or_else(|| Error::failed("etcd does not answer"))?;
            let (Etcd { format, data, .. }, machine) =
                (&world.etcds[etcd], &mut world.hosts[self.host]);
            let record =
                machine.record.clone().ok_or_else(|| Error::failed("the record is missing"))?;
            machine.snapshots.insert(name.into(), (world.snapshots.len(), record));
            world.snapshots.push(Snapshot { format: *format, data: data.clone() });
            Ok("1800000000".into())
        })
        .await
    }

    async fn reset(&self, depth: Reset) -> Result<()> {
        if depth != Reset::Pods {
            self.change("removing markers", |it| (it.joined, it.undo) = (None, None)).await?;
        }
        self.in_world("stopping pods", |world| {
            world.hosts[self.host].stop_kubelet();
            [ETCD].into_iter().chain(CONTROL_PLANE).for_each(|pod| world.stop_pod(self.host, pod));
            Ok(())
        })
        .await?;
        if depth == Reset::Pods {
            return self.change("starting the kubelet", Machine::restart_kubelet).await;
        }
        self.in_world("clearing the Node", |world| {
            world.delete_etcd_data(self.host);
            let machine = &mut world.hosts[self.host];
            (machine.files.manifests, machine.files.kubelet_config, machine.authority) =
                Default::default();
            Ok(())
        })
        .await
    }

    async fn wipe(&self) -> Result<()> {
        self.in_world("beginning to wipe", |world| {
            invariants::check_replacements(world, self.host);
            world.hosts[self.host].marks.insert("wiping");
            Ok(())
        })
        .await?;
        self.reset(Reset::All).await?;
        self.change("removing files", |it| {
            *it = Machine {
                receipt: it.receipt.take(),
                marks: ["wiping"].into(),
                ..Machine::default()
            }
        })
        .await?;
        self.change("removing the receipt", |it| *it = Machine::default()).await
    }

    async fn kubeadm(&self, action: KubeadmAction) -> Result<String> {
        match action {
            KubeadmAction::CheckConfig { .. }
            | KubeadmAction::Prefetch { .. }
            | KubeadmAction::ReadFiles
            | KubeadmAction::RestoreFiles { .. }
            | KubeadmAction::RestartRuntime => self.change("running a program", |_| {}).await,
            KubeadmAction::Bootstrap(Bootstrap { is_first, config, components, .. }) => {
                self.in_world("kubeadm's preflight", |world| {
                    match world.hosts[self.host].files.kubelet_config {
                        Some(_) => {
                            Err(Error::failed("/etc/kubernetes/kubelet.conf already exists"))
                        }
                        None => Ok(()),
                    }
                })
                .await?;
                if is_first {
                    self.init(Config::parse(&config)).await?
                } else {
                    self.join(&config).await?
                }
                self.in_world("marking the host", |world| {
                    let machine = &mut world.hosts[self.host];
                    machine.joined = Some(components);
                    machine
                        .etcd_data
                        .iter()
                        .filter(|_| is_first)
                        .for_each(|(etcd, _)| world.etcds[*etcd].is_precious = true);
                    Ok(())
                })
                .await
            }
            KubeadmAction::CreateJoinToken { .. } => {
                let authority = self
                    .in_world("making a token", |it| Ok(it.data_from(self.host)?.authority))
                    .await?;
                return Ok(format!(
                    "--token authority-{authority} --discovery-token-ca-cert-hash h"
                ));
            }
            KubeadmAction::ReplaceControlPlane(new) => {
                let config = Config::parse(&new.config);
                for pod in CONTROL_PLANE {
                    self.replace_pod(&config, pod).await?;
                }
                Ok(())
            }
            KubeadmAction::ReplaceEtcd(new) => {
                self.replace_pod(&Config::parse(&new.config), ETCD).await
            }
            KubeadmAction::ReplaceKubelet { config } => {
                self.change("configuring the kubelet", |machine| {
                    machine.stop_kubelet();
                    machine.files.kubelet_config = Some(Config::parse(&config).values.kubelet);
                })
                .await?;
                self.start_kubelet().await
            }
            KubeadmAction::RollBack => self.roll_back().await,
            KubeadmAction::Readdress(_) => self.readdress().await,
            KubeadmAction::RelayEtcd(relay) => self.relay_etcd(&relay).await,
            KubeadmAction::UpgradeAddons { config, addon, restarts_proxy } => {
                self.upgrade_addons(
                    Config::parse(&config),
                    addon.as_deref() == Some("all"),
                    restarts_proxy,
                )
                .await
            }
            KubeadmAction::RenewCertificates => self.start_kubelet().await,
            KubeadmAction::VerifySnapshot { snapshot, .. } => {
                self.in_world("unpacking the snapshot", |world| {
                    self.content(world, &snapshot).map(drop)
                })
                .await
            }
            KubeadmAction::InstallSnapshot { snapshot, .. } => {
                self.in_world("installing the snapshot", |world| {
                    let Snapshot { format, data } = self.content(world, &snapshot)?;
                    self.new_etcd(world, format, data);
                    Ok(())
                })
                .await
            }
            _ => panic!("this action of kubeadm's is not simulated"),
        }
        .map(|()| String::new())
    }

    fn content(&self, world: &World, folder: &str) -> Result<Snapshot> {
        let found = world.hosts[self.host].snapshots.get(file_name(folder));
        let (index, _) = found.ok_or_else(|| Error::failed(format!("{folder} is missing")))?;
        Ok(world.snapshots[*index].clone())
    }

    fn new_etcd(&self, world: &mut World, format: u64, data: Data) {
        let (id, host) = (world.next_id(), self.host);
        world.hosts[host].authority = Some(data.authority);
        world.hosts[host].etcd_data = Some((world.etcds.len(), id));
        let members = [(id, EtcdMember::new(host, true))].into();
        world.etcds.push(Etcd { members, format, is_precious: false, data });
    }

    async fn init(&self, config: Config) -> Result<()> {
        self.in_world("kubeadm init", |world| {
            if world.hosts[self.host].etcd_data.is_none() {
                let (nodes, revision, proxy, application, written) = Default::default();
                let data = Data {
                    authority: world.next_id(),
                    nodes,
                    revision,
                    config: config.clone(),
                    proxy,
                    application,
                    written,
                };
                self.new_etcd(world, 0, data);
            }
            let machine = &mut world.hosts[self.host];
            machine.files.manifests = [ETCD]
                .into_iter()
                .chain(CONTROL_PLANE)
                .map(|pod| (pod, config.process(pod)))
                .collect();
            machine.files.kubelet_config = Some(config.values.kubelet.clone());
            machine.restart_kubelet();
            Ok(())
        })
        .await?;
        self.label_as_control_plane().await?;
        self.upgrade_addons(config, true, false).await
    }

    /// As kubeadm does, it goes by the configuration in the cluster.
    async fn join(&self, config: &str) -> Result<()> {
        let authority =
            config.split("authority-").nth(1).and_then(|it| it.split('"').next()?.parse().ok());
        let (etcd, config) = self
            .in_world("kubeadm join", |world| {
                world.hosts[self.host].authority = authority;
                let etcd = world.api_from(self.host)?;
                let (data, machine) = (&world.etcds[etcd].data, &mut world.hosts[self.host]);
                if data.nodes.get(&self.host).is_some_and(|node| node.is_ready) {
                    return Err(Error::failed("a Node of this name is Ready already"));
                }
                let pods = CONTROL_PLANE.into_iter().filter(|_| self.host < MASTERS);
                machine.files.manifests = pods.map(|pod| (pod, data.config.process(pod))).collect();
                machine.files.kubelet_config = Some(data.config.values.kubelet.clone());
                Ok((etcd, data.config.clone()))
            })
            .await?;
        self.start_kubelet().await?;
        if self.host >= MASTERS {
            return self
                .in_world("the TLS bootstrap", |world| world.api_from(self.host).map(drop))
                .await;
        }
        let id = self
            .in_world("adding an etcd learner", |world| {
                let is_fine = |(id, it): (&u64, &EtcdMember)| {
                    it.votes && it.host != self.host && world.is_up(etcd, *id)
                };
                if !world.etcds[etcd].members.iter().all(is_fine) {
                    return Err(Error::failed("etcdserver: unhealthy cluster"));
                }
                let id = world.next_id();
                world.etcds[etcd].members.insert(id, EtcdMember::new(self.host, false));
                Ok(id)
            })
            .await?;
        self.change("starting etcd", |machine| {
            machine.etcd_data = Some((etcd, id));
            machine.files.manifests.insert(ETCD, config.process(ETCD));
        })
        .await?;
        self.in_world("promoting the learner", |world| {
            if !world.has_quorum(etcd) || !world.is_up(etcd, id) {
                return Err(Error::failed(
                    "etcdserver: can only promote a learner that is in sync",
                ));
            }
            world.etcds[etcd].members.insert(id, EtcdMember::new(self.host, true));
            Ok(())
        })
        .await?;
        self.label_as_control_plane().await
    }

    async fn label_as_control_plane(&self) -> Result<()> {
        self.in_world("waiting for the control plane", |world| {
            let etcd = world
                .server_on(self.host)
                .ok_or_else(|| Error::failed("the control plane did not start"))?;
            let node = world.etcds[etcd].data.nodes.get_mut(&self.host);
            node.ok_or_else(|| Error::failed("the Node did not register"))?.is_labelled = true;
            Ok(())
        })
        .await
    }

    async fn start_kubelet(&self) -> Result<()> {
        self.in_world("starting the kubelet", |world| {
            world.hosts[self.host].restart_kubelet();
            world.settle();
            world.hosts[self.host]
                .kubelet
                .as_ref()
                .map(drop)
                .ok_or_else(|| Error::failed("the kubelet keeps exiting"))
        })
        .await
    }

    /// The agent waits for a container, and may or may not see a bad one exit.
    async fn replace_pod(&self, config: &Config, pod: &'static str) -> Result<()> {
        self.act(&format!("replacing {pod}"), |state| {
            let (process, machine) = (config.process(pod), &mut state.world.hosts[self.host]);
            let is_new =
                machine.files.manifests.insert(pod, process.clone()) != Some(process.clone());
            match (is_new && machine.kubelet.is_none()) || (!process.works() && state.rng.bool()) {
                true => Err(Error::failed(format!("{pod} did not start"))),
                false => Ok(()),
            }
        })
        .await
    }

    async fn roll_back(&self) -> Result<()> {
        self.change("stopping the kubelet", Machine::stop_kubelet).await?;
        self.in_world("restoring files", |world| {
            let machine = &mut world.hosts[self.host];
            let undo =
                machine.undo.clone().ok_or_else(|| Error::damaged("the backup is damaged"))?;
            (machine.files, machine.joined) = (undo.files, undo.joined);
            machine.marks.remove("restart");
            Ok(())
        })
        .await?;
        self.start_kubelet().await
    }

    /// kube-proxy's pods take its settings only when they start.
    async fn upgrade_addons(
        &self,
        config: Config,
        has_proxy: bool,
        restarts_proxy: bool,
    ) -> Result<()> {
        self.in_world("uploading the configuration", |world| {
            let data = world.data_from(self.host)?;
            let proxy = if has_proxy { &config } else { &data.config }.values.proxy.clone();
            data.config = config;
            data.config.values.proxy = proxy;
            Ok(())
        })
        .await?;
        self.in_world("applying kube-proxy", |world| {
            let data = world.data_from(self.host)?;
            let is_new = data.proxy.as_ref().is_none_or(|it| it.version != data.config.kubernetes);
            if restarts_proxy || (has_proxy && is_new) {
                data.proxy = Some(data.config.process("kube-proxy"));
            }
            Ok(())
        })
        .await
    }
}
