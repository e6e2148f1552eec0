//! Counting and taking the messages that wait in a schedule or an outbox, across crashes and
//! failovers.

use std::collections::BTreeMap;
use std::time::Duration;

use lebre_codec::{Properties, TableBuilder};
use lebre_engine::data::{Batch, QueueKey, QueueUpdate, State, Write};
use lebre_engine::rpc::delayed::{self, DelayedRequest, MessageId};
use lebre_engine::rpc::{Answer, Outcome, QueueRequest, Request, Settlement};
use lebre_engine::seams::Journal;
use lebre_engine::status::QueueStatus;
use lebre_simulator::requests::{self, Kind};
use lebre_simulator::sim::{CLAIMANT, Extras, Faults, Message, Publisher, Sim};
use rand::Rng;

use crate::seeds::for_each_seed;

const ROUND: Duration = Duration::from_secs(1000);

fn start(seed: u64) -> Sim {
    let sim = Sim::with_random_limits(seed);
    if seed.is_multiple_of(2) { sim.clustered(Faults::PUNCTUAL) } else { sim }
}

/// Lets a shard fail over while the request is under way.
fn ask(sim: &mut Sim, key: QueueKey, request: Request) -> Option<Answer> {
    sim.send_as_operator(key.shard, request);
    if sim.is_clustered() && sim.rng.random_ratio(1, 3) {
        for _ in 0..sim.rng.random_range(0..20) {
            sim.step();
        }
        sim.fail_over_shard(key.shard);
    }
    sim.settle();
    sim.take_answer()
}

fn ask_queue(sim: &mut Sim, key: QueueKey, request: QueueRequest) -> Option<Answer> {
    ask(sim, key, Request::Queue(key, request))
}

fn status(sim: &mut Sim, key: QueueKey) -> QueueStatus {
    let Some(Answer::QueueStats(found)) = ask(sim, key, Request::QueueStats(Some(vec![key])))
    else {
        panic!("the query was not answered");
    };
    found[0].1
}

fn id_of(message: &lebre_engine::data::Message<'_>) -> u64 {
    Message::id_in(&Properties::parse(message.properties).unwrap())
}

/// Each message that waits, by the id that the broker gives it.
fn browse(sim: &mut Sim, key: QueueKey) -> BTreeMap<MessageId, u64> {
    let mut found = BTreeMap::new();
    let mut next = Some(delayed::IDS.start);
    while let Some(from) = next {
        let request = QueueRequest::Delayed(DelayedRequest::Browse(from));
        let Some(Answer::Delayed(page)) = ask_queue(sim, key, request) else { panic!() };
        let messages = page.chunks.iter().flat_map(delayed::messages);
        found.extend(messages.map(|(id, message)| (id, id_of(&message))));
        next = page.next;
    }
    found
}

/// Restarts with the state that format 1 has, which is without a count.
fn restart_uncounted(sim: &mut Sim, key: QueueKey) {
    let next_serial = sim.journal.image().states().find_map(|(_, state)| match state {
        State::CountedSchedule { next_serial, .. } => Some(next_serial),
        _ => None,
    });
    let writes = vec![Write::PutState(State::Schedule { next_serial: next_serial.unwrap() })];
    let queues = vec![QueueUpdate { queue: key, writes }];
    sim.journal.append(Batch { queues, sync: true, ..Batch::default() }, Box::new(drop));
    sim.settle();
    sim.crash();
}

#[test]
fn a_delayed_message_is_counted_until_it_is_either_moved_or_due() {
    for_each_seed(12, |seed| {
        let mut sim = start(seed);
        let client = sim.connect();
        sim.declare(client, "q", Kind::Durable, 0);
        sim.call_ok(client, 1, requests::declare_delayed("delayed"));
        sim.call_ok(client, 1, requests::bind("q", "delayed"));
        let key = sim.delay_queue_of("delayed");
        // The round in which each is due, by its id.
        let mut waiting = BTreeMap::new();
        let mut arrived = 0;
        let mut moved = Vec::new();
        for round in 0..5 {
            let mut publisher = Publisher::connect(&mut sim);
            for id in round * 30..(round + 1) * 30 {
                let rounds = 1 + id / 10 % 3;
                let delay = ROUND / 2 * u32::try_from(2 * rounds - 1).unwrap();
                let delay_ms = delay.as_millis().try_into().ok();
                let message = Message::random(id, true, &mut sim.rng);
                publisher.send(
                    &mut sim,
                    ("delayed", ""),
                    message,
                    Extras { delay_ms, ..Extras::default() },
                );
                waiting.insert(id, round + rounds);
            }
            sim.settle();

            let mut shown = browse(&mut sim, key);
            let chosen: Vec<_> = shown.extract_if(.., |_, _| sim.rng.random_ratio(1, 4)).collect();
            let ids = chosen.iter().map(|(id, _)| *id..id + 1).collect();
            let remove = QueueRequest::Delayed(DelayedRequest::Remove(CLAIMANT, ids));
            assert_eq!(ask_queue(&mut sim, key, remove), Some(Answer::Done));
            for (_, id) in chosen {
                waiting.remove(&id).unwrap();
                moved.push(id);
            }
            assert_eq!(browse(&mut sim, key), shown, "the others keep their ids");

            if sim.is_clustered() {
                sim.fail_over();
            } else if sim.rng.random() {
                sim.crash();
            } else {
                restart_uncounted(&mut sim, key);
            }
            // Messages fall due while the count is under way.
            sim.now += ROUND;
            sim.settle();
            arrived += waiting.extract_if(.., |_, due| *due == round + 1).count();
            assert_eq!(status(&mut sim, key).delayed.count, waiting.len() as u64);
            let client = sim.connect();
            assert_eq!(sim.ready_count(client, "q"), arrived);
        }
        sim.wait(3 * ROUND);
        if sim.is_clustered() {
            sim.calm();
        }
        moved.extend(sim.drain("q").iter().map(|delivery| delivery.message.id));
        moved.sort_unstable();
        assert_eq!(moved, (0..150).collect::<Vec<_>>());
        sim.assert_nothing_is_left();
    });
}

#[test]
fn nothing_falls_due_while_a_page_is_claimed() {
    let mut sim = Sim::with_random_limits(1);
    let client = sim.connect();
    let retry = TableBuilder::default().string("x-delayed-retry-type", "all");
    sim.declare_with(client, "q", Kind::Durable, 0, retry.integer("x-delayed-retry-min", 500_000));
    let message = Message::random(0, true, &mut sim.rng);
    sim.sockets[client].publish(1, Some("q"), message);
    sim.call(client, 1, requests::get("q", false));
    sim.sockets[client].send(1, requests::nack(1, false, true));
    sim.settle();
    sim.operate("q", QueueRequest::Delayed(DelayedRequest::Claim(CLAIMANT, delayed::IDS.start)));
    sim.wait(ROUND);
    assert_eq!(sim.ready_count(client, "q"), 0);
    sim.operate("q", QueueRequest::Delayed(DelayedRequest::Remove(CLAIMANT, Vec::new())));
    assert_eq!(sim.ready_count(client, "q"), 1);
}

#[test]
fn a_dead_letter_that_is_put_back_still_reaches_its_target() {
    for_each_seed(16, |seed| {
        let mut sim = start(seed);
        let client = sim.connect();
        let full = TableBuilder::default().integer("x-max-length", 7);
        sim.declare_with(
            client,
            "target",
            Kind::Durable,
            1,
            full.string("x-overflow", "reject-publish"),
        );
        let arguments = TableBuilder::default()
            .integer("x-max-length", 0)
            .string("x-dead-letter-exchange", "")
            .string("x-dead-letter-routing-key", "target")
            .string("x-dead-letter-strategy", "at-least-once");
        sim.declare_with(client, "source", Kind::Durable, 0, arguments);
        let key = sim.key_of("source").unwrap();
        let mut publisher = Publisher::connect(&mut sim);
        for id in 0..40 {
            let message = Message::random(id, true, &mut sim.rng);
            publisher.send(&mut sim, ("", "source"), message, Extras::default());
        }
        sim.wait(Duration::from_secs(10));
        assert_eq!(status(&mut sim, key).forwarding.count, 33);
        // A failover would end the claim, and the claimed letters would be forwarded.
        if sim.is_clustered() {
            sim.calm();
        }

        let Some(Answer::Extent(mut lanes, _)) = ask_queue(&mut sim, key, QueueRequest::Extent)
        else {
            panic!()
        };
        let claim =
            QueueRequest::Claim { channel: CLAIMANT, range: lanes.pop().unwrap(), max_count: 10 };
        let Some(Answer::Page(page)) = ask_queue(&mut sim, key, claim) else { panic!() };
        assert!(!page.runs.is_empty());
        // The target has room again, and the letters behind the claimed ones must not overtake them.
        sim.call_ok(client, 1, requests::consume("target", "c", true));
        let mut all = Vec::new();
        sim.wait(Duration::from_secs(10));
        for run in &page.runs {
            for (seq, message) in run.range().zip(run.messages.messages()) {
                let outcome = if sim.rng.random() { Outcome::Ack } else { Outcome::Restore };
                all.extend((outcome == Outcome::Ack).then(|| id_of(&message)));
                let settlement = Settlement {
                    channel: CLAIMANT,
                    consumer: None,
                    messages: seq..seq + 1,
                    outcome,
                };
                ask_queue(&mut sim, key, QueueRequest::Settle(settlement));
            }
        }
        sim.wait(Duration::from_secs(30));
        all.extend(sim.take_deliveries(client).iter().map(|delivery| delivery.message.id));
        all.sort_unstable();
        assert_eq!(all, (0..40).collect::<Vec<_>>());
    });
}
