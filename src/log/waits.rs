//! What each task is waiting for, and when to say so. The time is always a parameter.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

const REMIND_EVERY: Duration = Duration::from_secs(20);
/// A task that counts bytes has printed a line at most 10 s before its last byte.
const REMIND_AFTER_BYTES: Duration = Duration::from_secs(15);
/// What ends sooner is not worth naming.
const SLOW: Duration = Duration::from_secs(5);

#[derive(PartialEq)]
pub(super) enum Activity {
    /// What the code says that it waits for.
    Wait(String),
    /// A command, by name.
    Command(String),
    /// A request, by its server.
    Request(String),
}

pub(super) struct Reminder {
    pub(super) task: Option<u64>,
    /// For a progress bar.
    pub(super) doing: Option<String>,
    /// For a pipe and the file, if one is due.
    pub(super) line: Option<String>,
}

#[derive(Default)]
pub(super) struct Waits {
    works: BTreeMap<Key, Work>,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Key {
    Task(u64),
    /// A span outside any task, in which something is waited for.
    Span(u64),
}

struct Work {
    name: Option<String>,
    started: Instant,
    last_bytes: Instant,
    next_line: Instant,
    /// Each lasts until its span closes. The oldest is first.
    open: Vec<Open>,
    /// How many commands have started since the last wait was announced.
    commands: u64,
}

struct Open {
    span: u64,
    activity: Activity,
    since: Instant,
    /// Whether it is the first command after a wait was announced, and so does the waiting.
    serves_wait: bool,
}

impl Waits {
    pub(super) fn start_task(&mut self, task: u64, name: String, now: Instant) {
        self.works.insert(Key::Task(task), Work::new(Some(name), now));
    }

    pub(super) fn name(&self, task: u64) -> Option<&str> {
        self.works.get(&Key::Task(task))?.name.as_deref()
    }

    pub(super) fn advance(&mut self, task: u64, now: Instant) {
        if let Some(work) = self.works.get_mut(&Key::Task(task)) {
            (work.last_bytes, work.next_line) = (now, now + REMIND_AFTER_BYTES);
        }
    }

    /// Gives its name, and how long it took.
    pub(super) fn end_task(&mut self, task: u64, now: Instant) -> Option<(String, Duration)> {
        let work = self.works.remove(&Key::Task(task))?;
        Some((work.name?, now - work.started))
    }

    /// `activity` lasts until `span` closes. False if it only repeats that span's last wait.
    pub(super) fn begin(
        &mut self,
        task: Option<(u64, String)>,
        span: u64,
        activity: Activity,
        now: Instant,
    ) -> bool {
        // Each reporter counts its tasks from zero, and a span can outlive its task.
        let task = task.filter(|(task, name)| self.name(*task) == Some(name));
        let key = match (task, &activity) {
            (Some((task, _)), _) => Key::Task(task),
            // Such a command is meant to last, like the one that holds a host's lock.
            (None, Activity::Command(_)) => return true,
            (None, _) => Key::Span(span),
        };
        let work = self.works.entry(key).or_insert_with(|| Work::new(None, now));
        let mut is_new = true;
        match activity {
            Activity::Wait(_) => {
                work.commands = 0;
                let is_replaced = |open: &mut Open| open.span == span && open.is_wait();
                is_new = work.open.extract_if(.., is_replaced).all(|old| old.activity != activity);
            }
            Activity::Command(_) => work.commands += 1,
            Activity::Request(_) => {}
        }
        let serves_wait = matches!(activity, Activity::Command(_)) && work.commands == 1;
        work.open.push(Open { span, activity, since: now, serves_wait });
        is_new
    }

    pub(super) fn close(&mut self, span: u64) {
        self.works.remove(&Key::Span(span));
        self.works.values_mut().for_each(|work| work.open.retain(|open| open.span != span));
    }

    pub(super) fn reminders(&mut self, now: Instant) -> Vec<Reminder> {
        let remind = |(key, work): (&Key, &mut Work)| {
            let doing = work.doing(now).filter(|_| now - work.last_bytes >= SLOW);
            let line = (now >= work.next_line).then(|| {
                work.next_line = now + REMIND_EVERY;
                let name = work.name.as_ref().map(|name| format!("{name}: ")).unwrap_or_default();
                let doing = doing.as_deref().unwrap_or("still running");
                format!("{name}{doing} ({} s)", (now - work.started).as_secs())
            });
            let task = if let Key::Task(task) = key { Some(*task) } else { None };
            Reminder { task, doing, line }
        };
        self.works.iter_mut().map(remind).collect()
    }
}

impl Work {
    fn new(name: Option<String>, now: Instant) -> Self {
        let next_line = now + REMIND_EVERY;
        Self { name, started: now, last_bytes: now, next_line, open: Vec::new(), commands: 0 }
    }

    /// The end of a wait is not announced. It counts as over once something later is slow,
    /// other than the command that does the waiting; the short commands of a poll leave it.
    fn doing(&self, now: Instant) -> Option<String> {
        let mut latest_first = self.open.iter().rev();
        let is_telling =
            |open: &&Open| open.is_wait() || !open.serves_wait && now - open.since >= SLOW;
        let open = latest_first.clone().find(is_telling).or_else(|| latest_first.next())?;
        Some(match &open.activity {
            Activity::Wait(what) => format!("waiting for {what}"),
            Activity::Command(name) if says_what_it_does(name) => name.clone(),
            Activity::Command(name) => format!("running {name}"),
            Activity::Request(server) => format!("waiting for {server} to answer"),
        })
    }
}

/// A command is named after its program, or as in "gathering facts".
fn says_what_it_does(name: &str) -> bool {
    name.split_once(' ').is_some_and(|(first, _)| first.ends_with("ing"))
}

impl Open {
    fn is_wait(&self) -> bool {
        matches!(self.activity, Activity::Wait(_))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// One task in span 1, and a clock that the test moves.
    struct Run(Waits, Instant);

    impl Run {
        fn start() -> Self {
            let mut run = Self(Waits::default(), Instant::now());
            run.0.start_task(0, "h1: join".into(), run.1);
            run
        }

        fn begin(&mut self, span: u64, activity: Activity) -> bool {
            self.0.begin(Some((0, "h1: join".into())), span, activity, self.1)
        }

        fn lines_after(&mut self, seconds: u64) -> Vec<String> {
            self.1 += Duration::from_secs(seconds);
            self.0.reminders(self.1).into_iter().filter_map(|it| it.line).collect()
        }
    }

    #[test]
    fn a_task_names_its_wait_or_else_its_command() {
        let mut run = Run::start();
        assert!(run.lines_after(19).is_empty());
        assert_eq!(run.lines_after(1), ["h1: join: still running (20 s)"]);
        run.begin(2, Activity::Command("kubeadm".into()));
        assert_eq!(run.lines_after(20), ["h1: join: running kubeadm (40 s)"]);
        run.0.close(2);

        assert!(run.begin(1, Activity::Wait("the Node".into())));
        assert!(!run.begin(1, Activity::Wait("the Node".into())));
        run.begin(3, Activity::Command("watch".into()));
        assert_eq!(run.lines_after(20), ["h1: join: waiting for the Node (60 s)"]);
        run.0.close(3);
        run.lines_after(19);
        run.begin(4, Activity::Command("label".into()));
        assert_eq!(run.lines_after(1), ["h1: join: waiting for the Node (80 s)"]);
        assert_eq!(run.lines_after(20), ["h1: join: running label (100 s)"]);

        run.0.end_task(0, run.1);
        assert!(run.lines_after(60).is_empty());
    }

    #[test]
    fn a_copy_speaks_only_once_it_stalls() {
        let mut run = Run::start();
        for _ in 0..10 {
            run.0.advance(0, run.1);
            assert!(run.lines_after(10).is_empty());
        }
        assert_eq!(run.lines_after(5), ["h1: join: still running (105 s)"]);
    }

    #[test]
    fn outside_a_task_a_request_speaks_and_a_command_does_not() {
        let mut run = Run(Waits::default(), Instant::now());
        run.0.begin(None, 1, Activity::Command("lock".into()), run.1);
        run.0.begin(None, 2, Activity::Request("r.test".into()), run.1);
        assert_eq!(run.lines_after(20), ["waiting for r.test to answer (20 s)"]);
        run.0.close(2);
        assert!(run.lines_after(20).is_empty());
    }
}
