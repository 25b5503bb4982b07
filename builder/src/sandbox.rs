//! Confining a command in namespaces of its own, with no root needed.
//!
//! A process with threads cannot enter a user namespace, so the program starts itself again
//! as `confine FILE`. That process makes the namespaces and starts itself once more as their
//! first process, which builds the mounts, gives up its powers and becomes the command.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::os::unix::ffi::OsStringExt;
use std::os::unix::fs::symlink;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::Duration;
use std::{env, fs, io};

use rustix::mount::{self, MountFlags, MountPropagationFlags, UnmountFlags};
use rustix::process::{self, Signal};
use rustix::thread::{self, CapabilitySet, UnshareFlags};
use sealift_image::{Context, Error, Result, oci};
use serde::{Deserialize, Serialize};

use crate::program;

const SELF: &str = "/proc/self/exe";
const INSIDE: &str = "SEALIFT_CONFINED";
const DEADLINE: Duration = Duration::from_secs(6 * 3600);

/// A command and all that it may see. Mounts are a path outside and a path inside.
#[derive(Debug, Default, Serialize, Deserialize)]
pub(crate) struct Sandbox {
    pub(crate) command: Vec<String>,
    pub(crate) env: BTreeMap<String, String>,
    pub(crate) folder: PathBuf,
    pub(crate) network: bool,
    /// Whether its output is the caller's to read, and no part of its log.
    pub(crate) keeps_output: bool,
    pub(crate) root: PathBuf,
    pub(crate) root_is_writable: bool,
    pub(crate) writable: Vec<(PathBuf, PathBuf)>,
    pub(crate) read_only: Vec<(PathBuf, PathBuf)>,
    pub(crate) devices: PathBuf,
    pub(crate) processes: PathBuf,
}

pub(crate) fn run(sandbox: &Sandbox, scratch: &Path) -> Result<()> {
    output(sandbox, scratch, DEADLINE).map(drop)
}

/// What the command prints.
pub(crate) fn output(sandbox: &Sandbox, scratch: &Path, deadline: Duration) -> Result<String> {
    // In a file, since the command and its variables may hold secrets.
    let file = scratch.join("sandbox.json");
    fs::write(&file, oci::to_bytes(sandbox)?)?;
    let ran = program::output(Command::new(SELF).arg("confine").arg(file), deadline);
    ran.map_err(|error| {
        let failure = Error::failed(error.message().replace(SELF, "RUN"));
        failure.with_output(error.output().unwrap_or_default())
    })
}

/// The program must call this, before it starts any thread, when its arguments are
/// `confine FILE`, and exit with the status that it gives.
pub fn confine(file: &Path) -> Result<i32> {
    let sandbox: Sandbox = oci::parse(&fs::read(file)?, file.display())?;
    process::set_parent_process_death_signal(Some(Signal::KILL)).map_err(io::Error::from)?;
    if env::var_os(INSIDE).is_some() {
        build_mounts(&sandbox).context("cannot make the mounts that confine RUN")?;
        give_up_powers().context("cannot confine RUN")?;
        let mut command = Command::new(&sandbox.command[0]);
        command.args(&sandbox.command[1..]).env_clear().envs(&sandbox.env);
        if !sandbox.keeps_output {
            command.stdout(io::stderr());
        }
        let error = command.current_dir(&sandbox.folder).exec();
        return Err(Error::from(error).context(format!("cannot start {}", sandbox.command[0])));
    }
    make_namespaces(sandbox.network)
        .context("cannot make the namespaces that confine RUN")
        .map_err(|error| {
            error.with_help(
                "build as root, or allow user namespaces; in a container, it must be privileged",
            )
        })?;
    let status = Command::new(SELF).arg("confine").arg(file).env(INSIDE, "1").status()?;
    Ok(status.code().unwrap_or(137))
}

fn make_namespaces(network: bool) -> io::Result<()> {
    let (user, group) = (process::geteuid().as_raw(), process::getegid().as_raw());
    let mut flags = UnshareFlags::NEWUSER | UnshareFlags::NEWNS | UnshareFlags::NEWPID;
    flags |= UnshareFlags::NEWIPC | UnshareFlags::NEWUTS;
    flags.set(UnshareFlags::NEWNET, !network);
    // SAFETY: only `FILES` can invalidate descriptors that other threads hold, and it is not set.
    #[allow(unsafe_code)]
    unsafe { thread::unshare_unsafe(flags) }?;
    fs::write("/proc/self/setgroups", "deny")?;
    fs::write("/proc/self/uid_map", format!("0 {user} 1"))?;
    fs::write("/proc/self/gid_map", format!("0 {group} 1"))?;
    Ok(rustix::system::sethostname(b"sealift")?)
}

fn build_mounts(sandbox: &Sandbox) -> io::Result<()> {
    process::umask(0o022.into());
    mount::mount_change("/", MountPropagationFlags::PRIVATE | MountPropagationFlags::REC)?;
    let root = sandbox.root.canonicalize()?;
    mount::mount_bind(&root, &root)?;
    let inside = |path: &Path| root.join(path.strip_prefix("/").unwrap_or(path));
    let bind = |from: &Path, to: PathBuf| -> io::Result<()> {
        if from.is_dir() {
            fs::create_dir_all(&to)?;
        } else if !to.exists() {
            fs::create_dir_all(to.parent().unwrap_or(&root))?;
            fs::write(&to, "")?;
        }
        Ok(mount::mount_bind_recursive(from, to)?)
    };
    for (from, to) in sandbox.writable.iter().chain(&sandbox.read_only) {
        bind(from, inside(to))?;
    }

    let (devices, processes) = (inside(&sandbox.devices), inside(&sandbox.processes));
    [&devices, &processes].into_iter().try_for_each(fs::create_dir_all)?;
    mount::mount("tmpfs", &devices, "tmpfs", MountFlags::NOSUID, c"mode=755")?;
    for name in ["null", "zero", "full", "random", "urandom"] {
        bind(&Path::new("/dev").join(name), devices.join(name))?;
    }
    for (name, target) in [("fd", ""), ("stdin", "/0"), ("stdout", "/1"), ("stderr", "/2")] {
        symlink(format!("/proc/self/fd{target}"), devices.join(name))?;
    }
    let flags = MountFlags::RDONLY | MountFlags::NOSUID | MountFlags::NODEV | MountFlags::NOEXEC;
    match mount::mount("proc", &processes, "proc", flags, None) {
        // A container that masks parts of its /proc allows no other. Most commands need none.
        Ok(()) | Err(rustix::io::Errno::PERM) => {}
        Err(error) => return Err(error.into()),
    }

    let mut writable: Vec<PathBuf> = sandbox.writable.iter().map(|(_, to)| inside(to)).collect();
    writable.extend(sandbox.root_is_writable.then(|| root.clone()));
    for (point, flags) in mounts()? {
        if point.starts_with(&root) && !writable.contains(&point) {
            mount::mount_remount(point, MountFlags::BIND | MountFlags::RDONLY | flags, "")?;
        }
    }
    env::set_current_dir(&root)?;
    process::pivot_root(".", ".")?;
    mount::unmount(".", UnmountFlags::DETACH)?;
    env::set_current_dir("/")
}

/// Each mount point, with the flags that a user namespace must not drop.
fn mounts() -> io::Result<Vec<(PathBuf, MountFlags)>> {
    let table = fs::read("/proc/self/mountinfo")?;
    let entry = |line: &[u8]| {
        let mut fields = line.split(|&b| b == b' ').skip(4);
        let (point, options) = (fields.next()?, String::from_utf8_lossy(fields.next()?));
        let mut parts = point.split(|&b| b == b'\\');
        let mut path = parts.next()?.to_vec();
        for part in parts {
            path.push(u8::from_str_radix(str::from_utf8(part.get(..3)?).ok()?, 8).ok()?);
            path.extend(&part[3..]);
        }
        let kept = [
            ("nosuid", MountFlags::NOSUID),
            ("nodev", MountFlags::NODEV),
            ("noexec", MountFlags::NOEXEC),
        ];
        let flags =
            kept.into_iter().filter(|(name, _)| options.contains(name)).map(|(_, flag)| flag);
        Some((OsString::from_vec(path).into(), flags.collect()))
    };
    let lines = table.split(|&b| b == b'\n').filter(|line| !line.is_empty());
    lines
        .map(|line| entry(line).ok_or_else(|| io::Error::other("cannot read the mount table")))
        .collect()
}

/// Keeps root's powers over files, and none over mounts. The terminal is out of reach too.
fn give_up_powers() -> io::Result<()> {
    process::setsid()?;
    let kept = CapabilitySet::CHOWN
        | CapabilitySet::DAC_OVERRIDE
        | CapabilitySet::FOWNER
        | CapabilitySet::FSETID;
    for power in
        (0..64).map(|bit| CapabilitySet::from_bits_retain(1 << bit)).filter(|p| !kept.contains(*p))
    {
        match thread::remove_capability_from_bounding_set(power) {
            // The kernel knows no more than those before.
            Err(rustix::io::Errno::INVAL) => break,
            result => result?,
        }
    }
    Ok(thread::set_no_new_privs(true)?)
}
