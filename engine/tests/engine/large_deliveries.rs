//! Bounds on what consumers hold, beyond their windows.

use std::time::Duration;

use lebre_codec::method::{BasicConsume, QueueDeclare};
use lebre_codec::{Method, TableBuilder};
use lebre_engine::Limits;
use lebre_simulator::requests::{self, Kind};
use lebre_simulator::sim::{Message, Reading, Sim};

use crate::seeds::for_each_seed;

fn declare(sim: &mut Sim, client: usize, name: &str, arguments: &TableBuilder) {
    let queue = name.as_bytes();
    let arguments = arguments.as_table();
    sim.call(
        client,
        1,
        Method::QueueDeclare(QueueDeclare {
            queue,
            durable: true,
            arguments,
            ..Default::default()
        }),
    );
}

#[test]
fn a_large_message_waits_for_room_and_its_queue_keeps_its_limit() {
    for_each_seed(4, |seed| {
        let limits =
            Limits { delivery_window_bytes: 1024, free_window_bytes: 256, ..Limits::default() };
        let mut sim = Sim::new(seed, limits);
        sim.context.delivery_budget.resize(10_000);
        let [publisher, deaf, honest] = [(); 3].map(|()| sim.connect());
        sim.declare(publisher, "first", Kind::Durable, 0);
        declare(&mut sim, publisher, "second", &TableBuilder::default().integer("x-max-length", 2));
        sim.call_ok(deaf, 1, requests::consume("first", "c", true));
        sim.call_ok(honest, 1, requests::consume("second", "c", true));
        sim.sockets[deaf].reading = Reading::Never;
        for (id, queue, size) in [
            (0, "first", 8000),
            (1, "second", 100),
            (2, "second", 8000),
            (3, "second", 8000),
            (4, "second", 8000),
        ] {
            sim.sockets[publisher].publish(1, Some(queue), Message { id, size, persistent: true });
            sim.wait(Duration::from_secs(2));
        }
        assert_eq!(sim.delivered_ids(honest), [1]);
        sim.sockets[deaf].reading = Reading::Parses;
        sim.wait(Duration::from_secs(2));
        assert_eq!(sim.delivered_ids(honest), [3, 4]);
    });
}

#[test]
fn cancelled_readers_of_a_stream_count_towards_what_a_connection_holds() {
    let mut sim = Sim::new(1, Limits { unacked_messages: 5, ..Limits::default() });
    let client = sim.connect();
    declare(&mut sim, client, "s", &TableBuilder::default().string("x-queue-type", "stream"));
    for id in 0..3 {
        sim.sockets[client].publish(1, Some("s"), Message { id, size: 8, persistent: true });
    }
    sim.call_ok(client, 1, requests::qos(10, false));
    let from_first = TableBuilder::default().string("x-stream-offset", "first");
    let mut read = |cancels: bool| {
        sim.call_ok(
            client,
            1,
            Method::BasicConsume(BasicConsume {
                queue: b"s",
                consumer_tag: b"c",
                arguments: from_first.as_table(),
                ..Default::default()
            }),
        );
        sim.settle();
        if cancels {
            sim.call_ok(client, 1, requests::cancel("c"));
        }
        sim.delivered_ids(client)
    };
    assert_eq!([read(true), read(false)], [vec![0, 1, 2], vec![0, 1]]);
    sim.sockets[client].send(1, requests::ack(3, true));
    sim.settle();
    assert_eq!(sim.delivered_ids(client), [2]);
}
