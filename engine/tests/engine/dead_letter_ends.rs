//! Dead letters whose source or target is full, missing, or goes while they are on their way.

use std::ops::Range;
use std::time::Duration;

use lebre_codec::method::ExchangeDeclare;
use lebre_codec::{Method, TableBuilder};
use lebre_simulator::requests::{self, Kind};
use lebre_simulator::sim::{Event, Extras, Message, Publisher, Sim};
use rand::Rng;

use crate::seeds::for_each_seed;

const LETTERS: u64 = 30;
const CASES: u64 = 15;
/// Several resends.
const A_WHILE: Duration = Duration::from_secs(10);

/// Declares a queue that dead-letters all that it gets to `target`.
fn declare_source(sim: &mut Sim, client: usize, name: &str, kind: Kind, more: TableBuilder) {
    let arguments = more
        .integer("x-max-length", 0)
        .string("x-dead-letter-exchange", "")
        .string("x-dead-letter-routing-key", "target");
    let shard = sim.rng.random_range(0..2);
    sim.declare_with(client, name, kind, shard, arguments);
}

fn ids_in(range: Range<u64>) -> Vec<u64> {
    range.collect()
}

fn at_least_once() -> TableBuilder {
    TableBuilder::default().string("x-dead-letter-strategy", "at-least-once")
}

fn declare_small_target(sim: &mut Sim, client: usize) {
    let arguments =
        TableBuilder::default().integer("x-max-length", 7).string("x-overflow", "reject-publish");
    sim.declare_with(client, "target", Kind::Durable, 0, arguments);
}

fn publish(sim: &mut Sim, queue: &str, ids: Range<u64>) {
    let mut publisher = Publisher::connect(sim);
    for id in ids {
        let message = Message::random(id, true, &mut sim.rng);
        publisher.send(sim, ("", queue), message, Extras::default());
    }
    sim.settle();
    assert!(publisher.answers(sim).iter().all(|(_, is_accepted)| *is_accepted));
    publisher.assert_is_answered();
}

/// Takes a few steps, and may then cut the power.
fn stumble(sim: &mut Sim) {
    for _ in 0..sim.rng.random_range(0..60) {
        sim.advance();
    }
    if sim.rng.random_ratio(1, 3) {
        sim.crash();
    }
}

/// All that comes to the target while it has a consumer.
fn collect(sim: &mut Sim) -> Vec<u64> {
    let client = sim.connect();
    sim.call_ok(client, 1, requests::consume("target", "c", true));
    sim.settle();
    sim.release_stragglers();
    sim.delivered_ids(client)
}

#[test]
fn at_least_once_waits_for_a_missing_and_then_full_target() {
    for_each_seed(CASES, |seed| {
        let mut sim = Sim::with_random_limits(seed);
        let client = sim.connect();
        declare_source(&mut sim, client, "source", Kind::Durable, at_least_once());
        publish(&mut sim, "source", 0..LETTERS);
        stumble(&mut sim);
        let client = sim.connect();
        declare_small_target(&mut sim, client);
        stumble(&mut sim);
        let client = sim.connect();
        sim.wait(A_WHILE);
        assert_eq!(sim.ready_count(client, "target"), 7);
        assert_eq!(collect(&mut sim), ids_in(0..LETTERS));
        sim.delete_everything(&["source", "target"], &[]);
    });
}

#[test]
fn at_least_once_outlasts_the_deletion_of_its_target() {
    for_each_seed(CASES, |seed| {
        let mut sim = Sim::with_random_limits(seed);
        let client = sim.connect();
        declare_small_target(&mut sim, client);
        declare_source(&mut sim, client, "source", Kind::Durable, at_least_once());
        publish(&mut sim, "source", 0..LETTERS);
        assert_eq!(sim.call(client, 1, requests::delete("target")), Event::Removed(7));
        sim.wait(A_WHILE);
        stumble(&mut sim);
        let client = sim.connect();
        sim.declare(client, "target", Kind::Durable, 1);
        // What the old target had may come again, if a crash took the note of that.
        let ids = collect(&mut sim);
        assert_eq!(ids, ids_in(ids.first().map_or(7, |first| 7.min(*first))..LETTERS));
        sim.delete_everything(&["source", "target"], &[]);
    });
}

#[test]
fn a_deleted_target_does_not_hold_up_its_namesake() {
    for_each_seed(CASES, |seed| {
        let mut sim = Sim::with_random_limits(seed);
        let client = sim.connect();
        sim.declare(client, "target", Kind::Durable, 0);
        declare_source(&mut sim, client, "source", Kind::Durable, TableBuilder::default());
        sim.forwards_are_stalled = true;
        publish(&mut sim, "source", 0..LETTERS);
        sim.forwards_are_stalled = false;
        sim.sockets[client].send(1, requests::delete("target"));
        stumble(&mut sim);
        let client = sim.connect();
        assert!(matches!(sim.call(client, 1, requests::delete("target")), Event::Removed(_)));
        sim.declare(client, "target", Kind::Durable, 1);
        publish(&mut sim, "source", LETTERS..2 * LETTERS);
        assert_eq!(collect(&mut sim), ids_in(LETTERS..2 * LETTERS));
        sim.delete_everything(&["source", "target"], &[]);
    });
}

#[test]
fn a_source_goes_only_when_its_letters_have_arrived() {
    const EXPIRES: Duration = Duration::from_mins(5);
    for_each_seed(CASES, |seed| {
        let mut sim = Sim::with_random_limits(seed);
        let client = sim.connect();
        sim.declare(client, "target", Kind::Durable, 0);
        for (round, name) in (0..).zip(["deleted", "expired", "auto-deleted"]) {
            let client = sim.connect();
            let mut more = if sim.rng.random() { at_least_once() } else { TableBuilder::default() };
            if name == "expired" {
                more = more.integer("x-expires", EXPIRES.as_millis().try_into().unwrap());
            }
            let kind = if name == "auto-deleted" { Kind::AutoDelete } else { Kind::Durable };
            declare_source(&mut sim, client, name, kind, more);
            sim.forwards_are_stalled = true;
            publish(&mut sim, name, round * LETTERS..(round + 1) * LETTERS);
            match name {
                "deleted" => sim.sockets[client].send(1, requests::delete(name)),
                "expired" => sim.wait(EXPIRES),
                _ => {
                    sim.call_ok(client, 1, requests::consume(name, "c", false));
                    sim.sockets[client].hang_up();
                }
            }
            sim.settle();
            assert!(sim.has_queue(name), "it went with its letters");
            sim.forwards_are_stalled = false;
            stumble(&mut sim);
            let has_crashed = sim.sockets.is_empty();
            sim.wait(A_WHILE * 6);
            assert!(has_crashed || !sim.has_queue(name), "it never went");
        }
        assert_eq!(collect(&mut sim), ids_in(0..3 * LETTERS));
        sim.delete_everything(&["deleted", "expired", "auto-deleted", "target"], &[]);
    });
}

#[test]
fn a_target_that_stays_full_does_not_keep_its_source_from_going() {
    for_each_seed(CASES / 3, |seed| {
        let mut sim = Sim::with_random_limits(seed);
        let client = sim.connect();
        declare_small_target(&mut sim, client);
        declare_source(&mut sim, client, "source", Kind::Durable, at_least_once());
        publish(&mut sim, "source", 0..LETTERS);
        assert_eq!(sim.call(client, 1, requests::delete("source")), Event::Removed(0));
        assert_eq!(collect(&mut sim), ids_in(0..7));
        sim.delete_everything(&["target"], &[]);
    });
}

#[test]
fn a_random_exchange_gives_each_letter_to_one_target() {
    for_each_seed(2 * CASES, |seed| {
        let mut sim = Sim::with_random_limits(seed);
        let client = sim.connect();
        let kind = &b"x-local-random"[..];
        let declare = ExchangeDeclare { exchange: b"e", kind, durable: true, ..Default::default() };
        sim.call_ok(client, 1, Method::ExchangeDeclare(declare));
        for (shard, target) in (0..).zip(["left", "right"]) {
            sim.declare(client, target, Kind::Durable, shard);
            sim.call_ok(client, 1, requests::bind(target, "e"));
        }
        let arguments = TableBuilder::default()
            .integer("x-max-length", 0)
            .string("x-dead-letter-exchange", "e");
        sim.declare_with(client, "source", Kind::Durable, 2, arguments);
        sim.forwards_are_stalled = true;
        publish(&mut sim, "source", 0..LETTERS);
        sim.forwards_are_stalled = false;
        stumble(&mut sim);
        sim.settle();
        let letters = [sim.drain("left"), sim.drain("right")].concat();
        let mut ids: Vec<_> = letters.iter().map(|letter| letter.message.id).collect();
        ids.sort_unstable();
        assert_eq!(ids, ids_in(0..LETTERS));
    });
}

#[test]
fn what_a_quorum_queue_kept_stays_kept_in_a_classic_target() {
    for_each_seed(CASES, |seed| {
        let mut sim = Sim::with_random_limits(seed);
        let client = sim.connect();
        sim.declare(client, "target", Kind::Durable, 0);
        declare_source(&mut sim, client, "source", Kind::Quorum, TableBuilder::default());
        for id in 0..LETTERS {
            sim.sockets[client].publish(
                1,
                Some("source"),
                Message { id, size: 9, persistent: false },
            );
        }
        sim.settle();
        sim.crash();
        assert_eq!(collect(&mut sim), ids_in(0..LETTERS));
    });
}
