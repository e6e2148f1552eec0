//! The messages that a queue has, wherever they are, and the ways in which a held one leaves its
//! holder: it is removed, made ready again, delayed for a retry, or dead-lettered.

use std::collections::{BTreeMap, VecDeque};
use std::ops::Range;
use std::sync::Arc;

use super::lanes::Lanes;
use super::outbox::{self, Outbox};
use super::schedule::Schedule;
use super::ttls::Ttls;
use crate::backlog::{Backlog, Piece};
use crate::catalog::QueueEntry;
use crate::data::{
    Delayed, DueKey, IdHash, Index, Lane, Message, Millis, Seq, State, Tally, Tier, Write,
};
use crate::dedup::{self, Dedup};
use crate::limits::Limits;
use crate::message;
use crate::message::death::{Death, Reason};
use crate::rpc::Outcome;
use crate::status::DropReason;
use crate::turn::{CopyBudgetWait, Discards, Purpose, ReadAhead, Sessions, Turn, Work};

#[derive(Debug)]
pub struct Contents {
    pub entry: Arc<QueueEntry>,
    pub lanes: Lanes,
    pub schedule: Schedule,
    pub outbox: Option<Box<Outbox>>,
    pub ttls: Ttls,
    pub dedup: Dedup,
    pub discards: Discards,
    /// The deduplication ids of held messages, and whether each is durable.
    held_ids: BTreeMap<Seq, (IdHash, bool)>,
    /// The messages that the queue itself holds until their bodies are in memory.
    leaving: VecDeque<(Range<Seq>, Destination)>,
    /// The waits for memory to copy leaving messages, and delayed messages that are due.
    leaving_wait: CopyBudgetWait,
    due_wait: CopyBudgetWait,
}

/// Where a leaving message goes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Destination {
    DeadLetter(Reason),
    Retry { due: Millis },
}

impl Contents {
    pub fn open(entry: Arc<QueueEntry>, states: Vec<State>, now: Millis) -> Self {
        let mut lanes = Lanes::default();
        let mut schedule = Schedule::default();
        let mut outbox = None;
        let mut ttls = Ttls::declared(&entry);
        for state in states {
            match state {
                State::Lane(state) if Lane::of(state.tail) == outbox::LANE => {
                    outbox = Some(Outbox::new(Backlog::restored(state)).into());
                }
                State::Lane(state) => {
                    lanes.get_or_insert(Lane::of(state.tail), || Backlog::restored(state));
                }
                State::Schedule { next_serial } => schedule = Schedule::restored(next_serial, None),
                State::CountedSchedule { next_serial, count, body_bytes } => {
                    schedule = Schedule::restored(next_serial, Some(Tally { count, body_bytes }));
                }
                State::Ttls { current, earlier } => ttls = Ttls::restored(current, earlier),
                _ => {}
            }
        }
        ttls.set(entry.settings.message_ttl, now);
        Self {
            entry,
            lanes,
            schedule,
            outbox,
            ttls,
            dedup: Dedup::default(),
            discards: Discards::default(),
            held_ids: BTreeMap::new(),
            leaving: VecDeque::new(),
            leaving_wait: CopyBudgetWait::default(),
            due_wait: CopyBudgetWait::default(),
        }
    }

    pub fn reconfigure(&mut self, entry: Arc<QueueEntry>, turn: &Turn<'_>) {
        self.ttls.set(entry.settings.message_ttl, turn.now);
        if self.dedup.reconfigure(self.entry.settings.dedup, entry.settings.dedup, turn.position) {
            self.held_ids.clear();
        }
        self.entry = entry;
    }

    pub fn open_outbox(outbox: &mut Option<Box<Outbox>>) -> &mut Outbox {
        outbox.get_or_insert_with(|| Outbox::new(Backlog::new(outbox::LANE)).into())
    }

    pub fn all_lanes(&mut self) -> impl Iterator<Item = &mut Backlog> {
        self.lanes.iter_mut().chain(self.outbox.as_mut().map(|outbox| &mut outbox.lane))
    }

    /// The outbox, if the message with this number is in it.
    pub fn outbox_of(&mut self, seq: Seq) -> Option<&mut Outbox> {
        (Lane::of(seq) == outbox::LANE).then(|| Self::open_outbox(&mut self.outbox))
    }

    /// The lane that has the message with this number, which may be the outbox's.
    pub fn backlog_of(&mut self, seq: Seq) -> &mut Backlog {
        if Lane::of(seq) == outbox::LANE {
            return &mut Self::open_outbox(&mut self.outbox).lane;
        }
        self.lanes.of(seq)
    }

    pub fn find_backlog(&self, seq: Seq) -> Option<&Backlog> {
        if Lane::of(seq) == outbox::LANE {
            return self.outbox.as_ref().map(|outbox| &outbox.lane);
        }
        self.lanes.find(seq)
    }

    pub fn is_mirrored(&self, turn: &Turn<'_>) -> bool {
        turn.catalog.is_clustered() && self.entry.is_stored()
    }

    pub fn is_paging(&self, limits: &Limits) -> bool {
        self.lanes.iter().any(|lane| lane.is_paged_beyond(limits.queue_memory_bytes))
    }

    pub fn is_forwarding(&self) -> bool {
        !self.leaving.is_empty() || self.outbox.as_ref().is_some_and(|outbox| !outbox.is_empty())
    }

    pub fn has_waiting_messages(&self) -> bool {
        let is_at_least_once = self.entry.settings.is_at_least_once();
        // Other dead letters go on to their targets before the queue is removed.
        !self.schedule.is_empty()
            || self.leaving.iter().any(|(_, destination)| {
                is_at_least_once || matches!(destination, Destination::Retry { .. })
            })
            || self
                .outbox
                .as_ref()
                .is_some_and(|outbox| outbox.has_waiting_messages(is_at_least_once))
    }

    pub fn memory(&self) -> usize {
        let outbox = self.outbox.as_ref().map(|outbox| &outbox.lane);
        self.lanes.iter().chain(outbox).map(Backlog::memory).sum()
    }

    pub fn has_leaving(&self) -> bool {
        !self.leaving.is_empty()
    }

    /// Keeps the ids of messages that are being taken, if the ids are to be forgotten when the
    /// messages are settled.
    pub fn note_ids(&mut self, piece: &Piece) {
        if self.entry.settings.dedup.is_some_and(|dedup| dedup.ttl.is_none()) {
            for (seq, message) in piece.range().zip(piece.messages.messages()) {
                if let Some(id) = dedup::id_of(&message::properties(&message)) {
                    self.held_ids.insert(seq, (id, piece.durable));
                }
            }
        }
    }

    /// Holds ready messages for a claim, or for their old holder after a failover.
    pub fn hold(&mut self, piece: &Piece) {
        if let Some(outbox) = self.outbox_of(piece.first) {
            return outbox.claim(piece.range());
        }
        self.lanes.of(piece.first).hold(piece.range());
        self.note_ids(piece);
    }

    /// Acts on the outcome of held messages.
    #[inline]
    pub fn settle(&mut self, range: Range<Seq>, outcome: Outcome, turn: &mut Turn<'_>) {
        if let Some(outbox) = self.outbox_of(range.start) {
            return outbox.end_claim(range, outcome == Outcome::Ack);
        }
        match outcome {
            Outcome::Ack => self.finish(range, turn),
            Outcome::Discard => self.dead_letter_or_drop(range, Reason::Rejected, turn),
            Outcome::Return { failed } => self.return_held(range, failed, turn),
            Outcome::Restore => self.requeue(range, turn),
        }
    }

    /// Forgets the ids of delayed messages that have been moved to another queue.
    pub fn forget_ids_of(&mut self, delayed: &Delayed, turn: &Turn<'_>) {
        if self.entry.settings.dedup.is_some_and(|dedup| dedup.ttl.is_none()) {
            for message in delayed.chunk.messages() {
                if let Some(id) = dedup::id_of(&message::properties(&message)) {
                    self.dedup.forget(id, delayed.tier == Tier::Durable, turn.position);
                }
            }
        }
    }

    /// Removes held messages for good.
    pub fn finish(&mut self, range: Range<Seq>, turn: &Turn<'_>) {
        for (_, (id, durable)) in self.held_ids.extract_if(range.clone(), |_, _| true) {
            self.dedup.forget(id, durable, turn.position);
        }
        self.lanes.of(range.start).settle(range);
    }

    fn drop_noted_ids(&mut self, range: &Range<Seq>) {
        self.held_ids.extract_if(range.clone(), |_, _| true).for_each(drop);
    }

    /// Makes held messages ready again, without counting a return.
    fn requeue(&mut self, range: Range<Seq>, turn: &Turn<'_>) {
        self.drop_noted_ids(&range);
        // Until the return is committed, the next leader would give the messages to their old
        // holder.
        if self.is_mirrored(turn) {
            self.lanes.of(range.start).withhold(range.clone(), turn.position);
        }
        self.lanes.of(range.start).requeue(range);
    }

    /// Counts a return of held messages. Each then reaches its delivery limit, waits for a retry,
    /// or is ready again.
    fn return_held(&mut self, mut range: Range<Seq>, failed: bool, turn: &mut Turn<'_>) {
        while let Some((part, returns)) = self.lanes.of(range.start).count_return(&range) {
            range.start = part.end;
            let settings = &self.entry.settings;
            if settings.delivery_limit.is_some_and(|limit| u64::from(returns) > limit) {
                self.dead_letter_or_drop(part, Reason::DeliveryLimit, turn);
            } else if let Some(delay) =
                settings.retry.and_then(|retry| retry.delay(returns, failed))
            {
                self.leave(part, Destination::Retry { due: turn.now.saturating_add(delay) + 1 });
            } else {
                self.requeue(part, turn);
            }
        }
    }

    /// Dead-letters or drops held messages. That waits for their bodies if the dead letter or the
    /// deduplication id needs them.
    pub fn dead_letter_or_drop(&mut self, range: Range<Seq>, reason: Reason, turn: &Turn<'_>) {
        let settings = &self.entry.settings;
        if settings.dead_letter.is_some() || settings.dedup.is_some() {
            self.leave(range, Destination::DeadLetter(reason));
        } else {
            self.discards.dropped[reason.into()] += range.end - range.start;
            self.finish(range, turn);
        }
    }

    fn leave(&mut self, range: Range<Seq>, destination: Destination) {
        match self.leaving.back_mut() {
            Some((last, same)) if (last.end, *same) == (range.start, destination) => {
                last.end = range.end;
            }
            _ => self.leaving.push_back((range, destination)),
        }
    }

    /// Moves leaving messages to the outbox or the schedule, as far as their bodies are in memory
    /// and the node has room for their copies.
    pub fn flush_leaving(&mut self, is_closed: bool, turn: &mut Turn<'_>) {
        while let Some((range, destination)) = self.leaving.front_mut() {
            if !is_closed && self.leaving_wait.must_wait(turn) {
                return;
            }
            let Some(piece) = self.lanes.of(range.start).peek(range.clone(), usize::MAX) else {
                return;
            };
            // Thousands of queues could each copy a shared message, and none of them would free any
            // disk space.
            if piece.is_shared && turn.is_disk_short && !is_closed {
                return self.leaving_wait.await_disk();
            }
            let Some(share) = self.leaving_wait.take(piece.messages.size(), turn) else {
                return;
            };
            turn.batch_shares.push(share);
            let destination = *destination;
            let gone = piece.range();
            range.start = gone.end;
            if range.is_empty() {
                self.leaving.pop_front();
            }
            match destination {
                Destination::DeadLetter(reason) => {
                    self.note_ids(&piece);
                    for message in piece.messages.messages() {
                        self.dead_letter(&message, reason, piece.durable, turn);
                    }
                }
                Destination::Retry { due } => {
                    self.drop_noted_ids(&gone);
                    let Piece { messages, durable, enqueued_at, returns, .. } = piece;
                    self.schedule.add(
                        messages,
                        due.max(turn.now + 1),
                        durable,
                        enqueued_at,
                        returns,
                    );
                }
            }
            self.finish(gone, turn);
        }
    }

    /// Puts the dead letter into the outbox, or drops the message if the queue has no dead-letter
    /// exchange.
    pub fn dead_letter(
        &mut self,
        message: &Message<'_>,
        reason: Reason,
        durable: bool,
        turn: &Turn<'_>,
    ) {
        let Some(target) = &self.entry.settings.dead_letter else {
            self.discards.dropped[reason.into()] += 1;
            return;
        };
        self.discards.dead_lettered[reason.into()] += 1;
        let time = turn.timeline.wall_time(turn.now);
        let death = Death { queue: &self.entry.record.name, reason, time, target };
        let outbox = Self::open_outbox(&mut self.outbox);
        death.rewrite(message, |letter| outbox.push(letter, durable, turn));
    }

    /// Takes memory for delayed messages that have been read as due. If the node has none, they
    /// stay on disk and are read again later, from `next`.
    pub fn admit_due(
        &mut self,
        messages: &mut Vec<Delayed>,
        next: &mut Option<DueKey>,
        turn: &mut Turn<'_>,
    ) {
        let bytes = messages.iter().map(|delayed| delayed.chunk.size()).sum();
        match self.due_wait.take(bytes, turn) {
            Some(share) => turn.batch_shares.push(share),
            None => *next = messages.drain(..).map(|delayed| delayed.key).next(),
        }
    }

    /// Drops the ready and the delayed messages.
    pub fn purge(&mut self, turn: &Turn<'_>) {
        let purged = self.lanes.ready() + self.schedule.waiting();
        self.discards.dropped[DropReason::Purged] += purged.count;
        self.lanes.iter_mut().for_each(Backlog::purge);
        self.schedule.purge();
        // A delayed exchange's outbox has its own messages. A queue's has dead letters, which a
        // purge leaves alone.
        if self.entry.settings.holds_delayed {
            self.purge_outbox(turn);
        }
        if self.entry.settings.dedup.is_some_and(|dedup| dedup.ttl.is_none()) {
            self.dedup.clear(turn.position);
            for &(id, durable) in self.held_ids.values() {
                self.dedup.remember(id, durable, None, turn);
            }
        }
    }

    /// Returns how many messages were dropped.
    pub fn purge_outbox(&mut self, turn: &Turn<'_>) -> u64 {
        let count = self.outbox.as_mut().map_or(0, |outbox| outbox.purge(turn));
        self.discards.dropped[DropReason::Purged] += count;
        count
    }

    /// Adds the writes, the reads and the timer that this turn has caused to `work`.
    pub fn collect(&mut self, mut read_ahead: ReadAhead, turn: &Turn<'_>, work: &mut Work) {
        work.discards = std::mem::take(&mut self.discards);
        for lane in self.all_lanes() {
            lane.collect_writes(work);
            let query = lane.start_read(read_ahead.ahead_bytes, read_ahead.max_bytes);
            work.reads.extend(query.map(|query| (Purpose::Lane(lane.lane()), query)));
            // Only the lane that is being served reads ahead.
            if lane.ready().count > 0 {
                read_ahead.ahead_bytes = 0;
                lane.oldest_expiry
                    .filter(|time| (turn.now + 1..Millis::MAX).contains(time))
                    .inspect(|time| work.wake_by(*time));
            }
        }
        let max_bytes = (!self.due_wait.must_wait(turn)).then_some(read_ahead.max_bytes);
        self.schedule.collect(max_bytes, turn.now, self.entry.is_stored(), work);
        self.due_wait.collect(turn.now, work);
        self.leaving_wait.collect(turn.now, work);
        self.dedup.collect(turn, work);
        let is_empty = || self.lanes.iter().all(Backlog::is_empty) && self.schedule.is_empty();
        self.ttls.collect(is_empty, self.entry.is_stored(), &mut work.writes);
        if let Some(outbox) = &mut self.outbox {
            outbox.collect(turn.now, work);
        }
    }

    /// Adds the writes that remove every message from disk.
    pub fn discard(self, sessions: &mut Sessions, writes: &mut Vec<Write>) {
        for lane in self.lanes.into_vec().into_iter().chain(self.outbox.map(|outbox| outbox.lane)) {
            lane.discard(writes);
        }
        self.schedule.discard(sessions, writes);
        self.ttls.discard(writes);
        writes.extend(self.entry.settings.dedup.map(|_| Write::Clear(Index::Ids)));
    }
}
