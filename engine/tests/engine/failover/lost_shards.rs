//! A queue that is not mirrored goes with its node, while clients of other nodes are using it.

use std::collections::BTreeSet;

use lebre_codec::TableBuilder;
use lebre_simulator::requests::{self, Kind};
use lebre_simulator::sim::{Event, Extras, Faults, Message, Publisher};
use rand::Rng;

use super::{cluster, is_time_to_act};
use crate::seeds::for_each_seed;

#[test]
fn nobody_is_left_waiting_for_a_dead_nodes_queue() {
    for_each_seed(16, |seed| {
        let mut sim = cluster(seed, Faults::PUNCTUAL);
        let owner = sim.connect_elsewhere();
        sim.declare(owner, "local", Kind::Transient, 0);
        let feeds = TableBuilder::default()
            .integer("x-message-ttl", 0)
            .string("x-dead-letter-exchange", "")
            .string("x-dead-letter-routing-key", "local");
        sim.declare_with(owner, "feeder", Kind::Durable, 0, feeds);
        sim.declare(owner, "mirrored", Kind::Durable, 1);
        let [client, consumer, getter] = [(); 3].map(|()| sim.connect_for_good());
        let mut publisher = Publisher::on(&mut sim, client);
        sim.call_ok(consumer, 1, requests::qos(3, true));
        sim.call_ok(consumer, 1, requests::consume("local", "c", false));
        let mut kept = BTreeSet::new();
        let mut id = 0;
        let mut is_getting = false;
        let mut is_dead = false;
        let mut is_refused = false;
        for step in 0.. {
            if step > 300 && !is_dead {
                is_dead = sim.kill_a_node().contains(&owner);
            }
            if step >= 700 && is_dead {
                sim.settle();
            } else if is_time_to_act(&mut sim) {
                id += 1;
                let queue = ["local", "local", "feeder", "mirrored"][sim.rng.random_range(0..4)];
                let message = Message::random(id, true, &mut sim.rng);
                publisher.send(&mut sim, ("", queue), message, Extras::default());
                kept.extend((queue == "mirrored").then_some(id));
                if !is_refused && !std::mem::replace(&mut is_getting, true) {
                    sim.sockets[getter].send(1, requests::get("local", true));
                }
            }
            for (_, event) in sim.sockets[getter].take_events() {
                assert!(std::mem::take(&mut is_getting), "{event:?} came unasked");
                is_refused = event == Event::ChannelClosed(404);
            }
            for delivery in sim.take_deliveries(consumer) {
                sim.sockets[consumer].send(1, requests::ack(delivery.tag, false));
            }
            if step >= 700 && is_dead {
                break;
            }
        }
        sim.calm();
        assert!(!is_getting, "a request was never answered");
        assert_eq!(sim.sockets[consumer].take_events(), [(1, Event::Cancelled("c".into()))]);
        for (message, is_confirmed) in publisher.answers(&mut sim) {
            assert!(is_confirmed || !kept.contains(&message.id), "{message:?} was refused");
        }
        publisher.assert_is_answered();
        assert!(!sim.has_queue("local"));

        // The whole of its global prefetch is free again.
        sim.call_ok(consumer, 1, requests::consume("mirrored", "m", false));
        let limit = usize::try_from(sim.limits.unacked_messages).unwrap().min(3);
        assert_eq!(sim.take_deliveries(consumer).len(), kept.len().min(limit));
        sim.call_ok(consumer, 1, requests::CLOSE);
        assert!(sim.drain("mirrored").iter().map(|delivery| delivery.message.id).eq(kept));
        sim.assert_nothing_is_left();
        sim.assert_no_session_is_left();
    });
}
