//! Steps that change one host.

use std::time::Duration;

use sealift_image::{Error, Result};
use sealift_transfer::{Command, DeliveryOptions, HostAddress, Target};

use super::Run;
use crate::contents::{Content, Release};
use crate::distribution::{self, Reset};
use crate::hooks::MATERIALS_SLOT;
use crate::layout::BASE_SLOT;
use crate::observe::{Facts, wanted_setup};
use crate::packages::{self, Packages};
use crate::plan::Step;
use crate::record::{self, Receipt};

impl Run<'_> {
    pub(super) async fn claim(&self, address: &HostAddress) -> Result<()> {
        let (record, member) = (&self.prepared.wish.record, self.member(address)?);
        let needs = self.distribution.as_ref().map(|d| d.needs(member)).unwrap_or_default();
        // An adopted host has joined already, with the parts of the image.
        let parts = record.kubernetes.iter().filter(|_| member.adopted.is_some());
        let parts: String = parts.map(|kubernetes| kubernetes.parts.to_string()).collect();
        let claim = Command::script(concat!(
            include_str!("../scripts/owning.sh"),
            include_str!("../scripts/claim.sh")
        ));
        let claim = claim.arg(record.layout().root).args(needs.used_folders).env("PARTS", parts);
        self.host(address)?
            .run(claim.stdin(record::to_json(&record.receipt(member.role))?))
            .await?;
        self.progress().claimed.insert(address.clone());
        Ok(())
    }

    pub(super) fn content(&self, slot: &str) -> Result<&Content> {
        let content = self.prepared.contents.iter().find(|content| content.installed.slot == slot);
        content.ok_or_else(|| Error::failed(format!("the cluster has no image {slot}")))
    }

    pub(super) fn release(&self, address: &HostAddress, slot: &str) -> Result<Release> {
        if slot == MATERIALS_SLOT {
            return self.materials(address);
        }
        let serves_images = self.prepared.wish.record.serves_images(self.member(address)?.role);
        self.content(slot)?.release(self.host(address)?.platform(), serves_images)
    }

    pub(super) async fn deliver(&self, slot: &str, addresses: impl Iterator<Item = &HostAddress>) {
        let step = Step::Deliver { slot: slot.into() };
        let target = |address: &HostAddress| {
            let host = self.host(address)?.clone();
            let tree = self.release(address, slot)?.tree;
            Ok(Target {
                host,
                root: self.prepared.wish.record.layout().root,
                slot: slot.into(),
                tree,
            })
        };
        let targets = addresses
            .map(|address| target(address).map_err(|error| self.fail(Some(address), &step, error)));
        let targets: Vec<Target> = targets.flatten().collect();
        let addresses: Vec<HostAddress> =
            targets.iter().map(|target| target.host.address().clone()).collect();
        let operator = &self.prepared.session.operator;
        let options = DeliveryOptions { verify: self.prepared.options.verify };
        let results =
            sealift_transfer::deliver(&operator.store, targets, &options, &operator.reporter).await;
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
        let (host, layout) = (self.host(address)?, self.prepared.wish.record.layout());
        let release = self.release(address, slot)?;
        sealift_transfer::activate(host, &layout.root, slot, release.digest).await?;
        self.progress().switched.push((address.clone(), slot.into()));
        let others = self.prepared.wish.record.other_roots();
        if !(slot == MATERIALS_SLOT || others.is_empty() && self.facts(address)?.has("rootfs")) {
            let link = concat!(
                include_str!("../scripts/owning.sh"),
                include_str!("../scripts/link-rootfs.sh")
            );
            host.run(Command::script(link).arg(&layout.root).args(others)).await?;
        }
        Ok(())
    }

    pub(super) async fn render(&self, address: &HostAddress, slot: &str) -> Result<()> {
        let Some(layer) = self.prepared.seen.host(address).and_then(|seen| seen.layers.get(slot))
        else {
            return Ok(());
        };
        self.host(address)?.run(layer.command(&self.prepared.wish.record, slot)).await.map(drop)
    }

    pub(super) async fn stock(&self, address: &HostAddress) -> Result<()> {
        let Some((_, command)) = self.distribution()?.stock(self.member(address)?) else {
            return Ok(());
        };
        self.host(address)?.run(command).await.map(drop)
    }

    pub(super) fn facts(&self, address: &HostAddress) -> Result<&Facts> {
        let seen = self.prepared.seen.host(address);
        seen.map(|seen| &seen.facts).ok_or_else(|| Error::failed("the host was not looked at"))
    }

    pub(super) async fn install_packages(&self, address: &HostAddress) -> Result<()> {
        let seen = self.prepared.seen.host(address).map(|seen| &seen.packages);
        let Some(Packages::Lacking(install)) = seen else { return Ok(()) };
        let (layout, facts) = (self.prepared.wish.record.layout(), self.facts(address)?);
        packages::install(self.host(address)?, &layout, install, &facts.missing_programs).await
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
        let (record, facts) = (&self.prepared.wish.record, self.facts(address)?);
        let setup =
            wanted_setup(record, self.distribution.as_deref(), self.member(address)?, facts)?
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
        let record = &self.prepared.wish.record;
        let setup = wanted_setup(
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
        let receipt = self.prepared.seen.host(address).and_then(|seen| seen.receipt.as_ref());
        let ours = receipt.filter(|receipt| receipt.id == self.prepared.wish.record.id);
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
        let (host, root) = (self.host(address)?, self.receipt(address)?.layout().root);
        self.progress().claimed.remove(address);
        host.run(Command::new("touch").arg("/etc/sealift/wiping")).await?;
        self.reset(address, Reset::All).await?;
        let script =
            concat!(include_str!("../scripts/owning.sh"), include_str!("../scripts/wipe.sh"));
        host.run(Command::script(script).arg(root).timeout(Duration::from_secs(600)))
            .await
            .map(drop)
    }
}
