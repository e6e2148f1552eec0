//! Messages that leave because they are too old or too many.

use std::ops::Range;

use lebre_store::{Message, Millis, Seq};

use super::Queue;
use super::death::Reason;
use crate::backlog::{Piece, Tally};
use crate::catalog::settings::{Discipline, Overflow};
use crate::machine::Turn;
use crate::message;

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
    pub(super) fn keep_house(&mut self, turn: &mut Turn<'_>) {
        // Messages that are already leaving get the lane's reads first.
        self.see_off(turn);
        if self.leaving.is_empty() {
            self.expire(turn);
            self.drop_heads(turn);
        }
    }

    /// Expires from the oldest end of each lane, as RabbitMQ does from the head.
    fn expire(&mut self, turn: &mut Turn<'_>) {
        let ttl = self.entry.settings.message_ttl;
        let mut index = 0;
        while let Some(lane) = self.lanes.at(index) {
            if (lane.has_expiring || ttl.is_some())
                && lane.oldest_expiry.is_none_or(|time| time <= turn.now)
                && let Some(oldest) = lane.next(Discipline::Fifo)
                && oldest.start < lane.unoffered_from
                && let Some(first) = lane.peek(oldest.start..oldest.start + 1, usize::MAX)
            {
                let ttl_of_first = first.messages.messages().find_map(|it| lower_ttl(&it, ttl));
                lane.oldest_expiry = Some(expiry(first.enqueued_at, ttl_of_first));
                if lane.oldest_expiry <= Some(turn.now)
                    && let Some(piece) = lane.peek(oldest, usize::MAX)
                {
                    let (_, expired) = leading(&piece, ttl, lane.has_expiring, turn.now);
                    lane.hold(expired.clone());
                    self.bury(expired, Reason::Expired, turn);
                    continue;
                }
            }
            index += 1;
        }
    }

    /// Whether it is over its limit, and makes room by dropping.
    pub(super) fn must_drop(&self) -> bool {
        let settings = &self.entry.settings;
        settings.overflow == Overflow::DropHead
            && !self.is_awaited
            && settings.is_over_limit(self.lanes.ready())
    }

    /// Drops the oldest messages of the highest priority, as RabbitMQ does.
    fn drop_heads(&mut self, turn: &mut Turn<'_>) {
        while self.must_drop() {
            let mut ready = self.lanes.ready();
            let Some(lane) = self.lanes.first_ready() else { return };
            let Some(piece) = lane.next(Discipline::Fifo).and_then(|it| lane.peek(it, usize::MAX))
            else {
                return;
            };
            let excess = piece.messages.messages().take_while(|message| {
                let was_over = self.entry.settings.is_over_limit(ready);
                ready -= Tally { count: 1, body_bytes: message.body.len() as u64 };
                was_over
            });
            let dropped = piece.first..piece.first + excess.count() as Seq;
            lane.hold(dropped.clone());
            self.bury(dropped, Reason::TooLong, turn);
        }
    }
}
