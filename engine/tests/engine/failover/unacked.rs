//! A failover takes no longer for all that consumers hold.

use lebre_simulator::requests::{self, Kind};
use lebre_simulator::sim::{Extras, Faults, Message, Publisher, Sim};

use crate::seeds::for_each_seed;

const HELD: u64 = 50;

#[test]
fn a_new_leader_serves_before_it_has_read_what_consumers_hold() {
    for_each_seed(6, |seed| {
        let mut sim = Sim::new(seed, lebre_engine::Limits::default()).clustered(Faults::default());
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
        let ids = |sim: &mut Sim, client| -> Vec<_> {
            sim.take_deliveries(client).iter().map(|delivery| delivery.message.id).collect()
        };
        assert_eq!(ids(&mut sim, worker), [HELD]);
        let status = sim.status("q");
        assert_eq!([status.ready.count, status.unacked.count], [0, HELD]);

        sim.call_ok(worker, 1, requests::cancel("c"));
        sim.journal.reads_are_stalled = false;
        sim.settle();
        assert_eq!(ids(&mut sim, hoarder), [HELD - 2]);
        assert_eq!(sim.status("q").unacked.count, 2);
    });
}
