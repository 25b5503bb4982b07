//! sealift's lines in `/etc/hosts`.

use sealift_disk::Disk;
use sealift_image::Result;

const HOSTS: &str = "/etc/hosts";
const MARK: &[u8] = b" # sealift";

/// Replaces our lines, and leaves every byte of the user's.
pub(super) fn set_aliases(disk: &Disk, aliases: &[String]) -> Result<()> {
    let Some(old) = disk.read(HOSTS)?.or((!aliases.is_empty()).then(Vec::new)) else {
        return Ok(());
    };
    let alias_in = |line: &[u8]| {
        line.strip_suffix(b"\n").unwrap_or(line).strip_suffix(MARK).map(<[u8]>::to_vec)
    };
    let lines = || old.split_inclusive(|&byte| byte == b'\n');
    let mut new = old.clone();
    if lines().filter_map(alias_in).ne(aliases.iter().map(String::as_bytes)) {
        new = lines().filter(|line| alias_in(line).is_none()).flatten().copied().collect();
        new.extend(
            (!aliases.is_empty() && new.last().is_some_and(|it| *it != b'\n')).then_some(b'\n'),
        );
        new.extend(aliases.iter().flat_map(|alias| [alias.as_bytes(), MARK, b"\n"].concat()));
    }
    disk.edit(HOSTS, &new)
}
