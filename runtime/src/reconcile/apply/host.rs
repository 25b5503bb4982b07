//! Steps that change one host.

use std::time::Duration;

use sealift_image::{Error, Result};
use sealift_transfer::{Command, DeliveryOptions, HostAddress, Target};

use super::Run;
use crate::apps::hook_runner::MATERIALS_SLOT;
use crate::distribution::{self, Reset};
use crate::host::facts::Facts;
use crate::host::packages::{self, Packages};
use crate::reconcile::observe::desired_config;
use crate::reconcile::plan::step::Step;
use crate::release::image::{ClusterImage, Release};
use crate::state::format;
use crate::state::paths::BASE_SLOT;
use crate::state::receipt::Receipt;

impl Run<'_> {
    pub(super) async fn claim(&self, address: &HostAddress) -> Result<()> {
        let (record, member) = (&self.planned.desired.record, self.member(address)?);
        let needs = self.distribution.as_ref().map(|d| d.requirements(member)).unwrap_or_default();
        // An adopted host has joined already, with the parts of the image.
        let components = record.kubernetes.iter().filter(|_| member.adopted.is_some());
        let components: String =
            components.map(|kubernetes| kubernetes.components.to_string()).collect();
        let claim = Command::script(concat!(
            include_str!("../../agent/scripts/owning.sh"),
            include_str!("../../agent/scripts/claim.sh")
        ));
        let claim =
            claim.arg(record.paths().root).args(needs.used_folders).env("PARTS", components);
        self.host(address)?
            .run(claim.stdin(format::to_json(&record.receipt(member.role))?))
            .await?;
        self.progress().claimed.insert(address.clone());
        Ok(())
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
        let target = |address: &HostAddress| {
            let host = self.host(address)?.clone();
            let tree = self.release(address, slot)?.tree;
            Ok(Target {
                host,
                root: self.planned.desired.record.paths().root,
                slot: slot.into(),
                tree,
            })
        };
        let targets = addresses
            .map(|address| target(address).map_err(|error| self.fail(Some(address), &step, error)));
        let targets: Vec<Target> = targets.flatten().collect();
        let addresses: Vec<HostAddress> =
            targets.iter().map(|target| target.host.address().clone()).collect();
        let client = &self.planned.session.client;
        let options = DeliveryOptions { verify: self.planned.options.verify };
        let results =
            sealift_transfer::deliver(&client.store, targets, &options, &client.reporter).await;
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
        let (host, paths) = (self.host(address)?, self.planned.desired.record.paths());
        let release = self.release(address, slot)?;
        sealift_transfer::activate(host, &paths.root, slot, release.digest).await?;
        self.progress().switched.push((address.clone(), slot.into()));
        let others = self.planned.desired.record.other_roots();
        if !(slot == MATERIALS_SLOT || others.is_empty() && self.facts(address)?.has_rootfs) {
            let link = concat!(
                include_str!("../../agent/scripts/owning.sh"),
                include_str!("../../agent/scripts/link-rootfs.sh")
            );
            host.run(Command::script(link).arg(&paths.root).args(others)).await?;
        }
        Ok(())
    }

    pub(super) async fn render(&self, address: &HostAddress, slot: &str) -> Result<()> {
        let Some(layer) =
            self.planned.observed.host(address).and_then(|observed| observed.rendered.get(slot))
        else {
            return Ok(());
        };
        self.host(address)?.run(layer.command(&self.planned.desired.record, slot)).await.map(drop)
    }

    pub(super) async fn preload_images(&self, address: &HostAddress) -> Result<()> {
        let Some((_, command)) = self.distribution()?.preload_images(self.member(address)?) else {
            return Ok(());
        };
        self.host(address)?.run(command).await.map(drop)
    }

    pub(super) fn facts(&self, address: &HostAddress) -> Result<&Facts> {
        let observed = self.planned.observed.host(address);
        observed
            .map(|observed| &observed.facts)
            .ok_or_else(|| Error::failed("the host was not looked at"))
    }

    pub(super) async fn install_packages(&self, address: &HostAddress) -> Result<()> {
        let observed = self.planned.observed.host(address).map(|observed| &observed.packages);
        let Some(Packages::Lacking(install)) = observed else { return Ok(()) };
        let (paths, facts) = (self.planned.desired.record.paths(), self.facts(address)?);
        packages::install(self.host(address)?, &paths, install, &facts.missing_programs).await
    }

    pub(super) async fn validate(&self, address: &HostAddress) -> Result<()> {
        let Some(command) = self.distribution()?.validate(self.node_host(address)?)? else {
            return Ok(());
        };
        let result = self.host(address)?.run(command).await;
        result.map(drop).map_err(|error| {
            error.with_help("mend the documents beside the Cluster in the Clusterfile")
        })
    }

    pub(super) async fn set_up(&self, address: &HostAddress) -> Result<()> {
        let (record, facts) = (&self.planned.desired.record, self.facts(address)?);
        let setup =
            desired_config(record, self.distribution.as_deref(), self.member(address)?, facts)?
                .unwrap_or_default();
        let command = match &self.distribution {
            None => setup.command(facts, ""),
            Some(distribution) => {
                let key = (address.clone(), BASE_SLOT.to_owned());
                let program = self
                    .progress()
                    .delivered
                    .get(&key)
                    .and_then(|delivered| delivered.program.clone());
                let program = program.ok_or_else(|| {
                    let architecture = self.host(address).map(|host| host.platform().architecture.clone()).unwrap_or_default();
                    Error::failed("sealift's own program, which a cluster's services need, does not run there")
                        .with_help(format!("put a static build beside this one, named sealift-linux-{architecture}"))
                })?;
                distribution.install(self.node_host(address)?, &setup, &program)
            }
        };
        self.host(address)?.run(command).await.map(drop)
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
    fn receipt(&self, address: &HostAddress) -> Result<&Receipt> {
        let receipt =
            self.planned.observed.host(address).and_then(|observed| observed.receipt.as_ref());
        let ours = receipt.filter(|receipt| receipt.id == self.planned.desired.record.id);
        ours.ok_or_else(|| Error::failed("it does not carry this cluster's ID"))
    }

    pub(super) async fn reset(&self, address: &HostAddress, depth: Reset) -> Result<()> {
        match distribution::reset(self.receipt(address)?, depth)? {
            Some(command) => self.host(address)?.run(command).await.map(drop),
            None => Ok(()),
        }
    }

    pub(super) async fn stop(&self, address: &HostAddress) -> Result<()> {
        self.receipt(address)?;
        self.host(address)?.run(Command::new("touch").arg("/etc/sealift/stopped")).await?;
        self.reset(address, Reset::All).await
    }

    pub(super) async fn wipe(&self, address: &HostAddress) -> Result<()> {
        let (host, root) = (self.host(address)?, self.receipt(address)?.paths().root);
        self.progress().claimed.remove(address);
        host.run(Command::new("touch").arg("/etc/sealift/wiping")).await?;
        self.reset(address, Reset::All).await?;
        let script = concat!(
            include_str!("../../agent/scripts/owning.sh"),
            include_str!("../../agent/scripts/wipe.sh")
        );
        host.run(Command::script(script).arg(root).timeout(Duration::from_secs(600)))
            .await
            .map(drop)
    }
}
