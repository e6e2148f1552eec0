//! Counting the messages that the broker drops, by reason.

use std::ops::{AddAssign, Index, IndexMut, Sub};

use serde::{Deserialize, Serialize};

use crate::data::records::QueueKind;

/// Counts are stored in this order, so a new reason goes at the end.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum DropReason {
    Rejected,
    Expired,
    /// A newer message pushed the message out of a full queue.
    TooLong,
    DeliveryLimit,
    /// A full queue did not take the message, and no other queue keeps it.
    Refused,
    Unroutable,
    /// A dead letter was about to return to a queue that it had left, with no rejection between.
    Cycle,
    Duplicate,
    /// A stream's limit on size or age removed the message.
    Retention,
    Purged,
    /// The message's queue or delayed exchange was deleted.
    Deleted,
}

impl DropReason {
    pub const ALL: [Self; 11] = [
        Self::Rejected,
        Self::Expired,
        Self::TooLong,
        Self::DeliveryLimit,
        Self::Refused,
        Self::Unroutable,
        Self::Cycle,
        Self::Duplicate,
        Self::Retention,
        Self::Purged,
        Self::Deleted,
    ];

    /// The reasons for which a queue with a dead-letter exchange sends a message there instead.
    pub const OF_DEAD_LETTERS: [Self; 4] =
        [Self::Rejected, Self::Expired, Self::TooLong, Self::DeliveryLimit];

    /// The first four names are those of RabbitMQ's `x-death` header.
    pub fn name(self) -> &'static str {
        match self {
            Self::Rejected => "rejected",
            Self::Expired => "expired",
            Self::TooLong => "maxlen",
            Self::DeliveryLimit => "delivery_limit",
            Self::Refused => "refused",
            Self::Unroutable => "unroutable",
            Self::Cycle => "cycle",
            Self::Duplicate => "duplicate",
            Self::Retention => "retention",
            Self::Purged => "purged",
            Self::Deleted => "deleted",
        }
    }
}

/// A count of messages for each reason.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Drops(pub(crate) [u64; DropReason::ALL.len()]);

impl Drops {
    pub fn total(&self) -> u64 {
        self.0.iter().sum()
    }

    /// The reasons that have occurred, with their counts.
    pub fn occurred(self) -> impl Iterator<Item = (DropReason, u64)> {
        DropReason::ALL.into_iter().zip(self.0).filter(|(_, count)| *count > 0)
    }
}

impl Index<DropReason> for Drops {
    type Output = u64;

    fn index(&self, reason: DropReason) -> &u64 {
        &self.0[reason as usize]
    }
}

impl IndexMut<DropReason> for Drops {
    fn index_mut(&mut self, reason: DropReason) -> &mut u64 {
        &mut self.0[reason as usize]
    }
}

impl AddAssign for Drops {
    fn add_assign(&mut self, other: Self) {
        self.0.iter_mut().zip(other.0).for_each(|(own, other)| *own += other);
    }
}

impl Sub for Drops {
    type Output = Self;

    fn sub(self, earlier: Self) -> Self {
        Self(std::array::from_fn(|index| self.0[index].saturating_sub(earlier.0[index])))
    }
}

const QUEUE_KINDS: [QueueKind; 2] = [QueueKind::Classic, QueueKind::Quorum];
/// RabbitMQ counts a message that is dropped as dead-lettered under the strategy `disabled`.
const STRATEGIES: [&str; 3] = ["disabled", "at_most_once", "at_least_once"];

/// What the queues on one node have dropped and dead-lettered, deleted queues included.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub struct NodeDrops {
    pub dropped: Drops,
    /// By `QUEUE_KINDS`, and then by `STRATEGIES`.
    by_strategy: [[Drops; STRATEGIES.len()]; QUEUE_KINDS.len()],
}

impl NodeDrops {
    pub(crate) fn add(
        &mut self,
        kind: QueueKind,
        is_at_least_once: bool,
        dropped: Drops,
        dead_lettered: Drops,
    ) {
        self.dropped += dropped;
        let [disabled, at_most_once, at_least_once] =
            &mut self.by_strategy[usize::from(kind == QueueKind::Quorum)];
        *disabled += dropped;
        let strategy = if is_at_least_once { at_least_once } else { at_most_once };
        *strategy += dead_lettered;
    }

    /// Adds what one node has counted between two readings.
    pub fn add_increase(&mut self, before: &Self, now: &Self) {
        self.dropped += now.dropped - before.dropped;
        let readings = now.by_strategy.as_flattened().iter().zip(before.by_strategy.as_flattened());
        for (own, (now, before)) in self.by_strategy.as_flattened_mut().iter_mut().zip(readings) {
            *own += *now - *before;
        }
    }

    /// The count for each type of queue and dead-letter strategy, as RabbitMQ's metrics have it.
    pub fn dead_lettered(
        &self,
        reason: DropReason,
    ) -> impl Iterator<Item = (QueueKind, &'static str, u64)> {
        QUEUE_KINDS.into_iter().zip(self.by_strategy).flat_map(move |(kind, counts)| {
            let strategies = STRATEGIES.into_iter().zip(counts);
            strategies.map(move |(strategy, counts)| (kind, strategy, counts[reason]))
        })
    }
}
