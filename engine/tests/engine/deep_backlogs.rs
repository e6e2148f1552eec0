//! What a shard keeps must not grow with a backlog, in whatever order that is served.

use lebre_codec::TableBuilder;
use lebre_engine::Limits;
use lebre_simulator::requests::{self, Kind};
use lebre_simulator::sim::{AMPLE, Message, Sim};

use crate::seeds::for_each_seed;

const LIMITS: Limits = Limits {
    max_message_bytes: 1024,
    uncommitted_bytes: 1024,
    publish_credit_bytes: 4096,
    delivery_window_bytes: 4096,
    free_window_bytes: 1024,
    unacked_messages: 100,
    queue_memory_bytes: 1024,
    shard_memory_bytes: 2048,
    shared_memory_bytes: 0,
    consumer_timeout_ms: None,
};
const BACKLOG: u64 = 1_500;
/// Room for the few slots that fit the budget. One range for each chunk would be far more.
const MAX_GROWTH: usize = 9_000;

#[test]
fn a_shard_keeps_nothing_for_each_paged_chunk() {
    for_each_seed(3, |seed| {
        let mut sim = Sim::new(seed, LIMITS);
        let discipline = ["lifo", "random", "fifo"][usize::try_from(seed % 3).unwrap()];
        let client = sim.connect();
        let mut next_id = 0;
        let arguments = TableBuilder::default().string("x-queue-discipline", discipline);
        sim.declare_with(client, "q", Kind::Durable, 0, arguments);
        // Each change of persistence starts a chunk.
        let mut publish = |sim: &mut Sim| {
            let message = Message { id: next_id, size: 0, persistent: next_id % 3 == 0 };
            sim.sockets[client].publish(1, Some("q"), message);
            next_id += 1;
        };
        let most = sim.shard_state_size() + MAX_GROWTH;
        (0..BACKLOG).for_each(|_| publish(&mut sim));
        sim.call_ok(client, 1, requests::qos(3, false));
        sim.call_ok(client, 1, requests::consume("q", "c", false));
        for round in 0..BACKLOG / 5 {
            let deliveries = sim.take_deliveries(client);
            assert_eq!(deliveries.len(), 3);
            sim.sockets[client].send(1, requests::nack(deliveries[0].tag, false, true));
            sim.sockets[client].send(1, requests::ack(deliveries[2].tag, true));
            publish(&mut sim);
            sim.settle();
            if round % 20 == 0 {
                let size = sim.shard_state_size();
                assert!(size <= most, "{discipline} has grown by {}", size + MAX_GROWTH - most);
            }
        }
        sim.delete_everything(&["q"], &[]);
    });
}

/// A paged chunk is known only by where it starts. Its first ready message can be far from there.
#[test]
fn a_consumer_is_served_from_a_chunk_that_is_mostly_dropped_and_does_not_fit_memory() {
    for_each_seed(8, |seed| {
        let mut sim = Sim::new(seed, Limits { publish_credit_bytes: AMPLE, ..LIMITS });
        let client = sim.connect();
        let arguments = TableBuilder::default().integer("x-max-length", 5);
        sim.declare_with(client, "q", Kind::Durable, 0, arguments);
        for id in 0..BACKLOG {
            sim.sockets[client].publish(1, Some("q"), Message { id, size: 0, persistent: true });
        }
        sim.call_ok(client, 1, requests::qos(5, false));
        sim.settle();
        sim.call_ok(client, 1, requests::consume("q", "c", false));
        sim.settle();
        let ids = sim.take_deliveries(client).into_iter().map(|delivery| delivery.message.id);
        assert_eq!(ids.collect::<Vec<_>>(), (BACKLOG - 5..BACKLOG).collect::<Vec<_>>());
    });
}
