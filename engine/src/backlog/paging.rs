//! Moving a lane's chunks between memory and disk.

use std::ops::Range;

use super::slot::Slot;
use super::{Backlog, marks_write, widen};
use crate::data::{Query, Seq, StoredChunk, Tally, Tier, Write};

/// About what a message takes beyond its body.
const MESSAGE_OVERHEAD_BYTES: u64 = 64;

/// What someone is waiting to have read.
#[derive(Debug)]
pub enum Want {
    /// The body of the slot that starts here.
    Body(Seq),
    Oldest(Range<Seq>),
    Newest(Range<Seq>),
    /// The last chunk in the range, to choose a message from.
    Choice(Range<Seq>),
}

/// A read in progress. Only a purge can change the paged range that it covers.
#[derive(Debug, PartialEq, Eq)]
pub enum Loading {
    Body,
    Paged,
    Choice,
    Purged,
}

impl Backlog {
    pub fn memory(&self) -> usize {
        self.memory
    }

    /// The memory of chunks from which nothing has been taken yet.
    pub fn fresh_memory(&self) -> usize {
        self.fresh_memory
    }

    /// Whether more than about `bytes` are paged. If fewer are, new chunks can stay in memory while
    /// the rest is read. Otherwise a steady publisher would always be one read ahead.
    pub fn is_paged_beyond(&self, bytes: usize) -> bool {
        self.paged_tally.body_bytes + self.paged_tally.count * MESSAGE_OVERHEAD_BYTES > bytes as u64
    }

    /// Makes sure that a chunk is on disk.
    fn spill(&mut self, first: Seq, slot: &mut Slot) {
        if let (None, Some(chunk)) = (slot.tier, slot.body.clone()) {
            let tier = Tier::Scratch;
            let enqueued_at = slot.enqueued_at;
            self.unwritten.writes.push(Write::PutChunk { tier, first, enqueued_at, chunk });
            slot.tier = Some(tier);
            self.has_scratch = true;
        }
    }

    pub(super) fn store_paged(&mut self, first: Seq, mut slot: Slot, ready: Tally) {
        self.spill(first, &mut slot);
        self.unwritten.writes.extend(marks_write(first, &mut slot));
        self.paged.insert(widen(first, &(0..slot.count)));
        self.paged_tally += ready;
        if let Some(reserved) = &mut self.reserved {
            reserved.searched_to = reserved.searched_to.min(first);
        }
        self.join_paged_around(first);
    }

    /// Gives up a slot of which nothing is held.
    pub(super) fn page_out(&mut self, first: Seq) {
        let Some(mut slot) = self.take_slot(first) else { return };
        let ready = slot.unsettled_tally();
        self.available.remove(widen(first, &(0..slot.count)));
        self.available_tally -= ready;
        self.store_paged(first, slot, ready);
    }

    /// Joins the paged ranges between the slots on either side of `seq`, so that their number
    /// does not grow with the backlog.
    pub(super) fn join_paged_around(&mut self, seq: Seq) {
        if self.paged.len() < 2 {
            return;
        }
        let start = self.slots.range(..seq).next_back().map_or(0, |(first, _)| *first);
        let end = self.slots.range(seq..).next().map_or(self.tail, |(first, _)| *first);
        let between = self.paged.overlapping(start..end).cloned();
        if let Some(joined) = between.reduce(|first, last| first.start..last.end) {
            self.paged.insert(joined);
        }
    }

    /// Frees every body.
    pub fn evict(&mut self) {
        for first in self.slots.keys().copied().collect::<Vec<_>>() {
            if self.slots.get(&first).is_some_and(|slot| !slot.is_any_held()) {
                self.page_out(first);
            } else if let Some(mut slot) = self.take_slot(first) {
                self.spill(first, &mut slot);
                slot.drop_body();
                self.slots.insert(first, slot);
            }
        }
        self.is_evicted = true;
    }

    pub(super) fn forget_reads(&mut self) {
        self.want = None;
        if let Some(loading) = &mut self.loading {
            *loading = Loading::Purged;
        }
    }

    /// What to read: what someone is waiting for, or else enough to have `ahead_bytes` of the
    /// oldest messages in memory. It must be read after all earlier writes.
    pub fn start_read(&mut self, ahead_bytes: usize, max_bytes: usize) -> Option<Query> {
        let want = self.want.take();
        if self.loading.is_some() {
            return None;
        }
        let is_running_out = self.fresh_memory < ahead_bytes && !self.is_evicted;
        let ahead = self.oldest_on_disk().filter(|_| is_running_out);
        let want = want.or_else(|| self.read_of(ahead?)).or_else(|| self.read_of_reserved());
        let (loading, range, backwards, max_bytes) = match want? {
            Want::Body(first) => (Loading::Body, first..first + 1, false, 1),
            Want::Oldest(range) => (Loading::Paged, range, false, max_bytes),
            Want::Newest(range) => (Loading::Paged, range, true, max_bytes),
            Want::Choice(range) => (Loading::Choice, range, true, 1),
        };
        self.loading = Some(loading);
        Some(Query::Chunks { range, backwards, max_bytes })
    }

    pub fn finish_read(&mut self, covered: Range<Seq>, chunks: Vec<StoredChunk>) {
        // What was wanted earlier in this turn may be among these, and must not come twice.
        self.want = None;
        match self.loading.take() {
            None | Some(Loading::Purged) => {}
            Some(Loading::Body) => {
                for stored in chunks {
                    if let Some(slot) =
                        self.slots.get_mut(&stored.first).filter(|it| it.body.is_none())
                    {
                        slot.body = Some(stored.chunk);
                        slot.is_shared = stored.is_shared;
                        self.memory += slot.memory();
                    }
                }
            }
            Some(loading) => self.page_in(covered, chunks, loading == Loading::Choice),
        }
    }

    fn page_in(&mut self, covered: Range<Seq>, chunks: Vec<StoredChunk>, is_choice: bool) {
        let start = covered.start;
        self.paged.remove(covered);
        for stored in chunks {
            let range = stored.range();
            self.paged.remove(range.clone());
            let ready = self.admit(stored.first, Slot::loaded(stored));
            self.paged_tally -= ready;
            if is_choice {
                self.choice = self.choose_within(&range);
            }
        }
        self.join_paged_around(start);
        if self.paged_tally.count == 0 {
            self.paged.clear();
        } else if self.paged.is_empty() {
            let count = self.paged_tally.count;
            tracing::error!(count, "stored data is damaged: messages are missing");
            self.paged_tally = Tally::default();
            self.durable_tally = self.durable_in_slots();
            self.unwritten.state = true;
        }
    }
}
