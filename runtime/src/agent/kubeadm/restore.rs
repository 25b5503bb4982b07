//! Turning a snapshot into the data of a new etcd, with this host alone in it.

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use sealift_disk::Disk;
use sealift_image::{Context, Error, Result};

use crate::agent::flag_files;
use crate::agent::node::LocalNode;
use crate::state::clock::now;

/// kubeadm issues the other certificates anew, for this host's name and address.
const AUTHORITIES: [&str; 4] = ["ca", "sa", "front-proxy-ca", "etcd/ca"];

pub(super) fn verify(node: &LocalNode, snapshot: &str, peer: &str, files: &[String]) -> Result<()> {
    let saved = node.disk.read_text(format!("{snapshot}/certificates"))?;
    for path in files {
        if !node.disk.exists(path)? && flag_files::in_lines(&saved).all(|(_, saved)| saved != path)
        {
            return Err(Error::failed(format!(
                "the control plane needs {path}, which is neither on the host nor in the snapshot"
            ))
            .with_help("put it on every control-plane host, and run the same command again"));
        }
    }
    if !authorities(node.disk, snapshot)?.iter().any(|(name, _)| name == "ca.key") {
        return Err(Error::damaged("the snapshot has no certificate authority"));
    }
    let unpacked = format!("{snapshot}.unpacked");
    node.disk.remove(&unpacked)?;
    let restore = node.profile.command("etcdutl").args([
        "snapshot",
        "restore",
        &format!("{snapshot}/etcd.db"),
    ]);
    node.machine.run(restore.args([
        format!("--data-dir={unpacked}"),
        format!("--name={}", node.name),
        format!("--initial-cluster={}={peer}", node.name),
        format!("--initial-advertise-peer-urls={peer}"),
        format!("--initial-cluster-token=sealift-{}", now()),
        // Watchers must drop what they remember of the revisions that are lost.
        "--bump-revision=1000000000".into(),
        "--mark-compacted".into(),
    ]))?;
    node.disk.sync_all(unpacked)
}

/// `etcd` is its data directory.
pub(super) fn install(node: &LocalNode, snapshot: &str, etcd: &str) -> Result<()> {
    let (disk, unpacked) = (node.disk, format!("{snapshot}.unpacked"));
    let [from, new, member] =
        [format!("{unpacked}/member"), format!("{etcd}/member.new"), format!("{etcd}/member")];
    if !disk.exists(&from)? {
        return Err(
            Error::failed(format!("{from} is missing")).with_help("run the same command again")
        );
    }
    // Copied, as etcd often has a disk of its own.
    disk.create_directories(etcd, 0o700)?;
    disk.remove(&new)?;
    disk.create_directories(&new, 0o700)?;
    disk.copy_tree(from, &new)?;
    disk.rename(new, member)?;
    disk.remove(unpacked)?;
    for (name, content) in authorities(disk, snapshot)? {
        disk.write(format!("{}/{name}", node.profile.pki()), &content, 0o600)?;
    }
    flag_files::restore(disk, &disk.read_text(format!("{snapshot}/certificates"))?)
}

/// The snapshot's files of the certificate authorities, by their names in `pki`.
fn authorities(disk: &Disk, snapshot: &str) -> Result<Vec<(String, Vec<u8>)>> {
    let mut files = Vec::new();
    for line in disk.read_text(format!("{snapshot}/certificates"))?.lines() {
        let Some((content, name)) = line.split_once(" ./") else { continue };
        if name
            .split_once('.')
            .is_some_and(|(stem, end)| AUTHORITIES.contains(&stem) && !end.contains('/'))
        {
            let content = STANDARD
                .decode(content)
                .with_context(|| format!("the snapshot's {name} is damaged"))?;
            files.push((name.into(), content));
        }
    }
    Ok(files)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::state::format::opens_whole;
    use crate::state::record::Record;

    #[test]
    fn a_snapshot_of_0_2_gives_its_record_its_authorities_and_the_files_that_flags_name() {
        let root = tempfile::tempdir().unwrap();
        let archive =
            concat!(env!("CARGO_MANIFEST_DIR"), "/../tests/fixtures/0.2/snapshots.tar.gz");
        let mut tar = std::process::Command::new("tar");
        assert!(tar.args(["-xf", archive]).current_dir(&root).status().unwrap().success());
        let (disk, snapshot) = (Disk::at(&root).unwrap(), "/daily-20261231T2151Z");
        let read = |name| disk.read_text(format!("{snapshot}/{name}")).unwrap();

        let record: Record = opens_whole(read("record.json").as_bytes());
        let authorities = authorities(&disk, snapshot).unwrap();
        assert_eq!(authorities.len(), 2 * AUTHORITIES.len());
        assert!(authorities.iter().all(|(_, pem)| pem.starts_with(b"-----BEGIN ")));
        flag_files::restore(&disk, &read("certificates")).unwrap();
        let keys = disk.read_text("/etc/sealift/security/encryption.yaml").unwrap();
        assert!(keys.contains(&record.encryption.keys[0]));
    }
}
