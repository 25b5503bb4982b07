//! Progress as events. Libraries never print; the program decides how to show these.

mod secrets;

use std::fmt;
use std::io::{self, Read, Write};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use serde::Serialize;

pub use secrets::{conceal, redact, redact_tokens};

/// Something that happened. `task` ties the events of one [`Task`] together.
#[derive(Debug, Clone, PartialEq, Eq, Serialize)]
#[serde(tag = "event", rename_all = "camelCase")]
pub enum Event {
    /// `subject` is the host or the image that the work is for.
    Started {
        task: u64,
        subject: String,
        title: String,
    },
    /// The task has `bytes` to get through in all.
    Sized {
        task: u64,
        bytes: u64,
    },
    /// The task got through `bytes` more.
    Advanced {
        task: u64,
        bytes: u64,
    },
    /// No `outcome` means that the task failed or was given up.
    Ended {
        task: u64,
        outcome: Option<String>,
    },
    Note {
        message: String,
    },
    Warning {
        message: String,
    },
}

/// Where events go. Cheap to clone; the default drops them.
#[derive(Clone)]
pub struct Reporter {
    sink: Arc<dyn Fn(Event) + Send + Sync>,
    tasks: Arc<AtomicU64>,
}

impl Reporter {
    pub fn new(sink: impl Fn(Event) + Send + Sync + 'static) -> Self {
        Self { sink: Arc::new(sink), tasks: Arc::default() }
    }

    pub fn task(&self, subject: impl fmt::Display, title: impl Into<String>) -> Task {
        let task = self.tasks.fetch_add(1, Ordering::Relaxed);
        let (subject, title): (_, String) = (subject.to_string(), title.into());
        let span = tracing::info_span!("task", id = task, subject, title);
        (self.sink)(Event::Started { task, subject, title });
        Task { reporter: self.clone(), id: task, outcome: None, span }
    }

    pub fn note(&self, message: impl Into<String>) {
        (self.sink)(Event::Note { message: message.into() });
    }

    pub fn warn(&self, message: impl Into<String>) {
        (self.sink)(Event::Warning { message: message.into() });
    }
}

impl Default for Reporter {
    fn default() -> Self {
        Self::new(drop)
    }
}

impl fmt::Debug for Reporter {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Reporter")
    }
}

/// Work under way. Dropping it unfinished reports that it failed.
#[derive(Debug)]
pub struct Task {
    reporter: Reporter,
    id: u64,
    outcome: Option<String>,
    span: tracing::Span,
}

impl Task {
    /// What is logged inside this span belongs to the task.
    pub fn span(&self) -> tracing::Span {
        self.span.clone()
    }

    pub fn set_total(&self, bytes: u64) {
        (self.reporter.sink)(Event::Sized { task: self.id, bytes });
    }

    pub fn advance(&self, bytes: u64) {
        (self.reporter.sink)(Event::Advanced { task: self.id, bytes });
    }

    /// Copies in large pieces, and advances by each.
    pub(crate) fn copy(&self, mut from: impl Read, mut to: impl Write) -> io::Result<()> {
        let mut buffer = vec![0; 1 << 18];
        loop {
            match from.read(&mut buffer) {
                Ok(0) => return Ok(()),
                Ok(count) => {
                    to.write_all(&buffer[..count])?;
                    self.advance(count as u64);
                }
                Err(error) if error.kind() == io::ErrorKind::Interrupted => {}
                Err(error) => return Err(error),
            }
        }
    }

    /// `outcome` is a few words on the result, and may be empty.
    pub fn finish(mut self, outcome: impl Into<String>) {
        self.outcome = Some(outcome.into());
    }
}

impl Drop for Task {
    fn drop(&mut self) {
        (self.reporter.sink)(Event::Ended { task: self.id, outcome: self.outcome.take() });
    }
}

/// Says what the task of the current span waits for: `Node worker-1 to be Ready`.
pub fn waiting_for(what: impl fmt::Display) {
    tracing::trace!(target: "sealift::waiting", %what);
}

/// The span of an exchange with `server`, during which the current task waits for it.
pub fn request_span(server: &str) -> tracing::Span {
    tracing::debug_span!(target: "sealift::http", "request", server)
}

/// A number of bytes for people to read, in powers of 1000: `12.3 MB`.
#[derive(Debug, Clone, Copy)]
pub struct Size(pub u64);

impl fmt::Display for Size {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let units = [(1e12, "TB"), (1e9, "GB"), (1e6, "MB"), (1e3, "kB")];
        match units.iter().find(|(unit, _)| self.0 as f64 >= *unit) {
            Some((unit, name)) => write!(f, "{:.1} {name}", self.0 as f64 / unit),
            None => write!(f, "{} B", self.0),
        }
    }
}
