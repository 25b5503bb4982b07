//! What the operator's machine keeps of a cluster. All of it can be fetched again.

use std::fs::{self, DirBuilder};
use std::io::{self, Write};
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};

use sealift_image::{Context, Result};

use super::format;
use super::record::Record;
use crate::spec::names::Name;

const RECORD: &str = "record.json";

/// The folder `clusters/<name>` in sealift's home.
#[derive(Debug, Clone)]
pub(crate) struct ClusterCache {
    pub(crate) folder: PathBuf,
}

impl ClusterCache {
    pub(crate) fn new(home: &Path, cluster: &Name) -> Self {
        Self { folder: home.join("clusters").join(&**cluster) }
    }

    /// The names of all clusters that `home` knows.
    pub(crate) fn names(home: &Path) -> Vec<String> {
        let folders = fs::read_dir(home.join("clusters")).into_iter().flatten().flatten();
        let mut names: Vec<_> = folders.filter_map(|f| f.file_name().into_string().ok()).collect();
        names.sort();
        names
    }

    pub(crate) fn record_path(&self) -> PathBuf {
        self.folder.join(RECORD)
    }

    pub(crate) fn record(&self) -> Result<Option<Record>> {
        let path = self.record_path();
        let name = path.display().to_string();
        match fs::read(&path) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
            json => Record::parse(&json.with_context(|| format!("cannot read {name}"))?, &name)
                .map(Some)
                .map_err(|e| e.with_help("remove it, and name a control-plane host with --via")),
        }
    }

    pub(crate) fn save_record(&self, record: &Record) -> Result<()> {
        self.save(RECORD, &format::to_json(record)?).map(drop)
    }

    /// Writes a file that only its owner can read, whole or not at all.
    pub(crate) fn save(&self, name: &str, content: &[u8]) -> Result<PathBuf> {
        let path = self.folder.join(name);
        let write = || -> io::Result<()> {
            DirBuilder::new().recursive(true).mode(0o700).create(&self.folder)?;
            let mut file = tempfile::NamedTempFile::new_in(&self.folder)?;
            file.write_all(content)?;
            file.as_file().sync_all()?;
            file.persist(&path)?;
            // The directory may be new too.
            self.folder
                .ancestors()
                .take(3)
                .filter(|it| it.is_dir())
                .try_for_each(|it| fs::File::open(it)?.sync_all())
        };
        write().with_context(|| format!("cannot write {}", path.display()))?;
        Ok(path)
    }

    pub(crate) fn forget(&self) -> Result<()> {
        let sync = |()| fs::File::open(self.folder.with_file_name(""))?.sync_all();
        match fs::remove_dir_all(&self.folder).and_then(sync) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(()),
            removed => removed.with_context(|| format!("cannot remove {}", self.folder.display())),
        }
    }
}
