//! Expiry and length limits: removing messages that are too old or too many.

use std::ops::Range;

use super::contents::Contents;
use crate::backlog::Piece;
use crate::catalog::settings::{Discipline, Overflow};
use crate::data::{Message, Millis, Seq, Tally};
use crate::message;
use crate::message::death::Reason;
use crate::turn::Turn;

/// When a message expires. The clock's current millisecond may be nearly over, so any TTL but zero
/// gets one more.
fn expiry(enqueued_at: Millis, ttl: Option<Millis>) -> Millis {
    ttl.map_or(Millis::MAX, |ttl| enqueued_at.saturating_add(ttl + ttl.min(1)))
}

fn lower_ttl(message: &Message<'_>, queue_ttl: Option<Millis>) -> Option<Millis> {
    message::own_ttl(&message::properties(message)).into_iter().chain(queue_ttl).min()
}

/// Whether the first message has expired, and the run of messages from there of which the same is
/// true.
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

impl Contents {
    /// Expires messages and drops those over the length limit. Afterwards each lane knows its next
    /// expiry, unless it waits for a read. `is_awaited` says that a consumer with room waits only
    /// for the broker.
    pub fn enforce_limits(&mut self, is_awaited: bool, turn: &mut Turn<'_>) {
        // Messages that are already leaving get the lane's reads first.
        self.flush_leaving(false, turn);
        // No message is dropped for the length limit while an expiry may be about to make room.
        while !self.has_leaving()
            && self.expire(is_awaited, turn)
            && self.drop_heads(is_awaited, turn)
        {
            self.flush_leaving(false, turn);
        }
    }

    /// Expires from the oldest end of each lane, as RabbitMQ does from the head. Returns false if
    /// that waits for a read.
    fn expire(&mut self, is_awaited: bool, turn: &mut Turn<'_>) -> bool {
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
            let first = oldest
                .as_ref()
                .and_then(|range| lane.peek(range.start..range.start + 1, usize::MAX));
            let Some((oldest, first)) = oldest.zip(first) else {
                is_done = false;
                continue;
            };
            let ttl = self.ttls.at(first.enqueued_at);
            let ttl_of_first =
                first.messages.messages().find_map(|message| lower_ttl(&message, ttl));
            lane.oldest_expiry = Some(expiry(first.enqueued_at, ttl_of_first));
            if lane.oldest_expiry > Some(turn.now) {
                continue;
            }
            // RabbitMQ applies a length limit before a TTL of 0.
            let is_too_long = ttl_of_first == Some(0) && self.must_drop(is_awaited);
            let lane = self.lanes.of(oldest.start);
            if is_too_long {
                lane.hold(first.range());
                self.dead_letter_or_drop(first.range(), Reason::TooLong, turn);
                index -= 1;
            } else if let Some(piece) = lane.peek(oldest, usize::MAX) {
                let (_, expired) = leading(&piece, ttl, lane.has_expiring, turn.now);
                lane.hold(expired.clone());
                self.dead_letter_or_drop(expired, Reason::Expired, turn);
                index -= 1;
            }
        }
        is_done
    }

    /// Whether the queue is over its length limit, and must drop messages to get under it.
    pub fn must_drop(&self, is_awaited: bool) -> bool {
        let settings = &self.entry.settings;
        settings.overflow == Overflow::DropHead
            && !is_awaited
            && settings.is_over_limit(self.lanes.ready())
    }

    /// Drops the oldest messages of the highest priority, as RabbitMQ does. Returns whether it
    /// dropped any.
    fn drop_heads(&mut self, is_awaited: bool, turn: &mut Turn<'_>) -> bool {
        let mut has_dropped = false;
        while self.must_drop(is_awaited) {
            let mut ready = self.lanes.ready();
            let Some(lane) = self.lanes.first_ready() else { break };
            let Some(piece) =
                lane.next(Discipline::Fifo).and_then(|range| lane.peek(range, usize::MAX))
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
            self.dead_letter_or_drop(dropped, Reason::TooLong, turn);
            has_dropped = true;
        }
        has_dropped
    }
}
