//! A message's properties and payload as JSON, and back.

use base64::prelude::{BASE64_STANDARD, Engine};
use lebre_broker::operator::BrowsedMessage;
use lebre_codec::content::Address;
use lebre_codec::{Properties, Table};
use serde_json::{Map, Value};

use super::document::Document;
use super::fields::Fields;
use super::tables;
use crate::http::error::{Answer, ApiError};

/// How a payload is shown.
#[derive(Clone, Copy, Debug, Default)]
pub struct Rendering {
    /// If false, only a payload that is not UTF-8 is shown in base64.
    pub always_base64: bool,
    pub max_bytes: Option<usize>,
}

impl Rendering {
    /// Takes the values of the request's `encoding` and `truncate`.
    pub fn new(encoding: &str, max_bytes: Option<usize>) -> Answer<Self> {
        match encoding {
            "auto" | "base64" => Ok(Self { always_base64: encoding == "base64", max_bytes }),
            _ => Err(ApiError::bad("Unsupported encoding. Please use auto or base64.")),
        }
    }
}

/// Adds the fields that RabbitMQ's `get` has for the message itself.
pub fn describe(browsed: &BrowsedMessage, rendering: Rendering, out: &mut Fields<'_>) {
    let message = browsed.message();
    let (exchange, routing_key) = Address(message.address).split();
    out.put("exchange", tables::text(exchange));
    out.put("routing_key", tables::text(routing_key));
    out.put("redelivered", browsed.redelivered);
    let properties = lebre_engine::message::properties(&message);
    out.put_with("properties", || properties_to_json(properties));

    let body = message.body;
    let shown = &body[..rendering.max_bytes.map_or(body.len(), |max| max.min(body.len()))];
    let text = str::from_utf8(body).ok().filter(|_| !rendering.always_base64);
    let text = text.map(|text| &text[..text.floor_char_boundary(shown.len())]);
    out.put("payload_bytes", body.len());
    out.put("payload_encoding", if text.is_some() { "string" } else { "base64" });
    out.put_with("payload", || text.map_or_else(|| BASE64_STANDARD.encode(shown), String::from));
}

/// The properties that are short strings, by their names in JSON.
fn texts<'a, 'b>(of: &'b mut Properties<'a>) -> [(&'static str, &'b mut Option<&'a [u8]>); 10] {
    [
        ("content_type", &mut of.content_type),
        ("content_encoding", &mut of.content_encoding),
        ("correlation_id", &mut of.correlation_id),
        ("reply_to", &mut of.reply_to),
        ("expiration", &mut of.expiration),
        ("message_id", &mut of.message_id),
        ("type", &mut of.kind),
        ("user_id", &mut of.user_id),
        ("app_id", &mut of.app_id),
        ("cluster_id", &mut of.cluster_id),
    ]
}

fn properties_to_json(mut properties: Properties<'_>) -> Map<String, Value> {
    let others = [
        ("headers", properties.headers.map(|headers| tables::to_json(headers.as_bytes()))),
        ("delivery_mode", properties.delivery_mode.map(Value::from)),
        ("priority", properties.priority.map(Value::from)),
        ("timestamp", properties.timestamp.map(Value::from)),
    ];
    let texts = texts(&mut properties);
    let texts = texts.map(|(name, text)| (name, text.map(|text| tables::text(text).into())));
    texts
        .into_iter()
        .chain(others)
        .filter_map(|(name, value)| Some((name.into(), value?)))
        .collect()
}

/// Encodes properties as they are on the wire. As in RabbitMQ, unknown keys are ignored.
pub fn properties_from_json(fields: &Document) -> Answer<Vec<u8>> {
    let headers = fields.table("headers")?;
    let mut properties = Properties {
        headers: fields.get("headers").map(|_| Table::trusted(&headers)),
        delivery_mode: fields.natural("delivery_mode")?,
        priority: fields.natural("priority")?,
        timestamp: fields.natural("timestamp")?,
        ..Properties::default()
    };
    for (name, text) in texts(&mut properties) {
        *text = fields.short_text(name)?.map(str::as_bytes);
    }
    Ok(properties.to_bytes())
}
