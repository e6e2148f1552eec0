//! An operator who browses and takes messages while they are being published.

use std::collections::BTreeSet;

use lebre_codec::Properties;
use lebre_engine::rpc::{Answer, Outcome, QueueRequest, Request, Settlement, Span};
use lebre_simulator::requests::Kind;
use lebre_simulator::sim::{CLAIMANT, Extras, Faults, Message, Publisher};
use rand::Rng;
use rand::seq::IndexedMutRandom;

use super::{cluster, is_time_to_act};
use crate::seeds::for_each_seed;

#[test]
fn an_operator_removes_just_the_messages_that_it_was_given() {
    for_each_seed(12, |seed| run(seed, Faults { steps_per_failover: 60, ..Faults::PUNCTUAL }));
}

pub fn run(seed: u64, faults: Faults) {
    let mut sim = cluster(seed, faults);
    let mut publishers = [(); 3].map(|()| Publisher::connect(&mut sim));
    sim.declare(publishers[0].client, "q", Kind::Durable, 0);
    let key = sim.key_of("q").unwrap();
    let mut last_id = 0;
    let mut taken = BTreeSet::new();
    let mut is_asking = false;
    for step in 0.. {
        let is_over = step > 1_000;
        if is_over {
            sim.settle();
        } else if is_time_to_act(&mut sim) {
            last_id += 1;
            let message = Message::random(last_id, true, &mut sim.rng);
            let publisher = publishers.choose_mut(&mut sim.rng).unwrap();
            publisher.send(&mut sim, ("", "q"), message, Extras::default());
        }
        if let Some(answer) = sim.take_answer() {
            let Answer::Page(page) = answer else { panic!("{answer:?}") };
            for run in page.runs.iter().filter(|run| run.is_held) {
                let outcome =
                    if sim.rng.random_ratio(3, 4) { Outcome::Ack } else { Outcome::Restore };
                for message in run.messages.messages() {
                    let id = Message::id_in(&Properties::parse(message.properties).unwrap());
                    assert!(!taken.contains(&id), "{id} was taken twice");
                    taken.extend((outcome == Outcome::Ack).then_some(id));
                }
                let messages = run.range();
                let settlement =
                    Settlement { channel: CLAIMANT, consumer: None, messages, outcome };
                sim.send_as_operator(0, Request::Queue(key, QueueRequest::Settle(settlement)));
            }
            is_asking = false;
        }
        if is_over {
            break;
        }
        if !is_asking && sim.rng.random_ratio(1, 10) {
            let range = 0..last_id + 1;
            let question = if sim.rng.random_ratio(1, 3) {
                QueueRequest::Browse(Span { range, is_aligned: false })
            } else {
                QueueRequest::Claim { channel: CLAIMANT, range, max_count: 3 }
            };
            sim.send_as_operator(0, Request::Queue(key, question));
            is_asking = true;
        }
    }
    assert!(!is_asking, "a request was never answered");
    sim.calm();
    let left = sim.drain("q").into_iter().map(|delivery| delivery.message.id);
    let mut all: Vec<_> = left.chain(taken).collect();
    all.sort_unstable();
    assert_eq!(all, (1..=last_id).collect::<Vec<_>>(), "what was taken and what is left");
    sim.assert_no_session_is_left();
}
