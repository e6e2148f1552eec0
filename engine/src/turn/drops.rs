//! Counting what one queue drops.

use crate::catalog::QueueEntry;
use crate::data::{State, Write};
use crate::status::Drops;

/// What one queue has dropped and dead-lettered in one turn.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Discards {
    pub dropped: Drops,
    pub dead_lettered: Drops,
}

/// What a queue has dropped since it was declared. A durable queue stores the counts in the write
/// that drops the messages, so they outlive a restart or a failover.
#[derive(Debug, Default)]
pub struct QueueDrops(Option<Box<Drops>>);

impl QueueDrops {
    pub fn restored(states: &[State]) -> Self {
        Self(states.iter().find_map(|state| {
            let State::Drops(counts) = state else { return None };
            let stored = |index| counts.get(index).copied().unwrap_or(0);
            Some(Box::new(Drops(std::array::from_fn(stored))))
        }))
    }

    pub fn counts(&self) -> Drops {
        self.0.as_deref().copied().unwrap_or_default()
    }

    pub fn add(&mut self, more: Drops, queue: &QueueEntry, writes: &mut Vec<Write>) {
        if more.total() > 0 {
            let counts = self.0.get_or_insert_default();
            **counts += more;
            writes
                .extend(queue.is_stored().then(|| Write::PutState(State::Drops(counts.0.into()))));
        }
    }

    pub fn discard(self, queue: &QueueEntry, writes: &mut Vec<Write>) {
        if self.0.is_some() && queue.is_stored() {
            writes.push(Write::DeleteState(State::Drops(Vec::new())));
        }
    }
}
