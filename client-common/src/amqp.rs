//! Shorthands for lapin: argument tables, durable declares and stream offsets.

use std::collections::BTreeMap;

use lapin::message::Delivery;
use lapin::options::{ExchangeDeclareOptions, QueueDeclareOptions};
use lapin::types::{AMQPValue, FieldTable};
use lapin::{Channel, ExchangeKind};

use crate::Error;

/// Ten years, for an argument that has no value for "never".
pub const FOR_EVER_MS: i64 = 10 * 365 * 24 * 60 * 60 * 1000;
const OFFSET: &str = "x-stream-offset";

pub fn table<const N: usize>(entries: [(&str, AMQPValue); N]) -> FieldTable {
    entries.into_iter().map(|(key, value)| (key.into(), value)).collect::<BTreeMap<_, _>>().into()
}

pub fn text(text: &str) -> AMQPValue {
    AMQPValue::LongString(text.into())
}

/// Declares a durable queue or stream, and returns how many messages it has.
pub async fn declare(channel: &Channel, name: &str, arguments: FieldTable) -> Result<u32, Error> {
    let durable = QueueDeclareOptions { durable: true, ..QueueDeclareOptions::default() };
    Ok(channel.queue_declare(name.into(), durable, arguments).await?.message_count())
}

/// Declares a durable exchange.
pub async fn declare_exchange(
    channel: &Channel,
    name: &str,
    kind: ExchangeKind,
) -> Result<(), Error> {
    let durable = ExchangeDeclareOptions { durable: true, ..ExchangeDeclareOptions::default() };
    Ok(channel.exchange_declare(name.into(), kind, durable, FieldTable::default()).await?)
}

/// The arguments of a consumer that reads a stream from `offset`, and is never timed out.
pub fn reading_from(offset: AMQPValue) -> FieldTable {
    table([(OFFSET, offset), ("x-consumer-timeout", FOR_EVER_MS.into())])
}

/// Returns `None` if the delivery is not from a stream.
pub fn offset_of(delivery: &Delivery) -> Option<i64> {
    delivery.properties.headers().as_ref()?.inner().get(OFFSET)?.as_long_long_int()
}
