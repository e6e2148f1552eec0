//! What operators do to an outbox: claim its messages for a move, and purge it.

use std::ops::Range;

use super::Outbox;
use crate::data::Seq;
use crate::turn::Turn;

impl Outbox {
    /// Whether it has letters that might not reach a target if its queue were deleted now.
    pub fn has_waiting_letters(&self, is_at_least_once: bool) -> bool {
        let is_stuck = self.retry_at.is_some() && self.transfers.is_empty();
        !self.is_empty() && (is_at_least_once || is_stuck)
    }

    /// Takes back the letters that their targets have refused, so that a claim can have them.
    /// Returns false while an answer is awaited. Letters whose target is silent stay under way,
    /// since it may have taken them.
    pub fn give_way(&mut self) -> bool {
        let is_under_way = !self.unanswered.is_empty() || self.next_wave.is_some();
        if is_under_way && !self.transfers.is_empty() {
            return self.is_target_silent;
        }
        self.recall();
        self.settle_held();
        true
    }

    pub fn claim(&mut self, range: Range<Seq>) {
        self.claimed += range.end - range.start;
        self.lane.hold(range);
    }

    pub fn end_claim(&mut self, range: Range<Seq>, is_moved: bool) {
        self.claimed -= range.end - range.start;
        if is_moved { self.lane.settle(range) } else { self.lane.requeue(range) }
    }

    /// Drops every message that no operator holds, and returns how many that was.
    pub fn purge(&mut self, turn: &Turn<'_>) -> u64 {
        self.seal(turn);
        self.recall();
        self.settle_held();
        self.retry_at = None;
        let count = self.lane.ready().count;
        self.lane.purge();
        count
    }
}
