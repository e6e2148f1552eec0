//! One publisher's share of a run's messages, cut into writes.

use std::time::Instant;

use super::ring::Ring;
use super::tally::Tally;
use super::{Limit, Workload};

pub struct Source<'a> {
    pub published: u64,
    pub tally: &'a Tally,
    ring: Ring,
    /// This publisher's own limit. A time becomes a count when it is up.
    limit: Limit,
    per_write: u64,
    routes: u64,
}

impl<'a> Source<'a> {
    pub fn new(
        workload: &Workload,
        limit: Limit,
        index: u16,
        ring: Ring,
        tally: &'a Tally,
    ) -> Self {
        let limit = match limit {
            Limit::Messages(total) => Limit::Messages(share(total, workload.publishers, index)),
            Limit::Time(_) => limit,
        };
        let (per_write, routes) = (workload.per_write(), workload.routes().into());
        Self { published: 0, tally, ring, limit, per_write, routes }
    }

    /// How many messages this publisher sends in all, once that is known.
    pub fn total(&self) -> Option<u64> {
        match self.limit {
            Limit::Messages(total) => Some(total),
            Limit::Time(_) => None,
        }
    }

    /// The frames of one write, with up to `wanted` messages, unless the limit has been reached.
    pub fn next_batch(&mut self, wanted: u64, started: Instant) -> Option<&[u8]> {
        if matches!(self.limit, Limit::Time(duration) if started.elapsed() >= duration) {
            // Every queue gets one more message after the tally has heard of the end, so no consumer
            // has to be woken to learn that it has finished.
            let total = self.published + self.routes;
            self.tally.announce_share(total);
            self.limit = Limit::Messages(total);
        }
        let left = self.total().map_or(u64::MAX, |total| total - self.published);
        if left == 0 {
            return None;
        }
        let (frames, count) = self.ring.take(wanted.min(left).min(self.per_write));
        self.published += count;
        self.tally.add_published(count);
        Some(frames)
    }
}

/// How many of `total` turns fall to the one at `index`, when `among` take them in order.
pub fn share(total: u64, among: u16, index: u16) -> u64 {
    total / u64::from(among) + u64::from(u64::from(index) < total % u64::from(among))
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;
    use crate::load::body::Bodies;

    /// How many messages each write has, and the total that the tally knew by the first.
    fn writes(workload: &str, limit: Limit) -> (Vec<u64>, Option<u64>) {
        let workload = Workload::named(workload).unwrap();
        let tally = Tally::new(&workload, limit);
        let ring = Ring::new(&workload, &Bodies::new(&workload), "x", 0, 4096);
        let mut source = Source::new(&workload, limit, 0, ring, &tally);
        let (mut counts, mut total) = (Vec::new(), None);
        while source.next_batch(u64::MAX, Instant::now()).is_some() {
            counts.push(source.published - counts.iter().sum::<u64>());
            total.get_or_insert(tally.total());
        }
        (counts, total.flatten())
    }

    #[test]
    fn only_an_ordinary_client_writes_each_message_by_itself() {
        assert_eq!(writes("work", Limit::Messages(3)).0, [3]);
        assert_eq!(writes("unbatched", Limit::Messages(3)).0, [1, 1, 1]);
    }

    #[test]
    fn every_queue_gets_a_message_after_the_total_is_known() {
        assert_eq!(writes("spread", Limit::Time(Duration::ZERO)), (vec![1; 100], Some(100)));
    }
}
