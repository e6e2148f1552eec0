//! One lane of messages, and the writes that keep the disk in step with it.
//!
//! A message is *ready*, *held* by whoever took it, or settled. A chunk either has a *slot* in
//! memory, or is *paged*: on disk only, with no entry of its own anywhere in memory.

mod bookmark;
mod delivery_watermark;
mod inspection;
mod paging;
mod reserved;
mod selection;
mod slot;

use std::collections::BTreeMap;
use std::ops::Range;

use rangemap::RangeSet;

pub use self::bookmark::Bookmark;
use self::delivery_watermark::Horizon;
use self::paging::{Loading, Want};
use self::reserved::Reserved;
use self::selection::Dice;
use self::slot::Slot;
use crate::data::{Chunk, Lane, LaneState, Millis, Seq, State, Tally, Tier, Write};
use crate::turn::{Position, Work};

#[derive(Debug, Default)]
pub struct Backlog {
    slots: BTreeMap<Seq, Slot>,
    /// The ready messages in `slots`.
    available: RangeSet<Seq>,
    available_tally: Tally,
    /// Where paged chunks start. No slot lies within it, and a slot lies between any two ranges.
    paged: RangeSet<Seq>,
    paged_tally: Tally,
    reserved: Option<Box<Reserved>>,
    /// Unsettled durable messages, ready or held.
    durable_tally: Tally,
    tail: Seq,
    delivery_watermark: Horizon,
    /// Whether any message may have an expiry of its own.
    pub has_expiring: bool,
    /// When the oldest ready message expires, if that has been worked out since it became so.
    pub oldest_expiry: Option<Millis>,
    /// From here on, messages have so far waited only for the broker, with a consumer ready.
    pub unoffered_from: Seq,
    /// The next message of a random lane.
    choice: Option<Seq>,
    dice: Dice,
    memory: usize,
    fresh_memory: usize,
    want: Option<Want>,
    loading: Option<Loading>,
    /// Nothing has been taken since it was evicted, so reading ahead would only repeat that.
    is_evicted: bool,
    has_scratch: bool,
    unwritten: Unwritten,
}

/// What the next batch owes the disk.
#[derive(Debug, Default)]
struct Unwritten {
    writes: Vec<Write>,
    marked: Vec<Seq>,
    state: bool,
    sync: bool,
    has_stored_state: bool,
}

/// Messages that enter a lane together.
#[derive(Debug)]
pub struct Entry {
    pub chunk: Chunk,
    pub durable: bool,
    pub enqueued_at: Millis,
    pub returns: u32,
    pub has_expiring: bool,
}

/// Consecutive messages that have the same history.
#[derive(Debug)]
pub struct Piece {
    pub first: Seq,
    pub messages: Chunk,
    pub durable: bool,
    /// On disk, other queues share them.
    pub is_shared: bool,
    pub enqueued_at: Millis,
    pub returns: u32,
    pub redelivered: bool,
}

impl Piece {
    pub fn range(&self) -> Range<Seq> {
        self.first..self.first + Seq::from(self.messages.count())
    }
}

impl Backlog {
    pub fn new(lane: Lane) -> Self {
        Self { tail: lane.start(), ..Self::default() }
    }

    pub fn restored(state: LaneState) -> Self {
        let tally = Tally { count: state.count, body_bytes: state.body_bytes };
        Self {
            paged: (state.count > 0).then_some(state.head..state.tail).into_iter().collect(),
            paged_tally: tally,
            durable_tally: tally,
            tail: state.tail,
            unoffered_from: state.tail,
            delivery_watermark: Horizon::restored(state.delivery_watermark),
            has_expiring: state.has_expiring,
            unwritten: Unwritten { has_stored_state: true, ..Unwritten::default() },
            ..Self::default()
        }
    }

    pub fn lane(&self) -> Lane {
        Lane::of(self.tail)
    }

    pub fn ready(&self) -> Tally {
        self.available_tally + self.ready_on_disk()
    }

    pub fn is_empty(&self) -> bool {
        self.slots.is_empty() && self.paged.is_empty()
    }

    /// Notes that no consumer was ready for what is here.
    pub fn mark_offered(&mut self) {
        self.unoffered_from = self.tail;
    }

    /// Adds messages in the batch at `position`. Returns whether that takes a write.
    pub fn append(&mut self, entry: Entry, page: bool, position: Position) -> bool {
        let Entry { chunk, durable, enqueued_at, returns, has_expiring } = entry;
        self.has_expiring = has_expiring || (self.has_expiring && !self.is_empty());
        if self.ready().count == 0 {
            self.oldest_expiry = None;
        }
        let first = self.tail;
        let tally = Tally::of(&chunk);
        self.tail += tally.count;
        self.dice.shake(enqueued_at);
        if durable {
            let tier = Tier::Durable;
            let chunk = chunk.clone();
            self.unwritten.writes.push(Write::PutChunk { tier, first, enqueued_at, chunk });
            self.durable_tally += tally;
            self.unwritten.state = true;
            self.unwritten.sync = true;
        }
        let mut slot = Slot::new(chunk, enqueued_at, durable.then_some(Tier::Durable), position);
        if returns > 0 {
            slot.set_returns(0..slot.count, returns);
            self.unwritten.marked.push(first);
        }
        if page {
            self.store_paged(first, slot, tally);
            self.mark_offered();
        } else {
            self.admit(first, slot);
        }
        durable || page
    }

    /// Gives a chunk a slot, and returns its ready messages.
    fn admit(&mut self, first: Seq, mut slot: Slot) -> Tally {
        let mut tally = Tally::default();
        for range in slot.unsettled_ranges() {
            tally += slot.tally(&range);
            self.available.insert(widen(first, &range));
        }
        self.available_tally += tally;
        self.memory += slot.memory();
        self.fresh_memory += slot.memory();
        self.slots.insert(first, slot);
        tally
    }

    /// The slot that has the start of `range`, and the part of `range` within it.
    fn locate<'a>(
        slots: &'a mut BTreeMap<Seq, Slot>,
        range: &Range<Seq>,
    ) -> Option<(Seq, &'a mut Slot, Range<u32>)> {
        let (&first, slot) = slots.range_mut(..=range.start).next_back()?;
        let within = narrow(range.start - first)..narrow(range.end - first).min(slot.count);
        (!within.is_empty()).then_some((first, slot, within))
    }

    /// The start of `range`, which must be unsettled. `None` if its body has to be read first.
    pub fn peek(&mut self, mut range: Range<Seq>, max_bytes: usize) -> Option<Piece> {
        let suspect = &self.delivery_watermark.suspect;
        let is_suspect = suspect.contains(&range.start);
        let edge = if is_suspect { suspect.end } else { suspect.start };
        if range.start < edge {
            range.end = range.end.min(edge);
        }
        let (first, slot, within) = Self::locate(&mut self.slots, &range)?;
        let (returns, within) = slot.returns(within);
        let Some(messages) = slot.part(within, max_bytes) else {
            self.want.get_or_insert(Want::Body(first));
            return None;
        };
        let durable = slot.is_durable();
        let enqueued_at = slot.enqueued_at;
        let redelivered = returns > 0 || is_suspect;
        Some(Piece {
            first: range.start,
            messages,
            durable,
            is_shared: slot.is_shared,
            enqueued_at,
            returns,
            redelivered,
        })
    }

    /// Takes ready messages that `peek` has shown.
    pub fn hold(&mut self, range: Range<Seq>) {
        let Some((_, slot, within)) = Self::locate(&mut self.slots, &range) else { return };
        slot.ready -= within.end - within.start;
        self.available_tally -= slot.tally(&within);
        if std::mem::take(&mut slot.is_fresh) {
            self.fresh_memory -= slot.memory();
        }
        self.unoffered_from = self.unoffered_from.max(range.end);
        self.oldest_expiry = None;
        self.choice = None;
        self.is_evicted = false;
        self.available.remove(range);
    }

    /// Counts a return of the start of `range`, which must be held. Gives back the part that now
    /// has one count, and that count.
    pub fn count_return(&mut self, range: &Range<Seq>) -> Option<(Range<Seq>, u32)> {
        let (first, slot, within) = Self::locate(&mut self.slots, range)?;
        let (returns, within) = slot.returns(within);
        let returns = returns.saturating_add(1);
        slot.set_returns(within.clone(), returns);
        self.unwritten.marked.push(first);
        Some((widen(first, &within), returns))
    }

    /// Gives held messages their old places.
    pub fn requeue(&mut self, mut range: Range<Seq>) {
        self.oldest_expiry = None;
        while let Some((first, slot, within)) = Self::locate(&mut self.slots, &range) {
            slot.ready += within.end - within.start;
            self.available_tally += slot.tally(&within);
            self.available.insert(widen(first, &within));
            range.start = widen(first, &within).end;
            self.tidy(first);
        }
    }

    /// Ends held messages.
    pub fn settle(&mut self, mut range: Range<Seq>) {
        while let Some((first, slot, within)) = Self::locate(&mut self.slots, &range) {
            range.start = widen(first, &within).end;
            if slot.is_durable() {
                self.durable_tally -= slot.tally(&within);
                self.unwritten.state = true;
                if self.unwritten.marked.last() != Some(&first) {
                    self.unwritten.marked.push(first);
                }
            }
            slot.settle(within);
            self.tidy(first);
        }
    }

    /// Lets go of a slot that is no longer needed.
    fn tidy(&mut self, first: Seq) {
        let Some(slot) = self.slots.get(&first) else { return };
        if slot.unsettled == 0 {
            self.remove_slot(first);
        } else if slot.body.is_none() && !slot.is_any_held() {
            self.page_out(first);
        }
    }

    fn take_slot(&mut self, first: Seq) -> Option<Slot> {
        let slot = self.slots.remove(&first)?;
        self.memory -= slot.memory();
        self.fresh_memory -= if slot.is_fresh { slot.memory() } else { 0 };
        Some(slot)
    }

    fn remove_slot(&mut self, first: Seq) {
        let Some(slot) = self.take_slot(first) else { return };
        if let Some(tier) = slot.tier {
            self.unwritten.writes.push(Write::DeleteChunk { tier, first });
            let marks = slot.has_stored_marks.then_some(Write::DeleteMarks { tier, first });
            self.unwritten.writes.extend(marks);
        }
        self.join_paged_around(first);
    }

    /// Drops the ready messages, in time that does not depend on how many are paged.
    pub fn purge(&mut self) {
        let durable_before = self.durable_tally;
        let tiers = [(durable_before.count > 0, Tier::Durable), (self.has_scratch, Tier::Scratch)];
        for range in std::mem::take(&mut self.paged) {
            let used = tiers.iter().filter(|(is_used, _)| *is_used);
            let deletes = used.map(|&(_, tier)| Write::DeleteRange { tier, range: range.clone() });
            self.unwritten.writes.extend(deletes);
        }
        // All are held before any is settled, or a slot could be paged out halfway.
        let ready = std::mem::take(&mut self.available);
        self.slots.values_mut().for_each(|slot| slot.ready = 0);
        ready.into_iter().for_each(|range| self.settle(range));
        (self.available_tally, self.paged_tally) = Default::default();
        self.reserved = None;
        self.forget_reads();
        self.durable_tally = self.durable_in_slots();
        if self.durable_tally != durable_before {
            self.unwritten.state = true;
            self.unwritten.sync = true;
        }
    }

    fn durable_in_slots(&mut self) -> Tally {
        self.slots.values_mut().filter(|slot| slot.is_durable()).map(Slot::unsettled_tally).sum()
    }

    /// Adds the writes that remove every trace of the lane.
    pub fn discard(mut self, writes: &mut Vec<Write>) {
        self.purge();
        while let Some(&first) = self.slots.keys().next() {
            self.remove_slot(first);
        }
        let state = self.unwritten.has_stored_state.then(|| Write::DeleteState(self.state()));
        writes.extend(self.unwritten.writes.into_iter().chain(state));
    }

    fn state(&self) -> State {
        let starts =
            self.slots.keys().next().into_iter().chain(self.paged.first().map(|it| &it.start));
        State::Lane(LaneState {
            head: starts.min().copied().unwrap_or(self.tail),
            tail: self.tail,
            delivery_watermark: self.delivery_watermark.latest().clone(),
            count: self.durable_tally.count,
            body_bytes: self.durable_tally.body_bytes,
            has_expiring: self.has_expiring,
        })
    }

    pub fn collect_writes(&mut self, work: &mut Work) {
        for first in self.unwritten.marked.drain(..) {
            if let Some(slot) = self.slots.get_mut(&first).filter(|slot| slot.is_durable()) {
                self.unwritten.writes.extend(marks_write(first, slot));
            }
        }
        work.writes.extend(std::mem::take(&mut self.unwritten.writes));
        work.sync |= std::mem::take(&mut self.unwritten.sync);
        if std::mem::take(&mut self.unwritten.state) {
            self.unwritten.has_stored_state = true;
            work.writes.push(Write::PutState(self.state()));
        }
    }
}

fn marks_write(first: Seq, slot: &mut Slot) -> Option<Write> {
    let tier = slot.tier.filter(|_| slot.has_unwritten_marks)?;
    slot.has_unwritten_marks = false;
    slot.has_stored_marks = true;
    Some(Write::PutMarks { tier, first, marks: slot.marks() })
}

fn narrow(count: u64) -> u32 {
    u32::try_from(count).unwrap_or(u32::MAX)
}

fn widen(first: Seq, within: &Range<u32>) -> Range<Seq> {
    first + Seq::from(within.start)..first + Seq::from(within.end)
}
