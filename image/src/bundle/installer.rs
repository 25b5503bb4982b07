//! Writing an installer: a shell script, sealift's binaries and a bundle in one file.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io::{self, Read, Write};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use flate2::{Compression, bufread::GzEncoder};
use object::elf::{EM_AARCH64, EM_X86_64, FileHeader64, PT_INTERP};
use object::read::elf::{FileHeader, ProgramHeader};

use super::Saved;
use super::installer_frame::{CHECKSUM_SIZE, START, VERSION};
use super::output::{Output, Sink};
use crate::report::Reporter;
use crate::{Context, Digest, Error, Hasher, Result};

const SCRIPT: &str = include_str!("installer.sh");
/// The script is padded to this size, so that it can hold the offsets of what follows.
const SCRIPT_SIZE: usize = 4096;
const _: () = assert!(SCRIPT.len() + 512 <= SCRIPT_SIZE);

/// The builds of sealift that go into an installer.
pub struct Installer {
    binaries: Vec<Binary>,
}

struct Binary {
    architecture: String,
    digest: Digest,
    gzipped: Vec<u8>,
}

impl Installer {
    /// `binaries` has the path of sealift for each architecture.
    pub fn new(binaries: &BTreeMap<String, PathBuf>, reporter: &Reporter) -> Result<Self> {
        let read = |(architecture, path): (&String, &PathBuf)| {
            Binary::read(architecture, path, reporter).with_context(|| {
                format!("cannot use {} as sealift for {architecture}", path.display())
            })
        };
        Ok(Self { binaries: binaries.iter().map(read).collect::<Result<_>>()? })
    }

    /// `save` writes the bundle.
    pub fn write(
        &self,
        output: Output<'_>,
        save: impl FnOnce(Output<'_>) -> Result<Saved>,
    ) -> Result<Saved> {
        let mut out = Checksummed(Sink::open(output)?, Hasher::default());
        let (script, bundle_offset) = self.script();
        out.write_all(script.as_bytes())?;
        self.binaries.iter().try_for_each(|binary| out.write_all(&binary.gzipped))?;
        let bundle = save(Output::Stream(Box::new(&mut out)))?;
        let Checksummed(mut sink, hasher) = out;
        sink.write_all(hasher.finish().hex().as_bytes())?;
        let files = sink.finish()?;
        // FAT has no modes, and `sh FILE` needs none.
        let _ = files.iter().try_for_each(|path| make_executable(path));
        Ok(Saved { size: bundle_offset + bundle.size + CHECKSUM_SIZE, files })
    }

    fn script(&self) -> (String, u64) {
        let (mut offset, mut words, mut id) =
            (SCRIPT_SIZE as u64, String::new(), Hasher::default());
        for Binary { architecture, digest, gzipped } in &self.binaries {
            words += &format!("{architecture} {offset} {} {} ", gzipped.len(), digest.hex());
            id.update(digest.as_bytes());
            offset += gzipped.len() as u64;
        }
        let id = id.finish().short();
        let script = format!("{START}{VERSION} {offset}\nid={id}\nbinaries='{words}'\n{SCRIPT}");
        (format!("{script:\n<SCRIPT_SIZE$}"), offset)
    }
}

impl Binary {
    fn read(architecture: &str, path: &Path, reporter: &Reporter) -> Result<Self> {
        let machine = match architecture {
            "amd64" => EM_X86_64,
            "arm64" => EM_AARCH64,
            _ => return Err(Error::input("an installer is for amd64 and arm64")),
        };
        let (bytes, order) = (fs::read(path)?, object::LittleEndian);
        let header =
            FileHeader64::parse(&bytes[..]).ok().filter(|it| it.e_machine(order) == machine);
        let segments = header.and_then(|header| header.program_headers(order, &bytes[..]).ok());
        let segments = segments
            .ok_or_else(|| Error::input(format!("it is no Linux binary for {architecture}")))?;
        if segments.iter().any(|segment| segment.p_type(order) == PT_INTERP) {
            reporter.warn(format!(
                "sealift for {architecture} is linked dynamically, and may not start at the site; \
                 the binaries of a release archive are static"
            ));
        }
        let (task, mut gzipped) =
            (reporter.task(format!("sealift for {architecture}"), "compress"), Vec::new());
        GzEncoder::new(&bytes[..], Compression::default()).read_to_end(&mut gzipped)?;
        task.finish("");
        Ok(Self { architecture: architecture.into(), digest: Digest::of(&bytes), gzipped })
    }
}

/// For whoever may read it.
fn make_executable(path: &Path) -> io::Result<()> {
    let file = File::open(path)?;
    let mode = file.metadata()?.permissions().mode();
    file.set_permissions(fs::Permissions::from_mode(mode | (mode & 0o444) >> 2))?;
    file.sync_all()
}

struct Checksummed<W>(W, Hasher);

impl<W: Write> Write for Checksummed<W> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.0.write(bytes).inspect(|&count| self.1.update(&bytes[..count]))
    }

    fn flush(&mut self) -> io::Result<()> {
        self.0.flush()
    }
}
