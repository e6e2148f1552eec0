//! What a broker said in answer to one step, in a form that can be compared.

use std::collections::BTreeMap;
use std::fmt::{self, Write};

use lapin::BasicProperties;
use lapin::protocol::AMQPClass;
use lapin::types::{AMQPValue, FieldTable};
use lebre_conformance::raw::{Incoming, method};

use crate::deliberate;
use crate::step::{BASIC_NACK, Name};

/// What a channel hears is ordered within each of these, but not between them.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Stream {
    Reply,
    Publisher,
    Consumer,
}

impl Stream {
    pub fn of(incoming: &Incoming) -> Self {
        match incoming.id {
            method::BASIC_RETURN | method::BASIC_ACK | BASIC_NACK => Self::Publisher,
            method::BASIC_DELIVER | method::BASIC_CANCEL => Self::Consumer,
            _ => Self::Reply,
        }
    }
}

#[derive(Clone, Default, PartialEq, Eq)]
pub struct Observation {
    pub heard: BTreeMap<(Stream, usize), Vec<String>>,
    /// What passive declares say afterwards.
    pub queue_counts: BTreeMap<Name, String>,
}

impl Observation {
    pub fn replies(&self) -> impl Iterator<Item = &String> {
        let replies = self.heard.iter().filter(|((stream, _), _)| *stream == Stream::Reply);
        replies.flat_map(|(_, lines)| lines)
    }

    pub fn keep_only_replies(&mut self) {
        self.heard.retain(|(stream, _), _| *stream == Stream::Reply);
    }
}

impl fmt::Display for Observation {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        for ((_, channel), lines) in &self.heard {
            for line in lines {
                writeln!(formatter, "    channel {channel}: {line}")?;
            }
        }
        self.queue_counts
            .iter()
            .try_for_each(|(name, line)| writeln!(formatter, "    {name}: {line}"))
    }
}

/// Everything in a method and its content, but for the virtual host's name, times of death, and
/// the `ignored` fields and headers.
pub fn describe(incoming: &Incoming, vhost: &str, ignored: &[&str]) -> String {
    let mut line = match incoming.parsed() {
        AMQPClass::Basic(method) => format!("{method:?}"),
        AMQPClass::Queue(method) => format!("{method:?}"),
        other => format!("{other:?}"),
    };
    for field in ignored {
        if let Some(start) = line.find(&format!(" {field}: ")) {
            let end = line[start..].find([',', '}']).map_or(line.len(), |end| start + end);
            line.replace_range(start..end, &format!(" {field}: _"));
        }
    }
    if !incoming.content.properties.is_empty() {
        let properties = without(deliberate::with_sorted_headers(&incoming.content), ignored);
        let body = String::from_utf8_lossy(&incoming.content.body);
        write!(line, " {body:?} {properties:?}").expect("a string can be written to");
    }
    let line = line.replace(vhost, "V");
    line.split(", ").filter(|field| !is_absent(field)).collect::<Vec<_>>().join(", ")
}

/// Most properties are unset, and would bury the others.
fn is_absent(field: &str) -> bool {
    field.strip_suffix(": None").is_some_and(|name| !name.contains(' '))
}

/// The queues in which a message has died.
pub fn deaths(incoming: &Incoming) -> Vec<String> {
    let properties = incoming.content.parsed_properties();
    let history = properties.headers().as_ref().and_then(|all| all.inner().get("x-death"));
    let history = history.and_then(AMQPValue::as_array).map_or(&[][..], |all| all.as_slice());
    let queue = |death: &AMQPValue| {
        Some(death.as_field_table()?.inner().get("queue")?.as_long_string()?.to_string())
    };
    history.iter().filter_map(queue).collect()
}

fn without(properties: BasicProperties, ignored: &[&str]) -> BasicProperties {
    let Some(headers) = properties.headers() else { return properties };
    let mut headers = headers.inner().clone();
    headers.retain(|name, _| !ignored.contains(&name.as_str()));
    let mut headers = FieldTable::from(headers);
    if let Some(AMQPValue::FieldArray(deaths)) = headers.inner().get("x-death") {
        let deaths: Vec<_> = deaths.as_slice().iter().cloned().map(without_time).collect();
        headers.insert("x-death".into(), AMQPValue::FieldArray(deaths.into()));
    }
    properties.with_headers(headers)
}

fn without_time(mut death: AMQPValue) -> AMQPValue {
    if let AMQPValue::FieldTable(fields) = &mut death
        && let Some(AMQPValue::Timestamp(_)) = fields.inner().get("time")
    {
        FieldTable::insert(fields, "time".into(), AMQPValue::Timestamp(0));
    }
    death
}
