//! What to run on a host, and the one place where it is quoted for a shell.

use std::fmt;
use std::time::Duration;

use sealift_image::{Error, Result};

/// A program or a script to run as root. Its environment, script text and input reach no
/// argument list, and `Debug` leaves them out.
#[derive(Clone)]
pub struct Command {
    action: Action,
    name: Option<String>,
    args: Vec<String>,
    env: Vec<(String, String)>,
    folder: Option<String>,
    pub(super) stdin: Vec<u8>,
    pub(super) timeout: Duration,
}

#[derive(Clone)]
enum Action {
    Program(String),
    Script(String),
}

impl Command {
    pub fn new(program: impl AsRef<str>) -> Self {
        Self::of(Action::Program(program.as_ref().into()))
    }

    /// POSIX shell text, run with `set -eu`. Arguments become `$1` and onward.
    pub fn script(text: impl AsRef<str>) -> Self {
        Self::of(Action::Script(text.as_ref().into()))
    }

    fn of(action: Action) -> Self {
        let timeout = Duration::from_secs(60);
        Self { action, name: None, args: vec![], env: vec![], folder: None, stdin: vec![], timeout }
    }

    #[must_use]
    pub fn arg(self, arg: impl AsRef<str>) -> Self {
        self.args([arg])
    }

    #[must_use]
    pub fn args(mut self, args: impl IntoIterator<Item = impl AsRef<str>>) -> Self {
        self.args.extend(args.into_iter().map(|arg| arg.as_ref().into()));
        self
    }

    #[must_use]
    pub fn env(self, name: impl AsRef<str>, value: impl AsRef<str>) -> Self {
        self.envs([(name, value)])
    }

    #[must_use]
    pub fn envs(
        mut self,
        pairs: impl IntoIterator<Item = (impl AsRef<str>, impl AsRef<str>)>,
    ) -> Self {
        self.env.extend(pairs.into_iter().map(|(n, v)| (n.as_ref().into(), v.as_ref().into())));
        self
    }

    #[must_use]
    pub fn current_dir(mut self, folder: impl AsRef<str>) -> Self {
        self.folder = Some(folder.as_ref().into());
        self
    }

    #[must_use]
    pub fn stdin(mut self, input: impl Into<Vec<u8>>) -> Self {
        self.stdin = input.into();
        self
    }

    /// 60 seconds unless set.
    #[must_use]
    pub fn timeout(mut self, timeout: Duration) -> Self {
        self.timeout = timeout;
        self
    }

    /// What errors and the log call it. Unless set, that is the program, or "the script".
    #[must_use]
    pub fn named(mut self, name: impl Into<String>) -> Self {
        self.name = Some(name.into());
        self
    }

    pub fn name(&self) -> &str {
        match (&self.name, &self.action) {
            (Some(name), _) | (None, Action::Program(name)) => name,
            (None, Action::Script(_)) => "the script",
        }
    }

    pub fn arguments(&self) -> &[String] {
        &self.args
    }

    /// Shell text that does what the command says.
    pub(super) fn to_shell(&self) -> Result<String> {
        let mut text = String::new();
        if let Some(folder) = &self.folder {
            text += &format!("cd -- {} || exit 126\n", quote(folder));
        }
        for (name, value) in &self.env {
            let is_word = name.bytes().all(|b| b.is_ascii_alphanumeric() || b == b'_');
            if !is_word || name.bytes().next().is_none_or(|first| first.is_ascii_digit()) {
                return Err(Error::input(format!("{name:?} cannot name an environment variable"))
                    .with_help("use letters, digits and underscores, and start with no digit"));
            }
            text += &format!("export {name}={}\n", quote(value));
        }
        let args: String = self.args.iter().map(|arg| format!(" {}", quote(arg))).collect();
        text += &match &self.action {
            Action::Program(program) => format!("exec {}{args}", quote(program)),
            Action::Script(script) => format!("set -eu --{args}\neval {}", quote(script)),
        };
        if text.contains('\0') {
            return Err(Error::input("a command and its environment cannot hold a NUL character"));
        }
        Ok(text)
    }
}

impl fmt::Debug for Command {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Command").field(&self.name()).finish_non_exhaustive()
    }
}

pub(super) fn quote(text: &str) -> String {
    format!("'{}'", text.replace('\'', r"'\''"))
}

/// Which of a command's outputs some bytes are from.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Stream {
    Stdout,
    Stderr,
}

/// What a command left behind. Of standard error only the last 1 MiB is kept. A command that
/// prints more than 64 MiB fails, unless it is run by [`Host::stream`](super::Host::stream).
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Output {
    pub status: i32,
    pub stdout: Vec<u8>,
    pub stderr: Vec<u8>,
}

impl Output {
    /// Standard output, trimmed.
    pub fn text(&self) -> String {
        String::from_utf8_lossy(&self.stdout).trim().into()
    }

    /// Fails unless the command called `name` exited with 0.
    pub(crate) fn checked(self, name: &str) -> Result<Self> {
        match self.status {
            0 => Ok(self),
            status => Err(Error::failed(format!("{name} exited with status {status}"))
                .with_output(self.last_lines())),
        }
    }

    /// The last lines of standard output, then those of standard error, fit for a terminal.
    pub(crate) fn last_lines(&self) -> String {
        let tail = |bytes: &[u8], count: usize| {
            let text = String::from_utf8_lossy(&bytes[bytes.len().saturating_sub(8192)..]);
            let text = text.replace(|c: char| c.is_control() && c != '\n' && c != '\t', "");
            let lines: Vec<&str> = text.lines().filter(|line| !line.trim().is_empty()).collect();
            lines[lines.len().saturating_sub(count)..].join("\n")
        };
        [tail(&self.stdout, 10), tail(&self.stderr, 20)].join("\n").trim_matches('\n').into()
    }
}
