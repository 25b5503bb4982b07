//! A host's file system, reached through its shell: one request for each system call.

use std::ffi::{OsStr, OsString};
use std::io::{self, ErrorKind};
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::path::{Component, Path, PathBuf};

use sealift_disk::{FileSystem, Kind, Lock, Stat, parse_mountinfo};
use sealift_image::{Context, Digest, Result};

use super::session::Session;

/// The kernel's own limit.
const MAX_SYMLINKS: u32 = 40;
/// How much of a path is opened in one step. Well below `PATH_MAX`.
const STEP: usize = 3000;

/// Needs a POSIX shell, `/proc`, and coreutils or BusyBox.
pub(super) struct Shell {
    session: Session,
    /// No path leads out of it: an absolute symlink starts there, as after `chroot`.
    root: PathBuf,
    uid: u32,
}

/// An argument of a function in `shell.sh`.
enum Word<'a> {
    /// A path whose last name is not followed.
    Entry(&'a Path),
    /// A path that the function follows to its end.
    Followed(&'a Path),
    Text(&'a [u8]),
}

use Word::{Entry, Followed, Text};

impl Shell {
    pub(super) fn new(session: Session, root: PathBuf) -> Result<Self> {
        let uid = session.call(b"id -u", &[])?;
        let uid = String::from_utf8_lossy(&uid)
            .trim()
            .parse()
            .context("the host's shell names no user")?;
        Ok(Self { session, root, uid })
    }

    fn call(&self, command: &str, words: &[Word]) -> io::Result<Vec<u8>> {
        self.session.call(&self.request(command, words)?, &[])
    }

    fn change(&self, command: &str, words: &[Word], input: &[u8]) -> io::Result<()> {
        self.session.call(&self.request(command, words)?, input).map(drop)
    }

    /// A path's directory is opened in steps and then named by its descriptor, so that a path
    /// may be longer than `PATH_MAX`.
    fn request(&self, command: &str, words: &[Word]) -> io::Result<Vec<u8>> {
        let (mut opening, mut line) = (Vec::new(), command.as_bytes().to_vec());
        for (word, descriptor) in words.iter().zip(5..) {
            let path = match word {
                Text(text) => {
                    push_quoted(&mut line, text)?;
                    continue;
                }
                Entry(path) => self.on_host(path, false)?,
                Followed(path) => self.on_host(path, true)?,
            };
            let handle = PathBuf::from(format!("/proc/self/fd/{descriptor}"));
            let (directory, name) =
                path.parent().zip(path.file_name()).unwrap_or((&path, ".".as_ref()));
            let (mut step, mut names) = (PathBuf::from("/"), directory.iter().peekable());
            while let Some(name) = names.next() {
                step.push(name);
                if step.as_os_str().len() > STEP || names.peek().is_none() {
                    opening.extend(format!("exec {descriptor}<").bytes());
                    push_quoted(&mut opening, step.join(".").as_os_str().as_bytes())?;
                    opening.extend(b"; ");
                    step.clone_from(&handle);
                }
            }
            push_quoted(&mut line, handle.join(name).as_os_str().as_bytes())?;
        }
        Ok([opening, line].concat())
    }

    fn on_host(&self, path: &Path, follow: bool) -> io::Result<PathBuf> {
        if self.root.parent().is_none() {
            return Ok(self.root.join(path));
        }
        let resolved = match path.parent().zip(path.file_name()).filter(|_| !follow) {
            Some((parent, name)) => self.resolve(parent)?.join(name),
            None => self.resolve(path)?,
        };
        Ok(self.root.iter().chain(resolved.iter().skip(1)).collect())
    }

    /// The position of the first symlink among `names`, which lead from the root, and its target.
    fn first_symlink(&self, names: &[OsString]) -> io::Result<Option<(usize, PathBuf)>> {
        let words = std::iter::once(self.root.as_os_str()).chain(names.iter().map(|it| &**it));
        let answer =
            self.call("first_symlink", &words.map(|it| Text(it.as_bytes())).collect::<Vec<_>>())?;
        let Some(end) = answer.iter().position(|&byte| byte == b'\n') else { return Ok(None) };
        let left = str::from_utf8(&answer[..end]).ok().and_then(|it| it.parse().ok());
        let at = left.and_then(|left| names.len().checked_sub(left)).filter(|at| *at < names.len());
        at.zip(link_target(&answer[end + 1..])).map(Some).ok_or_else(garbled)
    }
}

impl FileSystem for Shell {
    fn uid(&self) -> u32 {
        self.uid
    }

    fn stat(&self, path: &Path) -> io::Result<Option<Stat>> {
        let parse = |answer: Vec<u8>| {
            let mut fields = str::from_utf8(&answer).ok()?.split_whitespace();
            let mode = u32::from_str_radix(fields.next()?, 16).ok()?;
            let kind = match mode >> 12 {
                0o10 => Kind::File,
                0o04 => Kind::Directory,
                0o12 => Kind::Symlink,
                _ => Kind::Other,
            };
            let (uid, gid) = (fields.next()?.parse().ok()?, fields.next()?.parse().ok()?);
            Some(Stat { kind, mode: mode & 0o7777, uid, gid, size: fields.next()?.parse().ok()? })
        };
        let answer = if_there(self.call("exec stat -c '%f %u %g %s'", &[Entry(path)]))?;
        answer.map(|answer| parse(answer).ok_or_else(garbled)).transpose()
    }

    fn modified(&self, path: &Path) -> io::Result<i64> {
        let answer = self.call("exec stat -c %Y", &[Entry(path)])?;
        String::from_utf8_lossy(&answer).trim().parse().map_err(|_| garbled())
    }

    fn resolve(&self, path: &Path) -> io::Result<PathBuf> {
        let (mut names, mut symlinks) = (names(path), 0);
        loop {
            let up = names.iter().position(|name| name == "..");
            match (self.first_symlink(&names[..up.unwrap_or(names.len())])?, up) {
                (Some(_), _) if symlinks == MAX_SYMLINKS => {
                    return Err(rustix::io::Errno::LOOP.into());
                }
                (Some((at, target)), _) => {
                    symlinks += 1;
                    names.splice(
                        if target.is_absolute() { 0 } else { at }..=at,
                        self::names(&target),
                    );
                }
                (None, Some(up)) => _ = names.drain(up.saturating_sub(1)..=up),
                (None, None) => return Ok(std::iter::once("/".into()).chain(names).collect()),
            }
        }
    }

    fn read(&self, path: &Path) -> io::Result<Option<Vec<u8>>> {
        if_there(self.call("read_file", &[Followed(path)]))
    }

    fn digest(&self, path: &Path) -> io::Result<Digest> {
        let answer = self.call("digest", &[Followed(path)])?;
        Ok(Digest::from_hex(&String::from_utf8_lossy(answer.get(..64).unwrap_or_default()))?)
    }

    fn read_link(&self, path: &Path) -> io::Result<Option<PathBuf>> {
        Ok(if_there(self.call("read_link", &[Entry(path)]))?.as_deref().and_then(link_target))
    }

    fn list(&self, directory: &Path) -> io::Result<Vec<(OsString, Kind)>> {
        let entry = |record: &[u8]| {
            let kind = match record.first()? {
                b'f' => Kind::File,
                b'd' => Kind::Directory,
                b'l' => Kind::Symlink,
                _ => Kind::Other,
            };
            Some((OsStr::from_bytes(record.rsplit(|&byte| byte == b'/').next()?).into(), kind))
        };
        let answer = if_there(self.call("list", &[Followed(directory)]))?.unwrap_or_default();
        Ok(answer.split(|&byte| byte == 0).filter_map(entry).collect())
    }

    fn mount_points(&self) -> io::Result<Vec<PathBuf>> {
        Ok(parse_mountinfo(&self.call("exec cat /proc/self/mountinfo", &[])?, &self.root))
    }

    fn create_file(&self, path: &Path, content: &[u8], mode: u32) -> io::Result<()> {
        self.change("create_file", &[Entry(path), Text(&octal(mode))], content)
    }

    fn create_directory(&self, path: &Path, mode: u32) -> io::Result<()> {
        self.change("create_directory", &[Entry(path), Text(&octal(mode))], &[])
    }

    fn create_symlink(&self, path: &Path, target: &Path) -> io::Result<()> {
        self.change("create_symlink", &[Entry(path), Text(target.as_os_str().as_bytes())], &[])
    }

    fn copy(&self, from: &Path, to: &Path) -> io::Result<()> {
        self.change("copy", &[Entry(from), Entry(to)], &[])
    }

    fn copy_content(&self, from: &Path, to: &Path, mode: u32) -> io::Result<()> {
        self.change(
            "copy_content",
            &[Entry(&self.resolve(from)?), Entry(to), Text(&octal(mode))],
            &[],
        )
    }

    fn overwrite(&self, path: &Path, content: &[u8]) -> io::Result<()> {
        self.change("overwrite", &[Entry(path)], content)
    }

    fn truncate(&self, path: &Path, size: u64) -> io::Result<()> {
        self.change("resize", &[Entry(path), Text(size.to_string().as_bytes())], &[])
    }

    fn set_permissions(&self, path: &Path, mode: u32, owner: Option<(u32, u32)>) -> io::Result<()> {
        let (mode, owner) = (octal(mode), owner.map(|(uid, gid)| format!("{uid}:{gid}")));
        let mut words = vec![Entry(path), Text(&mode)];
        words.extend(owner.as_ref().map(|owner| Text(owner.as_bytes())));
        self.change("set_permissions", &words, &[])
    }

    fn rename(&self, from: &Path, to: &Path) -> io::Result<()> {
        self.change("exec mv -fT", &[Entry(from), Entry(to)], &[])
    }

    fn remove(&self, path: &Path) -> io::Result<()> {
        self.change("remove", &[Entry(path)], &[])
    }

    fn remove_tree(&self, directory: &Path) -> io::Result<()> {
        // `find -xdev` would enter a bind mount of the same file system.
        let parent = self.resolve(directory.parent().unwrap_or(directory))?;
        let top = parent.join(directory.file_name().unwrap_or_default());
        if let Some(mount) = self.mount_points()?.iter().find(|it| it.starts_with(&top)) {
            return Err(io::Error::other(format!("{} is a mount point", mount.display())));
        }
        let mut waiting = vec![top];
        while let Some(directory) = waiting.last() {
            match self.change("remove_tree", &[Entry(directory)], &[]) {
                Ok(()) => _ = waiting.pop(),
                // BusyBox's find stops at PATH_MAX, so it starts again further down.
                Err(error) if error.kind() == ErrorKind::InvalidFilename => {
                    let below =
                        self.list(directory)?.into_iter().find(|it| it.1 == Kind::Directory);
                    waiting.push(directory.join(below.ok_or(error)?.0));
                }
                Err(error) => return Err(error),
            }
        }
        Ok(())
    }

    fn sync(&self, path: &Path) -> io::Result<()> {
        match self.change("exec sync", &[Followed(path)], &[]) {
            // Its file system has nothing to sync.
            Err(error) if error.kind() == ErrorKind::InvalidInput => Ok(()),
            synced => synced,
        }
    }

    fn sync_all(&self, directory: &Path) -> io::Result<()> {
        self.change("sync_all", &[Followed(directory)], &[])
    }

    /// In a process of its own, which lets go if we fall silent.
    fn try_lock(&self, path: &Path) -> io::Result<Option<Lock>> {
        let (caller, path) = (&self.session.caller, self.on_host(path, true)?);
        let lock =
            caller.wait(caller.host.try_lock(path.to_str().ok_or(ErrorKind::InvalidFilename)?))?;
        Ok(lock.map(|lock| Box::new(lock) as Lock))
    }
}

/// Adds a blank and one word, with no line break in it.
fn push_quoted(line: &mut Vec<u8>, word: &[u8]) -> io::Result<()> {
    line.extend(b" '");
    for &byte in word {
        match byte {
            0 => return Err(ErrorKind::InvalidFilename.into()),
            b'\'' => line.extend(br"'\''"),
            b'\n' => line.extend(br#"'"$newline"'"#),
            _ => line.push(byte),
        }
    }
    line.push(b'\'');
    Ok(())
}

/// With five digits, chmod clears a directory's set-group-ID bit too.
fn octal(mode: u32) -> Vec<u8> {
    format!("{mode:05o}").into_bytes()
}

fn names(path: &Path) -> Vec<OsString> {
    let is_step = |part: &Component| matches!(part, Component::Normal(_) | Component::ParentDir);
    path.components().filter(is_step).map(|part| part.as_os_str().into()).collect()
}

fn link_target(printed: &[u8]) -> Option<PathBuf> {
    printed.strip_suffix(b"\n").map(|target| OsString::from_vec(target.into()).into())
}

fn if_there<T>(result: io::Result<T>) -> io::Result<Option<T>> {
    match result {
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(None),
        result => result.map(Some),
    }
}

fn garbled() -> io::Error {
    io::Error::new(ErrorKind::InvalidData, "the answer of the host's shell is garbled")
}
