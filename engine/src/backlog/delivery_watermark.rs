//! What a lane may deliver without a write.
//!
//! After a crash, whatever may have been delivered must be flagged `redelivered`. Recording each
//! delivery would cost a sync. Instead the lane stores a range that reaches a bounded way ahead,
//! delivers only within it, and after a restart flags everything within it.

use std::collections::VecDeque;
use std::ops::Range;

use crate::data::Seq;
use crate::turn::Position;

#[derive(Debug, Default)]
pub struct Horizon {
    /// What an earlier run may have delivered.
    pub suspect: Range<Seq>,
    durable: Range<Seq>,
    /// Wider horizons, each durable once the journal reaches its position.
    requested: VecDeque<(Position, Range<Seq>)>,
}

impl Horizon {
    pub fn restored(stored: Range<Seq>) -> Self {
        Self { suspect: stored.clone(), durable: stored, requested: VecDeque::new() }
    }

    /// The durable messages that may be delivered.
    pub fn durable(&mut self, committed: Position) -> &Range<Seq> {
        while self.requested.front().is_some_and(|(position, _)| *position <= committed)
            && let Some((_, range)) = self.requested.pop_front()
        {
            self.durable = range;
        }
        &self.durable
    }

    /// The value to store.
    pub fn latest(&self) -> &Range<Seq> {
        self.requested.back().map_or(&self.durable, |(_, range)| range)
    }

    pub fn covers(&self, range: &Range<Seq>) -> bool {
        self.latest().start <= range.start && range.end <= self.latest().end
    }

    /// Takes in `range` with the batch at `position`, which must be synced.
    pub fn widen(&mut self, mut range: Range<Seq>, position: Position) {
        let latest = self.latest();
        if !latest.is_empty() {
            range = range.start.min(latest.start)..range.end.max(latest.end);
        }
        self.requested.push_back((position, range));
    }

    /// Gives back what this run took, when all that it delivered is settled or marked as returned.
    /// That needs no sync: the stored horizon only errs wide. Returns whether anything changed.
    pub fn retract(&mut self) -> bool {
        let changed = *self.latest() != self.suspect;
        self.durable = self.suspect.clone();
        self.requested.clear();
        changed
    }
}
