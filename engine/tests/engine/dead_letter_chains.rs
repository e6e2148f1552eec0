//! Chains of queues and delayed exchanges that pass every message on, with power cuts.

use std::collections::{BTreeMap, BTreeSet};

use lebre_codec::TableBuilder;
use lebre_simulator::requests::{self, Kind};
use lebre_simulator::sim::{Delivery, Extras, Faults, Message, Publisher, Sim};
use rand::Rng;
use rand::rngs::StdRng;
use rand::seq::IndexedRandom;

use crate::seeds::for_each_seed;

/// Each dead-letters into the next. Nobody consumes from the last.
const STAGES: [&str; 4] = ["0", "1", "2", "end"];
const END: usize = 3;
const DELAYED: &str = "delayed";

#[test]
fn every_confirmed_message_reaches_the_end_once() {
    for_each_seed(18, |seed| {
        let mut chain = Chain::new(Sim::with_random_limits(seed));
        for _ in 0..chain.sim.rng.random_range(0..4) {
            chain.run();
            chain.crash();
        }
        chain.run();
        chain.finish();
    });
}

#[test]
fn every_confirmed_message_reaches_the_end_once_across_failovers() {
    for_each_seed(12, |seed| run_in_cluster(seed, Faults::PUNCTUAL));
}

pub fn run_in_cluster(seed: u64, faults: Faults) {
    let mut chain = Chain::new(Sim::with_random_limits(seed).clustered(faults));
    chain.run();
    chain.run();
    chain.finish();
}

struct Chain {
    sim: Sim,
    /// The stage that the delayed exchange feeds.
    delayed_stage: usize,
    /// Whether a publish that is nacked goes on all the same.
    passes_refused_on: bool,
    publisher: Publisher,
    consumer: usize,
    held: Vec<u64>,
    last_id: u64,
    owed: BTreeMap<u64, Message>,
    refused: BTreeSet<u64>,
    /// The furthest stage that has delivered each message.
    reached: BTreeMap<u64, usize>,
}

/// Any way of leaving a queue but an ack. Returns the arguments and the overflow mode.
fn features(rng: &mut StdRng, may_refuse: bool) -> (TableBuilder, &'static str) {
    let modes = ["drop-head", "reject-publish-dlx", "reject-publish"];
    let overflow = *modes[..2 + usize::from(may_refuse)].choose(rng).unwrap();
    let mut table = TableBuilder::default()
        .string("x-overflow", overflow)
        .string("x-queue-discipline", ["fifo", "fifo", "lifo", "random"].choose(rng).unwrap())
        .string("x-delayed-retry-type", ["disabled", "all", "failed"].choose(rng).unwrap())
        .integer("x-delayed-retry-min", rng.random_range(0..20))
        .bool("x-message-deduplication", rng.random_ratio(1, 3));
    let numbers = [
        ("x-message-ttl", 0..30),
        ("x-max-length", 5..20),
        ("x-max-priority", 1..3),
        ("x-delivery-limit", 0..2),
    ];
    for (name, range) in numbers {
        if rng.random_ratio(1, 3) {
            table = table.integer(name, rng.random_range(range));
        }
    }
    (table, overflow)
}

fn connect(sim: &mut Sim) -> (Publisher, usize) {
    let publisher = Publisher::connect(sim);
    let consumer = sim.connect();
    let prefetch = sim.rng.random_range(1..20);
    sim.call_ok(consumer, 1, requests::qos(prefetch, false));
    for stage in &STAGES[..END] {
        sim.call_ok(consumer, 1, requests::consume(stage, stage, false));
    }
    (publisher, consumer)
}

impl Chain {
    fn new(mut sim: Sim) -> Self {
        let admin = sim.connect();
        let delayed_stage = sim.rng.random_range(0..=END);
        let mut is_at_least_once = true;
        let mut passes_refused_on = false;
        let is_clustered = sim.is_clustered();
        for (stage, name) in STAGES[..END].iter().enumerate() {
            let rng = &mut sim.rng;
            let (table, overflow) = features(rng, is_at_least_once && stage != delayed_stage);
            passes_refused_on |= stage == 0 && overflow == "reject-publish-dlx";
            is_at_least_once = rng.random();
            let strategy = if is_at_least_once { "at-least-once" } else { "at-most-once" };
            let exchange = if stage + 1 == delayed_stage { DELAYED } else { "" };
            let table = table
                .string("x-dead-letter-exchange", exchange)
                .string("x-dead-letter-routing-key", STAGES[stage + 1])
                .string("x-dead-letter-strategy", strategy);
            // In a cluster, a transient queue is on one node alone.
            let kinds = [Kind::Durable, Kind::Quorum, Kind::Transient];
            let kind = *kinds[..2 + usize::from(is_clustered)].choose(rng).unwrap();
            let shard = rng.random_range(0..3);
            sim.declare_with(admin, name, kind, shard, table);
        }
        sim.declare(admin, STAGES[END], Kind::Durable, 0);
        sim.call_ok(admin, 1, requests::declare_delayed(DELAYED));
        sim.call_ok(admin, 1, requests::bind(STAGES[delayed_stage], DELAYED));
        let (publisher, consumer) = connect(&mut sim);
        let (held, owed, refused, reached) = Default::default();
        Self {
            sim,
            delayed_stage,
            passes_refused_on,
            publisher,
            consumer,
            held,
            last_id: 0,
            owed,
            refused,
            reached,
        }
    }

    /// Stops in the middle of things.
    fn run(&mut self) {
        let steps_per_act = self.sim.rng.random_range(3..20);
        for _ in 0..self.sim.rng.random_range(0..1_500) {
            let is_busy = self.sim.advance();
            self.listen();
            if is_busy && !self.sim.rng.random_ratio(1, steps_per_act) {
                continue;
            }
            if self.sim.rng.random_ratio(1, 6) && !self.publisher.is_backed_up(&self.sim) {
                self.publish();
            } else if !self.held.is_empty() {
                let tag = self.held.swap_remove(self.sim.rng.random_range(0..self.held.len()));
                let requeue = self.sim.rng.random_ratio(1, 3);
                self.sim.sockets[self.consumer].send(1, requests::reject(tag, requeue));
            }
        }
    }

    fn publish(&mut self) {
        let exchange = if self.delayed_stage == 0 { DELAYED } else { "" };
        for _ in 0..self.sim.rng.random_range(1..8) {
            self.last_id += 1;
            let rng = &mut self.sim.rng;
            let message = Message::random(self.last_id, rng.random_bool(0.85), rng);
            let extras = Extras {
                priority: Some(rng.random_range(0..3)),
                ttl_ms: rng.random_ratio(1, 4).then(|| rng.random_range(0..30)),
                dedup_id: Some(message.id),
                delay_ms: [0, 1, 10, 10, 200].choose(rng).copied(),
                filter: None,
            };
            self.publisher.send(&mut self.sim, (exchange, STAGES[0]), message, extras);
        }
    }

    fn listen(&mut self) {
        for (message, is_accepted) in self.publisher.answers(&mut self.sim) {
            if !is_accepted && !self.passes_refused_on {
                self.refused.insert(message.id);
            } else {
                self.owed.insert(message.id, message);
            }
        }
        for delivery in self.sim.take_deliveries(self.consumer) {
            self.saw(delivery.consumer.parse().unwrap(), &delivery);
            self.held.push(delivery.tag);
        }
    }

    fn saw(&mut self, stage: usize, delivery: &Delivery) {
        let before = self.reached.insert(delivery.message.id, stage);
        let may_repeat = delivery.redelivered && stage != END;
        assert!(
            before < Some(stage) || (before == Some(stage) && may_repeat),
            "{delivery:?} is at stage {stage}, after {before:?}"
        );
    }

    fn crash(&mut self) {
        self.sim.crash();
        self.held.clear();
        self.owed.retain(|_, message| message.persistent);
        (self.publisher, self.consumer) = connect(&mut self.sim);
    }

    fn finish(mut self) {
        while self.sim.advance() || !self.held.is_empty() {
            self.listen();
            if let Some(tag) = self.held.drain(..).max() {
                self.sim.sockets[self.consumer].send(1, requests::nack(tag, true, false));
            }
        }
        self.publisher.assert_is_answered();
        self.sim.release_stragglers();
        self.sim.calm();
        self.listen();
        for delivery in self.sim.drain(STAGES[END]) {
            self.saw(END, &delivery);
        }
        for id in self.owed.keys() {
            assert_eq!(self.reached.get(id), Some(&END), "where {id} was last seen");
        }
        assert!(self.refused.iter().all(|id| !self.reached.contains_key(id)), "a nack was wrong");
        self.sim.assert_nothing_is_left();
        let mut stored = self.sim.journal.image().queues.values();
        assert!(stored.all(|queue| queue.ids.is_empty()), "an id outlived its message");
        self.sim.delete_everything(&STAGES, &[DELAYED]);
    }
}
