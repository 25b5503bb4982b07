//! A folder on disk, read through a handle that no path or link can lead out of.

use std::ffi::OsStr;
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::sync::Arc;

use cap_std::fs::{Dir, Metadata, MetadataExt};
use sealift_image::{Context, Error, ErrorKind, LinkTarget, Result, TreePath, text};

use super::ignore::Ignore;
use super::{File, Found, Item, Reader, Source, Stamp, join, name_of};

/// sealer's list of private images. It holds passwords.
pub(crate) const AUTH_LIST: &str = "imageListWithAuth.yaml";

#[derive(Debug, Clone)]
pub(crate) struct Folder {
    top: Arc<Dir>,
    ignore: Option<Arc<Ignore>>,
    /// What the build itself writes or must keep to itself.
    hidden: Vec<Vec<u8>>,
    /// In a context a mode says more of the umask than of the file, so only `x` is kept.
    exact_modes: bool,
}

impl Folder {
    /// A folder that the build filled.
    pub(crate) fn exact(path: &Path) -> Result<Self> {
        let top = Dir::open_ambient_dir(path, cap_std::ambient_authority())?;
        Ok(Self { top: Arc::new(top), ignore: None, hidden: Vec::new(), exact_modes: true })
    }

    /// A folder whose modes depend on somebody's umask.
    pub(crate) fn plain(path: &Path) -> Result<Self> {
        Ok(Self { exact_modes: false, ..Self::exact(path)? })
    }

    /// A build context, less what its ignore file names and less `hidden`.
    pub(crate) fn context(path: &Path, hidden: &[&Path]) -> Result<Self> {
        let mut context = Self::plain(path)
            .with_context(|| format!("cannot open the context {}", path.display()))
            .map_err(|error| error.with_kind(ErrorKind::Input))?;
        let top = path.canonicalize()?;
        let inside = |path: &&Path| {
            let real = path.canonicalize().ok()?;
            Some(real.strip_prefix(&top).ok()?.as_os_str().as_bytes().to_vec())
        };
        context.hidden = hidden.iter().filter_map(inside).collect();
        for name in [".containerignore", ".dockerignore"] {
            if let Some(text) = context.text(name)? {
                context.ignore = Some(Arc::new(Ignore::parse(name, &text)?));
                break;
            }
        }
        Ok(context)
    }

    /// The context with nothing left out, for what is read and not copied.
    pub(crate) fn unfiltered(&self) -> Self {
        Self { ignore: None, hidden: Vec::new(), ..self.clone() }
    }

    pub(crate) fn text(&self, path: &str) -> Result<Option<String>> {
        let Some((_, Item::File(file))) = self.find(path.as_bytes())? else { return Ok(None) };
        let text = Reader::default().whole(&file, 4 << 20).and_then(|bytes| text::decode(&bytes));
        text.map(Some).with_context(|| format!("cannot read {path}"))
    }

    fn shown(&self, path: &[u8], meta: &Metadata) -> Result<Option<Item>> {
        if self.hidden.iter().any(|hidden| hidden == path) {
            return Ok(None);
        }
        if let Some(ignore) = self.ignore.as_ref().filter(|ignore| ignore.excludes(path)) {
            let holds_exception =
                meta.is_dir() && ignore.may_include_below(path) && !self.list(path)?.is_empty();
            if !holds_exception {
                return Ok(None);
            }
        }
        let mode = match meta.mode() {
            mode if self.exact_modes => mode & 0o7777,
            mode if meta.is_dir() || mode & 0o100 != 0 => 0o755,
            _ => 0o644,
        };
        Ok(if meta.is_dir() {
            Some(Item::Folder { mode })
        } else if meta.is_symlink() {
            let target = self.top.read_link_contents(OsStr::from_bytes(path))?;
            Some(Item::Link(LinkTarget::new(target.as_os_str().as_bytes())?))
        } else if meta.is_file() {
            let (modified, changed) =
                ((meta.mtime(), meta.mtime_nsec()), (meta.ctime(), meta.ctime_nsec()));
            let stamp = Stamp::new(meta.dev(), meta.ino(), modified, changed);
            Some(Item::File(File::disk(&self.top, TreePath::new(path)?, mode, meta.len(), stamp)))
        } else {
            // Sockets, pipes and devices have no content to carry.
            None
        })
    }
}

impl Source for Folder {
    fn is_context(&self) -> bool {
        true
    }

    fn item(&self, path: &[u8]) -> Result<Option<Item>> {
        match self.top.symlink_metadata(OsStr::from_bytes(path)) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
            meta => self.shown(path, &meta.with_context(|| cannot_read(path))?),
        }
    }

    fn list(&self, folder: &[u8]) -> Result<Vec<Found>> {
        let name = if folder.is_empty() { b"." } else { folder };
        let entries = self.top.read_dir(OsStr::from_bytes(name)).and_then(|entries| {
            let with_meta =
                |entry: cap_std::fs::DirEntry| Ok((entry.file_name(), entry.metadata()?));
            entries.map(|entry| with_meta(entry?)).collect::<io::Result<Vec<_>>>()
        });
        let mut found = Vec::new();
        for (name, meta) in entries.with_context(|| cannot_read(name))? {
            let path = join(folder, name.as_bytes());
            found.extend(self.shown(&path, &meta)?.map(|item| (path, item)));
        }
        found.sort_unstable_by(|(a, _), (b, _)| name_of(a).cmp(name_of(b)));
        Ok(found)
    }

    fn why_missing(&self, pattern: &str) -> Option<Error> {
        let ignore = self.ignore.as_ref()?;
        let exists = !self.unfiltered().matches(pattern).ok()?.is_empty();
        exists.then(|| Error::input(format!("{pattern} is left out by {}", ignore.name())))
    }
}

fn cannot_read(path: &[u8]) -> String {
    format!("cannot read {}", String::from_utf8_lossy(path))
}
