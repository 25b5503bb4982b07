//! Logging in: key files, the agent, certificates, then the password.

use std::collections::HashMap;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use russh::MethodKind;
use russh::client::{AuthResult, KeyboardInteractiveAuthResponse as Dialogue};
use russh::keys::agent::{AgentIdentity, client::AgentClient};
use russh::keys::{self, Algorithm, HashAlg, PrivateKey, PrivateKeyWithHashAlg, PublicKey};
use sealift_image::{Context, Error, ErrorKind, Result, text};
use secrecy::{ExposeSecret, SecretString};
use tokio::sync::Mutex;

use super::config::Settings;
use super::handle::Handle;
use crate::tasks::blocking;

/// How to log in. What is `None` comes from `~/.ssh/config`, and failing that is root, port 22,
/// the agent and the default keys.
#[derive(Debug, Clone, Default)]
pub struct Login {
    pub user: Option<String>,
    pub port: Option<u16>,
    /// Also answers sudo.
    pub password: Option<SecretString>,
    pub key_file: Option<PathBuf>,
    /// A private key itself. It is tried first.
    pub key_text: Option<SecretString>,
    pub key_passphrase: Option<SecretString>,
}

/// Keys that were read. Unlocking one is slow by design, so it is done once for all hosts.
#[derive(Default)]
pub(super) struct KeyRing(Mutex<HashMap<PathBuf, Arc<PrivateKey>>>);

impl KeyRing {
    async fn get(&self, path: &Path, passphrase: Option<&SecretString>) -> Result<Arc<PrivateKey>> {
        let mut keys = self.0.lock().await;
        if let Some(key) = keys.get(path) {
            return Ok(key.clone());
        }
        let (file, passphrase) = (path.to_owned(), passphrase.cloned());
        let key =
            blocking(move || read_key(&text::read(&file, 1 << 20)?, passphrase.as_ref())).await;
        let key = Arc::new(key.map_err(|error| {
            error
                .context(format!("cannot use the key {}", path.display()))
                .with_kind(ErrorKind::Input)
        })?);
        keys.insert(path.into(), key.clone());
        Ok(key)
    }
}

fn read_key(text: &str, passphrase: Option<&SecretString>) -> Result<PrivateKey> {
    let text: String = text.trim().lines().flat_map(|line| [line.trim(), "\n"]).collect();
    if PublicKey::from_openssh(text.trim()).is_ok() {
        return Err(Error::input("it is a public key").with_help("name the file without .pub"));
    }
    match (keys::decode_secret_key(&text, None), passphrase) {
        (Ok(key), _) => Ok(key),
        (Err(_), Some(passphrase)) => {
            keys::decode_secret_key(&text, Some(passphrase.expose_secret()))
                .context("the passphrase is wrong, or the key is damaged")
        }
        (Err(error), None)
            if matches!(error, keys::Error::KeyIsEncrypted) || text.contains("ENCRYPTED") =>
        {
            Err(Error::input("it needs a passphrase")
                .with_help("give the passphrase, or add the key to ssh-agent"))
        }
        (Err(error), None) => Err(error).context("it is not a private key that sealift knows"),
    }
}

pub(super) async fn log_in(
    handle: &mut Handle,
    settings: &Settings,
    login: &Login,
    ring: &KeyRing,
) -> Result<()> {
    let mut attempt =
        Attempt { handle, user: &settings.user, allowed: None, refused: vec![], unusable: None };
    let outcome = attempt.run(settings, login, ring).await;
    if matches!(outcome, Ok(true)) {
        return Ok(());
    }
    let Attempt { user, allowed, refused, unusable, .. } = attempt;
    match (outcome, unusable) {
        (Err(error), _) if refused.is_empty() => return Err(error),
        (_, Some(error)) if login.key_file.is_some() => return Err(error),
        _ => {}
    }
    let methods: Vec<&str> = allowed.iter().flatten().map(<&str>::from).collect();
    let message = if refused.is_empty() {
        format!("there is no key or password that the host takes to log in as {user}")
    } else {
        format!("the host refuses {} for {user}", refused.join(", "))
    };
    let takes = format!("; the host takes: {}", methods.join(", "));
    let takes = if methods.is_empty() { "" } else { &takes };
    let help = match refused.is_empty() {
        true => "give a key with --pk, or a password in SEALIFT_PASSWD",
        false => "check the user, the password and the key",
    };
    Err(Error::failed(message).with_help(format!("{help}{takes}")))
}

struct Attempt<'a> {
    handle: &'a mut Handle,
    user: &'a str,
    /// The methods that may go on, once the server has named them.
    allowed: Option<Vec<MethodKind>>,
    refused: Vec<String>,
    unusable: Option<Error>,
}

impl Attempt<'_> {
    /// What the user named goes first, since a server allows only a few tries.
    async fn run(&mut self, settings: &Settings, login: &Login, ring: &KeyRing) -> Result<bool> {
        let password = login.password.as_ref().map(ExposeSecret::expose_secret);
        if let Some(text) = login.key_text.clone() {
            let passphrase = login.key_passphrase.clone();
            let key = blocking(move || read_key(text.expose_secret(), passphrase.as_ref()));
            let key = key.await.context("cannot use the key in the cluster file")?;
            let hash = self.hash_for(key.algorithm()).await?;
            let key = PrivateKeyWithHashAlg::new(Arc::new(key), hash);
            let result = self.handle.authenticate_publickey_direct(self.user, key).await;
            if self.note(result.map_err(broken)?, MethodKind::PublicKey, "the file's key") {
                return Ok(true);
            }
        }
        let Some(file) = &login.key_file else {
            let files = &settings.key_files;
            return Ok(self.password(password).await?
                || self.agent(settings, settings.listed_keys_only.then_some(files)).await?
                || self.key_files(files, settings, login, ring).await?
                // A server may want a key first and the password after it.
                || (self.refused.iter().all(|what| what != "the password")
                    && self.password(password).await?));
        };
        let files = vec![file.clone()];
        Ok(self.key_files(&files, settings, login, ring).await?
            || (self.unusable.is_some() && self.agent(settings, Some(&files)).await?)
            || self.password(password).await?)
    }

    fn may(&self, method: MethodKind) -> bool {
        self.allowed.as_ref().is_none_or(|allowed| allowed.contains(&method))
    }

    fn note(&mut self, result: AuthResult, method: MethodKind, what: &str) -> bool {
        let AuthResult::Failure { remaining_methods, partial_success } = result else {
            return true;
        };
        let was_considered = remaining_methods.contains(&method) || remaining_methods.is_empty();
        if !partial_success && was_considered && !self.refused.iter().any(|seen| seen == what) {
            self.refused.push(what.into());
        }
        self.allowed = Some(remaining_methods.to_vec());
        false
    }

    async fn hash_for(&self, algorithm: Algorithm) -> Result<Option<HashAlg>> {
        if !algorithm.is_rsa() {
            return Ok(None);
        }
        let best = self.handle.best_supported_rsa_hash().await.map_err(broken)?;
        Ok(best.unwrap_or(Some(HashAlg::Sha256)))
    }

    async fn key_files(
        &mut self,
        files: &[PathBuf],
        settings: &Settings,
        login: &Login,
        ring: &KeyRing,
    ) -> Result<bool> {
        for file in files {
            let key = match ring.get(file, login.key_passphrase.as_ref()).await {
                Ok(key) => key,
                Err(error) => {
                    self.unusable = Some(error);
                    continue;
                }
            };
            let what = format!("the key {}", file.display());
            let key =
                PrivateKeyWithHashAlg::new(key.clone(), self.hash_for(key.algorithm()).await?);
            let beside = with_suffix(file, "-cert.pub");
            for path in settings.certificate_files.iter().chain([&beside]) {
                if let Ok(certificate) = keys::load_openssh_certificate(path)
                    && certificate.public_key() == key.public_key().key_data()
                    && self.may(MethodKind::PublicKey)
                {
                    let sent =
                        self.handle.authenticate_openssh_cert(self.user, key.clone(), certificate);
                    let result = sent.await.map_err(broken)?;
                    if self.note(result, MethodKind::PublicKey, &what) {
                        return Ok(true);
                    }
                }
            }
            if self.may(MethodKind::PublicKey) {
                let result = self.handle.authenticate_publickey_direct(self.user, key).await;
                if self.note(result.map_err(broken)?, MethodKind::PublicKey, &what) {
                    return Ok(true);
                }
            }
        }
        Ok(false)
    }

    /// Tries the agent's keys, or those of them that belong to the files `only`.
    async fn agent(&mut self, settings: &Settings, only: Option<&Vec<PathBuf>>) -> Result<bool> {
        // As for ssh, an agent that does not answer is no agent.
        let Some(socket) = &settings.agent else { return Ok(false) };
        let Ok(mut agent) = AgentClient::connect_uds(socket).await else { return Ok(false) };
        let mut identities = agent.request_identities().await.unwrap_or_default();
        let listed: Vec<PublicKey> =
            only.unwrap_or(&settings.key_files).iter().filter_map(|f| public_half(f)).collect();
        let is_listed = |identity: &AgentIdentity| {
            listed.iter().any(|key| key.key_data() == identity.public_key().key_data())
        };
        identities.retain(|identity| only.is_none() || is_listed(identity));
        identities.sort_by_key(|identity| !is_listed(identity));
        for identity in identities {
            if !self.may(MethodKind::PublicKey) {
                break;
            }
            let hash = self.hash_for(identity.public_key().algorithm()).await?;
            let (handle, user) = (&mut *self.handle, self.user);
            let result = match identity {
                AgentIdentity::PublicKey { key, .. } => {
                    handle.authenticate_publickey_with(user, key, hash, &mut agent).await
                }
                AgentIdentity::Certificate { certificate, .. } => {
                    handle.authenticate_certificate_with(user, certificate, hash, &mut agent).await
                }
            };
            let result = result.context("the SSH agent does not sign")?;
            if self.note(result, MethodKind::PublicKey, "the agent's keys") {
                return Ok(true);
            }
        }
        Ok(false)
    }

    /// Tries the password once, so that a wrong one does not lock the account.
    async fn password(&mut self, password: Option<&str>) -> Result<bool> {
        let Some(password) = password else { return Ok(false) };
        if self.allowed.is_none() {
            let result = self.handle.authenticate_none(self.user).await.map_err(broken)?;
            let AuthResult::Failure { remaining_methods, .. } = result else { return Ok(true) };
            self.allowed = Some(remaining_methods.to_vec());
        }
        if self.may(MethodKind::Password) {
            let result = self.handle.authenticate_password(self.user, password).await;
            return Ok(self.note(result.map_err(broken)?, MethodKind::Password, "the password"));
        } else if !self.may(MethodKind::KeyboardInteractive) {
            return Ok(false);
        }
        let mut turn = self.handle.authenticate_keyboard_interactive_start(self.user, None).await;
        let mut answer = Some(password.to_owned());
        loop {
            let answers = match turn.map_err(broken)? {
                Dialogue::Success => return Ok(true),
                Dialogue::Failure { remaining_methods, partial_success } => {
                    let result = AuthResult::Failure { remaining_methods, partial_success };
                    return Ok(self.note(result, MethodKind::KeyboardInteractive, "the password"));
                }
                Dialogue::InfoRequest { prompts, .. } => prompts.into_iter().map(|asked| {
                    answer.take().filter(|_| !asked.echo).ok_or_else(|| {
                        Error::failed(format!("the host also asks {:?}", asked.prompt)).with_help(
                            "log in with a key: sealift can answer only with the password",
                        )
                    })
                }),
            };
            let answers = answers.collect::<Result<_>>()?;
            turn = self.handle.authenticate_keyboard_interactive_respond(answers).await;
        }
    }
}

fn broken(error: russh::Error) -> Error {
    Error::from_source(&error).context("the connection ended while logging in")
}

fn with_suffix(path: &Path, suffix: &str) -> PathBuf {
    let mut name = path.as_os_str().to_owned();
    name.push(suffix);
    name.into()
}

/// OpenSSH's format leaves the public half of a locked key readable.
fn public_half(file: &Path) -> Option<PublicKey> {
    let inside =
        || Some(PrivateKey::from_openssh(std::fs::read(file).ok()?).ok()?.public_key().clone());
    let beside = keys::load_public_key(with_suffix(file, ".pub"));
    beside.or_else(|_| keys::load_public_key(file)).ok().or_else(inside)
}
