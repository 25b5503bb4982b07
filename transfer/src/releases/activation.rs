//! Making a release that the host has the current one of its slot.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::time::Duration;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use sealift_disk::{Disk, Kind};
use sealift_image::{Context, Digest, Error, Result};
use serde::{Deserialize, Serialize};

use super::carry::carry;
use super::names::{NEXT_PREVIOUS, linked_release, read_listing};
use super::slot::Slot;
use crate::listing::Listing;
use crate::operation::{Machine, Operation};

/// Starts the answer of an activation that asks for a release's listing, whose digest follows.
pub(crate) const LOST: &str = "lost ";

/// The operation behind [`Agent::activate`](crate::Agent::activate).
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Activate {
    root: PathBuf,
    slot: String,
    release: Digest,
    /// The operator's copies of listings that the host has lost, in base64; `None` where it has
    /// none either. Without this map, the operator is not asked.
    listings: Option<BTreeMap<String, Option<String>>>,
}

impl Activate {
    pub(crate) fn new(root: &str, slot: &str, release: Digest) -> Self {
        Self { root: root.into(), slot: slot.into(), release, listings: None }
    }

    /// Has it answer with [`LOST`] rather than do without a listing.
    pub(crate) fn asking_for_listings(self) -> Self {
        Self { listings: Some(BTreeMap::new()), ..self }
    }

    /// Says whether the operation had not been told about this release before.
    pub(crate) fn supply(&mut self, release: Digest, packed: Option<Vec<u8>>) -> bool {
        let encoded = packed.map(|packed| STANDARD.encode(packed));
        self.listings.get_or_insert_default().insert(release.hex(), encoded).is_none()
    }

    fn restore_listings(&self, disk: &Disk, slot: &Slot) -> Result<()> {
        for (release, encoded) in self.listings.iter().flatten() {
            let Some(encoded) = encoded else { continue };
            let path = slot.release(Digest::from_hex(release)?).with_extension("listing");
            disk.write(path, &STANDARD.decode(encoded).context("a listing is garbled")?, 0o600)?;
        }
        Ok(())
    }

    /// Gives the release whose listing must be asked for first, if any.
    fn carry_from(&self, machine: &Machine, slot: &Slot, old: Digest) -> Result<Option<Digest>> {
        let (disk, from, to) = (&machine.disk, slot.release(old), slot.release(self.release));
        let (old_listing, new_listing) =
            (read_listing(disk, &from, old)?, read_listing(disk, &to, self.release)?);
        for (release, listing) in [(old, &old_listing), (self.release, &new_listing)] {
            if listing.is_none()
                && self.listings.as_ref().is_some_and(|it| !it.contains_key(&release.hex()))
            {
                return Ok(Some(release));
            }
        }
        let new_listing = new_listing.ok_or_else(|| {
            Error::damaged(format!("the listing of {} is lost or damaged", to.display())).with_help(
                "deliver the image again with `sealift stage`, and run the same command again",
            )
        })?;
        let old_listing = old_listing.unwrap_or_else(|| {
            machine.warn(format!(
                "the listing of {} is lost, so the old image's files are kept along with those that scripts made",
                from.display()
            ));
            Listing::default()
        });
        carry(machine, (&from, &old_listing), (&to, &new_listing)).map(|()| None)
    }
}

impl Operation for Activate {
    const SUBCOMMAND: &'static str = "activate";

    fn name(&self) -> String {
        format!("activate {}", self.slot)
    }

    fn timeout(&self) -> Duration {
        Duration::from_secs(3600)
    }

    fn run(self, machine: &Machine) -> Result<String> {
        let (disk, new) = (&machine.disk, self.release);
        let slot = Slot::take(disk, &self.root, &self.slot, None)?;
        let is_there =
            |release| disk.kind(slot.release(release)).map(|it| it == Some(Kind::Directory));
        if !is_there(new)? {
            return Err(Error::failed(format!(
                "it has no release {} of {}",
                new.short(),
                self.slot
            ))
            .with_help("run the same command again, to deliver it"));
        }
        self.restore_listings(disk, &slot)?;
        settle_previous(disk, &slot)?;
        if let Some(old) = linked_release(disk, &slot.link("current"))?.filter(|old| *old != new) {
            if is_there(old)?
                && let Some(lost) = self.carry_from(machine, &slot, old)?
            {
                return Ok(format!("{LOST}{lost}"));
            }
            // In a rollback, only `previous` names the new release, and so it must change last.
            slot.point(disk, NEXT_PREVIOUS, old)?;
        }
        slot.point(disk, "current", new)?;
        settle_previous(disk, &slot)?;
        if linked_release(disk, &slot.link("staged"))? == Some(new) {
            disk.remove(slot.link("staged"))?;
        }
        slot.collect(machine).map(|()| String::new())
    }
}

/// Finishes a switch that has changed `current`, and forgets one that has not.
fn settle_previous(disk: &Disk, slot: &Slot) -> Result<()> {
    let next = slot.link(NEXT_PREVIOUS);
    match linked_release(disk, &next)? {
        None => Ok(()),
        old if old == linked_release(disk, &slot.link("current"))? => disk.remove(next).map(drop),
        _ => disk.rename(next, slot.link("previous")),
    }
}
