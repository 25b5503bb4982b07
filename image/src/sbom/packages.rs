//! OS packages: files in a cluster image, and what dpkg or apk installed in a container image.

use std::cell::Cell;
use std::collections::BTreeMap;
use std::io::{self, Read};

use super::escape;
use crate::layer::{self, MAX_HEADERS, Rationed};
use crate::oci::{self, Descriptor};
use crate::{Digest, Platform, Result, Source, Tree, TreePath};

const DPKG: &str = "var/lib/dpkg/status";
/// Distroless images have a file here for each package.
const DPKG_FOLDER: &str = "var/lib/dpkg/status.d";
const APK: [&str; 2] = ["lib/apk/db/installed", "usr/lib/apk/db/installed"];
const OS_RELEASE: [&str; 2] = ["etc/os-release", "usr/lib/os-release"];

#[derive(Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Package {
    pub(super) name: String,
    pub(super) version: String,
    pub(super) purl: String,
    /// The path and digest of the package's file, if the image holds it as one.
    pub(super) file: Option<(String, Digest)>,
}

impl Package {
    fn new(kind: &str, vendor: Option<&str>, [name, version, arch]: [&str; 3]) -> Self {
        let vendor = vendor.map(|vendor| escape(vendor) + "/").unwrap_or_default();
        let [n, v, a] = [name, version, arch].map(escape);
        let purl = format!("pkg:{kind}/{vendor}{n}@{v}?arch={a}");
        Self { name: name.into(), version: version.into(), purl, file: None }
    }

    /// Goes by the name that the package managers give a file. It does not tell the vendor.
    pub(super) fn of_file(path: &TreePath, digest: Digest) -> Option<Self> {
        let package = match str::from_utf8(path.name()).ok()?.rsplit_once('.')? {
            (stem, "deb") => {
                let (name, rest) = stem.split_once('_')?;
                let (version, arch) = rest.rsplit_once('_')?;
                Self::new("deb", None, [name, &version.replace("%3a", ":").replace('_', ":"), arch])
            }
            (stem, "rpm") => {
                let (rest, arch) = stem.rsplit_once('.')?;
                let (dash, _) = rest.rmatch_indices('-').nth(1)?;
                Self::new("rpm", None, [&rest[..dash], &rest[dash + 1..], arch])
            }
            _ => return None,
        };
        Some(Self { file: Some((path.to_string(), digest)), ..package })
    }
}

/// The packages in the container image `root`, which `tree` bundles.
pub(super) fn installed(
    tree: &Tree,
    root: &Descriptor,
    platform: &Platform,
) -> Result<Vec<Package>> {
    let manifest = if root.is_index() { tree.select(root, platform)? } else { root.clone() };
    let mut files = BTreeMap::new();
    for blob in
        tree.read_manifest(&manifest)?.layers.iter().filter(|l| l.media_type.contains("tar"))
    {
        read_databases(layer::decompress(tree.read_blob(blob)?)?, &mut files)?;
    }
    let release = OS_RELEASE
        .iter()
        .filter_map(|path| files.get(path.as_bytes()))
        .flat_map(|text| text.lines());
    let vendor =
        release.filter_map(|line| line.strip_prefix("ID=")).map(|id| id.trim_matches('"')).next();
    let mut packages = Vec::new();
    for (path, text) in &files {
        let (kind, keys) = match APK.iter().any(|apk| path.starts_with(apk)) {
            true => ("apk", ["P:", "V:", "A:"]),
            false => ("deb", ["Package:", "Version:", "Architecture:"]),
        };
        for record in text.split("\n\n") {
            let field = |key| record.lines().find_map(|line| line.strip_prefix(key)).map(str::trim);
            if let [Some(name), Some(version), Some(arch)] = keys.map(field)
                && field("Status:").is_none_or(|status| status.ends_with(" installed"))
            {
                packages.push(Package::new(kind, vendor, [name, version, arch]));
            }
        }
    }
    packages.sort();
    packages.dedup();
    Ok(packages)
}

/// Lays one layer's package databases over those of the layers below it.
fn read_databases(mut content: impl Read, files: &mut BTreeMap<TreePath, String>) -> Result<()> {
    let (allowance, mut added) = (Cell::new(MAX_HEADERS), Vec::new());
    for entry in tar::Archive::new(Rationed(&mut content, &allowance)).entries()? {
        let entry = entry?;
        allowance.set(entry.size().saturating_add(MAX_HEADERS));
        let name = entry.path_bytes();
        let Ok(path) = TreePath::new(name.strip_prefix(b"/").unwrap_or(&name)) else { continue };
        let folder = &path.as_bytes()[..path.as_bytes().len() - path.name().len()];
        let mut databases = [DPKG, DPKG_FOLDER].iter().chain(&APK).chain(&OS_RELEASE);
        match path.name().strip_prefix(b".wh.") {
            Some(b".wh..opq") => files.retain(|known, _| !known.as_bytes().starts_with(folder)),
            Some(removed) => {
                files.retain(|known, _| !known.starts_with([folder, removed].concat()))
            }
            None if databases.any(|database| path.starts_with(database)) => {
                let mut bytes = Vec::new();
                entry.take(oci::MAX_DOCUMENT).read_to_end(&mut bytes)?;
                added.push((path, String::from_utf8_lossy(&bytes).into_owned()));
            }
            None => {}
        }
    }
    // The digest is checked with the last byte.
    io::copy(&mut content, &mut io::sink())?;
    files.extend(added);
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_package_is_known_by_its_files_name() {
        let purl =
            |path: &str| Package::of_file(&path.parse().unwrap(), Digest::of(b"")).map(|p| p.purl);
        assert_eq!(purl("a_1_2_all.deb").unwrap(), "pkg:deb/a@1:2?arch=all");
        assert_eq!(
            purl("p/libstdc++6_1%3a12.2-1_amd64.deb").unwrap(),
            "pkg:deb/libstdc%2B%2B6@1:12.2-1?arch=amd64"
        );
        assert_eq!(
            purl("conntrack-tools-1.4.7-2.el9.x86_64.rpm").unwrap(),
            "pkg:rpm/conntrack-tools@1.4.7-2.el9?arch=x86_64"
        );
        assert_eq!((purl("notes.deb"), purl("a.rpm"), purl("bin/deb")), (None, None, None));
    }
}
