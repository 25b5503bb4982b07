//! Credentials, in the files and helper programs that Docker, Podman and sealer use.

use std::fs::{self, DirBuilder};
use std::io::{self, Read, Write};
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::sync::mpsc;
use std::thread;
use std::time::Duration;

use base64::Engine;
use base64::engine::general_purpose::{STANDARD, STANDARD_NO_PAD};
use secrecy::{ExposeSecret, SecretString};
use serde_json::{Map, Value, json};

use super::{Host, Options};
use crate::{Context, Error, Result, report, text};

const MAX_FILE: u64 = 16 << 20;
const HELPER_DEADLINE: Duration = Duration::from_secs(60);
/// The name under which Docker keeps Docker Hub's credentials.
const DOCKER_HUB_KEY: &str = "https://index.docker.io/v1/";

#[derive(Debug, Clone)]
pub enum Credentials {
    Password {
        user: String,
        password: SecretString,
    },
    /// An OAuth refresh token, which Docker calls an identity token.
    Token(SecretString),
}

impl Credentials {
    pub fn password(user: impl Into<String>, password: impl Into<SecretString>) -> Self {
        let credentials = Self::Password { user: user.into(), password: password.into() };
        credentials.conceal();
        credentials
    }

    /// Keeps them out of the log, in each form in which a server may quote them.
    pub(super) fn conceal(&self) {
        let (Self::Password { password: secret, .. } | Self::Token(secret)) = self;
        report::conceal(secret.expose_secret());
        self.encoded().iter().for_each(|pair| report::conceal(pair));
    }

    /// `user:password` in base64.
    pub(super) fn encoded(&self) -> Option<String> {
        let Self::Password { user, password } = self else { return None };
        Some(STANDARD.encode(format!("{user}:{}", password.expose_secret())))
    }
}

pub(super) struct Found {
    pub(super) credentials: Credentials,
    /// Ends the phrase "the credentials ...".
    pub(super) origin: String,
}

pub(super) fn find(options: &Options, host: &str) -> Result<Option<Found>> {
    if let Some(given) = options.credentials.get(host) {
        return Ok(Some(Found { credentials: given.clone(), origin: "that were given".into() }));
    }
    for path in &options.auth_files {
        if let Some(credentials) = AuthFile::read(path)?.get(host)? {
            return Ok(Some(Found { credentials, origin: format!("from {}", path.display()) }));
        }
    }
    Ok(None)
}

/// A file like Docker's `config.json`. Writing it keeps all that sealift does not know.
pub struct AuthFile {
    path: PathBuf,
    content: Map<String, Value>,
}

impl AuthFile {
    /// A file that is missing or blank knows no registry.
    pub fn read(path: &Path) -> Result<Self> {
        let text = if path.exists() { text::read(path, MAX_FILE)? } else { String::new() };
        let text = if text.trim().is_empty() { "{}" } else { &text };
        // The parser's own message may quote a secret.
        let content = serde_json::from_str(text).map_err(|error| {
            Error::input(format!("it is not a JSON object (line {})", error.line()))
                .context(format!("cannot read {}", path.display()))
        })?;
        Ok(Self { path: path.into(), content })
    }

    /// The key and the value for `host` in the table `name`. Its exact spelling comes first.
    fn entry(&self, name: &str, host: &str) -> Option<(&String, &Value)> {
        let table = self.content.get(name)?.as_object()?;
        table.get_key_value(host).or_else(|| table.iter().find(|(key, _)| names(key, host)))
    }

    /// Whether the file itself lists `registry`. No helper is asked.
    pub fn lists(&self, registry: &Host) -> bool {
        ["auths", "credHelpers"].iter().any(|name| self.entry(name, registry.as_str()).is_some())
    }

    fn get(&self, host: &str) -> Result<Option<Credentials>> {
        let entry = self.entry("auths", host);
        let named = self.entry("credHelpers", host).map(|(_, helper)| helper);
        let helper = named.or(self.content.get("credsStore")).and_then(Value::as_str);
        if let Some(helper) = helper.filter(|helper| !helper.is_empty()) {
            let usual = if host == "docker.io" { DOCKER_HUB_KEY } else { host };
            match ask_helper(helper, entry.map_or(usual, |(key, _)| key)) {
                Ok(Some(found)) => return Ok(Some(found)),
                // A store that was never given this registry must not bar public images.
                Err(error) if named.is_some() || entry.is_some() => {
                    let file = self.path.display();
                    return Err(error.context(format!(
                        "cannot ask docker-credential-{helper}, which {file} names"
                    )));
                }
                _ => {}
            }
        }
        let Some((_, entry)) = entry else { return Ok(None) };
        let field = |name| entry[name].as_str().filter(|text| !text.is_empty());
        if let Some(token) = field("identitytoken") {
            return Ok(Some(Credentials::Token(token.into())));
        }
        let Some(encoded) = field("auth") else {
            let pair = field("username").zip(field("password"));
            return Ok(pair.map(|(user, password)| Credentials::password(user, password)));
        };
        let pair = STANDARD_NO_PAD.decode(encoded.trim().trim_end_matches('=')).ok();
        let pair = pair.and_then(|pair| String::from_utf8(pair).ok());
        // `echo user:password | base64` encodes the end of the line too.
        match pair.as_deref().and_then(|pair| pair.trim_end_matches(['\r', '\n']).split_once(':')) {
            Some((user, password)) => Ok(Some(Credentials::password(user, password))),
            None => Err(Error::input(format!(
                "the auth of {host} in {} is not user:password in base64",
                self.path.display()
            ))),
        }
    }

    /// Keeps `credentials` for `registry`, and writes the file.
    pub fn set(&mut self, registry: &Host, credentials: &Credentials) -> Result<()> {
        let entry = match credentials {
            Credentials::Token(token) => json!({ "identitytoken": token.expose_secret() }),
            password => json!({ "auth": password.encoded() }),
        };
        let host = registry.as_str();
        let auths = self.auths()?;
        auths.retain(|key, _| !names(key, host));
        auths.insert(if host == "docker.io" { DOCKER_HUB_KEY } else { host }.into(), entry);
        self.write()
    }

    /// Forgets `registry`, or all of them, and writes the file. Gives the names that it had.
    pub fn remove(&mut self, registry: Option<&Host>) -> Result<Vec<String>> {
        let auths = self.auths()?;
        let meant = |key: &&String| registry.is_none_or(|host| names(key, host.as_str()));
        let removed: Vec<String> = auths.keys().filter(meant).cloned().collect();
        if !removed.is_empty() {
            auths.retain(|key, _| !removed.contains(key));
            self.write()?;
        }
        Ok(removed)
    }

    fn auths(&mut self) -> Result<&mut Map<String, Value>> {
        let auths = self.content.entry("auths").or_insert(Value::Null);
        if auths.is_null() {
            *auths = json!({});
        }
        auths.as_object_mut().ok_or_else(|| {
            Error::input(format!("auths in {} is not a JSON object", self.path.display()))
        })
    }

    /// Whole or not at all, and for its owner's eyes only.
    fn write(&self) -> Result<()> {
        let write = || -> io::Result<()> {
            let path = fs::canonicalize(&self.path).or_else(|_| std::path::absolute(&self.path))?;
            let folder = path.parent().unwrap_or(&path);
            DirBuilder::new().recursive(true).mode(0o700).create(folder)?;
            let mut file = tempfile::NamedTempFile::new_in(folder)?;
            file.write_all(format!("{:#}\n", json!(self.content)).as_bytes())?;
            file.as_file().sync_all()?;
            file.persist(path)?;
            Ok(())
        };
        write().with_context(|| format!("cannot write {}", self.path.display()))
    }
}

fn names(key: &str, host: &str) -> bool {
    key.parse::<Host>().is_ok_and(|key| key.as_str() == host)
}

fn ask_helper(helper: &str, server: &str) -> Result<Option<Credentials>> {
    let mut child = Command::new(format!("docker-credential-{helper}"))
        .arg("get")
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .spawn()?;
    // A helper that leaves without reading is judged by what it says.
    let _ = child.stdin.take().map(|mut input| input.write_all(server.as_bytes()));
    let (output, (answer, answered)) = (child.stdout.take(), mpsc::channel());
    thread::Builder::new().spawn(move || {
        output.map(|output| answer.send(io::read_to_string(output.take(1 << 20))))
    })?;
    let said = answered.recv_timeout(HELPER_DEADLINE);
    child.kill()?;
    child.wait()?;
    let said = said.map_err(|_| Error::failed("it did not answer in time"))??;
    let Ok(answer) = serde_json::from_str::<Value>(&said) else {
        if said.contains("credentials not found") {
            return Ok(None);
        }
        let shown = if said.contains("Secret") { "" } else { &said };
        return Err(Error::failed("it gave no credentials").with_output(shown));
    };
    Ok(match (answer["Username"].as_str(), answer["Secret"].as_str()) {
        (_, None | Some("")) => None,
        (Some("<token>"), Some(token)) => Some(Credentials::Token(token.into())),
        (user, Some(password)) => Some(Credentials::password(user.unwrap_or_default(), password)),
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    fn file(content: Value) -> AuthFile {
        AuthFile { path: "config.json".into(), content: serde_json::from_value(content).unwrap() }
    }

    #[test]
    fn each_registry_gets_its_own_credentials_under_any_spelling() {
        let file = file(json!({ "auths": {
            DOCKER_HUB_KEY: { "auth": STANDARD.encode("hub:p:w\n") },
            "https://r.example:5000": { "username": "ann", "password": "pw" },
            "empty.example": {},
        }}));
        let encoded = |host| file.get(host).unwrap().and_then(|found| found.encoded());
        assert_eq!(encoded("docker.io"), Some(STANDARD.encode("hub:p:w")));
        assert_eq!(encoded("r.example:5000"), Some(STANDARD.encode("ann:pw")));
        assert_eq!((encoded("r.example"), encoded("empty.example")), (None, None));
    }

    #[test]
    fn a_missing_helper_fails_only_the_registries_that_it_holds() {
        let file = file(json!({ "credsStore": "not-installed", "auths": { "r.example": {} } }));
        assert!(file.get("public.example").unwrap().is_none());
        let error = file.get("r.example").unwrap_err().to_string();
        assert!(error.contains("docker-credential-not-installed"), "{error}");
    }
}
