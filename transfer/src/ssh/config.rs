//! What the user's SSH configuration says about a host. OpenSSH itself reads it, so that
//! `Match`, `Include` and patterns mean what they mean to `ssh`.

use std::io::{ErrorKind, Write};
use std::path::{Path, PathBuf};
use std::process::Stdio;
use std::time::Duration;

use sealift_image::{Context, Error, Result};

#[derive(Debug, Clone)]
pub(super) struct Settings {
    pub(super) host: String,
    pub(super) port: u16,
    pub(super) user: String,
    pub(super) key_files: Vec<PathBuf>,
    pub(super) certificate_files: Vec<PathBuf>,
    pub(super) listed_keys_only: bool,
    pub(super) agent: Option<PathBuf>,
    pub(super) known_hosts: Vec<PathBuf>,
    pub(super) host_key_alias: Option<String>,
    pub(super) refuses_new_hosts: bool,
    pub(super) jumps: Option<String>,
    pub(super) proxy_command: Option<String>,
    pub(super) connect_timeout: Duration,
}

impl Settings {
    /// `user` and `port` win over the configuration, and that over `default_user` and 22.
    pub(super) async fn of(
        host: &str,
        user: Option<&str>,
        port: Option<u16>,
        default_user: &str,
    ) -> Result<Self> {
        let home = std::env::home_dir().unwrap_or_else(|| "/".into());
        let own = home.join(".ssh");
        let mut settings = Self {
            host: host.into(),
            port: port.unwrap_or(22),
            user: user.unwrap_or(default_user).into(),
            key_files: ["id_ed25519", "id_ecdsa", "id_rsa"].map(|name| own.join(name)).into(),
            certificate_files: Vec::new(),
            listed_keys_only: false,
            agent: std::env::var_os("SSH_AUTH_SOCK").map(PathBuf::from),
            known_hosts: vec![own.join("known_hosts"), "/etc/ssh/ssh_known_hosts".into()],
            host_key_alias: None,
            refuses_new_hosts: false,
            jumps: None,
            proxy_command: None,
            connect_timeout: Duration::from_secs(20),
        };
        if let Some(answer) = ask_ssh(&own, host, user, port, default_user).await? {
            settings.read(&answer, host, &home)?;
        }
        Ok(settings)
    }

    fn read(&mut self, answer: &str, alias: &str, home: &Path) -> Result<()> {
        let all = |name: &'static str| {
            answer.lines().filter_map(move |line| line.strip_prefix(name)?.strip_prefix(' '))
        };
        let one = |name| all(name).next().filter(|&value| value != "none");
        self.host = one("hostname").unwrap_or(&self.host).into();
        self.user = one("user").unwrap_or(&self.user).into();
        self.port = one("port").and_then(|port| port.parse().ok()).unwrap_or(self.port);
        let (home_text, port) = (home.to_string_lossy(), self.port.to_string());
        let machine = rustix::system::uname().nodename().to_string_lossy().into_owned();
        let own_name =
            std::env::var("USER").or_else(|_| std::env::var("LOGNAME")).unwrap_or_default();
        let (uid, jumps) =
            (rustix::process::getuid().as_raw().to_string(), one("proxyjump").unwrap_or_default());
        let tokens = [
            ('h', &*self.host),
            ('n', alias),
            ('p', &port),
            ('r', &self.user),
            ('d', &home_text),
            ('u', &own_name),
            ('i', &uid),
            ('j', jumps),
            ('k', one("hostkeyalias").unwrap_or(alias)),
            ('l', &machine),
            ('L', machine.split('.').next().unwrap_or_default()),
        ];
        let path = |text: &str| {
            Ok::<_, Error>(match expand_path(text, &tokens, |name| std::env::var(name).ok())? {
                text if text.starts_with("~/") => home.join(&text[2..]),
                text => text.into(),
            })
        };
        self.key_files = all("identityfile").map(path).collect::<Result<_>>()?;
        self.certificate_files = all("certificatefile").map(path).collect::<Result<_>>()?;
        let lists = all("userknownhostsfile").chain(all("globalknownhostsfile"));
        self.known_hosts =
            lists.flat_map(str::split_whitespace).map(path).collect::<Result<_>>()?;
        match all("identityagent").next() {
            None | Some("SSH_AUTH_SOCK") => {}
            Some("none") => self.agent = None,
            Some(name) if name.starts_with('$') && !name.starts_with("${") => {
                self.agent = std::env::var_os(&name[1..]).map(PathBuf::from);
            }
            Some(socket) => self.agent = Some(path(socket)?),
        }
        self.proxy_command = one("proxycommand").map(|command| expand(command, &tokens));
        self.jumps = one("proxyjump").map(String::from);
        self.host_key_alias = one("hostkeyalias").map(String::from);
        self.listed_keys_only = one("identitiesonly") == Some("yes");
        self.refuses_new_hosts = matches!(one("stricthostkeychecking"), Some("true" | "yes"));
        if let Some(seconds @ 1..) = one("connecttimeout").and_then(|text| text.parse().ok()) {
            self.connect_timeout = Duration::from_secs(seconds);
        }
        Ok(())
    }

    /// What `known_hosts` calls the host.
    pub(super) fn known_name(&self) -> String {
        match (&self.host_key_alias, self.port) {
            (Some(alias), _) => alias.to_lowercase(),
            (None, 22) => self.host.to_lowercase(),
            (None, port) => format!("[{}]:{port}", self.host.to_lowercase()),
        }
    }
}

/// The output of `ssh -G`, or `None` where there is neither `ssh` nor a configuration.
async fn ask_ssh(
    own: &Path,
    host: &str,
    user: Option<&str>,
    port: Option<u16>,
    default_user: &str,
) -> Result<Option<String>> {
    // ssh takes the first value that it meets, so our defaults come last.
    let folder = own.display();
    let mut file = tempfile::NamedTempFile::new().context("cannot make a temporary file")?;
    write!(
        file,
        "Include \"{folder}/config\"\nInclude /etc/ssh/ssh_config\nUser \"{default_user}\"\n\
         UserKnownHostsFile \"{folder}/known_hosts\" \"{folder}/known_hosts2\"\n"
    )?;
    let mut ssh = tokio::process::Command::new("ssh");
    ssh.arg("-GTF").arg(file.path()).stdin(Stdio::null()).kill_on_drop(true);
    ssh.args(user.iter().flat_map(|user| ["-l", user]));
    ssh.args(port.map(|port| format!("-p{port}"))).args(["--", host]);
    let output = tokio::time::timeout(Duration::from_secs(60), ssh.output()).await;
    match output.context("ssh -G does not finish reading the SSH configuration")? {
        Ok(output) if output.status.success() => {
            Ok(Some(String::from_utf8_lossy(&output.stdout).into()))
        }
        Ok(output) => Err(Error::input("ssh cannot read the SSH configuration")
            .with_output(String::from_utf8_lossy(&output.stderr).trim())),
        Err(error) if error.kind() == ErrorKind::NotFound && !own.join("config").exists() => {
            Ok(None)
        }
        Err(error) => Err(Error::from(error)
            .context(format!("cannot run ssh to read {folder}/config"))
            .with_help("install OpenSSH's client")),
    }
}

/// In a path, `${NAME}` is a variable too. Neither is looked for in the other's value.
fn expand_path(
    text: &str,
    tokens: &[(char, &str)],
    variable: impl Fn(&str) -> Option<String>,
) -> Result<String> {
    let (mut result, mut rest) = (String::new(), text);
    while let Some((before, (name, after))) =
        rest.split_once("${").and_then(|(before, it)| Some((before, it.split_once('}')?)))
    {
        let value = variable(name).ok_or_else(|| {
            Error::input(format!(
                "the SSH configuration has the path {text}, and {name} is not set"
            ))
        })?;
        (result, rest) = (result + &expand(before, tokens) + &value, after);
    }
    Ok(result + &expand(rest, tokens))
}

/// Replaces `%h` and its kin.
fn expand(text: &str, tokens: &[(char, &str)]) -> String {
    let (mut result, mut chars) = (String::new(), text.chars());
    while let Some(next) = chars.next() {
        match (next == '%').then(|| chars.next()).flatten() {
            None | Some('%') => result.push(next),
            Some(name) => match tokens.iter().find(|(token, _)| *token == name) {
                Some((_, value)) => result.push_str(value),
                None => result.extend(['%', name]),
            },
        }
    }
    result
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_path_has_tokens_and_variables() {
        let path = |text| {
            expand_path(text, &[('u', "ann")], |name| (name == "KEYS").then(|| "/%u".into()))
        };
        assert_eq!(path("${KEYS}/%u-%%u").unwrap(), "/%u/ann-%u");
        assert!(path("${NONE}/id").unwrap_err().message().contains("NONE is not set"));
    }
}
