//! A queue's messages, and the writes that keep the disk in step with them.
//!
//! ```text
//!   head            cursor            paged_from              tail
//!    | slots: held,   | slots: fresh,   | on disk only:         |
//!    | or requeued    | never touched   | no entry in memory    |
//! ```

mod paging;

use std::collections::BTreeMap;
use std::ops::Range;

use lebre_store::{Chunk, QueueState, Seq, Tier, Write};
use rangemap::RangeSet;

use super::Position;
use super::horizon::Horizon;
use super::slot::Slot;
use crate::handoff::Run;

#[derive(Debug, Default)]
pub struct Backlog {
    slots: BTreeMap<Seq, Slot>,
    /// The messages in `slots` that are ready: fresh or requeued.
    available: RangeSet<Seq>,
    available_count: u64,
    cursor: Seq,
    paged_from: Seq,
    paged_count: u64,
    tail: Seq,
    /// What is below this may have been delivered, in this run or an earlier one.
    delivered_below: Seq,
    horizon: Horizon,
    /// Unsettled durable messages, ready or held.
    durable_count: u64,
    memory: usize,
    /// The part of `memory` that fresh slots take.
    fresh_memory: usize,
    loading: Option<paging::Loading>,
    /// Nothing has been taken since it was evicted, so reading ahead would only repeat that.
    is_evicted: bool,
    /// The journal position of the last chunk written.
    written_at: Position,
    has_scratch: bool,
    has_state_record: bool,
    unwritten: Unwritten,
}

/// What the next batch owes the disk.
#[derive(Debug, Default)]
struct Unwritten {
    writes: Vec<Write>,
    partly_settled: Vec<Seq>,
    state: bool,
    sync: bool,
}

pub struct Writes {
    pub writes: Vec<Write>,
    pub sync: bool,
}

impl Backlog {
    pub fn restored(state: QueueState) -> Self {
        let head = if state.count == 0 { state.tail } else { state.head };
        Self {
            cursor: head,
            paged_from: head,
            paged_count: state.count,
            tail: state.tail,
            delivered_below: state.horizon,
            horizon: Horizon::restored(state.horizon),
            durable_count: state.count,
            has_state_record: true,
            ..Self::default()
        }
    }

    pub fn ready_count(&self) -> u64 {
        self.available_count + self.paged_count
    }

    pub fn fresh_memory(&self) -> usize {
        self.fresh_memory
    }

    pub fn is_paged(&self) -> bool {
        self.paged_from < self.tail
    }

    /// Adds a chunk in the batch at `position`. Returns whether that takes a write.
    pub fn append(&mut self, chunk: Chunk, durable: bool, page: bool, position: Position) -> bool {
        let (first, count) = (self.tail, u64::from(chunk.count()));
        let page = page || self.is_paged();
        let tier = if durable { Some(Tier::Durable) } else { page.then_some(Tier::Scratch) };
        if let Some(tier) = tier {
            self.put_chunk(tier, first, chunk.clone(), position);
        }
        if durable {
            self.durable_count += count;
            self.unwritten.state = true;
            self.unwritten.sync = true;
        }
        self.tail += count;
        self.paged_count += count;
        let slot = Slot::new(chunk, tier, position);
        if page {
            self.keep_while_loading(first, slot);
        } else {
            self.admit(first, slot);
        }
        tier.is_some()
    }

    fn put_chunk(&mut self, tier: Tier, first: Seq, chunk: Chunk, position: Position) {
        self.unwritten.writes.push(Write::PutChunk { tier, first, chunk });
        self.written_at = position;
        self.has_scratch |= tier == Tier::Scratch;
    }

    /// Moves the first paged chunk into memory.
    fn admit(&mut self, first: Seq, slot: Slot) {
        self.paged_from = first + Seq::from(slot.count);
        if slot.has_settled_record {
            for range in slot.unsettled_ranges() {
                self.available.insert(first + Seq::from(range.start)..first + Seq::from(range.end));
            }
        } else {
            self.available.insert(first..self.paged_from);
        }
        self.paged_count = self.paged_count.saturating_sub(slot.unsettled.into());
        self.available_count += u64::from(slot.unsettled);
        self.memory += slot.memory();
        self.fresh_memory += slot.memory();
        self.slots.insert(first, slot);
    }

    /// Takes the oldest ready messages. `None` if there are none, or they await a read or a sync.
    pub fn take(&mut self, max_count: u32, max_bytes: usize, committed: Position) -> Option<Run> {
        let Range { start, mut end } = *self.available.first()?;
        let (&first, slot) = self.slots.range_mut(..=start).next_back()?;
        if slot.is_durable() {
            end = end.min(self.horizon.durable(committed));
            if slot.committed_at > committed || end <= start {
                return None;
            }
        }
        let redelivered = start < self.delivered_below;
        if redelivered {
            end = end.min(self.delivered_below);
        }
        let max_count = narrow(end - start).min(max_count);
        let messages = slot.run(narrow(start - first), max_count, max_bytes)?;
        if first >= self.cursor {
            self.fresh_memory -= slot.memory();
        }
        let run = Run { first: start, messages, redelivered };
        let taken = run.range();
        self.is_evicted = false;
        self.cursor = self.cursor.max(taken.end);
        self.delivered_below = self.delivered_below.max(taken.end);
        self.available_count -= taken.end - taken.start;
        self.available.remove(taken);
        Some(run)
    }

    /// Gives messages that were taken their old places.
    pub fn requeue(&mut self, range: Range<Seq>) {
        self.available_count += range.end - range.start;
        self.available.insert(range);
    }

    /// Ends messages that were taken.
    pub fn settle(&mut self, Range { mut start, end }: Range<Seq>) {
        while start < end
            && let Some((&first, slot)) = self.slots.range_mut(..=start).next_back()
        {
            let within = narrow(start - first)..narrow(end - first).min(slot.count);
            let count = Seq::from(within.end - within.start);
            start += count;
            slot.settle(within);
            if slot.is_durable() {
                self.durable_count = self.durable_count.saturating_sub(count);
                self.unwritten.state = true;
            }
            if slot.unsettled == 0 {
                self.remove_slot(first);
            } else if slot.is_durable() && self.unwritten.partly_settled.last() != Some(&first) {
                self.unwritten.partly_settled.push(first);
            }
        }
    }

    fn remove_slot(&mut self, first: Seq) {
        let Some(slot) = self.slots.remove(&first) else { return };
        self.memory -= slot.memory();
        if let Some(tier) = slot.tier {
            self.unwritten.writes.push(Write::DeleteChunk { tier, first });
        }
        if slot.has_settled_record {
            self.unwritten.writes.push(Write::DeleteSettled { first });
        }
    }

    /// Drops the ready messages, in time that does not depend on how many are on disk.
    pub fn purge(&mut self) {
        let durable_before = self.durable_count;
        for range in std::mem::take(&mut self.available) {
            self.settle(range);
        }
        if self.is_paged() {
            let tiers = [(durable_before > 0, Tier::Durable), (self.has_scratch, Tier::Scratch)];
            for (_, tier) in tiers.into_iter().filter(|(used, _)| *used) {
                let range = self.paged_from..self.tail;
                self.unwritten.writes.push(Write::DeleteRange { tier, range });
            }
        }
        (self.available_count, self.paged_count, self.fresh_memory) = (0, 0, 0);
        (self.cursor, self.paged_from) = (self.tail, self.tail);
        self.durable_count = self.durable_count_in_slots();
        if self.durable_count != durable_before {
            self.unwritten.state = true;
            self.unwritten.sync = true;
        }
    }

    fn durable_count_in_slots(&self) -> u64 {
        let durable = self.slots.values().filter(|slot| slot.is_durable());
        durable.map(|slot| u64::from(slot.unsettled)).sum()
    }

    /// The writes that remove every trace of the queue.
    pub fn discard(mut self) -> Vec<Write> {
        self.purge();
        while let Some(&first) = self.slots.keys().next() {
            self.remove_slot(first);
        }
        self.unwritten.writes.extend(self.has_state_record.then_some(Write::DeleteState));
        self.unwritten.writes
    }

    /// Keeps the horizon up to `lookahead` messages ahead of delivery.
    pub fn move_horizon(&mut self, lookahead: Seq, position: Position) {
        let current = self.horizon.latest();
        if lookahead == 0 {
            if current > self.delivered_below {
                self.horizon.retract(self.delivered_below);
                self.unwritten.state = true;
            }
        } else if self.durable_count > 0 {
            let next = self.available.first().map_or(self.paged_from, |range| range.start);
            let next = next.max(self.cursor);
            let target = self.tail.min(next + lookahead);
            let running_out = current < next + lookahead.div_ceil(2);
            if target > current && (self.unwritten.sync || running_out) {
                self.horizon.raise(target, position);
                self.unwritten.state = true;
                self.unwritten.sync = true;
            }
        }
    }

    pub fn take_writes(&mut self) -> Writes {
        let Unwritten { mut writes, mut partly_settled, state, sync } =
            std::mem::take(&mut self.unwritten);
        partly_settled.sort_unstable();
        partly_settled.dedup();
        for first in partly_settled {
            if let Some(slot) = self.slots.get_mut(&first) {
                slot.has_settled_record = true;
                writes.push(Write::PutSettled { first, settled: slot.settled_ranges() });
            }
        }
        if state {
            self.has_state_record = true;
            writes.push(Write::PutState(QueueState {
                head: self.slots.keys().next().copied().unwrap_or(self.paged_from),
                tail: self.tail,
                horizon: self.horizon.latest(),
                count: self.durable_count,
            }));
        }
        Writes { writes, sync }
    }
}

fn narrow(count: u64) -> u32 {
    u32::try_from(count).unwrap_or(u32::MAX)
}
