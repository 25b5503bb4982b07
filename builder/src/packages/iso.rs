//! The packages on an ISO 9660 image. Its short names are enough, since a package says
//! what it is called.

use std::collections::BTreeSet;
use std::os::unix::fs::FileExt;
use std::sync::Arc;

use sealift_image::{Error, Result, Store};

use crate::files::{File, Reader};

const SECTOR: usize = 2048;
const FIRST_DESCRIPTOR: usize = 16 * SECTOR;
const MAX_LISTINGS: u64 = 256 << 20;
const IS_FOLDER: u8 = 2;
const IS_CONTINUED: u8 = 128;

pub(super) fn is_image(file: &File) -> Result<bool> {
    let start = Reader::default().start(file, FIRST_DESCRIPTOR as u64 + 6)?;
    Ok(start.get(FIRST_DESCRIPTOR + 1..) == Some(b"CD001"))
}

pub(super) fn packages(store: &Store, image: &File) -> Result<Vec<(String, File)>> {
    let disk = Arc::new(image.on_disk(store)?);
    let damaged = || Error::damaged("it is cut off or damaged");
    let mut budget = MAX_LISTINGS;
    let mut read = |offset: u64, size: u64| {
        budget = budget.checked_sub(size).ok_or_else(damaged)?;
        let mut bytes = vec![0; size as usize];
        disk.read_exact_at(&mut bytes, offset).map_err(|_| damaged())?;
        Ok::<_, Error>(bytes)
    };
    let descriptors = read(FIRST_DESCRIPTOR as u64, 4 * SECTOR as u64)?;
    let primary = descriptors.chunks(SECTOR).find(|sector| sector[0] == 1).ok_or_else(damaged)?;
    let (mut folders, mut seen, mut found) =
        (vec![extent(&primary[156..])], BTreeSet::new(), Vec::new());
    while let Some((offset, size)) = folders.pop() {
        if !seen.insert(offset) {
            continue;
        }
        for mut sector in read(offset, size)?.chunks(SECTOR) {
            while let [length @ 1..=255, ..] = sector {
                let (record, rest) =
                    sector.split_at_checked(usize::from(*length)).ok_or_else(damaged)?;
                let name =
                    record.get(32).and_then(|&count| record.get(33..33 + usize::from(count)));
                let name =
                    name.ok_or_else(damaged)?.split(|&b| b == b';').next().unwrap_or_default();
                let (offset, size) = extent(record);
                if record[25] & IS_FOLDER != 0 {
                    folders.push((offset, size));
                // A link has no content.
                } else if super::is_package_name(name) && size > 0 {
                    let name = String::from_utf8_lossy(name).into_owned();
                    if record[25] & IS_CONTINUED != 0 || offset + size > image.size {
                        return Err(Error::damaged(format!(
                            "{name} is cut off, or larger than 4 GiB"
                        )));
                    }
                    found.push((name, File::part_of(&disk, offset, size)?));
                }
                sector = rest;
            }
        }
    }
    Ok(found)
}

/// The offset and size of what a record of at least 33 bytes stands for.
fn extent(record: &[u8]) -> (u64, u64) {
    let number = |at: usize| u64::from(u32::from_le_bytes(std::array::from_fn(|n| record[at + n])));
    (number(2) * SECTOR as u64, number(10))
}
