//! Saving etcd, the certificates and the record in a directory on a control-plane host.

use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::time::Duration;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use ipnet::IpNet;
use sealift_disk::{Disk, Kind};
use sealift_image::report::waiting_for;
use sealift_image::{Error, Result};
use sealift_transfer::agent::Machine;
use serde::{Deserialize, Serialize};

use super::flag_files;
use super::path_list::outside;
use crate::host::profile::Profile;
use crate::state::paths::RECORD;

pub(crate) const SNAPSHOT_TIMEOUT: Duration = Duration::from_secs(1800);

#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct TakeSnapshot {
    pub(crate) profile: Profile,
    /// The first Service network.
    pub(crate) services: Option<IpNet>,
    pub(crate) directory: String,
    /// For a name like `daily-20260101T0000Z`: how many of that series stay.
    pub(crate) keep: Option<usize>,
}

impl TakeSnapshot {
    pub(super) fn run(&self, machine: &Machine) -> Result<()> {
        let (disk, directory) = (&machine.disk, &self.directory);
        // A name that ends in `.new` is no snapshot to whoever lists them.
        let [new, old] = [format!("{directory}.new"), format!("{directory}.old.new")];
        if disk.exists(&old)? && !disk.exists(directory)? {
            disk.rename(&old, directory)?;
        }
        disk.remove(&old)?;
        disk.remove(&new)?;
        disk.create_directories(&new, 0o700)?;
        if let Err(error) = self.fill(machine, &new) {
            return disk.remove(&new).and(Err(error));
        }
        if disk.exists(directory)? {
            disk.rename(directory, &old)?;
        }
        disk.rename(new, directory)?;
        disk.remove(old)?;
        self.keep.map_or(Ok(()), |keep| self.remove_older(disk, keep))
    }

    fn fill(&self, machine: &Machine, directory: &str) -> Result<()> {
        let (disk, pki, data) = (&machine.disk, self.profile.pki(), format!("{directory}/etcd.db"));
        waiting_for("etcd's snapshot");
        let save =
            self.profile.command("etcdctl").args(self.profile.etcd_flags(self.services.as_ref()));
        machine.run(save.args(["snapshot", "save", &data]).timeout(SNAPSHOT_TIMEOUT))?;
        disk.sync(&data)?;
        let mut certificates = Vec::new();
        for (path, _) in disk.walk(pki)?.iter().filter(|(_, kind)| *kind == Kind::File) {
            let content = STANDARD.encode(disk.read(path)?.unwrap_or_default());
            let name = outside(pki, path);
            certificates
                .extend([content.as_bytes(), b" .", name.as_os_str().as_bytes(), b"\n"].concat());
        }
        certificates.extend(flag_files::read(disk)?.bytes());
        disk.write(format!("{directory}/certificates"), &certificates, 0o600)?;
        let record =
            disk.read(RECORD)?.ok_or_else(|| Error::failed(format!("{RECORD} is missing")))?;
        disk.write(format!("{directory}/record.json"), &record, 0o600).map(drop)
    }

    fn remove_older(&self, disk: &Disk, keep: usize) -> Result<()> {
        let Some(((series, _), parent)) =
            self.directory.rsplit_once('-').zip(Path::new(&self.directory).parent())
        else {
            return Ok(());
        };
        let time_of = |path: &Path| {
            let time = path.to_str()?.strip_prefix(series)?.strip_prefix('-')?;
            time.starts_with(|c: char| c.is_ascii_digit()).then(|| time.to_owned())
        };
        let mut kept = 0;
        for (path, _) in disk.list(parent)?.into_iter().rev() {
            match time_of(&path) {
                Some(time) if time.ends_with('Z') && kept < keep => kept += 1,
                Some(time) if time.ends_with('Z') || time.ends_with(".new") => {
                    drop(disk.remove(path)?)
                }
                _ => {}
            }
        }
        Ok(())
    }
}
