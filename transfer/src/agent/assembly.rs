//! Putting a release together in the directory `incoming`, and then in its place.

use std::collections::HashMap;
use std::fs::{File, Permissions};
use std::io::{self, Read, Write};
use std::os::unix::fs::PermissionsExt;
use std::path::PathBuf;

use sealift_disk::Disk;
use sealift_image::delta::{Mapped, Span, Unpacked};
use sealift_image::report::Size;
use sealift_image::{Context, Digest, Error, Hasher, Result};

use super::directory::Directory;
use super::flusher::Flusher;
use super::release::{self, Release, State};
use super::spare::Spare;
use crate::listing::{Item, Listing};
use crate::operation::Machine;
use crate::protocol::{MAX_UNAPPLIED, too_little_space};
use crate::releases::{Slot, read_listing, repair};
use crate::stamp::Stamp;

/// Where a file with some content lies.
#[derive(Clone, Copy)]
struct Source {
    /// Which of the held releases, or `None` for the incoming one.
    release: Option<u32>,
    index: u32,
}

/// The file that pieces are being appended to.
struct Writing {
    index: usize,
    file: File,
    hasher: Hasher,
    length: u64,
}

pub(super) struct Assembly<'a> {
    machine: &'a Machine,
    slot: &'a Slot,
    /// Where the release is assembled, and where it is to be.
    incoming: PathBuf,
    destination: PathBuf,
    listing: &'a Listing,
    held: &'a [Release],
    /// The release as it is in its place, if it only needs mending.
    mended: Option<&'a Release>,
    directory: Directory,
    sources: HashMap<Digest, Source>,
    /// Of the files that are finished, by position.
    stamps: Vec<Option<Stamp>>,
    writing: Option<Writing>,
    flusher: Flusher,
}

/// The files that an interrupted delivery left, with their lengths. Whole ones are verified.
pub(super) fn begun(disk: &Disk, slot: &Slot, release: Digest) -> Result<Vec<(u32, u64)>> {
    let incoming = slot.incoming().join(release.hex());
    let (Some(listing), Ok(directory)) =
        (read_listing(disk, &incoming, release)?, Directory::open(&incoming))
    else {
        disk.remove(incoming)?;
        return Ok(Vec::new());
    };
    let mut lengths = Vec::new();
    for (index, path, file) in listing.files() {
        let Some(length) = directory.stat(path)?.map(|stat| stat.st_size as u64) else { continue };
        if length < file.size || directory.hash(path).is_ok_and(|digest| digest == file.digest) {
            lengths.push((index as u32, length));
        }
    }
    Ok(lengths)
}

impl<'a> Assembly<'a> {
    pub(super) fn begin(
        machine: &'a Machine,
        slot: &'a Slot,
        release: Digest,
        listing: &'a Listing,
        held: &'a [Release],
    ) -> Result<Self> {
        let (incoming, destination) = (slot.incoming().join(release.hex()), slot.release(release));
        machine.disk.create_directories(&incoming, 0o755)?;
        let mut sources = HashMap::new();
        for (which, release) in held.iter().enumerate() {
            for (index, _, file) in release.listing.files() {
                let source = Source { release: Some(which as u32), index: index as u32 };
                if release.states[index] != State::Spoiled {
                    sources.entry(file.digest).or_insert(source);
                }
            }
        }
        Ok(Self {
            machine,
            slot,
            listing,
            held,
            mended: held.iter().find(|release| release.path == destination),
            directory: Directory::open(&incoming)?,
            incoming,
            destination,
            sources,
            stamps: vec![None; listing.entries().len()],
            writing: None,
            flusher: Flusher::start(),
        })
    }

    /// Checks the space, and makes all that needs no content.
    pub(super) fn prepare(
        &mut self,
        begun: &[(u32, u64)],
        room_to_keep: u64,
        spare: Option<Spare>,
    ) -> Result<()> {
        // Each file of a spare is either taken or removed.
        let freed = spare.iter().flat_map(Spare::files).map(|file| file.size);
        self.check_room(begun.iter().map(|(_, length)| *length).chain(freed), room_to_keep)?;
        let (listing, packed) = (self.listing, self.listing.pack(&Listing::default())?);
        self.machine.disk.write(self.incoming.with_extension("listing"), &packed, 0o600)?;
        for (path, item) in listing.entries() {
            let made = match item {
                Item::Folder { mode } => self.directory.make_directory(path, *mode),
                Item::Link(target) => self.directory.make_link(path, target),
                Item::File(_) => Ok(()),
            };
            made.with_context(|| format!("cannot make {path}"))?;
        }
        for &(index, length) in begun {
            let whole = listing.file(index as usize).filter(|(_, file)| file.size == length);
            if let Some((path, _)) = whole {
                self.seal(index as usize, self.directory.read(path)?)?;
            }
        }
        let Some(spare) = spare else { return Ok(()) };
        let is_wanted = |index| self.is_wanted(index) && self.stamps[index].is_none();
        let given = spare.give(&self.machine.disk, (&self.directory, listing), is_wanted);
        for (index, stamp) in given.map_err(|error| error.context("cannot reuse an old release"))? {
            self.stamps[index] = Some(stamp);
            self.flusher.add_many();
            if let Some((_, file)) = listing.file(index) {
                self.sources
                    .entry(file.digest)
                    .or_insert(Source { release: None, index: index as u32 });
            }
        }
        Ok(())
    }

    fn is_wanted(&self, index: usize) -> bool {
        self.mended.is_none_or(|release| release.states[index] != State::Intact)
    }

    /// `present` has the sizes of the files whose space need not be found.
    fn check_room(&self, present: impl Iterator<Item = u64>, room_to_keep: u64) -> Result<()> {
        let (free, free_files, block) = self.directory.room()?;
        let written = present
            .fold(0u64, |sum, size| sum.saturating_add(size.div_ceil(block).saturating_mul(block)));
        let wanted = self.listing.files().filter(|(index, ..)| self.is_wanted(*index));
        let (count, bytes) = wanted.fold((0, 0u64), |(count, bytes), (.., file)| {
            (count + 1, bytes.saturating_add(file.size.div_ceil(block).saturating_mul(block)))
        });
        let needed =
            bytes.saturating_sub(written).saturating_add(bytes.min(MAX_UNAPPLIED + room_to_keep));
        let root = self.slot.root.display();
        let lack = if needed > free {
            format!("{root} has {} free, and the release needs {}", Size(free), Size(needed))
        } else if count > free_files && written == 0 {
            format!("{root} has inodes for {free_files} more files, and the release has {count}")
        } else {
            return Ok(());
        };
        Err(too_little_space(lack))
    }

    /// Appends a piece's spans to their files. A file that comes out wrong, or whose piece is
    /// damaged, stays unfinished and is asked for again at the end.
    pub(super) fn apply(&mut self, spans: &[(u32, Span)], piece: Unpacked) -> Result<()> {
        let Some(content) = self.content(spans, piece) else { return Ok(()) };
        let mut rest = &content[..];
        for &(index, span) in spans {
            let found = self.listing.file(index as usize).zip(rest.split_off(..span.size as usize));
            let ((path, _), bytes) =
                found.ok_or_else(|| Error::damaged("a piece is for no file"))?;
            self.append(index as usize, span.offset, bytes)
                .map_err(|error| error.context(format!("cannot write {path}")))?;
        }
        Ok(())
    }

    fn content(&self, spans: &[(u32, Span)], piece: Unpacked) -> Option<Vec<u8>> {
        let (first_path, first) = self.listing.file(spans.first()?.0 as usize)?;
        let map = |&digest: &Digest| {
            let begun = || self.directory.read(first_path).ok().filter(|_| digest == first.digest);
            Mapped::new(&self.open_source(digest).or_else(begun)?).ok()
        };
        let sources: Vec<Mapped> = piece.sources().iter().map(map).collect::<Option<_>>()?;
        let spans: Vec<Span> = spans.iter().map(|(_, span)| *span).collect();
        piece.content(&spans, &sources).ok()
    }

    fn append(&mut self, index: usize, offset: u64, bytes: &[u8]) -> Result<()> {
        let Some((path, item)) = self.listing.file(index) else { return Ok(()) };
        if self.stamps[index].is_some() || offset.saturating_add(bytes.len() as u64) > item.size {
            return Ok(());
        }
        let mut writing = match self.writing.take() {
            Some(writing) if (writing.index, writing.length) == (index, offset) => writing,
            _ if offset == 0 => {
                let file = self.directory.create(path, item.mode)?;
                Writing { index, file, hasher: Hasher::default(), length: 0 }
            }
            _ if self.directory.stat(path)?.is_some_and(|stat| stat.st_size as u64 >= offset) => {
                let (file, mut hasher) = (self.directory.reopen(path)?, Hasher::default());
                file.set_len(offset)?;
                io::copy(
                    &mut io::BufReader::with_capacity(1 << 18, (&file).take(offset)),
                    &mut hasher,
                )?;
                Writing { index, file, hasher, length: offset }
            }
            // An earlier piece of it was lost.
            _ => return Ok(()),
        };
        writing.file.write_all(bytes)?;
        writing.hasher.update(bytes);
        writing.length += bytes.len() as u64;
        if writing.length < item.size {
            self.writing = Some(writing);
        } else if writing.hasher.finish() == item.digest {
            self.seal(index, writing.file)?;
        }
        Ok(())
    }

    /// Takes note of a file whose content is right.
    fn seal(&mut self, index: usize, file: File) -> Result<()> {
        let Some((_, item)) = self.listing.file(index) else { return Ok(()) };
        let mut stat = rustix::fs::fstat(&file).map_err(io::Error::from)?;
        if stat.st_mode & 0o7777 != item.mode {
            file.set_permissions(Permissions::from_mode(item.mode))?;
            stat = rustix::fs::fstat(&file).map_err(io::Error::from)?;
        }
        self.stamps[index] = Some(Stamp::of(&stat));
        self.sources.entry(item.digest).or_insert(Source { release: None, index: index as u32 });
        self.flusher.add(file, item.size);
        Ok(())
    }

    /// Opens a file with that content, if this host has one that is unchanged since it was verified.
    fn open_source(&self, digest: Digest) -> Option<File> {
        let Source { release, index } = *self.sources.get(&digest)?;
        let index = index as usize;
        let (directory, listing, stamp) = match release.map(|which| &self.held[which as usize]) {
            Some(release) => (&release.directory, &release.listing, release.stamps[index]),
            None => (&self.directory, self.listing, self.stamps[index]?),
        };
        let file = directory.read(listing.file(index)?.0).ok()?;
        (Stamp::of(&rustix::fs::fstat(&file).ok()?) == stamp).then_some(file)
    }

    /// Makes the files whose content this host has, and gives the positions of the others.
    pub(super) fn copy_known(&mut self) -> Result<Vec<u32>> {
        let mut lacking = Vec::new();
        for (index, path, item) in self.listing.files() {
            if self.stamps[index].is_some() || !self.is_wanted(index) {
                continue;
            }
            let source = self.open_source(item.digest);
            if source.is_none() && item.size > 0 {
                self.sources.remove(&item.digest);
                lacking.push(index as u32);
                continue;
            }
            let copy = || {
                let mut file = self.directory.create(path, item.mode)?;
                // Becomes a reflink where the file system has them.
                source.map(|mut source| io::copy(&mut source, &mut file)).transpose()?;
                io::Result::Ok(file)
            };
            self.seal(index, copy().with_context(|| format!("cannot write {path}"))?)?;
        }
        Ok(lacking)
    }

    /// Puts the finished release in its place, once it is safe from a power cut.
    pub(super) fn commit(self) -> Result<()> {
        let Self { machine, incoming, destination, listing, directory, mended, .. } = self;
        self.flusher.finish(&directory, listing).context("cannot write the release to disk")?;
        let mut stamps: Vec<Stamp> =
            self.stamps.into_iter().map(Option::unwrap_or_default).collect();
        let disk = &machine.disk;
        disk.copy(incoming.with_extension("listing"), destination.with_extension("listing"))?;
        if let Some(release) = mended {
            let entries = || listing.entries().iter().zip(&release.states);
            let damaged = entries().filter(|(_, state)| **state != State::Intact);
            repair(machine, &incoming, &destination, damaged.map(|(entry, _)| entry))?;
            for (index, ((path, _), state)) in entries().enumerate() {
                // A rename changes the ctime. Another inode is a file that a mount has kept there.
                let found =
                    || release.directory.stat(path).map(|stat| stat.as_ref().map(Stamp::of));
                stamps[index] = match state {
                    State::Intact => release.stamps[index],
                    _ => found()?.filter(|it| it.inode == stamps[index].inode).unwrap_or_default(),
                };
            }
        } else {
            disk.rename(&incoming, &destination)?;
        }
        release::write_stamps(disk, &destination, &stamps)
    }
}
