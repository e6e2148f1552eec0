//! Writes that RocksDB has yet to get, less those that later ones have made needless.

use std::collections::BTreeMap;
use std::collections::btree_map::Entry;
use std::ops::Range;

use lebre_engine::data::records::CatalogWrite;
use lebre_engine::data::{Batch, QueueKey, QueueUpdate, Seq, Tier, Write};

use crate::database::applied::AppliedGroups;
use crate::format::{self, Part, StateKey};

#[derive(Default)]
pub struct Buffer {
    catalog: Vec<CatalogWrite>,
    queues: BTreeMap<QueueKey, QueueWrites>,
    pub applied: AppliedGroups,
    /// About what the writes take in memory.
    bytes: usize,
}

/// A buffer that takes no more writes. Writing it has the effect of all that it was given.
pub struct Sealed {
    pub catalog: Vec<CatalogWrite>,
    /// In the order of their queues.
    pub updates: Vec<QueueUpdate>,
    pub applied: AppliedGroups,
    pub bytes: usize,
}

#[derive(Default)]
struct QueueWrites {
    /// The writes to indexes, and the deletes of ranges. They are made in order, and before the
    /// others.
    ordered: Vec<Write>,
    /// The last write to each key.
    latest: BTreeMap<Key, Latest>,
}

#[derive(PartialEq, Eq, PartialOrd, Ord)]
enum Key {
    Chunk(usize, Seq, Part),
    State(StateKey),
    Time,
}

impl Key {
    fn chunk(tier: Tier, first: Seq, part: Part) -> Self {
        Self::Chunk(tier as usize, first, part)
    }
}

struct Latest {
    write: Write,
    /// RocksDB has no value for the key, so a delete and the put before it cancel out.
    is_new: bool,
}

impl Buffer {
    pub fn bytes(&self) -> usize {
        self.bytes
    }

    pub fn is_empty(&self) -> bool {
        self.catalog.is_empty() && self.queues.is_empty() && self.applied.is_empty()
    }

    pub fn has(&self, queue: QueueKey) -> bool {
        self.queues.contains_key(&queue)
    }

    /// The first place in `range` at which the buffer changes the queue's chunks.
    pub fn first_change(&self, queue: QueueKey, range: &Range<Seq>) -> Option<Seq> {
        let QueueWrites { ordered, latest } = self.queues.get(&queue)?;
        let first_of = |tier| latest.range(Key::chunk(tier, range.start, Part::Messages)..).next();
        let firsts = Tier::BOTH.into_iter().filter_map(first_of).map(|(_, latest)| &latest.write);
        firsts.chain(ordered).filter_map(|write| first_change(write, range)).min()
    }

    pub fn add(&mut self, batch: Batch) {
        self.bytes += batch.size();
        self.catalog.extend(batch.catalog);
        for QueueUpdate { queue, writes } in batch.queues {
            let queue = self.queues.entry(queue).or_default();
            for write in writes {
                self.bytes -= queue.add(write);
            }
        }
    }

    pub fn seal(self) -> Sealed {
        let update = |(queue, QueueWrites { ordered: mut writes, latest })| {
            writes.extend(latest.into_values().map(|latest| latest.write));
            QueueUpdate { queue, writes }
        };
        let Self { catalog, queues, applied, bytes } = self;
        Sealed { catalog, updates: queues.into_iter().map(update).collect(), applied, bytes }
    }
}

/// Where in `range` a write first changes what a read of chunks would find.
fn first_change(write: &Write, range: &Range<Seq>) -> Option<Seq> {
    match write {
        Write::PutChunk { first, .. }
        | Write::DeleteChunk { first, .. }
        | Write::PutMarks { first, .. }
        | Write::DeleteMarks { first, .. } => range.contains(first).then_some(*first),
        Write::DeleteRange { range: deleted, .. } => {
            Some(deleted.start.max(range.start)).filter(|start| *start < deleted.end.min(range.end))
        }
        _ => None,
    }
}

impl Sealed {
    pub fn first_change(&self, queue: QueueKey, range: &Range<Seq>) -> Option<Seq> {
        let place = self.updates.binary_search_by_key(&queue, |update| update.queue).ok()?;
        self.updates[place].writes.iter().filter_map(|write| first_change(write, range)).min()
    }

    pub fn has(&self, queue: QueueKey) -> bool {
        self.updates.binary_search_by_key(&queue, |update| update.queue).is_ok()
    }
}

impl QueueWrites {
    /// Returns the size of the writes that are dropped, which can include this one.
    fn add(&mut self, write: Write) -> usize {
        match write {
            // The engine never puts a chunk in the place of another.
            Write::PutChunk { tier, first, .. } => {
                self.put(Key::chunk(tier, first, Part::Messages), write, true)
            }
            Write::PutMarks { tier, first, .. } => {
                let chunk = self.latest.get(&Key::chunk(tier, first, Part::Messages));
                let is_new = chunk.is_some_and(|chunk| chunk.is_new);
                self.put(Key::chunk(tier, first, Part::Marks), write, is_new)
            }
            Write::DeleteChunk { tier, first } => {
                self.delete(Key::chunk(tier, first, Part::Messages), write)
            }
            Write::DeleteMarks { tier, first } => {
                self.delete(Key::chunk(tier, first, Part::Marks), write)
            }
            Write::PutState(ref state) | Write::DeleteState(ref state) => {
                self.put(Key::State(format::state_identity(state)), write, false)
            }
            Write::Time(_) => self.put(Key::Time, write, false),
            Write::DeleteRange { tier, ref range } => {
                let [start, end] = [range.start, range.end.max(range.start)]
                    .map(|first| Key::chunk(tier, first, Part::Messages));
                self.ordered.push(write);
                let covered = self.latest.extract_if(start..end, |_, _| true);
                covered.map(|(_, latest)| latest.write.size()).sum()
            }
            Write::PutDelayed(_)
            | Write::DeleteDelayed { .. }
            | Write::DeleteDelayedPieces { .. }
            | Write::PutId { .. }
            | Write::DeleteId { .. }
            | Write::Clear(_) => {
                self.ordered.push(write);
                0
            }
        }
    }

    /// `is_new` counts only for a key that has no write yet.
    fn put(&mut self, key: Key, write: Write, is_new: bool) -> usize {
        match self.latest.entry(key) {
            Entry::Occupied(entry) => std::mem::replace(&mut entry.into_mut().write, write).size(),
            Entry::Vacant(entry) => {
                entry.insert(Latest { write, is_new });
                0
            }
        }
    }

    fn delete(&mut self, key: Key, write: Write) -> usize {
        match self.latest.remove(&key) {
            Some(put) if put.is_new => put.write.size() + write.size(),
            earlier => {
                self.latest.insert(key, Latest { write, is_new: false });
                earlier.map_or(0, |earlier| earlier.write.size())
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use lebre_engine::data::{Chunk, Marks, Message, State};
    use rand::rngs::StdRng;
    use rand::{Rng, SeedableRng};

    use super::*;

    const QUEUE: QueueKey = QueueKey { shard: 0, id: 1 };
    const TIER: Tier = Tier::Durable;

    /// What a database would hold: the put that each key has.
    type Model = BTreeMap<(Seq, u8), Write>;

    fn apply(model: &mut Model, write: &Write) {
        match write {
            Write::PutChunk { first, .. } => drop(model.insert((*first, 0), write.clone())),
            Write::PutMarks { first, .. } => drop(model.insert((*first, 1), write.clone())),
            Write::PutState(_) => drop(model.insert((Seq::MAX, 0), write.clone())),
            Write::DeleteChunk { first, .. } => drop(model.remove(&(*first, 0))),
            Write::DeleteMarks { first, .. } => drop(model.remove(&(*first, 1))),
            Write::DeleteState(_) => drop(model.remove(&(Seq::MAX, 0))),
            Write::DeleteRange { range, .. } => model.retain(|key, _| !range.contains(&key.0)),
            other => panic!("{other:?}"),
        }
    }

    fn put(first: Seq, enqueued_at: u64) -> Write {
        let chunk = Chunk::of(&Message { properties: b"\0\0", ..Message::default() });
        Write::PutChunk { tier: TIER, first, enqueued_at, chunk }
    }

    fn mark(first: Seq, returns: u32) -> Write {
        let marks = Marks { settled: Vec::new(), returned: vec![(0..1, returns)] };
        Write::PutMarks { tier: TIER, first, marks }
    }

    fn delete(first: Seq) -> Vec<Write> {
        vec![Write::DeleteChunk { tier: TIER, first }, Write::DeleteMarks { tier: TIER, first }]
    }

    fn add(buffer: &mut Buffer, writes: Vec<Write>) {
        buffer
            .add(Batch { queues: vec![QueueUpdate { queue: QUEUE, writes }], ..Batch::default() });
    }

    #[test]
    fn a_sealed_buffer_has_the_effect_of_all_its_writes() {
        for seed in 0..200 {
            let mut random = StdRng::seed_from_u64(seed);
            let [mut expected, mut found] = [Model::new(), Model::new()];
            for _ in 0..10 {
                let mut buffer = Buffer::default();
                for step in 0..random.random_range(0..30) {
                    let first = random.random_range(0..6);
                    let state = State::Schedule { next_serial: step.into() };
                    let writes = match random.random_range(0..10) {
                        0 => vec![Write::DeleteRange { tier: TIER, range: first..first + 2 }],
                        1 => vec![Write::PutState(state)],
                        2 => vec![Write::DeleteState(state)],
                        _ if !expected.contains_key(&(first, 0)) => vec![put(first, step.into())],
                        3..6 => vec![mark(first, step)],
                        _ => delete(first),
                    };
                    for write in &writes {
                        apply(&mut expected, write);
                    }
                    add(&mut buffer, writes);
                }
                let range = random.random_range(0..4)..5;
                let first_change = buffer.first_change(QUEUE, &range);
                let unchanged = (range.start, 0)..(first_change.unwrap_or(range.end), 0);
                assert!(
                    found.range(unchanged.clone()).eq(expected.range(unchanged)),
                    "seed {seed}"
                );
                let sealed = buffer.seal();
                assert_eq!(sealed.first_change(QUEUE, &range), first_change, "seed {seed}");
                let Sealed { updates, bytes, .. } = sealed;
                let writes = || updates.iter().flat_map(|update| &update.writes);
                writes().for_each(|write| apply(&mut found, write));
                assert_eq!(found, expected, "seed {seed}");
                assert_eq!(bytes, writes().map(Write::size).sum::<usize>(), "seed {seed}");
            }
        }
    }

    #[test]
    fn a_chunk_that_is_settled_in_the_buffer_leaves_no_write() {
        let mut buffer = Buffer::default();
        for writes in [vec![put(0, 0), put(1, 0)], vec![mark(0, 1)], vec![mark(0, 2)], delete(0)] {
            add(&mut buffer, writes);
        }
        assert_eq!(buffer.seal().updates[0].writes, [put(1, 0)]);
    }
}
