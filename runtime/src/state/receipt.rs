//! A host's mark of belonging to a cluster.

use serde::{Deserialize, Serialize};

use super::paths::Paths;
use crate::spec::cluster::Folders;
use crate::spec::host::Role;
use crate::spec::names::{HostPath, Name};

/// A host's mark of belonging. It is written before anything else and removed last, and
/// says all that wiping the host takes.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct Receipt {
    pub(crate) version: u32,
    pub(crate) cluster: Name,
    pub(crate) id: String,
    pub(crate) role: Role,
    pub(crate) data_root: HostPath,
    pub(crate) distribution: Option<String>,
    pub(crate) folders: Folders,
}

impl Receipt {
    pub(crate) fn paths(&self) -> Paths {
        Paths::new(&self.data_root, &self.cluster)
    }
}
