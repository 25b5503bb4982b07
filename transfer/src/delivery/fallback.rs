//! Delivering to a host that cannot run sealift: whole files by SFTP, put together and verified
//! by its shell. Files that it has are still not sent.

use std::collections::HashMap;
use std::io::Read;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use futures::{StreamExt, TryStreamExt, stream};
use russh_sftp::protocol::OpenFlags;
use sealift_image::report::Size;
use sealift_image::{Digest, Error, ErrorKind, Result, Tree, TreeFile};
use tokio::sync::{OnceCell, mpsc};

use super::HostDelivery;
use super::sftp::{PART, Sftp};
use crate::Command;
use crate::inspect::{self, LONG, Record};
use crate::listing::{Item, Listing};
use crate::protocol::{Outcome, too_little_space};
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

/// For each content, the path of a file that has it, from the cluster's folder.
type Sources = HashMap<Digest, Vec<u8>>;

impl HostDelivery {
    fn step(&self, step: &str) -> Command {
        let Target { root, slot, .. } = &self.target;
        let script = Command::script(include_str!("fallback.sh")).timeout(LONG);
        script.args([root, slot, &self.release.digest.hex(), step])
    }

    pub(super) async fn copy_plainly(&self) -> Result<Outcome> {
        let Target { host, root, slot, .. } = &self.target;
        let _lock = host.lock(&format!("{root}/incoming/{slot}/lock")).await?;
        let seen = host.run(self.step("look")).await?.text();
        let mut lines = seen.lines();
        let free =
            lines.next().and_then(|kib| kib.parse().ok()).map_or(u64::MAX, |kib: u64| kib << 10);
        let is_there = lines.next() == Some("there");
        let uploaded = lines.filter_map(|name| Digest::from_hex(name).ok());
        let mut sources: Sources = uploaded.map(|it| (it, self.upload_path(it).into())).collect();

        let listing = self.release.listing();
        let own = format!("releases/{slot}/{}", self.release.digest.hex());
        let sound = self.survey(&own, listing, &mut sources).await?;
        let is_changed = !is_there || sound.contains(&false);
        if is_changed {
            for link in ["current", "staged"].map(|link| format!("slots/{slot}/{link}")) {
                match inspect::record(host, &format!("{root}/{link}")).await {
                    Ok(Some(Record { listing, .. })) => {
                        _ = self.survey(&link, &listing, &mut sources).await?
                    }
                    Err(error) if error.kind() != ErrorKind::Damaged => return Err(error),
                    _ => {}
                }
            }
            self.upload_missing(&mut sources, free).await?;
            self.assemble(&sources).await?;
            let spoiled =
                listing.entries().iter().zip(sound).filter(|(_, is_sound)| is_there && !is_sound);
            let paths: Vec<u8> =
                spoiled.flat_map(|((path, _), _)| [path.as_bytes(), b"\0"].concat()).collect();
            host.run(self.step("commit").stdin(paths)).await?;
        }
        let said = host.run(self.step("stage")).await?.text();
        Ok(Outcome { changed: is_changed || !said.is_empty(), displaced: said == "displaced" })
    }

    fn upload_path(&self, content: Digest) -> String {
        format!("incoming/{}/files/{}", self.target.slot, content.hex())
    }

    /// Which entries of `listing` are sound in `folder`. Those that are files become sources.
    async fn survey(
        &self,
        folder: &str,
        listing: &Listing,
        sources: &mut Sources,
    ) -> Result<Vec<bool>> {
        let Target { host, root, .. } = &self.target;
        let sound = inspect::compare(host, &format!("{root}/{folder}"), listing, &[]).await?;
        for (_, path, file) in listing.files().filter(|(index, ..)| sound[*index]) {
            sources.insert(file.digest, [folder.as_bytes(), b"/", path.as_bytes()].concat());
        }
        Ok(sound)
    }

    async fn upload_missing(&self, sources: &mut Sources, free: u64) -> Result<()> {
        let Target { root, tree, .. } = &self.target;
        sources.insert(Digest::of(b""), b"/dev/null".into());
        let mut files: Vec<TreeFile> = Vec::new();
        for (_, file) in tree.files() {
            sources.entry(file.digest).or_insert_with(|| {
                files.push(file.clone());
                self.upload_path(file.digest).into()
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
        let Target { host, root, slot, .. } = &self.target;
        let (sftp, path) =
            (Sftp::start(host).await?, format!("{root}/incoming/{slot}/files/probe"));
        sftp.close(sftp.open(&path, OpenFlags::CREATE).await?).await?;
        Ok(sftp)
    }

    async fn upload(&self, sftp: Option<&Sftp>, part: Part) -> Result<()> {
        let Part { file, offset, bytes, handle } = part;
        let (path, size) =
            (format!("{}/{}", self.target.root, self.upload_path(file)), bytes.len() as u64);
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
                .run(Command::script(script).arg(path).stdin(bytes).timeout(LONG))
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
            let (step, mode, source) = match item {
                Item::Folder { mode } => ("folder", *mode, &b"-"[..]),
                Item::Link(target) => ("link", 0, target.as_bytes()),
                Item::File(file) => ("copy", file.mode, &sources[&file.digest][..]),
            };
            // With five digits, chmod clears a folder's set-group-ID bit too.
            let words = [
                step.as_bytes(),
                &format!("{mode:05o}").into_bytes(),
                source,
                path.as_bytes(),
                b"",
            ];
            steps.extend(words.join(&0));
        }
        host.run(self.step("begin").stdin(listing.pack(&Listing::default())?)).await?;
        host.run(self.step("assemble").stdin(steps)).await?;
        let folder = format!("{root}/incoming/{slot}/{}", self.release.digest.hex());
        match inspect::compare(host, &folder, listing, &[]).await?.iter().position(|sound| !sound) {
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
