//! Adding up the traffic of several nodes, and taking what is new in it.

use crate::status::{Churn, Counter, DropReason, Drops, ExchangeTraffic, Traffic, VhostTraffic};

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
        self.add_rise(&Self::default(), other);
    }

    /// What queues have dropped, and the publishes that reached no queue.
    pub fn dropped(&self) -> Drops {
        let mut dropped = self.drops.dropped;
        dropped[DropReason::Unroutable] += self.total[Counter::DropUnroutable];
        dropped
    }

    /// Adds what one node has done between two readings.
    pub fn add_rise(&mut self, before: &Self, now: &Self) {
        self.total += now.total - before.total;
        self.drops.add_rise(&before.drops, &now.drops);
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
            self.vhosts.entry(*id).or_default().add_rise(before, now);
        }
    }
}

impl VhostTraffic {
    fn add_rise(&mut self, before: &Self, now: &Self) {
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
