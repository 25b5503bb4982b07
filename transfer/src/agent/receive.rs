//! The host's end of a delivery: say what is here, assemble what arrives, and stage it.

use std::fs;
use std::io::{Read, Write};
use std::path::{Path, PathBuf};

use sealift_disk::Disk;
use sealift_image::{Digest, Result};

use super::assembly::{self, Assembly};
use super::directory::Directory;
use super::heartbeat;
use super::intake::{Intake, Voice, Work};
use super::release::{Release, State};
use super::spare::Spare;
use crate::listing::Listing;
use crate::operation::Machine;
use crate::protocol::{Held, Holdings, Outcome, Reply, out_of_turn};
use crate::releases::{LINKS, Slot, linked_release};

/// Which release is to be staged where.
#[derive(Debug, Clone)]
pub struct Order {
    /// The cluster's directory.
    pub root: PathBuf,
    pub slot: String,
    pub release: Digest,
    /// Hash files even if they look as they did when they were last verified.
    pub verify: bool,
}

/// Talks to [`deliver`](crate::deliver) until the release is staged.
pub fn receive(
    order: &Order,
    input: impl Read + Send + 'static,
    output: impl Write + Send + 'static,
) -> Result<()> {
    receive_unless_locked(order, None, input, output)
}

/// The same, for [`deliver_unless_locked`](crate::deliver_unless_locked).
pub fn receive_unless_locked(
    order: &Order,
    lock: Option<&Path>,
    input: impl Read + Send + 'static,
    output: impl Write + Send + 'static,
) -> Result<()> {
    let voice = Voice::new(output);
    let mut intake = None;
    let beat = || voice.say(&Reply::Working, &[]);
    match heartbeat::during(beat, || stage(order, lock, input, &voice, &mut intake)) {
        Ok(outcome) => {
            voice.say(&Reply::Done(outcome), &[])?;
            // Other hosts may fetch from the pack until the operator hangs up.
            intake.map(|intake| intake.next());
            Ok(())
        }
        Err(error) => {
            let help = error.help().map(String::from);
            voice.say(&Reply::Failed { message: error.to_string(), help }, &[]).ok();
            Err(error)
        }
    }
}

fn stage(
    order: &Order,
    lock: Option<&Path>,
    input: impl Read + Send + 'static,
    voice: &Voice,
    intake: &mut Option<Intake>,
) -> Result<Outcome> {
    // An operator that has gone misses a warning, and the next reply tells.
    let warner = voice.clone();
    let warn = move |warning| _ = warner.say(&Reply::Warning(warning), &[]);
    let machine = Machine::with_local_commands(Disk::at("/")?, warn)?;
    let disk = &machine.disk;
    let slot = Slot::take(disk, &order.root, &order.slot, lock)?;
    let path = slot.release(order.release);
    let own = Release::open(disk, &slot, &path, order.release, order.verify)?;
    if own.as_ref().is_some_and(Release::is_intact) {
        return Ok(Outcome { changed: slot.stage(&machine, order.release)? });
    }
    slot.tidy(disk, Some(order.release))?;
    let mut held: Vec<Release> = own.into_iter().collect();
    add_other_releases(disk, &slot, order, &mut held)?;
    let begun = assembly::begun(disk, &slot, order.release)?;
    let intake = intake.insert(Intake::start(input, &slot, voice)?);
    // Of the pack, a small part of the free space may stay for other hosts.
    let room_to_keep = (Directory::open(&slot.incoming())?.room()?.0 / 16).min(512 << 20);
    let pack = intake.pack_path().to_string_lossy().into();
    let releases = held.iter().map(summary).collect();
    voice.say(
        &Reply::Holdings(Holdings { releases, begun: begun.clone(), pack, room_to_keep }),
        &[],
    )?;

    let listing = agree_on_listing(order, &held, intake, voice)?;
    if path.is_dir() && held.iter().all(|release| release.path != path) {
        // Its listing was lost, but scripts' files in it must stay.
        held.push(Release::survey(&path, order.release, listing.clone(), Vec::new())?);
    }
    let mut assembly = Assembly::begin(&machine, &slot, order.release, &listing, &held)?;
    let spare = Spare::take(disk, &slot, order.release, order.verify)?;
    assembly.prepare(&begun, room_to_keep, spare)?;
    // While the first pieces are on their way.
    assembly.copy_known()?;
    loop {
        match intake.next()? {
            Work::Piece { spans, piece } => {
                // What a damaged piece was for is asked for again at the end.
                if let Some(piece) = piece {
                    assembly.apply(&spans, piece)?;
                }
                let bytes = spans.iter().map(|(_, span)| u64::from(span.size)).sum();
                voice.say(&Reply::Applied { bytes }, &[])?;
            }
            Work::Finish => match assembly.copy_known()? {
                lacking if lacking.is_empty() => break,
                lacking => voice.say(&Reply::Lacking(lacking), &[])?,
            },
            _ => return Err(out_of_turn()),
        }
    }
    assembly.commit()?;
    slot.tidy(disk, None)?;
    slot.stage(&machine, order.release).map(|_| Outcome { changed: true })
}

/// Adds the releases that any slot links to; this slot's first.
fn add_other_releases(
    disk: &Disk,
    slot: &Slot,
    order: &Order,
    held: &mut Vec<Release>,
) -> Result<()> {
    let slots = disk.list(order.root.join("slots"))?.into_iter().map(|(path, _)| path);
    for links in std::iter::once(slot.link("")).chain(slots) {
        for link in LINKS {
            let Some(digest) = linked_release(disk, &links.join(link))? else { continue };
            let name = links.file_name().unwrap_or_default();
            let path = order.root.join("releases").join(name).join(digest.hex());
            if path != slot.release(order.release) && held.iter().all(|it| it.digest != digest) {
                held.extend(Release::open(disk, slot, &path, digest, order.verify)?);
            }
        }
    }
    Ok(())
}

fn summary(release: &Release) -> Held {
    let spoiled = release.states.iter().zip(0..).filter(|(state, _)| **state == State::Spoiled);
    Held { release: release.digest, spoiled: spoiled.map(|(_, index)| index).collect() }
}

/// Answers questions about the held releases until the new one's listing arrives.
fn agree_on_listing(
    order: &Order,
    held: &[Release],
    intake: &Intake,
    voice: &Voice,
) -> Result<Listing> {
    let find =
        |digest| held.iter().find(|release| release.digest == digest).ok_or_else(out_of_turn);
    loop {
        match intake.next()? {
            Work::Describe(digest) => {
                let packed = fs::read(find(digest)?.path.with_extension("listing"))?;
                voice.say(&Reply::Listing, &packed)?;
            }
            Work::Listing { base, packed } => {
                let base = base.map(find).transpose()?.map(|release| &release.listing);
                return Listing::unpack(
                    &packed,
                    base.unwrap_or(&Listing::default()),
                    order.release,
                );
            }
            _ => return Err(out_of_turn()),
        }
    }
}
