//! A bound on the memory that one kind of work takes on the whole node.
//!
//! A bound for each connection, queue or shard is no bound for the node, because applications choose how
//! many of those there are.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicUsize};

/// What is taken stays within the limit, apart from one oversized share and from memory that was
/// in use already when it was [charged](Share::cover).
#[derive(Debug)]
pub struct Budget {
    limit_bytes: AtomicUsize,
    used_bytes: AtomicUsize,
    has_oversized_share: AtomicBool,
}

impl Budget {
    pub(crate) fn new(limit_bytes: usize) -> Arc<Self> {
        Arc::new(Self {
            limit_bytes: limit_bytes.into(),
            used_bytes: 0.into(),
            has_oversized_share: false.into(),
        })
    }

    pub fn resize(&self, limit_bytes: usize) {
        self.limit_bytes.store(limit_bytes, Relaxed);
    }

    /// Whether enough is in use that slow holders should be asked to give some back.
    pub fn is_tight(&self) -> bool {
        self.used_bytes.load(Relaxed) > self.limit_bytes.load(Relaxed) / 8
            || self.has_oversized_share.load(Relaxed)
    }

    #[inline]
    pub(crate) fn is_spent(&self) -> bool {
        self.used_bytes.load(Relaxed) >= self.limit_bytes.load(Relaxed)
    }

    /// Adds `bytes` to what is used, if `fits` accepts the limit and what was used before.
    fn try_add(&self, bytes: usize, fits: impl Fn(usize, usize) -> bool) -> bool {
        let limit = self.limit_bytes.load(Relaxed);
        let add = |used: usize| fits(limit, used).then(|| used + bytes);
        self.used_bytes.fetch_update(Relaxed, Relaxed, add).is_ok()
    }
}

/// A part of a budget, which is given back when this is dropped.
#[derive(Debug)]
pub struct Share {
    budget: Arc<Budget>,
    counted_bytes: usize,
    oversized_bytes: usize,
}

impl Share {
    pub fn empty(budget: &Arc<Budget>) -> Self {
        Self { budget: budget.clone(), counted_bytes: 0, oversized_bytes: 0 }
    }

    pub(crate) fn bytes(&self) -> usize {
        self.counted_bytes + self.oversized_bytes
    }

    /// Grows to `bytes`, for work that cannot go on without them, and returns whether it did.
    ///
    /// A share takes at most half of what is free, so large messages never keep smaller ones waiting. One
    /// share at a time may be oversized instead, so that a message of any size gets its turn.
    pub(crate) fn require(&mut self, bytes: usize) -> bool {
        let more = bytes.saturating_sub(self.bytes());
        if more == 0
            || self.budget.try_add(more, |limit, used| more <= limit.saturating_sub(used) / 2)
        {
            self.counted_bytes += more;
        } else if self.oversized_bytes > 0 || !self.budget.has_oversized_share.swap(true, Relaxed) {
            self.oversized_bytes += more;
        }
        self.bytes() >= bytes
    }

    /// Grows to `bytes`, for work that would only be faster with them, and returns whether it did.
    /// The same owner holds `held_elsewhere` in other shares.
    ///
    /// Half of the budget is kept for [`require`](Self::require), and no owner gets more than a
    /// quarter of what is left of the other half.
    pub fn request(&mut self, bytes: usize, held_elsewhere: usize) -> bool {
        let more = bytes.saturating_sub(self.bytes());
        let fits =
            |limit: usize, used| held_elsewhere + bytes <= (limit / 2).saturating_sub(used) / 4;
        if more > 0 && self.budget.try_add(more, fits) {
            self.counted_bytes += more;
        }
        self.bytes() >= bytes
    }

    /// Makes the share exactly `bytes`, whatever the limit: that memory is in use already.
    #[inline]
    pub fn cover(&mut self, bytes: usize) {
        if bytes > self.bytes() {
            let more = bytes - self.bytes();
            self.budget.used_bytes.fetch_add(more, Relaxed);
            self.counted_bytes += more;
        } else if bytes < self.bytes() {
            let oversized = bytes.saturating_sub(self.counted_bytes);
            if std::mem::replace(&mut self.oversized_bytes, oversized) > 0 && oversized == 0 {
                self.budget.has_oversized_share.store(false, Relaxed);
            }
            let fewer = self.counted_bytes.saturating_sub(bytes);
            let used = self.budget.used_bytes.fetch_sub(fewer, Relaxed);
            assert!(used >= fewer, "a share gives back only what it has taken");
            self.counted_bytes -= fewer;
        }
    }
}

impl Drop for Share {
    fn drop(&mut self) {
        self.cover(0);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn large_shares_leave_room_for_smaller_ones_and_all_comes_back() {
        let budget = Budget::new(1000);
        let take = |bytes| {
            let mut share = Share::empty(&budget);
            share.require(bytes).then_some(share)
        };
        let large: Vec<_> = std::iter::from_fn(|| take(300)).collect();
        assert_eq!(large.len(), 3, "two fit, and one is oversized");
        assert!(take(201).is_none() && take(200).is_some());
        assert!(!Share::empty(&budget).request(1, 0), "what is left is kept for needs");
        drop(large);
        assert!(!budget.is_tight());
        assert!(Share::empty(&budget).request(125, 0) && !Share::empty(&budget).request(125, 1));
        assert!(take(5000).is_some(), "any size fits by itself");
    }
}
