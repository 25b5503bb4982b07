//! Tar archives as trees.

use std::io::{self, Read};
use std::process::Command;
use std::sync::Arc;
use std::time::Duration;

use sealift_image::layer::{self, Layer};
use sealift_image::oci::Descriptor;
use sealift_image::{Context, Hasher, Result, Tree};

use crate::cache::{self, Cache};
use crate::files::{File, Files, Reader};
use crate::program;

/// The tree in `file`, or `None` if it is no tar archive, compressed or not.
pub(super) fn archive(cache: &Cache, file: &File) -> Result<Option<Files>> {
    let mut reader = Reader::default();
    let program = match reader.start(file, 6)?[..] {
        [0xfd, b'7', b'z', b'X', b'Z', 0] => Some("xz"),
        [b'B', b'Z', b'h', b'1'..=b'9', ..] => Some("bzip2"),
        _ if is_tar(layer::decompress(reader.open(file)?)?) => None,
        _ => return Ok(None),
    };
    let key = cache::key("archive", &reader.digest(file)?)?;
    let layer = match cache.layer(key) {
        Some(layer) => layer,
        None => {
            let blob = match program {
                Some(program) => decompress_with(program, cache, reader.open(file)?)?,
                None => cache.add(reader.open(file)?)?,
            };
            let content = || Result::<_>::Ok(layer::decompress(cache.blobs.read_blob(&blob)?)?);
            if !is_tar(content()?) {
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
fn is_tar(mut content: impl Read) -> bool {
    let mut header = tar::Header::new_old();
    content.read_exact(header.as_mut_bytes()).is_ok() && {
        let stated = header.cksum().ok();
        header.set_cksum();
        stated == header.cksum().ok()
    }
}

fn decompress_with(program: &str, cache: &Cache, mut content: impl Read) -> Result<Descriptor> {
    let (mut packed, plain) = (cache.blobs.scratch_file()?, cache.blobs.scratch_file()?);
    io::copy(&mut content, &mut packed)?;
    let mut command = Command::new(program);
    command.arg("-dc").stdin(packed.reopen()?).stdout(plain.reopen()?);
    program::run(&mut command, Duration::from_secs(3600)).context("cannot unpack the archive")?;
    cache.add(plain)
}
