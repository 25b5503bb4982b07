//! Hooks: a site's or an image's scripts, run on hosts in set phases of their life.

use std::fmt;
use std::path::PathBuf;

use serde::{Deserialize, Serialize};

use super::names::HostPath;

/// Picks a host by its name alone, also where that is the name of a role.
pub(crate) const HOSTNAME_LABEL: &str = "kubernetes.io/hostname";

#[derive(Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Hook {
    pub(crate) name: String,
    pub(crate) at: HookPhase,
    /// Any, if `None`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) during: Option<Occasion>,
    /// Roles, `master0`, addresses, names or `label=value`. All hosts, if empty.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub(crate) on: Vec<String>,
    /// It runs on one control-plane host, on behalf of all that pass its moment.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub(crate) once: bool,
    /// Shell text.
    pub(crate) run: String,
    /// Files and folders on the operator's machine.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub(crate) materials: Vec<PathBuf>,
    /// Another path to its folder, for as long as it runs.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) link: Option<HostPath>,
    /// Seconds.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) timeout: Option<u64>,
    /// Whether it is one of the scripts by which a base of sealer's or sealos's installs itself.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub(crate) sets_up: bool,
}

/// In the order in which a host meets them.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub(crate) enum HookPhase {
    First,
    Delivered,
    Prepared,
    Joined,
    Ready,
    Launched,
    Upgraded,
    RolledBack,
    Leaving,
    Left,
}

/// Why hosts come or go.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub(crate) enum Occasion {
    Install,
    Join,
    Remove,
    Destroy,
}

impl Hook {
    pub(crate) fn new(name: &str, at: HookPhase, run: &str) -> Self {
        Self {
            name: name.into(),
            at,
            during: None,
            on: Vec::new(),
            once: false,
            run: run.into(),
            materials: Vec::new(),
            link: None,
            timeout: None,
            sets_up: false,
        }
    }

    pub(crate) fn is_for(&self, at: HookPhase, occasion: Occasion) -> bool {
        self.at == at && self.during.is_none_or(|during| during == occasion)
    }

    /// Whether it runs before kubeadm, and does more than set the host's name or time zone.
    pub(crate) fn may_install(&self) -> bool {
        let sets =
            |line: &str| line.starts_with("hostnamectl ") || line.starts_with("timedatectl ");
        self.at <= HookPhase::Prepared && !self.run.lines().all(sets)
    }
}

/// Its text may hold secrets.
impl fmt::Debug for Hook {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Hook").field(&self.name).field(&self.at).finish_non_exhaustive()
    }
}
