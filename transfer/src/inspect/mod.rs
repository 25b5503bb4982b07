//! Comparing a folder on a host with a listing, with the shell alone and writing nothing.

use std::collections::HashMap;
use std::time::Duration;

use sealift_image::{Digest, Error, Result, TreePath};

use crate::listing::{Item, Listing};
use crate::stamp::{self, Stamp};
use crate::target::{Target, check_place};
use crate::{Command, Host};

/// For work that reads or writes a whole release.
pub(crate) const LONG: Duration = Duration::from_secs(3600);
/// No path has two slashes in a row, so they can end one that has a line break in it.
const FIND: &str = r#"cd "$1" 2>/dev/null || exit 0
find . -xdev -exec stat -c '%f %i %s %.9Y %.9Z %n//' {} + 2>/dev/null || :"#;
const HASH: &str = r#"cd "$1"; xargs -0 sha256sum -- | sed 's/^\\//' | cut -c 1-64"#;
const READ_LINKS: &str =
    r#"cd "$1"; xargs -0 sh -c 'for link; do readlink "$link"; printf "\0"; done' sh"#;

/// The paths of the slot's current release that are no longer as they were delivered. With
/// `verify`, files that look unchanged are hashed as well.
pub async fn changed_files(target: &Target, verify: bool) -> Result<Vec<TreePath>> {
    let Target { host, root, slot, .. } = target;
    check_place(root, slot)?;
    let link = format!("{root}/slots/{slot}/current");
    let Some(Record { listing, stamps }) = record(host, &link).await? else {
        return Ok(Vec::new());
    };
    let sound = compare(host, &link, &listing, if verify { &[] } else { &stamps }).await?;
    let changed = listing.entries().iter().zip(sound).filter(|(_, is_sound)| !is_sound);
    Ok(changed.map(|((path, _), _)| path.clone()).collect())
}

pub(crate) struct Record {
    pub(crate) listing: Listing,
    pub(crate) stamps: Vec<Stamp>,
}

/// What the host has recorded about the release that `link` names.
pub(crate) async fn record(host: &Host, link: &str) -> Result<Option<Record>> {
    let said = host.run(Command::script(include_str!("record.sh")).arg(link).timeout(LONG)).await?;
    let mut rest = &said.stdout[..];
    let Ok(release) = Digest::from_hex(line(&mut rest)) else { return Ok(None) };
    let listing = Listing::unpack(block(&mut rest), &Listing::default(), release)?;
    let stamps = stamp::unpack(block(&mut rest), listing.entries().len());
    Ok(Some(Record { listing, stamps }))
}

/// Whether each entry of `listing` is in `folder` as it should be. A file with no stamp, or
/// another than in `stamps`, is hashed.
pub(crate) async fn compare(
    host: &Host,
    folder: &str,
    listing: &Listing,
    stamps: &[Stamp],
) -> Result<Vec<bool>> {
    let said = host.run(Command::script(FIND).arg(folder).timeout(LONG)).await?.stdout;
    let (found, entries) = (parse_stats(&said), listing.entries());
    let (mut sound, mut files, mut links) = (Vec::new(), Vec::new(), Vec::new());
    for (index, (path, item)) in entries.iter().enumerate() {
        sound.push(match (item, found.get(path.as_bytes())) {
            (Item::Folder { mode }, Some((found, _))) => *found == 0o040_000 | mode,
            (Item::Link(_), Some((found, _))) if found >> 12 == 0o12 => {
                links.push(index);
                false
            }
            (Item::File(file), Some((found, stamp)))
                if (*found, stamp.size) == (0o100_000 | file.mode, file.size) =>
            {
                let is_unchanged = stamp.times[1].0 != 0 && stamps.get(index) == Some(stamp);
                files.extend((!is_unchanged).then_some(index));
                is_unchanged
            }
            _ => false,
        });
    }
    for (script, asked, separator) in [(HASH, files, b'\n'), (READ_LINKS, links, 0)] {
        if asked.is_empty() {
            continue;
        }
        let paths: Vec<u8> = asked
            .iter()
            .flat_map(|&at| [b"./", entries[at].0.as_bytes(), b"\0"].concat())
            .collect();
        let said = host.run(Command::script(script).arg(folder).stdin(paths).timeout(LONG)).await?;
        let answers: Vec<&[u8]> = said.stdout.split(|&byte| byte == separator).collect();
        if answers.len() != asked.len() + 1 {
            let stderr = String::from_utf8_lossy(&said.stderr);
            return Err(
                Error::failed(format!("cannot read all files in {folder}")).with_output(stderr)
            );
        }
        for (index, answer) in asked.into_iter().zip(answers) {
            sound[index] = match &entries[index].1 {
                Item::File(file) => answer == file.digest.hex().as_bytes(),
                Item::Link(target) => answer.strip_suffix(b"\n") == Some(target.as_bytes()),
                Item::Folder { .. } => false,
            };
        }
    }
    Ok(sound)
}

/// Each path's type and mode, and its stamp. Times are zero where `stat` gives no nanoseconds.
fn parse_stats<'a>(mut rest: &'a [u8]) -> HashMap<&'a [u8], (u32, Stamp)> {
    let parse = |record: &'a [u8]| {
        let mut fields = record.splitn(6, |&byte| byte == b' ');
        let mut word = || str::from_utf8(fields.next()?).ok();
        let mode = u32::from_str_radix(word()?, 16).ok()?;
        let (inode, size) = (word()?.parse().ok()?, word()?.parse().ok()?);
        let time = |text: &str| {
            let (seconds, fraction) = text.split_once('.')?;
            seconds.parse().ok().zip(fraction.parse().ok())
        };
        let times = [word()?, word()?].map(|text| time(text).unwrap_or_default());
        Some((fields.next()?.strip_prefix(b"./")?, (mode, Stamp { inode, size, times })))
    };
    let mut found = HashMap::new();
    while let Some(end) = rest.windows(3).position(|three| three == b"//\n") {
        found.extend(parse(&rest[..end]));
        rest = &rest[end + 3..];
    }
    found
}

/// Takes a line from a script's output.
pub(crate) fn line<'a>(rest: &mut &'a [u8]) -> &'a str {
    let mut halves = rest.splitn(2, |&byte| byte == b'\n');
    let line = halves.next().unwrap_or_default();
    *rest = halves.next().unwrap_or_default();
    str::from_utf8(line).unwrap_or_default().trim()
}

/// Takes a line with a length, and that many bytes.
pub(crate) fn block<'a>(rest: &mut &'a [u8]) -> &'a [u8] {
    let length = line(rest).parse().unwrap_or(0);
    rest.split_off(..length).unwrap_or_default()
}
