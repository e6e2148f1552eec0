//! Publishers, a queue that refuses and deduplicates, and a client that purges and deletes it.

use std::collections::{BTreeMap, BTreeSet};

use lebre_codec::TableBuilder;
use lebre_simulator::requests::{self, Kind};
use lebre_simulator::sim::{Event, Extras, Faults, Message, Publisher, Sim};
use rand::Rng;
use rand::seq::IndexedMutRandom;

use super::{OFTEN, cluster, is_time_to_act};
use crate::seeds::for_each_seed;

#[test]
fn what_is_confirmed_is_stored_once_and_what_is_refused_is_not() {
    for_each_seed(12, |seed| refuse(seed, OFTEN));
}

#[test]
fn purges_and_a_delete_count_each_message_once() {
    for_each_seed(12, |seed| purge(seed, OFTEN));
}

/// Returns each publisher's answers. With `twins`, that many messages share a deduplication id.
fn publish(
    sim: &mut Sim,
    twins: u64,
    mut meanwhile: impl FnMut(&mut Sim),
) -> [Vec<(Message, bool)>; 3] {
    let mut publishers = [(); 3].map(|()| Publisher::connect(sim));
    let mut id = 0;
    for _ in 0..800 {
        if is_time_to_act(sim) {
            id += 1;
            let message = Message::random(id, sim.rng.random(), &mut sim.rng);
            let extras = Extras { dedup_id: Some(id / twins), ..Extras::default() };
            publishers.choose_mut(&mut sim.rng).unwrap().send(sim, ("", "q"), message, extras);
            meanwhile(sim);
        }
    }
    sim.settle();
    publishers.map(|mut publisher| {
        let answers = publisher.answers(sim);
        publisher.assert_is_answered();
        answers
    })
}

pub fn refuse(seed: u64, faults: Faults) {
    let mut sim = cluster(seed, faults);
    let client = sim.connect();
    let twins = 1 + seed % 2;
    let arguments = TableBuilder::default()
        .string("x-overflow", "reject-publish")
        .integer("x-max-length-bytes", sim.rng.random_range(500..3_000))
        .bool("x-message-deduplication", twins > 1);
    sim.declare_with(client, "q", Kind::Durable, 0, arguments);
    let answers = publish(&mut sim, twins, |_| ());
    sim.calm();
    let mut places = BTreeMap::new();
    for (place, delivery) in sim.drain("q").iter().enumerate() {
        assert_eq!(places.insert(delivery.message.id, place), None, "a message is stored twice");
    }
    let ids: BTreeSet<_> = places.keys().map(|id| id / twins).collect();
    assert_eq!(ids.len(), places.len(), "a duplicate is stored");
    for answers in answers {
        assert!(answers.iter().filter_map(|(message, _)| places.get(&message.id)).is_sorted());
        for (Message { id, .. }, is_confirmed) in answers {
            assert!(!is_confirmed || ids.contains(&(id / twins)), "{id} is confirmed and lost");
            assert!(is_confirmed || !places.contains_key(&id), "{id} is refused and stored");
        }
    }
    sim.assert_no_session_is_left();
}

pub fn purge(seed: u64, faults: Faults) {
    let mut sim = cluster(seed, faults);
    let client = sim.connect();
    let mut calls = 1;
    sim.declare(client, "q", Kind::Quorum, 0);
    let answers = publish(&mut sim, 1, |sim| {
        if sim.rng.random_ratio(1, 6) {
            sim.sockets[client].send(1, requests::purge("q"));
            calls += 1;
        }
    });
    sim.cluster.faults.steps_per_failover = 25;
    sim.sockets[client].send(1, requests::delete("q"));
    sim.settle();
    let count = |(_, event)| match event {
        Event::Removed(count) => count,
        other => panic!("{other:?}"),
    };
    let counts: Vec<_> = sim.sockets[client].take_events().into_iter().map(count).collect();
    assert_eq!(counts.len(), calls, "a request was never answered");
    let confirmed = answers.iter().flatten().filter(|(_, is_confirmed)| *is_confirmed).count();
    assert_eq!(counts.iter().sum::<usize>(), confirmed, "the counts do not add up");
    assert!(!sim.has_queue("q"));
    sim.assert_nothing_is_left();
    sim.assert_no_session_is_left();
}
