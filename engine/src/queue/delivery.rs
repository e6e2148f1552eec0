//! Handing messages to consumers and gets.

use super::Queue;
use crate::backlog::{Backlog, Piece};
use crate::data::Seq;
use crate::ids::SessionId;
use crate::message::death::Reason;
use crate::rpc::{Answer, ConsumerEvent, DeliveryHeader, Run, ShardEvent};
use crate::status::Counter;
use crate::turn::{Holder, Turn};

impl Queue {
    /// Delivers, expires and drops all that can be now.
    pub(super) fn serve(&mut self, turn: &mut Turn<'_>) {
        if self.is_mirrored(turn) {
            self.consumers.announce_active(turn.sessions);
        }
        self.see_off(turn);
        loop {
            // While a consumer waits only for the broker's own reads and syncs, nothing that it is
            // about to get may expire or be dropped. That is how TTL 0 and length 0 feed it.
            self.is_awaited = self.has_takers()
                && (self.serve_consumers(turn) || self.consumers.any_awaits_grant());
            if !self.is_awaited {
                self.lanes.iter_mut().for_each(Backlog::mark_offered);
            }
            let awaited = self.is_awaited.then(|| self.lanes.ready());
            self.keep_house(turn);
            self.serve_getters(turn);
            self.serve_claims(turn);
            // If what the consumer waited for has gone, nothing else will wake it.
            if awaited.is_none_or(|before| before == self.lanes.ready()) {
                return self.see_off(turn);
            }
        }
    }

    /// Returns whether a consumer with room is left waiting for a read, a sync or an allowance.
    fn serve_consumers(&mut self, turn: &mut Turn<'_>) -> bool {
        while self.lanes.first_ready().is_some() {
            let Some(taker) = self.consumers.next_taker(self.entry.record.key, turn.sessions)
            else {
                return false;
            };
            let (session, id) = taker.consumer;
            let Some(piece) = self.take(session, taker.max_count, taker.max_bytes, true, turn)
            else {
                if self.lanes.first_ready().is_some() {
                    return true;
                }
                break;
            };
            self.consumers.took(&taker, piece.messages.count());
            let run =
                self.hand_over(piece, (session, id.channel), Some(id.serial), taker.no_ack, turn);
            self.counters.deliver(
                run.messages.count().into(),
                false,
                taker.no_ack,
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
            let answer = if self.entry.record.is_paused {
                Answer::Empty
            } else if !no_ack
                && self.lanes.ready().count > 0
                && !turn.sessions.may_hold_more(session)
            {
                Answer::TooManyUnacked
            } else if self.must_drop() {
                return;
            } else if self.lanes.ready().count > 0
                && turn.sessions.is_full(session, self.entry.record.key)
            {
                index += 1;
                continue;
            } else if let Some(piece) = self.take(session, 1, usize::MAX, false, turn) {
                let run = self.hand_over(piece, holder, None, no_ack, turn);
                self.keep_house(turn);
                Answer::Got { run, remaining: self.lanes.ready().count }
            } else if self.lanes.first_ready().is_none() {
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
        let route = (session, self.entry.record.key);
        self.lanes.first_ready()?;
        if self.allowance_wait.must_wait(turn.sessions, route, turn.now) {
            return None;
        }
        let discipline = self.entry.settings.discipline;
        loop {
            let lane = self.lanes.first_ready()?;
            let next = lane.next(discipline)?;
            let mut range = lane.deliverable(next, turn.committed)?;
            range.end = range.end.min(range.start + Seq::from(max_count));
            let mut piece = lane.peek(range, max_bytes)?;
            let is_spared = for_consumer && piece.first >= lane.unoffered_from;
            if (lane.has_expiring || self.ttls.may_expire()) && !is_spared {
                let ttl = self.ttls.at(piece.enqueued_at);
                let (is_expired, alike) =
                    super::expiry::leading(&piece, ttl, lane.has_expiring, turn.now);
                if is_expired {
                    lane.hold(alike.clone());
                    self.bury(alike, Reason::Expired, turn);
                    continue;
                }
                piece = lane.peek(alike, max_bytes)?;
            }
            match self.allowance_wait.admit(turn.sessions, route, &piece.messages, turn.now) {
                0 => return None,
                count if count < piece.messages.count() => {
                    piece = lane.peek(piece.first..piece.first + Seq::from(count), max_bytes)?;
                }
                _ => {}
            }
            lane.hold(piece.range());
            return Some(piece);
        }
    }

    fn hand_over(
        &mut self,
        piece: Piece,
        holder: Holder,
        consumer: Option<u64>,
        no_ack: bool,
        turn: &mut Turn<'_>,
    ) -> Run {
        let range = piece.range();
        self.note_ids(&piece);
        let counted = self.entry.settings.counts_deliveries && piece.returns > 0;
        let header = counted.then_some(DeliveryHeader::DeliveryCount(piece.returns));
        let run = Run {
            first: piece.first,
            messages: piece.messages,
            redelivered: piece.redelivered,
            header,
        };
        turn.sessions.charge(holder.0, &run, no_ack);
        if no_ack {
            self.finish(range, turn);
        } else {
            self.holders.entry(holder).or_default().insert(range, consumer);
        }
        run
    }
}
