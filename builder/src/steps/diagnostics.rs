//! The preflight checks or the collectors of a stage.

use sealift_image::Result;
use sealift_image::description::Diagnostic;

use crate::kubefile::Place;

/// Each of `lines` replaces an inherited one of the same name.
pub(super) fn declare(all: &mut Vec<Diagnostic>, lines: &[(Place, Diagnostic)]) -> Result<()> {
    for (at, (place, new)) in lines.iter().enumerate() {
        if let Some((earlier, _)) = lines[..at].iter().find(|(_, it)| it.name == new.name) {
            return Err(place.error(format!("{} is already declared at {earlier}", new.name)));
        }
        all.retain(|inherited| inherited.name != new.name);
        all.push(new.clone());
    }
    Ok(())
}
