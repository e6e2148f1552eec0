//! One line for each event, whatever a client has put in its fields.

use std::fmt::{self, Debug, Write};

use serde_json::{Map, Value};
use tracing::field::{Field, Visit};
use tracing::{Event, Level, Subscriber};
use tracing_subscriber::fmt::format::Writer;
use tracing_subscriber::fmt::time::{FormatTime, SystemTime};
use tracing_subscriber::fmt::{FmtContext, FormatEvent, FormatFields};
use tracing_subscriber::registry::LookupSpan;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Format {
    Text,
    /// Has RabbitMQ's fields `time`, `level` and `msg`, so that log pipelines keep working.
    Json,
}

impl<S, N> FormatEvent<S, N> for Format
where
    S: Subscriber + for<'a> LookupSpan<'a>,
    N: for<'a> FormatFields<'a> + 'static,
{
    fn format_event(&self, _: &FmtContext<S, N>, mut out: Writer, event: &Event) -> fmt::Result {
        let mut time = String::new();
        SystemTime.format_time(&mut Writer::new(&mut time))?;
        let level = match *event.metadata().level() {
            Level::ERROR => "error",
            Level::WARN => "warning",
            Level::INFO => "info",
            _ => "debug",
        };
        let mut fields = Fields::default();
        event.record(&mut fields);
        // This cannot be a layer's filter, because tracing-subscriber would then lose the events
        // that follow.
        if super::raft::is_routine(event.metadata().target(), &fields.message) {
            return Ok(());
        }
        match self {
            Self::Text => {
                write!(out, "{time} [{level}] ")?;
                write_escaped(&mut out, &fields.message)?;
                for (name, value) in fields.others {
                    write!(out, " {name}=")?;
                    write_escaped(&mut out, &plain(value))?;
                }
            }
            Self::Json => {
                let own = [("time", time), ("level", level.into()), ("msg", fields.message)];
                let all = fields.others.into_iter().chain(own.map(|(name, v)| (name, v.into())));
                let object: Map<_, _> = all.map(|(name, value)| (name.to_owned(), value)).collect();
                write!(out, "{}", Value::Object(object))?;
            }
        }
        writeln!(out)
    }
}

/// Quotes only text that could pass for more than one field.
fn plain(value: Value) -> String {
    match value {
        Value::String(text) if !text.is_empty() && !text.contains([' ', '"']) => text,
        value => value.to_string(),
    }
}

fn write_escaped(out: &mut impl Write, text: &str) -> fmt::Result {
    text.chars().try_for_each(|c| {
        if c.is_control() { write!(out, "{}", c.escape_default()) } else { out.write_char(c) }
    })
}

#[derive(Default)]
struct Fields {
    message: String,
    others: Vec<(&'static str, Value)>,
}

impl Visit for Fields {
    fn record_debug(&mut self, field: &Field, value: &dyn Debug) {
        self.record_str(field, &format!("{value:?}"));
    }

    fn record_str(&mut self, field: &Field, value: &str) {
        match field.name() {
            "message" => value.clone_into(&mut self.message),
            name => self.others.push((name, value.into())),
        }
    }

    fn record_u64(&mut self, field: &Field, value: u64) {
        self.others.push((field.name(), value.into()));
    }

    fn record_i64(&mut self, field: &Field, value: i64) {
        self.others.push((field.name(), value.into()));
    }

    fn record_bool(&mut self, field: &Field, value: bool) {
        self.others.push((field.name(), value.into()));
    }
}
