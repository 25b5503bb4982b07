//! Taking secrets out of this process's argument list, which every user can read.

use std::fs::{self, OpenOptions};
use std::io;
use std::os::unix::fs::FileExt;

use sealift_image::report::{Reporter, conceal};

/// Overwrites each argument that ends in one of `secrets`, and keeps them out of the log.
/// Call it once flags are parsed.
pub(crate) fn hide<'a>(secrets: impl IntoIterator<Item = &'a str>, reporter: &Reporter) {
    for secret in secrets.into_iter().filter(|secret| !secret.is_empty()) {
        conceal(secret);
        if let Err(error) = overwrite(secret.as_bytes()) {
            reporter.warn(format!(
                "a secret given as a flag stays visible in the process list: {error}"
            ));
        }
    }
}

/// As [`hide`], for the values of `NAME=value` pairs.
pub(crate) fn hide_values(pairs: &[String], reporter: &Reporter) {
    // `A=1,B=2` may be two pairs.
    let pieces = pairs.iter().flat_map(|pairs| pairs.split(','));
    pieces.filter_map(|pair| pair.split_once('=')).for_each(|(_, value)| conceal(value));
    hide(pairs.iter().filter_map(|pair| Some(pair.split_once('=')?.1)), reporter);
}

fn overwrite(secret: &[u8]) -> io::Result<()> {
    let (arguments, ending) = (fs::read("/proc/self/cmdline")?, [secret, b"\0"].concat());
    let found = arguments.windows(ending.len()).enumerate().filter(|(_, window)| *window == ending);
    for (offset, _) in found {
        // Field 48 is where the arguments start; the second, the name, may hold blanks.
        let stat = fs::read_to_string("/proc/self/stat")?;
        let start = stat
            .rsplit(')')
            .next()
            .and_then(|rest| rest.split_whitespace().nth(45)?.parse::<u64>().ok());
        let start = start.ok_or_else(|| io::Error::other("/proc/self/stat does not locate it"))?;
        let memory = OpenOptions::new().write(true).open("/proc/self/mem")?;
        memory.write_all_at(&vec![b'*'; secret.len()], start + offset as u64)?;
    }
    Ok(())
}
