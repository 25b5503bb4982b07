//! RPM's database of installed packages: SQLite, SUSE's NDB, or the Berkeley DB of RHEL 8 and before.

use super::package::Package;
use super::sqlite;
use crate::rpm::{Header, Identity};
use crate::{Context, Error, Result};

const NDB_MAGIC: &[u8] = b"RpmP";
const BERKELEY_HASH_MAGIC: usize = 0x06_1561;

pub(super) fn packages(file: &[u8]) -> Result<Vec<Package>> {
    let headers = if file.starts_with(sqlite::MAGIC) {
        sqlite::rows(file, "Packages")
            .and_then(|rows| rows.into_iter().map(|mut row| row.pop()).collect())
    } else if file.starts_with(NDB_MAGIC) {
        ndb(file)
    } else if number(file, 12, 4) == Some(BERKELEY_HASH_MAGIC) {
        berkeley(file)
    } else if file.is_empty() {
        Some(Vec::new())
    } else {
        return Err(Error::damaged("it has no format of RPM database that sealift knows"));
    };
    let mut packages = Vec::new();
    for bytes in headers.ok_or_else(|| Error::damaged("the RPM database is damaged"))? {
        let header = Header::read_bare(&mut &bytes[..]).context("a package's entry is damaged")?;
        let Identity { name, epoch, version, release, architecture, source } = header.identity();
        // RPM keeps the keys that it trusts as packages.
        if name != "gpg-pubkey" {
            let epoch = epoch.map(|epoch| epoch.to_string()).unwrap_or_default();
            let colon = if epoch.is_empty() { "" } else { ":" };
            let package = Package::new("rpm", &name, &format!("{epoch}{colon}{version}-{release}"));
            packages.push(
                package.with("arch", &architecture).with("epoch", &epoch).with("upstream", &source),
            );
        }
    }
    Ok(packages)
}

/// The first pages hold slots of 16 bytes. Each gives the block at which a package's entry starts.
fn ndb(file: &[u8]) -> Option<Vec<Vec<u8>>> {
    let (slots, mut room) = (file.get(32..number(file, 12, 4)? * 4096)?, file.len());
    let used = slots.chunks_exact(16).filter(|slot| number(slot, 4, 4) != Some(0));
    used.map(|slot| {
        let entry = file.get(number(slot, 8, 4)? * 16..).filter(|it| it.starts_with(b"BlbS"))?;
        let header = entry.get(16..16 + number(entry, 12, 4)?)?;
        room = room.checked_sub(header.len())?;
        Some(header.to_vec())
    })
    .collect()
}

/// A hash page lists keys and values in turn. A large value is a chain of pages of its own.
fn berkeley(file: &[u8]) -> Option<Vec<Vec<u8>>> {
    const PAGE_HEADER: usize = 26;
    const HASH_PAGES: [u8; 2] = [2, 13];
    const INLINE: u8 = 1;
    const OFF_PAGE: u8 = 3;
    let page_size = number(file, 20, 4).filter(|size| *size >= 512)?;
    let (mut headers, mut room) = (Vec::new(), file.len());
    file.get(..(number(file, 32, 4)? + 1).checked_mul(page_size)?)?;
    for page in file.chunks_exact(page_size).filter(|page| HASH_PAGES.contains(&page[25])) {
        let start = |item: usize| number(page, PAGE_HEADER + 2 * item, 2);
        for key in (0..number(page, 20, 2)?).step_by(2) {
            // Items are laid out from the end of the page.
            let (value, mut header) = (page.get(start(key + 1)?..start(key)?)?, Vec::new());
            match *value.first()? {
                // Package number 0 holds a counter.
                INLINE if number(page, start(key)? + 1, 4)? == 0 => continue,
                INLINE => header.extend(&value[1..]),
                OFF_PAGE => {
                    let (mut next, size) = (number(value, 4, 4)?, number(value, 8, 4)?);
                    while header.len() < size.min(room + 1) {
                        let part = file.chunks_exact(page_size).nth(next).filter(|_| next != 0)?;
                        header.extend(part[PAGE_HEADER..].iter().take(size - header.len()));
                        next = number(part, 16, 4)?;
                    }
                }
                _ => return None,
            }
            room = room.checked_sub(header.len())?;
            headers.push(header);
        }
    }
    Some(headers)
}

/// Little-endian, as amd64 and arm64 write both formats.
fn number(bytes: &[u8], at: usize, width: usize) -> Option<usize> {
    let bytes = bytes.get(at..at + width)?;
    Some(bytes.iter().rev().fold(0, |number, byte| number << 8 | usize::from(*byte)))
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        /// Small numbers are valid pages, offsets and sizes, so they lead further than noise.
        #[test]
        fn no_file_makes_a_reader_panic(
            format in 0..3usize,
            changes in prop::collection::vec((0..4usize, 0..128usize, prop_oneof![0..14u8, any::<u8>()]), 0..200),
        ) {
            let mut file = vec![0; 8192];
            changes.iter().for_each(|(page, at, byte)| file[page * 512 + at] = *byte);
            let marks: [&[(usize, &[u8])]; 3] = [
                &[(0, sqlite::MAGIC), (16, &[2, 0]), (100, &[13, 0, 0, 0])],
                &[(0, NDB_MAGIC), (12, &[1, 0, 0, 0]), (512, b"BlbS")],
                &[(12, &[0x61, 0x15, 6, 0]), (20, &[0, 2, 0, 0]), (32, &[3, 0, 0, 0]), (537, &[13])],
            ];
            marks[format].iter().for_each(|(at, mark)| file[*at..][..mark.len()].copy_from_slice(mark));
            if let Err(error) = packages(&file) {
                prop_assert!(error.to_string().contains("damaged"));
            }
        }
    }
}
