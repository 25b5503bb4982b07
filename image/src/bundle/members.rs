//! The files of a tar or a folder, by name. Nothing is ever written under a name from an archive.

use std::cell::Cell;
use std::collections::BTreeMap;
use std::fs;
use std::io::{self, Read};
use std::path::Path;

use tar::{Entry, EntryType};

use super::extent::Extent;
use super::installer_frame;
use crate::layer::{MAX_HEADERS, Rationed};
use crate::oci::{self, Descriptor};
use crate::report::{Size, Task};
use crate::source::MAX_BLOB;
use crate::{Context, Digest, Error, ErrorKind, Result, Transaction, TreePath, layer};

const MAX_MEMBERS: usize = 200_000;
const MAX_LINKS_IN_A_ROW: usize = 16;
const BLOCK: usize = 512;

#[derive(Debug, Clone)]
pub(super) struct Member {
    pub(super) extent: Extent,
    /// Set if the member came from a stream, and is now a file of its own with this digest.
    pub(super) spooled: Option<Digest>,
}

#[derive(Debug, Default)]
pub(super) struct Members {
    files: BTreeMap<TreePath, Member>,
    links: BTreeMap<TreePath, TreePath>,
    seen: usize,
}

impl Members {
    /// Reads only the headers of a plain tar. Any other is read through, into `spool`.
    pub(super) fn of_tar(whole: &Extent, spool: &Transaction, task: &Task) -> Result<Self> {
        let mut start = Vec::new();
        whole.reader().take(BLOCK as u64).read_to_end(&mut start)?;
        if !is_tar(&start) {
            return Self::of_stream(whole.reader(), spool, task);
        }
        let (mut members, allowance) = (Self::default(), Cell::new(MAX_HEADERS));
        let mut tar = tar::Archive::new(Rationed(whole.reader(), &allowance));
        for entry in tar.entries_with_seek().map_err(malformed)? {
            let entry = entry.map_err(malformed)?;
            if let Some(name) = members.admit(&entry)? {
                let extent = whole.slice(entry.raw_file_position(), entry.size());
                let extent = extent.ok_or_else(|| cut_off(&name))?;
                members.files.insert(name, Member { extent, spooled: None });
            }
            allowance.set(MAX_HEADERS);
        }
        read_end(tar.into_inner().0.take(BLOCK as u64))?;
        Ok(members)
    }

    /// Each member becomes a blob of `spool`, from where it enters the store without a copy.
    pub(super) fn of_stream(stream: impl Read, spool: &Transaction, task: &Task) -> Result<Self> {
        let (mut stream, mut start) = (layer::decompress(stream)?, Vec::new());
        (&mut stream).take(BLOCK as u64).read_to_end(&mut start).map_err(malformed)?;
        if !is_tar(&start) {
            return Err(not_a_tar(&start));
        }
        let (mut members, allowance) = (Self::default(), Cell::new(MAX_HEADERS));
        let mut tar = tar::Archive::new(Rationed(start.as_slice().chain(stream), &allowance));
        for entry in tar.entries().map_err(malformed)? {
            let mut entry = entry.map_err(malformed)?;
            if let Some(name) = members.admit(&entry)? {
                allowance.set(entry.size() + 1);
                let mut blob = spool.blob_writer()?;
                task.copy(&mut entry, &mut blob).map_err(malformed)?;
                let Descriptor { digest, size, .. } = blob.finish("")?;
                if size != entry.size() {
                    return Err(cut_off(&name));
                }
                let extent = Extent::of([spool.view().blob_path(digest)])?;
                members.files.insert(name, Member { extent, spooled: Some(digest) });
            }
            allowance.set(MAX_HEADERS);
        }
        // A compressor's checksum comes last, and the writer of a pipe expects to be heard out.
        read_end(tar.into_inner().0.take(64 << 20))?;
        Ok(members)
    }

    pub(super) fn of_folder(top: &Path) -> Result<Self> {
        let (mut members, mut folders) = (Self::default(), vec![Path::new("").to_owned()]);
        while let Some(folder) = folders.pop() {
            let unreadable = || format!("cannot read {}", top.join(&folder).display());
            for entry in fs::read_dir(top.join(&folder)).with_context(unreadable)? {
                let entry = entry.with_context(unreadable)?;
                let (path, kind) = (folder.join(entry.file_name()), entry.file_type()?);
                let name = members.count(path.as_os_str().as_encoded_bytes())?;
                if kind.is_symlink() {
                    let target = fs::read_link(entry.path())?;
                    members.link(
                        name.clone(),
                        name.parent(),
                        target.as_os_str().as_encoded_bytes(),
                    )?;
                } else if kind.is_file() {
                    let extent = Extent::of([entry.path()])?;
                    members.files.insert(name, Member { extent, spooled: None });
                } else if !kind.is_dir() {
                    return Err(special(&name));
                } else if path.components().count() <= 2 && path != Path::new("lost+found") {
                    folders.push(path);
                }
            }
        }
        Ok(members)
    }

    fn count(&mut self, name: &[u8]) -> Result<TreePath> {
        self.seen += 1;
        if self.seen > MAX_MEMBERS {
            return Err(Error::damaged(format!(
                "it has more than the limit of {MAX_MEMBERS} files"
            )));
        }
        TreePath::new(name).map_err(|error| error.with_kind(ErrorKind::Damaged))
    }

    /// Checks an entry, and gives its name if it is a file.
    fn admit(&mut self, entry: &Entry<'_, impl Read>) -> Result<Option<TreePath>> {
        let (kind, name) = (entry.header().entry_type(), entry.path_bytes());
        if kind == EntryType::XGlobalHeader || matches!(&*name, b"." | b"./") {
            return self.count(b"top").map(|_| None);
        }
        let (name, target) = (self.count(&name)?, entry.link_name_bytes().unwrap_or_default());
        match kind {
            EntryType::Directory => {}
            EntryType::Symlink => self.link(name.clone(), name.parent(), &target)?,
            EntryType::Link => self.link(name, None, &target)?,
            EntryType::Regular | EntryType::Continuous if entry.size() > MAX_BLOB => {
                let (size, limit) = (Size(entry.size()), Size(MAX_BLOB));
                return Err(Error::damaged(format!("{name} has {size}, and the limit is {limit}")));
            }
            EntryType::Regular | EntryType::Continuous => return Ok(Some(name)),
            _ => return Err(special(&name)),
        }
        Ok(None)
    }

    /// Docker links a layer to its twin. A link is followed only among the members.
    fn link(&mut self, name: TreePath, from: Option<TreePath>, target: &[u8]) -> Result<()> {
        let leads_out = || Error::damaged(format!("the link {name} leads out of the archive"));
        let mut path: Vec<&[u8]> =
            from.iter().flat_map(|from| from.as_bytes().split(|&b| b == b'/')).collect();
        for part in target.split(|&b| b == b'/') {
            match part {
                b".." => drop(path.pop().ok_or_else(leads_out)?),
                b"." | b"" if !target.starts_with(b"/") => {}
                b"" => return Err(leads_out()),
                part => path.push(part),
            }
        }
        let target = TreePath::new(path.join(&b'/')).map_err(|_| leads_out())?;
        self.links.insert(name, target);
        Ok(())
    }

    /// The members of the one folder that holds all else, as `tar cf x.tar folder` makes.
    pub(super) fn without_top_folder(self) -> Self {
        let first = self.files.keys().next_back().map(TreePath::as_bytes).unwrap_or_default();
        let top = first.split(|&b| b == b'/').next().unwrap_or_default().to_vec();
        let below = |name: &TreePath| {
            TreePath::new(name.as_bytes().strip_prefix(&top[..])?.strip_prefix(b"/")?).ok()
        };
        let files = self.files.iter().map(|(name, file)| Some((below(name)?, file.clone())));
        let Some(files) = files.collect() else { return self };
        let links = self.links.iter().filter_map(|(name, to)| below(name).zip(below(to)));
        Self { files, links: links.collect(), seen: self.seen }
    }

    pub(super) fn get(&self, name: &str) -> Option<&Member> {
        let name = TreePath::new(name).ok()?;
        std::iter::successors(Some(&name), |name| self.links.get(*name))
            .take(MAX_LINKS_IN_A_ROW)
            .find_map(|name| self.files.get(name))
    }

    pub(super) fn require(&self, name: &str) -> Result<&Member> {
        self.get(name).ok_or_else(|| Error::damaged(format!("it lacks {name}")))
    }

    pub(super) fn iter(&self) -> impl Iterator<Item = (&TreePath, &Member)> {
        self.files.iter()
    }

    /// The whole of a small member.
    pub(super) fn read(&self, name: &str) -> Result<Vec<u8>> {
        let (extent, mut bytes) = (&self.require(name)?.extent, Vec::new());
        if extent.size > oci::MAX_DOCUMENT {
            let (size, limit) = (Size(extent.size), Size(oci::MAX_DOCUMENT));
            return Err(Error::damaged(format!("{name} has {size}, and the limit is {limit}")));
        }
        extent.reader().read_to_end(&mut bytes)?;
        Ok(bytes)
    }
}

/// Reads what follows the first of the two empty blocks that end a tar.
fn read_end(mut rest: impl Read) -> Result<()> {
    if io::copy(&mut rest, &mut io::sink()).map_err(malformed)? < BLOCK as u64 {
        return Err(Error::damaged("it is cut off"));
    }
    Ok(())
}

fn is_tar(start: &[u8]) -> bool {
    start.len() == BLOCK && start[257..].starts_with(b"ustar")
}

fn not_a_tar(start: &[u8]) -> Error {
    let packers: [(&[u8], &str); 3] =
        [(b"\xfd7zXZ", "xz"), (b"BZh", "bzip2"), (b"PK\x03\x04", "zip")];
    match packers.iter().find(|(magic, _)| start.starts_with(magic)) {
        Some((_, "zip")) => Error::damaged("it is a zip file").with_help("unzip it first"),
        Some((_, packer)) => Error::damaged(format!("it is compressed with {packer}"))
            .with_help(format!("run `{packer} -dc FILE | sealift load`")),
        None if start.starts_with(installer_frame::START.as_bytes()) => {
            Error::input("it is an installer, which is read only as one plain file")
                .with_help("pass -i FILE")
        }
        None if start.is_empty() => Error::damaged("it is empty"),
        None => Error::damaged("it is not a tar archive, plain or compressed with gzip or zstd"),
    }
}

fn special(name: &TreePath) -> Error {
    Error::damaged(format!("{name} is a device, a pipe or a sparse file"))
}

fn cut_off(name: &TreePath) -> Error {
    Error::damaged(format!("it is cut off in {name}"))
}

/// Our own errors come through as they are; the rest are the tar reader's or a decompressor's.
fn malformed(error: io::Error) -> Error {
    if error.get_ref().is_some_and(|inner| inner.is::<Error>()) || error.raw_os_error().is_some() {
        return error.into();
    }
    Error::damaged(error.to_string()).context("it is damaged or cut off")
}
