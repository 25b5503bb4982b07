//! Checks of an image that holds Kubernetes: its support, and its images against its own kubeadm.

use std::time::Duration;

use sealift_image::description::KUBERNETES_VERSION_LABEL;
use sealift_image::versions::KubernetesVersion;
use sealift_image::{Context, Platform, Reference, Result, TreePath};
use semver::Version;

use crate::files::{Files, Item};
use crate::gaps::Gap;
use crate::sandbox::{self, Sandbox};
use crate::session::Session;
use crate::stage::Stage;

const KUBEADM: &str = "bin/kubeadm";
/// The first that sealift installs. A lower number in a tag is a product's own.
const OLDEST_MINOR: u64 = 22;
const DEADLINE: Duration = Duration::from_secs(120);

/// `bundled` are the container images that the stage adds.
pub(crate) fn check(session: &Session, stage: &Stage, bundled: &[&Reference]) {
    let Some(label) = stage.image.labels.get(KUBERNETES_VERSION_LABEL) else { return };
    let place = session.options.file.display();
    if let Some(warning) = label.parse().ok().and_then(KubernetesVersion::support_warning) {
        session.warn(&place, warning);
    }
    // A base was checked when it was built.
    let is_new = |item: &&Item| item.file().is_some() && !item.is(stage.base.get(KUBEADM));
    let Some(kubeadm) = stage.files.get(KUBEADM).filter(is_new) else { return };
    let tags = session.options.names.iter().filter_map(Reference::tag);
    let read = |text: &str| text.parse::<KubernetesVersion>().ok();
    for tag in tags.filter(|tag| tag.split('.').count() > 2) {
        if read(tag).is_some_and(|it| it.minor >= OLDEST_MINOR && Some(it) != read(label)) {
            session.warn(&place, format!("it is tagged {tag}, and holds Kubernetes {label}"));
        }
    }
    if session.is_validating() || !Platform::local().accepts(&stage.image.platform) {
        return;
    }
    let (version, asked) = match ask(session, kubeadm) {
        Ok(answer) => answer,
        Err(error) => {
            let why = error.output().and_then(|it| it.lines().last()).unwrap_or(error.message());
            return session.note(
                &place,
                format!("its kubeadm does not run here to check the images' tags: {why}"),
            );
        }
    };
    let minor = |text: &str| read(text).map(|it| it.minor);
    if minor(&version) != minor(label) {
        let problem = format!("it is {version}, and the image is labelled {label}");
        let remedy = "take the programs and the images from one release";
        return session.gaps.add(Gap::new(KUBEADM, problem, remedy).or_review(KUBEADM));
    }
    for problem in asked.iter().filter_map(|asked| mismatch(asked, bundled)) {
        session.warn(&place, problem);
    }
}

/// kubeadm's version, and the images that it would choose.
fn ask(session: &Session, kubeadm: &Item) -> Result<(String, Vec<Reference>)> {
    let scratch = session.store.scratch_folder()?;
    let [image, root] = ["image", "root"].map(|name| scratch.path().join(name));
    [&image, &root].into_iter().try_for_each(std::fs::create_dir)?;
    let mut files = Files::default();
    files.put(TreePath::new("kubeadm")?, kubeadm.clone())?;
    files.write_to(&image)?;
    let run = |args: &[&str]| {
        let command = ["/image/kubeadm"].iter().chain(args).map(|it| (*it).into()).collect();
        let libraries = ["/usr", "/lib", "/lib64"].map(std::path::PathBuf::from);
        let libraries = libraries.into_iter().filter(|it| it.exists()).map(|it| (it.clone(), it));
        let sandbox = Sandbox {
            command,
            folder: "/".into(),
            keeps_output: true,
            root: root.clone(),
            read_only: libraries.chain([(image.clone(), "/image".into())]).collect(),
            devices: "/dev".into(),
            processes: "/proc".into(),
            ..Sandbox::default()
        };
        sandbox::output(&sandbox, scratch.path(), DEADLINE)
    };
    let version = run(&["version", "-o", "short"])?.trim().to_owned();
    let listed = run(&["config", "images", "list", "--kubernetes-version", &version])?;
    let images = listed.lines().map(str::parse).collect::<Result<_>>();
    Ok((version, images.context("kubeadm lists no images")?))
}

/// The cluster runs what is bundled, so a later patch than kubeadm's own is no fault.
fn mismatch(asked: &Reference, bundled: &[&Reference]) -> Option<String> {
    let name = |image: &Reference| image.repository().rsplit('/').next().map(str::to_owned);
    let number = |image: &Reference| {
        let plain = image.tag()?.trim_start_matches('v').split(['-', '_']).next()?;
        Version::parse(plain).or_else(|_| Version::parse(&format!("{plain}.0"))).ok()
    };
    let wanted = number(asked)?;
    let alike: Vec<&&Reference> = bundled.iter().filter(|it| name(it) == name(asked)).collect();
    let is_fit = |has: Version| match name(asked).as_deref() {
        Some("etcd") => (has.major, has.minor) == (wanted.major, wanted.minor) && has >= wanted,
        Some("coredns" | "pause") => has >= wanted,
        _ => (has.major, has.minor) == (wanted.major, wanted.minor),
    };
    let first = alike.first().filter(|_| !alike.iter().filter_map(|it| number(it)).any(is_fit))?;
    Some(format!("it bundles {first}, and its kubeadm was released for {asked}"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_later_patch_suits_kubeadm_and_an_earlier_one_does_not() {
        let suits = |asked: &str, has: &str| {
            let [asked, has] = [asked, has].map(|it| format!("r.example/{it}").parse().unwrap());
            mismatch(&asked, &[&has]).is_none()
        };
        assert!(suits("etcd:3.6.5-0", "etcd:3.6.11-0") && suits("pause:3.10", "pause:3.10.1"));
        assert!(!suits("etcd:3.6.5-0", "etcd:3.6.4-0") && !suits("etcd:3.6.5-0", "etcd:3.7.0-0"));
        assert!(
            !suits("pause:3.10.1", "pause:3.10") && !suits("coredns:v1.12.1", "coredns:v1.8.4")
        );
        assert!(!suits("kube-proxy:v1.37.2", "kube-proxy:v1.36.3"));
    }
}
