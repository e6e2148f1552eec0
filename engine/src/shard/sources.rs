//! What a queue has received from each outbox that forwards to it, so that a resend adds nothing.
//!
//! Each message of the latest batch is recorded. A high-water mark would not do: if bindings change
//! before a resend, a message that was routed to another queue can be routed to this one.

use std::collections::BTreeMap;

use rangemap::RangeSet;

use crate::catalog::Catalog;
use crate::data::{Chunk, ChunkBuilder, QueueKey, Seq, State, Write};

#[derive(Debug, Default)]
struct Received {
    /// All that was meant for this queue below this number has been received.
    floor: Seq,
    /// The numbers that have been received from `floor` on.
    since: RangeSet<Seq>,
    is_stored: bool,
}

impl Received {
    fn state(&self, source: QueueKey) -> State {
        State::Source { source, floor: self.floor, since: self.since.iter().cloned().collect() }
    }
}

#[derive(Debug, Default)]
pub struct Sources {
    all: BTreeMap<QueueKey, Received>,
    /// How many sources were left when the deleted ones were last removed.
    live: usize,
    writes: Vec<Write>,
}

impl Sources {
    pub fn restored(states: &[State]) -> Self {
        let received = |state: &State| {
            let State::Source { source, floor, since } = state else { return None };
            let since = since.iter().filter(|range| !range.is_empty()).cloned().collect();
            Some((*source, Received { floor: *floor, since, is_stored: true }))
        };
        Self { all: states.iter().filter_map(received).collect(), ..Self::default() }
    }

    /// The messages of a chunk that the queue has not received before, and their numbers.
    pub fn only_new(
        &self,
        source: QueueKey,
        chunk: Chunk,
        seqs: &[Seq],
    ) -> Option<(Chunk, Vec<Seq>)> {
        let received = self.all.get(&source);
        let is_new = |seq: &Seq| {
            received.is_none_or(|received| *seq >= received.floor && !received.since.contains(seq))
        };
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

    /// Records the `taken` messages of the batch that starts at `floor`. Only numbers that the
    /// source has stored may be stored here, because the source uses the others again after a
    /// restart.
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
        let received = self.all.entry(source).or_default();
        if floor > received.floor {
            received.since.remove(0..floor);
            received.floor = floor;
        }
        let runs = taken.chunk_by(|a, b| a + 1 == *b);
        received.since.extend(runs.map(|run| run[0]..run[0] + run.len() as Seq));
        received.is_stored |= store;
        self.writes.extend(store.then(|| Write::PutState(received.state(source))));
        if self.all.len() > 2 * self.live {
            self.remove(|source| catalog.queue(source).is_none());
            self.live = self.all.len();
        }
    }

    pub fn take_writes(&mut self) -> Vec<Write> {
        std::mem::take(&mut self.writes)
    }

    /// The writes that remove every record, for a queue that is being removed.
    pub fn discard(mut self) -> Vec<Write> {
        self.remove(|_| true);
        self.writes
    }

    fn remove(&mut self, is_gone: impl Fn(QueueKey) -> bool) {
        for (source, received) in self.all.extract_if(.., |source, _| is_gone(*source)) {
            self.writes
                .extend(received.is_stored.then(|| Write::DeleteState(received.state(source))));
        }
    }
}
