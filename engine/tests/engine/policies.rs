//! Settings that change under waiting messages.

use std::time::Duration;

use lebre_codec::TableBuilder;
use lebre_engine::catalog::Change;
use lebre_simulator::requests::{self, Kind};
use lebre_simulator::sim::{Extras, Message, Sim};

use crate::seeds::for_each_seed;

const MINUTE: Duration = Duration::from_mins(1);

fn publish(sim: &mut Sim, id: u64, extras: Extras) {
    let client = sim.connect();
    sim.call_ok(client, 1, requests::CONFIRM_SELECT);
    Message { id, size: 9, persistent: true }.write_to(
        &mut sim.sockets[client].sent,
        1,
        ("", "q"),
        extras,
    );
    sim.wait(Duration::from_secs(1));
}

fn drained_ids(sim: &mut Sim) -> Vec<u64> {
    let client = sim.connect();
    sim.call_ok(client, 1, requests::consume("q", "c", true));
    sim.call_ok(client, 1, requests::cancel("c"));
    sim.delivered_ids(client)
}

fn with_queue(seed: u64) -> Sim {
    let mut sim = Sim::with_random_limits(seed);
    let client = sim.connect();
    sim.declare(client, "q", Kind::Durable, 0);
    sim
}

#[test]
fn a_message_keeps_the_ttl_that_it_came_under_across_crashes() {
    for_each_seed(12, |seed| {
        let mut sim = with_queue(seed);
        for (id, minutes) in (0..).zip([None, Some(5), Some(60), Some(5), None]) {
            let empty = TableBuilder::default;
            sim.set_policy(
                minutes.map_or(empty(), |minutes: i64| {
                    empty().integer("message-ttl", minutes * 60_000)
                }),
            );
            if seed % 3 == id % 3 {
                sim.crash();
            }
            publish(&mut sim, id, Extras::default());
        }
        sim.set_policy(TableBuilder::default().integer("message-ttl", 0));
        sim.crash();
        sim.wait(10 * MINUTE);
        assert_eq!(drained_ids(&mut sim), [0, 2, 4]);
        sim.delete_everything(&["q"], &[]);
    });
}

#[test]
fn a_queue_that_was_never_used_expires_a_whole_period_after_the_policy() {
    for_each_seed(4, |seed| {
        let mut sim = with_queue(seed);
        if seed % 2 == 0 {
            sim.crash();
        }
        sim.wait(10 * MINUTE);
        sim.set_policy(TableBuilder::default().integer("expires", 120_000));
        sim.wait(MINUTE);
        assert!(sim.has_queue("q"));
        sim.wait(2 * MINUTE);
        assert!(!sim.has_queue("q"));
    });
}

#[test]
fn an_id_is_not_held_against_a_message_after_deduplication_was_off() {
    for_each_seed(6, |seed| {
        let mut sim = with_queue(seed);
        let same = Extras { dedup_id: Some(7), ..Extras::default() };
        let on = || TableBuilder::default().bool("message-deduplication", true);
        sim.set_policy(on());
        publish(&mut sim, 0, same);
        publish(&mut sim, 1, same);
        sim.set_policy(TableBuilder::default());
        assert_eq!(drained_ids(&mut sim), [0]);
        sim.set_policy(on());
        publish(&mut sim, 2, same);
        assert_eq!(drained_ids(&mut sim), [2]);
    });
}

#[test]
fn a_paused_queue_takes_messages_and_delivers_none_even_after_a_crash() {
    for_each_seed(6, |seed| {
        let mut sim = with_queue(seed);
        sim.change(Change::SetPaused { queue: "q".into(), is_paused: true });
        publish(&mut sim, 0, Extras::default());
        sim.crash();
        let client = sim.connect();
        sim.call_ok(client, 1, requests::consume("q", "c", true));
        publish(&mut sim, 1, Extras::default());
        assert!(sim.take_deliveries(client).is_empty());
        sim.change(Change::SetPaused { queue: "q".into(), is_paused: false });
        let ids: Vec<_> = sim.delivered_ids(client);
        assert_eq!(ids, [0, 1]);
    });
}
