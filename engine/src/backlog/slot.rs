//! A chunk that a lane is keeping track of in memory.

use std::ops::Range;

use rangemap::{RangeMap, RangeSet};

use crate::data::{Chunk, ChunkIndex, Marks, Millis, Seq, StoredChunk, Tally, Tier};
use crate::turn::Position;

#[derive(Debug)]
#[expect(clippy::struct_excessive_bools, reason = "they are independent facts")]
pub struct Slot {
    pub count: u32,
    body_bytes: u32,
    pub enqueued_at: Millis,
    /// `None` after an eviction. The chunk is then on disk.
    pub body: Option<Chunk>,
    /// Built when part of the chunk is first needed, and before the body is dropped.
    index: Option<ChunkIndex>,
    /// Where the chunk is on disk, or `None` if it is only in memory.
    pub tier: Option<Tier>,
    /// Other queues share the chunk on disk.
    pub is_shared: bool,
    /// A durable chunk is delivered only once the journal has reached this position, unless it
    /// `is_early`.
    pub committed_at: Position,
    pub is_early: bool,
    pub ready: u32,
    pub unsettled: u32,
    /// No message has been taken since the chunk came into memory.
    pub is_fresh: bool,
    settled: RangeSet<u32>,
    returned: RangeMap<u32, u32>,
    pub has_unwritten_marks: bool,
    pub has_stored_marks: bool,
}

impl Slot {
    pub fn new(
        chunk: Chunk,
        enqueued_at: Millis,
        tier: Option<Tier>,
        committed_at: Position,
    ) -> Self {
        Self {
            count: chunk.count(),
            body_bytes: chunk.body_bytes(),
            ready: chunk.count(),
            unsettled: chunk.count(),
            enqueued_at,
            body: Some(chunk),
            index: None,
            tier,
            is_shared: false,
            committed_at,
            is_early: false,
            is_fresh: true,
            settled: RangeSet::new(),
            returned: RangeMap::new(),
            has_unwritten_marks: false,
            has_stored_marks: false,
        }
    }

    pub fn loaded(stored: StoredChunk) -> Self {
        let mut slot = Self::new(stored.chunk, stored.enqueued_at, Some(stored.tier), 0);
        slot.is_shared = stored.is_shared;
        if let Some(marks) = stored.marks {
            slot.has_stored_marks = true;
            slot.unsettled -=
                marks.settled.iter().map(|range| range.end - range.start).sum::<u32>();
            slot.ready = slot.unsettled;
            slot.settled.extend(marks.settled);
            slot.returned.extend(marks.returned);
        }
        slot
    }

    pub fn is_durable(&self) -> bool {
        self.tier == Some(Tier::Durable)
    }

    pub fn is_any_held(&self) -> bool {
        self.ready < self.unsettled
    }

    pub fn memory(&self) -> usize {
        self.body.as_ref().map_or(0, Chunk::cost)
    }

    fn index(&mut self) -> Option<&ChunkIndex> {
        if self.index.is_none() {
            self.index = self.body.as_ref().map(Chunk::index);
        }
        self.index.as_ref()
    }

    pub fn drop_body(&mut self) {
        debug_assert!(self.tier.is_some(), "a body leaves memory only if it is on disk");
        self.index();
        self.body = None;
    }

    pub fn tally(&mut self, range: &Range<u32>) -> Tally {
        let body_bytes = if *range == (0..self.count) {
            self.body_bytes
        } else {
            self.index().map_or(0, |index| index.body_bytes(range))
        };
        Tally { count: (range.end - range.start).into(), body_bytes: body_bytes.into() }
    }

    pub fn unsettled_ranges(&self) -> Vec<Range<u32>> {
        self.settled.gaps(&(0..self.count)).collect()
    }

    pub fn unsettled_tally(&mut self) -> Tally {
        self.unsettled_ranges().iter().map(|range| self.tally(range)).sum()
    }

    /// `range` must be held.
    pub fn settle(&mut self, range: Range<u32>) {
        debug_assert!(
            range.end - range.start <= self.unsettled - self.ready,
            "only held messages are settled"
        );
        self.unsettled -= range.end - range.start;
        if self.unsettled > 0 {
            self.returned.remove(range.clone());
            self.settled.insert(range);
            self.has_unwritten_marks = true;
        }
    }

    /// The return count of the first message of `range`, and the leading part of `range` that has
    /// the same count.
    pub fn returns(&self, range: Range<u32>) -> (u32, Range<u32>) {
        match self.returned.overlapping(&range).next() {
            None => (0, range),
            Some((next, _)) if next.start > range.start => (0, range.start..next.start),
            Some((same, &count)) => (count, range.start..same.end.min(range.end)),
        }
    }

    pub fn set_returns(&mut self, range: Range<u32>, count: u32) {
        self.returned.insert(range, count);
        self.has_unwritten_marks = true;
    }

    pub fn marks(&self) -> Marks {
        let returned = self.returned.iter().map(|(range, count)| (range.clone(), *count));
        Marks { settled: self.settled.iter().cloned().collect(), returned: returned.collect() }
    }

    /// The first messages of `range`, up to the one that reaches `max_bytes`. `None` if the body is
    /// not in memory.
    pub fn part(&mut self, range: Range<u32>, max_bytes: usize) -> Option<Chunk> {
        let body = self.body.as_ref()?;
        if range == (0..self.count) && max_bytes >= body.size() {
            return Some(body.clone());
        }
        let index = self.index.get_or_insert_with(|| body.index());
        Some(body.part(index, index.fit(range, max_bytes)))
    }
}

/// Turns an offset from the start of a chunk into an index.
pub fn narrow(count: u64) -> u32 {
    u32::try_from(count).unwrap_or(u32::MAX)
}

/// Turns indexes in the chunk that starts at `first` into the numbers of its messages.
pub fn widen(first: Seq, within: &Range<u32>) -> Range<Seq> {
    first + Seq::from(within.start)..first + Seq::from(within.end)
}
