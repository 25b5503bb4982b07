//! How things look on a terminal and in a pipe.

pub(crate) mod error;
pub(crate) mod progress;
pub(crate) mod prompt;
pub(crate) mod table;

use std::io::{self, Write};

use console::measure_text_width;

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

/// Breaks `text` between words, into lines of at most `room` columns after their `indent`.
fn wrap(text: &str, room: usize, indent: usize) -> String {
    let mut lines: Vec<String> = Vec::new();
    for word in text.split(' ') {
        match lines.last_mut() {
            Some(line) if measure_text_width(line) + measure_text_width(word) < room => {
                line.extend([" ", word]);
            }
            _ => lines.push(word.into()),
        }
    }
    lines.join(&format!("\n{:indent$}", ""))
}
