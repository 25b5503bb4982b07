//! Asking for a value on the terminal.

use std::io::{self, IsTerminal};

use console::Term;
use sealift_image::{Context, Error, Result, report};
use secrecy::SecretString;

/// Asks on the terminal, with no echo. `instead` tells a script what to do.
pub(crate) fn secret(question: &str, instead: &str) -> Result<SecretString> {
    let terminal = Term::stderr();
    if !(io::stdin().is_terminal() && terminal.is_term()) {
        return Err(
            Error::input("there is no terminal to ask for the password on").with_help(instead)
        );
    }
    let answer =
        terminal.write_str(&format!("{question}: ")).and_then(|()| terminal.read_secure_line());
    answer
        .inspect(|answer| report::conceal(answer))
        .map(SecretString::from)
        .context("cannot read the password")
}

/// Asks for one line, with no echo if it `is_secret`. The caller knows that there is a terminal.
pub(crate) fn line(question: &str, is_secret: bool) -> Result<String> {
    let terminal = Term::stderr();
    let read = || if is_secret { terminal.read_secure_line() } else { terminal.read_line() };
    terminal
        .write_str(&format!("{question}: "))
        .and_then(|()| read())
        .context("cannot read the answer")
}

/// Calls `ask` until it succeeds, and says each time what was wrong. The third failure is final.
pub(crate) fn until_valid<T>(mut ask: impl FnMut() -> Result<T>) -> Result<T> {
    for _ in 1..3 {
        match ask() {
            Ok(answer) => return Ok(answer),
            Err(error) => super::say(&super::printable(&error.to_string())),
        }
    }
    ask()
}
