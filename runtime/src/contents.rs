//! What a cluster's images hold for each host.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex, PoisonError};

use sealift_image::description::{
    Application, CONTAINER_IMAGES, Capability, DISTRIBUTION_LABEL, KUBERNETES_VERSION_LABEL, Launch,
};
use sealift_image::oci::{self, Descriptor};
use sealift_image::signature::{self, PublicKey};
use sealift_image::{Digest, Error, Image, Platform, Reference, Result, Store, Tree, text};

use crate::cluster::Settings;
use crate::layout::BASE_SLOT;
use crate::record::{InstalledImage, Record};

/// One of a cluster's images, for every platform that it has.
#[derive(Debug)]
pub(crate) struct Content {
    pub(crate) installed: InstalledImage,
    root: Descriptor,
    platforms: Vec<Image>,
    releases: Mutex<BTreeMap<(Digest, bool), Release>>,
}

/// The files for one kind of host.
#[derive(Debug, Clone)]
pub(crate) struct Release {
    pub(crate) tree: Arc<Tree>,
    pub(crate) digest: Digest,
}

impl Content {
    pub(crate) fn open(store: &Store, name: &Reference, root: &Descriptor) -> Result<Self> {
        let platforms = Image::open_all(store, root)?;
        if platforms.is_empty() {
            return Err(Error::input(format!("{name} holds no image")));
        }
        let installed =
            InstalledImage { slot: BASE_SLOT.into(), name: name.clone(), digest: root.digest };
        Ok(Self { installed, root: root.clone(), platforms, releases: Mutex::default() })
    }

    /// An image that the cluster already has. Only its digest counts, as names move.
    pub(crate) fn reopen(store: &Store, installed: &InstalledImage) -> Result<Self> {
        let InstalledImage { name, digest, .. } = installed;
        let root = store.names()?.into_values().find(|root| root.digest == *digest);
        let root = root.ok_or_else(|| {
            Error::failed(format!("the cluster runs {name} ({digest}), which is not in the store"))
                .with_help("load or pull that image first")
        })?;
        Ok(Self { installed: installed.clone(), ..Self::open(store, name, &root)? })
    }

    /// Gives it the place of an application image, beside the base.
    pub(crate) fn into_application(mut self) -> Self {
        let repository = self.installed.name.repository();
        let name = repository.rsplit('/').next().unwrap_or(repository);
        self.installed.slot = format!("app-{}", name.replace('_', "-"));
        self
    }

    pub(crate) fn verify(&self, store: &Store, key: &PublicKey) -> Result<()> {
        let verified = signature::verify(store, &self.root, key);
        verified.map_err(|error| error.context(format!("{} is refused", self.installed.name)))
    }

    /// What all platforms have in common is read from the first.
    pub(crate) fn image(&self) -> &Image {
        &self.platforms[0]
    }

    /// The distribution and its version, if this is a base with Kubernetes in it.
    pub(crate) fn kubernetes(&self) -> Result<Option<(&str, semver::Version)>> {
        let labels = &self.image().labels;
        let Some(distribution) = labels.get(DISTRIBUTION_LABEL) else { return Ok(None) };
        let version = labels.get(KUBERNETES_VERSION_LABEL).map_or("", String::as_str);
        let version = version.trim_start_matches('v').parse().map_err(|_| {
            Error::input(format!("{} does not say its Kubernetes version", self.installed.name))
                .with_help(format!(
                    "build it with LABEL {KUBERNETES_VERSION_LABEL}=v1.34.3, or the like"
                ))
        })?;
        Ok(Some((distribution, version)))
    }

    pub(crate) fn image_for(&self, platform: &Platform) -> Result<&Image> {
        let image = self.platforms.iter().find(|image| platform.accepts(&image.platform));
        image.ok_or_else(|| {
            let has: Vec<String> = self.platforms.iter().map(|i| i.platform.to_string()).collect();
            let name = &self.installed.name;
            Error::failed(format!("the host is {platform}, and {name} is for {}", has.join(", ")))
                .with_help(format!("build the image with --platform {},{platform}", has.join(",")))
        })
    }

    /// Only a host that serves the container images gets them; the others pull what they run.
    pub(crate) fn release(&self, platform: &Platform, serves_images: bool) -> Result<Release> {
        let image = self.image_for(platform)?;
        let key = (image.digest(), serves_images);
        let mut releases = self.releases.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some(release) = releases.get(&key) {
            return Ok(release.clone());
        }
        let tree = image.tree()?;
        let tree = if serves_images { tree } else { tree.without(CONTAINER_IMAGES) };
        let release = Release { digest: tree.digest(), tree: Arc::new(tree) };
        releases.insert(key, release.clone());
        Ok(release)
    }

    /// The whole tree of each platform.
    pub(crate) fn trees(&self) -> Result<Vec<Arc<Tree>>> {
        self.platforms.iter().map(|image| Ok(self.release(&image.platform, true)?.tree)).collect()
    }

    pub(crate) fn application(&self, name: &str) -> Result<&Application> {
        let applications = &self.image().description.applications;
        applications.iter().find(|application| application.name == name).ok_or_else(|| {
            let names: Vec<&str> = applications.iter().map(|a| a.name.as_str()).collect();
            Error::input(format!("{} has no application {name}", self.installed.name)).with_help(
                match text::nearest(name, &names) {
                    Some(near) => format!("did you mean {near}?"),
                    None => "`sealift inspect` lists an image's applications".into(),
                },
            )
        })
    }

    /// What to launch: the image's own list, unless the settings replace the base's.
    pub(crate) fn launch_list(&self, settings: &Settings) -> Result<Vec<Launch>> {
        let Settings { applications, commands, .. } = settings;
        let replaced = applications.is_some() || commands.is_some();
        let list = if replaced && self.installed.slot == BASE_SLOT {
            let applications = applications.iter().flatten().cloned().map(Launch::Application);
            applications.chain(commands.iter().flatten().cloned().map(Launch::Command)).collect()
        } else {
            self.image().description.launch.clone()
        };
        for item in &list {
            if let Launch::Application(name) = item {
                self.application(name)?;
            }
        }
        Ok(list)
    }

    /// Changes whenever the launch list must run again.
    pub(crate) fn launch_inputs(&self, record: &Record) -> Result<Digest> {
        let list = self.launch_list(&record.settings)?;
        let configs =
            record.settings.configs.iter().filter(|(name, _)| self.application(name).is_ok());
        let configs: Vec<_> = configs.collect();
        Ok(Digest::of(&oci::to_bytes(&(
            self.installed.digest,
            list,
            &record.settings.env,
            configs,
        ))?))
    }

    pub(crate) fn is_network(&self, item: &Launch) -> bool {
        matches!(item, Launch::Application(name)
            if self.application(name).is_ok_and(|found| found.provides == Some(Capability::Cni)))
    }
}
