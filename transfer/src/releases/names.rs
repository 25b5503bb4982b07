//! Telling what sealift made from what the user keeps in the same directories.

use std::path::{Path, PathBuf};

use sealift_disk::{Disk, Kind};
use sealift_image::{Digest, Result};

use crate::listing::Listing;

pub(crate) const LINKS: [&str; 3] = ["current", "staged", "previous"];
/// Names the old release from before `current` changes until `previous` has.
pub(super) const NEXT_PREVIOUS: &str = "previous.new";
pub(crate) const LOCK: &str = "lock";
/// Exists while another delivery waits for the lock.
pub(crate) const KNOCK: &str = "knock";
/// The name under which a [`Disk`] writes a file.
pub(crate) const TEMPORARY: &str = ".sealift.new";

pub(crate) fn name(path: &Path) -> &str {
    path.file_name().and_then(|name| name.to_str()).unwrap_or_default()
}

/// The digest that a path is named by, and its extension.
pub(crate) fn digest_of(path: &Path) -> Option<(Digest, &str)> {
    let (hex, extension) = name(path).split_at_checked(64)?;
    Some((Digest::from_hex(hex).ok()?, extension))
}

/// What a killed write leaves, also one by an older sealift.
fn is_temporary(path: &Path, kind: Kind) -> bool {
    let is_random =
        |rest: &str| rest.len() == 6 && rest.bytes().all(|it| it.is_ascii_alphanumeric());
    (kind != Kind::Directory && name(path) == TEMPORARY)
        || (kind == Kind::File && name(path).strip_prefix(".tmp").is_some_and(is_random))
}

/// What is ours in `releases/<slot>`.
pub(crate) fn in_releases(disk: &Disk, directory: &Path) -> Result<Vec<PathBuf>> {
    select(disk, directory, |path, kind| {
        Ok(is_temporary(path, kind)
            || matches!(
                (digest_of(path), kind),
                (Some((_, "" | ".gone")), Kind::Directory)
                    | (Some((_, ".listing" | ".stamps" | ".carried")), Kind::File)
            ))
    })
}

/// What is ours in `slots/<slot>`.
pub(crate) fn in_slots(disk: &Disk, directory: &Path) -> Result<Vec<PathBuf>> {
    select(disk, directory, |path, kind| {
        let is_link = LINKS.contains(&name(path).trim_end_matches(".new"));
        Ok(is_temporary(path, kind) || (is_link && linked_release(disk, path)?.is_some()))
    })
}

/// What is ours in `incoming/<slot>`, but for the lock and the knock.
pub(crate) fn in_incoming(disk: &Disk, directory: &Path) -> Result<Vec<PathBuf>> {
    let is_pack = |rest: &str| u64::from_str_radix(rest, 16).is_ok() && rest.len() > 8;
    let mut found = select(disk, &directory.join("files"), |path, kind| {
        Ok(kind == Kind::File
            && (name(path) == "probe" || matches!(digest_of(path), Some((_, "")))))
    })?;
    found.extend(in_releases(disk, directory)?);
    found.extend(select(disk, directory, |path, kind| {
        Ok(kind == Kind::File && name(path).strip_prefix("pack-").is_some_and(is_pack))
    })?);
    Ok(found)
}

/// The copies of sealift in `programs`.
pub(crate) fn in_programs(disk: &Disk, directory: &Path) -> Result<Vec<PathBuf>> {
    select(disk, directory, |path, kind| {
        Ok(kind == Kind::Directory && matches!(digest_of(path), Some((_, ""))))
    })
}

/// The release that one of a slot's links names.
pub(crate) fn linked_release(disk: &Disk, link: &Path) -> Result<Option<Digest>> {
    let target = disk.read_link(link)?;
    Ok(target.as_deref().and_then(digest_of).filter(|(_, rest)| rest.is_empty()).map(|it| it.0))
}

fn select(
    disk: &Disk,
    directory: &Path,
    is_ours: impl Fn(&Path, Kind) -> Result<bool>,
) -> Result<Vec<PathBuf>> {
    let mut found = Vec::new();
    for (path, kind) in disk.list(directory)? {
        if is_ours(&path, kind)? {
            found.push(path);
        }
    }
    Ok(found)
}

/// The listing beside the directory `path`, or `None` if it is lost or damaged.
pub(crate) fn read_listing(disk: &Disk, path: &Path, release: Digest) -> Result<Option<Listing>> {
    let packed = disk.read(path.with_extension("listing"))?.unwrap_or_default();
    Ok(Listing::unpack(&packed, &Listing::default(), release).ok())
}
