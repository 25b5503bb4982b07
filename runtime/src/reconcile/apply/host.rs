//! Steps that change one host.

use std::collections::BTreeSet;
use std::time::Duration;

use futures::future::join_all;
use sealift_image::{Error, Result};
use sealift_transfer::{Command, HostAddress};
use tracing::Instrument;

use super::Run;
use crate::agent::claim::Claim;
use crate::agent::cleanup::Reset;
use crate::agent::configure::Configure;
use crate::agent::render::Render;
use crate::agent::request::Request;
use crate::apps::hook_runner::MATERIALS_SLOT;
use crate::host::facts::Facts;
use crate::host::packages::{self, PACKAGES_DONE, Packages};
use crate::host::system::containerd_version;
use crate::host::user_script::sync_disks;
use crate::reconcile::observe::desired_config;
use crate::reconcile::observe::state::Damage;
use crate::reconcile::plan::step::Step;
use crate::reconcile::planned::PlannedChange;
use crate::release::image::{ClusterImage, Release};
use crate::session::transport::Delivery;
use crate::state::paths::{BASE_SLOT, JOINED, RECEIPT, RECORD};
use crate::state::receipt::Receipt;

impl Run<'_> {
    pub(super) async fn claim(&self, address: &HostAddress) -> Result<()> {
        let (record, member) = (&self.planned.desired.record, self.member(address)?);
        let requirements =
            self.distribution.as_ref().map(|d| d.requirements(member)).unwrap_or_default();
        // An adopted host has joined already, with the components of the image.
        let adopted = record.kubernetes.as_ref().filter(|_| member.adopted.is_some());
        let claim = Claim {
            receipt: record.receipt(member.role),
            directories: requirements.used_directories,
            adopted: adopted.map(|kubernetes| kubernetes.components.to_string()),
        };
        // Nothing is put on a host before its receipt, not even the agent.
        self.agent(address)?.run_by_shell(Request::Claim(claim)).await?;
        self.progress().claimed.insert(address.clone());
        Ok(())
    }

    pub(super) async fn repair(&self, address: &HostAddress) -> Result<()> {
        let record = self.record.lock().await;
        for damage in self.planned.observed.host(address).into_iter().flat_map(|host| &host.damage)
        {
            let request = match damage {
                Damage::Receipt => Request::save(RECEIPT, self.receipt(address)?)?,
                // A restore saves it later, and must not do so before it has checked the snapshot.
                Damage::Record if self.planned.desired.mode.snapshot().is_some() => continue,
                Damage::Record => Request::save(RECORD, &*record)?,
                Damage::JoinedMarker => {
                    let content =
                        record.kubernetes.iter().map(|it| format!("{}\n", it.components)).collect();
                    Request::Write { path: JOINED.into(), content, mode: 0o644 }
                }
            };
            self.ask(address, request).await?;
        }
        Ok(())
    }

    /// Makes durable what kubeadm, containerd and others wrote, before success is reported. A host
    /// with nothing to do may have been changed by a command that was killed before this.
    pub(super) async fn sync_hosts(&self) {
        let PlannedChange { plan, session, desired, .. } = self.planned;
        let jobs = plan.stages.iter().flatten();
        let mut hosts: BTreeSet<_> =
            jobs.filter_map(|job| job.host.as_ref().or(plan.via.as_ref())).collect();
        hosts.extend(&desired.scope);
        hosts.retain(|address| {
            session.reached(address).is_some() && !self.progress().failed.contains(address)
        });
        let sync = async |address: &HostAddress| {
            let task = session.client.reporter.task(address, "sync its disks");
            match async { self.host(address)?.run(sync_disks()).await }
                .instrument(task.span())
                .await
            {
                Ok(_) => task.finish(""),
                Err(error) => {
                    let mut progress = self.progress();
                    progress.errors.push(error.context(format!(
                        "cannot sync the disks of {}",
                        desired.record.describe(address)
                    )));
                    progress.failed.insert(address.clone());
                }
            }
        };
        join_all(hosts.into_iter().map(sync)).await;
    }

    pub(super) fn content(&self, slot: &str) -> Result<&ClusterImage> {
        let content = self.planned.contents.iter().find(|content| content.installed.slot == slot);
        content.ok_or_else(|| Error::failed(format!("the cluster has no image {slot}")))
    }

    pub(super) fn release(&self, address: &HostAddress, slot: &str) -> Result<Release> {
        if slot == MATERIALS_SLOT {
            return self.materials(address);
        }
        let serves_images = self.planned.desired.record.serves_images(self.member(address)?.role);
        self.content(slot)?.release(self.host(address)?.platform(), serves_images)
    }

    pub(super) async fn deliver(&self, slot: &str, addresses: impl Iterator<Item = &HostAddress>) {
        let step = Step::Deliver { slot: slot.into() };
        let delivery = |address: &HostAddress| {
            let (root, tree) =
                (self.planned.desired.record.paths().root, self.release(address, slot)?.tree);
            Ok(Delivery { host: address.clone(), root, slot: slot.into(), tree })
        };
        let deliveries = addresses.map(|address| {
            delivery(address).map_err(|error| self.fail(Some(address), &step, error))
        });
        let deliveries: Vec<Delivery> = deliveries.flatten().collect();
        let addresses: Vec<HostAddress> = deliveries.iter().map(|it| it.host.clone()).collect();
        let results =
            self.planned.session.transport.deliver(deliveries, self.planned.options.verify);
        let results = results.await.unwrap_or_else(|error| vec![Err(error); addresses.len()]);
        for (address, result) in addresses.into_iter().zip(results) {
            match result {
                Ok(delivered) => {
                    self.progress().delivered.extend([((address, slot.into()), delivered)])
                }
                Err(error) => self.fail(Some(&address), &step, error),
            }
        }
    }

    pub(super) async fn activate(&self, address: &HostAddress, slot: &str) -> Result<()> {
        let (record, release) = (&self.planned.desired.record, self.release(address, slot)?.digest);
        if slot == BASE_SLOT {
            self.keep_way_back(address, release).await?;
        }
        self.agent(address)?.activate(slot, release).await?;
        self.progress().switched.push((address.clone(), slot.into()));
        let aliases = Vec::from_iter(record.other_roots());
        if slot == MATERIALS_SLOT {
            return Ok(());
        } else if !aliases.is_empty() || !self.facts(address)?.has_rootfs {
            self.ask(address, Request::LinkRootfs { paths: record.paths(), aliases }).await?;
        }
        // A new host may get the policy with its packages, and is labelled when it is set up.
        match self.facts(address)?.system.selinux.is_some_and(|it| it.is_labelled) {
            true => self.label_files(address).await,
            false => Ok(()),
        }
    }

    pub(super) async fn render(&self, address: &HostAddress, slot: &str) -> Result<()> {
        let Some(files) =
            self.planned.observed.host(address).and_then(|host| host.rendered.get(slot))
        else {
            return Ok(());
        };
        self.ask(
            address,
            Request::Render(Render::new(&self.planned.desired.record.paths(), slot, files)),
        )
        .await
    }

    pub(super) async fn preload_images(&self, address: &HostAddress) -> Result<()> {
        let Some((_, request)) = self.distribution()?.preload_images(self.member(address)?) else {
            return Ok(());
        };
        self.ask(address, request).await
    }

    pub(super) async fn prefetch(&self, address: &HostAddress) -> Result<()> {
        if let Some(request) = self.distribution()?.prefetch(self.node_host(address)?)?
            && let Err(error) = self.ask(address, request).await
        {
            tracing::debug!(%error, "leaving the images to the kubelet, which reports its own failure");
        }
        Ok(())
    }

    pub(super) async fn install_packages(&self, address: &HostAddress) -> Result<()> {
        let observed = self.planned.observed.host(address).map(|observed| &observed.packages);
        let Some(Packages::Lacking(install)) = observed else { return Ok(()) };
        let (paths, facts) = (self.planned.desired.record.paths(), self.facts(address)?);
        self.ask(address, Request::FreshDirectory(paths.package_cache())).await?;
        let installed =
            packages::install(self.host(address)?, &paths, install, &facts.missing_programs).await;
        installed.and(self.ask(address, Request::RemoveDirectory(paths.package_cache())).await)?;
        self.ask(
            address,
            Request::Write {
                path: PACKAGES_DONE.into(),
                content: install.digest.hex(),
                mode: 0o644,
            },
        )
        .await
    }

    pub(super) async fn validate(&self, address: &HostAddress) -> Result<()> {
        let Some(request) = self.distribution()?.validate(self.node_host(address)?)? else {
            return Ok(());
        };
        let checked = self.ask(address, request).await;
        checked.map_err(|error| error.with_help("correct the kubeadm documents in the Clusterfile"))
    }

    pub(super) async fn set_up(&self, address: &HostAddress) -> Result<()> {
        let (record, facts) = (&self.planned.desired.record, self.facts(address)?);
        self.label_files(address).await?;
        // The facts are from before the release was switched.
        let facts = &mut facts.clone();
        if self.distribution.is_some() {
            let ask = Command::new(record.paths().program("containerd"))
                .named("containerd")
                .arg("--version");
            facts.system.containerd =
                containerd_version(&self.host(address)?.try_run(ask).await?.text());
        }
        let config =
            desired_config(record, self.distribution.as_deref(), self.member(address)?, facts)?;
        let node = match &self.distribution {
            Some(it) => Some(it.node_config(self.node_host(address)?, self.binary(address).await?)),
            None => None,
        };
        let configure = Configure::new(record.paths(), &config.unwrap_or_default(), facts, node);
        self.ask(address, Request::Configure(configure)).await
    }

    /// The verified copy of sealift on a host.
    async fn binary(&self, address: &HostAddress) -> Result<String> {
        let architecture = &self.host(address)?.platform().architecture;
        self.agent(address)?.binary().await?.ok_or_else(|| {
            Error::failed(
                "sealift's own binary, which a cluster's services need, does not run there",
            )
            .with_help(format!(
                "put a static build beside this one, named sealift-linux-{architecture}"
            ))
        })
    }

    pub(super) async fn reset(&self, address: &HostAddress, depth: Reset) -> Result<()> {
        if depth == Reset::Pods && self.member(address)?.is_master() {
            self.check_quorum_without(address).await?;
        }
        self.ask(address, Request::Reset(self.receipt(address)?.clone(), depth)).await
    }

    pub(super) async fn stop(&self, address: &HostAddress) -> Result<()> {
        self.ask(address, Request::Stop(self.receipt(address)?.clone())).await
    }

    pub(super) async fn wipe(&self, address: &HostAddress) -> Result<()> {
        let receipt = self.receipt(address)?.clone();
        self.progress().claimed.remove(address);
        self.ask(address, Request::Wipe(receipt)).await
    }

    pub(super) fn facts(&self, address: &HostAddress) -> Result<&Facts> {
        let observed = self.planned.observed.host(address);
        observed
            .map(|observed| &observed.facts)
            .ok_or_else(|| Error::failed("the host was not looked at"))
    }

    pub(super) async fn restart_services(&self, address: &HostAddress) -> Result<()> {
        let record = &self.planned.desired.record;
        let setup = desired_config(
            record,
            self.distribution.as_deref(),
            self.member(address)?,
            self.facts(address)?,
        )?;
        let setup = setup.unwrap_or_default();
        let restart = Command::new("systemctl")
            .arg("restart")
            .args(setup.units.iter().filter(|unit| !unit.ends_with(".timer")))
            .args(setup.other_units)
            .args(setup.node_units);
        self.host(address)?.run(restart.timeout(Duration::from_secs(300))).await.map(drop)
    }

    /// What the host said of itself while it was locked, checked once more before it is cleared.
    pub(super) fn receipt(&self, address: &HostAddress) -> Result<&Receipt> {
        let receipt =
            self.planned.observed.host(address).and_then(|observed| observed.receipt.as_ref());
        let ours = receipt.filter(|receipt| receipt.id == self.planned.desired.record.id);
        ours.ok_or_else(|| Error::failed("it does not carry this cluster's ID"))
    }
}
