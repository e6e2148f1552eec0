//! What becomes of held messages: they end, return to their places, wait for a retry, or die.

use std::ops::Range;

use super::{Queue, lanes};
use crate::backlog::{Entry, Piece};
use crate::data::{Delayed, Message, Millis, Seq, Tier};
use crate::ids::SessionId;
use crate::message::death::{Death, Reason};
use crate::rpc::{Outcome, Settlement};
use crate::status::Counter;
use crate::turn::Turn;
use crate::{dedup, message};

/// Where a message goes that needs its body to get there.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Fate {
    Death(Reason),
    Retry { due: Millis },
}

impl Queue {
    pub(super) fn settle(
        &mut self,
        session: SessionId,
        settlement: &Settlement,
        turn: &mut Turn<'_>,
    ) {
        let Settlement { channel, consumer, messages, outcome } = settlement;
        let Some(held) =
            self.holders.get_mut(&(session, *channel)).filter(|_| !messages.is_empty())
        else {
            return;
        };
        // Only what its own consumer holds counts, so that a stale settlement is harmless.
        let clip =
            |range: &Range<Seq>| range.start.max(messages.start)..range.end.min(messages.end);
        let own = held.overlapping(messages).filter(|(_, it)| **it == consumer.map(|id| id.serial));
        let ranges: Vec<_> = own.map(|(range, _)| clip(range)).collect();
        for range in &ranges {
            held.remove(range.clone());
        }
        let count = ranges.iter().map(|range| range.end - range.start).sum();
        turn.sessions.settled(session, count);
        if let Some(id) = *consumer {
            self.consumers.settled((session, id), u32::try_from(count).unwrap_or(u32::MAX));
        }
        self.counters[Counter::Ack] += if *outcome == Outcome::Ack { count } else { 0 };
        for range in ranges {
            if let Some(outbox) = self.outbox_of(range.start) {
                outbox.end_claim(range, *outcome == Outcome::Ack);
                continue;
            }
            match outcome {
                Outcome::Ack => self.finish(range, turn),
                Outcome::Discard => self.bury(range, Reason::Rejected, turn),
                Outcome::Return { failed } => self.take_back(range, *failed, turn),
                Outcome::Restore => self.put_back(range, turn),
            }
        }
    }

    /// Keeps the ids of messages that are being taken, if they are to be forgotten with them.
    pub(super) fn note_ids(&mut self, piece: &Piece) {
        if self.entry.settings.dedup.is_some_and(|dedup| dedup.ttl.is_none()) {
            for (seq, message) in piece.range().zip(piece.messages.messages()) {
                if let Some(id) = dedup::id_of(&message::properties(&message)) {
                    self.held_ids.insert(seq, (id, piece.durable));
                }
            }
        }
    }

    /// Takes ready messages for a claim, or gives them back to their holder after a failover.
    pub(super) fn hold(&mut self, piece: &Piece) {
        if let Some(outbox) = self.outbox_of(piece.first) {
            return outbox.claim(piece.range());
        }
        self.lanes.of(piece.first).hold(piece.range());
        self.note_ids(piece);
    }

    /// For delayed messages that have been moved to another queue.
    pub(super) fn forget_ids_of(&mut self, delayed: &Delayed, turn: &Turn<'_>) {
        if self.entry.settings.dedup.is_some_and(|dedup| dedup.ttl.is_none()) {
            for message in delayed.chunk.messages() {
                if let Some(id) = dedup::id_of(&message::properties(&message)) {
                    self.dedup.forget(id, delayed.tier == Tier::Durable, turn.position);
                }
            }
        }
    }

    /// The messages are gone for good.
    pub(super) fn finish(&mut self, range: Range<Seq>, turn: &Turn<'_>) {
        for (_, (id, durable)) in self.held_ids.extract_if(range.clone(), |_, _| true) {
            self.dedup.forget(id, durable, turn.position);
        }
        self.lanes.of(range.start).settle(range);
    }

    fn drop_noted_ids(&mut self, range: &Range<Seq>) {
        self.held_ids.extract_if(range.clone(), |_, _| true).for_each(drop);
    }

    fn put_back(&mut self, range: Range<Seq>, turn: &Turn<'_>) {
        self.drop_noted_ids(&range);
        // Until the return is committed, the next leader would give them to their old holder.
        if self.is_mirrored(turn) {
            self.lanes.of(range.start).withhold(range.clone(), turn.position);
        }
        self.lanes.of(range.start).requeue(range);
    }

    pub(super) fn take_back(&mut self, mut range: Range<Seq>, failed: bool, turn: &mut Turn<'_>) {
        while let Some((part, returns)) = self.lanes.of(range.start).count_return(&range) {
            range.start = part.end;
            let settings = &self.entry.settings;
            if settings.delivery_limit.is_some_and(|limit| u64::from(returns) > limit) {
                self.bury(part, Reason::DeliveryLimit, turn);
            } else if let Some(delay) =
                settings.retry.and_then(|retry| retry.delay(returns, failed))
            {
                self.leave(part, Fate::Retry { due: turn.now.saturating_add(delay) + 1 });
            } else {
                self.put_back(part, turn);
            }
        }
    }

    pub(super) fn bury(&mut self, range: Range<Seq>, reason: Reason, turn: &Turn<'_>) {
        let settings = &self.entry.settings;
        if settings.dead_letter.is_some() || settings.dedup.is_some() {
            self.leave(range, Fate::Death(reason));
        } else {
            self.discards.dropped[reason.into()] += range.end - range.start;
            self.finish(range, turn);
        }
    }

    fn leave(&mut self, range: Range<Seq>, fate: Fate) {
        match self.leaving.back_mut() {
            Some((last, same)) if (last.end, *same) == (range.start, fate) => last.end = range.end,
            _ => self.leaving.push_back((range, fate)),
        }
    }

    /// Sends leaving messages on their way, as far as their bodies are in memory and the node has
    /// room for their copies.
    pub(super) fn see_off(&mut self, turn: &mut Turn<'_>) {
        while let Some((range, fate)) = self.leaving.front_mut() {
            if !self.is_closed && self.leaving_reservation.must_wait(turn) {
                return;
            }
            let Some(piece) = self.lanes.of(range.start).peek(range.clone(), usize::MAX) else {
                return;
            };
            // Thousands of queues could each copy a shared message, and free no disk by that.
            if piece.is_shared && turn.is_disk_short && !self.is_closed {
                return self.leaving_reservation.await_disk();
            }
            let Some(share) = self.leaving_reservation.take(piece.messages.size(), turn) else {
                return;
            };
            turn.batch_shares.push(share);
            let fate = *fate;
            let gone = piece.range();
            range.start = gone.end;
            if range.is_empty() {
                self.leaving.pop_front();
            }
            match fate {
                Fate::Death(reason) => {
                    self.note_ids(&piece);
                    for message in piece.messages.messages() {
                        self.dead_letter(&message, reason, piece.durable, turn);
                    }
                }
                Fate::Retry { due } => {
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

    /// Drops the message if the queue has no dead-letter exchange.
    pub(super) fn dead_letter(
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

    /// Takes messages whose wait is over.
    pub(super) fn wake(&mut self, delayed: Delayed, turn: &Turn<'_>) {
        let Delayed { tier, enqueued_at, returns, chunk, .. } = delayed;
        let durable = tier == Tier::Durable;
        if self.entry.settings.holds_delayed {
            let outbox = Self::open_outbox(&mut self.outbox);
            return chunk.messages().for_each(|message| outbox.push(&message, durable, turn));
        }
        let all: Vec<_> = chunk.messages().map(|message| message::properties(&message)).collect();
        let has_expiring = all.iter().any(|properties| properties.expiration.is_some());
        // They left one lane together, so the first speaks for all.
        let lane = lanes::for_retry(self.lane_for(&all.first().copied().unwrap_or_default()));
        self.enqueue(lane, Entry { chunk, durable, enqueued_at, returns, has_expiring }, turn);
        self.lanes.get(lane).mark_offered();
    }
}
