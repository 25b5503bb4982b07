//! Programs for the wrong processor, found before a host tries to start them.

use sealift_image::{Error, Result};

use crate::files::Reader;
use crate::stage::Stage;

/// ELF's number for a processor, OCI's name, and other names that files go by.
const MACHINES: &[(u16, &str, &[&str])] = &[
    (3, "386", &["i686"]),
    (21, "ppc64le", &["ppc64"]),
    (22, "s390x", &[]),
    (40, "arm", &[]),
    (62, "amd64", &["x86_64", "x86-64"]),
    (183, "arm64", &["aarch64"]),
    (243, "riscv64", &[]),
    (258, "loong64", &["loongarch64"]),
];

/// Checks the programs that the stage adds. One whose path names its own architecture, as
/// `arm64/bin/tool` does, is there on purpose.
pub(crate) fn check(stage: &Stage) -> Result<()> {
    let wanted = stage.image.platform.architecture.as_str();
    let (mut reader, mut wrong) = (Reader::default(), Vec::new());
    for (path, item) in stage.files.iter().filter(|(path, item)| !item.is(stage.base.get(path))) {
        // Downloads and checkouts often lose the x, and a script puts it back.
        let may_run = |mode: u32| {
            mode & 0o111 != 0 || ["bin", "opt", "cni"].iter().any(|f| path.starts_with(f))
        };
        let Some(file) = item.file().filter(|file| may_run(file.mode)) else { continue };
        let machine = match reader.start(file, 20)?[..] {
            [0x7f, b'E', b'L', b'F', _, 1, .., low, high]
            | [0x7f, b'E', b'L', b'F', _, 2, .., high, low] => u16::from_le_bytes([low, high]),
            _ => continue,
        };
        let Some((_, name, others)) = MACHINES.iter().find(|(number, ..)| *number == machine)
        else {
            continue;
        };
        let path = path.to_string();
        let declared = std::iter::once(name).chain(*others).any(|name| path.contains(name));
        if !(*name == wanted || (*name, wanted) == ("386", "amd64") || declared) {
            wrong.push(format!("{path} is a binary for {name}"));
        }
    }
    if wrong.is_empty() {
        return Ok(());
    }
    let more = wrong.len().checked_sub(11).map(|more| format!("and {} more", more + 1));
    wrong.truncate(10);
    wrong.extend(more);
    Err(Error::input(wrong.join("\n"))
        .context(format!("the image is for {}, and not all its binaries are", stage.image.platform))
        .with_help("choose each platform's own with ${ARCH}, as in COPY ${ARCH}/bin bin"))
}
