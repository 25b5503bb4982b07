//! Delivering to a host that cannot run sealift: whole files by SFTP, put together and verified
//! by its shell. Files that it has are still not sent.

use std::collections::HashMap;
use std::io::Read;
use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use futures::{StreamExt, TryStreamExt, stream};
use russh_sftp::protocol::OpenFlags;
use sealift_image::report::Size;
use sealift_image::{Digest, Error, Result, Tree, TreeFile};
use tokio::sync::{OnceCell, mpsc};

use super::HostDelivery;
use super::sftp::{PART, Sftp};
use crate::Command;
use crate::cache::LISTINGS;
use crate::inspect::{self, LONG, Record};
use crate::listing::{Item, Listing};
use crate::operation::Machine;
use crate::protocol::{Outcome, too_little_space};
use crate::releases::{Slot, read_listing, repair};
use crate::remote::through_shell;
use crate::target::Target;
use crate::tasks::{Background, blocking};

/// Writes in flight.
const AHEAD: usize = 16;
/// Bytes in each command, where there is no SFTP either.
const SHELL_PART: usize = 4 << 20;

/// A part of a file, with the handle that all parts of that file share.
struct Part {
    file: Digest,
    offset: u64,
    bytes: Vec<u8>,
    handle: Arc<OnceCell<String>>,
}

/// For each content, a directory on the host and the path in it of a file that has it. Joined,
/// they may be too long for a system call.
type Sources = HashMap<Digest, (String, Vec<u8>)>;

/// What the host has at the start.
struct Found {
    slot: Slot,
    has_release: bool,
    has_listing: bool,
    /// The uploads of an earlier attempt that are whole.
    uploaded: Vec<Digest>,
}

impl HostDelivery {
    pub(super) async fn copy_whole_files(&self) -> Result<Outcome> {
        let (Target { host, root, slot: name, .. }, digest) = (&self.target, self.release.digest);
        let Found { slot, has_release, has_listing, uploaded } = self.take_slot().await?;
        let mut sources: Sources =
            uploaded.into_iter().map(|it| (it, self.upload_place(it))).collect();
        let listing = self.release.listing();
        let own = format!("{root}/releases/{name}/{}", digest.hex());
        let sound = self.survey(&own, listing, &mut sources).await?;
        let damaged = listing.entries().iter().zip(sound).filter(|(_, is_sound)| !is_sound);
        let damaged: Vec<_> = damaged.map(|(entry, _)| entry.clone()).collect();
        let is_whole = has_release && damaged.is_empty();
        if !is_whole {
            for link in ["current", "staged"].map(|link| format!("{root}/slots/{name}/{link}")) {
                if let Some(Record { listing: Some(listing), .. }) =
                    inspect::record(host, &link).await?
                {
                    self.survey(&link, &listing, &mut sources).await?;
                }
            }
            self.upload_missing(&mut sources).await?;
            self.assemble(&sources).await?;
        }
        let (packed, store) = (listing.pack(&Listing::default())?, &self.run.store);
        // The cache only helps with a listing that the host loses.
        LISTINGS.trim(store).and_then(|()| LISTINGS.put(store, digest, &packed)).ok();
        let commit = move |machine: &Machine| {
            let (disk, fresh, release) =
                (&machine.disk, slot.incoming().join(digest.hex()), slot.release(digest));
            if !has_listing {
                disk.write(release.with_extension("listing"), &packed, 0o600)?;
            }
            if !is_whole {
                disk.sync_all(&fresh)?;
                match has_release {
                    true => repair(machine, &fresh, &release, damaged.iter())?,
                    false => disk.rename(&fresh, &release)?,
                }
            }
            slot.tidy(disk, None)?;
            Ok(Outcome { changed: slot.stage(machine, digest)? || !is_whole || !has_listing })
        };
        self.on_host("stage the release", commit).await
    }

    async fn on_host<T: Send + 'static>(
        &self,
        name: &str,
        work: impl FnOnce(&Machine) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let host = &self.target.host;
        through_shell(host, &self.run.reporter, host.patience(), name, work).await
    }

    async fn take_slot(&self) -> Result<Found> {
        let Target { root, slot, .. } = self.target.clone();
        let (digest, lock) = (self.release.digest, self.run.host_lock.clone());
        let take = move |Machine { disk, .. }: &Machine| {
            let slot = Slot::take(disk, root.as_ref(), &slot, lock.as_deref().map(Path::new))?;
            let (files, release) = (slot.incoming().join("files"), slot.release(digest));
            disk.remove(slot.incoming().join(digest.hex()))?;
            disk.create_directories(&files, 0o700)?;
            let mut uploaded = Vec::new();
            for (path, _) in disk.list(files)? {
                let named = path.file_name().and_then(|name| Digest::from_hex(name.to_str()?).ok());
                if let Some(named) = named
                    && disk.digest(&path)? == named
                {
                    uploaded.push(named);
                }
            }
            let has_listing = read_listing(disk, &release, digest)?.is_some();
            Ok(Found { has_release: disk.exists(release)?, has_listing, uploaded, slot })
        };
        self.on_host("lock the slot", take).await
    }

    fn uploads(&self) -> String {
        format!("{}/incoming/{}/files", self.target.root, self.target.slot)
    }

    fn upload_place(&self, content: Digest) -> (String, Vec<u8>) {
        (self.uploads(), content.hex().into())
    }

    /// Which entries of `listing` are sound in `directory`. Those that are files become sources.
    async fn survey(
        &self,
        directory: &str,
        listing: &Listing,
        sources: &mut Sources,
    ) -> Result<Vec<bool>> {
        let sound = inspect::compare(&self.target.host, directory, listing, &[]).await?;
        for (_, path, file) in listing.files().filter(|(index, ..)| sound[*index]) {
            sources.insert(file.digest, (directory.into(), path.as_bytes().into()));
        }
        Ok(sound)
    }

    /// In bytes. A `df` that says something else stops nothing.
    async fn free_space(&self) -> Result<u64> {
        let said =
            self.target.host.run(Command::new("df").args(["-Pk", &self.uploads()])).await?.text();
        let available = said.lines().nth(1).and_then(|line| line.split_whitespace().nth(3));
        Ok(available
            .and_then(|kib| kib.parse().ok())
            .map_or(u64::MAX, |kib: u64| kib.saturating_mul(1024)))
    }

    async fn upload_missing(&self, sources: &mut Sources) -> Result<()> {
        let (Target { root, tree, .. }, free) = (&self.target, self.free_space().await?);
        sources.insert(Digest::of(b""), ("/dev".into(), b"null".into()));
        let mut files: Vec<TreeFile> = Vec::new();
        for (_, file) in tree.files() {
            sources.entry(file.digest).or_insert_with(|| {
                files.push(file.clone());
                self.upload_place(file.digest)
            });
        }
        files.sort_by_key(|file| (file.layer, file.offset));
        let bytes: u64 = files.iter().map(|file| file.size).sum();
        if bytes + tree.size() > free {
            let (free, needed) = (Size(free), Size(bytes + tree.size()));
            return Err(too_little_space(format!(
                "{root} has {free} free, and the release needs {needed}"
            )));
        }
        self.tally.expect(bytes);
        self.tally.files.fetch_max(files.len() as u64, Relaxed);
        let sftp = self.sftp().await.ok();
        let (size, ahead) = if sftp.is_some() { (PART as usize, AHEAD) } else { (SHELL_PART, 1) };
        let ((sender, mut parts), tree) = (mpsc::channel(1), tree.clone());
        let reading = Background::spawn(blocking(move || read_parts(&tree, &files, size, &sender)));
        let parts = stream::poll_fn(|context| parts.poll_recv(context));
        parts
            .map(|part| self.upload(sftp.as_ref(), part))
            .buffered(ahead)
            .try_collect::<()>()
            .await?;
        reading.finish().await?
    }

    /// A server that is set to read-only greets like any other.
    async fn sftp(&self) -> Result<Sftp> {
        let (sftp, path) =
            (Sftp::start(&self.target.host).await?, format!("{}/probe", self.uploads()));
        sftp.close(sftp.open(&path, OpenFlags::CREATE).await?).await?;
        Ok(sftp)
    }

    async fn upload(&self, sftp: Option<&Sftp>, part: Part) -> Result<()> {
        let Part { file, offset, bytes, handle } = part;
        let (path, size) = (format!("{}/{}", self.uploads(), file.hex()), bytes.len() as u64);
        if let Some(sftp) = sftp {
            let open = || sftp.open(&path, OpenFlags::CREATE | OpenFlags::TRUNCATE);
            sftp.write(handle.get_or_try_init(open).await?, offset, bytes).await?;
            if let Some(last) = Arc::into_inner(handle).and_then(OnceCell::into_inner) {
                sftp.close(last).await?;
            }
        } else {
            let script = if offset == 0 { r#"cat >"$1""# } else { r#"cat >>"$1""# };
            self.target
                .host
                .run(
                    Command::script(script)
                        .named("upload a file")
                        .arg(path)
                        .stdin(bytes)
                        .timeout(LONG),
                )
                .await?;
        }
        self.tally.sent.fetch_add(size, Relaxed);
        self.tally.advance(size);
        Ok(())
    }

    /// Builds the whole tree in `incoming`, and verifies it there.
    async fn assemble(&self, sources: &Sources) -> Result<()> {
        let (Target { host, root, slot, .. }, listing) = (&self.target, self.release.listing());
        let mut steps = Vec::new();
        for (path, item) in listing.entries() {
            let (kind, mode, (directory, source)) = match item {
                Item::Folder { mode } => ("directory", *mode, ("-", &b"-"[..])),
                Item::Link(target) => ("symlink", 0, ("-", target.as_bytes())),
                Item::File(file) => {
                    let (directory, source) = &sources[&file.digest];
                    ("file", file.mode, (directory.as_str(), &source[..]))
                }
            };
            // With five digits, chmod clears a directory's set-group-ID bit too.
            let words = format!("{kind}\0{mode:05o}\0{directory}");
            steps.extend([words.as_bytes(), source, path.as_bytes(), b""].join(&0));
        }
        let directory = format!("{root}/incoming/{slot}/{}", self.release.digest.hex());
        let assemble = Command::script(include_str!("assemble.sh")).named("assemble the release");
        host.run(assemble.arg(&directory).stdin(steps).timeout(LONG)).await?;
        match inspect::compare(host, &directory, listing, &[])
            .await?
            .iter()
            .position(|sound| !sound)
        {
            None => Ok(()),
            Some(index) => {
                Err(Error::damaged(format!("{} has arrived damaged", listing.entries()[index].0))
                    .with_help("run the same command again"))
            }
        }
    }
}

fn read_parts(tree: &Tree, files: &[TreeFile], size: usize, to: &mpsc::Sender<Part>) -> Result<()> {
    let mut reader = tree.reader();
    for file in files {
        let (mut content, mut handle) = (reader.open(file), Arc::default());
        for offset in (0..file.size).step_by(size) {
            let mut bytes = vec![0; size.min((file.size - offset) as usize)];
            content.read_exact(&mut bytes)?;
            // The last part takes this reference, so that the last write to end can close it.
            let is_last = offset + bytes.len() as u64 == file.size;
            let handle = if is_last { std::mem::take(&mut handle) } else { Arc::clone(&handle) };
            if to.blocking_send(Part { file: file.digest, offset, bytes, handle }).is_err() {
                return Ok(());
            }
        }
    }
    Ok(())
}
