//! Messages that leave because they are too old or too many.

use std::ops::Range;

use super::Queue;
use crate::backlog::Piece;
use crate::catalog::settings::{Discipline, Overflow};
use crate::data::{Message, Millis, Seq, Tally};
use crate::message;
use crate::message::death::Reason;
use crate::turn::Turn;

/// The clock's last millisecond may be nearly over, so any TTL but zero gets one more.
fn expiry(enqueued_at: Millis, ttl: Option<Millis>) -> Millis {
    ttl.map_or(Millis::MAX, |ttl| enqueued_at.saturating_add(ttl + ttl.min(1)))
}

fn lower_ttl(message: &Message<'_>, queue_ttl: Option<Millis>) -> Option<Millis> {
    message::own_ttl(&message::properties(message)).into_iter().chain(queue_ttl).min()
}

/// Whether the first message has expired, and how far the rest are like it in that.
pub fn leading(
    piece: &Piece,
    queue_ttl: Option<Millis>,
    has_expiring: bool,
    now: Millis,
) -> (bool, Range<Seq>) {
    if !has_expiring {
        return (expiry(piece.enqueued_at, queue_ttl) <= now, piece.range());
    }
    let has_expired = |message| expiry(piece.enqueued_at, lower_ttl(&message, queue_ttl)) <= now;
    let mut all = piece.messages.messages().map(has_expired);
    let first = all.next().unwrap_or(false);
    (first, piece.first..piece.first + 1 + all.take_while(|other| *other == first).count() as Seq)
}

impl Queue {
    /// Unless it waits for a read, it leaves each lane knowing when it next has to expire.
    pub(super) fn keep_house(&mut self, turn: &mut Turn<'_>) {
        // Messages that are already leaving get the lane's reads first.
        self.see_off(turn);
        // Nothing is dropped to make room that an expiry may be about to make.
        while self.leaving.is_empty() && self.expire(turn) && self.drop_heads(turn) {
            self.see_off(turn);
        }
    }

    /// Expires from the oldest end of each lane, as RabbitMQ does from the head. Returns false if
    /// that waits for a read.
    fn expire(&mut self, turn: &mut Turn<'_>) -> bool {
        let mut index = 0;
        let mut is_done = true;
        while let Some(lane) = self.lanes.at(index) {
            index += 1;
            if !(lane.has_expiring || self.ttls.may_expire())
                || lane.oldest_expiry > Some(turn.now)
                || lane.ready().count == 0
            {
                continue;
            }
            let oldest = lane.next(Discipline::Fifo);
            if oldest.as_ref().is_some_and(|oldest| oldest.start >= lane.unoffered_from) {
                continue;
            }
            let first =
                oldest.as_ref().and_then(|it| lane.peek(it.start..it.start + 1, usize::MAX));
            let Some((oldest, first)) = oldest.zip(first) else {
                is_done = false;
                continue;
            };
            let ttl = self.ttls.at(first.enqueued_at);
            let ttl_of_first = first.messages.messages().find_map(|it| lower_ttl(&it, ttl));
            lane.oldest_expiry = Some(expiry(first.enqueued_at, ttl_of_first));
            if lane.oldest_expiry > Some(turn.now) {
                continue;
            }
            // RabbitMQ applies a length limit before a TTL of 0.
            let is_too_long = ttl_of_first == Some(0) && self.must_drop();
            let lane = self.lanes.of(oldest.start);
            if is_too_long {
                lane.hold(first.range());
                self.bury(first.range(), Reason::TooLong, turn);
                index -= 1;
            } else if let Some(piece) = lane.peek(oldest, usize::MAX) {
                let (_, expired) = leading(&piece, ttl, lane.has_expiring, turn.now);
                lane.hold(expired.clone());
                self.bury(expired, Reason::Expired, turn);
                index -= 1;
            }
        }
        is_done
    }

    /// Whether it is over its limit, and makes room by dropping.
    pub(super) fn must_drop(&self) -> bool {
        let settings = &self.entry.settings;
        settings.overflow == Overflow::DropHead
            && !self.is_awaited
            && settings.is_over_limit(self.lanes.ready())
    }

    /// Drops the oldest messages of the highest priority, as RabbitMQ does. Returns whether it
    /// dropped any.
    fn drop_heads(&mut self, turn: &mut Turn<'_>) -> bool {
        let mut has_dropped = false;
        while self.must_drop() {
            let mut ready = self.lanes.ready();
            let Some(lane) = self.lanes.first_ready() else { break };
            let Some(piece) = lane.next(Discipline::Fifo).and_then(|it| lane.peek(it, usize::MAX))
            else {
                break;
            };
            let excess = piece.messages.messages().take_while(|message| {
                let was_over = self.entry.settings.is_over_limit(ready);
                ready -= Tally { count: 1, body_bytes: message.body.len() as u64 };
                was_over
            });
            let dropped = piece.first..piece.first + excess.count() as Seq;
            lane.hold(dropped.clone());
            self.bury(dropped, Reason::TooLong, turn);
            has_dropped = true;
        }
        has_dropped
    }
}
