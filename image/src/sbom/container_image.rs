//! The packages in a container image: those of its package manager, and those in its binaries.

use std::cell::Cell;
use std::collections::BTreeMap;
use std::fs::File;
use std::io::{self, Read};

use super::package::Package;
use super::{binary, rpm_database};
use crate::layer::{self, MAX_HEADERS, Rationed};
use crate::oci::Descriptor;
use crate::report::Size;
use crate::{Error, Platform, Result, Source, Tree, TreePath};

/// Distroless images have a file in `status.d` for each package.
const DPKG: [&str; 2] = ["var/lib/dpkg/status", "var/lib/dpkg/status.d"];
const APK: [&str; 2] = ["lib/apk/db/installed", "usr/lib/apk/db/installed"];
const RPM_DIRECTORIES: [&str; 3] = ["var/lib/rpm", "usr/lib/sysimage/rpm", "usr/share/rpm"];
const RPM_FILES: [&[u8]; 3] = [b"rpmdb.sqlite", b"Packages.db", b"Packages"];
const OS_RELEASE: [&str; 2] = ["etc/os-release", "usr/lib/os-release"];
const MAX_DATABASE: u64 = 512 << 20;
const MAX_OS_RELEASE: u64 = 8 << 10;
const MAX_PACKAGES: usize = 1_000_000;

/// What one file tells.
#[derive(Clone)]
enum Found {
    Installed(Vec<Package>),
    Compiled(Vec<Package>),
    OsRelease(String),
    Unreadable(Error),
}

type Files = BTreeMap<TreePath, Found>;

/// The packages in the container image `root`, which `tree` bundles, and the files that could not be read.
pub(super) fn packages(
    tree: &Tree,
    root: &Descriptor,
    platform: &Platform,
    scratch: &File,
) -> Result<(Vec<Package>, Vec<String>)> {
    let manifest = if root.is_index() { tree.select(root, platform)? } else { root.clone() };
    let (mut files, mut count) = (Files::new(), 0);
    for blob in
        tree.read_manifest(&manifest)?.layers.iter().filter(|l| l.media_type.contains("tar"))
    {
        apply_layer(layer::decompress(tree.read_blob(blob)?)?, &mut files, &mut count, scratch)?;
    }
    let release = OS_RELEASE.iter().find_map(|path| match files.get(path.as_bytes())? {
        Found::OsRelease(text) => Some(text),
        _ => None,
    });
    let [id, version] = ["ID=", "VERSION_ID="].map(|key| {
        let value = release?.lines().find_map(|line| line.strip_prefix(key))?;
        Some(value.trim().trim_matches(['"', '\'']))
    });
    let (mut packages, mut unread) = (Vec::new(), Vec::new());
    for (path, found) in &files {
        match found.clone() {
            Found::Installed(all) => {
                packages.extend(all.into_iter().map(|it| it.of_system(id, version)))
            }
            Found::Compiled(all) => packages.extend(all.into_iter().map(|it| it.found_in(path))),
            Found::Unreadable(error) => unread.push(format!("{path}: {error}")),
            Found::OsRelease(_) => {}
        }
    }
    packages.sort();
    packages.dedup();
    Ok((packages, unread))
}

/// Lays one layer's files over those of the layers below it. `count` is of the packages read so far.
fn apply_layer(
    mut content: impl Read,
    files: &mut Files,
    count: &mut usize,
    scratch: &File,
) -> Result<()> {
    let (allowance, mut added) = (Cell::new(MAX_HEADERS), Files::new());
    let path_of = |name: &[u8]| TreePath::new(name.strip_prefix(b"/").unwrap_or(name)).ok();
    for entry in tar::Archive::new(Rationed(&mut content, &allowance)).entries()? {
        let mut entry = entry?;
        allowance.set(entry.size().saturating_add(MAX_HEADERS));
        let Some(path) = path_of(&entry.path_bytes()) else { continue };
        let folder = &path.as_bytes()[..path.as_bytes().len() - path.name().len()];
        match path.name().strip_prefix(b".wh.") {
            Some(b".wh..opq") => files.retain(|known, _| !known.as_bytes().starts_with(folder)),
            Some(removed) => {
                files.retain(|known, _| !known.starts_with([folder, removed].concat()))
            }
            None => {
                let found = match entry.header().entry_type() {
                    kind if kind.is_file() => read_file(&path, entry.size(), &mut entry, scratch)?,
                    kind if kind.is_hard_link() => entry
                        .link_name_bytes()
                        .and_then(|target| added.get(&path_of(&target)?).cloned()),
                    _ => None,
                };
                if let Some(Found::Installed(all) | Found::Compiled(all)) = &found {
                    *count += all.len();
                }
                if *count > MAX_PACKAGES {
                    return Err(Error::input(format!(
                        "it lists more than {MAX_PACKAGES} packages"
                    )));
                }
                files.remove(&path);
                added.extend(found.map(|found| (path, found)));
            }
        }
    }
    // The digest is checked with the last byte.
    io::copy(&mut content, &mut io::sink())?;
    files.extend(added);
    Ok(())
}

fn read_file(
    path: &TreePath,
    size: u64,
    content: &mut impl Read,
    scratch: &File,
) -> Result<Option<Found>> {
    let is_in = |places: &[&str]| places.iter().any(|place| path.starts_with(place));
    let parse: fn(&[u8]) -> Found = if is_in(&DPKG) {
        |bytes| records("deb", ["Package:", "Version:", "Architecture:", "Source:"], bytes)
    } else if is_in(&APK) {
        |bytes| records("apk", ["P:", "V:", "A:", "o:"], bytes)
    } else if is_in(&OS_RELEASE) {
        |bytes| Found::OsRelease(String::from_utf8_lossy(bytes).into())
    } else if is_in(&RPM_DIRECTORIES) && RPM_FILES.contains(&path.name()) {
        |bytes| rpm_database::packages(bytes).map_or_else(Found::Unreadable, Found::Installed)
    } else if is_in(&RPM_DIRECTORIES) && path.name() == b"rpmdb.sqlite-wal" && size > 0 {
        |_| Found::Unreadable(Error::failed("the changes in this write-ahead log are not read"))
    } else {
        return Ok(match binary::packages(content, scratch)? {
            Ok(packages) => (!packages.is_empty()).then_some(Found::Compiled(packages)),
            Err(error) => Some(Found::Unreadable(error)),
        });
    };
    let limit = if is_in(&OS_RELEASE) { MAX_OS_RELEASE } else { MAX_DATABASE };
    if size > limit {
        let error = Error::input(format!("it is larger than the limit of {}", Size(limit)));
        return Ok(Some(Found::Unreadable(error)));
    }
    let mut bytes = Vec::new();
    content.read_to_end(&mut bytes)?;
    Ok(Some(parse(&bytes)))
}

/// dpkg and apk both write a paragraph for each package. `keys` start its lines.
fn records(kind: &'static str, keys: [&str; 4], bytes: &[u8]) -> Found {
    let text = String::from_utf8_lossy(bytes);
    let packages = text.split("\n\n").filter_map(|record| {
        let field = |key| record.lines().find_map(|line| line.strip_prefix(key)).map(str::trim);
        let [name, version, arch, source] = keys.map(field);
        // Advisories name the source package. dpkg writes `glibc (2.36-9)` if the versions differ.
        let source = source.filter(|_| source != name).unwrap_or_default().replace(" (", "@");
        let package = Package::new(kind, name?, version?).with("arch", arch?);
        let is_installed = field("Status:").is_none_or(|status| status.ends_with(" installed"));
        is_installed.then(|| package.with("upstream", source.trim_end_matches(')')))
    });
    Found::Installed(packages.collect())
}
