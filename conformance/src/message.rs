//! Messages as a [`Session`](crate::Session) sends and receives them.

use std::time::Instant;

use lapin::BasicProperties;
use lapin::types::AMQPValue;

use crate::raw::{Incoming, Request, method, wire};

/// A persistent message, and where to publish it.
#[derive(Clone, Debug)]
#[must_use]
pub struct Message {
    exchange: String,
    key: String,
    body: String,
    is_mandatory: bool,
    properties: BasicProperties,
}

/// A message for the default exchange.
pub fn to(queue: &str, body: &str) -> Message {
    via("", queue, body)
}

pub fn via(exchange: &str, key: &str, body: &str) -> Message {
    Message {
        exchange: exchange.to_owned(),
        key: key.to_owned(),
        body: body.to_owned(),
        is_mandatory: false,
        properties: BasicProperties::default().with_delivery_mode(2),
    }
}

impl Message {
    pub fn mandatory(self) -> Self {
        Self { is_mandatory: true, ..self }
    }

    pub fn priority(self, priority: u8) -> Self {
        self.with(|properties| properties.with_priority(priority))
    }

    pub fn expiration(self, milliseconds: i64) -> Self {
        self.with(|properties| properties.with_expiration(milliseconds.to_string().into()))
    }

    pub fn header(self, key: &str, value: AMQPValue) -> Self {
        let mut headers = self.properties.headers().clone().unwrap_or_default();
        headers.insert(key.into(), value);
        self.with(|properties| properties.with_headers(headers))
    }

    pub fn with(self, change: impl FnOnce(BasicProperties) -> BasicProperties) -> Self {
        Self { properties: change(self.properties), ..self }
    }
}

impl From<Message> for Request {
    fn from(message: Message) -> Self {
        let publish = if message.is_mandatory {
            method::publish_mandatory(&message.exchange, &message.key)
        } else {
            method::publish(&message.exchange, &message.key)
        };
        publish.content(&wire::properties(&message.properties), &message.body)
    }
}

/// A delivery, or the answer to a get.
#[derive(Debug)]
pub struct Received {
    pub tag: u64,
    /// Empty for a get.
    pub consumer: String,
    pub exchange: String,
    pub key: String,
    pub redelivered: bool,
    pub properties: BasicProperties,
    pub body: String,
    pub read_at: Instant,
}

impl From<Incoming> for Received {
    #[track_caller]
    fn from(incoming: Incoming) -> Self {
        let (consumer, tag, redelivered, exchange, key) = if incoming.id == method::BASIC_GET_OK {
            let got = incoming.get_ok();
            ("".into(), got.delivery_tag, got.redelivered, got.exchange, got.routing_key)
        } else {
            let got = incoming.deliver();
            (got.consumer_tag, got.delivery_tag, got.redelivered, got.exchange, got.routing_key)
        };
        Self {
            tag,
            consumer: consumer.to_string(),
            exchange: exchange.to_string(),
            key: key.to_string(),
            redelivered,
            properties: incoming.content.parsed_properties(),
            body: String::from_utf8_lossy(&incoming.content.body).into_owned(),
            read_at: Instant::now(),
        }
    }
}

impl Received {
    pub fn header(&self, key: &str) -> Option<&AMQPValue> {
        self.properties.headers().as_ref()?.inner().get(key)
    }

    #[track_caller]
    pub fn delivery_count(&self) -> Option<i64> {
        self.long_header("x-delivery-count")
    }

    #[track_caller]
    pub fn offset(&self) -> i64 {
        self.long_header("x-stream-offset").expect("a stream gives the offset")
    }

    #[track_caller]
    fn long_header(&self, key: &str) -> Option<i64> {
        let value = self.header(key)?;
        Some(value.as_long_long_int().unwrap_or_else(|| panic!("{key} is {value:?}")))
    }

    /// A field of the newest entry of `x-death`.
    pub fn death_field(&self, field: &str) -> Option<&AMQPValue> {
        let newest = self.header("x-death")?.as_array()?.as_slice().first()?;
        newest.as_field_table()?.inner().get(field)
    }

    /// Each entry of `x-death`, as `queue reason count`.
    pub fn deaths(&self) -> Vec<String> {
        let summary = |entry: &AMQPValue| {
            let fields = entry.as_field_table()?.inner();
            let queue = fields.get("queue")?.as_long_string()?;
            let reason = fields.get("reason")?.as_long_string()?;
            let count = fields.get("count")?.as_long_long_int()?;
            Some(format!("{queue} {reason} {count}"))
        };
        let Some(header) = self.header("x-death") else { return Vec::new() };
        let entries =
            header.as_array().and_then(|all| all.as_slice().iter().map(summary).collect());
        entries.unwrap_or_else(|| panic!("x-death is malformed: {header:?}"))
    }

    /// Asserts that this came no sooner than `milliseconds` after `start`.
    #[track_caller]
    pub fn assert_not_before(&self, start: Instant, milliseconds: i64) {
        crate::assert_lasted(self.read_at - start, milliseconds);
    }
}
