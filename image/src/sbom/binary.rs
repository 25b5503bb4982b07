//! What is compiled into an ELF binary: Go modules, and the Rust crates that cargo-auditable lists.

use std::fs::File;
use std::io::{self, Read, Seek};

use flate2::read::ZlibDecoder;
use object::read::ReadCache;
use object::{Object, ObjectSection, ObjectSegment, ReadRef};
use serde::Deserialize;

use super::go;
use super::package::Package;
use crate::{Context, Error, Result, oci};

/// The inner error says that the binary is damaged, and the outer one that reading failed.
/// Of a file that is no binary, only the first bytes are read.
pub(super) fn packages(
    content: &mut impl Read,
    mut scratch: &File,
) -> Result<Result<Vec<Package>>> {
    let mut magic = Vec::new();
    content.take(4).read_to_end(&mut magic)?;
    if magic != object::elf::ELFMAG {
        return Ok(Ok(Vec::new()));
    }
    // The table of sections is at the end, and a binary may be larger than memory.
    scratch.rewind()?;
    let mut whole = io::BufReader::with_capacity(1 << 18, magic.chain(content));
    scratch.set_len(io::copy(&mut whole, &mut scratch)?)?;
    Ok(read(&ReadCache::new(scratch)))
}

fn read(file: &ReadCache<&File>) -> Result<Vec<Package>> {
    let elf = object::File::parse(file).context("the binary is damaged")?;
    let section = |name| {
        let Some(section) = elf.section_by_name(name) else { return Ok(None) };
        if section.size() > oci::MAX_DOCUMENT {
            return Err(Error::damaged(format!("its section {name} is too large")));
        }
        // A file of debug symbols has the section's name, and no content.
        let data = section.data().with_context(|| format!("its section {name} is damaged"))?;
        Ok(Some(data).filter(|data| !data.is_empty()))
    };
    let mut packages = Vec::new();
    if let Some(header) = section(".go.buildinfo")? {
        let memory = |address, size| {
            // Not `data_range`, which reads and keeps each whole segment.
            let offset = elf.segments().find_map(|segment| {
                let ((start, length), within) =
                    (segment.file_range(), u64::checked_sub(address, segment.address())?);
                (within.checked_add(size)? <= length).then_some(start.checked_add(within)?)
            });
            file.read_bytes_at(offset.filter(|_| size <= oci::MAX_DOCUMENT)?, size).ok()
        };
        packages = go::modules(header, memory)
            .ok_or_else(|| Error::damaged("its list of Go modules is damaged"))?;
    }
    if let Some(packed) = section(".dep-v0")? {
        packages.extend(crates(packed).context("its list of Rust crates is damaged")?);
    }
    packages.sort();
    packages.dedup();
    Ok(packages)
}

fn crates(packed: &[u8]) -> serde_json::Result<Vec<Package>> {
    #[derive(Deserialize)]
    struct List {
        packages: Vec<Crate>,
    }
    #[derive(Deserialize)]
    struct Crate {
        name: String,
        version: String,
        kind: Option<String>,
    }
    let json = io::BufReader::new(ZlibDecoder::new(packed).take(oci::MAX_DOCUMENT));
    let List { packages } = serde_json::from_reader(json)?;
    let linked = packages.iter().filter(|it| it.kind.as_deref() != Some("build"));
    Ok(linked.map(|it| Package::new("cargo", &it.name, &it.version)).collect())
}
