//! The lists of paths that a host keeps in `/etc/sealift`, one path to a line.

use std::ffi::OsString;
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::path::{Path, PathBuf};

use sealift_disk::{Disk, Kind};
use sealift_image::Result;

/// Starts the line of a path that has a line break in it, which follows in hexadecimal.
const ENCODED: &[u8] = b"hex:";

#[derive(Clone, Copy)]
pub(super) struct PathList(pub(super) &'static str);

/// The files and symlinks that sealift wrote.
pub(super) const OWNED: PathList = PathList("/etc/sealift/owned");
/// The directories that sealift made, or that were missing when it came.
pub(super) const DIRECTORIES: PathList = PathList("/etc/sealift/folders");
/// What the cluster's directories held before sealift came.
pub(super) const FOUND: PathList = PathList("/etc/sealift/found");
/// What hooks and a base's scripts put where kubeadm works, before it first ran.
pub(super) const PREPARED: PathList = PathList("/etc/sealift/prepared");
/// What hooks put among Kubernetes's settings. A hook runs once, so a failed join must leave it.
pub(super) const HOOKED: PathList = PathList("/etc/sealift/hooked");

impl PathList {
    /// Lines that are no paths are left out.
    pub(super) fn read(self, disk: &Disk) -> Result<Vec<PathBuf>> {
        Ok(parse_paths(&disk.read(self.0)?.unwrap_or_default()).flatten().collect())
    }

    /// `None` if the list is missing or garbled.
    pub(super) fn read_whole(self, disk: &Disk) -> Result<Option<Vec<PathBuf>>> {
        Ok(disk.read(self.0)?.and_then(|text| parse_paths(&text).collect()))
    }

    pub(super) fn write(self, disk: &Disk, paths: &[PathBuf]) -> Result<()> {
        disk.write(self.0, &format_paths(paths), 0o644).map(drop)
    }

    pub(super) fn add(self, disk: &Disk, more: impl IntoIterator<Item = PathBuf>) -> Result<()> {
        let mut paths = self.read(disk)?;
        let known = paths.len();
        for path in more {
            if !paths.contains(&path) {
                paths.push(path);
            }
        }
        if paths.len() == known { Ok(()) } else { self.write(disk, &paths) }
    }
}

/// `None` for a line that is no absolute path.
pub(super) fn parse_paths(text: &[u8]) -> impl Iterator<Item = Option<PathBuf>> {
    text.split(|&byte| byte == b'\n').filter(|line| !line.is_empty()).map(|line| {
        let path = match line.strip_prefix(ENCODED) {
            Some(digits) => hex::decode(digits).ok()?,
            None => line.to_vec(),
        };
        let is_path = path.len() > 1 && path.starts_with(b"/") && !path.contains(&0);
        is_path.then(|| OsString::from_vec(path).into())
    })
}

/// All but the directories below each of `directories`.
pub(super) fn files_below(disk: &Disk, directories: &[&str]) -> Result<Vec<PathBuf>> {
    let found = directories.iter().map(|it| disk.walk(it)).collect::<Result<Vec<_>>>()?;
    let files = found.into_iter().flatten().filter(|(_, kind)| *kind != Kind::Directory);
    Ok(files.map(|(path, _)| path).collect())
}

/// All that lies among Kubernetes's settings.
pub(super) fn kubernetes_files(disk: &Disk) -> Result<Vec<PathBuf>> {
    let rke2 = ["/etc/rancher/rke2", "/var/lib/rancher/rke2/server/manifests"];
    files_below(disk, &[["/etc/kubernetes", "/etc/cni/net.d"], rke2].concat())
}

/// The absolute `path`, as it lies in a copy of the file system in `directory`.
pub(super) fn inside(directory: impl AsRef<Path>, path: &Path) -> PathBuf {
    directory.as_ref().join(path.strip_prefix("/").unwrap_or(path))
}

/// The reverse of [`inside`].
pub(super) fn outside(directory: impl AsRef<Path>, path: &Path) -> PathBuf {
    Path::new("/").join(path.strip_prefix(directory).unwrap_or(path))
}

pub(super) fn format_paths(paths: &[PathBuf]) -> Vec<u8> {
    let line = |path: &PathBuf| match path.as_os_str().as_bytes() {
        path if path.contains(&b'\n') => [ENCODED, hex::encode(path).as_bytes(), b"\n"].concat(),
        path => [path, b"\n"].concat(),
    };
    paths.iter().flat_map(line).collect()
}
