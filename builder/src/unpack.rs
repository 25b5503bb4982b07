//! Tar archives as trees.

use std::io::{self, Read};
use std::process::Command;
use std::sync::Arc;
use std::time::Duration;

use sealift_image::layer::{self, Layer};
use sealift_image::{Context, Hasher, Result, Tree};

use crate::cache::{self, Cache};
use crate::files::{File, Files, Reader};
use crate::program;

/// The tree in `file`, or `None` if it is no tar archive, compressed or not.
pub(crate) fn archive(cache: &Cache, file: &File) -> Result<Option<Files>> {
    let mut reader = Reader::default();
    let is_ours = program_for(file)?.is_none();
    if is_ours && !is_tar(layer::decompress(reader.open(file)?)?)? {
        return Ok(None);
    }
    let digest = reader.digest(file)?;
    let key = cache::key("archive", &digest)?;
    let layer = match cache.layer(key) {
        Some(layer) => layer,
        None => {
            // As a layer, it is indexed and repacked once, and its files are read like a base's.
            let blob = match cache.blob(digest) {
                _ if !is_ours => cache.add(decompress(cache, &mut reader, file)?)?,
                Some(downloaded) => downloaded,
                None => cache.add(reader.open(file)?)?,
            };
            let content = || Result::<_>::Ok(layer::decompress(cache.blobs.read_blob(&blob)?)?);
            if !is_tar(content()?)? {
                return Ok(None);
            }
            let mut hasher = Hasher::default();
            io::copy(&mut content()?, &mut hasher).context("cannot unpack the archive")?;
            let layer = Layer { blob, diff_id: hasher.finish(), index: None };
            cache.remember(key, &layer)?;
            layer
        }
    };
    let mut tree = Tree::default();
    tree.apply(&cache.blobs, &layer).context("cannot unpack the archive")?;
    Ok(Some(Files::of(&Arc::new(tree))))
}

/// Whether the first block is a header, by its checksum.
fn is_tar(content: impl Read) -> Result<bool> {
    let mut block = Vec::new();
    content.take(512).read_to_end(&mut block).context("cannot unpack the archive")?;
    Ok(block.len() == 512 && {
        let mut header = tar::Header::from_byte_slice(&block).clone();
        let stated = header.cksum().ok();
        header.set_cksum();
        stated == header.cksum().ok()
    })
}

/// The program that undoes a compression which sealift cannot.
fn program_for(file: &File) -> Result<Option<&'static str>> {
    Ok(match Reader::default().start(file, 10)?[..] {
        [0xfd, b'7', b'z', b'X', b'Z', 0, ..] => Some("xz"),
        [b'B', b'Z', b'h', _, b'1', b'A', b'Y', b'&', b'S', b'Y'] => Some("bzip2"),
        _ => None,
    })
}

/// Undoes gzip, zstd, xz or bzip2.
pub(crate) fn decompress<'a, 'f>(
    cache: &Cache,
    reader: &'a mut Reader<'f>,
    file: &'f File,
) -> Result<Box<dyn Read + 'a>> {
    let Some(program) = program_for(file)? else {
        return Ok(layer::decompress(reader.open(file)?)?);
    };
    let plain = cache.blobs.scratch_file()?;
    let mut command = Command::new(program);
    command.arg("-dc").stdin(file.on_disk(&cache.blobs)?).stdout(plain.reopen()?);
    program::run(&mut command, Duration::from_secs(3600)).context("cannot decompress it")?;
    Ok(Box::new(plain))
}

/// The files of a tar archive that have Linux capabilities, which a tree does not keep.
pub(crate) fn with_capabilities(cache: &Cache, file: &File) -> Result<Vec<String>> {
    let mut reader = Reader::default();
    let key = cache::key("capabilities", &reader.digest(file)?)?;
    if let Some(names) = cache.recall(key) {
        return Ok(names);
    }
    let (mut archive, mut names) =
        (tar::Archive::new(decompress(cache, &mut reader, file)?), Vec::new());
    for entry in archive.entries()? {
        let mut entry = entry?;
        // The reader cannot parse a record whose binary value has a newline, and this may be one.
        let is_capability = |record: io::Result<tar::PaxExtension>| {
            record.map_or(true, |it| it.key_bytes().ends_with(b".xattr.security.capability"))
        };
        if entry.pax_extensions()?.into_iter().flatten().any(is_capability) {
            names.push(
                String::from_utf8_lossy(&entry.path_bytes()).trim_start_matches("./").to_owned(),
            );
        }
    }
    cache.remember(key, &names)?;
    Ok(names)
}
