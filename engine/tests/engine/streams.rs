//! A stream's readers, cursors and retention, with power cuts.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use lebre_codec::TableBuilder;
use lebre_engine::data::{Lane, LaneState, Millis};
use lebre_simulator::requests::{self, Kind};
use lebre_simulator::sim::{Delivery, Event, Extras, Faults, Message, Publisher, Sim, handshake};
use rand::Rng;
use rand::seq::{IndexedMutRandom, IndexedRandom, IteratorRandom};

use crate::seeds::for_each_seed;

const STREAM: &str = "s";
const MAX_READERS: usize = 4;

#[test]
fn readers_see_every_offset_in_order_and_cursors_skip_none() {
    for_each_seed(24, |seed| {
        let mut case = Case::new(Sim::with_random_limits(seed));
        for _ in 0..case.sim.rng.random_range(0..4) {
            case.run();
            case.crash();
        }
        case.run();
        case.finish();
    });
}

#[test]
fn readers_see_no_gap_and_no_repeat_across_failovers() {
    for_each_seed(12, |seed| run_in_cluster(seed, Faults::LATE));
}

pub fn run_in_cluster(seed: u64, faults: Faults) {
    let mut case = Case::new(Sim::with_random_limits(seed).clustered(faults));
    case.run();
    let dead = case.sim.kill_a_node();
    case.readers.retain(|reader| !dead.contains(&reader.client));
    // A dead reader keeps its cursor until its lease ends.
    case.sim.settle();
    case.run();
    case.finish();
}

struct Published {
    message: Message,
    filter: Option<&'static str>,
    sent_at: Millis,
}

struct Reader {
    client: usize,
    /// Its first offset lies within these, unless retention or its filter takes it further.
    earliest: usize,
    latest: Option<usize>,
    starts_at_end: bool,
    is_filtered: bool,
    has_cursor: bool,
    held: BTreeMap<u64, usize>,
}

struct Case {
    sim: Sim,
    max_bytes: Option<usize>,
    max_age: Option<Millis>,
    publisher: Publisher,
    readers: Vec<Reader>,
    /// By offset.
    log: Vec<Published>,
    confirmed: usize,
    /// No crash may take an offset below this.
    safe: usize,
    /// What readers with the cursor have acked.
    acked: BTreeSet<usize>,
    last_id: u64,
}

impl Case {
    fn new(mut sim: Sim) -> Self {
        let max_bytes = sim.rng.random_ratio(1, 3).then(|| sim.rng.random_range(0..5_000));
        let max_age = sim.rng.random_ratio(1, 4).then_some(1_000);
        let mut arguments = TableBuilder::default().string("x-queue-type", "stream");
        if let Some(max) = max_bytes {
            arguments = arguments.integer("x-max-length-bytes", i64::try_from(max).unwrap());
        }
        if max_age.is_some() {
            arguments = arguments.string("x-max-age", "1s");
        }
        let client = sim.connect_for_good();
        sim.declare_with(client, STREAM, Kind::Durable, 0, arguments);
        let publisher = Publisher::on(&mut sim, client);
        let (readers, log, acked) = Default::default();
        Self {
            sim,
            max_bytes,
            max_age,
            publisher,
            readers,
            log,
            confirmed: 0,
            safe: 0,
            acked,
            last_id: 0,
        }
    }

    /// Stops in the middle of things.
    fn run(&mut self) {
        let steps_per_act = self.sim.rng.random_range(3..20);
        for _ in 0..self.sim.rng.random_range(0..2_000) {
            let is_busy = self.sim.step();
            self.listen();
            if is_busy && !self.sim.rng.random_ratio(1, steps_per_act) {
                continue;
            }
            match self.sim.rng.random_range(0..100) {
                0..25 if !self.publisher.is_backed_up(&self.sim) => self.publish(),
                25..32 if self.readers.len() < MAX_READERS => self.add_reader(),
                32..34 if self.readers.first().is_some_and(|reader| !reader.has_cursor) => {
                    self.sim.sockets[self.readers.remove(0).client].hang_up();
                }
                34..38 => self.sim.now += Duration::from_millis(100),
                _ => self.ack_one(),
            }
        }
    }

    fn publish(&mut self) {
        for _ in 0..self.sim.rng.random_range(1..10) {
            self.last_id += 1;
            let rng = &mut self.sim.rng;
            let message = Message::random(self.last_id, rng.random(), rng);
            let filter = *[None, Some("wanted"), Some("other")].choose(rng).unwrap();
            let extras = Extras { filter, ..Extras::default() };
            self.publisher.send(&mut self.sim, ("", STREAM), message, extras);
            self.log.push(Published { message, filter, sent_at: self.sim.millis() });
        }
    }

    fn add_reader(&mut self) {
        let now = self.sim.millis();
        let rng = &mut self.sim.rng;
        let table = TableBuilder::default();
        let has_cursor = rng.random() && self.readers.iter().all(|reader| !reader.has_cursor);
        let is_filtered = !has_cursor && rng.random_ratio(1, 3);
        let name = "x-stream-offset";
        let offset = rng.random_range(0..self.log.len() + 5);
        let (mut table, earliest, latest, starts_at_end) = match rng.random_range(0..5) {
            _ if has_cursor => {
                let unacked = (0..=self.log.len()).find(|offset| !self.acked.contains(offset));
                (table.string(name, "first").string("x-stream-cursor", "c"), 0, unacked, false)
            }
            0 => (table.string(name, "first"), 0, Some(0), false),
            1 => (table.string(name, "last"), 0, None, true),
            2 => (table.string(name, "next"), self.confirmed, None, true),
            3 => {
                // What was sent from that second on arrived no sooner.
                let second = now / 1000 - rng.random_range(0..2);
                let sent = self.log.partition_point(|entry| entry.sent_at < second * 1000);
                (table.timestamp(name, second), 0, Some(sent), false)
            }
            _ => (table.integer(name, offset.try_into().unwrap()), offset, Some(offset), false),
        };
        if is_filtered {
            table = table.string("x-stream-filter", "wanted");
        }
        let prefetch = rng.random_range(1..30);
        let client = self.sim.accept();
        let socket = &mut self.sim.sockets[client];
        socket.sent = handshake(0);
        socket.send(1, requests::OPEN);
        socket.send(1, requests::qos(prefetch, false));
        socket.send(1, requests::consume_with(STREAM, "c", table.as_table()));
        let held = BTreeMap::new();
        self.readers.push(Reader {
            client,
            earliest,
            latest,
            starts_at_end,
            is_filtered,
            has_cursor,
            held,
        });
    }

    fn ack_one(&mut self) {
        let Some(reader) = self.readers.choose_mut(&mut self.sim.rng) else { return };
        let Some(&tag) = reader.held.keys().choose(&mut self.sim.rng) else { return };
        let multiple = self.sim.rng.random();
        self.sim.sockets[reader.client].send(1, requests::ack(tag, multiple));
        for (_, offset) in reader.held.extract_if(if multiple { 0 } else { tag }..=tag, |_, _| true)
        {
            self.acked.extend(reader.has_cursor.then_some(offset));
        }
    }

    fn listen(&mut self) {
        self.confirmed += self.publisher.answers(&mut self.sim).len();
        for index in 0..self.readers.len() {
            for (_, event) in self.sim.sockets[self.readers[index].client].take_events() {
                let reader = &mut self.readers[index];
                match event {
                    Event::Delivered(delivery) => self.saw(index, &delivery),
                    // The last of these answers the consume.
                    Event::Other(_) if reader.starts_at_end => reader.latest = Some(self.log.len()),
                    other => assert!(matches!(other, Event::Other(_)), "{other:?}"),
                }
            }
        }
    }

    fn saw(&mut self, index: usize, delivery: &Delivery) {
        let offset = usize::try_from(delivery.offset.unwrap()).unwrap();
        assert_eq!(delivery.message, self.log[offset].message);
        self.assert_skips_nothing(&self.readers[index], offset);
        let reader = &mut self.readers[index];
        assert!(offset >= reader.earliest, "{delivery:?} came before {}", reader.earliest);
        assert!(!reader.is_filtered || self.log[offset].filter == Some("wanted"));
        reader.earliest = offset + 1;
        reader.latest = Some(offset + 1);
        reader.held.insert(delivery.tag, offset);
        self.safe = self.safe.max(offset + 1);
    }

    fn assert_skips_nothing(&self, reader: &Reader, end: usize) {
        for offset in reader.latest.unwrap()..end {
            let is_wanted = !reader.is_filtered || self.log[offset].filter == Some("wanted");
            let is_done = reader.has_cursor && self.acked.contains(&offset);
            assert!(!is_wanted || is_done || self.may_be_dropped(offset), "{offset} was skipped");
        }
    }

    fn may_be_dropped(&self, offset: usize) -> bool {
        let later = || self.log[offset + 1..].iter().map(|entry| entry.message.size).sum::<usize>();
        self.max_bytes.is_some_and(|max| later() >= max)
            || self.max_age.is_some_and(|age| self.log[offset].sent_at + age < self.sim.millis())
    }

    fn stored(&self) -> LaneState {
        let stored = self.sim.journal.image().queues.get(&self.sim.key_of(STREAM).unwrap());
        stored.map(|queue| queue.lane(Lane(0))).unwrap_or_default()
    }

    fn crash(&mut self) {
        self.sim.crash();
        let tail = usize::try_from(self.stored().tail).unwrap();
        assert!(tail >= self.safe.max(self.confirmed), "an offset that was safe is gone");
        self.log.truncate(tail);
        self.readers.clear();
        self.publisher = Publisher::connect(&mut self.sim);
        self.confirmed = tail;
    }

    fn finish(mut self) {
        while self.sim.advance() || self.readers.iter().any(|reader| !reader.held.is_empty()) {
            self.listen();
            self.ack_one();
        }
        self.publisher.assert_is_answered();
        for reader in &self.readers {
            self.assert_skips_nothing(reader, self.log.len());
        }
        let state = self.stored();
        let image = self.sim.journal.image();
        assert!(self.max_age.is_none() || state.count == 0, "old messages are kept");
        let oldest = image.queues.values().flat_map(|queue| queue.chunks.values()).next();
        let rest = state.body_bytes - oldest.map_or(0, |stored| stored.chunk.body_bytes().into());
        let is_within = self.max_bytes.is_none_or(|max| rest < max as u64);
        assert!(is_within || image.chunk_count() <= 1, "{state:?} is too large");
        self.sim.delete_everything(&[STREAM], &[]);
    }
}
