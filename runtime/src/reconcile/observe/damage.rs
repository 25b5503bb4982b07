//! Making up for a host's state files that are lost or garbled.

use sealift_image::Result;

use super::state::{Damage, ObservedHost};
use crate::reconcile::desired::DesiredState;
use crate::session::connections::Reached;
use crate::state::components::ComponentDigests;
use crate::state::member::Member;
use crate::state::paths::{BASE_SLOT, RECORD};
use crate::state::record::Record;

/// A member that has lost its receipt is known by its host key and by the cluster's rootfs.
pub(super) fn note_damage(
    host: &mut ObservedHost,
    reached: &Reached,
    record: &Record,
    member: Option<&Member>,
) -> Result<()> {
    if host.receipt.is_none() {
        let is_known = |it: &&Member| it.local || it.host_key.as_deref() == reached.host.host_key();
        match (member.filter(is_known), &reached.damaged_receipt) {
            (Some(member), _) if host.facts.was_claimed && host.facts.has_rootfs => {
                host.receipt = Some(record.receipt(member.role));
                host.damage.push(Damage::Receipt);
            }
            (_, Some(error)) => {
                return Err(error
                    .clone()
                    .with_help("if the host belongs to no other cluster, remove that file"));
            }
            (_, None) => {}
        }
    }
    let is_exposed = reached.record.is_some() && !host.facts.is_roots(RECORD, 0o600);
    if member.is_some_and(|it| it.is_master())
        && host.belongs_to(record)
        && (reached.damaged_record.is_some() || is_exposed)
    {
        host.damage.push(Damage::Record);
    }
    Ok(())
}

/// What a host runs whose marker does not say. Where it may be an earlier release, all of it is
/// taken for outdated.
pub(super) fn guess_components(desired: &DesiredState, host: &mut ObservedHost) {
    let Some(wanted) = desired
        .record
        .kubernetes
        .as_ref()
        .filter(|_| host.facts.joined && host.facts.marked.is_none())
    else {
        return;
    };
    let had = desired.before.as_ref().and_then(|before| before.kubernetes.as_ref());
    let is_settled = !host.facts.mid_upgrade
        && !host.stale_slots.contains_key(BASE_SLOT)
        && had.is_some_and(|had| had.components == wanted.components);
    if is_settled || wanted.legacy_base.is_some() {
        host.facts.marked = Some(wanted.components.clone());
        host.damage.push(Damage::JoinedMarker);
    } else {
        host.facts.marked = Some(ComponentDigests::unknown());
    }
}
