//! Debian packages, and the flat repository that apt reads.

use std::io::{self, Read};

use sealift_image::{Digest, Error, Result};

use super::Package;
use crate::cache::Cache;
use crate::files::{File, Reader};
use crate::unpack;

const MAX_CONTROL: u64 = 32 << 20;

pub(super) fn read(
    cache: &Cache,
    content: impl Read,
    digest: Digest,
    size: u64,
) -> Result<Package> {
    let archive = File::bytes(control_archive(content, size)?);
    let mut reader = Reader::default();
    let mut control = String::new();
    for entry in tar::Archive::new(unpack::decompress(cache, &mut reader, &archive)?).entries()? {
        let entry = entry?;
        if matches!(&*entry.path_bytes(), b"./control" | b"control") {
            let mut bytes = Vec::new();
            entry.take(MAX_CONTROL).read_to_end(&mut bytes)?;
            control = String::from_utf8_lossy(&bytes).into_owned();
        }
    }
    let lines = || control.lines().take_while(|line| !line.trim().is_empty());
    let field = |name: &str| {
        let mut fields = lines().filter_map(|line| line.split_once(':'));
        let value = fields.find(|(key, _)| key.eq_ignore_ascii_case(name)).map(|(_, v)| v.trim());
        value.ok_or_else(|| Error::damaged(format!("its control file has no {name}")))
    };
    let (name, architecture) = (field("Package")?, field("Architecture")?);
    let file_name = format!("{name}_{}_{architecture}.deb", field("Version")?.replace(':', "_"));
    let fields: String = lines().flat_map(|line| [line, "\n"]).collect();
    let entry =
        format!("{fields}Filename: ./{file_name}\nSize: {size}\nSHA256: {}\n\n", digest.hex());
    Ok(Package { name: name.into(), architecture: architecture.into(), file_name, entry })
}

/// The `control.tar` of an `ar` archive, which must be as long as its members say.
fn control_archive(mut content: impl Read, size: u64) -> Result<Vec<u8>> {
    let cut_off = || Error::damaged("it is cut off, or no deb");
    let (mut control, mut position) = (Vec::new(), 8);
    content.read_exact(&mut [0; 8])?;
    loop {
        let mut header = [0; 60];
        content.read_exact(&mut header).map_err(|_| cut_off())?;
        let length =
            str::from_utf8(&header[48..58]).ok().and_then(|n| n.trim().parse::<u64>().ok());
        let length = length.filter(|length| position + 60 + length <= size).ok_or_else(cut_off)?;
        if header.starts_with(b"data.tar") {
            return Ok(control);
        }
        let mut member = (&mut content).take(length.next_multiple_of(2));
        if header.starts_with(b"control.tar") {
            (&mut member).take(length.min(MAX_CONTROL)).read_to_end(&mut control)?;
        }
        io::copy(&mut member, &mut io::sink())?;
        position += 60 + length.next_multiple_of(2);
    }
}

pub(super) fn index<'a>(entries: impl Iterator<Item = &'a str>) -> Vec<(&'static str, String)> {
    vec![("Packages", entries.collect())]
}
