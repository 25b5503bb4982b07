//! What runs on a host: the receiving end of a delivery, and typed [`Operation`]s.

mod assembly;
mod flusher;
mod folder;
mod heartbeat;
mod intake;
mod log;
mod peers;
mod release;
mod serve;
mod slot;

use std::fs;
use std::io::{Read, Write};
use std::path::PathBuf;

use sealift_image::{Digest, Result};

pub use self::serve::serve;
pub use crate::operation::{Machine, Operation};
pub use crate::releases::remove_releases;

use self::assembly::Assembly;
use self::intake::{Intake, Voice, Work};
use self::release::{Release, State};
use self::slot::Slot;
use crate::listing::Listing;
use crate::protocol::{Held, Holdings, Outcome, Reply, out_of_turn};
use crate::target::check_place;

/// Which release is to be staged where.
#[derive(Debug, Clone)]
pub struct Order {
    /// The cluster's folder.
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
    let voice = Voice::new(output);
    let mut intake = None;
    let beat = || voice.say(&Reply::Working, &[]);
    match heartbeat::during(beat, || stage(order, input, &voice, &mut intake)) {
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
    input: impl Read + Send + 'static,
    voice: &Voice,
    intake: &mut Option<Intake>,
) -> Result<Outcome> {
    check_place(&order.root.to_string_lossy(), &order.slot)?;
    let slot = Slot::take(order)?;
    let own = Release::open(&slot.release, order.release, order.verify)?;
    if own.as_ref().is_some_and(Release::is_intact) {
        return slot.stage(false);
    }
    slot.tidy(true)?;
    let mut held: Vec<Release> = own.into_iter().collect();
    let mut others = slot.other_releases()?;
    others.retain(|other| held.iter().all(|own| own.digest != other.digest));
    held.append(&mut others);
    let begun = assembly::begun(&slot.incoming, order.release)?;
    let intake = intake.insert(Intake::start(input, &slot, voice)?);
    let room_to_keep = slot.room_to_keep()?;
    let pack = intake.pack_path().to_string_lossy().into();
    let releases = held.iter().map(summary).collect();
    voice.say(
        &Reply::Holdings(Holdings { releases, begun: begun.clone(), pack, room_to_keep }),
        &[],
    )?;

    let listing = agree_on_listing(order, &held, intake, voice)?;
    if slot.release.is_dir() && held.iter().all(|release| release.path != slot.release) {
        // Its listing was lost, but scripts' files in it must stay.
        held.push(Release::survey(&slot.release, order.release, listing.clone(), true)?);
    }
    let mut assembly = Assembly::begin(&slot, &listing, &held, &begun, room_to_keep)?;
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
    let outcome = slot.stage(true)?;
    slot.tidy(false)?;
    Ok(outcome)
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
