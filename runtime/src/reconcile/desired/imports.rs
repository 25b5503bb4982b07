//! The container images that the site adds to the mirrors.

use sealift_image::oci::Descriptor;
use sealift_image::{Error, Reference, Result, Store, text};

use super::DesiredState;
use crate::release::image::ClusterImage;
use crate::state::imports::Imported;
use crate::state::record::Record;

/// Every command looks at each of them on each control-plane host.
const MAX_IMPORTS: usize = 500;

impl Record {
    pub(crate) fn check_has_mirror(&self) -> Result<()> {
        if self.kubernetes.is_none() {
            return Err(Error::input(format!("cluster {} has no Kubernetes", self.name)));
        }
        if let Some(base) = self.kubernetes.iter().find_map(|it| it.legacy_base.as_ref()) {
            return Err(Error::input(format!(
                "cluster {} has no mirror: its base brings a registry",
                self.name
            ))
            .with_help(format!(
                "push the image to {}, or bundle it with IMAGE in a Kubefile",
                base.registry.address()
            )));
        }
        let Some(registry) = &self.settings.registry else { return Ok(()) };
        Err(Error::input(format!(
            "cluster {} has no mirror: it pulls from {}",
            self.name, registry.location
        ))
        .with_help("push the image to that registry, and use its name there"))
    }
}

impl DesiredState {
    pub(super) fn import(
        &mut self,
        images: &[(Reference, Descriptor)],
        store: &Store,
    ) -> Result<()> {
        self.record.check_has_mirror()?;
        let mut bundled = Vec::new();
        for image in &self.record.images {
            let names = ClusterImage::reopen(store, image)?.container_images()?;
            bundled.extend(names.into_iter().map(|(name, _)| (name, image.name.clone())));
        }
        for (name, root) in images {
            // Or anything could stand in for what the vendor has signed.
            let is_taken = |has: &Reference| {
                has == name
                    || (name.tag().is_some()
                        && has.tag() == name.tag()
                        && (has.registry(), has.repository())
                            == (name.registry(), name.repository()))
            };
            if let Some((_, image)) = bundled.iter().find(|(has, _)| is_taken(has)) {
                return Err(Error::input(format!(
                    "{name} is bundled with {image}, and cannot be replaced"
                ))
                .with_help("import yours under another name, with --tag"));
            }
            for (_, digest) in ClusterImage::imported(store, name, root)?.container_images()? {
                self.record.imports.insert(name.clone(), Imported { digest, wrapper: root.digest });
            }
        }
        match self.record.imports.len() {
            count if count > MAX_IMPORTS => Err(Error::input(format!(
                "that makes {count} imported images, and the limit is {MAX_IMPORTS}"
            ))
            .with_help("bundle them in an application image, with IMAGE in a Kubefile")),
            _ => Ok(()),
        }
    }

    /// Removing one again is no error, so that a command that was cut short can be repeated.
    pub(super) fn remove_imports(&mut self, names: &[Reference]) -> Result<()> {
        for name in names {
            if self.record.imports.remove(name).is_some() {
                continue;
            }
            let known: Vec<_> = self.record.imports.keys().map(Reference::to_string).collect();
            let near = text::nearest(&name.to_string(), &known);
            let hint = near.map(|near| format!("; {near} is, and stays")).unwrap_or_default();
            self.warnings.push(format!("{name} is not imported{hint}"));
        }
        Ok(())
    }

    /// One that another operator imported holds up no step: mirrors that lack it ask the others.
    pub(super) fn open_imports(&mut self, store: &Store) -> Result<Vec<ClusterImage>> {
        if self.record.imports.is_empty() {
            return Ok(Vec::new());
        }
        if self.record.settings.registry.is_some() {
            self.warnings.push(
                "imported images are not served, as the cluster pulls from a registry".into(),
            );
        }
        let (stored, mut contents) = (store.names()?, Vec::new());
        for (name, imported) in &self.record.imports {
            match stored.values().find(|root| root.digest == imported.wrapper) {
                Some(root) => contents.push(ClusterImage::imported(store, name, root)?),
                None => self.warnings.push(format!(
                    "the imported {name} is not in this machine's store, so hosts that lack it do not get it; import it again here"
                )),
            }
        }
        Ok(contents)
    }
}
