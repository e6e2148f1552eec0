//! What consumers hold across a failover, when the bodies are on disk.

use lebre_codec::TableBuilder;
use lebre_engine::Limits;
use lebre_simulator::requests::{self, Kind};
use lebre_simulator::sim::{Extras, Faults, Message, Publisher, Sim};

use crate::seeds::for_each_seed;

const HELD: u64 = 50;

#[test]
fn a_new_leader_serves_before_it_has_read_what_consumers_hold() {
    for_each_seed(6, |seed| {
        let mut sim = Sim::new(seed, Limits::default()).clustered(Faults::default());
        let [hoarder, worker] = [(); 2].map(|()| sim.connect());
        sim.declare(hoarder, "q", Kind::Durable, 0);
        sim.call_ok(hoarder, 1, requests::qos(HELD.try_into().unwrap(), false));
        sim.call_ok(hoarder, 1, requests::consume("q", "c", false));
        let mut publisher = Publisher::connect(&mut sim);
        let mut publish = |sim: &mut Sim, id| {
            publisher.send(
                sim,
                ("", "q"),
                Message { id, size: 100, persistent: true },
                Extras::default(),
            );
            sim.settle();
            assert_eq!(publisher.answers(sim).len(), 1, "message {id} is confirmed");
        };
        (0..HELD).for_each(|id| publish(&mut sim, id));
        assert_eq!(sim.take_deliveries(hoarder).len() as u64, HELD);
        sim.call_ok(worker, 1, requests::consume("q", "c", true));

        sim.journal.reads_are_stalled = true;
        sim.fail_over_shard(sim.key_of("q").unwrap().shard);
        sim.settle();
        // These wait for their messages to be read, and hold up nobody else.
        sim.sockets[hoarder].send(1, requests::ack(HELD - 2, true));
        sim.sockets[hoarder].send(1, requests::reject(HELD - 1, true));
        publish(&mut sim, HELD);
        assert_eq!(sim.delivered_ids(worker), [HELD]);
        let status = sim.status("q");
        assert_eq!([status.ready.count, status.unacked.count], [0, HELD]);

        sim.call_ok(worker, 1, requests::cancel("c"));
        sim.journal.reads_are_stalled = false;
        sim.settle();
        assert_eq!(sim.delivered_ids(hoarder), [HELD - 2]);
        assert_eq!(sim.status("q").unacked.count, 2);
    });
}

/// A dead letter needs its body, and nothing is journalled until that has been read.
#[test]
fn a_reject_that_waits_for_its_body_is_undone_by_a_failover_and_loses_nothing() {
    for_each_seed(3, |seed| {
        let limits = Limits { queue_memory_bytes: 256, ..Limits::default() };
        let mut sim = Sim::new(seed, limits).clustered(Faults::default());
        let client = sim.connect();
        let arguments = TableBuilder::default()
            .string("x-queue-discipline", "lifo")
            .string("x-dead-letter-exchange", "")
            .string("x-dead-letter-routing-key", "dead");
        sim.declare_with(client, "q", Kind::Durable, 0, arguments);
        sim.declare(client, "dead", Kind::Durable, 1);
        // The stack outgrows its memory, and so evicts the body of the first message, which is held.
        for id in 0..4 {
            sim.sockets[client].publish(1, Some("q"), Message { id, size: 1000, persistent: true });
            sim.settle();
            if id == 0 {
                sim.call(client, 1, requests::get("q", false));
            }
        }
        sim.journal.reads_are_stalled = true;
        sim.sockets[client].send(1, requests::reject(1, false));
        sim.settle();
        sim.fail_over_shard(sim.key_of("q").unwrap().shard);
        sim.journal.reads_are_stalled = false;
        sim.settle();

        assert_eq!(sim.drained_ids("dead"), [0_u64; 0]);
        let rejected = sim.drain("q").pop().unwrap();
        assert_eq!((rejected.message.id, rejected.redelivered), (0, true));
    });
}
