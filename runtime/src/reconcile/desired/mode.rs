//! What kind of change a command makes.

use crate::reconcile::change::Snapshot;

#[derive(Debug, Clone)]
pub(crate) enum Mode {
    /// Reconcile the hosts and the applications, and restart nothing that an image changes.
    Apply,
    /// Add hosts, and touch no others.
    Join,
    /// Take hosts out.
    Remove,
    /// Wipe every host.
    Destroy,
    Upgrade,
    /// Return to the previous images, in place.
    Rollback,
    /// Put the previous settings back on the hosts, after one has failed with the new ones.
    Revert,
    /// Start the control plane anew from a snapshot.
    Restore(Snapshot),
    /// The second half of a restore, which brings the other hosts along.
    Restored,
    /// As `Apply`, and see the pod network and the applications work at the new addresses.
    Readdress,
    /// Renew the certificates.
    Renew,
}

impl Mode {
    /// Whether the applications are reconciled too, and not only some hosts.
    pub(crate) fn launches(&self) -> bool {
        !matches!(self, Self::Join | Self::Remove | Self::Destroy)
    }

    /// A rollback or a restore starts from trouble, and so does not ask for health.
    pub(crate) fn goes_back(&self) -> bool {
        matches!(self, Self::Rollback | Self::Revert | Self::Restore(_) | Self::Restored)
    }

    /// The snapshot that the control plane is yet to be started from.
    pub(crate) fn snapshot(&self) -> Option<&Snapshot> {
        if let Self::Restore(snapshot) = self { Some(snapshot) } else { None }
    }

    pub(crate) fn is_destroy(&self) -> bool {
        matches!(self, Self::Destroy)
    }

    pub(crate) fn is_upgrade(&self) -> bool {
        matches!(self, Self::Upgrade)
    }

    pub(crate) fn is_restored(&self) -> bool {
        matches!(self, Self::Restored)
    }
}
