//! The counts that a run's threads share. They change once a batch, not once a message.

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

    /// Call this before the write, so that the total is known by the time that the last message
    /// arrives. A consumer then never has to be woken to learn that it has finished.
    pub fn add_published(&self, count: u64, publishers_last: bool) {
        self.published.fetch_add(count, Relaxed);
        if publishers_last && self.active_publishers.fetch_sub(1, AcqRel) == 1 {
            self.total.get_or_init(|| self.published.load(Relaxed));
        }
    }

    pub fn add_confirmed(&self, count: u64) {
        self.confirmed.fetch_add(count, Relaxed);
    }

    pub fn set_delivered(&self, count: u64) {
        self.delivered.store(count, Relaxed);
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
