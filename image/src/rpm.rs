//! RPM headers, as a package's file and the database of installed packages hold them.

use std::collections::BTreeMap;
use std::io::Read;

use crate::{Error, Result};

const MAGIC: [u8; 3] = [0x8e, 0xad, 0xe8];
const MAX_HEADER: usize = 64 << 20;

const NAME: u32 = 1000;
const VERSION: u32 = 1001;
const RELEASE: u32 = 1002;
const EPOCH: u32 = 1003;
const ARCHITECTURE: u32 = 1022;
const SOURCE_PACKAGE: u32 = 1044;

pub struct Header {
    /// Where each tag's values start, and how many there are.
    tags: BTreeMap<u32, (usize, usize)>,
    data: Vec<u8>,
    length: usize,
}

/// Which package a header describes. What the header lacks is empty.
pub struct Identity {
    pub name: String,
    pub epoch: Option<u32>,
    pub version: String,
    pub release: String,
    pub architecture: String,
    /// The file name of the source package.
    pub source: String,
}

impl Header {
    /// One of the two in a package's file.
    pub fn read(content: &mut impl Read) -> Result<Self> {
        if !exactly(content, 8)?.starts_with(&MAGIC) {
            return Err(Error::damaged("its header is damaged"));
        }
        Self::read_bare(content)
    }

    /// A database leaves out the magic number.
    pub(crate) fn read_bare(content: &mut impl Read) -> Result<Self> {
        let [count, size] = words(&exactly(content, 8)?).map(|word| word as usize);
        if count * 16 + size > MAX_HEADER {
            return Err(Error::damaged("its header is damaged"));
        }
        let table = exactly(content, count * 16)?;
        let rows = table.chunks_exact(16).map(words);
        let tags = rows.map(|[tag, _, offset, count]| (tag, (offset as usize, count as usize)));
        Ok(Self {
            tags: tags.collect(),
            data: exactly(content, size)?,
            length: 16 + count * 16 + size,
        })
    }

    /// The bytes that it takes in a package's file.
    pub fn length(&self) -> usize {
        self.length
    }

    pub fn identity(&self) -> Identity {
        let [name, version, release, architecture, source] =
            [NAME, VERSION, RELEASE, ARCHITECTURE, SOURCE_PACKAGE]
                .map(|tag| self.texts(tag).concat());
        let epoch = self.numbers(EPOCH).first().copied();
        Identity { name, epoch, version, release, architecture, source }
    }

    fn values(&self, tag: u32) -> (&[u8], usize) {
        let (offset, count) = self.tags.get(&tag).copied().unwrap_or_default();
        (self.data.get(offset..).unwrap_or_default(), count)
    }

    pub fn texts(&self, tag: u32) -> Vec<String> {
        let (data, count) = self.values(tag);
        data.split(|&b| b == 0)
            .take(count)
            .map(|text| String::from_utf8_lossy(text).into())
            .collect()
    }

    pub fn numbers(&self, tag: u32) -> Vec<u32> {
        let (data, count) = self.values(tag);
        data.as_chunks().0.iter().take(count).map(|&word| u32::from_be_bytes(word)).collect()
    }
}

fn exactly(content: &mut impl Read, count: usize) -> Result<Vec<u8>> {
    let mut bytes = Vec::new();
    if content.take(count as u64).read_to_end(&mut bytes)? < count {
        return Err(Error::damaged("it is cut off"));
    }
    Ok(bytes)
}

fn words<const N: usize>(row: &[u8]) -> [u32; N] {
    std::array::from_fn(|number| u32::from_be_bytes(row.as_chunks().0[number]))
}
