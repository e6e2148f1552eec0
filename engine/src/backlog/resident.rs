//! The chunks of a lane that have a slot in memory, and which of their messages are ready.

use std::collections::BTreeMap;
use std::ops::Range;

use rangemap::RangeSet;

use super::slot::{Slot, narrow, widen};
use crate::data::{Seq, StoredChunk, Tally};

#[derive(Debug, Default)]
pub struct Resident {
    /// By the number of each chunk's first message.
    slots: BTreeMap<Seq, Slot>,
    ready: RangeSet<Seq>,
    ready_tally: Tally,
    memory: usize,
    fresh_memory: usize,
}

impl Resident {
    pub fn slots(&self) -> &BTreeMap<Seq, Slot> {
        &self.slots
    }

    pub fn slot_mut(&mut self, first: Seq) -> Option<&mut Slot> {
        self.slots.get_mut(&first)
    }

    pub fn ready(&self) -> &RangeSet<Seq> {
        &self.ready
    }

    pub fn ready_tally(&self) -> Tally {
        self.ready_tally
    }

    pub fn memory(&self) -> usize {
        self.memory
    }

    pub fn fresh_memory(&self) -> usize {
        self.fresh_memory
    }

    pub fn unsettled_tally(&mut self) -> Tally {
        self.slots.values_mut().map(Slot::unsettled_tally).sum()
    }

    pub fn durable_tally(&mut self) -> Tally {
        self.slots.values_mut().filter(|slot| slot.is_durable()).map(Slot::unsettled_tally).sum()
    }

    /// Gives a chunk a slot, and returns its ready messages.
    pub fn admit(&mut self, first: Seq, mut slot: Slot) -> Tally {
        debug_assert!(!self.slots.contains_key(&first), "a chunk has at most one slot");
        let mut tally = Tally::default();
        for range in slot.unsettled_ranges() {
            tally += slot.tally(&range);
            self.ready.insert(widen(first, &range));
        }
        self.ready_tally += tally;
        self.memory += slot.memory();
        self.fresh_memory += slot.memory();
        self.slots.insert(first, slot);
        tally
    }

    /// The slot that has the start of `range`, and the part of `range` within it.
    pub fn locate(&mut self, range: &Range<Seq>) -> Option<(Seq, &mut Slot, Range<u32>)> {
        let (&first, slot) = self.slots.range_mut(..=range.start).next_back()?;
        let within = narrow(range.start - first)..narrow(range.end - first).min(slot.count);
        (!within.is_empty()).then_some((first, slot, within))
    }

    /// Marks ready messages of one chunk as held. Returns false if `range` has no such message.
    #[inline]
    pub fn hold(&mut self, range: Range<Seq>) -> bool {
        let Some((first, slot, within)) = self.locate(&range) else { return false };
        slot.ready -= within.end - within.start;
        let tally = slot.tally(&within);
        if std::mem::take(&mut slot.is_fresh) {
            self.fresh_memory -= slot.memory();
        }
        debug_assert_eq!(widen(first, &within), range, "a hold stays within one chunk");
        debug_assert!(self.ready.gaps(&range).next().is_none(), "only ready messages are taken");
        self.ready_tally -= tally;
        self.ready.remove(range);
        true
    }

    /// Marks every ready message as held, and returns them.
    pub fn hold_all(&mut self) -> RangeSet<Seq> {
        self.slots.values_mut().for_each(|slot| slot.ready = 0);
        self.ready_tally = Tally::default();
        std::mem::take(&mut self.ready)
    }

    /// Makes the held messages at the start of `range` ready, as far as they are in one chunk.
    /// Returns that chunk's first number, and where the messages end.
    pub fn requeue_start(&mut self, range: &Range<Seq>) -> Option<(Seq, Seq)> {
        let (first, slot, within) = self.locate(range)?;
        slot.ready += within.end - within.start;
        debug_assert!(slot.ready <= slot.unsettled, "only held messages are requeued");
        let tally = slot.tally(&within);
        self.ready_tally += tally;
        self.ready.insert(widen(first, &within));
        Some((first, widen(first, &within).end))
    }

    /// Removes a slot, and leaves its messages' readiness as it is.
    pub fn take(&mut self, first: Seq) -> Option<Slot> {
        let slot = self.slots.remove(&first)?;
        self.memory -= slot.memory();
        self.fresh_memory -= if slot.is_fresh { slot.memory() } else { 0 };
        Some(slot)
    }

    /// Removes a slot that has no held message, and returns it with its ready messages.
    pub fn take_ready(&mut self, first: Seq) -> Option<(Slot, Tally)> {
        let mut slot = self.take(first)?;
        debug_assert!(!slot.is_any_held(), "a chunk with held messages keeps its slot");
        let ready = slot.unsettled_tally();
        self.ready.remove(widen(first, &(0..slot.count)));
        self.ready_tally -= ready;
        Some((slot, ready))
    }

    /// Puts back a slot from `take`, without its body.
    pub fn insert_evicted(&mut self, first: Seq, mut slot: Slot) {
        slot.drop_body();
        self.slots.insert(first, slot);
    }

    /// Gives an evicted slot the body that has been read for it.
    pub fn restore_body(&mut self, stored: StoredChunk) {
        if let Some(slot) = self.slots.get_mut(&stored.first).filter(|slot| slot.body.is_none()) {
            slot.body = Some(stored.chunk);
            slot.is_shared = stored.is_shared;
            self.memory += slot.memory();
        }
    }
}
