//! SELinux labels for the cluster's programs and data.
//!
//! They are file contexts in a policy module, so a relabel keeps them. The types are those of the
//! host's own policy for containers, which has them only for the usual paths.

use std::path::Path;
use std::time::Duration;

use sealift_image::{Error, Result};
use sealift_transfer::Command;
use sealift_transfer::agent::Machine;
use serde::{Deserialize, Serialize};

use super::path_list::DIRECTORIES;
use crate::spec::cluster::Folders;
use crate::state::paths::{CNI_PLUGINS, Paths};

/// The module as it was last installed. semodule names it after the file.
const MODULE: &str = "/etc/sealift/sealift.cil";
/// The same while it is being installed.
const NEW_MODULE: &str = "/etc/sealift/selinux/sealift.cil";
/// semodule compiles the whole policy.
pub(super) const TIMEOUT: Duration = Duration::from_secs(900);

/// Regular expressions below the directory of releases, and the types for them, of which the
/// policy's first is taken: container-selinux's, then the reference policy's.
const PROGRAMS: [(&str, &[&str]); 3] = [
    ("(containerd|containerd-shim-runc-v2|rke2)", &["container_runtime_exec_t", "dockerd_exec_t"]),
    ("runc", &["container_runtime_exec_t", "container_engine_exec_t"]),
    ("kubelet", &["kubelet_exec_t"]),
];

#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Label {
    pub(crate) paths: Paths,
    pub(crate) folders: Folders,
    /// Those that a Node writes in. What is made in them later takes its label from them.
    pub(crate) directories: Vec<String>,
    pub(crate) confines_containers: bool,
}

impl Label {
    pub(super) fn run(&self, machine: &Machine) -> Result<()> {
        let disk = &machine.disk;
        if self.confines_containers && !is_valid(machine, "system_r:container_t")? {
            return Err(Error::failed("its SELinux policy has no types for containers")
                .with_help("install container-selinux, or bundle it with PACKAGES"));
        }
        let module = self.module(machine)?;
        if disk.read_text(MODULE)? != module || !is_installed(machine)? {
            disk.write(NEW_MODULE, module.as_bytes(), 0o644)?;
            // The reference policy lets semodule map no other file in /etc.
            machine.run(Command::new("chcon").args(["-t", "semanage_store_t", NEW_MODULE]))?;
            machine.run(Command::new("semodule").args(["-i", NEW_MODULE]).timeout(TIMEOUT))?;
            // semodule does not sync its store.
            machine.run(Command::new("sync").timeout(TIMEOUT))?;
            disk.write(MODULE, module.as_bytes(), 0o644)?;
        }

        let (root, [containerd, kubelet, etcd]) = (&self.paths.root, self.folders.or_usual());
        let is_node = !self.directories.is_empty();
        let own = [format!("{root}/bin"), CNI_PLUGINS.into(), "/etc/containerd".into()];
        let directories = self.directories.iter().chain(own.iter().filter(|_| is_node));
        let (mut tops, mut trees) = (Vec::new(), Vec::new());
        for directory in directories.filter(|it| !it.starts_with("/run/")) {
            let missing = disk.missing_directories(directory)?;
            DIRECTORIES.add(disk, missing.clone())?;
            disk.create_directories(
                Path::new(directory).parent().unwrap_or(Path::new("/")),
                0o755,
            )?;
            let is_private = [containerd, kubelet, etcd].contains(&directory.as_str());
            disk.create_directories(directory, if is_private { 0o700 } else { 0o755 })?;
            tops.extend(missing);
            // Below the others lie pods' volumes, with labels of their own.
            let is_whole =
                own.contains(directory) || directory.starts_with("/etc/") || directory == etcd;
            if is_whole { &mut trees } else { &mut tops }.push(disk.resolve(directory)?);
        }
        let root = disk.resolve(root)?;
        trees.extend(["releases", "slots"].map(|name| root.join(name)));
        tops.push(root.join("rootfs"));
        // What is mounted below is the user's.
        let mut recursive = vec!["-iR".to_owned()];
        for mount in disk.mount_points()? {
            if trees.iter().any(|tree| mount.starts_with(tree) && mount != *tree) {
                recursive.extend(["-e".into(), mount.to_string_lossy().into()]);
            }
        }
        for (flags, paths) in [(vec!["-i".into()], tops), (recursive, trees)] {
            let paths = paths.iter().map(|it| it.to_string_lossy());
            machine.run(Command::new("restorecon").args(flags).args(paths).timeout(TIMEOUT))?;
        }
        Ok(())
    }

    fn module(&self, machine: &Machine) -> Result<String> {
        let pattern = |path: &str| Ok::<_, Error>(escaped(&machine.disk.resolve(path)?));
        let root = pattern(&self.paths.root)?;
        let mut contexts: Vec<(String, &[&str])> =
            vec![(format!("{root}/(bin|releases|slots|rootfs)(/.*)?"), &["bin_t"])];
        contexts.extend(
            PROGRAMS
                .map(|(name, types)| (format!("{root}/releases/[^/]+/[^/]+/bin/{name}"), types)),
        );
        let usual = Folders::default();
        let below: [&[(&str, &[&str])]; 2] = [
            &[
                ("", &["container_var_lib_t"]),
                ("/[^/]+/(snapshots|sandboxes)", &["container_ro_file_t"]),
            ],
            &[("", &["container_var_lib_t"]), ("/pods", &["container_file_t"])],
        ];
        for ((folder, usual), below) in
            self.folders.or_usual().into_iter().zip(usual.or_usual()).zip(below)
        {
            let folder = pattern(folder)?;
            // The policy has the usual ones, and a second context for a path is an error.
            let below = below.iter().filter(|_| folder != usual);
            contexts.extend(below.map(|(part, types)| (format!("{folder}{part}(/.*)?"), *types)));
        }
        let mut module = String::from(include_str!("sealift.cil"));
        for (pattern, types) in contexts {
            for name in types {
                if is_valid(machine, &format!("object_r:{name}"))? {
                    module += &format!(
                        "(filecon \"{pattern}\" any (system_u object_r {name} ((s0) (s0))))\n"
                    );
                    break;
                }
            }
        }
        Ok(module)
    }
}

fn escaped(path: &Path) -> String {
    let escape = |c: char| match c {
        '/' | '-' | '_' => c.to_string(),
        _ if c.is_ascii_alphanumeric() => c.to_string(),
        _ if c.is_ascii() => format!("\\x{:02x}", u32::from(c)),
        _ => c.to_string().bytes().map(|byte| format!("\\x{byte:02x}")).collect(),
    };
    path.to_string_lossy().chars().map(escape).collect()
}

/// The kernel takes only a context that its policy has.
fn is_valid(machine: &Machine, role_and_type: &str) -> Result<bool> {
    let ask = Command::new("tee").arg("/sys/fs/selinux/context").named("asking SELinux for a type");
    Ok(machine.try_run(ask.stdin(format!("system_u:{role_and_type}:s0")))?.status == 0)
}

fn is_installed(machine: &Machine) -> Result<bool> {
    let listed = machine.try_run(Command::new("semodule").arg("-l"))?.text();
    Ok(listed.lines().any(|line| line.split_whitespace().next() == Some("sealift")))
}

pub(super) fn remove_module(machine: &Machine) -> Result<()> {
    if machine.disk.exists(NEW_MODULE)? && is_installed(machine)? {
        machine.run(Command::new("semodule").args(["-r", "sealift"]).timeout(TIMEOUT))?;
    }
    Ok(())
}
