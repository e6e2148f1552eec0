//! What dead-lettering does to a message, the cycles that it must not follow, and how a move sets a
//! message's deaths aside.

use lebre_codec::content::Address;
use lebre_codec::{Properties, Table, TableBuilder, Value};

use crate::catalog::settings::DeadLetter;
use crate::data::{Format, Message, Millis};
use crate::message::{self, Annotations};
use crate::status::DropReason;

/// The header to which a move shifts `x-death`. Its entries are newest first too, and the last is
/// that of the message's very first death.
const EARLIER_DEATHS: &str = "x-death-before-move";

/// Room for an entry of `x-death` with names of the usual length.
const ENTRY_BYTES: usize = 256;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Reason {
    Rejected,
    Expired,
    TooLong,
    DeliveryLimit,
}

impl From<Reason> for DropReason {
    fn from(reason: Reason) -> Self {
        match reason {
            Reason::Rejected => Self::Rejected,
            Reason::Expired => Self::Expired,
            Reason::TooLong => Self::TooLong,
            Reason::DeliveryLimit => Self::DeliveryLimit,
        }
    }
}

impl Reason {
    fn name(self) -> &'static str {
        DropReason::from(self).name()
    }
}

pub struct Death<'a> {
    pub queue: &'a str,
    pub reason: Reason,
    pub time: Millis,
    pub target: &'a DeadLetter,
}

/// The entries of a trusted `x-death`, newest first.
fn history<'a>(
    properties: &Properties<'a>,
    annotations: &Annotations<'_>,
) -> impl Iterator<Item = Table<'a>> + use<'a> {
    entries(properties, "x-death", annotations.has_died)
}

/// The entries of a trusted `EARLIER_DEATHS`.
fn earlier_history<'a>(
    properties: &Properties<'a>,
    annotations: &Annotations<'_>,
) -> impl Iterator<Item = Table<'a>> + use<'a> {
    entries(properties, EARLIER_DEATHS, annotations.has_earlier_deaths)
}

fn entries<'a>(
    properties: &Properties<'a>,
    header: &str,
    is_trusted: bool,
) -> impl Iterator<Item = Table<'a>> + use<'a> {
    let header = properties.headers.filter(|_| is_trusted).and_then(|all| all.get(header));
    header.and_then(Value::as_array).into_iter().flatten().filter_map(Value::as_table)
}

fn as_value(entry: Table<'_>) -> Value<'_> {
    Value { kind: b'F', bytes: entry.as_bytes() }
}

fn is_death_header(name: &[u8]) -> bool {
    name == b"x-death" || name.starts_with(b"x-first-death-") || name.starts_with(b"x-last-death-")
}

fn says(entry: Table<'_>, field: &str, text: &str) -> bool {
    entry.get(field).and_then(Value::as_string) == Some(text.as_bytes())
}

/// Whether the message was dead-lettered out of `queue` earlier.
pub(crate) fn has_died_in(message: &Message<'_>, properties: &Properties<'_>, queue: &str) -> bool {
    history(properties, &Annotations::parse(message.annotations))
        .any(|entry| says(entry, "queue", queue))
}

/// Whether an operator has moved the message since it first died.
pub(crate) fn was_moved(message: &Message<'_>) -> bool {
    Annotations::parse(message.annotations).has_earlier_deaths
}

/// The queue in which the message last died, and the address that it had there.
pub fn last_place<'a>(message: &Message<'a>) -> Option<(&'a str, Vec<u8>)> {
    let properties = message::properties(message);
    let annotations = Annotations::parse(message.annotations);
    place(
        history(&properties, &annotations)
            .chain(earlier_history(&properties, &annotations))
            .next()?,
    )
}

/// The queue in which the message first died, however often it has been moved since, and the
/// address that it had there.
pub fn first_place<'a>(message: &Message<'a>) -> Option<(&'a str, Vec<u8>)> {
    place(first_death(&message::properties(message), &Annotations::parse(message.annotations))?)
}

fn place(entry: Table<'_>) -> Option<(&str, Vec<u8>)> {
    let text = |field| entry.get(field)?.as_string();
    let key = entry.get("routing-keys")?.as_array()?.next()?.as_string()?;
    Some((str::from_utf8(text("queue")?).ok()?, Address::join(text("exchange")?, key)))
}

fn first_death<'a>(
    properties: &Properties<'a>,
    annotations: &Annotations<'_>,
) -> Option<Table<'a>> {
    earlier_history(properties, annotations).last().or_else(|| {
        // A repeated death brings its entry to the front, so the first is not always at the end.
        let header = |name| str::from_utf8(properties.headers?.get(name)?.as_string()?).ok();
        let queue = header("x-first-death-queue")?;
        let reason = header("x-first-death-reason")?;
        history(properties, annotations)
            .find(|entry| says(*entry, "queue", queue) && says(*entry, "reason", reason))
    })
}

/// Calls `send` with the message as it enters a queue by a move. Its deaths are set aside, so that
/// they close no cycle, and a consumer that counts retries in `x-death` starts from none.
pub fn start_afresh(message: &Message<'_>, send: impl FnOnce(&Message<'_>)) {
    let mut annotations = Annotations::parse(message.annotations);
    if !annotations.has_died {
        return send(message);
    }
    let old = message::properties(message);
    let mut deaths: Vec<_> = history(&old, &annotations).map(as_value).collect();
    let first = first_death(&old, &annotations).map(as_value);
    deaths.extend(first.filter(|first| deaths.last().is_none_or(|last| last.bytes != first.bytes)));
    let is_kept = |name: &[u8]| !is_death_header(name) && name != EARLIER_DEATHS.as_bytes();
    let headers = TableBuilder::default()
        .copy(old.headers.unwrap_or_default(), is_kept)
        .array(EARLIER_DEATHS, deaths);
    annotations.has_died = false;
    annotations.has_earlier_deaths = true;
    let new = Properties { headers: Some(headers.as_table()), ..old };
    send(&Message {
        format: Format::Amqp091,
        annotations: &annotations.to_bytes(),
        properties: &new.to_bytes(),
        ..*message
    });
}

/// Whether going to `queue` would close a cycle in which nobody rejected the message.
pub(crate) fn is_cycle(
    properties: &Properties<'_>,
    annotations: &Annotations<'_>,
    queue: &str,
) -> bool {
    history(properties, annotations)
        .take_while(|entry| !says(*entry, "reason", Reason::Rejected.name()))
        .any(|entry| says(entry, "queue", queue))
}

impl Death<'_> {
    /// Calls `send` with the dead letter.
    pub(crate) fn rewrite(&self, message: &Message<'_>, send: impl FnOnce(&Message<'_>)) {
        let (exchange, key) = Address(message.address).split();
        let old = message::properties(message);
        let mut annotations = Annotations::parse(message.annotations);
        let reason = self.reason.name();
        let (same, others): (Vec<_>, Vec<_>) = history(&old, &annotations)
            .partition(|entry| says(*entry, "queue", self.queue) && says(*entry, "reason", reason));
        let entry = match same.first() {
            Some(&entry) => recount(entry),
            None => self.first_entry(exchange, key, &old, &annotations),
        };
        let entries = [entry.as_table()].into_iter().chain(others);

        let is_replaced = |name: &[u8]| {
            is_death_header(name) && !(annotations.has_died && name.starts_with(b"x-first-death-"))
        };
        let mut headers = TableBuilder::with_capacity(message.properties.len() + 2 * ENTRY_BYTES)
            .copy(old.headers.unwrap_or_default(), |name| !is_replaced(name))
            .array("x-death", entries.map(as_value));
        if !annotations.has_died {
            headers = headers
                .string("x-first-death-exchange", exchange)
                .string("x-first-death-queue", self.queue)
                .string("x-first-death-reason", reason);
        }
        let headers = headers
            .string("x-last-death-exchange", exchange)
            .string("x-last-death-queue", self.queue)
            .string("x-last-death-reason", reason);

        annotations.has_died = true;
        if self.target.routing_key.is_some() {
            annotations.keys.clear();
        }
        let key = self.target.routing_key.as_deref().unwrap_or(key);
        let new = Properties { headers: Some(headers.as_table()), expiration: None, ..old };
        send(&Message {
            format: Format::Amqp091,
            address: &Address::join(&self.target.exchange, key),
            annotations: &annotations.to_bytes(),
            properties: &new.to_bytes(),
            body: message.body,
        });
    }

    fn first_entry(
        &self,
        exchange: &[u8],
        key: &[u8],
        properties: &Properties<'_>,
        annotations: &Annotations<'_>,
    ) -> TableBuilder {
        let visible =
            annotations.keys.iter().filter(|(_, is_blind)| !is_blind).map(|(key, _)| *key);
        let keys = [key].into_iter().chain(visible).map(|bytes| Value { kind: b'S', bytes });
        let mut entry = TableBuilder::with_capacity(ENTRY_BYTES);
        if let Some(expiration) = properties.expiration {
            entry = entry.string("original-expiration", expiration);
        }
        entry
            .integer("count", 1)
            .string("reason", self.reason.name())
            .string("queue", self.queue)
            .timestamp("time", self.time / 1000)
            .string("exchange", exchange)
            .array("routing-keys", keys)
    }
}

/// The same entry, counted once more.
fn recount(entry: Table<'_>) -> TableBuilder {
    entry.entries().fold(TableBuilder::default(), |new, (name, value)| match value.as_integer() {
        Some(count) if name == b"count" => new.integer("count", count.saturating_add(1)),
        _ => new.value(name, value),
    })
}
