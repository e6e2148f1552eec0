//! How far a queue may deliver without a write.
//!
//! After a crash, whatever may have been delivered must be flagged `redelivered`. Recording each
//! delivery would cost a sync. Instead the queue stores a horizon a bounded way ahead, delivers
//! only below it, and after a restart flags everything below it.

use std::collections::VecDeque;

use lebre_store::Seq;

use super::Position;

#[derive(Debug, Default)]
pub struct Horizon {
    durable: Seq,
    /// Later horizons, each durable once the journal reaches its position.
    requested: VecDeque<(Position, Seq)>,
}

impl Horizon {
    pub fn restored(durable: Seq) -> Self {
        Self { durable, requested: VecDeque::new() }
    }

    /// Durable messages below this may be delivered.
    pub fn durable(&mut self, committed: Position) -> Seq {
        while let Some(&(position, seq)) = self.requested.front()
            && position <= committed
        {
            self.durable = seq;
            self.requested.pop_front();
        }
        self.durable
    }

    /// The value to store.
    pub fn latest(&self) -> Seq {
        self.requested.back().map_or(self.durable, |&(_, seq)| seq)
    }

    /// The journal position at which `latest` is durable.
    pub fn latest_at(&self) -> Position {
        self.requested.back().map_or(0, |&(position, _)| position)
    }

    /// Moves to `target` in the batch at `position`, which must be synced.
    pub fn raise(&mut self, target: Seq, position: Position) {
        self.requested.push_back((position, target));
    }

    /// Gives back what was not used. That needs no sync: the stored horizon only errs high.
    pub fn retract(&mut self, delivered_below: Seq) {
        self.durable = self.durable.min(delivered_below);
        self.requested.clear();
    }
}
