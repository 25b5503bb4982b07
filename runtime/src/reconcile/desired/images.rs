//! The images that the cluster is to have, and whether it can move to them.

use sealift_image::foreign::Maker;
use sealift_image::oci::Descriptor;
use sealift_image::{Error, Reference, Result, Store, Tree};

use super::DesiredState;
use crate::distribution;
use crate::release::image::ClusterImage;
use crate::release::render;

use super::skew::check_skew;
use crate::kube::api_vip;
use crate::state::kubernetes::Kubernetes;
use crate::state::legacy::LegacyBase;
use crate::state::paths::BASE_SLOT;
use crate::state::pki::MirrorKeys;
use crate::state::pod_network::PodNetwork;
use crate::state::record::{Record, UpgradeState};

impl DesiredState {
    pub(super) fn take_images(
        &mut self,
        given: &[(Reference, Descriptor)],
        store: &Store,
    ) -> Result<Vec<ClusterImage>> {
        let mut contents: Vec<ClusterImage> = Vec::new();
        for (name, root) in given {
            let content = ClusterImage::open(store, name, root)?;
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
                Some(image) if !is_base && !is_same_repository(&image.name, name) => {
                    let short = image.slot.trim_start_matches("app-");
                    return Err(Error::input(format!("{name} would replace {}, as both are named {short}", image.name))
.with_help(format!("to have both, give it another name with `sealift tag`; to replace it, run `sealift uninstall {}` first, or tag it {}:TAG", image.name, image.name.repository())));
                }
                Some(image) => *image = installed,
                None => {
                    self.record.uninstalled.retain(|(slot, _)| *slot != installed.slot);
                    images.push(installed);
                }
            }
            contents.push(content);
        }
        let (mut ordered, mut errors) = (Vec::new(), Vec::new());
        for image in &self.record.images {
            let given = contents.iter().position(|content| content.installed.slot == image.slot);
            match given
                .map_or_else(|| ClusterImage::reopen(store, image), |at| Ok(contents.remove(at)))
            {
                Ok(content) => ordered.push(content),
                Err(error) => errors.push(error),
            }
        }
        // All at once, as each may cost a trip across the gap.
        match errors.len() {
            0 => {}
            1 => return Err(errors.remove(0)),
            count => return Err(Error::several(format!("{count} images are needed."), errors)),
        }
        if ordered.first().is_none_or(|base| base.installed.slot != BASE_SLOT) {
            return Err(Error::input("no image is named")
                .with_help("give one as spec.image, or with --image"));
        }
        self.warnings.extend(render::share_out(&self.record.settings.edits, &mut ordered)?);
        for (content, installed) in ordered.iter().zip(&mut self.record.images) {
            let (hooks, warnings) = content.plugins()?;
            installed.hooks = hooks;
            self.warnings.extend(warnings);
        }
        self.take_base(&ordered)?;
        ordered.extend(self.open_imports(store)?);
        Ok(ordered)
    }

    /// Whether sealift connects the pods, and whether an application does.
    fn pod_network(&self, contents: &[ClusterImage], distribution: &str) -> Result<(bool, bool)> {
        let (settings, mut networks, mut launches) = (&self.record.settings, Vec::new(), 0);
        for content in contents {
            let list = content.launch_list(settings)?;
            networks.extend(list.iter().filter_map(|item| content.network(item)));
            launches += list.len();
        }
        let is_named =
            |wanted: &str| networks.iter().any(|name| name.replace('-', "").contains(wanted));
        if let Some(wanted) = settings.pod_network.as_ref().filter(|wanted| !is_named(wanted)) {
            return Err(Error::input(format!("the file asks for the pod network {wanted}, and no image launches it"))
                .with_help(format!("add it to the image with `CNI {wanted} …`; or take out spec.podNetwork (KubeKey's network.plugin), to get the image's network or else sealift's own")));
        }
        let base = &contents[0];
        let brings_one = distribution::brings_network(distribution);
        let has_plugins = (base.scripts_of.is_none() && !brings_one)
            || base.whole_tree(base.image())?.file("cni/bridge").is_some();
        if !has_plugins && !brings_one && launches == 0 {
            return Err(Error::input(format!("{} brings no pod network", base.installed.name))
                .with_help("name the network's image after it"));
        }
        Ok((networks.is_empty() && has_plugins, !networks.is_empty()))
    }

    fn take_base(&mut self, contents: &[ClusterImage]) -> Result<()> {
        let base = &contents[0];
        let Some((distribution, version)) = base.kubernetes()? else {
            let settings = &self.record.settings;
            if settings.api_vip.is_some()
                || !settings.network.is_unset()
                || !settings.security.is_unset()
            {
                self.warnings.push(
                    "spec.network, apiVip and security have no effect: the image has no Kubernetes"
                        .into(),
                );
            }
            self.record.encryption = Default::default();
            return contents
                .iter()
                .try_for_each(|content| content.launch_list(&self.record.settings).map(drop));
        };
        let (own_network, launches_network) = self.pod_network(contents, distribution)?;
        let refuse = |why: &str| {
            Err(Error::input(format!(
                "cluster {} cannot take {}: {why}",
                self.record.name, base.installed.name
            ))
            .with_help("use --cluster NAME for a new cluster, or run `sealift delete --all` first"))
        };
        let mut kubernetes = match self.record.kubernetes.clone() {
            None if self.before.is_some() => return refuse("it was made without Kubernetes"),
            None => Kubernetes::new(distribution, version.clone(), MirrorKeys::generate()?),
            Some(had) if had.distribution != distribution => {
                return refuse(&format!("it runs {}", had.distribution));
            }
            Some(had) if had.legacy_base.as_ref().map(|it| it.maker) != base.scripts_of => {
                return refuse("its base was another tool's");
            }
            Some(had)
                if had.established && had.adoption.is_none() && had.own_network != own_network =>
            {
                return refuse("its pod network cannot be exchanged while it runs");
            }
            Some(had) => had,
        };
        let bundled = |contents: &[ClusterImage]| {
            let each =
                contents.iter().map(ClusterImage::container_images).collect::<Result<Vec<_>>>()?;
            Ok::<_, Error>(each.into_iter().flatten().collect())
        };
        (kubernetes.bundled, kubernetes.container_images) =
            (bundled(&contents[..1])?, bundled(contents)?);
        // The mirror prefers a bundled image to an imported one of the same name.
        for (name, imported) in &self.record.imports {
            kubernetes.container_images.entry(name.clone()).or_insert(imported.digest);
        }
        if kubernetes.established && kubernetes.version.minor != version.minor {
            kubernetes.first_version.get_or_insert(kubernetes.version.clone());
        }
        (kubernetes.version, kubernetes.launches_network) = (version, launches_network);
        if kubernetes.adoption.is_none() {
            kubernetes.own_network = own_network;
        }
        self.record.kubernetes = Some(kubernetes);
        self.take_legacy_base(base)?;
        self.check_network()?;

        let Some(distribution) = distribution::of(&self.record)? else { return Ok(()) };
        let trees = base.trees()?;
        trees.iter().try_for_each(|tree| distribution.check(tree))?;

        let mut components =
            distribution.components(&trees.iter().map(AsRef::as_ref).collect::<Vec<&Tree>>())?;
        self.compare_settings(&*distribution, &mut components)?;
        self.record
            .kubernetes
            .iter_mut()
            .for_each(|kubernetes| kubernetes.components = components.clone());
        Ok(())
    }

    pub(super) fn check_network(&mut self) -> Result<()> {
        let record = &mut self.record;
        if !record.makes_pod_network() {
            record.pod_network = PodNetwork::default();
            if !record.settings.network.is_unset() {
                self.warnings
                    .push("spec.network has no effect: the pod network is not sealift's".into());
            }
        }
        let kubernetes = record
            .kubernetes
            .as_ref()
            .filter(|it| record.settings.api_vip.is_some() && it.distribution != "rke2");
        kubernetes.map_or(Ok(()), |it| api_vip::image(it.container_images.keys()).map(drop))
    }

    fn take_legacy_base(&mut self, base: &ClusterImage) -> Result<()> {
        let record = &mut self.record;
        if record.settings.local_registry.is_some() && base.scripts_of != Some(Maker::Sealer) {
            self.warnings
                .push("localRegistry has no effect: it is for a base that sealer built".into());
        }
        let Some(maker) = base.scripts_of else { return Ok(()) };
        let mut legacy_base =
            LegacyBase::new(maker, base, distribution::variables(record)?, record.legacy_base())?;
        let other_socket = record.settings.runtime.as_ref().is_some_and(|it| {
            it.replace("/var/run/", "/run/") != legacy_base.socket.replace("/var/run/", "/run/")
        });
        if other_socket || record.settings.wants_containerd && legacy_base.runtime != "containerd" {
            return Err(Error::input(format!(
                "the file asks for another container runtime than the {} that {} installs",
                legacy_base.runtime, base.installed.name
            ))
            .with_help("take the runtime out of the file, or use another base"));
        }
        let hooks = legacy_base.hooks(base.image(), record);
        record.images[0].hooks.extend(hooks);
        record.kubernetes.iter_mut().for_each(|it| it.legacy_base = Some(legacy_base.clone()));
        legacy_base.kubeadm = LegacyBase::kubeadm_defaults(base, distribution::variables(record)?)?;
        record.kubernetes.iter_mut().for_each(|it| it.legacy_base = Some(legacy_base.clone()));
        Ok(())
    }

    /// Going back from a new minor version takes the previous image's etcdutl.
    pub(super) fn check_way_back(&mut self, store: &Store) -> Result<()> {
        let Some(earlier) = self.record.unfinished_upgrade().map(|it| &it.record) else {
            return Ok(());
        };
        let had = distribution::data_version(earlier)?;
        // One that is not in the store is asked for by `rollback`.
        let base = earlier
            .images
            .first()
            .filter(|_| had[1].is_some())
            .and_then(|it| ClusterImage::reopen(store, it).ok());
        if let Some(base) = base
            && had != distribution::data_version(&self.record)?
            && base.whole_tree(base.image())?.file("bin/etcdutl").is_none()
        {
            self.cautions.push(format!(
                "This cannot be rolled back: {} has no bin/etcdutl to restore the snapshot with.",
                base.installed.name
            ));
        }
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
        // Hosts may still be where an unfinished upgrade found them. If they have all moved and
        // only its applications have not, new components make a new upgrade, with its own snapshot.
        let unfinished = before
            .unfinished_upgrade()
            .filter(|it| !it.hosts_done || before.same_components(&self.record));
        let previous =
            Box::new(unfinished.cloned().unwrap_or_else(|| UpgradeState::starting_from(before)));
        if let (Some(had), Some(wanted)) = (&before.kubernetes, &self.record.kubernetes) {
            let image = &self.record.images[0].name;
            let restarts = !before.same_components(&self.record)
                || (had.components.shared != wanted.components.shared
                    && before.same_documents(&self.record));
            let older = (wanted.version < had.version).then(|| {
                format!(
                    "Kubernetes {}, which is older than the cluster's {}",
                    wanted.version, had.version
                )
            });
            if let Some(older) = &older
                && !self.mode.is_upgrade()
            {
                return Err(Error::input(format!("{image} has {older}")).with_help(format!(
                    "if the Clusterfile is out of date, set its image to {}; `sealift rollback` undoes the last upgrade", before.images[0].name
                )));
            }
            self.cautions
                .extend(older.map(|older| format!("This is a downgrade: {image} has {older}.")));
            if restarts && had.legacy_base.is_some() {
                return Err(Error::input(format!("{image} has other Kubernetes components than cluster {} runs, and its own scripts installed those", before.name))
                    .with_help("install a new cluster from it; only a base of sealift's is upgraded in place"));
            }
            if restarts && !self.mode.is_upgrade() {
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

/// A site may get one image from several registries, and a mirror may put it below a prefix.
fn is_same_repository(one: &Reference, other: &Reference) -> bool {
    let path = |name: &Reference| format!("/{}", name.repository().trim_start_matches("library/"));
    path(one).ends_with(&path(other)) || path(other).ends_with(&path(one))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_repository_stays_the_same_in_another_registry_or_below_a_prefix() {
        let same = |one: &str, other: &str| {
            is_same_repository(&one.parse().unwrap(), &other.parse().unwrap())
        };
        assert!(same("quay.io/a/operator:1", "site.example/mirror/a/operator:2"));
        assert!(same("operator:1", "quay.io/a/operator:2"));
        assert!(!same("quay.io/a/operator:1", "quay.io/b/operator:1"));
        assert!(!same("a/operator:1", "data/operator:1"));
    }
}
