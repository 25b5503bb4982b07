//! From a login, with whatever shell and profile, to a plain POSIX shell that runs as root.

use std::net::IpAddr;
use std::time::Duration;

use sealift_image::{Error, Platform, Result};
use secrecy::{ExposeSecret, SecretString};
use tokio::io::{AsyncReadExt, AsyncWriteExt};

use super::Link;
use super::command::quote;
use super::process::{Process, STARTED};
use super::terminal;
use crate::ssh::connection_lost;

const PATH: &str = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin";
const SUDO_PATIENCE: Duration = Duration::from_secs(60);

/// How a login becomes root.
#[derive(Clone, Default)]
pub(super) struct Way {
    sudo: bool,
    password: Option<SecretString>,
    /// For sudo's `requiretty`.
    pub(super) terminal: bool,
}

/// For a caller that reads standard error as it comes.
pub(super) struct LiveStderr<'a> {
    pub(super) reader: tokio::sync::mpsc::Sender<bytes::Bytes>,
    /// What sets it apart on a terminal, which has one stream.
    pub(super) mark: &'a str,
}

/// What is learnt on the way.
pub(super) struct Facts {
    pub(super) platform: Platform,
    /// The host's end of the SSH connection.
    pub(super) own_ip: Option<IpAddr>,
}

impl Way {
    /// Finds the way that works, and learns the first facts on it.
    pub(super) async fn find(
        link: &Link,
        is_root: bool,
        password: Option<&SecretString>,
    ) -> Result<(Self, Facts)> {
        let mut way = Self { sudo: !is_root, ..Self::default() };
        loop {
            let error = match way.probe(link).await {
                Ok(facts) => return Ok((way, facts)),
                Err(error) if !way.sudo || error.output().is_none() => {
                    return Err(expired(&error).unwrap_or(error));
                }
                Err(error) => error,
            };
            let said = error.output().unwrap_or_default().to_lowercase();
            let refusal = |message, help| {
                let output = error.output().unwrap_or_default();
                Err(Error::failed(message).with_help(help).with_output(output))
            };
            if let Some(expired) = expired(&error) {
                return Err(expired);
            } else if !way.terminal && said.contains("must have a tty") {
                way.terminal = true;
            } else if way.password.is_some() && said.contains("try again") {
                return refusal("sudo refuses the password", "check the password");
            } else if way.password.is_none()
                && ["password", "authentication is required"].iter().any(|it| said.contains(it))
            {
                if password.is_none() {
                    let help = "give the user's password, or allow NOPASSWD in sudoers";
                    return refusal("sudo asks for a password, and none was given", help);
                }
                way.password = password.cloned();
            } else if let Ok(facts) = Self::default().probe(link).await {
                // Root under another name.
                return Ok((Self::default(), facts));
            } else {
                let help = "log in as root, or as a user whom sudo allows to run any command";
                return refusal("the user cannot become root with sudo", help);
            }
        }
    }

    /// Has no secret but the password, after which its input ends: so a wrong password is
    /// tried once, and nothing else is taken for one.
    async fn probe(&self, link: &Link) -> Result<Facts> {
        let script = format!("PATH={PATH}; printf {STARTED}; id -u; uname -sm; echo $0");
        let line = self.login_line(&script, "head -n 1 | ") + r#" "$SSH_CONNECTION""#;
        let mut process = link.start(&line, self.terminal).await?;
        if self.password.is_some() {
            send(&mut process, self.password_line().as_bytes()).await;
        }
        let mut said = String::new();
        (&mut process.output).take(1 << 16).read_to_string(&mut said).await?;
        process.end.status().await?;
        match said.split_whitespace().collect::<Vec<_>>()[..] {
            ["0", "Linux", machine, ref connection @ ..] => {
                let own_ip = connection.get(2).and_then(|ip| ip.parse().ok());
                Ok(Facts { platform: Platform::linux(machine), own_ip })
            }
            ["0", system, ..] => Err(Error::failed(format!("it runs {system}, not Linux"))),
            _ => Err(Error::failed("the login does not run as root").with_output(said)),
        }
    }

    /// Starts `script` as root. The text travels on standard input, ahead of the script's own.
    pub(super) async fn start(
        &self,
        link: &Link,
        script: &str,
        stderr: Option<LiveStderr<'_>>,
    ) -> Result<Process> {
        // Skips the password, should sudo not have asked for it.
        const READER: &str = r#"while IFS= read -r sealift_line && [ -n "$sealift_line" ]; do :; done; IFS= read -r sealift_line && eval "$sealift_line""#;
        // sudo throws away what is typed ahead on a terminal, and sudo-rs what follows the password.
        let waits = self.terminal || self.password.is_some();
        let reader = if waits { format!("printf {STARTED}.; {READER}") } else { READER.into() };
        let script = match (self.terminal, waits) {
            (true, _) => terminal::wrap(script, stderr.as_ref().map(|it| it.mark)).to_shell()?,
            (false, true) => format!("printf {STARTED} >&2\n{script}"),
            (false, false) => format!("printf {STARTED}; printf {STARTED} >&2\n{script}"),
        };
        let script = format!(
            "export PATH={PATH} LC_ALL=C HOME=/root; umask 022; cd /; unset OLDPWD\n{script}"
        );
        // One line, since `read` is the only way to take no more from a pipe than is meant.
        let one_line = quote(&script).replace('\n', r#"'"$sealift_newline"'"#);
        let text = format!(
            "\nsealift_newline=$(printf '\\n.'); sealift_newline=${{sealift_newline%.}}; \
             eval {one_line}\n"
        );
        let mut process = link.start(&self.login_line(&reader, ""), self.terminal).await?;
        stderr.map(|it| process.end.stderr_reader.set(it.reader));
        if waits && send(&mut process, self.password_line().as_bytes()).await {
            // The reader's dot. If sudo has ended instead, its status tells.
            _ = tokio::time::timeout(SUDO_PATIENCE, process.output.read_u8()).await.map_err(
                |_| {
                    Error::failed("sudo does not start the command")
                        .with_help("check that the password is still right")
                        .with_output(String::from_utf8_lossy(&process.end.stderr()))
                },
            )?;
        }
        if !send(&mut process, text.as_bytes()).await {
            process.end.status().await?;
            return Err(connection_lost());
        }
        Ok(process)
    }

    /// Means the same to sh, bash, zsh, fish and csh, if `script` has no `'`, `\` or `!`.
    fn login_line(&self, script: &str, password_filter: &str) -> String {
        let sudo = match (self.sudo, &self.password) {
            (false, _) => String::new(),
            (true, None) => "env LC_ALL=C sudo -n ".into(),
            // The env of uutils would take -S for its own.
            (true, Some(_)) => format!("{password_filter}env LC_ALL=C sudo --stdin -k -p '' "),
        };
        format!("{sudo}/usr/bin/env -i /bin/sh -c '{script}'")
    }

    fn password_line(&self) -> String {
        self.password.iter().map(|password| format!("{}\n", password.expose_secret())).collect()
    }
}

/// sshd lets such a login in, and then runs no command. PAM and sudo say it in many ways.
fn expired(error: &Error) -> Option<Error> {
    let output = error.output()?;
    let words = [
        "password has expired",
        "password is expired",
        "password expired",
        "account has expired",
        "required to change your password",
        "password change required",
    ];
    words.iter().any(|it| output.to_lowercase().contains(it)).then(|| {
        Error::failed("the user's password or account has expired")
.with_help("log in with ssh and set a new password, or have the host's administrator run chage")
.with_output(output)
    })
}

/// Whether the process took all of `bytes` before it ended.
async fn send(process: &mut Process, bytes: &[u8]) -> bool {
    tokio::select! {
        biased;
        written = process.input.write_all(bytes) => written.is_ok(),
        _ = process.end.status() => false,
    }
}
