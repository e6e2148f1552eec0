//! A chunk that a queue is keeping track of in memory.

use std::ops::Range;

use lebre_store::{Chunk, StoredChunk, Tier};
use rangemap::RangeSet;

use super::Position;
use crate::handoff::chunk_cost;

#[derive(Debug)]
pub struct Slot {
    pub count: u32,
    /// Absent when memory was short. The chunk is then on disk.
    pub body: Option<Chunk>,
    /// Where it is on disk, if it is.
    pub tier: Option<Tier>,
    /// A durable chunk is delivered only once the journal has reached this.
    pub committed_at: Position,
    pub unsettled: u32,
    /// Kept for durable chunks only.
    settled: RangeSet<u32>,
    pub has_settled_record: bool,
    /// The index and byte offset of the message after the last one taken.
    bookmark: (u32, usize),
}

impl Slot {
    pub fn new(chunk: Chunk, tier: Option<Tier>, committed_at: Position) -> Self {
        Self {
            count: chunk.count(),
            unsettled: chunk.count(),
            body: Some(chunk),
            tier,
            committed_at,
            settled: RangeSet::new(),
            has_settled_record: false,
            bookmark: (0, 0),
        }
    }

    pub fn loaded(stored: StoredChunk) -> Self {
        let mut slot = Self::new(stored.chunk, Some(stored.tier), 0);
        slot.has_settled_record = !stored.settled.is_empty();
        for range in stored.settled {
            slot.settle(range);
        }
        slot
    }

    pub fn is_durable(&self) -> bool {
        self.tier == Some(Tier::Durable)
    }

    pub fn memory(&self) -> usize {
        self.body.as_ref().map_or(0, chunk_cost)
    }

    /// `range` must not have been settled before.
    pub fn settle(&mut self, range: Range<u32>) {
        self.unsettled -= range.end - range.start;
        if self.unsettled > 0 && self.is_durable() {
            self.settled.insert(range);
        }
    }

    pub fn settled_ranges(&self) -> Vec<Range<u32>> {
        self.settled.iter().cloned().collect()
    }

    pub fn unsettled_ranges(&self) -> Vec<Range<u32>> {
        self.settled.gaps(&(0..self.count)).collect()
    }

    /// Messages from `index` on, if the body is in memory.
    pub fn run(&mut self, index: u32, max_count: u32, max_bytes: usize) -> Option<Chunk> {
        let body = self.body.as_ref()?;
        let (known, offset) = if self.bookmark.0 <= index { self.bookmark } else { (0, 0) };
        let offset = body.skip(offset, index - known);
        let run = body.run(index, offset, max_count, max_bytes);
        self.bookmark = (index + run.count(), offset + run.size());
        Some(run)
    }
}
