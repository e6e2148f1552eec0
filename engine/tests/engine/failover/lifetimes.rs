//! Queues that go when they are not used.

use std::time::Duration;

use lebre_codec::TableBuilder;
use lebre_engine::Limits;
use lebre_engine::data::State;
use lebre_simulator::requests::{self, Kind};
use lebre_simulator::sim::{Event, Extras, Faults, Message, Publisher, Sim};
use rand::Rng;

use super::cluster;
use crate::seeds::for_each_seed;

const EXPIRES: Duration = Duration::from_secs(100);

#[test]
fn a_queue_outlives_all_but_its_last_consumer() {
    let faults = Faults { steps_per_failover: 50, ..Faults::LATE };
    for_each_seed(20, |seed| last_consumer(seed, faults));
}

#[test]
fn a_queue_that_one_leader_closed_confirms_nothing_under_the_next() {
    for_each_seed(16, |seed| closure(seed, Faults::default()));
}

fn declare(sim: &mut Sim, client: usize, expires: bool) {
    if expires {
        let millis = EXPIRES.as_millis().try_into().unwrap();
        let arguments = TableBuilder::default().integer("x-expires", millis);
        sim.declare_with(client, "q", Kind::Durable, 0, arguments);
    } else {
        sim.declare(client, "q", Kind::AutoDelete, 0);
    }
}

pub fn last_consumer(seed: u64, faults: Faults) {
    let mut sim = cluster(seed, faults);
    let expires = seed.is_multiple_of(2);
    let clients = [(); 4].map(|()| sim.connect());
    declare(&mut sim, clients[0], expires);
    for client in clients {
        sim.call_ok(client, 1, requests::consume("q", "c", false));
    }
    for client in clients {
        sim.wait(2 * EXPIRES);
        assert!(sim.has_queue("q"), "a queue with a consumer is gone");
        // That a queue is deserted is not journalled while a late node may yet have a consumer.
        sim.cluster.faults.has_late_nodes &= client != clients[3];
        sim.fail_over();
        let request = if sim.rng.random() { requests::cancel("c") } else { requests::CLOSE };
        sim.call_ok(client, 1, request);
        assert_eq!(sim.sockets[client].take_events(), []);
    }
    sim.calm();
    sim.wait(2 * EXPIRES);
    assert!(!sim.has_queue("q"), "a queue without consumers is left");
    sim.assert_nothing_is_left();
    sim.assert_no_session_is_left();
}

#[test]
fn a_consumer_on_an_unreachable_node_keeps_its_queue() {
    for_each_seed(4, |seed| {
        let mut sim = Sim::new(seed, Limits::default()).clustered(Faults::default());
        let [other, deleter] = [(); 2].map(|()| sim.connect_elsewhere());
        let late = sim.connect_for_good();
        declare(&mut sim, other, seed.is_multiple_of(2));
        for client in [late, other] {
            sim.call_ok(client, 1, requests::consume("q", "c", false));
        }
        sim.fail_over_without_first_node(0, |sim| {
            sim.call_ok(other, 1, requests::cancel("c"));
            sim.wait(2 * EXPIRES);
            let answer = sim.call(deleter, 1, requests::delete_if("q", true, false));
            assert_eq!(answer, Event::ChannelClosed(406));
        });
        let answer = sim.call(other, 1, requests::inspect("q"));
        assert_eq!(answer, Event::Declared { messages: 0, consumers: 1 });
    });
}

/// The catalog stands still, so the queue is closed and not yet gone.
pub fn closure(seed: u64, faults: Faults) {
    let mut sim = cluster(seed, faults);
    let client = sim.connect();
    let mut publisher = Publisher::connect(&mut sim);
    sim.declare(client, "q", Kind::Durable, 0);
    sim.catalog_is_stalled = true;
    sim.sockets[client].send(1, requests::delete("q"));
    sim.settle();
    assert!(sim.journal.image().states().any(|(_, state)| state == State::Closed));
    for id in 0..3 {
        let message = Message { id, size: 10, persistent: true };
        publisher.send(&mut sim, ("", "q"), message, Extras::default());
        for _ in 0..sim.rng.random_range(0..40) {
            sim.step();
        }
        sim.fail_over();
    }
    sim.settle();
    assert_eq!(publisher.answers(&mut sim), [], "a closed queue confirmed");
    assert_eq!(sim.sockets[client].take_events(), [], "the queue is still in the catalog");
    sim.catalog_is_stalled = false;
    sim.settle();
    assert_eq!(sim.sockets[client].take_events(), [(1, Event::Removed(0))]);
    assert_eq!(publisher.answers(&mut sim).len(), 3);
    sim.assert_nothing_is_left();
}
