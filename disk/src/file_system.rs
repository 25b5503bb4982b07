//! The system calls that a [`Disk`](crate::Disk) is built from.

use std::ffi::OsString;
use std::io;
use std::os::unix::ffi::OsStringExt;
use std::path::{Path, PathBuf};

use sealift_image::Digest;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Kind {
    File,
    Directory,
    Symlink,
    /// A socket, a pipe or a device.
    Other,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Stat {
    pub kind: Kind,
    /// The permission bits.
    pub mode: u32,
    pub uid: u32,
    pub gid: u32,
    pub size: u64,
}

/// A lock on a file, held until it is dropped.
pub type Lock = Box<dyn Send>;

/// Paths are absolute, and may be longer than `PATH_MAX`. Symlinks on the way are followed. One
/// at the end is not, unless a method says so. No change is durable before it is synced.
pub trait FileSystem: Send + Sync {
    /// The user who owns the files that it creates.
    fn uid(&self) -> u32;

    /// `None` if nothing is there.
    fn stat(&self, path: &Path) -> io::Result<Option<Stat>>;

    /// When a file or a directory was last modified, in seconds since 1970.
    fn modified(&self, path: &Path) -> io::Result<i64>;

    /// `path` with every symlink followed, as far as it exists.
    fn resolve(&self, path: &Path) -> io::Result<PathBuf>;

    /// Follows a symlink. `None` if nothing is there.
    fn read(&self, path: &Path) -> io::Result<Option<Vec<u8>>>;

    /// Follows a symlink.
    fn digest(&self, path: &Path) -> io::Result<Digest>;

    /// `None` if it is no symlink.
    fn read_link(&self, path: &Path) -> io::Result<Option<PathBuf>>;

    /// Follows a symlink. Empty if no directory is there.
    fn list(&self, directory: &Path) -> io::Result<Vec<(OsString, Kind)>>;

    fn mount_points(&self) -> io::Result<Vec<PathBuf>>;

    /// Fails if something is there. The file is never more readable than `mode`.
    fn create_file(&self, path: &Path, content: &[u8], mode: u32) -> io::Result<()>;

    fn create_directory(&self, path: &Path, mode: u32) -> io::Result<()>;

    fn create_symlink(&self, path: &Path, target: &Path) -> io::Result<()>;

    /// Copies anything but a directory, with its mode, owner, times and extended attributes.
    fn copy(&self, from: &Path, to: &Path) -> io::Result<()>;

    /// As [`Self::create_file`], with the content of the file `from`.
    fn copy_content(&self, from: &Path, to: &Path, mode: u32) -> io::Result<()>;

    /// Writes over the start of a file, and leaves the rest.
    fn overwrite(&self, path: &Path, content: &[u8]) -> io::Result<()>;

    fn truncate(&self, path: &Path, size: u64) -> io::Result<()>;

    /// For a file or a directory. `owner` is a user and a group; `None` leaves them.
    fn set_permissions(&self, path: &Path, mode: u32, owner: Option<(u32, u32)>) -> io::Result<()>;

    fn rename(&self, from: &Path, to: &Path) -> io::Result<()>;

    /// Removes anything but a directory, or an empty directory.
    fn remove(&self, path: &Path) -> io::Result<()>;

    /// Removes a directory with all that it holds. Fails rather than enter a mount.
    fn remove_tree(&self, directory: &Path) -> io::Result<()>;

    /// Makes a file's content, or a directory's entries, durable. Follows a symlink.
    fn sync(&self, path: &Path) -> io::Result<()>;

    /// Makes everything durable on the file system that holds `directory`.
    fn sync_all(&self, directory: &Path) -> io::Result<()>;

    /// Takes `flock` on a file, which it creates if need be. `None` if another holds it.
    fn try_lock(&self, path: &Path) -> io::Result<Option<Lock>>;
}

/// The mount points in the text of `/proc/self/mountinfo` that lie in `root`, as paths from it.
pub fn parse_mountinfo(text: &[u8], root: &Path) -> Vec<PathBuf> {
    let fields = text.split(|&byte| byte == b'\n');
    let fields = fields.filter_map(|line| line.split(|&byte| byte == b' ').nth(4));
    let inside = |path: PathBuf| Some(Path::new("/").join(path.strip_prefix(root).ok()?));
    fields.map(unescape).filter_map(inside).collect()
}

/// The kernel writes a blank, a tab, a line break and a backslash as `\` and three octal digits.
fn unescape(field: &[u8]) -> PathBuf {
    let mut pieces = field.split(|&byte| byte == b'\\');
    let mut path = pieces.next().unwrap_or_default().to_vec();
    for (digits, rest) in pieces.filter_map(|piece| piece.split_at_checked(3)) {
        path.extend(str::from_utf8(digits).ok().and_then(|it| u8::from_str_radix(it, 8).ok()));
        path.extend(rest);
    }
    OsString::from_vec(path).into()
}
