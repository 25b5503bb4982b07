//! The backup of a host's configuration that an upgrade makes first, and that a rollback of that
//! host restores. It is `files/`, with each file under its whole path, `start` and `targets`.

use std::path::PathBuf;

use sealift_disk::Kind;
use sealift_image::{Error, Result};
use serde::{Deserialize, Serialize};

use super::managed_files::ManagedFiles;
use super::node::LocalNode;
use super::path_list::{OWNED, files_below, format_paths, inside, outside, parse_paths};
use super::systemd::unit_of;
use super::workload::{EARLIER, MARKERS, PlacedWorkload, path_in_marker};
use crate::host::profile::Installer;
use crate::state::components::ComponentDigests;
use crate::state::paths::{JOINED, RESTART, STATE, is_symlink_path};

/// The files of kubeadm's that an upgrade may change. RKE2 writes its own anew when it starts.
const KUBEADM_FILES: [&str; 7] = [
    "/etc/kubernetes/manifests/etcd.yaml",
    "/etc/kubernetes/manifests/kube-apiserver.yaml",
    "/etc/kubernetes/manifests/kube-controller-manager.yaml",
    "/etc/kubernetes/manifests/kube-scheduler.yaml",
    "/var/lib/kubelet/config.yaml",
    "/var/lib/kubelet/instance-config.yaml",
    KUBELET_FLAGS,
];
const KUBELET_FLAGS: &str = "/var/lib/kubelet/kubeadm-flags.env";

/// Put back only if the backup has them, which one by sealift 0.1.0 does not.
const SERVING_CERTIFICATES: [&str; 3] = [
    "/etc/kubernetes/pki/apiserver",
    "/etc/kubernetes/pki/etcd/server",
    "/etc/kubernetes/pki/etcd/peer",
];

fn serving_certificates(node: &LocalNode) -> impl Iterator<Item = PathBuf> {
    let is_kubeadm = node.profile.installer == Installer::Kubeadm;
    let files =
        SERVING_CERTIFICATES.into_iter().flat_map(|it| [format!("{it}.key"), format!("{it}.crt")]);
    files.filter(move |_| is_kubeadm).map(PathBuf::from)
}

fn distribution_files(node: &LocalNode) -> impl Iterator<Item = PathBuf> {
    let is_kubeadm = node.profile.installer == Installer::Kubeadm;
    KUBEADM_FILES.into_iter().filter(move |_| is_kubeadm).map(PathBuf::from)
}

#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct BeginUpgrade {
    /// Where it begins. An interrupted one has saved the true start already.
    pub(crate) start: String,
    /// The components that the host is about to take.
    pub(crate) target: String,
    /// Flags that the new kubelet refuses, and that a reboot in mid-upgrade would pass to it.
    pub(crate) obsolete_flags: Vec<String>,
}

impl BeginUpgrade {
    pub(super) fn run(&self, node: &LocalNode) -> Result<()> {
        let (disk, targets) = (node.disk, format!("{}/targets", node.paths.undo()));
        if disk.exists(node.paths.undo())? {
            let mut earlier = disk.read_text(&targets)?;
            if earlier.is_empty() {
                earlier = format!("{}\n", ComponentDigests::unknown());
            }
            if earlier.lines().all(|line| line != self.target) {
                earlier += &format!("{}\n", self.target);
            }
            disk.write(targets, earlier.as_bytes(), 0o600)?;
        } else {
            back_up(node, self)?;
        }
        let had = disk.read_text(KUBELET_FLAGS)?;
        let flags =
            self.obsolete_flags.iter().fold(had.clone(), |flags, name| without_flag(&flags, name));
        if flags != had {
            disk.write(KUBELET_FLAGS, flags.as_bytes(), 0o644)?;
        }
        Ok(())
    }
}

/// `flags` is a line like `KUBELET_KUBEADM_ARGS="--a=1 --b=2"`.
fn without_flag(flags: &str, name: &str) -> String {
    let Some((before, rest)) = flags.split_once(&format!("--{name}=")) else { return flags.into() };
    format!(
        "{before}{}",
        rest.trim_start_matches(|c| !matches!(c, ' ' | '"' | '\n')).trim_start_matches(' ')
    )
}

fn back_up(node: &LocalNode, BeginUpgrade { start, target, .. }: &BeginUpgrade) -> Result<()> {
    let (disk, undo) = (node.disk, node.paths.undo());
    let (new, managed) = (format!("{undo}.new"), ManagedFiles::load(node.machine, node.paths)?);
    disk.remove(&new)?;
    disk.create_directories(&new, 0o700)?;
    let files = format!("{new}/files");
    let owned = managed.all().iter().filter(|path| !is_symlink_path(path)).cloned();
    let workloads = PlacedWorkload::all(disk)?.into_iter();
    let workloads = workloads.flat_map(|it| it.path.into_iter().chain([it.marker]));
    let others = distribution_files(node).chain(serving_certificates(node)).chain([JOINED.into()]);
    for path in owned.chain(workloads).chain(others) {
        if disk.kind(&path)? == Some(Kind::File) {
            disk.copy(&path, inside(&files, &path))?;
        }
    }
    disk.write(inside(&files, OWNED.0.as_ref()), &format_paths(managed.all()), 0o644)?;
    disk.write(format!("{new}/start"), format!("{start}\n").as_bytes(), 0o600)?;
    disk.write(format!("{new}/targets"), format!("{target}\n").as_bytes(), 0o600)?;
    disk.rename(new, undo)
}

/// Whether the upgrade may have started another container runtime than the host had.
pub(super) fn may_have_other_runtime(node: &LocalNode) -> Result<bool> {
    let runtime = |line: &str| {
        ComponentDigests::from_words(&Vec::from_iter(line.split_whitespace())).map(|it| it.runtime)
    };
    let had = runtime(&node.disk.read_text(JOINED)?);
    let targets = node.disk.read_text(format!("{}/targets", node.paths.undo()))?;
    Ok(had.is_none() || targets.is_empty() || targets.lines().any(|line| runtime(line) != had))
}

/// Gives the files that differed.
pub(super) fn restore_files(node: &LocalNode) -> Result<Vec<PathBuf>> {
    let (disk, files) = (node.disk, format!("{}/files", node.paths.undo()));
    let saved: Vec<PathBuf> =
        files_below(disk, &[&files])?.iter().map(|it| outside(&files, it)).collect();
    let Some(list) = disk.read(inside(&files, OWNED.0.as_ref()))? else {
        return Err(Error::damaged(format!("the backup in {files} is damaged"))
            .with_help("`sealift apply` finishes the upgrade instead"));
    };
    let mut owned: Vec<PathBuf> = parse_paths(&list).flatten().collect();
    owned.retain(|path| saved.contains(path) && !is_symlink_path(path));

    // What the upgrade has added goes.
    let mut managed = ManagedFiles::load(node.machine, node.paths)?;
    for path in managed.all().to_vec() {
        if !saved.contains(&path) && !is_symlink_path(&path) {
            managed.release(&path)?;
        }
    }
    for workload in PlacedWorkload::all(disk)? {
        if !saved.contains(&workload.marker)
            || workload.path.as_ref().is_some_and(|it| !saved.contains(it))
        {
            workload.remove(node.machine)?;
        }
    }
    for path in distribution_files(node).filter(|path| !saved.contains(path)) {
        if disk.kind(&path)? == Some(Kind::File) {
            disk.remove(path)?;
        }
    }

    managed.drop_spent_copies()?;

    // A file that the upgrade gave back to the user is set aside once more.
    managed.own(&owned)?;
    let mut wanted = owned;
    for marker in saved.iter().filter(|path| path.starts_with(MARKERS)) {
        wanted.push(marker.clone());
        wanted.extend(path_in_marker(&disk.read_text(inside(&files, marker))?));
    }
    wanted.extend(serving_certificates(node));
    let mut changed = Vec::new();
    for path in wanted.into_iter().chain(distribution_files(node)).filter(|it| saved.contains(it)) {
        // The copy's SELinux label may be that of the backup's directory, and so is not taken.
        let copy = inside(&files, &path);
        let mode = disk.stat(&copy)?.map_or(0o600, |stat| stat.mode);
        if !disk.holds_copy(&path, &copy, mode)? {
            changed.push(path.clone());
        }
        disk.write_copy(&path, &copy, mode)?;
    }
    // An upgrade that was cut short at its very end has marked the new components already.
    if saved.contains(&JOINED.into()) {
        disk.write_copy(JOINED.as_ref(), &inside(&files, JOINED.as_ref()), 0o644)?;
    }
    disk.remove(RESTART)?;
    disk.empty(EARLIER, &[])?;
    node.systemd.reload().map(|()| changed)
}

/// The image's services, on the files that were restored.
pub(super) fn restart_workloads(node: &LocalNode) -> Result<()> {
    let workloads = PlacedWorkload::all(node.disk)?;
    let units: Vec<&str> = workloads.iter().filter_map(|it| unit_of(it.path.as_ref()?)).collect();
    node.systemd.enable(&units)?;
    units.iter().try_for_each(|unit| node.systemd.start("restart", unit))
}

/// Notes the `components` that the host now runs, if they are new, and drops the backup.
pub(super) fn finish(node: &LocalNode, components: Option<&str>) -> Result<()> {
    let (disk, undo) = (node.disk, node.paths.undo());
    if let Some(components) = components {
        node.mark_joined(components, &[STATE, "/var/lib/kubelet"])?;
    }
    // A backup that has its name is whole.
    let discarded = format!("{undo}.new");
    if disk.exists(&undo)? {
        disk.remove(&discarded)?;
        disk.rename(undo, &discarded)?;
    }
    disk.remove(discarded).map(drop)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_obsolete_flag_goes_wherever_it_stands() {
        for (had, left) in [
            ("--a=1 --old=x:3 --b=2", "--a=1 --b=2"),
            ("--a=1 --old=x", "--a=1 "),
            ("--older=x", "--older=x"),
        ] {
            assert_eq!(
                without_flag(&format!("ARGS=\"{had}\"\n"), "old"),
                format!("ARGS=\"{left}\"\n")
            );
        }
    }
}
