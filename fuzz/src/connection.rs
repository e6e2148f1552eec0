//! One connection, with the catalog and the shards behind it, in virtual time. Whatever it is sent,
//! it ends when its socket does, and another client is served.

use lebre_codec::method::{BasicConsume, BasicPublish, ExchangeDeclare, QueueBind, QueueDeclare};
use lebre_codec::{Method, PROTOCOL_HEADER, Properties, TableBuilder, content};
use lebre_engine::Limits;
use lebre_simulator::requests::{self, Kind};
use lebre_simulator::sim::{Message, Reading, Sim, handshake};

pub fn run(input: &[u8]) {
    let limits =
        Limits { max_message_bytes: 64 * 1024, queue_memory_bytes: 256, ..Limits::default() };
    let mut sim = Sim::new(1, limits);
    let client = sim.accept();
    sim.sockets[client].sent = [&PROTOCOL_HEADER[..], input].concat();
    sim.sockets[client].reading = Reading::Discards;
    sim.run();
    sim.sockets[client].hang_up();
    sim.run();
    assert!(sim.sockets[client].is_closed());

    let other = sim.connect();
    let name = format!("{:x}", rand::random::<u128>());
    sim.declare(other, &name, Kind::Durable, 0);
    sim.sockets[other].publish(1, Some(&name), Message { id: 0, size: 8, persistent: true });
    assert_eq!(sim.ready_count(other, &name), 1);
}

/// A session for each kind of exchange and each feature of queues.
pub fn seeds() -> Vec<Vec<u8>> {
    let table = TableBuilder::default;
    let letters =
        || table().string("x-dead-letter-exchange", "e").string("x-dead-letter-routing-key", "k");
    let queues = [
        table(),
        letters().integer("x-message-ttl", 0).integer("x-max-priority", 3),
        letters().integer("x-max-length", 1).string("x-overflow", "reject-publish-dlx"),
        letters().string("x-queue-type", "quorum").integer("x-delivery-limit", 1),
        table().string("x-delayed-retry-type", "all").integer("x-delayed-retry-min", 1),
        table().bool("x-message-deduplication", true).string("x-queue-discipline", "lifo"),
        table().bool("x-single-active-consumer", true).integer("x-expires", 9),
        table().string("x-queue-type", "stream").string("x-max-age", "1s"),
    ];
    let kinds = ["direct", "topic", "headers", "fanout", "x-consistent-hash", "x-delayed-message"];
    queues
        .iter()
        .zip(kinds.iter().cycle())
        .zip([false, true].iter().cycle())
        .map(|((queue, kind), is_tx)| session(queue, kind, *is_tx))
        .collect()
}

fn session(arguments: &TableBuilder, kind: &str, is_transaction: bool) -> Vec<u8> {
    let queue = &b"q"[..];
    let exchange = &b"e"[..];
    let routing_key = &b"1"[..];
    let other = TableBuilder::default()
        .string("x-delayed-type", "topic")
        .string("x-stream-offset", "first");
    let headers = TableBuilder::default()
        .integer("x-delay", 1)
        .string("x-deduplication-header", "d")
        .array("CC", []);
    let properties = Properties {
        headers: Some(headers.as_table()),
        delivery_mode: Some(2),
        expiration: Some(b"99"),
        ..Properties::default()
    };
    let mut bytes = handshake(60).split_off(PROTOCOL_HEADER.len());
    for method in [
        requests::OPEN,
        if is_transaction { requests::TX_SELECT } else { requests::CONFIRM_SELECT },
        Method::ExchangeDeclare(ExchangeDeclare {
            exchange,
            kind: kind.as_bytes(),
            arguments: other.as_table(),
            ..Default::default()
        }),
        Method::QueueDeclare(QueueDeclare {
            queue,
            durable: true,
            arguments: arguments.as_table(),
            ..Default::default()
        }),
        Method::QueueBind(QueueBind { queue, exchange, routing_key, ..Default::default() }),
    ] {
        method.write(&mut bytes, 1);
    }
    for method in [
        if is_transaction { requests::COMMIT } else { requests::qos(0, true) },
        requests::qos(2, false),
        Method::BasicConsume(BasicConsume {
            queue,
            consumer_tag: b"c",
            arguments: other.as_table(),
            ..Default::default()
        }),
        requests::nack(0, true, true),
        requests::RECOVER,
        requests::ack(0, true),
        requests::cancel("c"),
        requests::get("q", false),
        requests::purge("q"),
        requests::delete("q"),
    ] {
        BasicPublish { exchange, routing_key, ..Default::default() }.write(&mut bytes, 1);
        content::write_header(&mut bytes, 1, &properties.to_bytes(), 1);
        content::write_body(&mut bytes, 1, b"m", 4096);
        method.write(&mut bytes, 1);
    }
    bytes
}
