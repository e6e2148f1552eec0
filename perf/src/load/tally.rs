//! The counts that a run's threads share. They change once for each read or write.

use std::sync::OnceLock;
use std::sync::atomic::Ordering::{AcqRel, Relaxed};
use std::sync::atomic::{AtomicU16, AtomicU64};

use super::{Limit, Workload};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Progress {
    pub published: u64,
    pub confirmed: u64,
    pub delivered: u64,
}

#[derive(Default)]
pub struct Tally {
    published: AtomicU64,
    confirmed: AtomicU64,
    delivered: AtomicU64,
    /// The sum of the shares that publishers have announced, and how many have yet to.
    announced: AtomicU64,
    active_publishers: AtomicU16,
    total: OnceLock<u64>,
}

impl Tally {
    pub fn new(workload: &Workload, limit: Limit) -> Self {
        let total = match limit {
            Limit::Messages(count) => count.into(),
            Limit::Time(_) => OnceLock::new(),
        };
        Self { active_publishers: workload.publishers.into(), total, ..Self::default() }
    }

    /// Takes how many messages a publisher of a timed run will have sent when it stops.
    pub fn announce_share(&self, count: u64) {
        self.announced.fetch_add(count, Relaxed);
        if self.active_publishers.fetch_sub(1, AcqRel) == 1 {
            self.total.get_or_init(|| self.announced.load(Relaxed));
        }
    }

    pub fn add_published(&self, count: u64) {
        self.published.fetch_add(count, Relaxed);
    }

    pub fn add_confirmed(&self, count: u64) {
        self.confirmed.fetch_add(count, Relaxed);
    }

    pub fn add_delivered(&self, count: u64) {
        self.delivered.fetch_add(count, Relaxed);
    }

    /// How many messages the whole run publishes, once that is known.
    pub fn total(&self) -> Option<u64> {
        self.total.get().copied()
    }

    pub fn progress(&self) -> Progress {
        Progress {
            published: self.published.load(Relaxed),
            confirmed: self.confirmed.load(Relaxed),
            delivered: self.delivered.load(Relaxed),
        }
    }
}
