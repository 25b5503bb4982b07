//! Receives events and spans from `tracing`.
//!
//! Three spans have a meaning: `task` (`id`, `subject`, `title`), `command` (`name`) and
//! `request` (`server`). So has the event of `report::waiting_for`.

use std::fmt;
use std::sync::Arc;
use std::time::Instant;

use serde_json::Value;
use tracing::field::{Field, Visit};
use tracing::span::{Attributes, Id, Record};
use tracing::{Event, Level, Subscriber};
use tracing_subscriber::layer::{Context, Layer};
use tracing_subscriber::registry::{LookupSpan, SpanRef};

use super::entry::{self, Entry, Fields};
use super::waits::Activity;
use super::{Log, locked};

const WAITING: &str = "sealift::waiting";

pub(super) struct Collector(pub(super) Arc<Log>);

impl<S: Subscriber + for<'a> LookupSpan<'a>> Layer<S> for Collector {
    fn on_new_span(&self, attributes: &Attributes<'_>, id: &Id, context: Context<'_, S>) {
        let Some(span) = context.span(id) else { return };
        let mut values = Values::default();
        attributes.record(&mut values);
        let activity = match span.name() {
            "command" => Some(Activity::Command(entry::redact(&values.text("name")))),
            "request" => {
                // A build has a log file only if it uses the network.
                self.0.open_file();
                Some(Activity::Request(values.text("server")))
            }
            _ => None,
        };
        span.extensions_mut().insert(values);
        if let Some(activity) = activity {
            locked(&self.0.waits).begin(task_of(&span), id.into_u64(), activity, Instant::now());
        }
    }

    fn on_record(&self, id: &Id, record: &Record<'_>, context: Context<'_, S>) {
        let Some(span) = context.span(id) else { return };
        if let Some(values) = span.extensions_mut().get_mut::<Values>() {
            record.record(values);
        }
    }

    fn on_close(&self, id: Id, _: Context<'_, S>) {
        locked(&self.0.waits).close(id.into_u64());
    }

    fn on_event(&self, event: &Event<'_>, context: Context<'_, S>) {
        let (target, level) = (event.metadata().target(), *event.metadata().level());
        if target != WAITING && !self.0.wants(target, level) {
            return;
        }
        let span = context.event_span(event);
        let task = span.as_ref().and_then(task_of);
        let mut values = Values::default();
        event.record(&mut values);

        let mut entry = if target == WAITING {
            let what = values.text("what");
            let activity = Activity::Wait(entry::redact(&what));
            let is_new = span.as_ref().is_none_or(|span| {
                locked(&self.0.waits).begin(
                    task.clone(),
                    span.id().into_u64(),
                    activity,
                    Instant::now(),
                )
            });
            // A poll says the same each time, which only the level `trace` shows.
            let level = if is_new { Level::DEBUG } else { level };
            Entry::new(level, target, format!("waiting for {what}"))
        } else {
            let mut entry = Entry::new(level, target, values.text("message"));
            entry.fields = values.0.into_iter().filter(|(name, _)| *name != "message").collect();
            entry
        };
        entry.task = task;
        for span in span.iter().flat_map(SpanRef::scope).filter(|span| span.name() != "task") {
            for (name, value) in span.extensions().get::<Values>().iter().flat_map(|it| &it.0) {
                if entry.fields.iter().all(|(known, _)| known != name) {
                    entry.fields.push((name, value.clone()));
                }
            }
        }
        self.0.add(entry);
    }
}

/// The number and the name of the innermost task around `span`.
fn task_of<'a, S: LookupSpan<'a>>(span: &SpanRef<'a, S>) -> Option<(u64, String)> {
    let task = span.scope().find(|span| span.name() == "task")?;
    let extensions = task.extensions();
    let values = extensions.get::<Values>()?;
    let name = format!("{}: {}", values.text("subject"), values.text("title"));
    Some((values.get("id")?.as_u64()?, name))
}

#[derive(Default)]
struct Values(Fields);

impl Values {
    fn get(&self, name: &str) -> Option<&Value> {
        self.0.iter().find(|(known, _)| *known == name).map(|(_, value)| value)
    }

    fn text(&self, name: &str) -> String {
        self.get(name).and_then(Value::as_str).unwrap_or_default().into()
    }

    fn set(&mut self, field: &Field, value: impl Into<Value>) {
        self.0.retain(|(name, _)| *name != field.name());
        self.0.push((field.name(), value.into()));
    }
}

impl Visit for Values {
    fn record_debug(&mut self, field: &Field, value: &dyn fmt::Debug) {
        self.set(field, format!("{value:?}"));
    }

    fn record_str(&mut self, field: &Field, value: &str) {
        self.set(field, value);
    }

    fn record_u64(&mut self, field: &Field, value: u64) {
        self.set(field, value);
    }

    fn record_i64(&mut self, field: &Field, value: i64) {
        self.set(field, value);
    }

    fn record_bool(&mut self, field: &Field, value: bool) {
        self.set(field, value);
    }
}
