//! A tree as real files, for the programs that a build runs.

use std::fs::{self, Permissions};
use std::io;
use std::os::unix::fs::{PermissionsExt, symlink};
use std::path::Path;
use std::time::{Duration, UNIX_EPOCH};

use sealift_image::{Context, Result};

use super::{Files, Item, Reader};

/// The first second of 2000: the same in every build, and late enough for zip.
const TIME: Duration = Duration::from_secs(946_684_800);

impl Files {
    /// Writes the tree into an empty folder. No path has a link above it, so none leads out.
    pub(crate) fn write_to(&self, top: &Path) -> Result<()> {
        let finish = |file: fs::File, mode| {
            file.set_modified(UNIX_EPOCH + TIME)?;
            file.set_permissions(Permissions::from_mode(mode))
        };
        let (mut folders, mut files) = (Vec::new(), Vec::new());
        for (path, item) in self.iter() {
            match item {
                Item::Folder { mode } => {
                    fs::create_dir(top.join(path.as_path()))?;
                    folders.push((path, *mode));
                }
                Item::Link(target) => symlink(target.as_path(), top.join(path.as_path()))?,
                Item::File(file) => files.push((path, file)),
            }
        }
        files.sort_by_key(|(_, file)| file.position());
        let mut reader = Reader::default();
        for (path, file) in files {
            let mut write = || -> Result<()> {
                let mut out = fs::File::create_new(top.join(path.as_path()))?;
                super::content::copy(reader.open(file)?, file.size, &mut out)?;
                Ok(finish(out, file.mode)?)
            };
            write().with_context(|| format!("cannot unpack {path}"))?;
        }
        for (path, mode) in folders.into_iter().rev() {
            finish(fs::File::open(top.join(path.as_path()))?, mode)?;
        }
        Ok(())
    }
}

/// Lets the owner into every folder below `top`, so that it can be removed.
pub(crate) fn unlock(top: &Path) -> io::Result<()> {
    let mut folders = vec![top.to_owned()];
    while let Some(folder) = folders.pop() {
        fs::set_permissions(&folder, Permissions::from_mode(0o700))?;
        for entry in fs::read_dir(folder)? {
            let entry = entry?;
            folders.extend(entry.file_type()?.is_dir().then(|| entry.path()));
        }
    }
    Ok(())
}
