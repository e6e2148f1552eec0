//! Parts of a queue, as operators ask for them and get them.

use std::ops::Range;

use serde::{Deserialize, Serialize};

use crate::data::{Chunk, Millis, Query, Seq};

/// A page ends at this size, so that reading it keeps a shard from its clients only briefly.
pub(crate) const PAGE_BYTES: usize = 256 * 1024;

/// Messages of one lane.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Span {
    pub range: Range<Seq>,
    /// No chunk that starts before the range reaches into the range.
    pub is_aligned: bool,
}

/// Consecutive messages that have the same history.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct BrowsedRun {
    pub first: Seq,
    pub messages: Chunk,
    pub enqueued_at: Millis,
    pub redelivered: bool,
    pub is_durable: bool,
    pub is_held: bool,
}

/// The first messages of a span. A page may be empty although `rest` is not.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Page {
    pub runs: Vec<BrowsedRun>,
    pub rest: Span,
    bytes: usize,
}

impl Span {
    /// Reads the chunk that starts at `first`.
    pub(crate) fn query_for(first: Seq) -> Query {
        Query::Chunks { range: first..first + 1, backwards: true, max_bytes: 1 }
    }

    /// Reads the span's first chunks among those that start in `stored`.
    pub(crate) fn query_within(&self, stored: &Range<Seq>) -> Query {
        let Range { start, end } = self.range;
        if self.is_aligned || start <= stored.start {
            let range = start.max(stored.start)..end.min(stored.end);
            Query::Chunks { range, backwards: false, max_bytes: PAGE_BYTES }
        } else {
            Query::Chunks { range: stored.start..start + 1, backwards: true, max_bytes: 1 }
        }
    }
}

impl BrowsedRun {
    pub fn range(&self) -> Range<Seq> {
        self.first..self.first + Seq::from(self.messages.count())
    }
}

impl Page {
    pub(crate) fn push(&mut self, run: BrowsedRun) {
        self.bytes += run.messages.cost();
        self.runs.push(run);
    }

    pub(crate) fn is_full(&self) -> bool {
        self.bytes >= PAGE_BYTES
    }

    /// Ends the page, at the boundary of a chunk.
    pub(crate) fn until(self, rest: Range<Seq>) -> Self {
        Self { rest: Span { range: rest, is_aligned: true }, ..self }
    }
}
