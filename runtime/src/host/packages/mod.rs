//! OS packages that images bundle: which a host lacks, and installing them with its own
//! package manager.

use std::collections::BTreeSet;
use std::time::Duration;

use sealift_image::description::{PackageFormat, PackageSet};
use sealift_image::{Digest, Error, Hasher, Result, oci};
use sealift_transfer::Command;

use super::user_script::sync_disks;
use crate::release::image::ClusterImage;
use crate::shell::Host;
use crate::state::paths::Paths;

/// Names what was last installed in full, so that newer packages of the same names are noticed.
pub(crate) const PACKAGES_DONE: &str = "/etc/sealift/packages";
const DEADLINE: Duration = Duration::from_secs(3600);

/// How a host stands with the images' packages.
#[derive(Debug, Clone, Default)]
pub(crate) enum Packages {
    #[default]
    Settled,
    /// The images have packages, and none for this host. Holds the words to say so.
    Unserved(String),
    Lacking(Install),
}

#[derive(Debug, Clone)]
pub(crate) struct Install {
    /// Each with the folder of its release.
    sets: Vec<(String, PackageSet)>,
    release: String,
    pub(crate) digest: Digest,
}

/// Asks the host only if an image has packages.
pub(crate) async fn look(
    host: &Host,
    paths: &Paths,
    contents: &[ClusterImage],
    serves_images: bool,
) -> Result<Packages> {
    let mut bundled = Vec::new();
    for content in contents {
        let sets = &content.image_for(host.platform())?.description.packages;
        bundled.extend(sets.iter().map(|set| (content, set)));
    }
    if bundled.is_empty() {
        return Ok(Packages::Settled);
    }
    let said = host
        .run(
            Command::script(include_str!("look.sh"))
                .named("listing the packages")
                .arg(PACKAGES_DONE),
        )
        .await?
        .text();
    let facts: BTreeSet<(&str, &str)> = said.lines().filter_map(|l| l.split_once(' ')).collect();
    let fact = |key| facts.iter().find(|(name, _)| *name == key).map_or("", |(_, value)| value);
    let (id, release) = (fact("id"), fact("version"));

    let (mut sets, mut hasher, mut missing) = (Vec::new(), Hasher::default(), false);
    for (content, set) in bundled.iter().filter(|(_, set)| set.serves(id, release)) {
        let format = name_of(set.format);
        if !facts.contains(&("manager", format)) {
            return Err(Error::failed(format!(
                "the image has {format} packages for {id}:{release}, and the host cannot install such"
            )));
        }
        if let Some(name) = set.install.iter().find(|name| !is_package_name(name)) {
            return Err(Error::damaged(format!("the image names a package {name:?}")));
        }
        missing |= set.install.iter().any(|name| !facts.contains(&(format, name.as_str())));
        hasher.update(&oci::to_bytes(set)?);
        let tree = content.release(host.platform(), serves_images)?.tree;
        let files = tree.files().filter(|(path, _)| path.starts_with(&set.folder));
        files.for_each(|(_, file)| hasher.update(file.digest.as_bytes()));
        sets.push((paths.release(&content.installed.slot), (*set).clone()));
    }
    let digest = hasher.finish();
    Ok(if sets.is_empty() {
        let systems = bundled.iter().flat_map(|(_, set)| &set.systems).map(String::as_str);
        let systems = Vec::from_iter(systems.collect::<BTreeSet<_>>()).join(", ");
        Packages::Unserved(format!(
            "it runs {id}:{release}, and the image has packages only for {systems}"
        ))
    } else if missing || fact("done") != digest.hex() {
        Packages::Lacking(Install { sets, release: release.into(), digest })
    } else {
        Packages::Settled
    })
}

/// `programs` are those that the cluster needs and the host did not have.
pub(crate) async fn install(
    host: &Host,
    paths: &Paths,
    install: &Install,
    programs: &[String],
) -> Result<()> {
    for format in [PackageFormat::Deb, PackageFormat::Rpm] {
        let sets = || install.sets.iter().filter(|(_, set)| set.format == format);
        let names: Vec<&str> =
            sets().flat_map(|(_, set)| &set.install).map(String::as_str).collect();
        if names.is_empty() {
            continue;
        }
        let command = Command::script(include_str!("install.sh"))
            .named("the package manager")
            .args([name_of(format), &paths.package_cache()])
            .args(sets().map(|(release, set)| as_url_path(&format!("{release}/{}", set.folder))))
            .env("NAMES", names.join(" "))
            .env("RELEASE", &install.release)
            .timeout(DEADLINE);
        host.run(command).await.map_err(|error| {
            error.with_help(
                "if a dependency is unmet, add its package to the directory that PACKAGES names",
            )
        })?;
    }
    let absent = Command::script(
        r#"for it; do command -v "${it%|*}" >/dev/null || command -v "${it#*|}" >/dev/null || echo "$it"; done"#,
    );
    let absent = host.run(absent.args(programs)).await?.text();
    if !absent.is_empty() {
        let absent = absent.replace('\n', ", ").replace('|', " or ");
        return Err(Error::failed(format!("it still lacks the programs {absent}"))
            .with_help("install them, or bundle their packages with PACKAGES"));
    }
    host.run(sync_disks()).await.map(drop)
}

fn name_of(format: PackageFormat) -> &'static str {
    match format {
        PackageFormat::Deb => "deb",
        PackageFormat::Rpm => "rpm",
    }
}

fn is_package_name(name: &str) -> bool {
    name.starts_with(|c: char| c.is_ascii_alphanumeric())
        && name.chars().all(|c| c.is_ascii_alphanumeric() || "+-._~^".contains(c))
}

fn as_url_path(path: &str) -> String {
    let plain = |byte: u8| byte.is_ascii_alphanumeric() || b"/._-".contains(&byte);
    path.bytes()
        .map(|b| if plain(b) { char::from(b).into() } else { format!("%{b:02X}") })
        .collect()
}
