//! The ids of AMQP's methods, and requests for those that tests send.

use lapin::options::{BasicConsumeOptions, BasicPublishOptions, QueueDeleteOptions};
use lapin::protocol::connection::TuneOk;
use lapin::types::{AMQPValue, FieldTable};

use super::{Request, wire};
use crate::{ExchangeSpec, QueueSpec, table};

/// A class id and a method id.
pub type Id = (u16, u16);

/// What an error carries when it blames no method.
pub const NONE: Id = (0, 0);
pub const CONNECTION_TUNE: Id = (10, 30);
pub const CONNECTION_OPEN: Id = (10, 40);
pub const CONNECTION_CLOSE: Id = (10, 50);
pub const CONNECTION_CLOSE_OK: Id = (10, 51);
pub const CHANNEL_OPEN_OK: Id = (20, 11);
pub const CHANNEL_FLOW: Id = (20, 20);
pub const CHANNEL_CLOSE: Id = (20, 40);
pub const CHANNEL_CLOSE_OK: Id = (20, 41);
pub const EXCHANGE_DECLARE: Id = (40, 10);
pub const EXCHANGE_BIND: Id = (40, 30);
pub const EXCHANGE_UNBIND: Id = (40, 40);
pub const QUEUE_DECLARE: Id = (50, 10);
pub const QUEUE_DECLARE_OK: Id = (50, 11);
pub const QUEUE_BIND: Id = (50, 20);
pub const QUEUE_PURGE: Id = (50, 30);
pub const QUEUE_DELETE_OK: Id = (50, 41);
pub const BASIC_QOS: Id = (60, 10);
pub const BASIC_QOS_OK: Id = (60, 11);
pub const BASIC_CONSUME_OK: Id = (60, 21);
pub const BASIC_CANCEL: Id = (60, 30);
pub const BASIC_PUBLISH: Id = (60, 40);
pub const BASIC_RETURN: Id = (60, 50);
pub const BASIC_DELIVER: Id = (60, 60);
pub const BASIC_GET_OK: Id = (60, 71);
pub const BASIC_GET_EMPTY: Id = (60, 72);
pub const BASIC_ACK: Id = (60, 80);
pub const BASIC_RECOVER_ASYNC: Id = (60, 100);
pub const BASIC_RECOVER: Id = (60, 110);
pub const CONFIRM_SELECT: Id = (85, 10);
pub const TX_SELECT: Id = (90, 10);
pub const TX_COMMIT: Id = (90, 20);
pub const TX_COMMIT_OK: Id = (90, 21);
pub const TX_ROLLBACK: Id = (90, 30);

pub fn start_ok(mechanism: &str, response: &[u8], capabilities: &[&str]) -> Request {
    let capabilities = table(capabilities.iter().map(|&name| (name, true.into())));
    Request::new((10, 11))
        .table(&table([("capabilities", AMQPValue::FieldTable(capabilities))]))
        .short_string(mechanism)
        .bytes(&wire::long_string(response))
        .short_string("en_US")
}

pub fn guest_login(capabilities: &[&str]) -> Request {
    start_ok("PLAIN", b"\0guest\0guest", capabilities)
}

pub fn tune_ok(tuning: &TuneOk) -> Request {
    Request::new((10, 31)).short(tuning.channel_max).long(tuning.frame_max).short(tuning.heartbeat)
}

pub fn connection_open(vhost: &str) -> Request {
    Request::new(CONNECTION_OPEN).short_string(vhost).short(0)
}

pub fn connection_close_ok() -> Request {
    Request::new(CONNECTION_CLOSE_OK)
}

pub fn connection_close() -> Request {
    close(CONNECTION_CLOSE)
}

pub fn channel_open(channel: u16) -> Request {
    Request::new((20, 10)).short_string("").on_channel(channel)
}

pub fn channel_close() -> Request {
    close(CHANNEL_CLOSE)
}

fn close(id: Id) -> Request {
    Request::new(id).short(200).short_string("done").long(0)
}

/// Starts a method whose fields begin with the obsolete ticket and a name.
pub fn named(id: Id, name: impl AsRef<[u8]>) -> Request {
    Request::new(id).short(0).short_string(name)
}

impl From<ExchangeSpec> for Request {
    fn from(spec: ExchangeSpec) -> Self {
        let flags = spec.options;
        named(EXCHANGE_DECLARE, spec.name)
            .short_string(spec.kind)
            .bits(&[flags.passive, flags.durable, flags.auto_delete, flags.internal])
            .table(&spec.arguments)
    }
}

pub fn exchange_delete(exchange: &str) -> Request {
    named((40, 20), exchange).bits(&[])
}

pub fn exchange_delete_if_unused(exchange: &str) -> Request {
    named((40, 20), exchange).bits(&[true])
}

pub fn exchange_bind(destination: &str, source: &str, key: &str) -> Request {
    binding(EXCHANGE_BIND, destination, source, key.as_bytes(), &table([]))
}

pub fn exchange_unbind(destination: &str, source: &str, key: &str) -> Request {
    binding(EXCHANGE_UNBIND, destination, source, key.as_bytes(), &table([]))
}

impl From<QueueSpec> for Request {
    fn from(spec: QueueSpec) -> Self {
        let flags = spec.options;
        named(QUEUE_DECLARE, spec.name)
            .bits(&[flags.passive, flags.durable, flags.exclusive, flags.auto_delete])
            .table(&spec.arguments)
    }
}

pub fn bind(queue: &str, exchange: &str, key: impl AsRef<[u8]>) -> Request {
    binding(QUEUE_BIND, queue, exchange, key.as_ref(), &table([]))
}

pub fn bind_headers(queue: &str, exchange: &str, arguments: &FieldTable) -> Request {
    binding(QUEUE_BIND, queue, exchange, b"", arguments)
}

fn binding(id: Id, destination: &str, source: &str, key: &[u8], arguments: &FieldTable) -> Request {
    named(id, destination).short_string(source).short_string(key).bits(&[]).table(arguments)
}

pub fn unbind(queue: &str, exchange: &str, key: &str) -> Request {
    named((50, 50), queue).short_string(exchange).short_string(key).table(&table([]))
}

pub fn purge(queue: &str) -> Request {
    named(QUEUE_PURGE, queue).bits(&[])
}

pub fn delete(queue: &str) -> Request {
    delete_with(queue, QueueDeleteOptions::default())
}

pub fn delete_with(queue: &str, flags: QueueDeleteOptions) -> Request {
    named((50, 40), queue).bits(&[flags.if_unused, flags.if_empty, flags.nowait])
}

pub fn prefetch_per_consumer(count: u16) -> Request {
    Request::new(BASIC_QOS).long(0).short(count).bits(&[false])
}

pub fn prefetch_global(count: u16) -> Request {
    Request::new(BASIC_QOS).long(0).short(count).bits(&[true])
}

pub fn consume(queue: &str, tag: &str) -> Request {
    consume_with(queue, tag, BasicConsumeOptions::default())
}

pub fn consume_with(queue: &str, tag: &str, flags: BasicConsumeOptions) -> Request {
    consume_with_arguments(queue, tag, flags, &table([]))
}

pub fn consume_with_arguments(
    queue: &str,
    tag: &str,
    flags: BasicConsumeOptions,
    arguments: &FieldTable,
) -> Request {
    named((60, 20), queue)
        .short_string(tag)
        .bits(&[flags.no_local, flags.no_ack, flags.exclusive, flags.nowait])
        .table(arguments)
}

pub fn cancel(tag: &str) -> Request {
    Request::new(BASIC_CANCEL).short_string(tag).bits(&[])
}

/// The method alone: add [`Request::body`] or [`Request::content`].
pub fn publish(exchange: &str, key: impl AsRef<[u8]>) -> Request {
    publish_with(exchange, key, BasicPublishOptions::default())
}

pub fn publish_mandatory(exchange: &str, key: impl AsRef<[u8]>) -> Request {
    let flags = BasicPublishOptions { mandatory: true, immediate: false };
    publish_with(exchange, key, flags)
}

pub fn publish_with(exchange: &str, key: impl AsRef<[u8]>, flags: BasicPublishOptions) -> Request {
    named(BASIC_PUBLISH, exchange).short_string(key).bits(&[flags.mandatory, flags.immediate])
}

pub fn get(queue: &str) -> Request {
    named((60, 70), queue).bits(&[false])
}

pub fn get_no_ack(queue: &str) -> Request {
    named((60, 70), queue).bits(&[true])
}

pub fn ack(tag: u64) -> Request {
    Request::new(BASIC_ACK).long_long(tag).bits(&[false])
}

pub fn ack_through(tag: u64) -> Request {
    Request::new(BASIC_ACK).long_long(tag).bits(&[true])
}

/// Rejects and requeues.
pub fn reject(tag: u64) -> Request {
    Request::new((60, 90)).long_long(tag).bits(&[true])
}

/// Nacks and requeues.
pub fn nack(tag: u64) -> Request {
    Request::new((60, 120)).long_long(tag).bits(&[false, true])
}

/// Rejects without requeueing.
pub fn discard(tag: u64) -> Request {
    Request::new((60, 90)).long_long(tag).bits(&[false])
}

/// Nacks every tag up to this one, without requeueing.
pub fn discard_through(tag: u64) -> Request {
    Request::new((60, 120)).long_long(tag).bits(&[true, false])
}

/// Requeues all that the channel holds.
pub fn recover() -> Request {
    Request::new(BASIC_RECOVER).bits(&[true])
}

pub fn confirm_select() -> Request {
    Request::new(CONFIRM_SELECT).bits(&[])
}
