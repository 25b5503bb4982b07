//! Events as bars on a terminal, plain lines in a pipe, or lines of JSON.

use std::collections::HashMap;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use console::{Term, style};
use indicatif::{MultiProgress, ProgressBar, ProgressStyle};
use sealift_image::report::{Event, Size};

use super::{printable, say, wrap};

/// How often a task that counts bytes tells a pipe how far it is.
const LINE_EVERY: Duration = Duration::from_secs(10);
const SPINNER: &str = "{spinner} {prefix}: {wide_msg} {elapsed}";
const BAR: &str = "{spinner} {prefix}: {msg} [{wide_bar}] {decimal_bytes}/{decimal_total_bytes}";

/// Standard error, as all threads share it. Cheap to clone.
#[derive(Clone)]
pub(crate) struct Progress {
    quiet: bool,
    display: Arc<Mutex<Display>>,
}

impl Progress {
    pub(crate) fn new(bars: &MultiProgress, json: bool, quiet: bool) -> Self {
        let bars = (!json && !quiet && !bars.is_hidden()).then(|| bars.clone());
        Self { quiet, display: Arc::new(Mutex::new(Display { json, bars, tasks: HashMap::new() })) }
    }

    pub(crate) fn show(&self, event: Event) {
        if !self.quiet || matches!(event, Event::Warning { .. }) {
            self.display().show(event);
        }
    }

    /// Puts what `task` is doing after its title, or takes it away. False if it has no bar.
    pub(crate) fn annotate(&self, task: u64, doing: Option<&str>) -> bool {
        let display = self.display();
        let running = display.bars.as_ref().and(display.tasks.get(&task));
        let Some(Running { bar, title, .. }) = running else { return false };
        bar.set_message(match doing {
            Some(doing) => format!("{title}: {}", printable(doing).replace('\n', " ")),
            None => title.clone(),
        });
        true
    }

    /// Writes an entry of the log, also under `--quiet`. It is not wrapped, so that it can be copied.
    pub(crate) fn log(&self, json: impl FnOnce() -> String, text: impl FnOnce() -> String) {
        let display = self.display();
        match &display.bars {
            _ if display.json => say(&json()),
            Some(bars) => bars.suspend(|| say(&text())),
            None => say(&text()),
        }
    }

    fn display(&self) -> MutexGuard<'_, Display> {
        self.display.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

struct Display {
    json: bool,
    bars: Option<MultiProgress>,
    tasks: HashMap<u64, Running>,
}

struct Running {
    name: String,
    title: String,
    bar: ProgressBar,
    last_line: Instant,
    /// Bytes that no line has told of yet.
    untold: u64,
}

impl Display {
    fn show(&mut self, event: Event) {
        match &event {
            Event::Started { task, subject, title } => {
                let (subject, title) = (printable(subject), printable(title));
                let name = format!("{subject}: {title}");
                let bar = ProgressBar::hidden().with_style(look(SPINNER));
                let bar = bar.with_prefix(subject).with_message(title.clone());
                match &self.bars {
                    Some(bars) => {
                        bars.add(bar.clone()).enable_steady_tick(Duration::from_millis(120))
                    }
                    None => self.line(&event, &name),
                }
                self.tasks.insert(
                    *task,
                    Running { name, title, bar, last_line: Instant::now(), untold: 0 },
                );
            }
            Event::Sized { task, bytes } => {
                if let Some(Running { bar, .. }) = self.tasks.get(task) {
                    bar.set_length(*bytes);
                    bar.set_style(look(BAR));
                }
                if self.json {
                    self.line(&event, "");
                }
            }
            Event::Advanced { task, bytes } => {
                let Some(running) = self.tasks.get_mut(task) else { return };
                running.bar.inc(*bytes);
                running.untold += bytes;
                if self.bars.is_none() && running.last_line.elapsed() >= LINE_EVERY {
                    running.last_line = Instant::now();
                    let Running { name, bar, untold, .. } = running;
                    let total = bar.length().map(|total| format!(" of {}", Size(total)));
                    let text =
                        format!("{name}: {}{}", Size(bar.position()), total.unwrap_or_default());
                    let told = Event::Advanced { task: *task, bytes: std::mem::take(untold) };
                    self.line(&told, &text);
                }
            }
            Event::Ended { task, outcome } => {
                let Some(Running { name, bar, .. }) = self.tasks.remove(task) else { return };
                let took = bar.elapsed().as_secs_f32();
                bar.finish_and_clear();
                if let Some(bars) = &self.bars {
                    bars.remove(&bar);
                }
                let outcome = match outcome.as_deref() {
                    None => style("failed".into()).red(),
                    Some("") => style("done".into()).green(),
                    Some(outcome) => style(printable(outcome)).green(),
                };
                self.line(&event, &format!("{name}: {} ({took:.1} s)", outcome.for_stderr()));
            }
            Event::Note { message } => self.line(&event, &printable(message)),
            Event::Warning { message } => {
                let label = style("warning:").yellow().bold().for_stderr();
                self.line(&event, &format!("{label} {}", printable(message)));
            }
        }
    }

    /// Bars are taken down while a line is written, so that neither tears the other.
    fn line(&self, event: &Event, text: &str) {
        match &self.bars {
            _ if self.json => say(&serde_json::json!(event).to_string()),
            Some(bars) => {
                let room = usize::from(Term::stderr().size().1).saturating_sub(2);
                let lines: Vec<_> = text.lines().map(|line| wrap(line, room, 2)).collect();
                bars.suspend(|| say(&lines.join("\n")));
            }
            None => say(text),
        }
    }
}

fn look(template: &str) -> ProgressStyle {
    ProgressStyle::with_template(template).expect("the template is valid").progress_chars("=> ")
}
