//! Reads one table of an SQLite file, as <https://sqlite.org/fileformat.html> describes it.

use std::collections::BTreeSet;

pub(super) const MAGIC: &[u8] = b"SQLite format 3\0";
const INTERIOR: u8 = 5;
const LEAF: u8 = 13;

/// The values of each row, as they are stored. `None` means damage, or no such table.
pub(super) fn rows(file: &[u8], table: &str) -> Option<Vec<Vec<Vec<u8>>>> {
    let page_size = match number(file.get(16..18)?) {
        1 => 1 << 16,
        size => size,
    };
    let usable = page_size.checked_sub(usize::from(*file.get(20)?)).filter(|size| *size >= 480)?;
    let mut pages = Pages { file, page_size, usable, seen: BTreeSet::new() };
    let root = pages.rows(1)?.into_iter().find_map(|row| match &row[..] {
        [kind, name, _, root, ..] if kind == b"table" && name == table.as_bytes() => {
            Some(number(root))
        }
        _ => None,
    })?;
    pages.rows(root)
}

struct Pages<'a> {
    file: &'a [u8],
    page_size: usize,
    usable: usize,
    seen: BTreeSet<usize>,
}

impl<'a> Pages<'a> {
    /// Each page is given once, so a loop in a damaged file ends.
    fn take(&mut self, page: usize) -> Option<&'a [u8]> {
        let start = page.checked_sub(1)?.checked_mul(self.page_size)?;
        self.file.get(start..)?.get(..self.usable).filter(|_| self.seen.insert(page))
    }

    fn rows(&mut self, root: usize) -> Option<Vec<Vec<Vec<u8>>>> {
        let (mut rows, mut next) = (Vec::new(), vec![root]);
        while let Some(index) = next.pop() {
            let page = self.take(index)?;
            let header = &page[if index == 1 { 100 } else { 0 }..];
            let pointers = match header[0] {
                LEAF => &header[8..],
                INTERIOR => {
                    next.push(number(&header[8..12]));
                    &header[12..]
                }
                _ => return None,
            };
            let mut room = self.usable;
            for pointer in pointers.get(..2 * number(&header[3..5]))?.chunks(2) {
                let cell = page.get(number(pointer)..)?;
                match header[0] {
                    LEAF => rows.push(values(&self.payload(cell, &mut room)?)?),
                    _ => next.push(number(cell.get(..4)?)),
                }
            }
        }
        Some(rows)
    }

    /// `room` is what the page's other cells have left: overlapping ones could fill the memory.
    fn payload(&mut self, mut cell: &[u8], room: &mut usize) -> Option<Vec<u8>> {
        let (size, _row_id) = (varint(&mut cell)?, varint(&mut cell)?);
        let (most, least) = (self.usable - 35, (self.usable - 12) * 32 / 255 - 23);
        let local = match size {
            size if size <= most => size,
            size => Some(least + (size - least) % (self.usable - 4))
                .filter(|it| *it <= most)
                .unwrap_or(least),
        };
        *room = room.checked_sub(local)?;
        let (start, mut link) = cell.split_at_checked(local)?;
        let mut payload = start.to_vec();
        while payload.len() < size {
            link = self.take(number(link.get(..4)?))?;
            payload.extend(link[4..].iter().take(size - payload.len()));
        }
        Some(payload)
    }
}

fn values(record: &[u8]) -> Option<Vec<Vec<u8>>> {
    let (mut header, mut body) = record.split_at_checked(varint(&mut &*record)?)?;
    varint(&mut header)?;
    let mut values = Vec::new();
    // SQLite allows no more columns.
    while !header.is_empty() && values.len() < 2000 {
        let size = match varint(&mut header)? {
            kind @ 0..12 => [0, 1, 2, 3, 4, 6, 8, 8, 0, 0, 0, 0][kind],
            kind => (kind - 12) / 2,
        };
        values.push(body.split_off(..size)?.to_vec());
    }
    Some(values)
}

fn number(bytes: &[u8]) -> usize {
    bytes.iter().fold(0, |number, byte| number << 8 | usize::from(*byte))
}

fn varint(bytes: &mut &[u8]) -> Option<usize> {
    let mut number = 0;
    for _ in 0..8 {
        let byte = *bytes.split_off_first()?;
        number = number << 7 | usize::from(byte & 0x7f);
        if byte < 0x80 {
            return Some(number);
        }
    }
    Some(number << 8 | usize::from(*bytes.split_off_first()?))
}
