//! PACKAGES: debs or rpms as a repository in the tree, with an index of our own making, so
//! that a host needs nothing but apt or dnf.

mod deb;
mod iso;
mod rpm;

use std::collections::{BTreeMap, BTreeSet};

use sealift_image::description::{PackageFormat, PackageSet};
use sealift_image::{Context, Digest, Error, Platform, Result, TreePath, text};
use serde::{Deserialize, Serialize};

use crate::cache;
use crate::files::{File, Files, Item, Reader};
use crate::kubefile::Word;
use crate::session::Session;
use crate::stage::Stage;

/// What a package says of itself.
#[derive(Debug, Serialize, Deserialize)]
struct Package {
    name: String,
    architecture: String,
    /// Its name in the repository.
    file_name: String,
    /// Its part of the index.
    entry: String,
}

/// Adds the packages among `found`, and in ISO images among them, to the stage.
pub(crate) fn add(
    session: &Session,
    stage: &mut Stage,
    found: &Files,
    systems: Vec<String>,
    install: &[Word],
) -> Result<()> {
    let platform = &stage.image.platform;
    let (mut fitting, mut foreign, mut formats) = (BTreeMap::new(), Vec::new(), BTreeSet::new());
    for (path, file) in candidates(session, found)? {
        let Some((format, package)) =
            read(session, &file).with_context(|| format!("cannot read {path}"))?
        else {
            continue;
        };
        formats.insert(format);
        if fits(&package.architecture, platform) {
            fitting.insert(package.file_name.clone(), (package, file));
        } else {
            foreign.push(format!("{} is for {}", package.file_name, package.architecture));
        }
    }
    let format = match Vec::from_iter(formats)[..] {
        [only] => only,
        [] => return Err(Error::input("there is no deb and no rpm in it")),
        _ => {
            return Err(
                Error::input("it holds both debs and rpms").with_help("give each a PACKAGES line")
            );
        }
    };
    // A folder may serve several architectures, but then it must serve this one.
    if let Some(first) = foreign.first()
        && fitting
            .values()
            .all(|(package, _)| ["all", "noarch"].contains(&package.architecture.as_str()))
    {
        return Err(Error::input(format!("it has no packages for {platform}: {first}"))
            .with_help("choose the source by ${ARCH}, or limit the line with --arch"));
    }
    let names: BTreeSet<&str> =
        fitting.values().map(|(package, _)| package.name.as_str()).collect();
    if let Some(missing) = install.iter().find(|word| !names.contains(word.text.as_str())) {
        let error = missing
            .place
            .error(format!("there is no package {} for {platform} in it", missing.text));
        let near = text::nearest(&missing.text, &names).map(|near| format!("did you mean {near}?"));
        return Err(near.into_iter().fold(error, Error::with_help));
    }
    let install = match install {
        [] => names.iter().map(|&name| name.into()).collect(),
        named => named.iter().map(|word| word.text.clone()).collect(),
    };

    let stem = format!("os-packages/{}", systems[0].replace(':', "-"));
    let numbered = (2..).map(|number| format!("{stem}_{number}"));
    let free =
        std::iter::once(stem.clone()).chain(numbered).find(|name| stage.files.get(name).is_none());
    let folder = TreePath::new(free.unwrap_or_default())?;
    let entries = fitting.values().map(|(package, _)| package.entry.as_str());
    let index = match format {
        PackageFormat::Deb => deb::index(entries),
        PackageFormat::Rpm => rpm::index(entries),
    };
    let index = index.into_iter().map(|(name, text)| (name.into(), File::bytes(text)));
    let packages = fitting.into_iter().map(|(name, (_, file))| (name, file));
    for (name, mut file) in packages.chain(index) {
        file.mode = 0o644;
        stage.files.put(folder.join(name)?, Item::File(file))?;
    }
    stage.image.description.packages.push(PackageSet { systems, format, folder, install });
    Ok(())
}

fn candidates(session: &Session, found: &Files) -> Result<Vec<(String, File)>> {
    let mut all = Vec::new();
    for (path, file) in found.iter().filter_map(|(path, item)| Some((path, item.file()?))) {
        if iso::is_image(file)? {
            let held = iso::packages(session.store, file)
                .with_context(|| format!("cannot read {path}"))?;
            all.extend(held.into_iter().map(|(name, file)| (format!("{name} in {path}"), file)));
        } else if is_package_name(path.name()) {
            all.push((path.to_string(), file.clone()));
        }
    }
    Ok(all)
}

fn is_package_name(name: &[u8]) -> bool {
    let name = name.to_ascii_lowercase();
    name.ends_with(b".deb") || name.ends_with(b".rpm")
}

/// `None` for a package of source code.
fn read(session: &Session, file: &File) -> Result<Option<(PackageFormat, Package)>> {
    let mut reader = Reader::default();
    let digest: Digest = reader.digest(file)?;
    let key = cache::key("package", &digest)?;
    if let Some(known) = session.cache.recall(key) {
        return Ok(known);
    }
    let package = match &reader.start(file, 8)?[..] {
        b"!<arch>\n" => Some((
            PackageFormat::Deb,
            deb::read(&session.cache, reader.open(file)?, digest, file.size)?,
        )),
        [0xed, 0xab, 0xee, 0xdb, ..] => rpm::read(reader.open(file)?, digest, file.size)?
            .map(|package| (PackageFormat::Rpm, package)),
        _ => return Err(Error::input("it is neither a deb nor an rpm")),
    };
    let is_plain = |text: &str| {
        text.starts_with(|c: char| c.is_ascii_alphanumeric())
            && text.chars().all(|c| c.is_ascii_alphanumeric() || "+-._~^".contains(c))
    };
    if package.as_ref().is_some_and(|(_, p)| !(is_plain(&p.name) && is_plain(&p.file_name))) {
        return Err(Error::input("its name or version has characters that no package may have"));
    }
    session.cache.remember(key, &package)?;
    Ok(package)
}

fn fits(architecture: &str, platform: &Platform) -> bool {
    let serves = match architecture {
        "all" | "noarch" => return true,
        "i386" | "i686" => return ["386", "amd64"].contains(&platform.architecture.as_str()),
        "ppc64el" => "ppc64le",
        "armhf" | "armv7hl" => "arm",
        other => other,
    };
    Platform::linux(serves).architecture == platform.architecture
}
