//! Publishers that race each other with the same ids, while lookups return late and the power fails.

use std::collections::{BTreeMap, BTreeSet};

use lebre_codec::TableBuilder;
use lebre_simulator::requests::{self, Kind};
use lebre_simulator::sim::{Extras, Message, Publisher, Sim};
use rand::Rng;
use rand::seq::{IndexedMutRandom, IndexedRandom, IteratorRandom};

use crate::seeds::for_each_seed;

/// A message's deduplication id is its own, modulo this.
const STRIDE: u64 = 1_000;

fn send(publisher: &mut Publisher, sim: &mut Sim, id: u64, persistent: bool) {
    let message = Message::random(id, persistent, &mut sim.rng);
    let extras = Extras { dedup_id: Some(id % STRIDE), ..Extras::default() };
    publisher.send(sim, ("", "q"), message, extras);
}

fn deduplicating() -> TableBuilder {
    TableBuilder::default().bool("x-message-deduplication", true)
}

#[test]
fn an_id_with_a_cache_ttl_is_stored_exactly_once() {
    for_each_seed(20, |seed| {
        let mut sim = Sim::with_random_limits(seed);
        let client = sim.connect();
        let kind = ["classic", "quorum", "stream"].choose(&mut sim.rng);
        let arguments =
            deduplicating().integer("x-cache-ttl", 1 << 30).string("x-queue-type", kind.unwrap());
        sim.declare_with(client, "q", Kind::Durable, 0, arguments);
        let mut sent = 0;
        let mut confirmed = BTreeSet::new();
        for _ in 0..3 {
            let mut publishers = [(); 3].map(|()| Publisher::connect(&mut sim));
            for _ in 0..sim.rng.random_range(0..800) {
                let publisher = publishers.choose_mut(&mut sim.rng).unwrap();
                confirmed
                    .extend(publisher.answers(&mut sim).iter().map(|answer| answer.0.id % STRIDE));
                if !sim.advance() || sim.rng.random_ratio(1, 6) {
                    sent += 1;
                    let id = sent * STRIDE + sent / 4 + sim.rng.random_range(0..4);
                    send(publisher, &mut sim, id, true);
                }
            }
            sim.crash();
        }
        let client = sim.connect();
        let first = TableBuilder::default().string("x-stream-offset", "first");
        let arguments = if kind == Some(&"stream") { first } else { TableBuilder::default() };
        sim.call_ok(client, 1, requests::qos(1000, false));
        sim.call_ok(client, 1, requests::consume_with("q", "c", arguments.as_table()));
        let mut stored = BTreeSet::new();
        while let deliveries @ [.., last] = &sim.take_deliveries(client)[..] {
            for delivery in deliveries {
                assert!(stored.insert(delivery.message.id % STRIDE), "{delivery:?} is a repeat");
            }
            sim.sockets[client].send(1, requests::ack(last.tag, true));
            sim.settle();
        }
        assert!(stored.is_superset(&confirmed), "lost: {:?}", confirmed.difference(&stored));
        sim.delete_everything(&["q"], &[]);
    });
}

#[test]
fn an_id_without_a_cache_ttl_is_known_just_while_its_message_is_there() {
    const IDS: u64 = 12;
    for_each_seed(25, |seed| {
        let mut sim = Sim::with_random_limits(seed);
        let client = sim.connect();
        let mut arguments = deduplicating();
        for (name, value) in [("x-max-length", IDS / 2), ("x-message-ttl", 20)] {
            if sim.rng.random_ratio(1, 3) {
                arguments = arguments.integer(name, value.try_into().unwrap());
            }
        }
        let retry = ["disabled", "all"].choose(&mut sim.rng).unwrap();
        let arguments =
            arguments.string("x-delayed-retry-type", retry).integer("x-delayed-retry-min", 5);
        sim.declare_with(client, "q", Kind::Durable, 0, arguments);
        let mut sent = 0;
        for round in 0..3 {
            if round > 0 {
                sim.crash();
            }
            let mut publishers = [(); 3].map(|()| Publisher::connect(&mut sim));
            let consumer = sim.connect();
            let purger = sim.connect();
            let mut held = BTreeMap::new();
            sim.call_ok(consumer, 1, requests::qos(4, false));
            sim.call_ok(consumer, 1, requests::consume("q", "c", false));
            for _ in 0..sim.rng.random_range(0..1_200) {
                for delivery in sim.take_deliveries(consumer) {
                    let twin = held.insert(delivery.message.id % STRIDE, delivery.tag);
                    assert_eq!(twin, None, "{delivery:?} has the id of a message that is held");
                }
                if sim.advance() && !sim.rng.random_ratio(1, 5) {
                    continue;
                }
                match (sim.rng.random_range(0..20), held.keys().copied().choose(&mut sim.rng)) {
                    (0, _) => sim.sockets[purger].send(1, requests::purge("q")),
                    (1..8, Some(id)) => {
                        let request = requests::reject(held.remove(&id).unwrap(), sim.rng.random());
                        sim.sockets[consumer].send(1, request);
                    }
                    _ => {
                        sent += 1;
                        let id = sent * STRIDE + sim.rng.random_range(0..IDS);
                        let persistent = sim.rng.random_bool(0.7);
                        send(
                            publishers.choose_mut(&mut sim.rng).unwrap(),
                            &mut sim,
                            id,
                            persistent,
                        );
                    }
                }
            }
        }
        for socket in &mut sim.sockets {
            socket.hang_up();
        }
        sim.settle();
        let left = sim.drain("q");
        let ids: BTreeSet<_> = left.iter().map(|delivery| delivery.message.id % STRIDE).collect();
        assert_eq!(ids.len(), left.len(), "two of {left:?} have one id");
        let mut stored = sim.journal.image().queues.values();
        assert!(stored.all(|queue| queue.ids.is_empty()), "an id outlived its message");
        sim.delete_everything(&["q"], &[]);
    });
}
