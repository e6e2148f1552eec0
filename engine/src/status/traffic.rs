//! Totals of what a node's connections have done, and their sums over several nodes.

use std::collections::HashMap;
use std::ops::AddAssign;

use serde::{Deserialize, Serialize};

use super::{Counter, Counters, DropReason, Drops, NodeDrops};
use crate::data::records::{Name, VhostId};

/// What all connections have done, open or closed.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Traffic {
    /// Deleted vhosts still count here.
    pub total: Counters,
    pub vhosts: HashMap<VhostId, VhostTraffic>,
    pub sizes: Sizes,
    pub churn: Churn,
    pub drops: NodeDrops,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct VhostTraffic {
    pub counters: Counters,
    pub received_bytes: u64,
    pub sent_bytes: u64,
    pub exchanges: HashMap<Name, ExchangeTraffic>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct ExchangeTraffic {
    pub published: u64,
    /// A message counts once for each queue that it went to.
    pub routed: u64,
    /// Messages that went to no queue, and were dropped or returned.
    pub dropped: u64,
    pub returned: u64,
    /// How many of those were for workflow peers and instances that had ended, which is normal.
    pub expected_drops: u64,
    pub expected_returns: u64,
}

impl AddAssign for ExchangeTraffic {
    fn add_assign(&mut self, other: Self) {
        self.published += other.published;
        self.routed += other.routed;
        self.dropped += other.dropped;
        self.returned += other.returned;
        self.expected_drops += other.expected_drops;
        self.expected_returns += other.expected_returns;
    }
}

/// A histogram of published bodies.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub struct Sizes {
    /// How many were larger than each of `BOUNDS`.
    pub above: [u64; Sizes::BOUNDS.len()],
    pub total_bytes: u64,
}

impl Sizes {
    /// The bounds of RabbitMQ's histogram.
    pub const BOUNDS: [usize; 8] =
        [100, 1000, 10_000, 100_000, 1_000_000, 10_000_000, 50_000_000, 100_000_000];

    #[inline]
    pub(crate) fn observe(&mut self, size: usize) {
        self.total_bytes += size as u64;
        for (count, _) in
            self.above.iter_mut().zip(Self::BOUNDS).take_while(|(_, bound)| size > *bound)
        {
            *count += 1;
        }
    }
}

#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub struct Churn {
    pub connections_opened: u64,
    pub connections_closed: u64,
    pub channels_opened: u64,
    pub channels_closed: u64,
    pub queues_declared: u64,
    pub queues_created: u64,
    pub queues_deleted: u64,
    pub logins_accepted: u64,
    pub logins_refused: u64,
    /// Logins to the HTTP API.
    pub api_logins_accepted: u64,
    pub api_logins_refused: u64,
}

impl Churn {
    fn counts(&mut self) -> [&mut u64; 11] {
        [
            &mut self.connections_opened,
            &mut self.connections_closed,
            &mut self.channels_opened,
            &mut self.channels_closed,
            &mut self.queues_declared,
            &mut self.queues_created,
            &mut self.queues_deleted,
            &mut self.logins_accepted,
            &mut self.logins_refused,
            &mut self.api_logins_accepted,
            &mut self.api_logins_refused,
        ]
    }
}

impl Traffic {
    pub fn add(&mut self, other: &Self) {
        self.add_increase(&Self::default(), other);
    }

    /// What queues have dropped, and the publishes that reached no queue.
    pub fn dropped(&self) -> Drops {
        let mut dropped = self.drops.dropped;
        dropped[DropReason::Unroutable] += self.total[Counter::DropUnroutable];
        dropped
    }

    /// Adds what one node has done between two readings.
    pub fn add_increase(&mut self, before: &Self, now: &Self) {
        self.total += now.total - before.total;
        self.drops.add_increase(&before.drops, &now.drops);
        self.sizes.total_bytes += now.sizes.total_bytes.saturating_sub(before.sizes.total_bytes);
        let sizes = before.sizes.above.into_iter().zip(now.sizes.above);
        for (own, (before, now)) in self.sizes.above.iter_mut().zip(sizes) {
            *own += now.saturating_sub(before);
        }
        let [mut earlier, mut later] = [before.churn, now.churn];
        let churn = earlier.counts().into_iter().zip(later.counts());
        for (own, (before, now)) in self.churn.counts().into_iter().zip(churn) {
            *own += now.saturating_sub(*before);
        }
        let unused = VhostTraffic::default();
        for (id, now) in &now.vhosts {
            let before = before.vhosts.get(id).unwrap_or(&unused);
            self.vhosts.entry(*id).or_default().add_increase(before, now);
        }
    }
}

impl VhostTraffic {
    fn add_increase(&mut self, before: &Self, now: &Self) {
        self.counters += now.counters - before.counters;
        self.received_bytes += now.received_bytes.saturating_sub(before.received_bytes);
        self.sent_bytes += now.sent_bytes.saturating_sub(before.sent_bytes);
        for (name, now) in &now.exchanges {
            let before = before.exchanges.get(name).copied().unwrap_or_default();
            *self.exchanges.entry(name.clone()).or_default() += ExchangeTraffic {
                published: now.published.saturating_sub(before.published),
                routed: now.routed.saturating_sub(before.routed),
                dropped: now.dropped.saturating_sub(before.dropped),
                returned: now.returned.saturating_sub(before.returned),
                expected_drops: now.expected_drops.saturating_sub(before.expected_drops),
                expected_returns: now.expected_returns.saturating_sub(before.expected_returns),
            };
        }
    }
}
