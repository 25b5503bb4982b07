//! Taking a host out of a cluster. Its receipt is enough, as all else may be lost.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use sealift_disk::Kind;
use sealift_image::Result;
use sealift_transfer::agent::Machine;

use super::aliases::set_aliases;
use super::cleanup::{CLEARED, Reset};
use super::hook::{HOOK_SYMLINKS, remove_symlinks_into};
use super::kubeadm::reset::reset_kubeadm;
use super::managed_files::{ManagedFiles, name_mounts};
use super::node::NodeSettings;
use super::path_list::{DIRECTORIES, FOUND};
use super::rke2::reset::reset_rke2;
use super::systemd::Systemd;
use super::workload::PlacedWorkload;
use super::{cluster_directory, firewall, selinux};
use crate::host::profile::{Installer, Profile};
use crate::state::paths::{DEFAULT_DATA_ROOT, RECEIPT, STATE};
use crate::state::receipt::Receipt;

const STOPPED: &str = "/etc/sealift/stopped";
const WIPING: &str = "/etc/sealift/wiping";

pub(super) fn reset_host(machine: &Machine, receipt: &Receipt, depth: Reset) -> Result<()> {
    let Some(name) = &receipt.distribution else { return Ok(()) };
    let profile = Profile { installer: name.parse()?, paths: receipt.paths() };
    let node = NodeSettings { profile, role: receipt.role, name: String::new() };
    match node.profile.installer {
        Installer::Kubeadm => reset_kubeadm(&node.on(machine), &receipt.folders, depth),
        Installer::Rke2 => reset_rke2(&node.on(machine), depth),
    }
}

/// The first half of a wipe, where hooks are to run before the files go.
pub(super) fn stop_host(machine: &Machine, receipt: &Receipt) -> Result<()> {
    machine.disk.write(STOPPED, b"", 0o644)?;
    reset_host(machine, receipt, Reset::All)
}

/// The receipt goes last, so that an interrupted wipe can be finished.
pub(super) fn wipe_host(machine: &Machine, receipt: &Receipt) -> Result<()> {
    let disk = &machine.disk;
    let is_last =
        |(path, _): &(PathBuf, Kind)| [WIPING, RECEIPT].iter().any(|it| path == Path::new(it));
    if disk.list(STATE)?.iter().all(is_last) {
        // All was gone, but the agent has come back to finish.
        let root = disk.resolve(receipt.paths().root)?;
        if disk.exists(root.join("programs"))? {
            sealift_transfer::agent::remove_releases(machine, &root)?;
            disk.remove_if_empty(root)?;
        }
    } else {
        remove_all_but_receipt(machine, receipt)?;
    }
    // `stage` may have made it, and noted nothing.
    if &*receipt.data_root == DEFAULT_DATA_ROOT {
        disk.remove_if_empty(DEFAULT_DATA_ROOT)?;
    }
    disk.remove(WIPING)?;
    disk.remove(RECEIPT)?;
    disk.remove_if_empty(STATE).map(drop)
}

fn remove_all_but_receipt(machine: &Machine, receipt: &Receipt) -> Result<()> {
    let (disk, paths) = (&machine.disk, receipt.paths());
    disk.write(WIPING, b"", 0o644)?;
    reset_host(machine, receipt, Reset::All)?;
    disk.write(CLEARED, b"", 0o644)?;

    PlacedWorkload::all(disk)?.iter().try_for_each(|workload| workload.remove(machine))?;
    remove_symlinks_into(disk, paths.root.as_ref(), HOOK_SYMLINKS.read(disk)?)?;
    let managed = ManagedFiles::load(machine, &paths)?;
    // Before the files that are put back, to make room for them.
    cluster_directory::clear(machine, &paths)?;
    managed.release_all()?;
    set_aliases(disk, &[])?;
    Systemd(machine).reload()?;
    firewall::remove_rules(machine)?;
    selinux::remove_module(machine)?;

    // They go unless someone has put something else in them.
    for directory in BTreeSet::from_iter(DIRECTORIES.read(disk)?).iter().rev() {
        disk.remove_if_empty(directory)?;
    }

    let last = [WIPING, CLEARED, RECEIPT, FOUND.0].map(|path| disk.resolve_parent(path));
    name_mounts(machine, disk.empty(STATE, &last.into_iter().collect::<Result<Vec<_>>>()?)?);
    disk.remove(CLEARED)?;
    // Last, as a second try would need it to spare the user's files.
    disk.remove(FOUND.0).map(drop)
}
