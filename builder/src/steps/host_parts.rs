//! STATICPOD and SERVICE: what runs on the hosts themselves.

use sealift_image::description::{HostPart, HostPartKind};
use sealift_image::{Error, Result};

use super::copy;
use crate::discover;
use crate::files::{Item, Reader};
use crate::kubefile::{Copy, Part};
use crate::session::Session;
use crate::stage::Stage;

/// Replaces any part of the same name, files and all.
pub(super) fn declare(
    session: &Session,
    stage: &mut Stage,
    from: Option<&Stage>,
    Part { name, kind, sources, roles, after_launch, .. }: Part,
) -> Result<()> {
    let folder = name.with(format!("host/{}", name.text));
    stage.files.remove(&folder.text);
    let copy = Copy::into_folder(sources, folder.clone());
    let placed = copy::each_source(session, stage, from, &copy)?;
    let first = &copy.sources[0].place;
    let file = placed[0].first().and_then(|path| stage.files.get(path)).and_then(Item::file);
    let (path, file) = match (&placed[0][..], file) {
        ([], _) if stage.partial => return Ok(()),
        ([path], Some(file)) => (path, file),
        _ => return Err(first.error("the first source must be one file")),
    };
    let text = first.blame(Reader::default().text(file))?;
    first.blame(match kind {
        HostPartKind::StaticPod => discover::check_pod(&text),
        HostPartKind::Service if text.lines().any(|line| line.trim() == "[Service]") => Ok(()),
        HostPartKind::Service => {
            Err(Error::input("the first source must be a systemd unit, with [Service]"))
        }
    })?;
    let parts = &mut stage.image.description.host_parts;
    parts.retain(|earlier| earlier.name != name.text);
    parts.push(HostPart {
        name: name.text,
        kind,
        folder: folder.parse()?,
        file: path.clone(),
        roles,
        after_launch,
    });
    Ok(())
}
