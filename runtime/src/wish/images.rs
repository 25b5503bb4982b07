//! The images that the cluster is to have, and whether it can move to them.

use std::collections::BTreeSet;

use sealift_image::oci::Descriptor;
use sealift_image::{Error, Reference, Result, Store, Tree};

use super::Wish;
use crate::cluster::Role;
use crate::contents::Content;
use crate::distribution;
use crate::layout::BASE_SLOT;
use crate::record::{Kubernetes, Previous, Record};
use crate::services::MirrorKeys;

impl Wish {
    pub(super) fn take_images(
        &mut self,
        given: &[(Reference, Descriptor)],
        store: &Store,
    ) -> Result<Vec<Content>> {
        let mut contents: Vec<Content> = Vec::new();
        for (name, root) in given {
            let content = Content::open(store, name, root)?;
            let has_kubernetes = content.kubernetes()?.is_some();
            let is_base =
                contents.is_empty() && (has_kubernetes || self.record.kubernetes.is_none());
            if has_kubernetes && !is_base {
                return Err(Error::input(format!(
                    "{name} has Kubernetes in it, so it must be the first image"
                )));
            }
            let content = if is_base { content } else { content.into_application() };
            let (installed, images) = (content.installed.clone(), &mut self.record.images);
            if contents.iter().any(|other| other.installed.slot == installed.slot) {
                return Err(Error::input(format!(
                    "{name} and an earlier image are versions of one application"
                )));
            }
            match images.iter_mut().find(|image| image.slot == installed.slot) {
                Some(image) => *image = installed,
                None => {
                    self.record.uninstalled.retain(|(slot, _)| *slot != installed.slot);
                    images.push(installed);
                }
            }
            contents.push(content);
        }
        let mut ordered = Vec::new();
        for image in &self.record.images {
            let given = contents.iter().position(|content| content.installed.slot == image.slot);
            ordered.push(
                given
                    .map_or_else(|| Content::reopen(store, image), |at| Ok(contents.remove(at)))?,
            );
        }
        let Some(base) = ordered.first().filter(|base| base.installed.slot == BASE_SLOT) else {
            return Err(Error::input("no image is named")
                .with_help("give one as spec.image, or to `sealift run`"));
        };
        let mut own_network = true;
        for content in &ordered {
            own_network &= !content
                .launch_list(&self.record.settings)?
                .iter()
                .any(|item| content.is_network(item));
        }
        let named =
            ordered.iter().flat_map(|content| &content.image().description.container_images);
        let registries = named.map(|image| image.name.registry().into()).collect();
        self.take_base(base, own_network, registries)?;
        Ok(ordered)
    }

    fn take_base(
        &mut self,
        base: &Content,
        own_network: bool,
        registries: BTreeSet<String>,
    ) -> Result<()> {
        let Some((distribution, version)) = base.kubernetes()? else { return Ok(()) };
        let refuse = |why: &str| {
            Err(Error::input(format!(
                "cluster {} cannot take {}: {why}",
                self.record.name, base.installed.name
            ))
            .with_help("use --cluster NAME for a new cluster, or run `sealift delete --all` first"))
        };
        let mut kubernetes = match self.record.kubernetes.clone() {
            None if self.before.is_some() => return refuse("it was made without Kubernetes"),
            None => Kubernetes {
                distribution: distribution.into(),
                version: version.clone(),
                bundled: Default::default(),
                parts: Default::default(),
                published: String::new(),
                founder: None,
                api_names: BTreeSet::new(),
                registries: BTreeSet::new(),
                own_network,
                established: false,
                mirror_keys: MirrorKeys::generate()?,
            },
            Some(had) if had.distribution != distribution => {
                return refuse(&format!("it runs {}", had.distribution));
            }
            Some(had) if had.established && had.own_network != own_network => {
                return refuse("its pod network cannot be exchanged while it runs");
            }
            Some(had) => had,
        };
        let bundled = base.image().description.container_images.iter();
        kubernetes.bundled =
            bundled.map(|image| (image.name.clone(), image.manifest.digest)).collect();
        self.record.kubernetes =
            Some(Kubernetes { version, registries, own_network, ..kubernetes });

        let Some(distribution) = distribution::of(&self.record)? else { return Ok(()) };
        let trees = base.trees()?;
        trees.iter().try_for_each(|tree| distribution.check(tree))?;
        let parts = distribution.parts(&trees.iter().map(AsRef::as_ref).collect::<Vec<&Tree>>())?;
        self.record.kubernetes.iter_mut().for_each(|kubernetes| kubernetes.parts = parts.clone());
        Ok(())
    }

    /// Checks a change of images against what runs, and keeps that as the way back.
    pub(super) fn note_move(&mut self) -> Result<()> {
        let installed = |before: &&Record| before.kubernetes.is_none() || before.is_running();
        let Some(before) = self
            .before
            .as_ref()
            .filter(installed)
            .filter(|before| !before.same_images(&self.record))
        else {
            return Ok(());
        };
        // Hosts may still be where an unfinished upgrade found them.
        let unfinished = before
            .previous
            .clone()
            .filter(|previous| !previous.finished && !previous.record.same_images(before));
        let record = Record { previous: None, ..before.clone() };
        let previous = unfinished.unwrap_or_else(|| {
            Box::new(Previous {
                record,
                passed: false,
                crossed: false,
                finished: false,
                snapshot_at: None,
            })
        });
        if let (Some(had), Some(wanted)) = (&before.kubernetes, &self.record.kubernetes) {
            let image = &self.record.images[0].name;
            let restarts = !had.parts.differing(&wanted.parts, Role::Master).is_empty()
                || had.parts.shared != wanted.parts.shared;
            if restarts && !self.upgrading {
                return Err(Error::input(format!(
                    "{image} has other Kubernetes components than cluster {} runs",
                    before.name
                ))
                .with_help(format!(
                    "`sealift upgrade {image}` replaces them, one host at a time"
                )));
            }
            check_skew(before, &self.record)?;
            check_skew(&previous.record, &self.record)?;
        }
        self.record.previous = Some(previous);
        Ok(())
    }
}

/// Kubernetes and etcd each move up by at most one minor version, and never down.
fn check_skew(from: &Record, to: &Record) -> Result<()> {
    let versions =
        distribution::data_version(from)?.into_iter().zip(distribution::data_version(to)?);
    for (name, versions) in ["Kubernetes", "etcd"].into_iter().zip(versions) {
        let (Some(had @ (major, minor)), Some(wanted)) = versions else { continue };
        let step = format!("{name} cannot go from {major}.{minor} to {}.{}", wanted.0, wanted.1);
        if wanted < had {
            return Err(Error::input(step).with_help("`sealift rollback` undoes the last upgrade"));
        }
        if wanted > (major, minor + 1) {
            return Err(Error::input(format!("{step} in one step"))
                .with_help(format!("upgrade to {major}.{} first", minor + 1)));
        }
    }
    Ok(())
}
