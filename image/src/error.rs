//! The one error type: what failed, where, why, and what to do.

use std::fmt;
use std::io;

use serde::{Deserialize, Serialize};

/// The result of anything in sealift that can fail.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// What a caller can do about an [`Error`].
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub enum ErrorKind {
    /// A flag, or a file that the user wrote, is wrong.
    Input,
    /// Bytes do not match their digest, or do not follow their format.
    Damaged,
    /// The same request may succeed in a moment.
    Transient,
    /// Any other failure.
    Failed,
}

/// A place in a file that a user wrote.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Location {
    pub file: String,
    /// Counted from 1.
    pub line: usize,
    /// Counted from 1, in characters.
    pub column: usize,
    /// The line itself. Left out where it may hold a secret.
    pub text: Option<String>,
}

/// A chain of causes, with the details that help a person to act on it.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Error(Box<Details>);

#[derive(Debug, Clone, Serialize, Deserialize)]
struct Details {
    kind: ErrorKind,
    message: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    location: Option<Location>,
    #[serde(skip_serializing_if = "Option::is_none")]
    step: Option<String>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    causes: Vec<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    output: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    help: Option<String>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    parts: Vec<Error>,
}

impl Error {
    pub fn new(kind: ErrorKind, message: impl Into<String>) -> Self {
        Self(Box::new(Details {
            kind,
            message: message.into(),
            location: None,
            step: None,
            causes: Vec::new(),
            output: None,
            help: None,
            parts: Vec::new(),
        }))
    }

    pub fn input(message: impl Into<String>) -> Self {
        Self::new(ErrorKind::Input, message)
    }

    pub fn damaged(message: impl Into<String>) -> Self {
        Self::new(ErrorKind::Damaged, message)
    }

    pub fn transient(message: impl Into<String>) -> Self {
        Self::new(ErrorKind::Transient, message)
    }

    pub fn failed(message: impl Into<String>) -> Self {
        Self::new(ErrorKind::Failed, message)
    }

    /// Independent failures that are reported together, with `summary` as the last word.
    pub fn several(summary: impl Into<String>, parts: Vec<Error>) -> Self {
        let all_input = !parts.is_empty() && parts.iter().all(|e| e.kind() == ErrorKind::Input);
        let mut error = if all_input { Self::input(summary) } else { Self::failed(summary) };
        error.0.parts = parts;
        error
    }

    /// Any other library's error with its sources. One of ours that travelled inside an
    /// [`io::Error`] comes back as it was.
    pub fn from_source(source: &(dyn std::error::Error + 'static)) -> Self {
        let carried = source.downcast_ref::<io::Error>().and_then(io::Error::get_ref);
        let ours = match carried {
            Some(inner) => inner.downcast_ref::<Self>(),
            None => source.downcast_ref::<Self>(),
        };
        if let Some(ours) = ours {
            return ours.clone();
        }
        let mut error = Self::failed(source.to_string());
        for cause in std::iter::successors(source.source(), |cause| cause.source()) {
            let cause = cause.to_string();
            if !error.0.causes.last().unwrap_or(&error.0.message).contains(&cause) {
                error.0.causes.push(cause);
            }
        }
        error
    }

    /// Says what was being done. The message so far becomes the first cause.
    #[must_use]
    pub fn context(mut self, message: impl Into<String>) -> Self {
        let cause = std::mem::replace(&mut self.0.message, message.into());
        self.0.causes.insert(0, cause);
        self
    }

    #[must_use]
    pub fn with_kind(mut self, kind: ErrorKind) -> Self {
        self.0.kind = kind;
        self
    }

    /// What to do about it. Advice given nearer to the cause is kept.
    #[must_use]
    pub fn with_help(mut self, help: impl Into<String>) -> Self {
        self.0.help.get_or_insert_with(|| help.into());
        self
    }

    #[must_use]
    pub fn with_step(mut self, step: impl Into<String>) -> Self {
        self.0.step.get_or_insert_with(|| step.into());
        self
    }

    /// The lines that another program printed and that explain the failure.
    #[must_use]
    pub fn with_output(mut self, output: impl Into<String>) -> Self {
        self.0.output = Some(output.into()).filter(|output| !output.trim().is_empty());
        self
    }

    #[must_use]
    pub fn at(mut self, location: Location) -> Self {
        self.0.location.get_or_insert(location);
        self
    }

    pub fn kind(&self) -> ErrorKind {
        self.0.kind
    }

    pub fn message(&self) -> &str {
        &self.0.message
    }

    /// From the most general to the most particular.
    pub fn causes(&self) -> &[String] {
        &self.0.causes
    }

    pub fn location(&self) -> Option<&Location> {
        self.0.location.as_ref()
    }

    pub fn step(&self) -> Option<&str> {
        self.0.step.as_deref()
    }

    pub fn output(&self) -> Option<&str> {
        self.0.output.as_deref()
    }

    pub fn help(&self) -> Option<&str> {
        self.0.help.as_deref()
    }

    /// The failures of [`Error::several`].
    pub fn parts(&self) -> &[Error] {
        &self.0.parts
    }
}

/// The place, the message and its causes, on one line.
impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if let Some(Location { file, line, column, .. }) = self.location() {
            write!(f, "{file}:{line}:{column}: ")?;
        }
        f.write_str(self.message())?;
        self.causes().iter().try_for_each(|cause| write!(f, ": {cause}"))?;
        self.parts().iter().try_for_each(|part| write!(f, "; {part}"))
    }
}

impl std::error::Error for Error {}

impl From<io::Error> for Error {
    fn from(error: io::Error) -> Self {
        Self::from_source(&error)
    }
}

impl From<Error> for io::Error {
    fn from(error: Error) -> Self {
        Self::other(error)
    }
}

/// Turns any error into an [`Error`] that says what was being done.
pub trait Context<T> {
    fn context(self, message: impl Into<String>) -> Result<T>;
    fn with_context(self, message: impl FnOnce() -> String) -> Result<T>;
}

impl<T, E: std::error::Error + 'static> Context<T> for Result<T, E> {
    fn context(self, message: impl Into<String>) -> Result<T> {
        self.with_context(|| message.into())
    }

    fn with_context(self, message: impl FnOnce() -> String) -> Result<T> {
        self.map_err(|source| Error::from_source(&source).context(message()))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn kind_and_help_survive_a_trip_through_io() {
        let read: io::Result<()> =
            Err(Error::damaged("bad byte").with_help("load it again").into());
        let error = read.context("cannot read a").unwrap_err();
        assert_eq!(error.to_string(), "cannot read a: bad byte");
        assert_eq!((error.kind(), error.help()), (ErrorKind::Damaged, Some("load it again")));
    }

    #[test]
    fn several_errors_are_wrong_input_only_if_all_are() {
        let kind = |parts| Error::several("two", parts).kind();
        assert_eq!(kind(vec![Error::input("a"), Error::input("b")]), ErrorKind::Input);
        assert_eq!(kind(vec![Error::input("a"), Error::failed("b")]), ErrorKind::Failed);
    }
}
