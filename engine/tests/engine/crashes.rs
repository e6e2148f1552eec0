//! Power cuts at random moments.

use std::panic::{AssertUnwindSafe, catch_unwind};

use lebre_codec::TableBuilder;
use lebre_engine::Limits;

use lebre_simulator::requests::{self, Kind};
use lebre_simulator::sim::{Event, Extras, Message, Publisher, Sim};
use rand::Rng;

use crate::seeds::for_each_seed;
use crate::traffic::Traffic;

/// The ledger also checks order, flags, transactions, and that nothing transient returns.
#[test]
fn nothing_confirmed_is_lost() {
    for_each_seed(50, |seed| {
        let mut traffic = Traffic::new(Sim::with_random_limits(seed));
        for _ in 0..traffic.sim.rng.random_range(1..5) {
            let steps = traffic.sim.rng.random_range(0..2_500);
            traffic.run(steps);
            traffic.crash();
        }
        if traffic.sim.rng.random() {
            traffic.run(1_000);
            traffic.wind_down();
        }
        assert_eq!(traffic.losses(), [""; 0]);
    });
}

#[test]
fn a_journal_that_completes_before_its_sync_is_caught() {
    let loses = |seed| {
        let mut traffic = Traffic::new(Sim::with_random_limits(seed));
        traffic.sim.journal.lies = true;
        traffic.run(2_000);
        traffic.crash();
        // The lie can also show first as an unflagged repeat or an undone commit, which panic.
        let losses = catch_unwind(AssertUnwindSafe(|| traffic.losses()));
        losses.is_ok_and(|losses| !losses.is_empty())
    };
    assert!((0..20).any(loses), "the ledger noticed no loss");
}

fn fill(sim: &mut Sim, client: usize, queue: &str, count: u64) {
    for id in 0..count {
        sim.sockets[client].publish(1, Some(queue), Message { id, size: 10, persistent: true });
    }
    sim.settle();
}

#[test]
fn repeats_are_flagged_and_the_deep_backlog_is_not() {
    const BACKLOG: u64 = 600;
    const PREFETCH: u16 = 10;
    /// The least that the delivery watermark looks ahead, and what may be on its way to the client.
    const MAX_NEEDLESS_FLAGS: u64 = 64 + PREFETCH as u64;
    for_each_seed(40, |seed| {
        let mut sim = Sim::with_random_limits(seed);
        let client = sim.connect();
        sim.declare(client, "q", Kind::Durable, 0);
        fill(&mut sim, client, "q", BACKLOG);
        sim.call_ok(client, 1, requests::qos(PREFETCH, false));
        sim.sockets[client].send(1, requests::consume("q", "c", false));
        let mut seen = 0;
        let wanted = sim.rng.random_range(1..300);
        // Without a journal, delivery can go on up to the delivery watermark and no further.
        let stall_at = sim.rng.random_range(1..300);
        while seen < wanted && sim.step() {
            sim.journal.is_stalled = seen >= stall_at;
            for delivery in sim.take_deliveries(client) {
                sim.sockets[client].send(1, requests::ack(delivery.tag, false));
                seen += 1;
            }
        }
        assert!(seen >= wanted.min(stall_at), "the consumer is left waiting");
        sim.crash();
        let left = sim.drain("q");
        let first = left[0].message.id;
        assert!(first <= seen, "a message that was never acked is gone");
        assert!(left.iter().map(|delivery| delivery.message.id).eq(first..BACKLOG));
        for delivery in left {
            let id = delivery.message.id;
            let is_flagged = delivery.redelivered;
            assert!(is_flagged || id >= seen, "{id} is an unflagged repeat");
            assert!(!is_flagged || id < seen + MAX_NEEDLESS_FLAGS, "{id} of {seen} is flagged");
        }
    });
}

#[test]
fn only_a_plain_classic_queue_delivers_before_the_sync_and_none_confirms() {
    let deduplicating = TableBuilder::default().bool("x-message-deduplication", true);
    let cases = [
        (Kind::Durable, TableBuilder::default(), true),
        (Kind::Durable, deduplicating, false),
        (Kind::Quorum, TableBuilder::default(), false),
    ];
    let mut survivors = 0;
    for (seed, (kind, arguments, is_early)) in (0..60).zip(cases.iter().cycle()) {
        let mut sim = Sim::new(seed, Limits::default());
        let consumer = sim.connect();
        sim.declare_with(consumer, "q", *kind, 0, arguments.clone());
        sim.call_ok(consumer, 1, requests::consume("q", "c", false));
        let mut publisher = Publisher::connect(&mut sim);
        sim.settle();
        sim.journal.is_stalled = true;
        for id in 0..3 {
            let message = Message { id, size: 10, persistent: true };
            publisher.send(&mut sim, ("", "q"), message, Extras::default());
            sim.run();
        }
        assert_eq!(sim.delivered_ids(consumer).len(), if *is_early { 3 } else { 0 });
        assert_eq!(publisher.answers(&mut sim), []);

        sim.journal.catch_up(&mut sim.rng);
        sim.crash();
        if *is_early {
            let left = sim.drain("q");
            assert!(left.iter().all(|delivery| delivery.redelivered), "an unflagged repeat");
            survivors += left.len();
        }
    }
    assert!(survivors > 0);
}

#[test]
fn a_transaction_never_acks_without_publishing() {
    for_each_seed(150, |seed| {
        let mut sim = Sim::with_random_limits(seed);
        let client = sim.connect();
        sim.declare(client, "from", Kind::Durable, 0);
        sim.declare(client, "to", Kind::Durable, u16::from(seed % 4 != 0));
        fill(&mut sim, client, "from", 1);
        sim.call_ok(client, 1, requests::TX_SELECT);
        assert!(matches!(sim.call(client, 1, requests::get("from", false)), Event::Got { .. }));
        sim.sockets[client].send(1, requests::ack(1, false));
        sim.sockets[client].publish(1, Some("to"), Message { id: 1, size: 10, persistent: true });
        sim.sockets[client].send(1, requests::COMMIT);
        for _ in 0..sim.rng.random_range(0..30) {
            sim.step();
        }
        let is_committed = !sim.sockets[client].events.is_empty();
        sim.crash();
        let counts = (sim.drain("from").len(), sim.drain("to").len());
        assert_ne!(counts, (0, 0), "the ack took effect without the publish");
        assert!(!is_committed || counts == (0, 1), "a commit was undone: {counts:?}");
    });
}
