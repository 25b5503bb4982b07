//! Where things lie on a host.

use std::path::Path;

use serde::{Deserialize, Serialize};

use crate::spec::names::Name;

pub(crate) const DEFAULT_DATA_ROOT: &str = "/var/lib/sealift";
/// The slot of the image that a cluster is made from. Application images have one each.
pub(crate) const BASE_SLOT: &str = "base";

/// Starts the name of the snapshot that an upgrade takes.
pub(crate) const BEFORE_UPGRADE: &str = "before-upgrade";

/// What a host knows of its cluster. The place is fixed, so that it can be found by
/// someone who knows nothing.
pub(crate) const RECORD: &str = "/etc/sealift/record.json";
pub(crate) const LOCK: &str = "/run/sealift.lock";

/// A cluster's folder: `<dataRoot>/<cluster>`.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub(crate) struct Paths {
    pub(crate) root: String,
}

impl Paths {
    pub(crate) fn new(data_root: &str, cluster: &Name) -> Self {
        Self { root: format!("{data_root}/{cluster}") }
    }

    pub(crate) fn rootfs(&self) -> String {
        format!("{}/rootfs", self.root)
    }

    /// The current release of an image.
    pub(crate) fn release(&self, slot: &str) -> String {
        if slot == BASE_SLOT {
            self.rootfs()
        } else {
            format!("{}/slots/{slot}/current", self.root)
        }
    }

    pub(crate) fn program(&self, name: &str) -> String {
        format!("{}/bin/{name}", self.rootfs())
    }

    /// The copy of sealift that the host's services run.
    pub(crate) fn sealift(&self) -> String {
        format!("{}/bin/sealift", self.root)
    }

    /// Where a host keeps its way back while it moves to another release.
    pub(crate) fn undo(&self) -> String {
        format!("{}/state/undo", self.root)
    }

    /// The addresses of the control-plane hosts.
    pub(crate) fn masters(&self) -> String {
        format!("{}/state/masters", self.root)
    }

    /// Where the package manager works.
    pub(crate) fn package_cache(&self) -> String {
        format!("{}/installing-packages", self.root)
    }

    /// The start of the names of a hook's log and working folder.
    pub(crate) fn hook(&self, id: &str) -> String {
        format!("{}/state/hooks/{id}", self.root)
    }

    /// The list of the files that were rendered into a slot's release.
    pub(crate) fn rendered(&self, slot: &str) -> String {
        format!("{}/state/rendered/{slot}", self.root)
    }

    pub(crate) fn snapshot(&self, name: &str) -> String {
        format!("{}/state/snapshots/{name}", self.root)
    }

    /// A `PATH` with the image's programs first.
    pub(crate) fn path(&self) -> String {
        let usual = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin";
        format!("{}/bin:{usual}", self.rootfs())
    }
}

/// The container images that this host's mirror was asked for since it started, and lacks.
pub(crate) const MISSES: &str = "/run/sealift-mirror-misses";

/// What a host keeps outside the cluster's directory.
pub(crate) const STATE: &str = "/etc/sealift";
pub(crate) const RECEIPT: &str = "/etc/sealift/receipt.json";
/// Holds the components that the host runs, once it has joined.
pub(crate) const JOINED: &str = "/etc/sealift/joined";
/// Holds the socket of a container runtime that is not sealift's.
pub(crate) const RUNTIME_SOCKET: &str = "/etc/sealift/runtime";
/// Lists the units whose files have changed, until they have been restarted.
pub(crate) const RESTART: &str = "/etc/sealift/restart";
pub(crate) const SERVICES: &str = "/etc/sealift/services.json";
pub(crate) const UNITS: &str = "/etc/systemd/system";
pub(crate) const CNI_PLUGINS: &str = "/opt/cni/bin";

/// Where sealift puts symlinks, and no files.
pub(crate) const SYMLINK_DIRECTORIES: [&str; 4] =
    ["/usr/local/bin", "/root/.kube", "/var/lib/sealer/data", "/var/lib/sealos/data"];

/// Whether sealift puts a symlink at `path`, if anything. A file there is the user's.
pub(crate) fn is_symlink_path(path: &Path) -> bool {
    SYMLINK_DIRECTORIES.iter().any(|directory| path.parent() == Some(Path::new(directory)))
}

/// Where `rootfs` leads.
pub(crate) const BASE_RELEASE: &str = "slots/base/current";

/// In the cluster's directory. Written or removed whole, so nothing of the user's may have these names.
pub(crate) const RESERVED: [&str; 8] = [
    "bin/sealift",
    "bin/sealift.sealift",
    "installing-packages",
    "state/masters",
    "state/masters.new",
    "state/.sealift-node.new",
    "state/undo",
    "state/undo.new",
];

pub(crate) const CERTS: &str = "/etc/containerd/certs.d";

/// For `ctr`, on a host whose containerd has a configuration of its own.
pub(crate) const OWN_CERTS: &str = "/etc/sealift/certs.d";

pub(crate) const SITE_CA: &str = "/etc/sealift/site-registry.crt";
