//! This machine's file system, reached through directory handles.

use std::ffi::{OsStr, OsString};
use std::fs::File;
use std::io::{self, BufReader, Read, Write};
use std::os::fd::{AsRawFd, OwnedFd};
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::path::{Component, Path, PathBuf};

use rustix::fs::{self, AtFlags, FileType, Gid, Mode, OFlags, Timespec, Timestamps, Uid};
use rustix::io::Errno;
use sealift_image::{Digest, Hasher};

use crate::file_system::{FileSystem, Kind, Lock, Stat, parse_mountinfo};

/// The kernel's own limit.
const MAX_SYMLINKS: u32 = 40;
/// The most that a list of extended attributes, or one's value, can hold.
const MAX_XATTR: usize = 1 << 16;

/// No path leads out of its root: an absolute symlink starts there, as after `chroot`.
pub struct Native {
    root: OwnedFd,
    path: PathBuf,
}

/// Where a path leads.
struct Walked {
    /// The last directory on the way that exists.
    directory: OwnedFd,
    path: PathBuf,
    /// The names below it. The first is no directory, or is missing.
    rest: Vec<OsString>,
}

impl Native {
    pub fn new(root: impl AsRef<Path>) -> io::Result<Self> {
        let path = std::fs::canonicalize(root)?;
        let flags = OFlags::PATH | OFlags::DIRECTORY | OFlags::CLOEXEC;
        Ok(Self { root: fs::open(&path, flags, Mode::empty())?, path })
    }

    fn walk(&self, path: &Path) -> io::Result<Walked> {
        let (mut directory, mut walked) = (self.root.try_clone()?, PathBuf::from("/"));
        let (mut waiting, mut symlinks) = (names_backwards(path), 0);
        while let Some(name) = waiting.pop() {
            if name == ".." && !walked.pop() {
                continue;
            }
            match open(&directory, &name, OFlags::PATH | OFlags::DIRECTORY) {
                Ok(next) => {
                    directory = next;
                    walked.extend((name != "..").then_some(name));
                }
                Err(Errno::NOENT | Errno::NOTDIR | Errno::LOOP) => {
                    let Some(target) = read_link(&directory, &name)? else {
                        waiting.push(name);
                        break;
                    };
                    symlinks += 1;
                    if symlinks > MAX_SYMLINKS {
                        return Err(Errno::LOOP.into());
                    } else if target.is_absolute() {
                        (directory, walked) = (self.root.try_clone()?, "/".into());
                    }
                    waiting.extend(names_backwards(&target));
                }
                Err(error) => return Err(error.into()),
            }
        }
        waiting.reverse();
        Ok(Walked { directory, path: walked, rest: waiting })
    }

    /// The directory that holds `path`, and its name there.
    fn parent<'a>(&self, path: &'a Path) -> io::Result<(OwnedFd, &'a OsStr)> {
        let Walked { directory, rest, .. } = self.walk(path.parent().unwrap_or(path))?;
        match rest.is_empty() {
            true => Ok((directory, path.file_name().unwrap_or(OsStr::new(".")))),
            false => Err(Errno::NOENT.into()),
        }
    }

    /// Follows a symlink at the end too. A pipe in a file's place does not block it.
    fn open_followed(&self, path: &Path, flags: OFlags) -> io::Result<File> {
        let Walked { directory, rest, .. } = self.walk(path)?;
        let name = match &rest[..] {
            [] => OsStr::new("."),
            [name] => name,
            _ => return Err(Errno::NOENT.into()),
        };
        Ok(open(&directory, name, flags | OFlags::NONBLOCK)?.into())
    }

    fn open_unfollowed(&self, path: &Path, flags: OFlags) -> io::Result<File> {
        let (directory, name) = self.parent(path)?;
        Ok(open(&directory, name, flags | OFlags::NONBLOCK)?.into())
    }
}

impl FileSystem for Native {
    fn uid(&self) -> u32 {
        rustix::process::geteuid().as_raw()
    }

    fn stat(&self, path: &Path) -> io::Result<Option<Stat>> {
        let stat = self.parent(path).and_then(|(directory, name)| stat(&directory, name));
        Ok(if_there(stat)?.map(|stat| Stat {
            kind: kind(FileType::from_raw_mode(stat.st_mode)),
            mode: stat.st_mode & 0o7777,
            uid: stat.st_uid,
            gid: stat.st_gid,
            size: stat.st_size.unsigned_abs(),
        }))
    }

    fn modified(&self, path: &Path) -> io::Result<i64> {
        let (directory, name) = self.parent(path)?;
        Ok(stat(&directory, name)?.st_mtime)
    }

    fn resolve(&self, path: &Path) -> io::Result<PathBuf> {
        let Walked { mut path, rest, .. } = self.walk(path)?;
        for name in rest {
            if name == ".." { _ = path.pop() } else { path.push(name) }
        }
        Ok(path)
    }

    fn read(&self, path: &Path) -> io::Result<Option<Vec<u8>>> {
        let read = self.open_followed(path, OFlags::RDONLY).and_then(|mut file| {
            let mut content = Vec::new();
            file.read_to_end(&mut content).map(|_| content)
        });
        if_there(read)
    }

    fn digest(&self, path: &Path) -> io::Result<Digest> {
        let (file, mut hasher) = (self.open_followed(path, OFlags::RDONLY)?, Hasher::default());
        io::copy(&mut BufReader::with_capacity(1 << 18, file), &mut hasher)?;
        Ok(hasher.finish())
    }

    fn read_link(&self, path: &Path) -> io::Result<Option<PathBuf>> {
        let target = self.parent(path).and_then(|(directory, name)| read_link(&directory, name));
        Ok(if_there(target)?.flatten())
    }

    fn list(&self, directory: &Path) -> io::Result<Vec<(OsString, Kind)>> {
        let Walked { directory, rest, .. } = self.walk(directory)?;
        if rest.is_empty() { entries(&directory) } else { Ok(Vec::new()) }
    }

    fn mount_points(&self) -> io::Result<Vec<PathBuf>> {
        Ok(parse_mountinfo(&std::fs::read("/proc/thread-self/mountinfo")?, &self.path))
    }

    fn create_file(&self, path: &Path, content: &[u8], mode: u32) -> io::Result<()> {
        let (directory, name) = self.parent(path)?;
        let mut file = create(&directory, name)?;
        file.write_all(content)?;
        Ok(fs::fchmod(&file, Mode::from_raw_mode(mode))?)
    }

    fn create_directory(&self, path: &Path, mode: u32) -> io::Result<()> {
        let ((directory, name), mode) = (self.parent(path)?, Mode::from_raw_mode(mode));
        fs::mkdirat(&directory, name, mode)?;
        // The umask has had its say.
        Ok(fs::fchmod(open(&directory, name, OFlags::DIRECTORY)?, mode)?)
    }

    fn create_symlink(&self, path: &Path, target: &Path) -> io::Result<()> {
        let (directory, name) = self.parent(path)?;
        Ok(fs::symlinkat(target, &directory, name)?)
    }

    fn copy(&self, from: &Path, to: &Path) -> io::Result<()> {
        let ((source, source_name), (directory, name)) = (self.parent(from)?, self.parent(to)?);
        let stat = stat(&source, source_name)?;
        let (uid, gid) = (Some(Uid::from_raw(stat.st_uid)), Some(Gid::from_raw(stat.st_gid)));
        let mode = Mode::from_raw_mode(stat.st_mode);
        match FileType::from_raw_mode(stat.st_mode) {
            FileType::RegularFile => {
                let mut original = File::from(open(&source, source_name, OFlags::RDONLY)?);
                let mut copy = create(&directory, name)?;
                io::copy(&mut original, &mut copy)?;
                // In this order, since a change of owner clears set-user-ID and capabilities.
                fs::fchown(&copy, uid, gid)?;
                fs::fchmod(&copy, mode)?;
                copy_xattrs(&original, &copy)?;
            }
            FileType::Directory => return Err(Errno::ISDIR.into()),
            other => {
                match read_link(&source, source_name)? {
                    Some(target) => fs::symlinkat(target, &directory, name)?,
                    None => fs::mknodat(&directory, name, other, mode, stat.st_rdev)?,
                }
                fs::chownat(&directory, name, uid, gid, AtFlags::SYMLINK_NOFOLLOW)?;
            }
        }
        let times = Timestamps {
            last_access: Timespec { tv_sec: stat.st_atime, tv_nsec: stat.st_atime_nsec as _ },
            last_modification: Timespec { tv_sec: stat.st_mtime, tv_nsec: stat.st_mtime_nsec as _ },
        };
        Ok(fs::utimensat(&directory, name, &times, AtFlags::SYMLINK_NOFOLLOW)?)
    }

    fn copy_content(&self, from: &Path, to: &Path, mode: u32) -> io::Result<()> {
        let (mut original, (directory, name)) =
            (self.open_followed(from, OFlags::RDONLY)?, self.parent(to)?);
        let mut copy = create(&directory, name)?;
        io::copy(&mut original, &mut copy)?;
        Ok(fs::fchmod(&copy, Mode::from_raw_mode(mode))?)
    }

    fn overwrite(&self, path: &Path, content: &[u8]) -> io::Result<()> {
        self.open_unfollowed(path, OFlags::WRONLY)?.write_all(content)
    }

    fn truncate(&self, path: &Path, size: u64) -> io::Result<()> {
        self.open_unfollowed(path, OFlags::WRONLY)?.set_len(size)
    }

    fn set_permissions(&self, path: &Path, mode: u32, owner: Option<(u32, u32)>) -> io::Result<()> {
        let file = self.open_unfollowed(path, OFlags::RDONLY)?;
        if let Some((uid, gid)) = owner {
            fs::fchown(&file, Some(Uid::from_raw(uid)), Some(Gid::from_raw(gid)))?;
        }
        Ok(fs::fchmod(&file, Mode::from_raw_mode(mode))?)
    }

    fn rename(&self, from: &Path, to: &Path) -> io::Result<()> {
        let ((source, source_name), (directory, name)) = (self.parent(from)?, self.parent(to)?);
        Ok(fs::renameat(&source, source_name, &directory, name)?)
    }

    fn remove(&self, path: &Path) -> io::Result<()> {
        let (directory, name) = self.parent(path)?;
        match fs::unlinkat(&directory, name, AtFlags::empty()) {
            Err(Errno::ISDIR) => Ok(fs::unlinkat(&directory, name, AtFlags::REMOVEDIR)?),
            removed => Ok(removed?),
        }
    }

    /// Holds one handle at a time, as a tree may be deeper than a process may have handles.
    fn remove_tree(&self, path: &Path) -> io::Result<()> {
        struct Level {
            name: OsString,
            parent_inode: u64,
            subdirectories: Vec<OsString>,
        }
        let (mut directory, top) = self.parent(path)?;
        let (mount, mut levels, mut next) = (mount_id(&directory)?, Vec::new(), Some(top.into()));
        loop {
            if let Some(name) = next {
                let parent_inode = fs::fstat(&directory)?.st_ino;
                let name: OsString = name;
                directory = open(&directory, &name, OFlags::DIRECTORY)?;
                if mount_id(&directory)? != mount {
                    return Err(io::Error::other(format!("{} is a mount point", name.display())));
                }
                let mut subdirectories = Vec::new();
                for (entry, kind) in entries(&directory)? {
                    if kind == Kind::Directory {
                        subdirectories.push(entry);
                    } else {
                        if_there(fs::unlinkat(&directory, &entry, AtFlags::empty()))?;
                    }
                }
                levels.push(Level { name, parent_inode, subdirectories });
            } else if let Some(Level { name, parent_inode, .. }) = levels.pop() {
                directory = open(&directory, OsStr::new(".."), OFlags::PATH | OFlags::DIRECTORY)?;
                if fs::fstat(&directory)?.st_ino != parent_inode {
                    return Err(io::Error::other(format!(
                        "{} was moved meanwhile",
                        name.display()
                    )));
                }
                fs::unlinkat(&directory, &name, AtFlags::REMOVEDIR)?;
            }
            let Some(level) = levels.last_mut() else { return Ok(()) };
            next = level.subdirectories.pop();
        }
    }

    fn sync(&self, path: &Path) -> io::Result<()> {
        match self.open_followed(path, OFlags::RDONLY)?.sync_all() {
            // Its file system has nothing to sync.
            Err(error) if error.kind() == io::ErrorKind::InvalidInput => Ok(()),
            synced => synced,
        }
    }

    fn sync_all(&self, directory: &Path) -> io::Result<()> {
        Ok(fs::syncfs(self.open_followed(directory, OFlags::RDONLY)?)?)
    }

    fn try_lock(&self, path: &Path) -> io::Result<Option<Lock>> {
        let file = self.open_followed(path, OFlags::WRONLY | OFlags::CREATE)?;
        match file.try_lock() {
            Ok(()) => Ok(Some(Box::new(file))),
            Err(std::fs::TryLockError::WouldBlock) => Ok(None),
            Err(std::fs::TryLockError::Error(error)) => Err(error),
        }
    }
}

fn names_backwards(path: &Path) -> Vec<OsString> {
    let is_step = |part: &Component| matches!(part, Component::Normal(_) | Component::ParentDir);
    path.components().rev().filter(is_step).map(|part| part.as_os_str().into()).collect()
}

fn open(directory: &OwnedFd, name: &OsStr, flags: OFlags) -> Result<OwnedFd, Errno> {
    let flags = flags | OFlags::NOFOLLOW | OFlags::CLOEXEC;
    fs::openat(directory, name, flags, Mode::from_raw_mode(0o600))
}

fn create(directory: &OwnedFd, name: &OsStr) -> io::Result<File> {
    Ok(open(directory, name, OFlags::WRONLY | OFlags::CREATE | OFlags::EXCL)?.into())
}

fn stat(directory: &OwnedFd, name: &OsStr) -> io::Result<fs::Stat> {
    Ok(fs::statat(directory, name, AtFlags::SYMLINK_NOFOLLOW)?)
}

fn read_link(directory: &OwnedFd, name: &OsStr) -> io::Result<Option<PathBuf>> {
    match fs::readlinkat(directory, name, Vec::new()) {
        Err(Errno::NOENT | Errno::INVAL) => Ok(None),
        target => Ok(Some(OsString::from_vec(target?.into_bytes()).into())),
    }
}

fn entries(directory: &OwnedFd) -> io::Result<Vec<(OsString, Kind)>> {
    let mut found = Vec::new();
    for entry in fs::Dir::new(open(directory, OsStr::new("."), OFlags::DIRECTORY)?)? {
        let entry = entry?;
        let name = OsStr::from_bytes(entry.file_name().to_bytes());
        let file_type = match entry.file_type() {
            _ if name == "." || name == ".." => continue,
            // As for a process in /proc that has just ended.
            FileType::Unknown => match if_there(stat(directory, name))? {
                Some(stat) => FileType::from_raw_mode(stat.st_mode),
                None => continue,
            },
            known => known,
        };
        found.push((name.into(), kind(file_type)));
    }
    Ok(found)
}

fn kind(file_type: FileType) -> Kind {
    match file_type {
        FileType::RegularFile => Kind::File,
        FileType::Directory => Kind::Directory,
        FileType::Symlink => Kind::Symlink,
        _ => Kind::Other,
    }
}

/// The device number would miss a bind mount, and `statx` tells this only since Linux 5.8.
fn mount_id(directory: &OwnedFd) -> io::Result<String> {
    let info =
        std::fs::read_to_string(format!("/proc/thread-self/fdinfo/{}", directory.as_raw_fd()))?;
    let id = info.lines().find_map(|line| line.strip_prefix("mnt_id:"));
    id.map(Into::into).ok_or_else(|| io::Error::other("the kernel does not name the mount"))
}

/// SELinux labels and access control lists are among them.
fn copy_xattrs(from: &File, to: &File) -> io::Result<()> {
    let mut names = vec![0; MAX_XATTR];
    let length = match fs::flistxattr(from, &mut names[..]) {
        Err(Errno::NOTSUP) => 0,
        length => length?,
    };
    for name in names[..length].split(|&byte| byte == 0).filter(|name| !name.is_empty()) {
        let mut value = vec![0; MAX_XATTR];
        let length = fs::fgetxattr(from, name, &mut value[..])?;
        match fs::fsetxattr(to, name, &value[..length], fs::XattrFlags::empty()) {
            Err(Errno::NOTSUP) => {}
            set => set?,
        }
    }
    Ok(())
}

fn if_there<T>(result: Result<T, impl Into<io::Error>>) -> io::Result<Option<T>> {
    match result.map_err(Into::into) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
        result => result.map(Some),
    }
}
