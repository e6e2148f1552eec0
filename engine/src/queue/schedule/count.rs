//! How many messages a schedule has.

use crate::data::{Delayed, DueKey, Tally, Tier};
use crate::rpc::delayed;

#[derive(Debug, Default)]
pub struct Count {
    durable: Tally,
    scratch: Tally,
    uncounted: Option<Uncounted>,
}

/// The stored chunks that have yet to be counted, in a folder of format 1 or after a salvage. They
/// are read a page at a time while the queue serves.
#[derive(Clone, Copy, Debug)]
struct Uncounted {
    from: DueKey,
    /// A chunk with this serial or a higher one was counted when it was added.
    below_serial: u64,
}

impl Uncounted {
    fn contains(self, key: DueKey) -> bool {
        key >= self.from && key.serial < self.below_serial
    }
}

impl Count {
    pub fn restored(durable: Tally) -> Self {
        Self { durable, ..Self::default() }
    }

    pub fn unknown(next_serial: u64) -> Self {
        let uncounted = Uncounted { from: DueKey::default(), below_serial: next_serial };
        Self { uncounted: Some(uncounted), ..Self::default() }
    }

    pub fn all(&self) -> Tally {
        self.durable + self.scratch
    }

    pub fn durable(&self) -> Tally {
        self.durable
    }

    pub fn is_known_to_be_zero(&self) -> bool {
        self.all().count == 0 && self.uncounted.is_none()
    }

    pub fn uncounted_from(&self) -> Option<DueKey> {
        self.uncounted.map(|uncounted| uncounted.from)
    }

    fn of(&mut self, tier: Tier) -> &mut Tally {
        match tier {
            Tier::Durable => &mut self.durable,
            Tier::Scratch => &mut self.scratch,
        }
    }

    pub fn add(&mut self, tier: Tier, messages: Tally) {
        *self.of(tier) += messages;
    }

    /// Subtracts messages that leave the chunk with this key, unless that chunk has not been
    /// counted yet.
    pub fn subtract(&mut self, tier: Tier, key: DueKey, messages: Tally) {
        if !self.uncounted.is_some_and(|uncounted| uncounted.contains(key)) {
            *self.of(tier) -= messages;
        }
    }

    /// Counts a page that was read from `uncounted_from`. Returns whether it was the last.
    pub fn advance(&mut self, chunks: &[Delayed], next: Option<DueKey>) -> bool {
        let Some(uncounted) = self.uncounted else { return false };
        for chunk in chunks.iter().filter(|chunk| uncounted.contains(chunk.key)) {
            for (_, message) in delayed::messages(chunk) {
                self.add(chunk.tier, Tally { count: 1, body_bytes: message.body.len() as u64 });
            }
        }
        self.uncounted = next.map(|from| Uncounted { from, ..uncounted });
        self.uncounted.is_none()
    }
}
