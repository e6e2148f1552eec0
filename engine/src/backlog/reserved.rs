//! Paged messages that consumers hold from before a failover.
//!
//! Holding a message takes its chunk's slot, and so a read. Reading them all first would pause the
//! queue for as long as that takes. So they are *reserved* instead: passed over by deliveries, read
//! when the lane has nothing else to read, and held as each chunk comes.

use std::ops::Range;

use rangemap::RangeSet;

use super::Backlog;
use super::paging::Want;
use crate::data::{Seq, Tally};

#[derive(Debug, Default)]
pub struct Reserved {
    /// They all lie within the lane's paged ranges.
    ranges: RangeSet<Seq>,
    count: u64,
    /// No paged message before this is ready.
    pub searched_to: Seq,
}

fn overlap(a: &Range<Seq>, b: &Range<Seq>) -> Range<Seq> {
    a.start.max(b.start)..a.end.min(b.end)
}

impl Backlog {
    /// Reserves what is paged of `range`, and returns the parts that were not reserved before.
    pub fn reserve(&mut self, range: &Range<Seq>) -> Vec<Range<Seq>> {
        let mut parts = Vec::new();
        for paged in self.paged.overlapping(range) {
            let reserved = self.reserved.get_or_insert_default();
            parts.extend(reserved.ranges.gaps(&overlap(paged, range)));
        }
        if let Some(reserved) = &mut self.reserved {
            reserved.count += parts.iter().map(|part| part.end - part.start).sum::<u64>();
            reserved.ranges.extend(parts.iter().cloned());
        }
        parts
    }

    /// Ends a reservation. What has been read of it is ready, and is returned to be held.
    pub fn unreserve(&mut self, range: &Range<Seq>) -> Vec<Range<Seq>> {
        if let Some(reserved) = &mut self.reserved {
            reserved.ranges.remove(range.clone());
            reserved.count -= range.end - range.start;
            if self.paged.overlaps(range) {
                reserved.searched_to = reserved.searched_to.min(range.start);
            }
        }
        self.reserved.take_if(|reserved| reserved.ranges.is_empty());
        self.oldest_expiry = None;
        self.available.overlapping(range).map(|ready| overlap(ready, range)).collect()
    }

    /// The paged messages that are ready. Their sizes are unknown while some are reserved, and count
    /// as nothing: a limit on bytes must never drop a message for the sake of held ones.
    #[inline]
    pub(super) fn ready_on_disk(&self) -> Tally {
        self.reserved.as_ref().map_or(self.paged_tally, |reserved| Tally {
            count: self.paged_tally.count.saturating_sub(reserved.count),
            body_bytes: 0,
        })
    }

    /// The first paged number that is not reserved.
    #[inline]
    pub(super) fn oldest_on_disk(&mut self) -> Option<Seq> {
        let Some(reserved) = &mut self.reserved else {
            return self.paged.first().map(|paged| paged.start);
        };
        let rest = reserved.searched_to..self.tail;
        let mut paged = self.paged.overlapping(&rest).filter(|_| !rest.is_empty());
        let gap = paged.find_map(|paged| reserved.ranges.gaps(&overlap(paged, &rest)).next());
        reserved.searched_to = gap.as_ref().map_or(self.tail, |gap| gap.start);
        gap.map(|gap| gap.start)
    }

    /// The read that brings the chunk of a paged number, which need not be the chunk's first.
    pub(super) fn read_of(&self, seq: Seq) -> Option<Want> {
        let paged = self.paged.get(&seq)?;
        Some(if paged.start < seq {
            Want::Newest(paged.start..seq + 1)
        } else {
            Want::Oldest(paged.clone())
        })
    }

    pub(super) fn read_of_reserved(&self) -> Option<Want> {
        self.read_of(self.reserved.as_ref()?.ranges.first()?.start)
    }

    /// Has this paged number read before anything else.
    pub fn read_first(&mut self, seq: Seq) {
        self.want = self.read_of(seq).or(self.want.take());
    }

    pub fn has_paged(&self) -> bool {
        !self.paged.is_empty()
    }
}
