//! One lane of a queue: its messages in order, and the writes that keep the disk in step with them.
//!
//! A message is *ready*, *held* by a channel or by the queue, or *settled* and gone. A chunk either
//! has a `slot` in memory and is `resident`, or is `paged`: on disk only, with no entry of its own
//! in memory.
//!
//! - `reads` and `unwritten` have what the lane asks of the store.
//! - `delivery_watermark` bounds what may be delivered, so that a delivery needs no write.
//! - `random` chooses a message for the random discipline, and `browser` shows messages to
//!   operators.

mod browser;
mod delivery_watermark;
mod paged;
mod random;
mod reads;
mod resident;
mod slot;
mod unwritten;

use std::ops::Range;

use self::browser::Browser;
use self::delivery_watermark::DeliveryWatermark;
use self::paged::{Paged, overlap};
use self::random::RandomChoice;
use self::reads::{Loading, Reads, WantedRead};
use self::resident::Resident;
use self::slot::{Slot, widen};
use self::unwritten::Unwritten;
use crate::catalog::settings::Discipline;
use crate::data::{
    Chunk, Lane, LaneState, Millis, Query, Seq, State, StoredChunk, Tally, Tier, Write,
};
use crate::turn::{Position, Turn, Work};

#[derive(Debug, Default)]
pub struct Backlog {
    resident: Resident,
    paged: Paged,
    /// The unsettled durable messages, ready or held.
    durable_tally: Tally,
    /// The number that the next message gets.
    tail: Seq,
    delivery_watermark: DeliveryWatermark,
    /// The message that a delivery has found outside the watermark in this turn.
    outside_watermark: Option<Seq>,
    /// Whether any message may have an expiry of its own.
    pub has_expiring: bool,
    /// When the oldest ready message expires. `None` until the queue has worked that out for the
    /// message that is now the oldest.
    pub oldest_expiry: Option<Millis>,
    /// Messages from this number on have so far waited only for the broker, while a consumer had
    /// room for them. They do not expire.
    pub unoffered_from: Seq,
    random: RandomChoice,
    reads: Reads,
    /// No message has been taken since the last eviction, so reading ahead would only cause
    /// another.
    is_evicted: bool,
    unwritten: Unwritten,
}

/// All that an empty lane has to remember.
#[derive(Debug)]
pub struct IdleLane {
    tail: Seq,
    maybe_delivered: Range<Seq>,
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
    /// The messages may be delivered while they wait for their sync.
    pub is_early: bool,
}

/// Consecutive messages of one chunk that have the same delivery history.
#[derive(Debug)]
pub struct Piece {
    pub first: Seq,
    pub messages: Chunk,
    pub durable: bool,
    /// Other queues share the chunk on disk.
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
            paged: Paged::restored(state.head..state.tail, tally),
            durable_tally: tally,
            tail: state.tail,
            unoffered_from: state.tail,
            delivery_watermark: DeliveryWatermark::restored(state.delivery_watermark),
            has_expiring: state.has_expiring,
            unwritten: Unwritten::new(true),
            ..Self::default()
        }
    }

    pub fn from_idle(IdleLane { tail, maybe_delivered, has_stored_state }: IdleLane) -> Self {
        Self {
            tail,
            unoffered_from: tail,
            delivery_watermark: DeliveryWatermark::restored(maybe_delivered),
            unwritten: Unwritten::new(has_stored_state),
            ..Self::default()
        }
    }

    /// `None` unless the lane is empty and has nothing under way. Its writes must have been
    /// collected.
    pub fn to_idle(&self) -> Option<IdleLane> {
        let maybe_delivered = self.delivery_watermark.maybe_delivered();
        let is_idle = self.is_empty()
            && self.reads.loading().is_none()
            && self.delivery_watermark.latest() == maybe_delivered;
        is_idle.then(|| IdleLane {
            tail: self.tail,
            maybe_delivered: maybe_delivered.clone(),
            has_stored_state: self.unwritten.has_stored_state(),
        })
    }

    pub fn lane(&self) -> Lane {
        Lane::of(self.tail)
    }

    pub fn ready(&self) -> Tally {
        self.resident.ready_tally() + self.paged.ready()
    }

    /// The messages that have been taken and not settled.
    pub fn held(&mut self) -> Tally {
        let mut held = self.resident.unsettled_tally();
        held += self.paged.tally();
        held -= self.ready();
        held
    }

    pub fn durable(&self) -> Tally {
        self.durable_tally
    }

    /// A range that covers every message now in the lane, and none that arrives later.
    pub fn extent(&self) -> Range<Seq> {
        self.lane().start()..self.tail
    }

    pub fn is_empty(&self) -> bool {
        self.resident.slots().is_empty() && !self.has_paged()
    }

    pub fn has_paged(&self) -> bool {
        !self.paged.ranges().is_empty()
    }

    /// Whether more than about `bytes` are paged. While fewer are, new chunks stay in memory and
    /// the paged ones are read. Otherwise the lane would never catch up with a steady publisher.
    pub fn is_paged_beyond(&self, bytes: usize) -> bool {
        self.paged.exceeds(bytes)
    }

    pub fn memory(&self) -> usize {
        self.resident.memory()
    }

    /// The memory of chunks from which nothing has been taken yet.
    pub fn fresh_memory(&self) -> usize {
        self.resident.fresh_memory()
    }

    pub fn browser(&self) -> Browser<'_> {
        let maybe_delivered = self.delivery_watermark.maybe_delivered();
        Browser { resident: &self.resident, paged: &self.paged, maybe_delivered }
    }

    /// Records that the messages now in the lane have been offered, and no consumer took them.
    pub fn mark_offered(&mut self) {
        self.unoffered_from = self.tail;
    }

    /// Adds messages in the batch at `position`, straight to disk if `page` is set. Returns whether
    /// that takes a write.
    pub fn append(&mut self, entry: Entry, page: bool, position: Position) -> bool {
        let Entry { chunk, durable, enqueued_at, returns, has_expiring, is_early } = entry;
        self.has_expiring = has_expiring || (self.has_expiring && !self.is_empty());
        if self.ready().count == 0 {
            self.oldest_expiry = None;
        }
        let first = self.tail;
        let tally = Tally::of(&chunk);
        self.tail += tally.count;
        self.random.mix(enqueued_at);
        if durable {
            self.unwritten.put_durable(first, enqueued_at, chunk.clone());
            self.durable_tally += tally;
        }
        let mut slot = Slot::new(chunk, enqueued_at, durable.then_some(Tier::Durable), position);
        slot.is_early = is_early;
        if returns > 0 {
            slot.set_returns(0..slot.count, returns);
            self.unwritten.mark(first);
        }
        if page {
            self.store_paged(first, slot, tally);
            self.mark_offered();
        } else {
            self.resident.admit(first, slot);
        }
        durable || page
    }

    /// The ready messages that the discipline serves next. `None` if there are none or a read must
    /// come first.
    pub fn next(&mut self, discipline: Discipline) -> Option<Range<Seq>> {
        let oldest_on_disk = self.paged.oldest_ready(self.tail);
        let ready = self.resident.ready();
        let paged = self.paged.ranges();
        let read = match discipline {
            Discipline::Fifo => match ready.first() {
                Some(next) if oldest_on_disk.is_none_or(|oldest| next.start < oldest) => {
                    return Some(next.clone());
                }
                _ => self.paged.read_of(oldest_on_disk?)?,
            },
            Discipline::Lifo => match (ready.last(), paged.last()) {
                (Some(next), paged) if paged.is_none_or(|paged| next.end > paged.end) => {
                    return Some(next.end - 1..next.end);
                }
                (_, paged) => WantedRead::Newest(paged?.clone()),
            },
            Discipline::Random => {
                let chosen =
                    self.random.choose(&self.resident, &self.paged, &mut self.reads, self.tail);
                return chosen.map(|seq| seq..seq + 1);
            }
        };
        self.reads.want(read);
        None
    }

    /// The first run of ready messages in `range`, which is empty if there is none. `None` if a
    /// read must come first. The part of `range` that was searched is then cut off, because an
    /// eviction could otherwise cause the same read again and again.
    pub fn first_ready_in(&mut self, range: &mut Range<Seq>) -> Option<Range<Seq>> {
        let clip = |other: &Range<Seq>| overlap(other, range);
        let ready =
            self.resident.ready().overlapping(&*range).next().map_or(range.end..range.end, clip);
        let paged = self.paged.ranges().overlapping(&*range).next();
        let Some(paged) = paged.filter(|paged| paged.start < ready.start) else {
            return Some(ready);
        };
        range.start = range.start.max(paged.start);
        // This read goes before those for consumers, which a busy queue asks for in every turn.
        self.read_first(range.start);
        None
    }

    /// Whether the message is transient or its batch is complete, so that its number cannot be
    /// given to another message.
    pub fn is_committed(&self, seq: Seq, committed: Position) -> bool {
        let slot = self.resident.slots().range(..=seq).next_back();
        slot.is_some_and(|(_, slot)| !slot.is_durable() || slot.committed_at <= committed)
    }

    /// The leading part of `range` that may be delivered now. `None` if it waits for a sync.
    pub fn deliverable(&mut self, range: Range<Seq>, turn: &Turn<'_>) -> Option<Range<Seq>> {
        let (_, slot) = self.resident.slots().range(..=range.start).next_back()?;
        if !slot.is_durable() {
            return Some(range);
        }
        let committed = turn.committed;
        if slot.is_early && slot.committed_at > committed {
            // A crash that keeps the chunk also keeps the watermark of the chunk's batch. That of
            // the open batch is widened as messages are delivered.
            if slot.committed_at == turn.position {
                return Some(range);
            }
            let watermark = self.delivery_watermark.at(slot.committed_at);
            return watermark
                .contains(&range.start)
                .then(|| range.start..range.end.min(watermark.end));
        }
        let delivery_watermark = self.delivery_watermark.durable(committed);
        if !delivery_watermark.contains(&range.start) {
            self.outside_watermark = Some(range.start);
            return None;
        }
        (slot.committed_at <= committed).then(|| range.start..range.end.min(delivery_watermark.end))
    }

    /// The first messages of `range`, which must be unsettled. `None` if their chunk must be read
    /// first.
    pub fn peek(&mut self, mut range: Range<Seq>, max_bytes: usize) -> Option<Piece> {
        let maybe_delivered = self.delivery_watermark.maybe_delivered();
        let is_flagged = maybe_delivered.contains(&range.start);
        let edge = if is_flagged { maybe_delivered.end } else { maybe_delivered.start };
        if range.start < edge {
            range.end = range.end.min(edge);
        }
        let (first, slot, within) = self.resident.locate(&range)?;
        let (returns, within) = slot.returns(within);
        let Some(messages) = slot.part(within, max_bytes) else {
            self.reads.want(WantedRead::Body(first));
            return None;
        };
        let durable = slot.is_durable();
        let enqueued_at = slot.enqueued_at;
        let redelivered = returns > 0 || is_flagged;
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
        let end = range.end;
        if self.resident.hold(range) {
            self.unoffered_from = self.unoffered_from.max(end);
            self.oldest_expiry = None;
            self.random.clear();
            self.is_evicted = false;
        }
    }

    /// Takes messages that are being delivered in the turn whose batch is at `position`.
    pub fn deliver(&mut self, piece: &Piece, position: Position) {
        self.hold(piece.range());
        if piece.durable && !self.delivery_watermark.covers(&piece.range()) {
            debug_assert!(
                self.unwritten.needs_sync(),
                "only the open batch's messages lie outside"
            );
            self.delivery_watermark.widen(piece.range(), position);
        }
    }

    /// Adds one to the return count of the first messages of `range`, which must be held. Returns
    /// the part that shares one count, and the new count.
    pub fn count_return(&mut self, range: &Range<Seq>) -> Option<(Range<Seq>, u32)> {
        let (first, slot, within) = self.resident.locate(range)?;
        let (returns, within) = slot.returns(within);
        let returns = returns.saturating_add(1);
        slot.set_returns(within.clone(), returns);
        self.unwritten.mark(first);
        Some((widen(first, &within), returns))
    }

    /// Keeps held messages from being taken again until the batch at `position` is complete.
    pub fn withhold(&mut self, mut range: Range<Seq>, position: Position) {
        while let Some((first, slot, within)) = self.resident.locate(&range) {
            slot.committed_at = position;
            slot.is_early = false;
            range.start = widen(first, &within).end;
        }
        // The write delays any read of a slot that is paged out meanwhile, and the sync wakes the
        // queue.
        self.unwritten.sync_state();
    }

    /// Makes held messages ready again, in their old places.
    pub fn requeue(&mut self, mut range: Range<Seq>) {
        self.oldest_expiry = None;
        while let Some((first, end)) = self.resident.requeue_start(&range) {
            range.start = end;
            self.tidy(first);
        }
    }

    /// Removes held messages for good.
    pub fn settle(&mut self, mut range: Range<Seq>) {
        while let Some((first, slot, within)) = self.resident.locate(&range) {
            range.start = widen(first, &within).end;
            if slot.is_durable() {
                self.durable_tally -= slot.tally(&within);
                self.unwritten.write_state();
                self.unwritten.mark(first);
            }
            slot.settle(within);
            self.tidy(first);
        }
    }

    /// Removes the slot if all its messages are settled, and pages it out if it has no body and
    /// none is held.
    fn tidy(&mut self, first: Seq) {
        let Some(slot) = self.resident.slots().get(&first) else { return };
        if slot.unsettled == 0 {
            self.remove_slot(first);
        } else if slot.body.is_none() && !slot.is_any_held() {
            self.page_out(first);
        }
    }

    fn remove_slot(&mut self, first: Seq) {
        let Some(slot) = self.resident.take(first) else { return };
        self.unwritten.delete_chunk(first, &slot);
        self.paged.join_around(first, &self.resident, self.tail);
    }

    /// Drops the ready messages, in time that does not depend on how many are paged.
    pub fn purge(&mut self) {
        let durable_before = self.durable_tally;
        for range in std::mem::take(&mut self.paged).ranges().iter() {
            self.unwritten.delete_range(range, durable_before.count > 0);
        }
        // All are held before any is settled, or a slot could be paged out halfway.
        for range in self.resident.hold_all() {
            self.settle(range);
        }
        debug_assert!(!self.has_paged(), "a purge pages nothing out");
        self.reads.cancel();
        self.durable_tally = self.resident.durable_tally();
        if self.durable_tally != durable_before {
            self.unwritten.sync_state();
        }
    }

    /// Reserves the paged parts of `range` for their holder after a failover, and returns those
    /// that were not reserved before.
    pub fn reserve(&mut self, range: &Range<Seq>) -> Vec<Range<Seq>> {
        self.paged.reserve(range)
    }

    /// Ends a reservation. Returns the parts that have been read, which are ready until the caller
    /// holds them.
    pub fn unreserve(&mut self, range: &Range<Seq>) -> Vec<Range<Seq>> {
        self.paged.unreserve(range);
        self.oldest_expiry = None;
        self.resident.ready().overlapping(range).map(|ready| overlap(ready, range)).collect()
    }

    /// Keeps the delivery watermark up to `lookahead` messages ahead of the deliveries.
    pub fn advance_watermark(
        &mut self,
        discipline: Discipline,
        lookahead: Seq,
        position: Position,
    ) {
        // Of a chunk that has just been evicted, only the bounds are known, and the message that a
        // delivery waits for can be far from them. Nothing else would wake the queue for it.
        let evicted = self.outside_watermark.take().filter(|seq| self.paged.ranges().contains(seq));
        let oldest_on_disk = self.paged.oldest_ready(self.tail);
        let ready = [self.resident.ready(), self.paged.ranges()];
        let oldest = self
            .resident
            .ready()
            .first()
            .map(|range| range.start)
            .into_iter()
            .chain(oldest_on_disk)
            .min();
        let newest = ready.iter().filter_map(|ranges| Some(ranges.last()?.end)).max();
        let Some((start, end)) = oldest.zip(newest).filter(|_| self.durable_tally.count > 0) else {
            return;
        };
        let ahead = |count: Seq| match discipline {
            Discipline::Fifo => start..end.min(evicted.unwrap_or(start) + count),
            Discipline::Lifo => start.max(evicted.unwrap_or(end).saturating_sub(count))..end,
            Discipline::Random => start..end,
        };
        // The watermark moves fully if the batch is synced anyway, and otherwise only when half of
        // the lookahead is used up.
        let needed =
            ahead(if self.unwritten.needs_sync() { lookahead } else { lookahead.div_ceil(2) });
        if !self.delivery_watermark.covers(&needed) {
            self.delivery_watermark.widen(ahead(lookahead), position);
            self.unwritten.sync_state();
        }
    }

    /// To be called when no message is held and no channel uses the queue.
    pub fn retract_watermark(&mut self) {
        if self.delivery_watermark.retract() {
            self.unwritten.write_state();
        }
    }

    fn store_paged(&mut self, first: Seq, mut slot: Slot, ready: Tally) {
        self.unwritten.spill(first, &mut slot);
        self.unwritten.put_marks(first, &mut slot);
        self.paged.insert(widen(first, &(0..slot.count)), ready);
        self.paged.join_around(first, &self.resident, self.tail);
    }

    /// Moves a chunk to disk. None of its messages may be held.
    fn page_out(&mut self, first: Seq) {
        if let Some((slot, ready)) = self.resident.take_ready(first) {
            self.store_paged(first, slot, ready);
        }
    }

    /// Frees every body, including those of held messages.
    pub fn evict(&mut self) {
        for first in self.resident.slots().keys().copied().collect::<Vec<_>>() {
            if self.resident.slots().get(&first).is_some_and(|slot| !slot.is_any_held()) {
                self.page_out(first);
            } else if let Some(mut slot) = self.resident.take(first) {
                self.unwritten.spill(first, &mut slot);
                self.resident.insert_evicted(first, slot);
            }
        }
        self.is_evicted = true;
        debug_assert_eq!(self.memory(), 0, "an eviction frees every body");
    }

    /// Makes the chunk with this paged number the lane's next read.
    pub fn read_first(&mut self, seq: Seq) {
        if let Some(read) = self.paged.read_of(seq) {
            self.reads.want_first(read);
        }
    }

    /// The next read: the one that a caller waits for, or else one that keeps `ahead_bytes` of the
    /// oldest messages in memory. It must run after all of the lane's earlier writes.
    pub fn start_read(&mut self, ahead_bytes: usize, max_bytes: usize) -> Option<Query> {
        let wanted = self.reads.take_wanted();
        if self.reads.loading().is_some() {
            return None;
        }
        let is_running_out = self.fresh_memory() < ahead_bytes && !self.is_evicted;
        let ahead = self.paged.oldest_ready(self.tail).filter(|_| is_running_out);
        let next = wanted
            .or_else(|| self.paged.read_of(ahead?))
            .or_else(|| self.paged.read_of_reserved())?;
        Some(self.reads.start(next, max_bytes))
    }

    pub fn finish_read(&mut self, covered: Range<Seq>, chunks: Vec<StoredChunk>) {
        match self.reads.finish() {
            None | Some(Loading::Purged) => {}
            Some(Loading::Body) => {
                for stored in chunks {
                    self.resident.restore_body(stored);
                }
            }
            Some(loading) => self.page_in(covered, chunks, loading == Loading::Choice),
        }
    }

    fn page_in(&mut self, covered: Range<Seq>, chunks: Vec<StoredChunk>, is_choice: bool) {
        let start = covered.start;
        self.paged.remove(covered, Tally::default());
        for stored in chunks {
            let range = stored.range();
            let ready = self.resident.admit(stored.first, Slot::loaded(stored));
            self.paged.remove(range.clone(), ready);
            if is_choice {
                self.random.choose_within(self.resident.ready(), &range);
            }
        }
        self.paged.join_around(start, &self.resident, self.tail);
        let count = self.paged.reconcile();
        if count > 0 {
            tracing::error!(count, "stored data is damaged: messages are missing");
            self.durable_tally = self.resident.durable_tally();
            self.unwritten.write_state();
        }
    }

    pub fn collect_writes(&mut self, work: &mut Work) {
        if self.unwritten.collect(&mut self.resident, work) {
            work.writes.push(Write::PutState(self.state()));
        }
    }

    /// Adds the writes that remove every trace of the lane.
    pub fn discard(mut self, writes: &mut Vec<Write>) {
        self.purge();
        while let Some(&first) = self.resident.slots().keys().next() {
            self.remove_slot(first);
        }
        let state = self.state();
        self.unwritten.discard(state, writes);
    }

    fn state(&self) -> State {
        let first_slot = self.resident.slots().keys().next().copied();
        let first_paged = self.paged.ranges().first().map(|range| range.start);
        State::Lane(LaneState {
            head: first_slot.into_iter().chain(first_paged).min().unwrap_or(self.tail),
            tail: self.tail,
            delivery_watermark: self.delivery_watermark.latest().clone(),
            count: self.durable_tally.count,
            body_bytes: self.durable_tally.body_bytes,
            has_expiring: self.has_expiring,
        })
    }
}
