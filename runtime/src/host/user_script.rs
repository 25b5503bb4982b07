//! Running what a user wrote, in an environment of the user's choosing.

use std::time::Duration;

use sealift_transfer::Command;

#[derive(Clone, Copy)]
pub(crate) enum UserScript<'a> {
    Text(&'a str),
    /// A path on the host.
    File(&'a str),
    /// As `File`, with its output appended to the file `log`.
    Logged {
        file: &'a str,
        log: &'a str,
    },
}

impl UserScript<'_> {
    /// Of two pairs with one name, the later counts.
    pub(crate) fn command(self, env: impl IntoIterator<Item = (String, String)>) -> Command {
        let (name, words) = match self {
            Self::Text(text) => ("the shell", ["text", text, ""]),
            Self::File(file) => ("the script", ["file", file, ""]),
            Self::Logged { file, log } => ("the script", ["file", file, log]),
        };
        let pairs = env.into_iter().map(|(name, value)| format!("{name}={value}"));
        Command::script(include_str!("user-script.sh")).named(name).args(words).args(pairs)
    }
}

/// Makes durable what other programs wrote, wherever that is.
pub(crate) fn sync_disks() -> Command {
    Command::new("sync").timeout(Duration::from_secs(600))
}
