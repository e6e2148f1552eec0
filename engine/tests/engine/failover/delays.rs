//! Delayed messages that fall due while their shard changes hands.

use std::time::Duration;

use lebre_simulator::requests::{self, Kind};
use lebre_simulator::sim::{Extras, Faults, Message, Publisher};
use rand::Rng;

use super::cluster;
use crate::seeds::for_each_seed;

const DELAY: Duration = Duration::from_secs(100);

#[test]
fn a_delayed_message_comes_once_and_not_early() {
    for_each_seed(16, |seed| {
        let mut sim = cluster(seed, Faults::LATE);
        let client = sim.connect();
        let mut publisher = Publisher::connect(&mut sim);
        sim.declare(client, "q", Kind::Durable, 0);
        sim.call_ok(client, 1, requests::declare_delayed("delayed"));
        sim.call_ok(client, 1, requests::bind("q", "delayed"));
        let extras = Extras { delay_ms: DELAY.as_millis().try_into().ok(), ..Extras::default() };
        for id in 0..10 {
            let message = Message::random(id, sim.rng.random(), &mut sim.rng);
            publisher.send(&mut sim, ("delayed", ""), message, extras);
        }
        sim.settle();
        assert_eq!(publisher.answers(&mut sim).len(), 10);
        sim.wait(DELAY / 2);
        assert_eq!(sim.ready_count(client, "q"), 0);
        sim.now += DELAY;
        for _ in 0..8 {
            sim.fail_over();
            for _ in 0..sim.rng.random_range(0..30) {
                sim.step();
            }
        }
        sim.calm();
        let ids: Vec<_> = sim.drained_ids("q");
        assert_eq!(ids, (0..10).collect::<Vec<_>>());
        sim.assert_nothing_is_left();
    });
}
