//! Deciding whether a host's key is the right one.

use std::collections::BTreeMap;
use std::fs::{self, OpenOptions};
use std::io::{self, Write};
use std::path::{Path, PathBuf};

use base64::prelude::{BASE64_STANDARD, Engine};
use ring::hmac;
use russh::keys::ssh_key::certificate::CertType;
use russh::keys::{self, Algorithm, Certificate, HashAlg, PublicKey, PublicKeyOrCertificate};
use sealift_image::report::Reporter;
use sealift_image::{Context, Error, Result};

use super::config::Settings;
use crate::HostAddress;

/// The comment on a key that the user accepted in place of another.
const ACCEPTED: &str = "accepted-by-sealift";

/// Where host keys are looked up and recorded.
#[derive(Debug, Clone, Default)]
pub struct HostKeys {
    /// The one file to read and to record in, instead of the user's usual files.
    pub known_hosts: Option<PathBuf>,
    /// Where a new host is recorded when `known_hosts` is `None`.
    pub record_in: PathBuf,
    /// Fingerprints (`SHA256:…`) from the cluster's record.
    pub pinned: BTreeMap<HostAddress, String>,
    /// Fingerprints that the user vouches for. They override files and pins, and are recorded.
    pub accepted: BTreeMap<HostAddress, String>,
}

/// All that is known about one host's key.
#[derive(Debug)]
pub(super) struct Trust {
    address: HostAddress,
    name: String,
    lines: Vec<Line>,
    pinned: Option<String>,
    accepted: Option<String>,
    record_in: PathBuf,
    refuses_new: bool,
}

#[derive(Debug)]
struct Line {
    role: Role,
    key: PublicKey,
    place: String,
}

#[derive(Debug, Clone, Copy, PartialEq)]
enum Role {
    Known,
    Accepted,
    Authority,
    Revoked,
}

/// What a server proved to be its own.
#[derive(Clone)]
pub(super) struct Shown {
    pub(super) key: PublicKey,
    certificate: Option<Certificate>,
}

impl From<&PublicKeyOrCertificate> for Shown {
    fn from(shown: &PublicKeyOrCertificate) -> Self {
        match shown {
            PublicKeyOrCertificate::PublicKey { key, .. } => {
                Self { key: key.clone(), certificate: None }
            }
            PublicKeyOrCertificate::Certificate(it) => {
                Self { key: it.public_key().clone().into(), certificate: Some(it.clone()) }
            }
        }
    }
}

pub(super) fn fingerprint(key: &PublicKey) -> String {
    key.fingerprint(HashAlg::Sha256).to_string()
}

impl Trust {
    pub(super) fn gather(keys: &HostKeys, address: &HostAddress, at: &Settings) -> Result<Self> {
        let record_in = keys.known_hosts.as_ref().unwrap_or(&keys.record_in);
        let usual = if keys.known_hosts.is_some() { &[][..] } else { &at.known_hosts };
        let (name, mut lines) = (at.known_name(), Vec::new());
        for path in usual.iter().chain([record_in]) {
            lines.extend(read(path, &name)?);
        }
        // The user may leave the port out.
        let bare = || keys.accepted.get(&address.host().parse().ok()?);
        Ok(Self {
            address: address.clone(),
            name,
            lines,
            pinned: keys.pinned.get(address).cloned(),
            accepted: keys.accepted.get(address).or_else(bare).cloned(),
            record_in: record_in.clone(),
            refuses_new: at.refuses_new_hosts,
        })
    }

    /// Holds later connections to the key of the first.
    pub(super) fn pin(&mut self, fingerprint: &str) {
        self.pinned = Some(fingerprint.into());
    }

    fn with_role(&self, role: Role) -> impl DoubleEndedIterator<Item = &Line> {
        self.lines.iter().filter(move |line| line.role == role)
    }

    /// The keys on file that count: the one accepted last replaces all others.
    fn on_file(&self) -> Vec<&Line> {
        let accepted = self.with_role(Role::Accepted).next_back();
        accepted.map_or_else(|| self.with_role(Role::Known).collect(), |line| vec![line])
    }

    pub(super) fn knows_type(&self, algorithm: &Algorithm) -> bool {
        self.on_file().iter().any(|line| same_type(&line.key.algorithm(), algorithm))
    }

    pub(super) fn has_authority(&self) -> bool {
        self.with_role(Role::Authority).next().is_some()
    }

    /// A fingerprint does not tell the type of its key, so another type may yet match it.
    pub(super) fn has_fingerprint(&self) -> bool {
        self.pinned.is_some() || self.accepted.is_some()
    }

    /// Records the key if it is new or newly accepted.
    pub(super) fn check(&self, shown: &Shown, reporter: &Reporter) -> Result<()> {
        let (key, address) = (&shown.key, &self.address);
        let print = fingerprint(key);
        let is_shown = |line: &Line| line.key.key_data() == key.key_data();
        let signer = shown.certificate.as_ref().map(Certificate::signature_key);
        let signed = |line: &Line| signer == Some(line.key.key_data());
        if let Some(line) = self.with_role(Role::Revoked).find(|l| is_shown(l) || signed(l)) {
            return Err(Error::failed(format!(
                "its host key {print} is revoked in {}",
                line.place
            )));
        }
        let go_on = format!(
            "compare with `ssh-keygen -lf` on the host's own console, \
             and if it is right pass --accept-host-key {address}={print}"
        );
        let changed = |expected: &str, place: &str| {
            Err(Error::failed(format!(
                "its host key has changed: it shows {print}, but {place} has {expected}"
            ))
            .with_help(format!("the host was reinstalled, or another answers for it; {go_on}")))
        };
        let was_accepted = self.with_role(Role::Accepted).next_back().is_some_and(is_shown);
        match (&self.accepted, &self.pinned) {
            (Some(accepted), _) if *accepted != print => {
                return changed(accepted, "--accept-host-key");
            }
            (Some(_), _) if !was_accepted => return self.record(key, ACCEPTED),
            (_, Some(pinned)) if *pinned == print => return Ok(()),
            (_, Some(pinned)) if !was_accepted => return changed(pinned, "the cluster's record"),
            _ => {}
        }
        let on_file = self.on_file();
        if on_file.iter().any(|line| is_shown(line)) || self.is_certified(shown) {
            Ok(())
        } else if let Some(line) = on_file.first() {
            changed(&fingerprint(&line.key), &line.place)
        } else if self.has_authority() {
            Err(Error::failed("it shows no valid certificate from the authority in known_hosts")
                .with_help(go_on))
        } else if self.refuses_new {
            Err(Error::failed("its host key is unknown, and StrictHostKeyChecking is on")
                .with_help(go_on))
        } else {
            self.record(key, "")?;
            let file = self.record_in.display();
            reporter.warn(format!("{address} is a new host; recorded its key {print} in {file}"));
            Ok(())
        }
    }

    fn is_certified(&self, shown: &Shown) -> bool {
        let Some(certificate) = &shown.certificate else { return false };
        let authorities: Vec<_> =
            self.with_role(Role::Authority).map(|l| l.key.fingerprint(HashAlg::Sha256)).collect();
        let host = self.name.strip_prefix('[').and_then(|rest| Some(rest.split_once(']')?.0));
        let host = host.unwrap_or(&self.name);
        let names = certificate.valid_principals();
        certificate.cert_type() == CertType::Host
            && certificate.validate(&authorities).is_ok()
            && certificate.critical_options().is_empty()
            && names.iter().any(|name| wildcard(name.to_lowercase().as_bytes(), host.as_bytes()))
    }

    fn record(&self, key: &PublicKey, comment: &str) -> Result<()> {
        let path = &self.record_in;
        let key = PublicKey::new(key.key_data().clone(), comment).to_openssh();
        let line = format!("{} {}\n", self.name, key.context("cannot write the host's key")?);
        let append = || {
            path.parent().map(fs::create_dir_all).transpose()?;
            let mut file = OpenOptions::new().create(true).append(true).open(path)?;
            let is_open_ended = fs::read(path)?.last().is_some_and(|&last| last != b'\n');
            file.write_all(format!("{}{line}", if is_open_ended { "\n" } else { "" }).as_bytes())
        };
        append().with_context(|| format!("cannot record the host's key in {}", path.display()))
    }
}

pub(super) fn same_type(a: &Algorithm, b: &Algorithm) -> bool {
    a == b || matches!((a, b), (Algorithm::Rsa { .. }, Algorithm::Rsa { .. }))
}

/// The lines about `name`. Those that OpenSSH would skip are skipped.
fn read(path: &Path, name: &str) -> Result<Vec<Line>> {
    let bytes = match fs::read(path) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(Vec::new()),
        bytes => bytes.with_context(|| format!("cannot read {}", path.display()))?,
    };
    let parse = |(index, line): (usize, &str)| {
        let mut words = line.split_whitespace().peekable();
        let role = match words.next_if(|word| word.starts_with(['@', '#'])) {
            Some("@cert-authority") => Role::Authority,
            Some("@revoked") => Role::Revoked,
            Some(_) => return None,
            None if line.trim_end().ends_with(ACCEPTED) => Role::Accepted,
            None => Role::Known,
        };
        words.next().filter(|patterns| names(patterns, name))?;
        let key = keys::parse_public_key_base64(words.nth(1)?).ok()?;
        Some(Line { role, key, place: format!("{}:{}", path.display(), index + 1) })
    };
    let text = String::from_utf8_lossy(&bytes);
    Ok(text.trim_start_matches('\u{feff}').lines().enumerate().filter_map(parse).collect())
}

fn names(patterns: &str, name: &str) -> bool {
    if let Some((salt, hash)) = patterns.strip_prefix("|1|").and_then(|rest| rest.split_once('|')) {
        let [Ok(salt), Ok(hash)] = [salt, hash].map(|text| BASE64_STANDARD.decode(text)) else {
            return false;
        };
        let key = hmac::Key::new(hmac::HMAC_SHA1_FOR_LEGACY_USE_ONLY, &salt);
        return hmac::verify(&key, name.as_bytes(), &hash).is_ok();
    }
    let patterns = patterns.to_lowercase();
    let fits = |pattern: &str| wildcard(pattern.as_bytes(), name.as_bytes());
    let excluded = patterns.split(',').filter_map(|pattern| pattern.strip_prefix('!')).any(fits);
    !excluded && patterns.split(',').any(fits)
}

/// `*` stands for any text and `?` for one character.
fn wildcard(pattern: &[u8], text: &[u8]) -> bool {
    // Whether the pattern so far can have matched the first `n` bytes of the text.
    let mut reached: Vec<bool> = (0..=text.len()).map(|n| n == 0).collect();
    for &wanted in pattern {
        if wanted == b'*' {
            let first = reached.iter().position(|&yes| yes).unwrap_or(reached.len());
            reached[first..].fill(true);
        } else {
            for (n, &byte) in text.iter().enumerate().rev() {
                reached[n + 1] = reached[n] && (wanted == b'?' || wanted == byte);
            }
            reached[0] = false;
        }
    }
    reached[text.len()]
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn patterns_follow_openssh() {
        assert!(names("other,10.0.*.?", "10.0.12.4"));
        assert!(names("[*.LAN]:2222", "[a.lan]:2222"));
        assert!(!names("10.0.*,!10.0.0.4", "10.0.0.4"));
        assert!(!names("10.0.0.1", "10.0.0.11"));
        assert!(!names("a.lan", "[a.lan]:2222"));
    }
}
