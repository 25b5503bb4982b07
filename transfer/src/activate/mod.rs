//! Switching a slot to a release that the host has. It is all shell, so that it also works
//! where sealift's program cannot run.

use std::collections::BTreeSet;

use sealift_image::{Digest, Error, Result, TreePath};

use crate::inspect::{LONG, block, line};
use crate::listing::{Item, Listing};
use crate::target::check_place;
use crate::{Command, Host};

/// Makes `release` the current one of `slot` by one rename, and the current one the previous.
/// Files that scripts made in the old one are copied over first, unless the new one has
/// those paths. Releases that no link names are removed. Doing it twice changes nothing.
pub async fn activate(host: &Host, root: &str, slot: &str, release: Digest) -> Result<()> {
    check_place(root, slot)?;
    let script =
        |text: &str| Command::script(text).args([root, slot, &release.hex()]).timeout(LONG);
    let seen = host.run(script(include_str!("look.sh"))).await?.stdout;
    let mut rest = &seen[..];
    let carried = match line(&mut rest) {
        "none" => Vec::new(),
        "missing" => {
            return Err(Error::failed(format!("it has no release {} of {slot}", release.short()))
                .with_help("run the same command again, to deliver it"));
        }
        old => {
            let old = Digest::from_hex(old)?;
            // Without its listing, all of the old release may be a script's work.
            let old = listing(&mut rest, old).unwrap_or_default();
            made_by_scripts(&old, &listing(&mut rest, release)?, rest)
        }
    };
    let paths: Vec<u8> =
        carried.iter().flat_map(|path| [path.as_bytes(), b"\0"].concat()).collect();
    let switch = script(concat!(include_str!("switch.sh"), include_str!("collect.sh")));
    host.run(switch.env("CARRY", if paths.is_empty() { "" } else { "yes" }).stdin(paths)).await?;
    Ok(())
}

pub(crate) async fn collect(host: &Host, root: &str, slot: &str) -> Result<()> {
    let script = Command::script(include_str!("collect.sh")).args([root, slot]).timeout(LONG);
    host.run(script).await.map(drop).map_err(|error| error.context("cannot remove old releases"))
}

fn listing(rest: &mut &[u8], release: Digest) -> Result<Listing> {
    Listing::unpack(block(rest), &Listing::default(), release)
}

/// The topmost of the `found` paths that neither release lists, and that have room in the new one.
fn made_by_scripts(old: &Listing, new: &Listing, found: &[u8]) -> Vec<TreePath> {
    let found: BTreeSet<TreePath> =
        found.split(|&byte| byte == 0).filter_map(|path| TreePath::new(path).ok()).collect();
    let is_extra = |path: &TreePath| old.get(path).is_none() && new.get(path).is_none();
    let has_room = |path: &TreePath| {
        std::iter::successors(path.parent(), TreePath::parent).all(|above| {
            !is_extra(&above) && new.get(&above).is_none_or(|it| matches!(it, Item::Folder { .. }))
        })
    };
    found.into_iter().filter(|path| is_extra(path) && has_room(path)).collect()
}
