//! Passing the agent's tracing events on to the operator.

use std::fmt::{self, Write};

use tracing::field::{Field, Visit};
use tracing::span::{Attributes, Id};
use tracing::{Event, Level, Metadata, Subscriber};
use tracing_subscriber::layer::{Context, Layer, SubscriberExt};
use tracing_subscriber::registry::LookupSpan;

use crate::operation::Message;

const WAITING: &str = "sealift::waiting";

pub(super) fn forwarding(
    send: impl Fn(Message) + Send + Sync + 'static,
) -> impl Subscriber + Send + Sync {
    tracing_subscriber::registry().with(Forward(send))
}

struct Forward<F>(F);

/// The text of an event or a span.
#[derive(Default)]
struct Fields {
    message: String,
    pairs: String,
}

impl Visit for Fields {
    fn record_debug(&mut self, field: &Field, value: &dyn fmt::Debug) {
        match field.name() {
            "message" | "what" if self.message.is_empty() => self.message = format!("{value:?}"),
            // The operator has its own name for this host.
            "host" => {}
            name => _ = write!(self.pairs, " {name}={value:?}"),
        }
    }
}

impl<S: Subscriber + for<'a> LookupSpan<'a>, F: Fn(Message) + 'static> Layer<S> for Forward<F> {
    fn enabled(&self, metadata: &Metadata<'_>, _: Context<'_, S>) -> bool {
        let target = metadata.target();
        target == WAITING || (target.starts_with("sealift") && *metadata.level() <= Level::DEBUG)
    }

    fn on_new_span(&self, attributes: &Attributes<'_>, id: &Id, context: Context<'_, S>) {
        let mut fields = Fields::default();
        attributes.record(&mut fields);
        context.span(id).inspect(|span| span.extensions_mut().insert(fields));
    }

    fn on_event(&self, event: &Event<'_>, context: Context<'_, S>) {
        let mut fields = Fields::default();
        event.record(&mut fields);
        let mut line = fields.message;
        if event.metadata().target() == WAITING {
            return (self.0)(Message::Waiting(line));
        }
        for span in context.event_scope(event).into_iter().flat_map(|scope| scope.from_root()) {
            line.extend(span.extensions().get::<Fields>().map(|it| it.pairs.as_str()));
        }
        (self.0)(Message::Log(line + &fields.pairs));
    }
}
