//! Consumers that must be alone: single active ones, and exclusive ones.

use std::collections::BTreeSet;

use lebre_codec::method::{BasicCancelOk, BasicConsume, BasicConsumeOk};
use lebre_codec::{Method, TableBuilder};
use lebre_simulator::requests::{self, Kind};
use lebre_simulator::sim::{Event, Faults, Message, Sim};
use rand::Rng;
use rand::seq::IndexedRandom;

use super::{OFTEN, cluster, is_time_to_act};
use crate::seeds::for_each_seed;

#[test]
fn the_single_active_consumer_stays_active_until_it_leaves() {
    for_each_seed(12, |seed| single_active(seed, OFTEN));
}

#[test]
fn an_exclusive_consumer_stays_and_stays_alone() {
    for_each_seed(12, |seed| exclusive(seed, Faults { has_late_nodes: false, ..OFTEN }));
}

fn publish(sim: &mut Sim, client: usize, last_id: &mut u64) {
    *last_id += 1;
    sim.sockets[client].publish(1, Some("q"), Message { id: *last_id, size: 10, persistent: true });
}

pub fn single_active(seed: u64, faults: Faults) {
    let mut sim = cluster(seed, faults);
    let admin = sim.connect_for_good();
    let kind = [Kind::Durable, Kind::Quorum].choose(&mut sim.rng);
    let arguments = TableBuilder::default().bool("x-single-active-consumer", true);
    sim.declare_with(admin, "q", *kind.unwrap(), 0, arguments);
    let mut clients = Vec::from([(); 4].map(|()| sim.connect()));
    for &client in &clients {
        sim.call_ok(client, 1, requests::qos(2, false));
        sim.call_ok(client, 1, requests::consume("q", "c", false));
    }
    let mut active = Some(clients[0]);
    let mut last_id = 0;
    let mut delivered = BTreeSet::new();
    for round in 0..3 {
        for step in 0.. {
            if step >= 400 {
                sim.settle();
            } else if is_time_to_act(&mut sim) {
                publish(&mut sim, admin, &mut last_id);
            }
            let mut has_heard = false;
            for &client in &clients {
                for delivery in sim.take_deliveries(client) {
                    assert_eq!(*active.get_or_insert(client), client, "a standby was served");
                    sim.sockets[client].send(1, requests::ack(delivery.tag, false));
                    delivered.insert(delivery.message.id);
                    has_heard = true;
                }
            }
            if step >= 400 && !has_heard {
                break;
            }
        }
        assert_eq!(delivered.len() as u64, last_id, "the consumers are left waiting");
        let gone = if round == 0 { sim.kill_a_node() } else { Vec::from_iter(active) };
        for &client in &gone {
            sim.sockets[client].hang_up();
        }
        clients.retain(|client| !gone.contains(client));
        active.take_if(|client| gone.contains(client));
        if clients.is_empty() {
            break;
        }
    }
    sim.assert_no_session_is_left();
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Standing {
    Out,
    Asking,
    In,
    Leaving,
}

pub fn exclusive(seed: u64, faults: Faults) {
    let mut sim = cluster(seed, faults);
    let admin = sim.connect();
    let mut last_id = 0;
    sim.declare(admin, "q", Kind::Durable, 0);
    let Method::BasicConsume(plain) = requests::consume("q", "c", true) else { unreachable!() };
    let consume = Method::BasicConsume(BasicConsume { exclusive: true, ..plain });
    let clients = [(); 3].map(|()| sim.connect());
    let mut standings = [Standing::Out; 3];
    for step in 0..=1_500 {
        if step == 1_500 {
            sim.settle();
        } else if is_time_to_act(&mut sim) {
            let index = sim.rng.random_range(0..clients.len());
            let client = clients[index];
            // A publish keeps the request batch that it is in from being done at once.
            publish(&mut sim, client, &mut last_id);
            match standings[index] {
                Standing::Out => {
                    sim.sockets[client].send(1, consume);
                    standings[index] = Standing::Asking;
                }
                Standing::In => {
                    sim.sockets[client].send(1, requests::cancel("c"));
                    standings[index] = Standing::Leaving;
                }
                _ => {}
            }
        }
        for (&client, standing) in clients.iter().zip(&mut standings) {
            for (_, event) in sim.sockets[client].take_events() {
                match event {
                    Event::Other(BasicConsumeOk::ID) => *standing = Standing::In,
                    Event::Other(BasicCancelOk::ID) => *standing = Standing::Out,
                    Event::ChannelClosed(403) => {
                        sim.sockets[client].send(1, requests::CLOSE_OK);
                        sim.sockets[client].send(1, requests::OPEN);
                        *standing = Standing::Out;
                    }
                    Event::Delivered(_) | Event::Other(_) => {}
                    other => panic!("an exclusive consumer was told {other:?}"),
                }
            }
        }
        let count = standings.iter().filter(|standing| **standing == Standing::In).count();
        assert!(count <= 1, "two consumers are exclusive");
    }
    assert!(
        standings.iter().all(|standing| matches!(standing, Standing::In | Standing::Out)),
        "{standings:?}"
    );
    sim.assert_no_session_is_left();
}

/// It holds a message twice, under two consumers, and the stale tag is acked first.
#[test]
fn a_stale_ack_costs_no_other_consumer_its_prefetch() {
    for_each_seed(6, |seed| {
        let mut sim = Sim::new(seed, lebre_engine::Limits::default()).clustered(Faults::default());
        let late = sim.connect_for_good();
        let other = sim.connect_elsewhere();
        let mut last_id = 0;
        sim.declare(other, "q", Kind::Durable, 0);
        publish(&mut sim, other, &mut last_id);
        sim.settle();
        assert!(matches!(sim.call(late, 1, requests::get("q", false)), Event::Got { .. }));
        sim.fail_over_without_first_node(0, |sim| {
            assert!(matches!(sim.call(other, 1, requests::get("q", false)), Event::Got { .. }));
        });
        sim.call_ok(late, 1, requests::qos(1, false));
        sim.call_ok(late, 1, requests::consume("q", "c", false));
        sim.call_ok(other, 1, requests::RECOVER);
        assert_eq!(sim.take_deliveries(late).len(), 1);
        for tag in [1, 2] {
            sim.sockets[late].send(1, requests::ack(tag, false));
        }
        publish(&mut sim, other, &mut last_id);
        sim.settle();
        assert_eq!(sim.take_deliveries(late).len(), 1, "the consumer is left waiting");
    });
}
