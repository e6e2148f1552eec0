//! The writes that a lane has yet to hand to the journal.

use std::ops::Range;

use super::resident::Resident;
use super::slot::Slot;
use crate::data::{Chunk, Millis, Seq, State, Tier, Write};
use crate::turn::Work;

#[derive(Debug, Default)]
#[expect(clippy::struct_excessive_bools, reason = "they are independent facts")]
pub struct Unwritten {
    writes: Vec<Write>,
    /// The chunks whose marks of settled and returned messages may have changed.
    marked: Vec<Seq>,
    has_state_changed: bool,
    needs_sync: bool,
    has_stored_state: bool,
    /// A transient chunk has gone to disk.
    has_scratch: bool,
}

impl Unwritten {
    pub fn new(has_stored_state: bool) -> Self {
        Self { has_stored_state, ..Self::default() }
    }

    pub fn has_stored_state(&self) -> bool {
        self.has_stored_state
    }

    pub fn needs_sync(&self) -> bool {
        self.needs_sync
    }

    /// Has the lane's state written with the next batch.
    pub fn write_state(&mut self) {
        self.has_state_changed = true;
    }

    /// Has the lane's state written with the next batch, and that batch synced.
    pub fn sync_state(&mut self) {
        self.has_state_changed = true;
        self.needs_sync = true;
    }

    pub fn put_durable(&mut self, first: Seq, enqueued_at: Millis, chunk: Chunk) {
        self.writes.push(Write::PutChunk { tier: Tier::Durable, first, enqueued_at, chunk });
        self.sync_state();
    }

    /// Makes sure that a chunk is on disk.
    pub fn spill(&mut self, first: Seq, slot: &mut Slot) {
        if let (None, Some(chunk)) = (slot.tier, slot.body.clone()) {
            let tier = Tier::Scratch;
            let enqueued_at = slot.enqueued_at;
            self.writes.push(Write::PutChunk { tier, first, enqueued_at, chunk });
            slot.tier = Some(tier);
            self.has_scratch = true;
        }
    }

    /// Has a durable chunk's marks written at the end of the turn.
    #[inline]
    pub fn mark(&mut self, first: Seq) {
        if self.marked.last() != Some(&first) {
            self.marked.push(first);
        }
    }

    /// Writes a chunk's marks now, since its slot is about to go.
    pub fn put_marks(&mut self, first: Seq, slot: &mut Slot) {
        self.writes.extend(marks_write(first, slot));
    }

    pub fn delete_chunk(&mut self, first: Seq, slot: &Slot) {
        if let Some(tier) = slot.tier {
            self.writes.push(Write::DeleteChunk { tier, first });
            self.writes.extend(slot.has_stored_marks.then_some(Write::DeleteMarks { tier, first }));
        }
    }

    /// Deletes the chunks in `range`, from each tier that may have some.
    pub fn delete_range(&mut self, range: &Range<Seq>, has_durable: bool) {
        let tiers = [(has_durable, Tier::Durable), (self.has_scratch, Tier::Scratch)];
        let used = tiers.iter().filter(|(is_used, _)| *is_used);
        self.writes
            .extend(used.map(|&(_, tier)| Write::DeleteRange { tier, range: range.clone() }));
    }

    /// Moves the writes to `work`. Returns whether the lane's state must follow them.
    pub fn collect(&mut self, resident: &mut Resident, work: &mut Work) -> bool {
        for first in self.marked.drain(..) {
            if let Some(slot) = resident.slot_mut(first).filter(|slot| slot.is_durable()) {
                self.writes.extend(marks_write(first, slot));
            }
        }
        work.writes.extend(std::mem::take(&mut self.writes));
        work.sync |= std::mem::take(&mut self.needs_sync);
        self.has_stored_state |= self.has_state_changed;
        std::mem::take(&mut self.has_state_changed)
    }

    /// Adds the remaining writes of a lane that is being removed, and deletes its stored state.
    pub fn discard(self, state: State, writes: &mut Vec<Write>) {
        writes.extend(self.writes);
        writes.extend(self.has_stored_state.then_some(Write::DeleteState(state)));
    }
}

fn marks_write(first: Seq, slot: &mut Slot) -> Option<Write> {
    let tier = slot.tier.filter(|_| slot.has_unwritten_marks)?;
    slot.has_unwritten_marks = false;
    slot.has_stored_marks = true;
    Some(Write::PutMarks { tier, first, marks: slot.marks() })
}
