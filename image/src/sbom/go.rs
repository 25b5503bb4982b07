//! The build information in a Go binary, which `go version -m` prints.

use super::package::Package;

const MAGIC: &[u8] = b"\xff Go buildinf:";
const BIG_ENDIAN: u8 = 1;
/// Since Go 1.18 the two strings follow the header. Before, it pointed to them.
const INLINE: u8 = 2;
/// The bytes on each side of the list of modules.
const SENTINEL: usize = 16;

/// `memory` gives so many bytes at an address of the loaded binary. `None` means damage.
pub(super) fn modules<'a>(
    header: &'a [u8],
    memory: impl Fn(u64, u64) -> Option<&'a [u8]>,
) -> Option<Vec<Package>> {
    let (&[width, flags], pointers) = header.strip_prefix(MAGIC)?.split_first_chunk()?;
    let (version, list) = if flags & INLINE != 0 {
        // Each has its length before it as a varint, which is how postcard writes bytes too.
        postcard::from_bytes(header.get(32..)?).ok()?
    } else {
        let pair = |bytes: &[u8]| {
            let (first, second) = bytes.get(..2 * usize::from(width))?.split_at(width.into());
            let push = |number: u64, byte: &u8| number << 8 | u64::from(*byte);
            Some([first, second].map(|word| match flags & BIG_ENDIAN {
                0 => word.iter().rev().fold(0, push),
                _ => word.iter().fold(0, push),
            }))
        };
        let string = |address| match pair(memory(address, 2 * u64::from(width))?)? {
            [_, 0] => Some(&[][..]),
            [start, length] => memory(start, length),
        };
        let [version, list] = pair(pointers)?;
        // A binary that was built without modules may have no list.
        (string(version)?, string(list).unwrap_or_default())
    };
    let list = list.get(SENTINEL..list.len().saturating_sub(SENTINEL)).unwrap_or_default();
    Some(parse(str::from_utf8(version).ok()?, &String::from_utf8_lossy(list)))
}

fn parse(toolchain: &str, list: &str) -> Vec<Package> {
    // Experiments follow the version: `go1.24.4 X:boringcrypto`, or `go1.26.0-X:nodwarf5`.
    let toolchain = toolchain.strip_prefix("go").and_then(|it| it.split([' ', '-']).next());
    let mut modules = vec![("stdlib", toolchain.unwrap_or_default())];
    for line in list.lines() {
        let mut fields = line.split('\t');
        let [kind, path, version] = [(); 3].map(|()| fields.next().unwrap_or_default());
        let version = if version == "(devel)" { "" } else { version };
        match (kind, modules.last_mut()) {
            ("mod" | "dep", _) => modules.push((path, version)),
            // A directory in its place has no version, and its path is no name.
            ("=>", Some(replaced)) if version.is_empty() => replaced.1 = "",
            ("=>", Some(replaced)) => *replaced = (path, version),
            _ => {}
        }
    }
    modules.into_iter().map(|(path, version)| Package::new("golang", path, version)).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_replaced_module_is_listed_as_what_was_compiled() {
        let list = "path\ta/cmd\nmod\ta\t(devel)\t\ndep\tx.io/b\tv1.0.0\n=>\ty.io/B/v2\tv2.1.0+x\th1:\n\n\
                    dep\tx.io/c\tv0.0.0\n=>\t./c\t(devel)\t\n\nbuild\t-compiler=gc\n";
        let purls: Vec<_> = parse("go1.24.4 X:fips", list).iter().map(Package::purl).collect();
        let expected = ["stdlib@1.24.4", "a", "y.io/B/v2@v2.1.0%2Bx", "x.io/c"];
        assert_eq!(purls, expected.map(|it| format!("pkg:golang/{it}")));
    }
}
