//! The range of messages that a lane may deliver without a write.
//!
//! After a crash, every message that may have been delivered must be flagged `redelivered`.
//! Recording each delivery would cost a sync. Instead the lane stores a range that reaches a
//! bounded way ahead, delivers only within that range, and after a restart flags all of it.

use std::collections::VecDeque;
use std::ops::Range;

use crate::data::Seq;
use crate::turn::Position;

#[derive(Debug, Default)]
pub struct DeliveryWatermark {
    /// The range that was stored when the lane opened, which an earlier process may have delivered.
    maybe_delivered: Range<Seq>,
    durable: Range<Seq>,
    /// Wider ranges, each of which is durable once the journal reaches its position.
    requested: VecDeque<(Position, Range<Seq>)>,
}

impl DeliveryWatermark {
    pub fn restored(stored: Range<Seq>) -> Self {
        Self { maybe_delivered: stored.clone(), durable: stored, requested: VecDeque::new() }
    }

    pub fn maybe_delivered(&self) -> &Range<Seq> {
        &self.maybe_delivered
    }

    /// The range of durable messages that may be delivered now.
    pub fn durable(&mut self, committed: Position) -> &Range<Seq> {
        while self.requested.front().is_some_and(|(position, _)| *position <= committed)
            && let Some((_, range)) = self.requested.pop_front()
        {
            self.durable = range;
        }
        &self.durable
    }

    /// The range that is stored once the batch at `position` is.
    pub fn at(&self, position: Position) -> &Range<Seq> {
        let earlier = self.requested.iter().rfind(|(requested, _)| *requested <= position);
        earlier.map_or(&self.durable, |(_, range)| range)
    }

    /// The widest range so far, which is the one to store.
    pub fn latest(&self) -> &Range<Seq> {
        self.requested.back().map_or(&self.durable, |(_, range)| range)
    }

    pub fn covers(&self, range: &Range<Seq>) -> bool {
        self.latest().start <= range.start && range.end <= self.latest().end
    }

    /// Extends the watermark over `range` with the batch at `position`, which must be synced.
    pub fn widen(&mut self, mut range: Range<Seq>, position: Position) {
        let latest = self.latest();
        if !latest.is_empty() {
            range = range.start.min(latest.start)..range.end.max(latest.end);
        }
        debug_assert!(
            self.requested.back().is_none_or(|(last, _)| *last <= position),
            "journal positions never go back"
        );
        if self.requested.back().is_some_and(|(last, _)| *last == position) {
            self.requested.pop_back();
        }
        self.requested.push_back((position, range));
    }

    /// Shrinks the watermark to what it was when the lane opened, and returns whether it changed.
    /// Every message delivered since must be settled or marked as returned. No sync is needed,
    /// because a stored range that is too wide only flags more messages.
    pub fn retract(&mut self) -> bool {
        let changed = *self.latest() != self.maybe_delivered;
        self.durable = self.maybe_delivered.clone();
        self.requested.clear();
        changed
    }
}
