//! Moving a backlog between memory and disk.

use std::ops::Range;

use lebre_store::{Loaded, Seq, Tier};

use super::Backlog;
use crate::queue::Position;
use crate::queue::slot::Slot;

/// A read in progress.
#[derive(Debug)]
pub struct Loading {
    /// If this has moved by the time the read returns, the read no longer continues the slots.
    paged_from: Seq,
    /// Chunks that were appended meanwhile. Without them a steady publisher would always be a
    /// read ahead, and the queue would never leave the disk.
    appended: Vec<(Seq, Slot)>,
    appended_memory: usize,
}

const MAX_APPENDED_BYTES: usize = 2 * 1024 * 1024;

impl Backlog {
    pub fn memory(&self) -> usize {
        self.memory + self.loading.as_ref().map_or(0, |loading| loading.appended_memory)
    }

    pub(super) fn keep_while_loading(&mut self, first: Seq, slot: Slot) {
        if let Some(loading) = &mut self.loading
            && loading.appended_memory < MAX_APPENDED_BYTES
        {
            loading.appended_memory += slot.memory();
            loading.appended.push((first, slot));
        }
    }

    /// What to read, and the journal position to wait for first. It reads if a `waiting` taker
    /// needs it, or to have `ahead_bytes` of fresh messages in memory.
    pub fn start_read(
        &mut self,
        waiting: bool,
        ahead_bytes: usize,
    ) -> Option<(Range<Seq>, Position)> {
        if self.loading.is_some() {
            return None;
        }
        let next =
            self.available.first().and_then(|next| self.slots.range(..=next.start).next_back());
        let from = match next {
            Some((&first, slot)) if slot.body.is_none() => waiting.then_some(first)?,
            _ if !self.is_paged() => return None,
            None if waiting => self.paged_from,
            _ if self.is_evicted => return None,
            _ => (self.fresh_memory < ahead_bytes).then_some(self.paged_from)?,
        };
        let paged_from = self.paged_from;
        self.loading = Some(Loading { paged_from, appended: Vec::new(), appended_memory: 0 });
        // What comes back before the horizon lets it out would only be evicted again.
        let deliverable_at = if self.is_evicted { self.horizon.latest_at() } else { 0 };
        Some((from..self.tail, self.written_at.max(deliverable_at)))
    }

    pub fn finish_read(&mut self, loaded: Loaded) {
        let Some(loading) = self.loading.take() else { return };
        let continues = loading.paged_from == self.paged_from;
        for stored in loaded.chunks {
            if stored.first >= loading.paged_from {
                if continues {
                    self.admit(stored.first, Slot::loaded(stored));
                }
            } else if let Some(slot) = self.slots.get_mut(&stored.first)
                && slot.body.is_none()
                && self.available.overlaps(&(stored.first..stored.first + Seq::from(slot.count)))
            {
                slot.body = Some(stored.chunk);
                self.memory += slot.memory();
            }
        }
        if !continues {
            return;
        }
        self.paged_from = self.paged_from.max(loaded.covered.end);
        for (first, slot) in loading.appended {
            if first == self.paged_from {
                self.admit(first, slot);
            }
        }
        if !self.is_paged() && self.paged_count > 0 {
            let (queue, count) = (loaded.queue.id, self.paged_count);
            tracing::error!(queue, count, "stored data is damaged: messages are missing");
            self.paged_count = 0;
            self.durable_count = self.durable_count_in_slots();
            self.unwritten.state = true;
        }
    }

    /// Frees every body, writing to scratch those that are nowhere else.
    pub fn evict(&mut self, position: Position) {
        let mut spilled = Vec::new();
        for (&first, slot) in &mut self.slots {
            if let Some(chunk) = slot.body.take()
                && slot.tier.is_none()
            {
                slot.tier = Some(Tier::Scratch);
                spilled.push((first, chunk));
            }
        }
        for (first, chunk) in spilled {
            self.put_chunk(Tier::Scratch, first, chunk, position);
        }
        let fresh = self.slots.split_off(&self.cursor);
        if let Some(&first) = fresh.keys().next() {
            let count: u64 = fresh.values().map(|slot| u64::from(slot.unsettled)).sum();
            self.available.remove(first..self.paged_from);
            self.available_count -= count;
            self.paged_count += count;
            self.paged_from = first;
        }
        (self.memory, self.fresh_memory, self.is_evicted) = (0, 0, true);
        if let Some(loading) = &mut self.loading {
            (loading.appended, loading.appended_memory) = (Vec::new(), 0);
        }
    }
}
