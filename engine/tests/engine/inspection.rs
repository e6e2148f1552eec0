//! Browsing and claiming any part of a queue, wherever its chunks are, against a list.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;

use lebre_codec::{Properties, TableBuilder};
use lebre_engine::rpc::{Answer, BrowsedRun, Outcome, QueueRequest, Settlement, Span};
use lebre_simulator::requests::{self, Kind};
use lebre_simulator::sim::{CLAIMANT, Extras, Message, Sim};
use rand::Rng;
use rand::seq::IndexedRandom;

use crate::seeds::for_each_seed;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
struct Seen {
    id: u64,
    is_held: bool,
    redelivered: bool,
}

/// By place in the queue.
fn flatten(runs: &[BrowsedRun]) -> impl Iterator<Item = (u64, Seen)> {
    runs.iter().flat_map(|run| {
        run.range().zip(run.messages.messages()).map(|(seq, message)| {
            let id = Message::id_in(&Properties::parse(message.properties).unwrap());
            (seq, Seen { id, is_held: run.is_held, redelivered: run.redelivered })
        })
    })
}

fn browse(sim: &mut Sim, range: Range<u64>) -> Vec<(u64, Seen)> {
    let mut span = Span { range, is_aligned: false };
    let mut seen = Vec::new();
    while !span.range.is_empty() {
        let Some(Answer::Page(page)) = sim.operate("q", QueueRequest::Browse(span.clone())) else {
            panic!()
        };
        assert!(page.rest.range.is_empty() || page.rest.range.start > span.range.start);
        seen.extend(flatten(&page.runs));
        span = page.rest;
    }
    seen
}

fn lanes(sim: &mut Sim) -> Vec<Range<u64>> {
    let Some(Answer::Extent(lanes, _)) = sim.operate("q", QueueRequest::Extent) else { panic!() };
    lanes
}

fn random_part(sim: &mut Sim) -> Range<u64> {
    let lane = lanes(sim).choose(&mut sim.rng).unwrap().clone();
    let start = sim.rng.random_range(lane.clone());
    start..sim.rng.random_range(start + 1..=lane.end)
}

/// Browses the whole queue, and checks a part of it against the whole.
fn browse_all(sim: &mut Sim) -> BTreeMap<u64, Seen> {
    let all: Vec<_> = lanes(sim).into_iter().flat_map(|lane| browse(sim, lane)).collect();
    let by_place: BTreeMap<_, _> = all.iter().copied().collect();
    assert_eq!(by_place.len(), all.len(), "a message was shown twice");
    let part = random_part(sim);
    let expected: Vec<_> = by_place.range(part.clone()).map(|(seq, seen)| (*seq, *seen)).collect();
    assert_eq!(browse(sim, part), expected);
    by_place
}

/// Claims some of a random part, and returns the ids of those that it does not put back.
fn claim(sim: &mut Sim, before: &BTreeMap<u64, Seen>) -> Vec<u64> {
    let mut range = random_part(sim);
    let wanted = sim.rng.random_range(1..20);
    let ready = before.range(range.clone()).filter(|(_, seen)| !seen.is_held);
    let expected: Vec<_> = ready.map(|(seq, seen)| (*seq, seen.id)).take(wanted).collect();
    let mut claimed = Vec::new();
    while !range.is_empty() && claimed.len() < wanted {
        let max_count = (wanted - claimed.len()) as u64;
        let request = QueueRequest::Claim { channel: CLAIMANT, range, max_count };
        let Some(Answer::Page(page)) = sim.operate("q", request) else { panic!() };
        claimed.extend(flatten(&page.runs).map(|(seq, seen)| (seq, seen.id)));
        range = page.rest.range;
    }
    assert_eq!(claimed, expected);
    claimed.retain(|&(seq, _)| {
        let outcome = if sim.rng.random() { Outcome::Ack } else { Outcome::Restore };
        let settlement =
            Settlement { channel: CLAIMANT, consumer: None, messages: seq..seq + 1, outcome };
        sim.operate("q", QueueRequest::Settle(settlement));
        outcome == Outcome::Ack
    });
    claimed.into_iter().map(|(_, id)| id).collect()
}

#[test]
fn any_part_of_a_queue_can_be_browsed_and_claimed() {
    for_each_seed(24, |seed| {
        let mut sim = Sim::with_random_limits(seed);
        let client = sim.connect();
        let mut model = BTreeMap::new();
        let mut tags = BTreeMap::new();
        sim.declare_with(
            client,
            "q",
            Kind::Durable,
            0,
            TableBuilder::default().integer("x-max-priority", 1),
        );
        for round in 0..6 {
            for id in round * 100..round * 100 + sim.rng.random_range(1..40) {
                let message = Message::random(id, sim.rng.random_ratio(3, 4), &mut sim.rng);
                let extras =
                    Extras { priority: Some(sim.rng.random_range(0..2)), ..Extras::default() };
                message.write_to(&mut sim.sockets[client].sent, 1, ("", "q"), extras);
                model.insert(id, Seen { id, is_held: false, redelivered: false });
            }
            sim.settle();
            let discipline = *["fifo", "lifo", "random"].choose(&mut sim.rng).unwrap();
            sim.set_policy(TableBuilder::default().string("queue-discipline", discipline));
            sim.call_ok(client, 1, requests::qos(2, false));
            sim.call_ok(client, 1, requests::consume("q", "c", false));
            sim.call_ok(client, 1, requests::cancel("c"));
            for delivery in sim.take_deliveries(client) {
                model.get_mut(&delivery.message.id).unwrap().is_held = true;
                tags.insert(delivery.message.id, delivery.tag);
            }
            for (id, tag) in tags.extract_if(.., |_, _| sim.rng.random()).collect::<Vec<_>>() {
                sim.sockets[client].send(1, requests::nack(tag, false, true));
                model.insert(id, Seen { id, is_held: false, redelivered: true });
            }
            sim.settle();

            let shown = browse_all(&mut sim);
            assert_eq!(
                shown.values().map(|seen| (seen.id, *seen)).collect::<BTreeMap<_, _>>(),
                model
            );
            let status = sim.status("q");
            assert_eq!(
                [status.unacked.count, status.ready.count],
                [tags.len(), model.len() - tags.len()].map(|count| count as u64)
            );
            for id in claim(&mut sim, &shown) {
                model.remove(&id);
            }
        }
        let left =
            sim.drain("q").into_iter().map(|delivery| (delivery.message.id, delivery.redelivered));
        let ready =
            model.values().filter(|seen| !seen.is_held).map(|seen| (seen.id, seen.redelivered));
        assert_eq!(left.collect::<BTreeSet<_>>(), ready.collect());
        sim.delete_everything(&["q"], &[]);
    });
}

#[test]
fn any_part_of_a_stream_can_be_browsed() {
    for_each_seed(8, |seed| {
        let mut sim = Sim::with_random_limits(seed);
        let client = sim.connect();
        sim.declare_with(
            client,
            "q",
            Kind::Durable,
            0,
            TableBuilder::default().string("x-queue-type", "stream"),
        );
        for id in 0..150 {
            let message = Message::random(id, true, &mut sim.rng);
            sim.sockets[client].publish(1, Some("q"), message);
        }
        sim.settle();
        for _ in 0..3 {
            let shown = browse_all(&mut sim);
            assert!(shown.iter().map(|(offset, seen)| (*offset, seen.id)).eq((0..150).zip(0..150)));
        }
    });
}
