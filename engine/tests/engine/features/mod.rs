//! One queue with a random combination of features, against a model. The node comes to rest after
//! each operation, so the model can say what must have happened.

mod checks;
mod queue;
mod recipe;

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use lebre_codec::TableBuilder;
use lebre_codec::method::BasicGetEmpty;
use lebre_simulator::requests::{self, Kind};
use lebre_simulator::sim::{AMPLE, Event, Extras, Faults, Message, Publisher, Sim};
use rand::rngs::StdRng;
use rand::seq::{IndexedRandom, IteratorRandom};
use rand::{Rng, SeedableRng};

use self::queue::{Entry, Place, Queue};
use self::recipe::{PERIODS, Recipe, TICK_MS, TICKS_PER_OPERATION};
use crate::seeds::for_each_seed;

const QUEUE: &str = "q";
const DEAD: &str = "dead";
const OPERATIONS: usize = 80;

#[test]
fn features_in_any_combination_match_the_model() {
    for_each_seed(60, |seed| run(seed, None));
}

/// Clients cannot tell, but by the `redelivered` flag.
#[test]
fn features_match_the_model_across_failovers() {
    for_each_seed(8, |seed| run(seed, Some(Faults::PUNCTUAL)));
}

fn run(seed: u64, faults: Option<Faults>) {
    let mut case = Case::new(seed, faults);
    for _ in 0..OPERATIONS {
        case.operate();
        case.check();
        case.pass_time();
    }
    case.check_count();
    case.sim.delete_everything(&[QUEUE, DEAD], &[]);
}

struct Consumer {
    tag: String,
    prefetch: u16,
    priority: i64,
}

struct Held {
    place: Place,
    entry: Entry,
    /// Empty for a get.
    consumer: String,
}

struct Case {
    sim: Sim,
    started: Instant,
    queue: Queue,
    publisher: Publisher,
    /// Has every consumer of the queue.
    client: usize,
    /// Consumes the dead letters.
    undertaker: usize,
    consumers: Vec<Consumer>,
    held: BTreeMap<u64, Held>,
    last_id: u64,
}

fn connect(sim: &mut Sim) -> (Publisher, usize, usize) {
    let client = sim.connect();
    let undertaker = sim.connect();
    // A failover may lose or repeat what needs no ack.
    let no_ack = !sim.is_clustered();
    sim.call_ok(undertaker, 1, requests::consume(DEAD, DEAD, no_ack));
    (Publisher::connect(sim), client, undertaker)
}

impl Case {
    fn new(seed: u64, faults: Option<Faults>) -> Self {
        let mut recipe = Recipe::random(&mut StdRng::seed_from_u64(seed));
        // With no time to live, a message whose delivery is lost expires.
        recipe.ttl.take_if(|ttl| *ttl == 0 && faults.is_some());
        // The test harness shows this only for a failure.
        eprintln!("{seed}: {recipe:?}");
        let mut limits = Sim::with_random_limits(seed).limits;
        limits.unacked_messages = AMPLE as u64;
        // What is dropped while a connection is full depends on when it has room again.
        if recipe.drops_heads() {
            limits.delivery_window_bytes = AMPLE;
        }
        let mut sim = Sim::new(seed, limits);
        if let Some(faults) = faults {
            // Like a crash, a failover brings back a rejected message whose body is being read. So no
            // held body may be evicted, which a full shard does, and a stack that outgrows its memory.
            sim.limits.shard_memory_bytes = AMPLE;
            let needs_bodies = recipe.dead_letters || recipe.deduplicates || recipe.retry.is_some();
            if recipe.discipline == "lifo" && needs_bodies {
                sim.limits.queue_memory_bytes = AMPLE;
            }
            sim = sim.clustered(faults);
        }
        let admin = sim.connect();
        let shard = sim.rng.random_range(0..2);
        sim.declare_with(admin, QUEUE, recipe.kind, 0, recipe.arguments());
        sim.declare(admin, DEAD, Kind::Durable, shard);
        sim.call_ok(admin, 1, requests::bind_to_fanout(DEAD));
        let (publisher, client, undertaker) = connect(&mut sim);
        let started = sim.now;
        let queue = Queue::new(recipe);
        let (consumers, held) = Default::default();
        Self { sim, started, queue, publisher, client, undertaker, consumers, held, last_id: 0 }
    }

    fn pass_time(&mut self) {
        for tick in 1..=TICKS_PER_OPERATION {
            if self.queue.tick() || tick == TICKS_PER_OPERATION {
                let end = self.started + Duration::from_millis(self.queue.now * TICK_MS);
                self.sim.wait(end - self.sim.now);
                self.check();
            }
        }
    }

    fn operate(&mut self) {
        match self.sim.rng.random_range(0..100) {
            0..30 => self.publish(),
            30..60 => self.settle(),
            60..70 => self.get(),
            70..78 if self.consumers.len() < 3 => self.consume(),
            70..85 if !self.consumers.is_empty() => {
                let index = self.sim.rng.random_range(0..self.consumers.len());
                let tag = self.consumers.remove(index).tag;
                self.sim.call_ok(self.client, 1, requests::cancel(&tag));
            }
            85..88 => {
                let answer = self.sim.call(self.client, 1, requests::purge(QUEUE));
                assert_eq!(answer, Event::Removed(self.queue.ready.len()));
                self.queue.purge();
            }
            88..92 if self.held.len() < 2 || self.queue.recipe.retry.is_none() => self.reopen(),
            92..96 if self.sim.is_clustered() => self.sim.fail_over(),
            92..96 => self.restart(),
            _ => self.check_count(),
        }
    }

    fn publish(&mut self) {
        let is_burst = self.takers().is_empty() && self.queue.recipe.is_indifferent_to_batching();
        let rng = &mut self.sim.rng;
        let persistence = *[0.0, 0.7, 1.0, 1.0].choose(rng).unwrap();
        let mut expected = Vec::new();
        for _ in 0..*[1, 2, 4, if is_burst { 25 } else { 6 }].choose(rng).unwrap() {
            let rng = &mut self.sim.rng;
            let recipe = &self.queue.recipe;
            self.last_id += 1;
            let message = Message::random(self.last_id, rng.random_bool(persistence), rng);
            let ttl = PERIODS.choose(rng).copied().filter(|_| recipe.has_expiring && rng.random());
            let extras = Extras {
                priority: rng.random_bool(0.6).then(|| rng.random_range(0..6)),
                ttl_ms: ttl.map(recipe::millis),
                dedup_id: rng.random_bool(0.7).then(|| rng.random_range(0..20)),
                ..Extras::default()
            };
            let ttl = ttl.into_iter().chain(recipe.ttl).min();
            let entry = Entry {
                message,
                rank: recipe.rank(extras.priority),
                dedup_id: extras.dedup_id,
                expires_at: ttl.map_or(u64::MAX, |ttl| self.queue.now + ttl),
                returns: 0,
                has_seen_restart: self.sim.is_clustered(),
                was_delivered: false,
            };
            self.publisher.send(&mut self.sim, ("", QUEUE), message, extras);
            expected.push((message, self.queue.publish(entry)));
            if !is_burst {
                self.check();
            }
        }
        self.sim.settle();
        assert_eq!(self.publisher.answers(&mut self.sim), expected);
    }

    fn settle(&mut self) {
        let rng = &mut self.sim.rng;
        let Some(&tag) = self.held.keys().choose(rng) else { return self.get() };
        let outcome = rng.random_range(0..6);
        let multiple = rng.random() && (outcome < 3 || self.queue.recipe.retry.is_none());
        let (method, multiple) = match outcome {
            0 | 1 => (requests::ack(tag, multiple), multiple),
            2 => (requests::nack(tag, multiple, false), multiple),
            3 => (requests::reject(tag, true), false),
            _ => (requests::nack(tag, multiple, true), multiple),
        };
        self.sim.sockets[self.client].send(1, method);
        let tags = if multiple { 0..=tag } else { tag..=tag };
        for (_, Held { place, entry, .. }) in self.held.extract_if(tags, |_, _| true) {
            match outcome {
                0 | 1 => self.queue.finish(&entry),
                2 => self.queue.bury(&entry, &["rejected"]),
                _ => self.queue.take_back(place, entry, outcome == 3),
            }
        }
    }

    fn get(&mut self) {
        let recipe = &self.queue.recipe;
        if recipe.single_active && recipe.kind == Kind::Quorum {
            return;
        }
        let no_ack = self.sim.rng.random_ratio(1, 4);
        let has_expiring = recipe.has_expiring;
        let no_ack = no_ack && !self.sim.is_clustered();
        let answer = self.sim.call(self.client, 1, requests::get(QUEUE, no_ack));
        let places = self.queue.candidates();
        if places.is_empty() {
            return assert_eq!(answer, Event::Other(BasicGetEmpty::ID));
        }
        let Event::Got { delivery, remaining } = answer else { panic!("{answer:?}") };
        self.hand_over(&places, &delivery);
        // The answer does not wait for a read that would show the next message to have expired.
        assert!(has_expiring || remaining == self.queue.ready.len(), "{remaining} remain");
        if no_ack {
            self.queue.finish(&self.held.remove(&delivery.tag).unwrap().entry);
        }
    }

    fn consume(&mut self) {
        let rng = &mut self.sim.rng;
        let prefetch = *[1, 1, 2, 5].choose(rng).unwrap();
        let priority = rng.random_range(-1..2);
        let tag = format!("c{}", self.queue.now);
        // A failover keeps the active consumer, but not the order in which equals stand by.
        let is_ranked = self.sim.is_clustered() && self.queue.recipe.single_active;
        let priority =
            if is_ranked { priority * 10_000 + self.queue.now.cast_signed() } else { priority };
        let arguments = TableBuilder::default().integer("x-priority", priority);
        self.sim.call_ok(self.client, 1, requests::qos(prefetch, false));
        self.sim.call_ok(self.client, 1, requests::consume_with(QUEUE, &tag, arguments.as_table()));
        self.consumers.push(Consumer { tag, prefetch, priority });
    }

    fn reopen(&mut self) {
        self.sim.call_ok(self.client, 1, requests::CLOSE);
        self.sim.call_ok(self.client, 1, requests::OPEN);
        self.consumers.clear();
        for Held { place, entry, .. } in std::mem::take(&mut self.held).into_values() {
            self.queue.take_back(place, entry, true);
        }
    }

    fn restart(&mut self) {
        self.sim.journal.sync_all();
        self.sim.crash();
        (self.publisher, self.client, self.undertaker) = connect(&mut self.sim);
        self.consumers.clear();
        let held = std::mem::take(&mut self.held).into_values();
        self.queue.restart(held.map(|held| (held.place, held.entry)));
    }
}
