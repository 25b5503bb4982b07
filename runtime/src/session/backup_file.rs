//! A cluster's data in one file: etcd, the certificates and the record.
//!
//! The file is a tar of `version`, `record.json`, `certificates` and `etcd.db`, encrypted with
//! age unless asked not to be, so `age -d | tar x` opens it too.

use std::fs::File;
use std::io::{self, BufRead, BufReader, Read, Seek, Write};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use sealift_image::{Context, Digest, Error, ErrorKind, Hasher, Result, Store, text};
use sealift_transfer::Command;
use secrecy::SecretString;
use tempfile::TempDir;

use crate::shell::Host;
use crate::spec::names::Name;
use crate::state::clock::now;
use crate::state::format;
use crate::state::record::Record;

const VERSION: &str = "1\n";
pub(crate) const FILES: [&str; 3] = ["record.json", "certificates", "etcd.db"];
/// Well above the 8 GiB that etcd's makers advise.
const MAX_FILE: u64 = 64 << 30;
const PIECE: u64 = 8 << 20;
const PIECE_DEADLINE: Duration = Duration::from_secs(1800);
/// scrypt takes 128 MiB with this; age's own choice takes up to 1 GiB.
const WORK_FACTOR: u8 = 17;

/// Who can open a backup.
pub enum Protection {
    Passphrase(SecretString),
    /// age's public keys: `age1…`.
    Recipients(Vec<String>),
    None,
}

/// A backup file, decrypted into the store's scratch space.
#[derive(Debug, Clone)]
pub struct Backup {
    folder: Arc<TempDir>,
    pub(crate) record: Box<Record>,
}

impl Backup {
    /// `identity` is a file of age's secret keys; `passphrase` is asked only if it is needed.
    pub fn open(
        store: &Store,
        path: &Path,
        identity: Option<&PathBuf>,
        passphrase: impl FnOnce() -> Result<SecretString>,
    ) -> Result<Self> {
        let open = || {
            let mut file = BufReader::new(
                File::open(path).map_err(|error| Error::from(error).with_kind(ErrorKind::Input))?,
            );
            let folder = store.scratch_folder()?;
            if file.fill_buf()?.starts_with(b"age-encryption.org/") {
                unpack(decrypt(file, identity, passphrase)?, folder.path())?;
            } else {
                unpack(file, folder.path())?;
            }
            let record = Box::new(Record::parse(
                &std::fs::read(folder.path().join(FILES[0]))?,
                "its record",
            )?);
            Ok::<_, Error>(Self { folder: Arc::new(folder), record })
        };
        open().with_context(|| format!("cannot read the backup {}", path.display()))
    }

    pub fn cluster(&self) -> &Name {
        &self.record.name
    }

    pub(crate) fn path(&self) -> &Path {
        self.folder.path()
    }
}

fn decrypt(
    file: impl BufRead,
    identity: Option<&PathBuf>,
    passphrase: impl FnOnce() -> Result<SecretString>,
) -> Result<impl Read> {
    let decryptor = age::Decryptor::new_buffered(file).context("it is damaged")?;
    let keys: Vec<Box<dyn age::Identity>> = match identity {
        _ if decryptor.is_scrypt() => {
            let mut key = age::scrypt::Identity::new(passphrase()?);
            key.set_max_work_factor(22);
            vec![Box::new(key)]
        }
        Some(path) => {
            let keys = age::IdentityFile::from_buffer(text::read(path, 1 << 20)?.as_bytes())?;
            keys.into_identities()
                .context("cannot read the identity")?
                .into_iter()
                .map(|key| key as Box<dyn age::Identity>)
                .collect()
        }
        None => {
            return Err(Error::input("it is encrypted to a key")
                .with_help("name the secret key's file with --identity"));
        }
    };
    decryptor
        .decrypt(keys.iter().map(AsRef::as_ref))
        .context("the passphrase or key does not open it")
}

fn unpack(content: impl Read, folder: &Path) -> Result<()> {
    let mut archive = tar::Archive::new(content);
    let mut entries = archive.entries()?;
    for name in ["version"].into_iter().chain(FILES) {
        let entry = entries.next().transpose().context("it is damaged, or no backup")?;
        let mut entry = entry
            .filter(|entry| *entry.path_bytes() == *name.as_bytes() && entry.size() <= MAX_FILE)
            .ok_or_else(|| {
                Error::damaged(format!("it has no {name}, so it is cut off, or no backup"))
            })?;
        if name == "version" {
            if io::read_to_string((&mut entry).take(16))? != VERSION {
                return Err(Error::failed("it has a newer format").with_help("use a newer sealift"));
            }
        } else if io::copy(&mut entry, &mut File::create(folder.join(name))?)? != entry.size() {
            return Err(Error::damaged(format!("it is cut off in {name}")));
        }
    }
    // age vouches for the end of the file only once that is read.
    io::copy(&mut archive.into_inner(), &mut io::sink())?;
    Ok(())
}

pub(crate) fn encryptor(protection: Protection) -> Result<Option<age::Encryptor>> {
    let recipients: Vec<Box<dyn age::Recipient>> = match protection {
        Protection::None => return Ok(None),
        Protection::Passphrase(passphrase) => {
            let mut recipient = age::scrypt::Recipient::new(passphrase);
            recipient.set_work_factor(WORK_FACTOR);
            vec![Box::new(recipient)]
        }
        Protection::Recipients(keys) => {
            #[allow(deprecated, reason = "most people's keys are of the classic kind")]
            let parse = |key: &String| -> Result<Box<dyn age::Recipient>> {
                match (
                    key.trim().parse::<age::x25519::Recipient>(),
                    key.trim().parse::<age::pq::Recipient>(),
                ) {
                    (Ok(key), _) => Ok(Box::new(key)),
                    (_, Ok(key)) => Ok(Box::new(key)),
                    _ => Err(Error::input("a recipient must be one of age's public keys, age1…")),
                }
            };
            keys.iter().map(parse).collect::<Result<_>>()?
        }
    };
    age::Encryptor::with_recipients(recipients.iter().map(AsRef::as_ref))
        .map(Some)
        .context("cannot encrypt")
}

pub(crate) fn pack<W: Write>(out: W, record: &Record, files: Vec<File>) -> io::Result<W> {
    let mut archive = tar::Builder::new(out);
    let mut add = |name: &str, size: u64, content: &mut dyn Read| {
        let mut header = tar::Header::new_gnu();
        header.set_size(size);
        header.set_mode(0o600);
        header.set_mtime(now().cast_unsigned());
        archive.append_data(&mut header, name, content)
    };
    for (name, content) in [("version", VERSION.into()), (FILES[0], format::to_json(record)?)] {
        add(name, content.len() as u64, &mut &content[..])?;
    }
    for (name, mut file) in FILES[1..].iter().zip(files) {
        file.rewind()?;
        add(name, file.metadata()?.len(), &mut file)?;
    }
    archive.into_inner()
}

pub(crate) async fn download(
    host: &Host,
    path: &str,
    store: &Store,
    progress: impl Fn(u64),
) -> Result<File> {
    let (mut file, mut hasher) = (store.scratch_file()?.into_file(), Hasher::default());
    for piece in 0..MAX_FILE / PIECE {
        let read = Command::new("dd").args([
            format!("if={path}"),
            format!("bs={PIECE}"),
            format!("skip={piece}"),
            "count=1".into(),
        ]);
        let bytes = host.run(read.timeout(PIECE_DEADLINE)).await?.stdout;
        hasher.update(&bytes);
        file.write_all(&bytes).context("cannot write to the store")?;
        progress(bytes.len() as u64);
        if (bytes.len() as u64) < PIECE {
            break;
        }
    }
    check(host, path, hasher.finish()).await.map(|()| file)
}

/// Copies an opened backup to the empty directory `folder` on a host.
pub(crate) async fn upload(host: &Host, from: &Path, folder: &str) -> Result<()> {
    for name in FILES {
        let (mut file, mut hasher, path) =
            (File::open(from.join(name))?, Hasher::default(), format!("{folder}/{name}"));
        loop {
            let mut bytes = Vec::new();
            let last = ((&mut file).take(PIECE).read_to_end(&mut bytes)? as u64) < PIECE;
            hasher.update(&bytes);
            host.run(
                Command::script(r#"umask 077; cat >>"$1""#)
                    .named("uploading the backup")
                    .arg(&path)
                    .stdin(bytes)
                    .timeout(PIECE_DEADLINE),
            )
            .await?;
            if last {
                break;
            }
        }
        check(host, &path, hasher.finish()).await?;
    }
    Ok(())
}

async fn check(host: &Host, path: &str, expected: Digest) -> Result<()> {
    let sum = host.run(Command::new("sha256sum").arg(path).timeout(PIECE_DEADLINE)).await?.text();
    if sum.starts_with(&expected.hex()) {
        Ok(())
    } else {
        Err(Error::damaged(format!("{path} was damaged on its way")))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::state::format::opens_whole;

    #[test]
    fn a_backup_of_0_2_opens_whole() {
        let home = tempfile::tempdir().unwrap();
        let store = Store::open(home.path().join("store")).unwrap();
        let path = concat!(env!("CARGO_MANIFEST_DIR"), "/../tests/fixtures/0.2/backup");
        let backup = Backup::open(&store, path.as_ref(), None, || Ok("fixture".into())).unwrap();
        let [json, certificates, etcd] =
            FILES.map(|name| std::fs::read(backup.path().join(name)).unwrap());

        let record: Record = opens_whole(&json);
        assert_eq!(*backup.record, record);
        assert_eq!((record.version, &*record.inputs["PASSWORD"].value), (2, "not-a-secret"));
        assert_eq!((record.trusted_keys().unwrap().len(), record.imports.len()), (2, 1));
        assert!(record.pod_network.vxlan && record.encryption.is_settled(true));
        assert_eq!(record.settings.control_plane_files().count(), 1);
        assert!(record.previous.is_some() && record.unfinished_upgrade().is_none());

        assert_eq!(certificates.lines().count(), 24);
        // etcd ends a snapshot with the SHA-256 of the rest.
        let (data, sum) = etcd.split_at(etcd.len() - 32);
        assert_eq!(Digest::of(data).hex(), hex::encode(sum));
    }
}
