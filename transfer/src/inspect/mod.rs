//! Comparing a directory on a host with a listing, with the shell alone and writing nothing.

use std::collections::HashMap;
use std::time::Duration;

use sealift_image::{Digest, Error, Result, TreePath};

use crate::listing::{Item, Listing};
use crate::stamp::{self, Stamp};
use crate::target::{Target, check_place};
use crate::{Command, Host};

/// For work that reads or writes a whole release.
pub(crate) const LONG: Duration = Duration::from_secs(3600);
/// The most that a listing and its stamps may take.
const MAX_RECORD: usize = 1 << 30;
/// About the most bytes that one command is asked or answers.
const BATCH: usize = 8 << 20;

/// A script that answers for each of the NUL-ended paths on its input, in the directory `$1`.
struct Query {
    name: &'static str,
    script: &'static str,
}

/// No path has two slashes in a row, so they can end one that has a line break in it.
const STAT: Query = Query {
    name: "stat",
    script: r#"if cd "$1"; then xargs -0 stat -c '%f %i %s %Y %y %Z %z %n//' -- || :; fi"#,
};
const HASH: Query = Query {
    name: "sha256sum",
    script: r#"cd "$1"; xargs -0 sha256sum -- | sed 's/^\\//' | cut -c 1-64"#,
};
const READ_LINKS: Query = Query {
    name: "readlink",
    script: r#"cd "$1"; xargs -0 sh -c 'for link; do readlink -- "$link"; printf "\0"; done' sh"#,
};

/// The paths of the slot's current release that are no longer as they were delivered. With
/// `verify`, files that look unchanged are hashed as well. A lost or damaged listing is among
/// them as `<digest>.listing`; a delivery repairs it like the others.
pub async fn changed_files(target: &Target, verify: bool) -> Result<Vec<TreePath>> {
    let Target { host, root, slot, tree } = target;
    check_place(root, slot)?;
    let link = format!("{root}/slots/{slot}/current");
    let Some(Record { release, listing, stamps }) = record(host, &link).await? else {
        return Ok(Vec::new());
    };
    let mut changed = Vec::new();
    let listing = match listing {
        Some(listing) => listing,
        None => {
            changed.push(TreePath::new(format!("{}.listing", release.hex()))?);
            if tree.digest() == release { Listing::of(tree) } else { Listing::default() }
        }
    };
    let stamps = stamp::unpack(if verify { &[] } else { &stamps }, listing.entries().len());
    let sound = compare(host, &link, &listing, &stamps).await?;
    let damaged = listing.entries().iter().zip(sound).filter(|(_, is_sound)| !is_sound);
    changed.extend(damaged.map(|((path, _), _)| path.clone()));
    Ok(changed)
}

pub(crate) struct Record {
    release: Digest,
    /// `None` if it is lost or damaged.
    pub(crate) listing: Option<Listing>,
    /// Packed.
    stamps: Vec<u8>,
}

/// What the host has recorded about the release that `link` names.
pub(crate) async fn record(host: &Host, link: &str) -> Result<Option<Record>> {
    let name = "read the release's listing";
    let read = Command::script(include_str!("record.sh")).named(name).arg(link).timeout(LONG);
    let said = host.capture(read, MAX_RECORD).await?.checked(name)?;
    let mut rest = &said.stdout[..];
    let Ok(release) = Digest::from_hex(line(&mut rest)) else { return Ok(None) };
    let listing = Listing::unpack(block(&mut rest), &Listing::default(), release).ok();
    Ok(Some(Record { release, listing, stamps: block(&mut rest).into() }))
}

/// Whether each entry of `listing` is in `directory` as it should be. A file with no stamp, or
/// another than in `stamps`, is hashed. What the listing does not name is not looked at.
pub(crate) async fn compare(
    host: &Host,
    directory: &str,
    listing: &Listing,
    stamps: &[Stamp],
) -> Result<Vec<bool>> {
    let entries = listing.entries();
    let ask = |query: &Query, batch: &[usize]| {
        let paths = batch.iter().flat_map(|&at| [argument(&entries[at].0), b"\0"]).flatten();
        let command = Command::script(query.script).named(query.name).arg(directory);
        host.run(command.stdin(paths.copied().collect::<Vec<u8>>()).timeout(LONG))
    };
    let (mut sound, mut files, mut links) = (Vec::new(), Vec::new(), Vec::new());
    let mut is_directory = vec![false; entries.len()];
    for batch in batches(listing, 0..entries.len()) {
        let said = ask(&STAT, &batch).await?.stdout;
        let found = parse_stats(&said);
        for index in batch {
            let (path, item) = &entries[index];
            // What stands in a directory's place may be a symlink that leads anywhere.
            let parent = path.parent().and_then(|parent| listing.position(parent.as_bytes()));
            let found =
                found.get(argument(path)).filter(|_| parent.is_none_or(|at| is_directory[at]));
            is_directory[index] = found.is_some_and(|(mode, _)| mode >> 12 == 0o04);
            sound.push(match (item, found) {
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
    }
    for (query, asked, separator) in [(HASH, files, b'\n'), (READ_LINKS, links, 0)] {
        for batch in batches(listing, asked) {
            let said = ask(&query, &batch).await?;
            let answers: Vec<&[u8]> = said.stdout.split(|&byte| byte == separator).collect();
            if answers.len() != batch.len() + 1 {
                let stderr = String::from_utf8_lossy(&said.stderr);
                return Err(Error::failed(format!("cannot read all files in {directory}"))
                    .with_output(stderr));
            }
            for (index, answer) in batch.into_iter().zip(answers) {
                sound[index] = match &entries[index].1 {
                    Item::File(file) => answer == file.digest.hex().as_bytes(),
                    Item::Link(target) => answer.strip_suffix(b"\n") == Some(target.as_bytes()),
                    Item::Folder { .. } => false,
                };
            }
        }
    }
    Ok(sound)
}

/// A path may have no room for `./` before it, and only `-` needs that.
fn argument(path: &TreePath) -> &[u8] {
    if path.as_bytes() == b"-" { b"./-" } else { path.as_bytes() }
}

/// Divides positions in `listing` so that no command's input or output grows with the release.
fn batches(listing: &Listing, positions: impl IntoIterator<Item = usize>) -> Vec<Vec<usize>> {
    let (mut batches, mut size) = (Vec::<Vec<usize>>::new(), 0);
    for position in positions {
        let (path, item) = &listing.entries()[position];
        let target = if let Item::Link(target) = item { target.as_bytes().len() } else { 0 };
        // With room for a digest, or for the numbers that `stat` prints.
        let needed = path.as_bytes().len() + target + 100;
        match batches.last_mut().filter(|_| size + needed <= BATCH) {
            Some(batch) => batch.push(position),
            None => {
                batches.push(vec![position]);
                size = 0;
            }
        }
        size += needed;
    }
    batches
}

/// Each path's type and mode, and its stamp. Nanoseconds are taken from the dates, as the `stat`
/// of uutils rounds `%.9Y`. Times are zero where there are none.
fn parse_stats<'a>(mut rest: &'a [u8]) -> HashMap<&'a [u8], (u32, Stamp)> {
    let parse = |record: &'a [u8]| {
        let mut fields = record.splitn(12, |&byte| byte == b' ');
        let mut word = || str::from_utf8(fields.next()?).ok();
        let mode = u32::from_str_radix(word()?, 16).ok()?;
        let (inode, size) = (word()?.parse().ok()?, word()?.parse().ok()?);
        let mut time = || {
            let [seconds, _day, clock, _zone] = [word()?, word()?, word()?, word()?];
            let nanoseconds =
                clock.split_once('.').and_then(|(_, it)| it.parse().ok()).filter(|it| *it != 0);
            Some(seconds.parse().ok().zip(nanoseconds).unwrap_or_default())
        };
        let times = [time()?, time()?];
        Some((fields.next()?, (mode, Stamp { inode, size, times })))
    };
    let mut found = HashMap::new();
    while let Some(end) = rest.windows(3).position(|three| three == b"//\n") {
        found.extend(parse(&rest[..end]));
        rest = &rest[end + 3..];
    }
    found
}

/// Takes a line from a script's output.
fn line<'a>(rest: &mut &'a [u8]) -> &'a str {
    let mut halves = rest.splitn(2, |&byte| byte == b'\n');
    let line = halves.next().unwrap_or_default();
    *rest = halves.next().unwrap_or_default();
    str::from_utf8(line).unwrap_or_default().trim()
}

/// Takes a line with a length, and that many bytes.
fn block<'a>(rest: &mut &'a [u8]) -> &'a [u8] {
    let length = line(rest).parse().unwrap_or(0);
    rest.split_off(..length).unwrap_or_default()
}
