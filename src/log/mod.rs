//! The log: what the crates tell `tracing`, and the progress that they report.
//!
//! `layer` turns events into an `entry` each, which is redacted as it is written: to the `file`,
//! and to standard error if the `filter` asks. `waits` follows the spans, so that a timer can say
//! what a slow task is waiting for.

mod entry;
mod file;
mod filter;
mod layer;
mod waits;

use std::ffi::OsString;
use std::path::PathBuf;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::thread;
use std::time::{Duration, Instant};

use sealift_image::report::{Event, Size};
use sealift_image::{Error, Result};
use tracing::Level;
use tracing_subscriber::filter::Targets;
use tracing_subscriber::layer::SubscriberExt;

use self::entry::Entry;
use self::file::LogFile;
use self::waits::Waits;
use crate::ui;
use crate::ui::progress::Progress;

/// The target of entries that repeat what the user is shown anyway.
const PROGRESS: &str = "sealift::progress";

pub(crate) struct Log {
    /// What goes to standard error.
    shown: Targets,
    file: Option<Mutex<LogFile>>,
    waits: Mutex<Waits>,
    progress: Progress,
}

impl Log {
    /// Starts to collect events. No file is made in `directory` before [`Log::open_file`].
    pub(crate) fn start(
        command: &str,
        debug: bool,
        filter: Option<OsString>,
        directory: Option<Result<PathBuf>>,
        progress: &Progress,
    ) -> Arc<Self> {
        let (shown, complaint) = filter::choose(debug, filter);
        let log = Arc::new(Self {
            shown,
            file: directory.map(|directory| Mutex::new(LogFile::new(directory, command))),
            waits: Mutex::default(),
            progress: progress.clone(),
        });
        // Other crates' events are left out: nobody has checked them for secrets.
        let ours = Targets::new().with_target(filter::OURS, Level::TRACE);
        let subscriber = tracing_subscriber::registry().with(layer::Collector(log.clone()));
        if let Err(error) = tracing::subscriber::set_global_default(subscriber.with(ours)) {
            log.warn(format!("there is no log: {error}"));
        }
        tracing::info!(version = env!("CARGO_PKG_VERSION"), command, "sealift started");
        complaint.into_iter().for_each(|complaint| log.warn(complaint));
        log
    }

    /// Writes the entries so far to a new file, and all later ones. A second call does nothing.
    pub(crate) fn open_file(&self) {
        self.with_file(LogFile::open);
    }

    /// Takes note of progress, which the caller shows.
    pub(crate) fn report(&self, event: &Event) {
        let mut waits = locked(&self.waits);
        let (level, message) = match event {
            Event::Started { task, subject, title } => {
                let name = format!("{subject}: {title}");
                waits.start_task(*task, name.clone(), Instant::now());
                (Level::INFO, name)
            }
            Event::Sized { task, bytes } => {
                let Some(name) = waits.name(*task) else { return };
                (Level::INFO, format!("{name}: {} in all", Size(*bytes)))
            }
            Event::Advanced { task, .. } => return waits.advance(*task, Instant::now()),
            Event::Ended { task, outcome } => {
                let Some((name, took)) = waits.end_task(*task, Instant::now()) else { return };
                let outcome = match outcome.as_deref() {
                    None => "failed",
                    Some("") => "done",
                    Some(outcome) => outcome,
                };
                (Level::INFO, format!("{name}: {outcome} ({:.1} s)", took.as_secs_f32()))
            }
            Event::Note { message } => (Level::INFO, message.clone()),
            Event::Warning { message } => (Level::WARN, message.clone()),
        };
        drop(waits);
        self.with_file(|file| file.add(Entry::new(level, PROGRESS, message)));
    }

    /// Writes how the command ended. Gives the file's path, if there is a file.
    pub(crate) fn finish(&self, error: Option<&Error>) -> Option<PathBuf> {
        let last = match error {
            None => Entry::new(Level::INFO, PROGRESS, "sealift succeeded".into()),
            Some(error) => {
                Entry::new(Level::ERROR, PROGRESS, ui::printable(&ui::error::render(error)))
            }
        };
        self.with_file(|file| file.finish(&last));
        locked(self.file.as_ref()?).path()
    }

    /// Starts the timer that speaks for slow tasks. A stalled task sends no event that could.
    pub(crate) fn remind_of_waits(self: &Arc<Self>) {
        let log = self.clone();
        let timer = thread::Builder::new().spawn(move || {
            loop {
                thread::sleep(Duration::from_secs(1));
                log.remind();
            }
        });
        if let Err(error) = timer {
            self.warn(format!("slow steps will not say what they wait for: {error}"));
        }
    }

    fn remind(&self) {
        let reminders = locked(&self.waits).reminders(Instant::now());
        for waits::Reminder { task, doing, line } in reminders {
            let on_bar = task.is_some_and(|task| self.progress.annotate(task, doing.as_deref()));
            let Some(message) = line else { continue };
            let note = Event::Note { message };
            self.report(&note);
            if !on_bar {
                self.progress.show(note);
            }
        }
    }

    fn wants(&self, target: &str, level: Level) -> bool {
        level <= Level::DEBUG && self.file.is_some() || self.shown.would_enable(target, &level)
    }

    fn add(&self, entry: Entry) {
        if self.shown.would_enable(entry.target, &entry.level) {
            self.progress.log(|| entry.to_json(), || entry.to_text());
        }
        if entry.level <= Level::DEBUG {
            self.with_file(|file| file.add(entry));
        }
    }

    /// A log that cannot be written must not fail the command.
    fn with_file(&self, change: impl FnOnce(&mut LogFile) -> Result<()>) {
        let changed = self.file.as_ref().map(|file| change(&mut locked(file)));
        if let Some(Err(error)) = changed {
            self.warn(error.to_string());
        }
    }

    fn warn(&self, message: String) {
        let warning = Event::Warning { message };
        self.report(&warning);
        self.progress.show(warning);
    }
}

/// The log goes on after another thread's panic, when it is needed most.
fn locked<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
