//! What a queue has had from each outbox that forwards to it, so that a resend adds nothing.
//!
//! For the latest batch it knows each message. A high-water mark would not do: if bindings change
//! before a resend, a message that was for another queue can become this one's.

use std::collections::BTreeMap;

use rangemap::RangeSet;

use crate::catalog::Catalog;
use crate::data::{Chunk, ChunkBuilder, QueueKey, Seq, State, Write};

#[derive(Debug, Default)]
struct Had {
    floor: Seq,
    since: RangeSet<Seq>,
    is_stored: bool,
}

impl Had {
    fn state(&self, source: QueueKey) -> State {
        State::Source { source, floor: self.floor, since: self.since.iter().cloned().collect() }
    }
}

#[derive(Debug, Default)]
pub struct Sources {
    all: BTreeMap<QueueKey, Had>,
    /// How many there were after the deleted ones were last dropped.
    live: usize,
    pub writes: Vec<Write>,
}

impl Sources {
    pub fn restored(states: &[State]) -> Self {
        let had = |state: &State| {
            let State::Source { source, floor, since } = state else { return None };
            let since = since.iter().filter(|range| !range.is_empty()).cloned().collect();
            Some((*source, Had { floor: *floor, since, is_stored: true }))
        };
        Self { all: states.iter().filter_map(had).collect(), ..Self::default() }
    }

    /// The messages of a chunk that the queue has not had, and their numbers.
    pub fn only_new(
        &self,
        source: QueueKey,
        chunk: Chunk,
        seqs: &[Seq],
    ) -> Option<(Chunk, Vec<Seq>)> {
        let had = self.all.get(&source);
        let is_new =
            |seq: &Seq| had.is_none_or(|had| *seq >= had.floor && !had.since.contains(seq));
        let new: Vec<_> = seqs.iter().copied().filter(is_new).collect();
        if new.len() == chunk.count() as usize {
            return Some((chunk, new));
        }
        let mut builder = ChunkBuilder::default();
        for (message, _) in chunk.messages().zip(seqs).filter(|(_, seq)| is_new(seq)) {
            builder.push(&message);
        }
        (!new.is_empty()).then(|| (builder.finish(), new))
    }

    /// Only numbers that the source has stored may be stored here. It uses the others again after
    /// a restart.
    pub fn record(
        &mut self,
        source: QueueKey,
        floor: Seq,
        taken: &[Seq],
        store: bool,
        catalog: &Catalog,
    ) {
        if taken.is_empty() {
            return;
        }
        let had = self.all.entry(source).or_default();
        if floor > had.floor {
            had.since.remove(0..floor);
            had.floor = floor;
        }
        let runs = taken.chunk_by(|a, b| a + 1 == *b);
        had.since.extend(runs.map(|run| run[0]..run[0] + run.len() as Seq));
        had.is_stored |= store;
        self.writes.extend(store.then(|| Write::PutState(had.state(source))));
        if self.all.len() > 2 * self.live {
            self.remove(|source| catalog.queue(source).is_none());
            self.live = self.all.len();
        }
    }

    pub fn remove(&mut self, is_gone: impl Fn(QueueKey) -> bool) {
        for (source, had) in self.all.extract_if(.., |source, _| is_gone(*source)) {
            self.writes.extend(had.is_stored.then(|| Write::DeleteState(had.state(source))));
        }
    }
}
