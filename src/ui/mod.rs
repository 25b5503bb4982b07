//! How things look on a terminal and in a pipe.

pub(crate) mod error;
pub(crate) mod progress;
pub(crate) mod prompt;
pub(crate) mod table;

use std::io::{self, Write};

/// Writes whole lines to standard error.
pub(crate) fn say(text: &str) {
    // With standard error gone there is nowhere left to complain.
    let _ = io::stderr().write_all(format!("{text}\n").as_bytes());
}

/// Text from files and hosts, made unable to steer the terminal.
pub(crate) fn printable(text: &str) -> String {
    let harmless = |c: char| !c.is_control() || c == '\n' || c == '\t';
    console::strip_ansi_codes(text).chars().filter(|&c| harmless(c)).collect()
}
