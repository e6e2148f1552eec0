//! Handing messages to consumers and gets, and taking their settlements.

use super::Queue;
use crate::backlog::{Backlog, Piece};
use crate::data::Seq;
use crate::ids::SessionId;
use crate::message::death::Reason;
use crate::rpc::{Answer, ConsumerEvent, DeliveryHeader, Outcome, Run, Settlement, ShardEvent};
use crate::status::Counter;
use crate::turn::{Holder, Phase, Turn};

impl Queue {
    /// Delivers, expires and drops every message that can be now.
    pub(super) fn serve(&mut self, turn: &mut Turn<'_>) {
        debug_assert!(!self.is_closed, "a closed queue only finishes forwarding");
        debug_assert_ne!(turn.phase, Phase::Gathering, "no message moves while a leader gathers");
        if self.contents.is_mirrored(turn) {
            self.consumers.announce_active(turn.sessions);
        }
        self.contents.flush_leaving(self.is_closed, turn);
        loop {
            // While a consumer waits only for the broker's own reads and syncs, no message that it
            // is about to get may expire or be dropped. That is how a queue with a TTL or a length
            // limit of 0 still delivers.
            self.is_awaited = self.has_consumers_to_serve()
                && (self.serve_consumers(turn) || self.consumers.any_awaits_grant());
            if !self.is_awaited {
                self.contents.lanes.iter_mut().for_each(Backlog::mark_offered);
            }
            let awaited = self.is_awaited.then(|| self.contents.lanes.ready());
            self.contents.enforce_limits(self.is_awaited, turn);
            self.serve_getters(turn);
            self.claims.serve(&mut self.contents, &mut self.holders, turn);
            // If the messages that the consumer waited for have gone, no read or sync will wake the
            // queue for it, so it is served again now.
            if awaited.is_none_or(|before| before == self.contents.lanes.ready()) {
                return self.contents.flush_leaving(self.is_closed, turn);
            }
        }
    }

    /// Returns whether a consumer with room is left waiting for a read, a sync or an allowance.
    fn serve_consumers(&mut self, turn: &mut Turn<'_>) -> bool {
        while self.contents.lanes.first_ready().is_some() {
            let Some(recipient) =
                self.consumers.next_recipient(self.contents.entry.record.key, turn.sessions)
            else {
                return false;
            };
            let (session, id) = recipient.consumer;
            let Some(piece) =
                self.take(session, recipient.max_count, recipient.max_bytes, true, turn)
            else {
                if self.contents.lanes.first_ready().is_some() {
                    return true;
                }
                break;
            };
            self.consumers.record_delivery(&recipient, piece.messages.count());
            let run = self.record_delivery(
                piece,
                (session, id.channel),
                Some(id.serial),
                recipient.no_ack,
                turn,
            );
            self.counters.deliver(
                run.messages.count().into(),
                false,
                recipient.no_ack,
                run.redelivered,
            );
            turn.sessions.notify(session, ShardEvent::Consumer(id, ConsumerEvent::Deliver(run)));
        }
        self.allowance_wait.forget();
        self.consumers.return_grants(turn.sessions);
        false
    }

    fn serve_getters(&mut self, turn: &mut Turn<'_>) {
        let mut index = 0;
        while let Some(&(holder @ (session, _), no_ack)) = self.getters.get(index) {
            let answer = if self.contents.entry.record.is_paused {
                Answer::Empty
            } else if !no_ack
                && self.contents.lanes.ready().count > 0
                && !turn.sessions.may_hold_more(session)
            {
                Answer::TooManyUnacked
            } else if self.must_drop() {
                return;
            } else if self.contents.lanes.ready().count > 0
                && turn.sessions.is_full(session, self.contents.entry.record.key)
            {
                index += 1;
                continue;
            } else if let Some(piece) = self.take(session, 1, usize::MAX, false, turn) {
                let run = self.record_delivery(piece, holder, None, no_ack, turn);
                self.contents.enforce_limits(self.is_awaited, turn);
                Answer::Got { run, remaining: self.contents.lanes.ready().count }
            } else if self.contents.lanes.first_ready().is_none() {
                Answer::Empty
            } else {
                return;
            };
            match &answer {
                Answer::Got { run, .. } => self.counters.deliver(1, true, no_ack, run.redelivered),
                Answer::Empty => self.counters[Counter::GetEmpty] += 1,
                _ => {}
            }
            turn.sessions.notify(session, ShardEvent::Answer(answer));
            self.getters.remove(index);
        }
    }

    /// Takes the next messages that have not expired. `None` if there are none, or they wait for a
    /// read, a sync or an allowance.
    fn take(
        &mut self,
        session: SessionId,
        max_count: u32,
        max_bytes: usize,
        for_consumer: bool,
        turn: &mut Turn<'_>,
    ) -> Option<Piece> {
        let waiter = (session, self.contents.entry.record.key);
        self.contents.lanes.first_ready()?;
        if self.allowance_wait.must_wait(turn.sessions, waiter, turn.now) {
            return None;
        }
        let discipline = self.contents.entry.settings.discipline;
        loop {
            let lane = self.contents.lanes.first_ready()?;
            let next = lane.next(discipline)?;
            let mut range = lane.deliverable(next, turn)?;
            range.end = range.end.min(range.start + Seq::from(max_count));
            let mut piece = lane.peek(range, max_bytes)?;
            let is_spared = for_consumer && piece.first >= lane.unoffered_from;
            if (lane.has_expiring || self.contents.ttls.may_expire()) && !is_spared {
                let ttl = self.contents.ttls.at(piece.enqueued_at);
                let (is_expired, alike) =
                    super::expiry::leading(&piece, ttl, lane.has_expiring, turn.now);
                if is_expired {
                    lane.hold(alike.clone());
                    self.contents.dead_letter_or_drop(alike, Reason::Expired, turn);
                    continue;
                }
                piece = lane.peek(alike, max_bytes)?;
            }
            match self.allowance_wait.admit(turn.sessions, waiter, &piece.messages, turn.now) {
                0 => return None,
                count if count < piece.messages.count() => {
                    piece = lane.peek(piece.first..piece.first + Seq::from(count), max_bytes)?;
                }
                _ => {}
            }
            lane.deliver(&piece, turn.position);
            return Some(piece);
        }
    }

    fn record_delivery(
        &mut self,
        piece: Piece,
        holder: Holder,
        consumer: Option<u64>,
        no_ack: bool,
        turn: &mut Turn<'_>,
    ) -> Run {
        let range = piece.range();
        self.contents.note_ids(&piece);
        let counted = self.contents.entry.settings.counts_deliveries && piece.returns > 0;
        let header = counted.then_some(DeliveryHeader::DeliveryCount(piece.returns));
        let run = Run {
            first: piece.first,
            messages: piece.messages,
            redelivered: piece.redelivered,
            header,
        };
        turn.sessions.charge(holder.0, &run, no_ack);
        if no_ack {
            self.contents.finish(range, turn);
        } else {
            self.holders.insert(holder, range, consumer);
        }
        run
    }

    pub(super) fn settle(
        &mut self,
        session: SessionId,
        settlement: &Settlement,
        turn: &mut Turn<'_>,
    ) {
        let Some(ranges) = self.holders.take_settled(session, settlement) else { return };
        let count = ranges.iter().map(|range| range.end - range.start).sum();
        turn.sessions.settled(session, count);
        if let Some(id) = settlement.consumer {
            self.consumers.settled((session, id), u32::try_from(count).unwrap_or(u32::MAX));
        }
        self.counters[Counter::Ack] += if settlement.outcome == Outcome::Ack { count } else { 0 };
        for range in ranges {
            self.contents.settle(range, settlement.outcome, turn);
        }
    }
}
