//! How far an upgrade or a restore has come. Each phase is saved before the step that it allows.

use std::collections::BTreeSet;

use sealift_transfer::HostAddress;
use serde::{Deserialize, Serialize};

use super::paths::BEFORE_UPGRADE;

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(from = "Stored", into = "Stored")]
pub(crate) enum UpgradePhase {
    /// No host has taken the new release.
    Started,
    /// Some host has.
    InProgress(WayBack),
    /// All hosts and applications have.
    Finished(WayBack),
}

/// What a rollback takes.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum WayBack {
    InPlace,
    /// A control plane may have run a new minor version, whose data the old one cannot read.
    Snapshot,
}

impl UpgradePhase {
    pub(crate) fn way_back(self) -> WayBack {
        match self {
            Self::Started => WayBack::InPlace,
            Self::InProgress(way) | Self::Finished(way) => way,
        }
    }

    pub(crate) fn is_finished(self) -> bool {
        matches!(self, Self::Finished(_))
    }

    /// The same phase, at least [`Self::InProgress`], with another way back.
    #[must_use]
    pub(crate) fn with_way_back(self, way: WayBack) -> Self {
        if self.is_finished() { Self::Finished(way) } else { Self::InProgress(way) }
    }
}

/// As the record has it.
#[derive(Serialize, Deserialize)]
struct Stored {
    passed: bool,
    crossed: bool,
    finished: bool,
}

impl From<Stored> for UpgradePhase {
    fn from(Stored { passed, crossed, finished }: Stored) -> Self {
        let way = if crossed { WayBack::Snapshot } else { WayBack::InPlace };
        match (finished, passed || crossed) {
            (true, _) => Self::Finished(way),
            (false, true) => Self::InProgress(way),
            (false, false) => Self::Started,
        }
    }
}

impl From<UpgradePhase> for Stored {
    fn from(phase: UpgradePhase) -> Self {
        Self {
            passed: phase != UpgradePhase::Started,
            crossed: phase.way_back() == WayBack::Snapshot,
            finished: phase.is_finished(),
        }
    }
}

/// The snapshot of etcd that an upgrade takes first.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct UpgradeSnapshot {
    pub(crate) name: String,
    /// Seconds since 1970.
    pub(crate) taken_at: u64,
    /// Empty if they are not known.
    pub(crate) holders: BTreeSet<HostAddress>,
    /// The version that etcd reported.
    pub(crate) etcd: Option<semver::Version>,
}

impl UpgradeSnapshot {
    /// As sealift 0.1.0 took it, under the one name that it used for all upgrades.
    pub(super) fn unnamed(taken_at: u64) -> Self {
        Self { name: BEFORE_UPGRADE.into(), taken_at, holders: BTreeSet::new(), etcd: None }
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub(crate) enum RestorePhase {
    /// The cluster's data may be gone, and only a restore can go on.
    Data,
    /// One control plane runs on the snapshot's data, and the other hosts are yet to follow.
    Hosts,
}
