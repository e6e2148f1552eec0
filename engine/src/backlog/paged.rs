//! The chunks of a lane that are only on disk.
//!
//! After a failover, consumers may hold some of their messages. Holding a message needs its chunk's
//! slot, and so a read, and reading them all first would pause the queue for as long as that takes.
//! So such messages are *reserved* instead: deliveries pass over them, they are read when the lane
//! has nothing else to read, and they are held as each chunk arrives.

use std::ops::Range;

use rangemap::RangeSet;

use super::reads::WantedRead;
use super::resident::Resident;
use crate::data::{Seq, Tally};

/// Roughly the bytes that a message takes beyond its body.
const MESSAGE_OVERHEAD_BYTES: u64 = 64;

#[derive(Debug, Default)]
pub struct Paged {
    /// The ranges in which paged chunks start. No slot lies within a range, and there is a slot
    /// between any two.
    ranges: RangeSet<Seq>,
    /// The unsettled messages of those chunks, reserved ones included.
    tally: Tally,
    reserved: Option<Box<Reserved>>,
}

#[derive(Debug, Default)]
struct Reserved {
    /// The reserved messages, which all lie within the paged ranges.
    ranges: RangeSet<Seq>,
    count: u64,
    /// No paged message before this is ready.
    searched_to: Seq,
}

pub fn overlap(a: &Range<Seq>, b: &Range<Seq>) -> Range<Seq> {
    a.start.max(b.start)..a.end.min(b.end)
}

impl Paged {
    pub fn restored(range: Range<Seq>, tally: Tally) -> Self {
        Self {
            ranges: (tally.count > 0).then_some(range).into_iter().collect(),
            tally,
            reserved: None,
        }
    }

    pub fn ranges(&self) -> &RangeSet<Seq> {
        &self.ranges
    }

    pub fn tally(&self) -> Tally {
        self.tally
    }

    pub fn exceeds(&self, bytes: usize) -> bool {
        self.tally.body_bytes + self.tally.count * MESSAGE_OVERHEAD_BYTES > bytes as u64
    }

    /// Adds a chunk that has gone to disk, with its unsettled messages.
    pub fn insert(&mut self, chunk: Range<Seq>, ready: Tally) {
        if let Some(reserved) = &mut self.reserved {
            reserved.searched_to = reserved.searched_to.min(chunk.start);
        }
        self.ranges.insert(chunk);
        self.tally += ready;
    }

    /// Removes a range that has been read, with the messages that were found in it.
    pub fn remove(&mut self, range: Range<Seq>, found: Tally) {
        self.ranges.remove(range);
        self.tally -= found;
    }

    /// Makes the ranges and the tally agree after a read. Returns how many messages were counted
    /// and cannot be found, which only damage causes.
    pub fn reconcile(&mut self) -> u64 {
        if self.tally.count == 0 {
            self.ranges.clear();
        } else if self.ranges.is_empty() {
            return std::mem::take(&mut self.tally).count;
        }
        0
    }

    /// Joins the paged ranges between the slots on either side of `seq`, so that their number
    /// does not grow with the backlog.
    pub fn join_around(&mut self, seq: Seq, resident: &Resident, tail: Seq) {
        if self.ranges.len() < 2 {
            return;
        }
        let start = resident.slots().range(..seq).next_back().map_or(0, |(first, _)| *first);
        let end = resident.slots().range(seq..).next().map_or(tail, |(first, _)| *first);
        let between = self.ranges.overlapping(start..end).cloned();
        if let Some(joined) = between.reduce(|first, last| first.start..last.end) {
            self.ranges.insert(joined);
        }
    }

    /// Reserves the paged parts of `range`, and returns those that were not reserved before.
    pub fn reserve(&mut self, range: &Range<Seq>) -> Vec<Range<Seq>> {
        let mut parts = Vec::new();
        for paged in self.ranges.overlapping(range) {
            let reserved = self.reserved.get_or_insert_default();
            parts.extend(reserved.ranges.gaps(&overlap(paged, range)));
        }
        if let Some(reserved) = &mut self.reserved {
            reserved.count += parts.iter().map(|part| part.end - part.start).sum::<u64>();
            reserved.ranges.extend(parts.iter().cloned());
        }
        parts
    }

    /// Ends the reservation of `range`.
    pub fn unreserve(&mut self, range: &Range<Seq>) {
        if let Some(reserved) = &mut self.reserved {
            debug_assert!(
                reserved.ranges.gaps(range).next().is_none(),
                "only reserved messages are unreserved"
            );
            reserved.ranges.remove(range.clone());
            reserved.count -= range.end - range.start;
            if self.ranges.overlaps(range) {
                reserved.searched_to = reserved.searched_to.min(range.start);
            }
        }
        self.reserved.take_if(|reserved| reserved.ranges.is_empty());
    }

    /// The paged messages that are ready. Their sizes are unknown while some are reserved, and then
    /// count as zero, so that a limit on bytes never drops a message because of held ones.
    #[inline]
    pub fn ready(&self) -> Tally {
        self.reserved.as_ref().map_or(self.tally, |reserved| Tally {
            count: self.tally.count.saturating_sub(reserved.count),
            body_bytes: 0,
        })
    }

    /// The first paged number that is not reserved.
    #[inline]
    pub fn oldest_ready(&mut self, tail: Seq) -> Option<Seq> {
        let Some(reserved) = &mut self.reserved else {
            return self.ranges.first().map(|paged| paged.start);
        };
        let rest = reserved.searched_to..tail;
        let mut paged = self.ranges.overlapping(&rest).filter(|_| !rest.is_empty());
        let gap = paged.find_map(|paged| reserved.ranges.gaps(&overlap(paged, &rest)).next());
        reserved.searched_to = gap.as_ref().map_or(tail, |gap| gap.start);
        gap.map(|gap| gap.start)
    }

    /// The read that brings the chunk with this paged number, which need not be the chunk's first.
    pub fn read_of(&self, seq: Seq) -> Option<WantedRead> {
        let paged = self.ranges.get(&seq)?;
        Some(if paged.start < seq {
            WantedRead::Newest(paged.start..seq + 1)
        } else {
            WantedRead::Oldest(paged.clone())
        })
    }

    pub fn read_of_reserved(&self) -> Option<WantedRead> {
        self.read_of(self.reserved.as_ref()?.ranges.first()?.start)
    }
}
