//! What the mirror was asked for and does not have, kept for `status`.

use std::path::Path;
use std::sync::{Mutex, PoisonError};

use sealift_disk::Disk;
use sealift_image::{Reference, Result};

use crate::state::paths::MISSES;

/// Any pod can ask for any name, so only the newest are kept.
const MAX_NAMES: usize = 100;

pub(super) struct Misses(Mutex<Disk>);

impl Misses {
    pub(super) fn new(root: &Path) -> Result<Self> {
        let disk = Disk::at(root)?;
        // They may be an earlier cluster's.
        disk.remove(MISSES)?;
        Ok(Self(Mutex::new(disk)))
    }

    /// Notes the name in a request for `path`, if that is for a manifest.
    pub(super) fn note(&self, path: &str, registry: Option<&str>) -> Result<()> {
        let Some((repository, version)) = path.rsplit_once("/manifests/") else { return Ok(()) };
        let (host, sign) =
            (registry.map(|it| format!("{it}/")), if version.contains(':') { '@' } else { ':' });
        let Ok(name) =
            format!("{}{repository}{sign}{version}", host.unwrap_or_default()).parse::<Reference>()
        else {
            return Ok(());
        };
        let (disk, name) =
            (self.0.lock().unwrap_or_else(PoisonError::into_inner), name.qualified());
        let known = disk.read_text(MISSES)?;
        if known.lines().any(|line| line == name) {
            return Ok(());
        }
        let names: Vec<&str> =
            [name.as_str()].into_iter().chain(known.lines()).take(MAX_NAMES).collect();
        disk.write(MISSES, (names.join("\n") + "\n").as_bytes(), 0o600).map(drop)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_name_is_kept_once_and_only_the_newest_stay() {
        let root = tempfile::tempdir().unwrap();
        let misses = Misses::new(root.path()).unwrap();
        for tag in (0..=MAX_NAMES).chain([MAX_NAMES]) {
            misses.note(&format!("a/web/manifests/{tag}"), Some("r.test")).unwrap();
        }
        misses.note("a/web/blobs/sha256:00", Some("r.test")).unwrap();
        let kept = std::fs::read_to_string(root.path().join(&MISSES[1..])).unwrap();
        let kept: Vec<&str> = kept.lines().collect();
        assert_eq!(
            (kept.len(), kept[0], kept[MAX_NAMES - 1]),
            (MAX_NAMES, "r.test/a/web:100", "r.test/a/web:1")
        );
    }
}
